//! Benchmarks of Forebay. `workload` says what is written, `measure` times any [`measure::System`]
//! at it, `forebay` is one such system, and `report` prints the results.

mod forebay;
mod measure;
mod report;
mod workload;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};
use forebay_client::proto::limits::MAX_RECORD_BYTES;

use crate::forebay::Forebay;
use crate::workload::Workload;

/// Appends incompressible records to three fresh nodes, reads them back, and times lone appends.
///
/// The nodes keep their data in TMPDIR, which should be on the disk that you want to measure.
#[derive(Parser)]
struct Args {
    /// The `forebay` binary to measure
    #[arg(long)]
    binary: PathBuf,
    /// The size of each record's value
    #[arg(long, default_value_t = report::TARGET_RECORD_BYTES)]
    record_bytes: usize,
    /// Records in each run
    #[arg(long, default_value_t = 4_000_000, value_parser = value_parser!(u64).range(1..))]
    records: u64,
    /// Appends in each run that are timed one at a time
    #[arg(long, default_value_t = 1_000, value_parser = value_parser!(u64).range(1..))]
    lone_appends: u64,
    /// Runs, each on a new cluster
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u64).range(1..))]
    runs: u64,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    ensure!(args.binary.is_file(), "{} is not a file; run `make build`", args.binary.display());
    let sizes = 1..=MAX_RECORD_BYTES;
    ensure!(sizes.contains(&args.record_bytes), "--record-bytes must be in {sizes:?}");
    let workload = Workload::new(args.record_bytes, args.records, args.lone_appends);

    report::print_heading(&workload);
    let mut runs = Vec::new();
    for number in 1..=args.runs {
        let run = measure::run(&Forebay::start(&args.binary).await?, &workload).await?;
        report::print_run(number, &workload, &run);
        runs.push(run);
    }
    report::print_summary(&workload, &runs);
    Ok(())
}
