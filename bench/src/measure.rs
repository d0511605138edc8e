//! Timing a workload, in the same way for any system.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use forebay_client::Bytes;
use hdrhistogram::Histogram;

use crate::workload::Workload;

/// A running cluster with one empty log.
pub trait System {
    /// Appends each value as a record, and returns once all are durably acknowledged.
    async fn append(&self, values: impl Iterator<Item = Bytes>) -> Result<()>;
    /// Shows `visit` every record's value, in order.
    async fn read(&self, visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()>;
    /// What each server process has used so far.
    async fn usage(&self) -> Vec<Usage>;
}

pub struct Usage {
    pub name: String,
    pub peak_rss_bytes: u64,
    pub cpu: Duration,
}

pub struct Run {
    pub append: Duration,
    pub read: Duration,
    pub lone_append_us: Histogram<u64>,
    pub usage: Vec<Usage>,
}

/// Fails unless the system gives back exactly what it was given.
pub async fn run(system: &impl System, workload: &Workload) -> Result<Run> {
    let started = Instant::now();
    system.append((0..workload.records).map(|index| workload.value(index))).await?;
    let append = started.elapsed();

    let started = Instant::now();
    let mut count = 0;
    let check = |value: &[u8]| {
        ensure!(value == workload.value(count), "record {count} is not what was written");
        count += 1;
        Ok(())
    };
    system.read(check).await?;
    let read = started.elapsed();
    ensure!(count == workload.records, "read {count} records of {}", workload.records);

    let mut lone_append_us = Histogram::new(3)?;
    for index in 0..workload.lone_appends {
        let started = Instant::now();
        system.append([workload.value(index)].into_iter()).await?;
        lone_append_us.record(started.elapsed().as_micros().try_into()?)?;
    }
    Ok(Run { append, read, lone_append_us, usage: system.usage().await })
}
