//! Pausing and resuming tasks, and waiting for them.

use std::time::Duration;

use forebay_client::Client;
use forebay_client::proto::pipeline::SOURCE_TASK;
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::errand::Errands;
use super::remove;
use super::stored::{Stored, sink_mut};
use super::{Error, Finding, Findings, Result};
use crate::v1::{ErrandKind, Pipeline, TaskReport, TaskState};

/// How long to look on as a task starts, where the operation is done whether it does or not.
pub(super) const GLANCE: Duration = Duration::from_secs(10);
/// How long to spend on finding out why time ran out.
const EXPLANATION_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct CaughtUp {
    /// Where the stream ended once it had all that the source had committed.
    pub offset: u64,
    /// What the tasks warn of, such as a table that is left out.
    pub warnings: Findings,
}

/// Pauses a sink, or with none the whole pipeline, and returns once no worker runs it.
pub async fn pause(
    client: &Client,
    name: &str,
    sink: Option<&str>,
    patience: Duration,
) -> Result<()> {
    let stored = Stored::edit(client, name, |it, _| set_paused(it, sink, true)).await?;
    await_paused(client, name, &tasks_of(&stored.pipeline, sink), patience).await
}

/// Undoes [`pause`], and has tasks that failed try again at once. Returns those that do not run.
pub async fn resume(client: &Client, name: &str, sink: Option<&str>) -> Result<Findings> {
    remove::check_not_begun(client, name, sink).await?;
    let stored = Stored::edit(client, name, |it, _| set_paused(it, sink, false)).await?;
    see_running(client, &stored, &tasks_of(&stored.pipeline, sink)).await
}

/// Returns once every sink holds all that the source had committed at the call, so never while
/// one has parked changes.
pub async fn wait(client: &Client, name: &str, patience: Duration) -> Result<CaughtUp> {
    let what = "the pipeline did not catch up";
    let waited_for = Mutex::new(vec![SOURCE_TASK.to_owned()]);
    let wait = async {
        let Stored { pipeline, .. } = Stored::get(client, name).await?;
        let mut paused = pipeline.tasks().map(|task| paused_finding(&pipeline, task));
        if let Some(findings) = paused.find(|findings| !findings.is_empty()) {
            return Err(Error::Failed { what, findings });
        }
        *waited_for.lock() = pipeline.tasks().map(str::to_owned).collect();
        let catch_up = async |task: &str, offset| {
            let errands = Errands { client, pipeline: &pipeline };
            let (findings, offset) = errands.run(task, ErrandKind::CatchUp, offset).await?;
            if findings.problem_count() > 0 {
                return Err(Error::Failed { what, findings });
            }
            waited_for.lock().retain(|other| other != task);
            Ok(offset)
        };
        let mut asked = last_copy_request(&pipeline);
        let offset = loop {
            let offset = catch_up(SOURCE_TASK, 0).await?;
            let sinks: Vec<_> =
                pipeline.tasks().skip(1).map(|sink| catch_up(sink, offset)).collect();
            try_join_all(sinks).await?;
            // A mirror that has found its store gone has asked for a copy meanwhile.
            if !pipeline.sinks.iter().any(|sink| sink.is_mirror()) {
                break offset;
            }
            let now = last_copy_request(&Stored::get(client, name).await?.pipeline);
            if std::mem::replace(&mut asked, now) == now {
                break offset;
            }
            *waited_for.lock() = pipeline.tasks().map(str::to_owned).collect();
        };

        // A new leader has no reports at first.
        *waited_for.lock() = pipeline.tasks().map(str::to_owned).collect();
        let has_reports = |now: &Stored| {
            now.pipeline.tasks().all(|it| now.report(it).revision > 0 || now.pipeline.is_paused(it))
        };
        let now = Stored::watch(client, name, has_reports).await?;
        let findings: Findings = pipeline.tasks().map(|task| reservations(&now, task)).collect();
        if findings.problem_count() > 0 {
            return Err(Error::Failed { what, findings });
        }
        Ok(CaughtUp { offset, warnings: findings })
    };
    match timeout(patience, wait).await {
        Ok(outcome) => outcome,
        Err(_) => {
            let tasks = waited_for.lock().clone();
            let findings = explain(client, name, &tasks).await;
            Err(Error::TimedOut { what, after: patience, findings })
        }
    }
}

fn last_copy_request(pipeline: &Pipeline) -> Option<u64> {
    Some(pipeline.source.as_ref()?.copy_requests.last()?.id)
}

/// What keeps a task that has reached the end from having everything.
fn reservations(now: &Stored, task: &str) -> Findings {
    let TaskReport { parked, warnings, .. } = now.report(task);
    let parked = (parked > 0).then(|| {
        let replay = format!("forebay sink replay {} {task}", now.pipeline.name);
        Finding::new(task, format!("it has all but its parked changes ({parked}); run `{replay}`"))
    });
    let warn = |message| Finding { is_warning: true, ..Finding::new(task, message) };
    Findings(parked.into_iter().chain(warnings.into_iter().map(warn)).collect())
}

