//! Creating a pipeline, and changing its definition.

use std::time::Duration;

use forebay_client::proto::pipeline::SOURCE_TASK;
use forebay_client::{Client, Reason, StreamConfig};

use super::check::check_tasks;
use super::definition::validate;
use super::plan::{differs, merge, needs_check};
use super::remove::retire_sinks;
use super::running::{see_running, start_source};
use super::stored::Stored;
use super::{Definition, Error, Findings, Result};
use crate::v1::{Pipeline, Sink};

/// How an operation deals with the databases.
#[derive(Clone, Copy, Debug)]
pub struct Care {
    /// Store the definition without asking them first.
    pub skip_check: bool,
    /// Remove a sink even if its clean-up fails.
    pub force: bool,
    /// How long each step may take: the check, a clean-up, and the start of capture.
    pub patience: Duration,
}

/// What there is to say after a definition was stored.
#[derive(Clone, Debug, Default)]
pub struct Applied {
    /// From the check.
    pub warnings: Findings,
    /// The new or changed tasks that are not running. They go on trying.
    pub not_running: Findings,
    /// What removed sinks have left in their targets.
    pub left_behind: Findings,
}

/// Checks and stores a new pipeline, and returns once changes are being captured.
pub async fn create(client: &Client, definition: &Definition, care: Care) -> Result<Applied> {
    let name = &definition.pipeline.name;
    definition.validate()?;
    if Stored::find(client, name).await?.is_some() {
        return Err(Error::Inapplicable(format!(
            "pipeline {name:?} already exists; change it with `forebay pipeline apply`, or choose \
             another name"
        )));
    }
    create_new(client, definition, care).await
}

/// Makes the pipeline what the definition says, creating it if need be. Of the stored sinks that it
/// leaves out, only those in `removable` may be removed.
pub async fn apply(
    client: &Client,
    definition: &Definition,
    removable: &[String],
    care: Care,
) -> Result<Applied> {
    let Definition { pipeline: wanted, stream } = definition;
    definition.validate()?;
    let stored = match Stored::find(client, &wanted.name).await? {
        Some(stored) => stored,
        None => match create_new(client, definition, care).await {
            Err(Error::Cluster(error)) if error.reason() == Some(Reason::AlreadyExists) => {
                Stored::find(client, &wanted.name).await?.ok_or(error)?
            }
            created => return created,
        },
    };
    let merged = merge(wanted, Some(&stored));
    let removed = left_out(&stored.pipeline, wanted, removable)?;
    let tasks: Vec<_> =
        merged.tasks().filter(|task| needs_check(&stored.pipeline, &merged, task)).collect();
    let is_retuned =
        |task: &&str| !tasks.contains(task) && differs(&stored.pipeline, &merged, task);
    let retuned: Vec<_> =
        merged.tasks().filter(|task| !merged.is_paused(task)).filter(is_retuned).collect();
    let warnings = pass_check(client, &merged, &tasks, care).await?;
    let left_behind = retire_sinks(client, &wanted.name, &removed, care).await?;
    let stored = Stored::edit(client, &wanted.name, |pipeline, stored| {
        left_out(pipeline, wanted, &removed)?;
        *pipeline = merge(wanted, Some(stored));
        Ok(())
    });
    let stored = stored.await?;
    if *stream != StreamConfig::default() {
        client.update_stream(&wanted.name, *stream).await?;
    }
    // What the user does next counts on a new limit, or a stop at destructive changes, being in force.
    let not_running = [
        start(client, &stored, &tasks, care).await?,
        see_running(client, &stored, &retuned).await?,
    ];
    Ok(Applied { warnings, not_running: not_running.into_iter().collect(), left_behind })
}

/// Checks and adds a sink. Unless its `start` says otherwise, it gets a copy of its own.
pub async fn add_sink(client: &Client, name: &str, sink: &Sink, care: Care) -> Result<Applied> {
    let with_sink = |stored: &Stored| {
        if stored.pipeline.sink(&sink.name).is_some() {
            return Err(Error::Inapplicable(format!(
                "pipeline {name:?} already has a sink {:?}; choose another name",
                sink.name
            )));
        }
        let mut wanted = stored.pipeline.clone();
        wanted.sinks.push(sink.clone());
        validate(&wanted)?;
        Ok(merge(&wanted, Some(stored)))
    };
    let tasks = [sink.name.as_str()];
    let merged = with_sink(&Stored::get(client, name).await?)?;
    let warnings = pass_check(client, &merged, &tasks, care).await?;
    let add = |pipeline: &mut Pipeline, stored: &Stored| with_sink(stored).map(|it| *pipeline = it);
    let stored = Stored::edit(client, name, add).await?;
    let not_running = start(client, &stored, &tasks, care).await?;
    Ok(Applied { warnings, not_running, ..Applied::default() })
}

async fn create_new(client: &Client, definition: &Definition, care: Care) -> Result<Applied> {
    let pipeline = merge(&definition.pipeline, None);
    let tasks: Vec<_> = pipeline.tasks().collect();
    let warnings = pass_check(client, &pipeline, &tasks, care).await?;
    let stored = client.create_pipeline(pipeline.clone(), definition.stream).await?.into();
    let not_running = start(client, &stored, &tasks, care).await?;
    Ok(Applied { warnings, not_running, ..Applied::default() })
}

/// Returns the warnings.
async fn pass_check(
    client: &Client,
    pipeline: &Pipeline,
    tasks: &[&str],
    care: Care,
) -> Result<Findings> {
    let tasks = if care.skip_check { &[] } else { tasks };
    let findings = check_tasks(client, pipeline, tasks, care.patience).await?;
    if findings.problem_count() > 0 { Err(Error::CheckFailed(findings)) } else { Ok(findings) }
}

/// Fails if the source is among the tasks and does not run. Returns the sinks that do not.
async fn start(client: &Client, stored: &Stored, tasks: &[&str], care: Care) -> Result<Findings> {
    if tasks.contains(&SOURCE_TASK) && !stored.pipeline.paused {
        start_source(client, stored, care.patience).await?;
    }
    let sinks: Vec<_> = tasks.iter().copied().filter(|task| *task != SOURCE_TASK).collect();
    see_running(client, stored, &sinks).await
}

fn left_out(stored: &Pipeline, wanted: &Pipeline, removable: &[String]) -> Result<Vec<String>> {
    let sinks = stored.sinks.iter().map(|sink| sink.name.clone());
    let sinks: Vec<_> = sinks.filter(|sink| wanted.sink(sink).is_none()).collect();
    match sinks.iter().find(|sink| !removable.contains(sink)) {
        None => Ok(sinks),
        Some(sink) => Err(Error::Inapplicable(format!(
            "the definition leaves out sink {sink:?}, whose removal was not confirmed; try again"
        ))),
    }
}
