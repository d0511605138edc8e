//! Getting a sink past a change at which it has stopped.

use std::time::Duration;

use forebay_client::Client;
use tokio::time::timeout;

use super::definition::{is_webhook, keeps_tables};
use super::errand::Errands;
use super::remove;
use super::running::{await_revision, explain, paused_finding, see_running};
use super::status::record_at;
use super::stored::{Stored, sink_mut};
use super::{Error, Findings, Result};
use crate::Tables;
use crate::sink::Delivery;
use crate::v1::{ErrandKind, Operation, Pipeline, TaskState};

/// How long a worker's report may take to follow its answer to an errand.
const REPORT_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Parked {
    pub offset: u64,
    /// The offset stands for the batch that a webhook was refused.
    pub is_batch: bool,
    /// Why the sink has not moved on, if it is paused or has stopped at another change.
    pub held_up: Findings,
}

/// Has a sink set a row's change aside: the one at `offset`, or else the one at which it is stopped.
/// Returns once the sink has moved on, or has stopped at another.
pub async fn park(
    client: &Client,
    name: &str,
    sink: &str,
    offset: Option<u64>,
    patience: Duration,
) -> Result<Parked> {
    let stored = Stored::get(client, name).await?;
    let spec = stored.sink(sink)?;
    let sends_batches = spec.endpoint.as_ref().is_some_and(|endpoint| is_webhook(&endpoint.url));
    if !keeps_tables(spec) && !sends_batches {
        let what = if spec.is_mirror() {
            "is a mirror, which refuses"
        } else {
            "writes files, which refuse"
        };
        let message = format!("sink {sink:?} {what} no row, so it cannot park");
        return Err(Error::Inapplicable(message));
    }
    let is_batch =
        sends_batches && offset.is_none_or(|at| stopped_at(&stored, sink).ok() == Some(at));
    let offset = offset.map_or_else(|| stopped_at(&stored, sink), Ok)?;
    let passed = client.group(name, sink).await?.offset;
    if offset < passed {
        let message = format!("sink {sink:?} is already past offset {offset}, at {passed}");
        return Err(Error::Inapplicable(message));
    }
    if !is_batch {
        check_can_park(client, name, sink, offset).await?;
    }
    let add = |pipeline: &mut Pipeline, _: &Stored| {
        let offsets = &mut sink_mut(pipeline, sink)?.park_offsets;
        offsets.retain(|other| *other >= passed && *other != offset);
        offsets.push(offset);
        offsets.sort_unstable();
        Ok(())
    };
    let stored = Stored::edit(client, name, add).await?;
    if stored.pipeline.is_paused(sink) {
        return Ok(Parked { offset, is_batch, held_up: paused_finding(&stored.pipeline, sink) });
    }
    match timeout(patience, get_past(client, &stored, sink, offset)).await {
        Ok(held_up) => Ok(Parked { offset, is_batch, held_up: held_up? }),
        Err(_) => Err(Error::TimedOut {
            what: "the change is marked for parking, but the sink did not get past it",
            after: patience,
            findings: explain(client, name, &[sink]).await,
        }),
    }
}

async fn get_past(client: &Client, stored: &Stored, sink: &str, offset: u64) -> Result<Findings> {
    await_revision(client, stored, sink).await?;
    let errands = Errands { client, pipeline: &stored.pipeline };
    let (findings, _) = errands.run(sink, ErrandKind::CatchUp, offset.saturating_add(1)).await?;
    // The next command goes by the report, so it must not be the one from before.
    let has_news = |now: &Stored| now.report(sink).stopped_at_offset != Some(offset);
    let news = timeout(REPORT_DELAY, Stored::watch(client, &stored.pipeline.name, has_news)).await;
    let is_at_another = matches!(news, Ok(Ok(now)) if now.report(sink).stopped_at_offset.is_some());
    if findings.problem_count() > 0 && !is_at_another {
        let what = "the change is marked for parking, but the sink has stopped again";
        return Err(Error::Failed { what, findings });
    }
    Ok(findings)
}

