//! What was measured: every run's value of each metric, for each system. It is kept as JSON.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::systems::System;

const FILE: &str = "results.json";

macro_rules! metrics {
    ($($name:ident: $label:literal, $unit:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Metric {
            $($name,)*
        }

        impl Metric {
            pub fn label(self) -> &'static str {
                match self { $(Self::$name => $label,)* }
            }

            pub fn unit(self) -> &'static str {
                match self { $(Self::$name => $unit,)* }
            }
        }
    };
}

metrics! {
    AppendSmall: "append, 256 B", "records/s";
    AppendLarge: "append, 1 KiB", "records/s";
    AppendToDisk: "append, 1 KiB, until the disk has it", "records/s";
    Transactions: "transactions of 5 records", "transactions/s";
    TailMedian: "append to consumer, p50", "ms";
    TailP99: "append to consumer, p99", "ms";
    LoneMedian: "one append at a time, p50", "ms";
    LoneP99: "one append at a time, p99", "ms";
    Drain: "cold drain", "MB/s";
    DrainFromDisk: "cold drain, share that came from the disk", "%";
    Cpu: "CPU of the three nodes", "s/GB";
    Memory: "most memory of a node", "MiB";
    WarmUp: "warm-up", "s";
    WarmUpLevel: "warm-up, since a rate last rose", "s";
    Failover: "leader killed, to the next ack", "ms";
    DiskLimit: "the disk's limit for three copies", "MB/s";
    AppendFile: "`forebay append --file`, 1 KiB", "MB/s";
    LiveP99: "live append, p99", "ms";
    LiveP99Draining: "live append beside a drain, p99", "ms";
    Handover: "planned handover, the call", "ms";
    HandoverStall: "planned handover, the slowest append", "ms";
    ShortBacklogAppend: "1 GiB of backlog: append", "MB/s";
    LongBacklogAppend: "10 GiB of backlog: append", "MB/s";
    ShortBacklogMemory: "1 GiB of backlog: memory", "MiB";
    LongBacklogMemory: "10 GiB of backlog: memory", "MiB";
    ShortBacklogRestart: "1 GiB of backlog: restart", "ms";
    LongBacklogRestart: "10 GiB of backlog: restart", "ms";
    FewStreamsAppend: "10 streams: append", "MB/s";
    ManyStreamsAppend: "1,000 streams: append", "MB/s";
    FewStreamsMemory: "10 streams: memory", "MiB";
    ManyStreamsMemory: "1,000 streams: memory", "MiB";
    FewStreamsRestart: "10 streams: restart", "ms";
    ManyStreamsRestart: "1,000 streams: restart", "ms";
    Lz4Full: "lz4, full batches", "times as many events";
    ZstdFull: "zstd, full batches", "times as many events";
    Lz4Small: "lz4, batches of 5", "times as many events";
    ZstdSmall: "zstd, batches of 5", "times as many events";
}

#[derive(Default, Serialize, Deserialize)]
pub struct Results {
    pub machine: String,
    /// The factor on every duration and backlog.
    pub scale: f64,
    pub runs: usize,
    pub values: BTreeMap<Metric, BTreeMap<System, Vec<f64>>>,
}

impl Results {
    pub fn load(directory: &Path) -> Result<Self> {
        let path = directory.join(FILE);
        let load = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        load().with_context(|| format!("cannot load {}", path.display()))
    }

    pub fn save(&self, directory: &Path) -> Result<()> {
        fs::create_dir_all(directory)?;
        Ok(fs::write(directory.join(FILE), serde_json::to_string_pretty(self)? + "\n")?)
    }

    pub fn add(&mut self, system: System, metric: Metric, value: f64) {
        let rounded = (value * 1000.0).round() / 1000.0;
        self.values.entry(metric).or_default().entry(system).or_default().push(rounded);
    }

    pub fn spread(&self, system: System, metric: Metric) -> Option<Spread> {
        Spread::of(self.values.get(&metric)?.get(&system)?.clone())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Spread {
    /// `None` if there are no values.
    pub fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let (least, most) = (*values.first()?, *values.last()?);
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some(Self { least, median, most })
    }

    /// The ratio of the medians, and the least and the most that any two runs give.
    pub fn to(self, other: Self) -> Self {
        Self {
            least: self.least / other.most,
            median: self.median / other.median,
            most: self.most / other.least,
        }
    }

    /// Picks between the two leasts, the two medians and the two mosts.
    pub fn pick(self, other: Self, pick: fn(f64, f64) -> f64) -> Self {
        Self {
            least: pick(self.least, other.least),
            median: pick(self.median, other.median),
            most: pick(self.most, other.most),
        }
    }

    pub fn times(self, factor: f64) -> Self {
        Self { least: self.least * factor, median: self.median * factor, most: self.most * factor }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_median_is_of_one_system_and_metric_across_saved_runs() {
        let directory = tempfile::tempdir().unwrap();
        let mut results = Results::default();
        for value in [100.0, 1.0, 3.0] {
            results.add(System::Kafka, Metric::Drain, value);
            results.add(System::Forebay, Metric::Drain, 50.0);
            results.add(System::Kafka, Metric::Cpu, 50.0);
        }
        results.save(directory.path()).unwrap();
        let mut results = Results::load(directory.path()).unwrap();
        let expected = Spread { least: 1.0, median: 3.0, most: 100.0 };
        assert_eq!(results.spread(System::Kafka, Metric::Drain), Some(expected));
        results.add(System::Kafka, Metric::Drain, 4.0);
        assert_eq!(results.spread(System::Kafka, Metric::Drain).unwrap().median, 3.5);
        assert_eq!(results.spread(System::Jetstream, Metric::Drain), None);
    }
}
