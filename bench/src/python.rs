//! `forebay-bench python`: how fast one Python producer writes to three nodes. The Rust SDK reads
//! it all back.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use forebay_testkit::{Cli, DEADLINE};

use crate::driver::Pace;
use crate::machine;
use crate::payload::{POOL_BYTES, Pool};
use crate::results::Spread;
use crate::systems::forebay;

const SCRIPT: &str = include_str!("../python/produce.py");
const RECORD_BYTES: u64 = 256;
const TARGET_RECORDS_PER_SECOND: f64 = 50_000.0;

#[derive(clap::Args)]
pub struct Args {
    /// The `forebay` binary to measure
    #[arg(long)]
    binary: PathBuf,
    /// For how long each run sends
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// How often to run, each time on a new cluster
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(1..))]
    runs: u8,
}

pub async fn run(args: Args) -> Result<()> {
    println!("{}", machine::describe()?);
    let (pool, mut rates) = (Pool::generate(), Vec::new());
    for run in 1..=args.runs {
        let pace = measure(&args, &pool).await?;
        let (rate, megabytes) = (pace.records_per_second(), pace.megabytes_per_second());
        println!("run {run}: {rate:.0} records/s, {megabytes:.1} MB/s, all read back");
        rates.push(rate);
    }
    let median = Spread::of(rates).context("there was no run")?.median;
    println!("median: {median:.0} records/s of {RECORD_BYTES} bytes");
    ensure!(median >= TARGET_RECORDS_PER_SECOND, "the target is {TARGET_RECORDS_PER_SECOND}");
    Ok(())
}

async fn measure(args: &Args, pool: &Pool) -> Result<Pace> {
    let cluster = forebay::start(&args.binary).await;
    let (client, pool_file) = (cluster.client().await, cluster.path("pool"));
    client.ensure_stream("python").await?;
    fs::write(&pool_file, pool.bytes())?;
    machine::flush()?;

    let mut words = Vec::from(["-c", SCRIPT, "python"].map(String::from));
    words.push(pool_file.display().to_string());
    words.extend([POOL_BYTES, RECORD_BYTES, args.seconds * 1000].map(|number| number.to_string()));
    let producer = Cli::new("python3", words)
        .env("FOREBAY_SERVER", cluster.addresses().join(","))
        .deadline(Duration::from_secs(args.seconds) + DEADLINE);
    let output = producer.succeeds().await;
    let (count, micros) = output.text().trim().split_once(' ').context("no result")?;
    let (count, time) = (count.parse()?, Duration::from_micros(micros.parse()?));

    pool.check(0..count, RECORD_BYTES, forebay::read(&client, "python", 0).await?)?;
    Ok(Pace::new(count, RECORD_BYTES, time))
}
