//! A whole run: start a lab, load it, hurt it, heal it, and judge what its clients saw.

mod campaign;
mod summary;

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};

pub use self::campaign::{Campaign, Totals};
pub use self::summary::Summary;
use crate::history::{History, Recorder};
use crate::lab::{Clock, Lab, LabOptions, Sandbox};
use crate::nemesis::{Fault, Faults, Nemesis};
use crate::workload::{Kind, Mirror, Workload};
use crate::{check, edn, report};

/// The nodes inherit this variable, so it is part of the command that repeats a run.
const PLANTED_BUG: &str = "FOREBAY_PLANTED_BUG";
/// A run with less than one fault in this time has tested too little.
const MOST_TIME_PER_FAULT: Duration = Duration::from_secs(30);

/// What the runs of a campaign have in common.
#[derive(Args, Clone, Debug)]
pub struct Settings {
    /// The `forebay` binary to test
    #[arg(long, value_name = "PATH")]
    pub binary: PathBuf,
    /// For how long to start faults; healing and checking come on top
    #[arg(long, value_parser = humantime::parse_duration, default_value = "30s")]
    pub duration: Duration,
    /// What the clients do
    #[arg(long, value_enum, default_value_t = Kind::Mixed)]
    pub workload: Kind,
    /// `all`, `none`, or a list such as kill,partition,power-loss
    #[arg(long, value_name = "A,B", default_value = "all")]
    pub faults: Faults,
    /// How long the healed cluster may take to show progress, and again for the final reads
    #[arg(long, value_parser = humantime::parse_duration, default_value = "60s")]
    pub patience: Duration,
}

/// One run.
#[derive(Args, Clone, Debug)]
pub struct Run {
    /// Fixes the schedule of faults and the clients' choices
    #[arg(long)]
    pub seed: u64,
    /// The size of the cluster
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(3..=9))]
    pub nodes: u8,
    /// Where the report, the history and the nodes' logs go [default: target/jepsen/seed-SEED]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub settings: Settings,
}

enum Clients {
    Log(Box<Workload>),
    Mirror(Mirror),
}

impl Run {
    /// Carries the run out, and leaves its files in [`Self::out_dir`]. `sandbox` is this process's
    /// own, or the reason why it has none. An error means that the run could not begin or be
    /// written down; anything that the cluster does wrong is in the summary.
    pub async fn execute(&self, sandbox: Result<Sandbox>) -> Result<Summary> {
        let out = self.out_dir();
        fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;
        Summary::remove(&out)?;
        let mut summary = Summary { repeat_command: self.repeat_command(), ..Summary::default() };
        let mut notes = Vec::new();
        let faults = self.possible_faults(&sandbox, &mut summary.left_out, &mut notes);
        notes.iter().for_each(|note| eprintln!("{note}"));

        let mut options = LabOptions::new(&self.settings.binary, self.nodes.into(), &out);
        options.clocks = faults.contains(&Fault::ClockJump);
        let lab = Lab::start(&options, sandbox.ok()).await.context("cannot start the cluster")?;
        let history = self.exercise(&lab, &faults, &mut summary, &mut notes).await?;
        drop(lab);

        // The nodes are gone, so there is nothing left on the runtime for this to hold up.
        let verdict = check::check(&history);
        println!("{verdict}");
        summary.anomalies = verdict.findings.keys().map(ToString::to_string).collect();
        summary.operations = history.operations.len() as u64;
        let successes = history.operations.iter().filter(|operation| operation.reply().is_some());
        summary.successful_operations = successes.count() as u64;
        notes.extend(summary.problems.iter().map(|problem| format!("FAILED: {problem}")));
        edn::write(&history, out.join("history.edn"))?;
        report::write(&out, &history, &verdict, &summary.repeat_command, &notes)?;
        summary.write(&out)?;
        Ok(summary)
    }

    /// Where the run's files go.
    pub fn out_dir(&self) -> PathBuf {
        self.out.clone().unwrap_or_else(|| format!("target/jepsen/seed-{}", self.seed).into())
    }

