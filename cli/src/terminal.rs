//! Everything said to the person at the keyboard: notes, questions and progress, all on stderr.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, bail};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::exit::Usage;

/// Spells out the characters that a terminal would obey instead of show.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders_text = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders_text {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Writes a message. A closed stderr is no reason to stop the work.
pub fn note(message: impl AsRef<str>) {
    let lines: String = message.as_ref().lines().map(|line| printable(line) + "\n").collect();
    let _ = io::stderr().write_all(lines.as_bytes());
}

/// A line of progress that shows only on a terminal, and clears itself when dropped.
pub fn progress() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear)
}

/// The consent that a destructive command needs.
#[derive(Args)]
pub struct Consent {
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Fails if there is nobody to ask. Called before connecting, so that a script fails at once.
    pub fn check_obtainable(&self) -> Result<()> {
        if self.yes || (io::stdin().is_terminal() && io::stderr().is_terminal()) {
            return Ok(());
        }
        bail!(Usage::new("this needs confirmation, and there is no terminal to ask on; pass --yes"))
    }

    pub async fn obtain(&self, question: String) -> Result<()> {
        self.check_obtainable()?;
        if self.yes {
            return Ok(());
        }
        let answer = tokio::task::spawn_blocking(move || {
            write!(io::stderr(), "{} [y/N] ", printable(&question))?;
            let mut answer = String::new();
            io::stdin().read_line(&mut answer).map(|_| answer)
        });
        let answer = answer.await?.context("cannot read the answer; pass --yes")?;
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            bail!("not confirmed, so nothing was changed");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_codes_are_spelled_out_and_other_text_is_kept() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}"), r"a\u{1b}[2J\n\u{9b}\u{202e}");
        assert_eq!(printable(r#"заказы "注文" a\b"#), r#"заказы "注文" a\b"#);
    }
}
