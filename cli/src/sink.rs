//! `forebay sink`: one sink of a pipeline, with no effect on the others.

use std::fmt;

use anyhow::Result;
use clap::{Args, Subcommand};
use forebay_connectors::manage::{self, Care, Parked};

use crate::connect::Servers;
use crate::pipeline::care::{Patience, Removal};
use crate::pipeline::flags::SinkFlags;
use crate::pipeline::outcome::{follow, tell, tell_applied, tell_left_behind, tell_not_running};
use crate::terminal::note;
use crate::{output, parse};

#[derive(Subcommand)]
pub enum SinkCommand {
    /// Add a sink to a pipeline
    Add(Box<AddArgs>),
    /// Stop a sink; the stream keeps its changes meanwhile
    Pause(PauseArgs),
    /// Start a paused sink again, or have a stopped one try again now
    Resume(ResumeArgs),
    /// Set aside the row's change or the webhook's batch that is refused, and go on
    Park(ParkArgs),
    /// Apply the parked changes, all or none
    Replay(ReplayArgs),
    /// Remove a sink with its parked changes; the data that it wrote stays
    Rm(RmArgs),
}

impl SinkCommand {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        match self {
            Self::Add(args) => args.run(servers).await,
            Self::Pause(args) => args.run(servers).await,
            Self::Resume(args) => args.run(servers).await,
            Self::Park(args) => args.run(servers).await,
            Self::Replay(args) => args.run(servers).await,
            Self::Rm(args) => args.run(servers).await,
        }
    }
}

#[derive(Args)]
struct SinkName {
    /// The sink's pipeline
    #[arg(value_parser = parse::task_name("pipeline"))]
    pipeline: String,
    /// The sink's name
    #[arg(value_parser = parse::task_name("sink"))]
    sink: String,
}

impl fmt::Display for SinkName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sink {:?} of pipeline {:?}", self.sink, self.pipeline)
    }
}

#[derive(Args)]
pub struct AddArgs {
    #[command(flatten)]
    name: SinkName,
    /// Where it writes, such as postgres://user@host:5432/db, mysql://user@host/db, mirror:///path,
    /// file:///path or https://host/path
    #[arg(long, value_name = "URL")]
    to: String,
    #[command(flatten)]
    flags: SinkFlags,
    /// Do not check the target first
    #[arg(long)]
    skip_check: bool,
    #[command(flatten)]
    patience: Patience,
}

impl AddArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let SinkName { pipeline, sink } = &self.name;
        let sink = self.flags.sinks(&[(Some(sink), &self.to)])?.remove(0);
        manage::validate_sink(pipeline, &sink)?;
        let client = servers.connect().await?;
        let care =
            Care { skip_check: self.skip_check, force: false, patience: self.patience.timeout };
        let added =
            follow(&client, pipeline, manage::add_sink(&client, pipeline, &sink, care)).await?;
        note(format!("Added {}.", self.name));
        tell_applied(&added);
        Ok(())
    }
}

#[derive(Args)]
pub struct PauseArgs {
    #[command(flatten)]
    name: SinkName,
    #[command(flatten)]
    patience: Patience,
}

impl PauseArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let SinkName { pipeline, sink } = &self.name;
        let client = servers.connect().await?;
        let pause = manage::pause(&client, pipeline, Some(sink), self.patience.timeout);
        follow(&client, pipeline, pause).await?;
        note(format!("Paused {}.", self.name));
        Ok(())
    }
}

#[derive(Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    name: SinkName,
    /// Apply the destructive transaction at which it has stopped; it will stop again at the next
    #[arg(long)]
    allow_destructive: bool,
}

impl ResumeArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let SinkName { pipeline, sink } = &self.name;
        let client = servers.connect().await?;
        let not_running = if self.allow_destructive {
            let allow = manage::allow_destructive(&client, pipeline, sink);
            let (offset, not_running) = follow(&client, pipeline, allow).await?;
            note(format!("Allowed the transaction at offset {offset}."));
            not_running
        } else {
            follow(&client, pipeline, manage::resume(&client, pipeline, Some(sink))).await?
        };
        note(format!("Resumed {}.", self.name));
        tell_not_running(&not_running);
        Ok(())
    }
}

#[derive(Args)]
pub struct ParkArgs {
    #[command(flatten)]
    name: SinkName,
    /// The change to park [default: the one at which the sink has stopped]
    #[arg(long)]
    offset: Option<u64>,
    #[command(flatten)]
    patience: Patience,
}

impl ParkArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let SinkName { pipeline, sink } = &self.name;
        let client = servers.connect().await?;
        let park = manage::park(&client, pipeline, sink, self.offset, self.patience.timeout);
        let Parked { offset, is_batch, held_up } = follow(&client, pipeline, park).await?;
        let (what, rows) = if is_batch { ("batch", "rows") } else { ("change", "row") };
        note(format!(
            "Parked the {what} at offset {offset}; later changes of its {rows} will follow it. Once the \
             target will take them, run `forebay sink replay {pipeline} {sink}`."
        ));
        tell("warning: the sink has not moved on:", &held_up);
        Ok(())
    }
}

#[derive(Args)]
pub struct ReplayArgs {
    #[command(flatten)]
    name: SinkName,
    #[command(flatten)]
    patience: Patience,
}

impl ReplayArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let SinkName { pipeline, sink } = &self.name;
        let client = servers.connect().await?;
        let (_, waiting) = manage::parked(&client, pipeline, sink).await?;
        let replay = manage::replay(&client, pipeline, sink, self.patience.timeout);
        follow(&client, pipeline, replay).await?;
        note(match waiting.is_empty() {
            true => format!("Nothing of {} is parked.", self.name),
            false => format!("Replayed all that {} had parked.", self.name),
        });
        Ok(())
    }
}

#[derive(Args)]
pub struct RmArgs {
    #[command(flatten)]
    name: SinkName,
    #[command(flatten)]
    removal: Removal,
}

impl RmArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let SinkName { pipeline, sink } = &self.name;
        let Removal { force, consent, patience } = self.removal;
        consent.check_obtainable()?;
        let client = servers.connect().await?;
        let status = manage::status(&client, pipeline).await?;
        let task = status.sink(sink)?;
        let lag = output::count(task.lag_records.unwrap_or(0), "change");
        let parked = task.report.parked;
        let question =
            format!("Remove {}, with {lag} not delivered and {parked} parked?", self.name);
        consent.obtain(question).await?;
        let remove = manage::remove_sink(&client, pipeline, sink, force, patience.timeout);
        let left_behind = follow(&client, pipeline, remove).await?;
        note(format!("Removed {}.", self.name));
        tell_left_behind(&left_behind);
        Ok(())
    }
}