pub(super) async fn await_paused(
    client: &Client,
    name: &str,
    tasks: &[impl AsRef<str>],
    patience: Duration,
) -> Result<()> {
    let is_paused = |now: &Stored, task: &str| {
        now.report(task).state() == TaskState::Paused || now.pipeline.endpoint(task).is_none()
    };
    let all_paused = |now: &Stored| tasks.iter().all(|task| is_paused(now, task.as_ref()));
    match timeout(patience, Stored::watch(client, name, all_paused)).await {
        Ok(paused) => paused.map(drop),
        Err(_) => {
            let findings = explain(client, name, tasks).await;
            let what = "the pause is stored, but the tasks did not stop";
            Err(Error::TimedOut { what, after: patience, findings })
        }
    }
}

/// Waits until the source captures under the stored definition.
pub(super) async fn start_source(
    client: &Client,
    stored: &Stored,
    patience: Duration,
) -> Result<()> {
    let errands = Errands { client, pipeline: &stored.pipeline };
    let start = errands.if_attended(SOURCE_TASK, start(client, stored, SOURCE_TASK));
    let findings = match timeout(patience, start).await {
        Ok(findings) => findings?,
        Err(_) => explain(client, &stored.pipeline.name, &[SOURCE_TASK]).await,
    };
    if findings.problem_count() > 0 { Err(Error::NotCapturing(findings)) } else { Ok(()) }
}

/// Looks on until each task runs under the stored definition or fails. Returns those that do not run.
pub(super) async fn see_running(
    client: &Client,
    stored: &Stored,
    tasks: &[&str],
) -> Result<Findings> {
    let glances: Vec<_> = tasks.iter().map(|task| glance(client, stored, task)).collect();
    Ok(try_join_all(glances).await?.into_iter().collect())
}

async fn glance(client: &Client, stored: &Stored, task: &str) -> Result<Findings> {
    let Stored { pipeline, .. } = stored;
    if pipeline.is_paused(task) {
        return Ok(paused_finding(pipeline, task));
    }
    // A START would wait through an outage.
    let known_failure = stored.report(task).last_error_time_us;
    let fails_again = |now: &Stored| {
        let report = now.report(task);
        report.state() == TaskState::Retrying && report.last_error_time_us != known_failure
    };
    let glance = async {
        tokio::select! {
            findings = start(client, stored, task) => findings,
            now = Stored::watch(client, &pipeline.name, fails_again) => Ok(now?.explain(task)),
        }
    };
    match timeout(GLANCE, Errands { client, pipeline }.if_attended(task, glance)).await {
        Ok(findings) => findings,
        Err(_) => Ok(explain(client, &pipeline.name, &[task]).await),
    }
}

async fn start(client: &Client, stored: &Stored, task: &str) -> Result<Findings> {
    await_revision(client, stored, task).await?;
    let errands = Errands { client, pipeline: &stored.pipeline };
    Ok(errands.run(task, ErrandKind::Start, 0).await?.0)
}

/// Waits until the task's worker has the stored definition, so that no earlier run answers an errand.
pub(super) async fn await_revision(client: &Client, stored: &Stored, task: &str) -> Result<()> {
    let has_it = |now: &Stored| now.report(task).revision >= stored.revision;
    Stored::watch(client, &stored.pipeline.name, has_it).await.map(drop)
}

/// Where the tasks stand now. It always has a problem for each.
pub(super) async fn explain(client: &Client, name: &str, tasks: &[impl AsRef<str>]) -> Findings {
    let look = async {
        let mut now = Stored::get(client, name).await?;
        now.warn_of_paused_groups(&client.groups(name).await?);
        Ok::<_, Error>(now)
    };
    let now = timeout(EXPLANATION_TIMEOUT, look).await;
    let explain = |task: &str| match &now {
        Ok(Ok(now)) => now.explain(task),
        Ok(Err(error)) => Finding::new(task, error).into(),
        Err(_) => Finding::new(task, "its state is unknown: the cluster does not answer").into(),
    };
    tasks.iter().map(|task| explain(task.as_ref())).collect()
}

/// Nothing if the task is not paused.
pub(super) fn paused_finding(pipeline: &Pipeline, task: &str) -> Findings {
    let name = &pipeline.name;
    let message = match (pipeline.is_paused(task), pipeline.paused) {
        (false, _) => return Findings::default(),
        (true, true) => format!("the pipeline is paused; run `forebay pipeline resume {name}`"),
        (true, false) => format!("it is paused; run `forebay sink resume {name} {task}`"),
    };
    Finding::new(task, message).into()
}

pub(super) fn set_paused(pipeline: &mut Pipeline, sink: Option<&str>, paused: bool) -> Result<()> {
    match sink {
        Some(sink) => sink_mut(pipeline, sink)?.paused = paused,
        None => pipeline.paused = paused,
    }
    Ok(())
}

fn tasks_of<'a>(pipeline: &'a Pipeline, sink: Option<&'a str>) -> Vec<&'a str> {
    sink.map_or_else(|| pipeline.tasks().collect(), |sink| vec![sink])
}