    /// After a problem the run still heals and reads what it can, since the history may tell more.
    async fn exercise(
        &self,
        lab: &Lab,
        faults: &[Fault],
        summary: &mut Summary,
        notes: &mut Vec<String>,
    ) -> Result<History> {
        let Settings { duration, workload, patience, .. } = self.settings;
        let recorder = Recorder::new();
        let clients = match workload {
            Kind::Postgres => {
                let binary = &self.settings.binary;
                Mirror::start(lab, binary, self.seed, duration, recorder.clone())
                    .await
                    .map(Clients::Mirror)
            }
            kind => Workload::start(kind, self.seed, lab.addresses(), recorder.clone())
                .await
                .map(Box::new)
                .map(Clients::Log),
        };
        let clients = clients.context("cannot start the workload")?;
        let nemesis = Nemesis::new(lab, &recorder);
        let began = Instant::now();
        let kill_databases = async {
            match &clients {
                Clients::Mirror(mirror) if !faults.is_empty() => {
                    mirror.kill_databases(duration).await
                }
                _ => Default::default(),
            }
        };
        let (outcome, kills) =
            tokio::join!(nemesis.run(faults, self.seed, duration), kill_databases);
        let mut outcomes = vec![outcome];
        if !faults.is_empty() {
            summary.fault_seconds = began.elapsed().min(duration).as_secs_f64();
        }
        if outcomes[0].is_err() {
            outcomes.push(nemesis.revive().await);
        }
        outcomes.push(nemesis.settle().await.map(drop));
        recorder.healed();
        match clients {
            Clients::Log(workload) => workload.finish(patience).await,
            Clients::Mirror(mirror) => {
                outcomes.push(mirror.finish(patience, &self.out_dir()).await)
            }
        }
        let history = recorder.finish();
        if outcomes.iter().all(Result::is_ok) {
            outcomes.push(nemesis.examine_nodes().await);
        }

        let errors = outcomes.into_iter().filter_map(Result::err);
        summary.problems = errors.map(|error| format!("{error:#}")).collect();
        summary.faults = nemesis.counts().iter().map(|(it, n)| (it.to_string(), *n)).collect();
        let injected: u64 = summary.faults.values().sum();
        let least = (duration.as_secs() / MOST_TIME_PER_FAULT.as_secs()).max(1);
        if injected < least && !self.settings.faults.0.is_empty() && summary.problems.is_empty() {
            summary.problems.push(format!("{injected} faults are too few to count; {least} would"));
        }
        summary.faults.extend(kills);
        if let count @ 1.. = nemesis.replacements() {
            notes.push(format!("Damaged nodes that refused to run, and were replaced: {count}."));
        }
        Ok(history)
    }

    fn possible_faults(
        &self,
        sandbox: &Result<Sandbox>,
        left_out: &mut Vec<String>,
        notes: &mut Vec<String>,
    ) -> Vec<Fault> {
        let mut faults = self.settings.faults.0.clone();
        let mut leave_out = |cause: &anyhow::Error, is_affected: fn(Fault) -> bool| {
            let affected = faults.extract_if(.., |fault| is_affected(*fault));
            let names: Vec<_> = affected.map(|fault| fault.to_string()).collect();
            if !names.is_empty() {
                notes.push(format!("Left out, because {cause:#}: {}.", names.join(", ")));
                left_out.extend(names);
            }
        };
        if let Err(cause) = sandbox {
            leave_out(cause, Fault::needs_sandbox);
        }
        if let Err(cause) = Clock::library() {
            leave_out(&cause, |fault| fault == Fault::ClockJump);
        }
        faults
    }

    /// The arguments of `forebay-jepsen` for this run, but for `--out`.
    fn arguments(&self) -> Vec<String> {
        let Settings { binary, duration, workload, faults, patience } = &self.settings;
        let workload = workload.to_possible_value().map(|value| value.get_name().to_owned());
        let flags = [
            ("--seed", self.seed.to_string()),
            ("--nodes", self.nodes.to_string()),
            ("--duration", duration_text(*duration)),
            ("--workload", workload.unwrap_or_default()),
            ("--faults", faults.to_string()),
            ("--patience", duration_text(*patience)),
            ("--binary", binary.display().to_string()),
        ];
        let flags = flags.into_iter().flat_map(|(flag, value)| [flag.to_owned(), value]);
        ["run".to_owned()].into_iter().chain(flags).collect()
    }

    fn repeat_command(&self) -> String {
        let bug = env::var(PLANTED_BUG).ok().map(|bug| format!("{PLANTED_BUG}={}", quoted(&bug)));
        let words = self.arguments().into_iter().map(|word| quoted(&word));
        bug.into_iter().chain(["forebay-jepsen".into()]).chain(words).collect::<Vec<_>>().join(" ")
    }
}

fn duration_text(duration: Duration) -> String {
    humantime::format_duration(duration).to_string().replace(' ', "")
}

/// A word as a shell needs it.
fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|it| it.is_alphanumeric() || "-_./,".contains(it));
    if is_plain && !word.is_empty() {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
