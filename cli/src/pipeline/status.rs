//! `pipeline ls` and `status`.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use forebay_client::proto::pipeline::SOURCE_TASK;
use forebay_connectors::manage::{self, Status, Task};
use forebay_connectors::v1::{CopyProgress, GroupRunway, Outlook, TaskReport, TaskState};
use serde_json::{Value, json};

use super::audit;
use crate::connect::Servers;
use crate::output::{self, Style};
use crate::{parse, runway, verify};

const UNKNOWN: &str = "-";

pub async fn list(style: Style, servers: &Servers) -> Result<()> {
    let pipelines = manage::list(&servers.connect().await?).await?;
    let header = ["NAME", "STATE", "SINKS", "LAG", "BEHIND", "SIZE", "SOURCE"];
    style.print_list(pipelines, to_json, header, |status| {
        [
            status.pipeline.name.clone(),
            state_name(status.state()).to_owned(),
            status.pipeline.sinks.len().to_string(),
            records(status.tasks.iter().filter_map(|task| task.lag_records).max()),
            age(status.tasks.iter().filter_map(|task| task.lag).max()),
            output::size(status.stream.bytes),
            url(&status, SOURCE_TASK).to_owned(),
        ]
    })
}

#[derive(Args)]
pub struct StatusArgs {
    /// The pipeline to show
    #[arg(value_parser = parse::task_name("pipeline"))]
    name: String,
    #[command(flatten)]
    style: Style,
}

impl StatusArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        let client = servers.connect().await?;
        let status = manage::status(&client, &self.name).await?;
        let runway = runway::of_stream(&client, &status.stream.name).await?;
        if self.style.json {
            let mut object = to_json(&status);
            object["runway"] = runway::stream_json(&runway);
            return output::print_json(&object);
        }
        let rows = status.tasks.iter().map(|task| {
            [
                task.name.clone(),
                state_name(task.report.state()).to_owned(),
                task.worker.clone().unwrap_or(UNKNOWN.to_owned()),
                if task.standbys.is_empty() { UNKNOWN.to_owned() } else { task.standbys.join(",") },
                records(task.lag_records),
                age(task.lag),
                url(&status, &task.name).to_owned(),
            ]
        });
        output::print_table(["TASK", "STATE", "NODE", "STANDBYS", "LAG", "BEHIND", "URL"], rows)?;
        let lines = status.tasks.iter().flat_map(|task| {
            let behind = runway.groups.iter().find(|it| it.group == task.name && it.lag > 0);
            let catch_up = behind.and_then(|group| catch_up_text(&status, task, group));
            let details = catch_up.into_iter().chain(details(&task.report));
            details.map(|detail| format!("\n{}: {detail}", task.name))
        });
        let lines: String = lines.collect();
        // A new leader shows no task as paused until it has heard from the workers.
        let paused = if status.pipeline.paused { "\nThe pipeline is paused." } else { "" };
        output::print_lines(&format!("{paused}\nRunway: {}{lines}", runway::stream_text(&runway)))
    }
}

/// For a sink that lags.
fn catch_up_text(status: &Status, task: &Task, group: &GroupRunway) -> Option<String> {
    let is_running = task.report.state() == TaskState::Running;
    let writes_files = url(status, &task.name).starts_with("file:");
    match (group.lost, group.stalled, group.caught_up.unwrap_or_default().outlook()) {
        // It commits only as it publishes a file, so in between its group seems to stand still.
        (0, true, _) if is_running && writes_files => {
            Some("its lag falls when it publishes its next file".to_owned())
        }
        // The runway overlooks a lag that is only seconds old, and would contradict the table.
        (0, false, Outlook::Now) => None,
        _ => Some(runway::group_text(group)),
    }
}

/// How far a task has come, and what its checks have found.
pub fn progress_notes(report: &TaskReport) -> Vec<String> {
    let mut details = Vec::new();
    if !report.position.is_empty() {
        details.push(match report.lag_bytes {
            0 => format!("at {}", report.position),
            bytes => format!("at {}, with {} of log to read", report.position, output::size(bytes)),
        });
    }
    details.extend(report.copy.as_ref().map(copy_text));
    details.extend(report.audit.as_ref().map(audit::summary_text));
    if let Some(verification) = &report.verification {
        let time = output::time(verification.end_time_us);
        details.push(format!("verified at {time}; {}", verify::summary_text(verification)));
    }
    details
}

