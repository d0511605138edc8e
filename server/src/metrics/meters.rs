//! What is counted as it happens.

use std::fmt;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;

use super::calls::Calls;
use super::page::Page;

const LATENCY_BOUNDS: [f64; 16] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0,
];

#[derive(Default)]
pub(crate) struct Meters {
    pub elections: Counter,
    pub append_time: Latency,
    pub appended: Traffic,
    pub sent: Traffic,
    pub stream_pushback: Counter<f64, AtomicU64>,
    pub disk_pushback: Counter<f64, AtomicU64>,
    pub damaged_segments: Gauge,
    pub repaired_segments: Counter,
    pub(super) calls: Calls,
}

/// The log's own, since it also runs without a node.
#[derive(Default)]
pub(crate) struct LogMeters {
    pub sync_time: Latency,
    pub payload_bytes: Counter,
    /// Commands and frames.
    pub overhead_bytes: Counter,
}

pub(crate) struct Latency(Histogram);

#[derive(Default)]
pub(crate) struct Traffic {
    records: Counter,
    bytes: Counter,
}

impl Default for Latency {
    fn default() -> Self {
        Self(Histogram::new(LATENCY_BOUNDS))
    }
}

impl Latency {
    pub fn observe(&self, time: std::time::Duration) {
        self.0.observe(time.as_secs_f64());
    }
}

impl Traffic {
    pub fn add(&self, records: u64, bytes: u64) {
        self.records.inc_by(records);
        self.bytes.inc_by(bytes);
    }
}

impl Meters {
    pub(super) fn write(&self, page: &mut Page) -> fmt::Result {
        let help = "Terms in which this node has seen a leader elected.";
        page.meter("forebay_raft_elections", help, &self.elections)?;
        let help = "From an append's arrival at the leader to its commit, pushback included.";
        page.meter("forebay_append_duration_seconds", help, &self.append_time.0)?;
        let help = "Records that this node has appended or staged as the leader.";
        page.meter("forebay_appended_records", help, &self.appended.records)?;
        page.meter("forebay_appended_bytes", "Their stored size.", &self.appended.bytes)?;
        let help = "Records that this node has sent to readers.";
        page.meter("forebay_read_records", help, &self.sent.records)?;
        page.meter("forebay_read_bytes", "Their size as sent.", &self.sent.bytes)?;
        let waits = [("stream_full", &self.stream_pushback), ("disk_full", &self.disk_pushback)];
        let waits = waits.map(|(reason, seconds)| ([("reason", reason)], seconds.get()));
        page.counters(
            "forebay_pushback_seconds",
            "Time that appends have waited for room.",
            waits,
        )?;
        let help = "Segments with damage that is not repaired yet.";
        page.meter("forebay_damaged_segments", help, &self.damaged_segments)?;
        let help = "Damaged segments that were made whole again.";
        page.meter("forebay_repaired_segments", help, &self.repaired_segments)?;
        self.calls.write(page)
    }
}

impl LogMeters {
    pub(super) fn write(&self, page: &mut Page) -> fmt::Result {
        let help = "How long each fdatasync of appended entries took.";
        page.meter("forebay_log_fsync_duration_seconds", help, &self.sync_time.0)?;
        let bytes = self.payload_bytes.get() + self.overhead_bytes.get();
        page.counter("forebay_log_written_bytes", "Bytes appended to this node's log.", bytes)
    }
}
