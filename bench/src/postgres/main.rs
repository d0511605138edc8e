//! `make bench-postgres`: a pipeline on one node, beside PostgreSQL's own logical replication and
//! Debezium. docs/performance-postgres.md has the method.
//!
//! `backlog` measures capture and draining, `latency` the way from commit to target, and `bounds`
//! connections and memory. Each runs on a `rig` of its own, and adds to the `report`.

mod backlog;
mod bounds;
mod debezium;
mod latency;
mod report;
mod rig;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum, value_parser};

use crate::backlog::Shape;
use crate::debezium::Debezium;
use crate::report::Report;

/// Benchmarks of a PostgreSQL pipeline. Servers keep their data in TMPDIR
#[derive(Parser)]
struct Args {
    /// The `forebay` binary to measure
    #[arg(long)]
    binary: PathBuf,
    /// Where the peers are installed
    #[arg(long, env = "FOREBAY_PEERS")]
    peers: PathBuf,
    /// The work to do [default: all]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// How often each system is timed
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(1..=15))]
    runs: u8,
    /// Multiplies every size and duration, from 0.05 to 10. Below 1 no target is judged
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Workload {
    /// Capturing and draining a backlog of 1,000-row transactions
    Bulk,
    /// The same with one-row transactions
    Single,
    /// From commit to visible in the target, at a steady rate
    Latency,
    /// The connections that 2,000 tables take
    Tables,
    /// The memory that a transaction of 5 million rows takes
    Large,
}

impl Args {
    fn scaled(&self, size: u64) -> u64 {
        (size as f64 * self.scale) as u64
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    ensure!((0.05..=10.0).contains(&args.scale), "--scale must be from 0.05 to 10");
    let mut report = Report::new(args.scale);
    let outcome = measure(&args, &mut report).await;
    // What was measured before a failure is still worth having.
    println!("{report}");
    outcome
}

async fn measure(args: &Args, report: &mut Report) -> Result<()> {
    let wants = |workload| args.workloads.is_empty() || args.workloads.contains(&workload);
    let shapes = [(Workload::Bulk, Shape::Bulk), (Workload::Single, Shape::Single)];
    let shapes: Vec<_> = shapes.into_iter().filter(|(workload, _)| wants(*workload)).collect();
    if !shapes.is_empty() {
        let mut debezium = Debezium::start(&args.peers.join("debezium"))?;
        for (_, shape) in shapes {
            backlog::run(args, shape, &mut debezium, report).await?;
        }
    }
    if wants(Workload::Latency) {
        latency::run(args, report).await?;
    }
    if wants(Workload::Tables) {
        bounds::many_tables(args, report).await?;
    }
    if wants(Workload::Large) {
        bounds::large_transaction(args, report).await?;
    }
    Ok(())
}
