//! What a task says of itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::now_us;
use crate::error::shorten;
use crate::v1::{Audit, CopyProgress, TaskReport, TaskState, Verification};
use crate::{Error, ErrorKind};

const MAX_WARNINGS: usize = 20;
const MAX_TEXT_CHARACTERS: usize = 2000;

/// Feeds `pipeline status`. Its calls are cheap, and clones share one report.
#[derive(Clone, Default)]
pub struct Reporter(Arc<Mutex<Inner>>);

#[derive(Default)]
struct Inner {
    report: TaskReport,
    warnings: BTreeMap<String, String>,
    /// The latest verification's or audit's, which outlasts a restart.
    verdict: Option<String>,
}

impl Reporter {
    pub fn running(&self) {
        let report = &mut self.0.lock().report;
        report.set_state(TaskState::Running);
        report.stopped_at_offset = None;
    }

    /// For a failure that the connector tries again by itself. It shows until the next `running`.
    pub fn retrying(&self, error: &Error) {
        if !self.is(TaskState::Retrying) {
            tracing::warn!("{error}");
        }
        self.failed(error);
    }

    /// A source's position, and how far behind its database that is.
    pub fn position(&self, position: String, lag: Duration, lag_bytes: u64) {
        let report = &mut self.0.lock().report;
        report.position = position;
        report.lag_ms = u64::try_from(lag.as_millis()).unwrap_or(u64::MAX);
        report.lag_bytes = lag_bytes;
    }

    /// `None` when nothing is being copied.
    pub fn copy(&self, progress: Option<CopyProgress>) {
        self.0.lock().report.copy = progress;
    }

    /// Call it once the request's effect is durable, since it may then be left out of the definition.
    pub fn took_copy_request(&self, id: u64) {
        self.0.lock().report.last_copy_request = id;
    }

    /// Call it once the REWIND record is durable.
    pub fn took_rewind(&self, id: u64) {
        self.0.lock().report.last_rewind = id;
    }

    /// Sets or withdraws the warning on a topic. It lasts until the task starts again.
    pub fn warn(&self, topic: &str, warning: Option<String>) {
        let warnings = &mut self.0.lock().warnings;
        match warning {
            Some(warning) => {
                warnings.insert(topic.to_owned(), shorten(&warning, MAX_TEXT_CHARACTERS))
            }
            None => warnings.remove(topic),
        };
    }

    #[cfg(test)]
    pub fn warning(&self, topic: &str) -> Option<String> {
        self.0.lock().warnings.get(topic).cloned()
    }

    pub(super) fn verified(&self, verification: Verification, warning: Option<String>) {
        let inner = &mut *self.0.lock();
        inner.report.verification = Some(verification);
        inner.verdict = warning.map(|warning| shorten(&warning, MAX_TEXT_CHARACTERS));
    }

    pub(super) fn audited(&self, audit: Audit, alert: Option<String>) {
        let inner = &mut *self.0.lock();
        // The alert is not cut, as it ends in a command.
        (inner.report.audit, inner.verdict) = (Some(audit), alert);
    }

    pub(super) fn parked(&self, count: u64) {
        self.0.lock().report.parked = count;
    }

    /// A task that has failed keeps that state until it runs again.
    pub(super) fn starting(&self) {
        let inner = &mut *self.0.lock();
        inner.warnings.clear();
        if inner.report.state() == TaskState::Unassigned {
            inner.report.set_state(TaskState::Starting);
        }
    }

    pub(super) fn failed(&self, error: &Error) {
        let report = &mut self.0.lock().report;
        let (state, offset) = match error.kind {
            ErrorKind::Transient => (TaskState::Retrying, None),
            ErrorKind::Stop => (TaskState::Stopped, None),
            ErrorKind::Refused { offset } => (TaskState::Stopped, Some(offset)),
        };
        report.set_state(state);
        report.stopped_at_offset = offset;
        report.last_error = shorten(&error.to_string(), MAX_TEXT_CHARACTERS);
        report.last_error_time_us = now_us();
    }

    pub(super) fn is(&self, state: TaskState) -> bool {
        self.0.lock().report.state() == state
    }

    pub(crate) fn report(&self) -> TaskReport {
        let inner = self.0.lock();
        let mut warnings: Vec<_> = inner.warnings.values().take(MAX_WARNINGS).cloned().collect();
        if inner.warnings.len() > MAX_WARNINGS {
            warnings.push(format!("and {} more", inner.warnings.len() - MAX_WARNINGS));
        }
        warnings.extend(inner.verdict.clone());
        TaskReport { warnings, ..inner.report.clone() }
    }
}
