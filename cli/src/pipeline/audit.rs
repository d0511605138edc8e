//! `pipeline audit` and `rewind`.

use anyhow::{Result, bail};
use clap::Args;
use forebay_connectors::manage::{self, Audited};
use forebay_connectors::v1::Audit;
use serde_json::{Value, json};

use super::care::Patience;
use super::outcome::{add_findings, follow, tell};
use crate::connect::Servers;
use crate::output::{self, Style};
use crate::parse;
use crate::terminal::{self, Consent, note};

#[derive(Args)]
pub struct AuditArgs {
    /// The pipeline whose stream to compare with its source's binlog
    #[arg(value_parser = parse::task_name("pipeline"))]
    name: String,
    #[command(flatten)]
    style: Style,
}

impl AuditArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        let Self { name, style } = self;
        let client = servers.connect().await?;
        let line = terminal::progress();
        let show = |now: &Audit| line.set_message(terminal::printable(&summary_text(now)));
        let Audited { audit, findings } = manage::audit(&client, &name, show).await?;
        drop(line);

        let has_passed = findings.problem_count() == 0;
        let mut printed = Ok(());
        if style.json {
            let mut json = summary_json(&audit);
            json["pipeline"] = json!(name);
            json["passed"] = json!(has_passed);
            add_findings(&mut json, &findings);
            printed = output::print_json(&json);
        }
        note(format!("Pipeline {name:?}: {}.", summary_text(&audit)));
        // The verdict stands also when nobody reads the output.
        match (has_passed, audit.mismatches) {
            (true, _) => tell("But note:", &findings),
            (false, 0) => bail!("not everything could be audited:\n{findings}"),
            (false, _) => bail!("the stream differs from the binlog:\n{findings}"),
        }
        printed
    }
}

pub fn summary_text(Audit { transactions, position, mismatches, .. }: &Audit) -> String {
    let transactions = output::count(*transactions, "transaction");
    let reach = if position.is_empty() { String::new() } else { format!(", up to {position}") };
    match mismatches {
        0 => format!("audited {transactions}{reach}, with no mismatch"),
        1 => format!("audited {transactions}{reach}, with 1 mismatch"),
        _ => format!("audited {transactions}{reach}, with {mismatches} mismatches"),
    }
}

pub fn summary_json(audit: &Audit) -> Value {
    json!({
        "transactions": audit.transactions,
        "position": audit.position,
        "mismatches": audit.mismatches,
        "rewind_to": (audit.mismatches > 0).then_some(&audit.rewind_to),
    })
}

#[derive(Args)]
pub struct RewindArgs {
    /// The pipeline to rewind
    #[arg(value_parser = parse::task_name("pipeline"))]
    name: String,
    /// Capture again all that follows this: a set of GTIDs, or FILE:OFFSET where GTIDs are off
    #[arg(long, value_name = "POSITION")]
    to: String,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    patience: Patience,
}

impl RewindArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        let Self { name, to, consent, patience } = self;
        consent.check_obtainable()?;
        let client = servers.connect().await?;
        manage::status(&client, &name).await?;
        let question =
            format!("Give every reader of pipeline {name:?} all changes after {to:?} again?");
        consent.obtain(question).await?;
        let rewind = manage::rewind(&client, &name, &to, patience.timeout);
        let held_up = follow(&client, &name, rewind).await?;
        note(format!(
            "Asked for the rewind. `forebay pipeline wait {name}` returns once it is done."
        ));
        tell("warning: it has not begun yet:", &held_up);
        Ok(())
    }
}
