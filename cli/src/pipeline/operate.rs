//! `pipeline wait`, `pause`, `resume`, `recopy` and `rm`.

use anyhow::Result;
use clap::Args;
use forebay_connectors::manage::{self, CaughtUp, Recopy};

use super::care::{Patience, Removal};
use super::outcome::{follow, tell, tell_left_behind, tell_not_running};
use super::values::patterns;
use crate::connect::Servers;
use crate::terminal::{Consent, note};
use crate::{output, parse};

#[derive(Args)]
pub struct WaitArgs {
    /// The pipeline to wait for
    #[arg(value_parser = parse::task_name("pipeline"))]
    name: String,
    #[command(flatten)]
    patience: Patience,
}

impl WaitArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        let Self { name, patience } = self;
        let client = servers.connect().await?;
        let CaughtUp { offset, warnings } =
            follow(&client, &name, manage::wait(&client, &name, patience.timeout)).await?;
        note(format!("Pipeline {name:?} has caught up, to offset {offset}."));
        tell("But note:", &warnings);
        Ok(())
    }
}

#[derive(Args)]
pub struct PauseArgs {
    /// The pipeline to pause
    #[arg(value_parser = parse::task_name("pipeline"))]
    name: String,
    #[command(flatten)]
    patience: Patience,
}

impl PauseArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        let Self { name, patience } = self;
        let client = servers.connect().await?;
        follow(&client, &name, manage::pause(&client, &name, None, patience.timeout)).await?;
        note(format!(
            "Paused pipeline {name:?}. Its source's database keeps its log until it is resumed, \
             which takes disk there."
        ));
        Ok(())
    }
}

#[derive(Args)]
pub struct ResumeArgs {
    /// The pipeline to resume
    #[arg(value_parser = parse::task_name("pipeline"))]
    name: String,
}

impl ResumeArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        let Self { name } = self;
        let client = servers.connect().await?;
        let not_running = follow(&client, &name, manage::resume(&client, &name, None)).await?;
        note(format!("Resumed pipeline {name:?}."));
        tell_not_running(&not_running);
        Ok(())
    }
}

#[derive(Args)]
pub struct RecopyArgs {
    /// The pipeline whose tables to copy
    #[arg(value_parser = parse::task_name("pipeline"))]
    name: String,
    /// As `table` or `schema.table`; `*` matches anything [default: all]
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// Copy for this sink alone. May be repeated
    #[arg(long, value_parser = parse::task_name("sink"))]
    sink: Vec<String>,
    /// Give up the source's position and capture from now on, as after the loss of its log. It asks first
    #[arg(long, conflicts_with_all = ["tables", "sink"])]
    restart_capture: bool,
    #[command(flatten)]
    consent: Consent,
}

impl RecopyArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        let Self { name, tables, sink: sinks, restart_capture, consent } = self;
        let recopy = Recopy { tables: patterns("TABLE", &tables)?, sinks, restart_capture };
        if restart_capture {
            consent.check_obtainable()?;
        }
        let client = servers.connect().await?;
        if restart_capture {
            client.pipeline(&name).await?;
            let question = format!(
                "Give up the changes that pipeline {name:?} has not captured, and copy every table again?"
            );
            consent.obtain(question).await?;
        }
        let held_up = follow(&client, &name, manage::recopy(&client, &name, recopy)).await?;
        note(format!(
            "Asked for the copy. `forebay pipeline wait {name}` returns once it is done."
        ));
        tell("warning: it has not begun yet:", &held_up);
        Ok(())
    }
}

#[derive(Args)]
pub struct RmArgs {
    /// The pipeline to remove
    #[arg(value_parser = parse::task_name("pipeline"))]
    name: String,
    #[command(flatten)]
    removal: Removal,
}

impl RmArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        let Self { name, removal: Removal { force, consent, patience } } = self;
        consent.check_obtainable()?;
        let client = servers.connect().await?;
        let tasks = manage::status(&client, &name).await?.tasks;
        let sinks = output::count(tasks.len().saturating_sub(1) as u64, "sink");
        let lag = tasks.iter().filter_map(|task| task.lag_records).max().unwrap_or(0);
        let lag = output::count(lag, "change");
        let question =
            format!("Remove pipeline {name:?} with its {sinks}, and {lag} not delivered?");
        consent.obtain(question).await?;
        let remove = manage::remove(&client, &name, force, patience.timeout);
        let left_behind = follow(&client, &name, remove).await?;
        note(format!("Removed pipeline {name:?}."));
        tell_left_behind(&left_behind);
        Ok(())
    }
}