/// What does not fit in a table.
fn details(report: &TaskReport) -> Vec<String> {
    let mut details = progress_notes(report);
    if report.parked > 0 {
        details.push(format!("{} parked", output::count(report.parked, "change")));
    }
    details.extend(report.warnings.iter().map(|warning| format!("warning: {warning}")));
    if !report.last_error.is_empty() {
        let time = output::time(report.last_error_time_us);
        let is_old = report.state() == TaskState::Running;
        let age = if is_old { ", before it last started" } else { "" };
        details.push(format!("last error, at {time}{age}: {}", report.last_error));
    }
    details
}

/// One line on the tasks that are not done.
pub fn progress_text(status: &Status) -> String {
    let text = |task: &Task| {
        let doing = match (task.report.state(), &task.report.copy, task.lag_records) {
            (TaskState::Running, Some(copy), _) => copy_text(copy),
            (TaskState::Running, None, None | Some(0)) => return None,
            (TaskState::Running, None, Some(lag)) => output::count(lag, "change") + " to go",
            (state, ..) => state_name(state).to_owned(),
        };
        Some(format!("{}: {doing}", task.name))
    };
    status.tasks.iter().filter_map(text).collect::<Vec<_>>().join("; ")
}

fn copy_text(CopyProgress { tables_done, tables, rows_done, rows }: &CopyProgress) -> String {
    let estimate = if rows > rows_done { format!(" of about {rows}") } else { String::new() };
    format!("copied {tables_done} of {tables} tables, {rows_done}{estimate} rows")
}

fn records(count: Option<u64>) -> String {
    count.map_or(UNKNOWN.to_owned(), |count| count.to_string())
}

fn age(age: Option<Duration>) -> String {
    match age {
        None => UNKNOWN.to_owned(),
        Some(age) if age.as_secs() < 10 => format!("{:.1}s", age.as_secs_f64()),
        Some(age) => output::duration(age.as_secs().saturating_mul(1000)),
    }
}

fn url<'a>(status: &'a Status, task: &str) -> &'a str {
    status.pipeline.endpoint(task).map_or("", |endpoint| &endpoint.url)
}

fn state_name(state: TaskState) -> &'static str {
    match state {
        TaskState::Unassigned => "unassigned",
        TaskState::Starting => "starting",
        TaskState::Running => "running",
        TaskState::Retrying => "retrying",
        TaskState::Stopped => "stopped",
        TaskState::Paused => "paused",
    }
}

pub fn to_json(status: &Status) -> Value {
    json!({
        "name": status.pipeline.name,
        "id": status.pipeline.id,
        "revision": status.revision,
        "state": state_name(status.state()),
        "paused": status.pipeline.paused,
        "end_offset": status.stream.end_offset,
        "bytes": status.stream.bytes,
        "tasks": status.tasks.iter().map(|task| task_to_json(status, task)).collect::<Value>(),
    })
}

fn task_to_json(status: &Status, task: &Task) -> Value {
    let report = &task.report;
    let (has_error, has_position) = (!report.last_error.is_empty(), !report.position.is_empty());
    let copy = report.copy.map(|CopyProgress { tables_done, tables, rows_done, rows }| {
        json!({ "tables_done": tables_done, "tables": tables, "rows_done": rows_done, "rows": rows })
    });
    json!({
        "name": task.name,
        "url": url(status, &task.name),
        "tags": status.pipeline.endpoint(&task.name).map(|endpoint| &endpoint.tags),
        "state": state_name(report.state()),
        "node": task.worker,
        "standbys": task.standbys,
        "offset": task.offset,
        "lag": task.lag_records,
        "lag_seconds": task.lag.map(|lag| lag.as_millis() as f64 / 1000.0),
        "position": has_position.then_some(&report.position),
        "lag_bytes": has_position.then_some(report.lag_bytes),
        "copy": copy,
        "audit": report.audit.as_ref().map(audit::summary_json),
        "parked": report.parked,
        "verification": report.verification.as_ref().map(verify::summary_json),
        "stopped_at_offset": report.stopped_at_offset,
        "warnings": report.warnings,
        "last_error": has_error.then_some(&report.last_error),
        "last_error_time": output::exact_time(report.last_error_time_us).filter(|_| has_error),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_running_task_says_that_its_last_error_came_before_it_started() {
        let (position, last_error) = ("0/1".to_owned(), "refused".to_owned());
        let mut report = TaskReport { position, last_error, ..TaskReport::default() };
        report.set_state(TaskState::Retrying);
        assert_eq!(details(&report), ["at 0/1", "last error, at 1970-01-01T00:00:00Z: refused"]);
        report.set_state(TaskState::Running);
        assert!(details(&report)[1].ends_with("Z, before it last started: refused"));
    }
}