/// Lets a sink apply the destructive transaction at which it is stopped, and resumes it. Returns the
/// offset, and the reason if the sink does not run then.
pub async fn allow_destructive(client: &Client, name: &str, sink: &str) -> Result<(u64, Findings)> {
    remove::check_not_begun(client, name, Some(sink)).await?;
    let stored = Stored::get(client, name).await?;
    if !stored.sink(sink)?.stop_at_destructive {
        let message = format!("sink {sink:?} is not set to stop at destructive changes");
        return Err(Error::Inapplicable(message));
    }
    let offset = stopped_at(&stored, sink)?;
    let allow = |pipeline: &mut Pipeline, _: &Stored| {
        let sink = sink_mut(pipeline, sink)?;
        sink.allow_destructive_through = sink.allow_destructive_through.max(Some(offset));
        sink.paused = false;
        Ok(())
    };
    let stored = Stored::edit(client, name, allow).await?;
    Ok((offset, see_running(client, &stored, &[sink]).await?))
}

/// Applies a sink's parked changes, all or none.
pub async fn replay(client: &Client, name: &str, sink: &str, patience: Duration) -> Result<()> {
    let what = "the parked changes were not replayed";
    let stored = Stored::get(client, name).await?;
    stored.sink(sink)?;
    let mut findings = paused_finding(&stored.pipeline, sink);
    if findings.is_empty() {
        let errands = Errands { client, pipeline: &stored.pipeline };
        let replay = async { Ok(errands.run(sink, ErrandKind::Replay, 0).await?.0) };
        let Ok(replayed) = timeout(patience, errands.if_attended(sink, replay)).await else {
            let what = "the replay, which may still commit, did not end";
            let findings = explain(client, name, &[sink]).await;
            return Err(Error::TimedOut { what, after: patience, findings });
        };
        findings = replayed?;
    }
    if findings.problem_count() > 0 {
        return Err(Error::Failed { what, findings });
    }
    // So that a status asked for next does not count them any more.
    let has_news = |now: &Stored| now.report(sink).parked == 0;
    let _ = timeout(REPORT_DELAY, Stored::watch(client, name, has_news)).await;
    Ok(())
}

fn stopped_at(stored: &Stored, sink: &str) -> Result<u64> {
    stored.sink(sink)?;
    let report = stored.report(sink);
    report.stopped_at_offset.ok_or_else(|| {
        let state = match report.state() {
            TaskState::Running => String::new(),
            _ => format!(":\n{}", stored.explain(sink)),
        };
        Error::Inapplicable(format!("sink {sink:?} is not stopped at a change{state}"))
    })
}

/// The sink would stop at any other change for as long as it is marked.
async fn check_can_park(client: &Client, name: &str, sink: &str, offset: u64) -> Result<()> {
    use Operation::{CopiedRow, Delete, Insert, RetractedRow, Update};
    let Some(record) = record_at(client, name, offset).await? else {
        return Err(Error::Inapplicable(format!("there is no change at offset {offset} yet")));
    };
    let delivery = Delivery::decode(record, &mut Tables::new(client.clone(), name)).await;
    let Delivery { change, table, .. } =
        delivery.map_err(|it| Error::Inapplicable(it.to_string()))?;
    let has_key = table.is_some_and(|table| table.has_key());
    let fault = match change.operation() {
        Insert | Update | Delete => return Ok(()),
        CopiedRow | RetractedRow if has_key => return Ok(()),
        CopiedRow | RetractedRow => {
            "part of the copy of a table with no key, which cannot be parked; mend the target"
                .into()
        }
        other => format!(
            "a {}, and only a row's change can be parked; mend the target, or let a destructive \
             change pass with `forebay sink resume {name} {sink} --allow-destructive`",
            other.as_str_name().trim_start_matches("OPERATION_")
        ),
    };
    Err(Error::Inapplicable(format!("the change at offset {offset} is {fault}")))
}
