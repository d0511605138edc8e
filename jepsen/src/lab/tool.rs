//! Runs the system's programs, and turns their failures into errors.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// Runs `command` to its end, and returns what it printed.
pub(super) async fn run(command: &mut Command) -> Result<String> {
    feed(command, "").await
}

/// [`run`], with a short text as the command's input.
pub(super) async fn feed(command: &mut Command, input: &str) -> Result<String> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let described = format!("{:?}", command.as_std());
    let mut child = command.spawn().with_context(|| format!("cannot run {described}"))?;
    if let Some(mut stdin) = child.stdin.take() {
        // A command that stopped reading explains itself below.
        let _ = stdin.write_all(input.as_bytes()).await;
    }
    let output = child.wait_with_output().await?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{described} failed: {}", complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
