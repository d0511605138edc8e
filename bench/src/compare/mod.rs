//! `forebay-bench compare`: runs each system in turn, several times over.
//!
//! `shared` is the work that every system gets, after a `warm_up`. `scaling` and `compression` are
//! Forebay's alone.

mod compression;
mod scaling;
mod shared;
mod warm_up;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};
use tempfile::NamedTempFile;

use crate::payload::Pool;
use crate::results::{Metric, Results};
use crate::systems::{Programs, System};
use crate::{machine, report};

const SMALL_BYTES: u64 = 256;
const LARGE_BYTES: u64 = 1024;

#[derive(clap::Args)]
pub struct Args {
    /// The `forebay` binary to measure
    #[arg(long)]
    binary: PathBuf,
    /// Where the peers are installed
    #[arg(long, env = "FOREBAY_BENCH_PEERS")]
    peers: Option<PathBuf>,
    /// The directory for results.json, the tables and the charts
    #[arg(long)]
    out: PathBuf,
    /// The systems to run [default: all]
    #[arg(long, value_delimiter = ',')]
    systems: Vec<System>,
    /// The work to give them [default: all]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// How often to run each system, on a new cluster
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(1..))]
    runs: u8,
    /// Add these runs to the results that are in --out
    #[arg(long)]
    resume: bool,
    /// For how many seconds at most Kafka warms up; it gets three quarters of them at least
    #[arg(long, default_value_t = 120, value_parser = value_parser!(u32).range(..=3600))]
    jvm_warm_up: u32,
    /// Multiplies every duration and backlog, from 0.01 to 10
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Workload {
    /// Records of 256 B and 1 KiB flat out, and the CPU that they take
    Append,
    /// Reading a backlog from the disk, and what that does to live appends
    Drain,
    /// Small transactions with a position
    Transactions,
    /// Append to consumer at a steady rate, and one append at a time
    Latency,
    /// The leader is killed, and Forebay's also hands over
    Failover,
    /// Forebay alone: `forebay append --file`
    File,
    /// Forebay alone: 1 GiB against 10 GiB of backlog, which needs 35 GB of disk
    Backlog,
    /// Forebay alone: 10 against 1,000 streams
    Streams,
    /// Forebay alone: lz4 and zstd on change events
    Compression,
}

/// What every workload needs.
struct Bench {
    programs: Programs,
    workloads: Vec<Workload>,
    jvm_warm_up: u32,
    pool: Pool,
    pool_file: NamedTempFile,
    results: Results,
}

impl Bench {
    fn wants(&self, workload: Workload) -> bool {
        self.workloads.is_empty() || self.workloads.contains(&workload)
    }

    fn seconds(&self, seconds: f64) -> Duration {
        Duration::from_secs_f64(seconds * self.results.scale)
    }

    fn gibibytes(&self, count: f64) -> u64 {
        (count * self.results.scale * f64::from(1 << 30)) as u64
    }

    fn settle(&self) -> Result<()> {
        machine::settle(self.seconds(2.5))
    }

    fn record(&mut self, system: System, metric: Metric, value: f64) {
        let figure = report::figure(value);
        eprintln!("{:<20} {:<44} {figure:>9} {}", system.label(), metric.label(), metric.unit());
        self.results.add(system, metric, value);
    }

    async fn run(&mut self, systems: &[System]) -> Result<()> {
        if systems != [System::Forebay] {
            return shared::run(self, systems).await;
        }
        if self.wants(Workload::Append) || self.wants(Workload::File) {
            self.settle()?;
            let disk = machine::disk_megabytes_per_second(&self.pool, self.seconds(3.0))?;
            self.record(System::Forebay, Metric::DiskLimit, disk / 3.0);
        }
        shared::run(self, systems).await?;
        scaling::run(self).await?;
        if self.wants(Workload::Compression) {
            compression::run(self);
        }
        Ok(())
    }
}

pub async fn run(args: Args) -> Result<()> {
    ensure!((0.01..=10.0).contains(&args.scale), "--scale must be from 0.01 to 10");
    let mut systems = System::value_variants().to_vec();
    systems.retain(|system| args.systems.is_empty() || args.systems.contains(system));
    let programs = Programs { forebay: args.binary, peers: args.peers };
    systems.iter().try_for_each(|system| programs.check(*system))?;

    let fresh = Results { machine: machine::describe()?, scale: args.scale, ..Results::default() };
    let results = if args.resume { Results::load(&args.out)? } else { fresh };
    ensure!(results.scale == args.scale, "the earlier runs had --scale {}", results.scale);
    let (pool, pool_file) = (Pool::generate(), NamedTempFile::new()?);
    fs::write(&pool_file, pool.bytes())?;
    let Args { workloads, jvm_warm_up, .. } = args;
    let mut bench = Bench { programs, workloads, jvm_warm_up, pool, pool_file, results };

    for _ in 0..args.runs {
        for systems in turns(&systems, bench.results.runs) {
            bench.run(&systems).await?;
            // So that a later failure does not lose it.
            bench.results.save(&args.out)?;
        }
        bench.results.runs += 1;
        bench.results.save(&args.out)?;
    }
    report::write(&bench.results, &args.out)
}

/// The systems that each cluster of a run serves. The order changes from run to run.
fn turns(systems: &[System], run: usize) -> Vec<Vec<System>> {
    let (mut kafkas, others): (Vec<System>, Vec<_>) =
        systems.iter().partition(|system| system.is_kafka());
    if run % 2 == 1 {
        kafkas.reverse();
    }
    let mut turns: Vec<_> = others.into_iter().map(|system| vec![system]).collect();
    turns.extend(Some(kafkas).filter(|kafkas| !kafkas.is_empty()));
    let first = run % turns.len();
    turns.rotate_left(first);
    turns
}
