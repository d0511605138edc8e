//! Many runs, each in a process and a sandbox of its own, and their totals.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use futures::{StreamExt, stream};
use tokio::process::Command;

use super::{Run, Settings, Summary};
use crate::lab::dying_with_parent;
use crate::nemesis::Fault;

/// A range of seeds: the odd ones on three nodes, and the even ones on five.
#[derive(Args, Clone, Debug)]
pub struct Campaign {
    /// The first and the last seed
    #[arg(long, value_name = "FIRST-LAST", value_parser = parse_seeds)]
    pub seeds: RangeInclusive<u64>,
    /// How many runs go at once
    #[arg(long, default_value = "1")]
    pub jobs: NonZeroUsize,
    /// Each run gets a directory in this one
    #[arg(long, value_name = "DIR", default_value = "target/jepsen")]
    pub out: PathBuf,
    #[command(flatten)]
    pub settings: Settings,
}

impl Campaign {
    /// Starts this program once for each seed, and tells of each run on stderr as it ends.
    pub async fn execute(&self) -> Totals {
        let outcomes = stream::iter(self.seeds.clone()).map(async |seed| {
            let nodes = if seed % 2 == 1 { 3 } else { 5 };
            let out = Some(self.out.join(format!("seed-{seed}")));
            let run = Run { seed, nodes, out, settings: self.settings.clone() };
            let summary = spawn(&run).await.unwrap_or_else(|error| Summary {
                repeat_command: run.repeat_command(),
                problems: vec![format!("{error:#}")],
                ..Summary::default()
            });
            (run, summary)
        });
        let mut outcomes = std::pin::pin!(outcomes.buffer_unordered(self.jobs.get()));
        let mut totals = Totals::default();
        while let Some((run, summary)) = outcomes.next().await {
            let outcome = match summary.passed() {
                true => "passed".to_owned(),
                false => format!("FAILED: {}", causes(&summary)),
            };
            eprintln!("seed {} on {} nodes {outcome}", run.seed, run.nodes);
            totals.runs.push((run, summary));
        }
        totals.runs.sort_by_key(|(run, _)| run.seed);
        totals
    }
}

async fn spawn(run: &Run) -> Result<Summary> {
    let out = run.out_dir();
    fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;
    Summary::remove(&out)?;
    let log = File::create(out.join("run.log"))?;
    let mut command = Command::from(dying_with_parent(env::current_exe()?));
    command.args(run.arguments()).arg("--out").arg(&out).stdout(log.try_clone()?).stderr(log);
    let status = command.status().await.context("cannot run setpriv")?;
    let broke_off = || format!("the run broke off with {status}; see its run.log");
    let summary = Summary::read(&out).ok().with_context(broke_off)?;
    ensure!(status.success() || !summary.passed(), broke_off());
    Ok(summary)
}

fn parse_seeds(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("give the first and the last seed, such as 1-40".into()),
    }
}

fn causes(summary: &Summary) -> String {
    [&summary.anomalies[..], &summary.problems[..]].concat().join("; ")
}

/// The outcome of a campaign.
#[derive(Debug, Default)]
pub struct Totals {
    runs: Vec<(Run, Summary)>,
}

impl Totals {
    /// Whether every run passed.
    pub fn passed(&self) -> bool {
        self.summaries().all(Summary::passed)
    }

    fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.runs.iter().map(|(_, summary)| summary)
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sum = |part: fn(&Summary) -> u64| self.summaries().map(part).sum::<u64>();
        let on = |nodes| self.runs.iter().filter(|(run, _)| run.nodes == nodes).count();
        let minutes = self.summaries().fold(0.0, |sum, it| sum + it.fault_seconds / 60.0);
        let mut faults = BTreeMap::<&str, u64>::new();
        for (name, count) in self.summaries().flat_map(|summary| &summary.faults) {
            *faults.entry(name).or_default() += count;
        }
        let count = |fault: &Fault| faults.get(&*fault.to_string()).copied().unwrap_or(0);
        let all = Fault::value_variants();
        let power_cuts: u64 = all.iter().filter(|fault| fault.cuts_power()).map(count).sum();

        writeln!(f, "runs           {} ({} on 3 nodes, {} on 5)", self.runs.len(), on(3), on(5))?;
        writeln!(f, "fault minutes  {minutes:.1}")?;
        let (begun, succeeded) = (sum(|it| it.operations), sum(|it| it.successful_operations));
        writeln!(f, "operations     {begun} ({succeeded} succeeded)")?;
        writeln!(f, "power cuts     {power_cuts}")?;
        writeln!(f, "faults         {}", faults.values().sum::<u64>())?;
        for fault in all {
            writeln!(f, "  {:<20}{:>6}", fault.to_string(), count(fault))?;
        }
        for (name, count) in faults.iter().filter(|(name, _)| Fault::from_str(name, false).is_err())
        {
            writeln!(f, "  {name:<20}{count:>6}")?;
        }
        let left_out: BTreeSet<_> = self.summaries().flat_map(|it| it.left_out.clone()).collect();
        if !left_out.is_empty() {
            writeln!(f, "left out       {}", Vec::from_iter(left_out).join(", "))?;
        }
        write!(f, "failures       {}", sum(|it| u64::from(!it.passed())))?;
        for (run, summary) in self.runs.iter().filter(|(_, summary)| !summary.passed()) {
            write!(f, "\n  seed {}: {}", run.seed, causes(summary))?;
            write!(f, "\n    files:  {}", run.out_dir().display())?;
            write!(f, "\n    repeat: {}", summary.repeat_command)?;
        }
        Ok(())
    }
}
