//! `make bench-postgres` and `make bench-mysql`: a pipeline on one node, beside the database's own
//! replication and Debezium. docs/performance-postgres.md and performance-mysql.md have the methods.
//!
//! `backlog` measures capture and draining on a `rig` of either engine, and `postgres` and `mysql`
//! have those rigs and the work that is theirs alone. Each adds to the `report`.

mod backlog;
mod debezium;
mod mysql;
mod postgres;
mod report;
mod rig;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum, value_parser};

use crate::backlog::Shape;
use crate::debezium::Debezium;
use crate::mysql::MysqlRig;
use crate::postgres::PostgresRig;
use crate::report::Report;
use crate::rig::Rig;

/// Benchmarks of a pipeline. Servers keep their data in TMPDIR
#[derive(Parser)]
struct Args {
    engine: Engine,
    /// The `forebay` binary to measure
    #[arg(long)]
    binary: PathBuf,
    /// Where the peers are installed
    #[arg(long, env = "FOREBAY_BENCH_PEERS")]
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
enum Engine {
    Postgres,
    Mysql,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Workload {
    /// Capturing and draining a backlog of 1,000-row transactions
    Bulk,
    /// The same with one-row transactions
    Single,
    /// From commit to visible in the target, at a steady rate (PostgreSQL)
    Latency,
    /// The connections that 2,000 tables take (PostgreSQL)
    Tables,
    /// The memory that a transaction of millions of rows takes
    Large,
}

impl Args {
    fn wants(&self, workload: Workload) -> bool {
        self.workloads.is_empty() || self.workloads.contains(&workload)
    }

    fn scaled(&self, size: u64) -> u64 {
        (size as f64 * self.scale) as u64
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    ensure!((0.05..=10.0).contains(&args.scale), "--scale must be from 0.05 to 10");
    let is_for_postgres = |it: &Workload| matches!(it, Workload::Latency | Workload::Tables);
    ensure!(
        args.engine == Engine::Postgres || !args.workloads.iter().any(is_for_postgres),
        "the workloads `latency` and `tables` are for PostgreSQL alone"
    );
    let mut report = Report::new(args.engine, args.scale);
    let outcome = measure(&args, &mut report).await;
    // What was measured before a failure is still worth having.
    println!("{report}");
    outcome
}

async fn measure(args: &Args, report: &mut Report) -> Result<()> {
    match args.engine {
        Engine::Postgres => {
            backlogs::<PostgresRig>(args, report).await?;
            if args.wants(Workload::Latency) {
                postgres::latency::run(args, report).await?;
            }
            if args.wants(Workload::Tables) {
                postgres::bounds::many_tables(args, report).await?;
            }
            if args.wants(Workload::Large) {
                postgres::bounds::large_transaction(args, report).await?;
            }
        }
        Engine::Mysql => {
            backlogs::<MysqlRig>(args, report).await?;
            if args.wants(Workload::Large) {
                mysql::memory::run(args, report).await?;
            }
        }
    }
    Ok(())
}

async fn backlogs<R: Rig>(args: &Args, report: &mut Report) -> Result<()> {
    let shapes = [(Workload::Bulk, Shape::Bulk), (Workload::Single, Shape::Single)];
    let shapes: Vec<_> = shapes.into_iter().filter(|(workload, _)| args.wants(*workload)).collect();
    if !shapes.is_empty() {
        let mut debezium = Debezium::start(&args.peers.join("debezium"))?;
        for (_, shape) in shapes {
            backlog::run::<R>(args, shape, &mut debezium, report).await?;
        }
    }
    Ok(())
}
