//! Removing a pipeline or a sink: pause, clean up, and only then forget.
//!
//! Nothing tells how far a clean-up got that failed or was cut off. So a mark is left before it, and
//! what has one is never resumed. The mark is a producer of the task's own, which goes with it.

use std::time::Duration;

use forebay_client::proto::pipeline::{SOURCE_TASK, task_prefix};
use forebay_client::{Client, Reason};
use futures::future::try_join_all;

use super::definition::shown_url;
use super::errand::Errands;
use super::running::{await_paused, set_paused};
use super::stored::Stored;
use super::{Care, Error, Finding, Findings, Result};
use crate::v1::{ErrandKind, Pipeline, Problem};
use crate::{Endpoint, registry};

/// Removes a pipeline with its stream, and all that it made in the databases for its own use. With
/// `force` it goes on if a clean-up fails, and returns what is left behind.
pub async fn remove(
    client: &Client,
    name: &str,
    force: bool,
    patience: Duration,
) -> Result<Findings> {
    let Stored { pipeline, .. } =
        Stored::edit(client, name, |pipeline, _| set_paused(pipeline, None, true)).await?;
    let tasks: Vec<_> = pipeline.tasks().map(str::to_owned).collect();
    let left_behind = clean_up(client, &pipeline, &tasks, force, patience).await?;
    client.delete_pipeline(name).await?;
    Ok(left_behind)
}

/// Removes a sink with its group and its parked changes, as [`remove`] does. Its data stays.
pub async fn remove_sink(
    client: &Client,
    name: &str,
    sink: &str,
    force: bool,
    patience: Duration,
) -> Result<Findings> {
    let care = Care { skip_check: true, force, patience };
    let left_behind = retire_sinks(client, name, &[sink.to_owned()], care).await?;
    let forget = |pipeline: &mut Pipeline, _: &Stored| {
        pipeline.sinks.retain(|other| other.name != sink);
        Ok(())
    };
    Stored::edit(client, name, forget).await?;
    Ok(left_behind)
}

/// Pauses sinks and cleans up after them, so that they can be left out of the definition.
pub(super) async fn retire_sinks(
    client: &Client,
    name: &str,
    sinks: &[String],
    care: Care,
) -> Result<Findings> {
    let pause = |pipeline: &mut Pipeline, _: &Stored| {
        sinks.iter().try_for_each(|sink| set_paused(pipeline, Some(sink), true))
    };
    let Stored { pipeline, .. } = Stored::edit(client, name, pause).await?;
    clean_up(client, &pipeline, sinks, care.force, care.patience).await
}

/// Fails if the removal of this sink has begun, or with none that of the pipeline.
pub(super) async fn check_not_begun(client: &Client, name: &str, sink: Option<&str>) -> Result<()> {
    let stored = Stored::get(client, name).await?;
    let (task, what, command) = match sink {
        Some(sink) => {
            stored.sink(sink)?;
            (sink, format!("sink {sink:?}"), format!("sink rm {name} {sink}"))
        }
        None => (SOURCE_TASK, format!("pipeline {name:?}"), format!("pipeline rm {name}")),
    };
    match client.producer_info(&mark_name(&stored.pipeline, task)).await {
        Err(error) if error.reason() == Some(Reason::ProducerNotFound) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(_) => Err(Error::Inapplicable(format!(
            "the removal of {what} has begun, so it may lack what it needs to run; finish that with \
             `forebay {command}`"
        ))),
    }
}

/// The source's mark stands for the whole pipeline.
async fn mark(client: &Client, pipeline: &Pipeline, task: &str) -> Result<()> {
    match client.open_producer(&mark_name(pipeline, task)).await {
        // A removal must work at the limit of producers too, since it makes room.
        Err(error) if error.reason() != Some(Reason::LimitExceeded) => Err(error.into()),
        _ => Ok(()),
    }
}

/// It has the task's id, so that one which is made too late cannot stop a new task of the same name.
fn mark_name(pipeline: &Pipeline, task: &str) -> String {
    let id = pipeline.task_id(task).unwrap_or_default();
    format!("{}removal-{id}", task_prefix(&pipeline.name, task))
}

/// Every task gets its turn whatever becomes of the others: above all the source, since a paused one
/// makes its database keep its log.
async fn clean_up(
    client: &Client,
    pipeline: &Pipeline,
    tasks: &[String],
    force: bool,
    patience: Duration,
) -> Result<Findings> {
    match await_paused(client, &pipeline.name, tasks, patience).await {
        Err(Error::TimedOut { .. }) if force => {}
        paused => paused?,
    }
    for task in tasks {
        mark(client, pipeline, task).await?;
    }
    let errands = Errands { client, pipeline };
    let visits: Vec<_> =
        tasks.iter().map(|task| errands.visit(task, ErrandKind::CleanUp, patience)).collect();
    let mut findings: Findings = try_join_all(visits).await?.into_iter().collect();
    for finding in findings.0.iter_mut().filter(|finding| !finding.is_warning) {
        name_leftovers(pipeline, finding);
    }
    if findings.problem_count() > 0 && !force {
        return Err(Error::NotCleanedUp(findings));
    }
    Ok(findings)
}

fn name_leftovers(pipeline: &Pipeline, finding: &mut Finding) {
    let Some(endpoint) = pipeline.endpoint(&finding.task) else { return };
    let leftovers = match finding.task.as_str() {
        SOURCE_TASK => registry::source(pipeline, Endpoint::without_password(endpoint)).ok(),
        _ => None,
    };
    let Problem { message, fix_sql, .. } = leftovers.map_or_else(
        || Problem { message: "its record of how far it came".to_owned(), ..Problem::default() },
        |source| source.leftovers(),
    );
    let url = shown_url(&endpoint.url);
    finding.message = format!("{}\n  {url} may still have {message}", finding.message);
    finding.fix_sql = fix_sql;
}
