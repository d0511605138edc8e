//! Tells of an operation on a pipeline: how it is getting on, and what came of it.

use std::time::Duration;

use anyhow::{Result, anyhow};
use forebay_client::Client;
use forebay_connectors::manage::{self, Applied, Error, Findings};
use serde_json::Value;

use super::status::progress_text;
use crate::terminal::{self, note};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// Runs an operation, shows the pipeline's state on a terminal meanwhile, and adds to a failure how to
/// go on.
pub async fn follow<T>(
    client: &Client,
    name: &str,
    operation: impl Future<Output = manage::Result<T>>,
) -> Result<T> {
    let line = terminal::progress();
    let show_progress = async {
        loop {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            let text = manage::status(client, name).await.map(|status| progress_text(&status));
            line.set_message(terminal::printable(text.as_deref().unwrap_or("checking")));
        }
    };
    let outcome = tokio::select! {
        outcome = Box::pin(operation) => outcome,
        never = show_progress, if !line.is_hidden() => never,
    };
    outcome.map_err(|error| advise(name, error))
}

fn advise(name: &str, error: Error) -> anyhow::Error {
    let advice = match &error {
        Error::CheckFailed(_) => "Mend these and try again, or pass --skip-check.".to_owned(),
        Error::NotCapturing(_) => format!(
            "Pipeline {name:?} exists, and keeps trying. Mend the cause and see `forebay pipeline \
             status {name}`, change it with `forebay pipeline apply`, or remove it with `forebay \
             pipeline rm {name}`."
        ),
        Error::NotCleanedUp(_) => {
            "Nothing was removed from the cluster. What was to go is paused, \
             and cannot be resumed. Try again once its database answers, or pass --force to leave \
             these behind."
                .to_owned()
        }
        _ => return error.into(),
    };
    anyhow!("{error}\n{advice}")
}

/// Gives a JSON object the messages of the findings, as `problems` and `warnings`.
pub fn add_findings(object: &mut Value, Findings(findings): &Findings) {
    for (field, is_warning) in [("problems", false), ("warnings", true)] {
        let found = findings.iter().filter(|it| it.is_warning == is_warning);
        object[field] = found.map(|it| &*it.message).collect();
    }
}

pub fn tell_applied(applied: &Applied) {
    tell("The check found:", &applied.warnings);
    tell_left_behind(&applied.left_behind);
    tell_not_running(&applied.not_running);
}

pub fn tell_not_running(findings: &Findings) {
    tell("warning: not everything is running:", findings);
}

pub fn tell_left_behind(findings: &Findings) {
    tell("warning: not everything was cleaned up:", findings);
}

pub fn tell(heading: &str, findings: &Findings) {
    if !findings.is_empty() {
        note(format!("{heading}\n{findings}"));
    }
}
