//! Printing results, and judging them against the targets.

use std::thread::available_parallelism;
use std::time::Duration;

use crate::measure::Run;
use crate::workload::Workload;

/// The record size that the throughput target is for.
pub const TARGET_RECORD_BYTES: usize = 256;
const TARGET_RECORDS_PER_SECOND: f64 = 200_000.0;
const TARGET_PEAK_RSS_MIB: f64 = 256.0;

pub fn print_heading(workload: &Workload) {
    println!(
        "{} records of {} B; three nodes and the client share {} cores; data in {}",
        workload.records,
        workload.record_bytes,
        available_parallelism().map_or(1, usize::from),
        std::env::temp_dir().display(),
    );
}

pub fn print_run(number: u64, workload: &Workload, run: &Run) {
    println!("\nrun {number}");
    print_throughput("append", workload, run.append);
    print_throughput("read and check", workload, run.read);
    let [p50, p99, max] =
        [0.5, 0.99, 1.0].map(|at| run.lone_append_us.value_at_quantile(at) as f64 / 1000.0);
    println!("  {:<18} p50 {p50:.2} ms, p99 {p99:.2} ms, max {max:.2} ms", "lone append");
    for usage in &run.usage {
        let (rss, cpu) = (mib(usage.peak_rss_bytes), usage.cpu.as_secs_f64());
        println!("  {:<18} peak RSS {rss:.0} MiB, CPU {cpu:.2} s", usage.name);
    }
}

pub fn print_summary(workload: &Workload, runs: &[Run]) {
    let append = median(runs.iter().map(|run| run.append));
    println!("\nmedian of {}", runs.len());
    print_throughput("append", workload, append);
    print_throughput("read and check", workload, median(runs.iter().map(|run| run.read)));

    println!("\ntargets");
    if workload.record_bytes != TARGET_RECORD_BYTES {
        println!("  are set for records of {TARGET_RECORD_BYTES} B only");
        return;
    }
    let rate = records_per_second(workload, append);
    let met = verdict(rate >= TARGET_RECORDS_PER_SECOND);
    println!("  {met}: append at least {TARGET_RECORDS_PER_SECOND} records/s (median {rate:.0})");
    let peaks = runs.iter().flat_map(|run| &run.usage).map(|usage| usage.peak_rss_bytes);
    let peak = mib(peaks.max().unwrap_or_default());
    let met = verdict(peak < TARGET_PEAK_RSS_MIB);
    println!("  {met}: every node under {TARGET_PEAK_RSS_MIB} MiB (highest {peak:.0})");
}

fn print_throughput(label: &str, workload: &Workload, elapsed: Duration) {
    let rate = records_per_second(workload, elapsed);
    let megabytes = rate * workload.record_bytes as f64 / 1e6;
    println!("  {label:<18} {rate:.0} records/s, {megabytes:.1} MB/s, {elapsed:.2?}");
}

fn records_per_second(workload: &Workload, elapsed: Duration) -> f64 {
    workload.records as f64 / elapsed.as_secs_f64()
}

/// Of an even number, the slower of the middle two.
fn median(durations: impl Iterator<Item = Duration>) -> Duration {
    let mut durations: Vec<_> = durations.collect();
    durations.sort_unstable();
    durations[durations.len() / 2]
}

fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}
