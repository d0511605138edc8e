//! A pipeline as the cluster has it: reading it, changing it by revision, and watching it.

use std::time::Duration;

use forebay_client::proto::pipeline::SOURCE_TASK;
use forebay_client::{Client, GroupInfo, Reason};
use tokio::time::sleep;

use super::{Error, Finding, Findings, Result};
use crate::v1::{Pipeline, PipelineInfo, Sink, TaskReport, TaskState, TaskStatus};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Each conflict means that someone else's change went through.
const MAX_CONFLICTS: u32 = 100;

pub(super) struct Stored {
    /// Its inline passwords are empty, which in a put keeps them.
    pub pipeline: Pipeline,
    pub revision: u64,
    pub tasks: Vec<TaskStatus>,
}

impl From<PipelineInfo> for Stored {
    fn from(PipelineInfo { pipeline, revision, tasks }: PipelineInfo) -> Self {
        Self { pipeline: pipeline.unwrap_or_default(), revision, tasks }
    }
}

impl Stored {
    pub async fn get(client: &Client, name: &str) -> Result<Self> {
        Ok(client.pipeline(name).await?.into())
    }

    pub async fn find(client: &Client, name: &str) -> Result<Option<Self>> {
        match client.pipeline(name).await {
            Err(error) if error.reason() == Some(Reason::PipelineNotFound) => Ok(None),
            found => Ok(Some(found?.into())),
        }
    }

    /// Stores what `change` makes of the definition, if that differs. After someone else's change it
    /// starts again from theirs.
    pub async fn edit(
        client: &Client,
        name: &str,
        mut change: impl FnMut(&mut Pipeline, &Self) -> Result<()>,
    ) -> Result<Self> {
        let mut conflicts = 0;
        loop {
            let stored = Self::get(client, name).await?;
            let mut pipeline = stored.pipeline.clone();
            change(&mut pipeline, &stored)?;
            if pipeline == stored.pipeline {
                return Ok(stored);
            }
            let put = client.update_pipeline(pipeline, stored.revision).await;
            let is_conflict =
                matches!(&put, Err(it) if it.reason() == Some(Reason::CommitConflict));
            if !is_conflict || conflicts == MAX_CONFLICTS {
                return Ok(put?.into());
            }
            conflicts += 1;
        }
    }

    /// Waits, without limit, until `is_done`.
    pub async fn watch(
        client: &Client,
        name: &str,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<Self> {
        loop {
            let stored = Self::get(client, name).await?;
            if is_done(&stored) {
                return Ok(stored);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    pub fn report(&self, task: &str) -> TaskReport {
        let status = self.tasks.iter().find(|status| status.task == task);
        status.and_then(|status| status.report.clone()).unwrap_or_default()
    }

    pub fn sink(&self, name: &str) -> Result<&Sink> {
        self.pipeline.sink(name).ok_or_else(|| no_such_sink(&self.pipeline, name))
    }

    /// A sink whose group is paused runs and gets nothing, which its own report cannot tell.
    pub fn warn_of_paused_groups(&mut self, groups: &[GroupInfo]) {
        let name = &self.pipeline.name;
        for TaskStatus { task, report, .. } in &mut self.tasks {
            let group = groups.iter().find(|group| task != SOURCE_TASK && group.name == *task);
            if group.and_then(|group| group.config.as_ref()).is_some_and(|config| config.paused()) {
                let warning =
                    format!("its group is paused; run `forebay group resume {name} {task}`");
                report.get_or_insert_default().warnings.push(warning);
            }
        }
    }

    /// Where a task stands, for someone who has waited for it in vain.
    pub fn explain(&self, task: &str) -> Findings {
        let report = self.report(task);
        let state = match (report.state(), &report.copy) {
            (TaskState::Unassigned, _) => no_worker(&self.pipeline, task),
            (TaskState::Paused, _) => "it is paused".to_owned(),
            (TaskState::Retrying, _) => "it has failed, and is trying again".to_owned(),
            (TaskState::Stopped, _) => "it has stopped".to_owned(),
            (TaskState::Starting, _) => "it is still starting".to_owned(),
            (TaskState::Running, None) => "it is still at work".to_owned(),
            (TaskState::Running, Some(copy)) => format!(
                "it is still copying, with {} of {} tables and {} rows done",
                copy.tables_done, copy.tables, copy.rows_done
            ),
        };
        let mut message = match (report.state(), report.last_error.as_str()) {
            (_, "") => state,
            (TaskState::Retrying | TaskState::Stopped, error) => format!("{state}: {error}"),
            (_, error) => format!("{state}; its last error was: {error}"),
        };
        for warning in &report.warnings {
            message = format!("{message}\n  warning: {warning}");
        }
        Finding::new(task, message).into()
    }
}

pub(super) fn sink_mut<'a>(pipeline: &'a mut Pipeline, name: &str) -> Result<&'a mut Sink> {
    let missing = no_such_sink(pipeline, name);
    pipeline.sinks.iter_mut().find(|sink| sink.name == name).ok_or(missing)
}

pub(super) fn no_such_sink(pipeline: &Pipeline, name: &str) -> Error {
    let names: Vec<_> = pipeline.tasks().skip(1).collect();
    let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
    Error::Inapplicable(format!(
        "pipeline {:?} has no sink {name:?}; it has {names}",
        pipeline.name
    ))
}

pub(super) fn no_worker(pipeline: &Pipeline, task: &str) -> String {
    match pipeline.endpoint(task).map(|endpoint| endpoint.tags.join(",")).unwrap_or_default() {
        tags if tags.is_empty() => {
            "no worker is running; start `forebay worker`, or `forebay serve` without --no-tasks"
                .to_owned()
        }
        tags => format!("no worker has the tags {tags}; start `forebay worker --tags {tags}`"),
    }
}
