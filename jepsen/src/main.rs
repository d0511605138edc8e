//! The `forebay-jepsen` command. It exits 0 if all passed, 1 if not, and 2 if it could not run.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use forebay_jepsen::lab::Sandbox;
use forebay_jepsen::run::{Campaign, Run};

/// Runs real Forebay nodes under faults, and checks what their clients saw
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Runs one seed
    Run(Run),
    /// Runs a range of seeds, the odd ones on three nodes and the even ones on five
    Campaign(Campaign),
}

fn main() -> ExitCode {
    let passed = match Command::parse() {
        Command::Run(run) => run_one(&run),
        Command::Campaign(campaign) => run_many(&campaign),
    };
    match passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn run_one(run: &Run) -> Result<bool> {
    let sandbox = match Sandbox::claim()? {
        Some(sandbox) => Ok(sandbox),
        None => match Sandbox::probe() {
            Ok(()) => {
                let mut again = Sandbox::command(env::current_exe()?)?;
                return Err(again.args(env::args_os().skip(1)).exec())
                    .context("cannot run setpriv");
            }
            Err(cause) => Err(cause),
        },
    };
    let summary = tokio::runtime::Runtime::new()?.block_on(run.execute(sandbox))?;
    for problem in &summary.problems {
        println!("problem: {problem}");
    }
    if !summary.left_out.is_empty() {
        println!("left out: {}", summary.left_out.join(", "));
    }
    let faults: u64 = summary.faults.values().sum();
    let outcome = if summary.passed() { "passed" } else { "FAILED" };
    println!("{outcome}: {} operations, {faults} faults", summary.operations);
    println!("files:  {}", run.out_dir().display());
    println!("repeat: {}", summary.repeat_command);
    Ok(summary.passed())
}

fn run_many(campaign: &Campaign) -> Result<bool> {
    let totals = tokio::runtime::Runtime::new()?.block_on(campaign.execute());
    println!("{totals}");
    Ok(totals.passed())
}
