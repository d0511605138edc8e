//! How a pipeline and each of its tasks are doing.

use std::time::{Duration, UNIX_EPOCH};

use forebay_client::proto::pipeline::SOURCE_TASK;
use forebay_client::{
    Client, Event, GroupInfo, Place, ReadOptions, Reason, StoredRecord, StreamInfo,
};
use futures::TryStreamExt;

use super::definition::shown_url;
use super::stored::{Stored, no_such_sink, no_worker};
use super::{Error, Result};
use crate::v1::{Pipeline, TaskReport, TaskState, TaskStatus};

#[derive(Clone, Debug)]
pub struct Status {
    /// Without its passwords, and the queries of its webhooks.
    pub pipeline: Pipeline,
    pub revision: u64,
    pub stream: StreamInfo,
    /// The source, and then each sink.
    pub tasks: Vec<Task>,
}

#[derive(Clone, Debug)]
pub struct Task {
    pub name: String,
    /// The name of the worker that has it.
    pub worker: Option<String>,
    pub standbys: Vec<String>,
    pub report: TaskReport,
    /// For a sink: the next offset that its group needs.
    pub offset: Option<u64>,
    /// For a sink: how many of the stream's records it lacks.
    pub lag_records: Option<u64>,
    /// For a sink, the age of the first record that it lacks, which is known while it is down too.
    /// For a source that runs, how far it is behind its database.
    pub lag: Option<Duration>,
}

impl Status {
    pub fn sink(&self, name: &str) -> Result<&Task> {
        let task = self.tasks.iter().find(|task| task.name == name && name != SOURCE_TASK);
        task.ok_or_else(|| no_such_sink(&self.pipeline, name))
    }

    /// The state of the task that most needs attention.
    pub fn state(&self) -> TaskState {
        use TaskState::{Paused, Retrying, Running, Starting, Stopped, Unassigned};
        let is_met = |state: &TaskState| self.tasks.iter().any(|it| it.report.state() == *state);
        [Stopped, Retrying, Unassigned, Starting, Paused]
            .into_iter()
            .find(is_met)
            .unwrap_or(Running)
    }
}

pub async fn status(client: &Client, name: &str) -> Result<Status> {
    status_of(client, Stored::get(client, name).await?).await
}

/// The status of every pipeline, in name order.
pub async fn list(client: &Client) -> Result<Vec<Status>> {
    let mut all = Vec::new();
    for info in client.pipelines().await? {
        match status_of(client, info.into()).await {
            // It has just been removed.
            Err(Error::Cluster(error)) if error.reason() == Some(Reason::StreamNotFound) => {}
            status => all.push(status?),
        }
    }
    Ok(all)
}

async fn status_of(client: &Client, mut stored: Stored) -> Result<Status> {
    let groups = client.groups(&stored.pipeline.name).await?;
    stored.warn_of_paused_groups(&groups);
    let Stored { mut pipeline, revision, tasks: statuses } = stored;
    for endpoint in pipeline.sinks.iter_mut().filter_map(|sink| sink.endpoint.as_mut()) {
        endpoint.url = shown_url(&endpoint.url);
    }
    let stream = client.stream(&pipeline.name).await?;
    let mut tasks = Vec::new();
    for TaskStatus { task: name, worker, standbys, report } in statuses {
        let mut report = report.unwrap_or_default();
        if report.state() == TaskState::Unassigned && worker.is_empty() && standbys.is_empty() {
            report.warnings.push(no_worker(&pipeline, &name));
        }
        let group = groups.iter().find(|group| name != SOURCE_TASK && group.name == name);
        let lag = match group {
            Some(group) => age_of_next_record(client, group).await,
            None => (report.state() == TaskState::Running)
                .then_some(Duration::from_millis(report.lag_ms)),
        };
        let (offset, lag_records) = group.map(|group| (group.offset, group.lag)).unzip();
        let worker = Some(worker).filter(|worker| !worker.is_empty());
        tasks.push(Task { name, worker, standbys, report, offset, lag_records, lag });
    }
    Ok(Status { pipeline, revision, stream, tasks })
}

/// `None` if the record cannot be read, which is the sink's to report.
async fn age_of_next_record(client: &Client, group: &GroupInfo) -> Option<Duration> {
    if group.lag == 0 {
        return Some(Duration::ZERO);
    }
    let record = record_at(client, &group.stream, group.offset).await.ok()??;
    let time_us = record.event_time_us.filter(|us| *us > 0).unwrap_or(record.append_time_us);
    let time = Duration::from_micros(u64::try_from(time_us).ok()?);
    Some(UNIX_EPOCH.elapsed().ok()?.saturating_sub(time))
}

/// `None` at the end of the stream.
pub(super) async fn record_at(
    client: &Client,
    stream: &str,
    offset: u64,
) -> Result<Option<StoredRecord>> {
    let options = ReadOptions::default().from(Place::Offset(offset)).max_records(1);
    let mut reader = client.read(stream, options).await?;
    while let Some(event) = reader.try_next().await? {
        if let Event::Record(record) = event {
            return Ok(Some(record));
        }
    }
    Ok(None)
}
