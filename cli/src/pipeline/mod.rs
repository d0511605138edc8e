//! `forebay pipeline`: parses, asks and prints. The operations are in `forebay_connectors::manage`.

mod audit;
pub mod care;
mod define;
mod file;
pub mod flags;
mod operate;
pub mod outcome;
mod section;
pub mod status;
mod tables;
pub mod values;

use anyhow::Result;
use clap::Subcommand;

use crate::connect::Servers;
use crate::output::Style;

#[derive(Subcommand)]
pub enum PipelineCommand {
    /// Check the databases, create a pipeline, and return once changes are being captured
    Create(Box<define::CreateArgs>),
    /// Create or change a pipeline as a TOML file says
    Apply(define::ApplyArgs),
    /// List all that would keep a pipeline from working, with the SQL that fixes it
    Check(Box<define::CheckArgs>),
    /// List the pipelines
    #[command(alias = "list")]
    Ls(Style),
    /// Show each task's state, node, lag and last error
    #[command(alias = "info")]
    Status(status::StatusArgs),
    /// Wait until every sink holds all that the source has committed by now
    Wait(operate::WaitArgs),
    /// Stop every task; the source's database keeps its log meanwhile
    Pause(operate::PauseArgs),
    /// Start a paused pipeline again, and have tasks that have failed try again now
    Resume(operate::ResumeArgs),
    /// Copy tables again, while the others go on
    Recopy(operate::RecopyArgs),
    /// Read a MySQL source's binlog again, and check that the stream has each transaction
    Audit(audit::AuditArgs),
    /// Capture a MySQL source's changes again from an earlier position
    Rewind(audit::RewindArgs),
    /// Remove a pipeline with its stream and what it made in the databases; its sinks' data stays
    Rm(operate::RmArgs),
}

impl PipelineCommand {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        match self {
            Self::Create(args) => args.run(servers).await,
            Self::Apply(args) => args.run(servers).await,
            Self::Check(args) => args.run(servers).await,
            Self::Ls(style) => status::list(style, servers).await,
            Self::Status(args) => args.run(servers).await,
            Self::Wait(args) => args.run(servers).await,
            Self::Pause(args) => args.run(servers).await,
            Self::Resume(args) => args.run(servers).await,
            Self::Recopy(args) => args.run(servers).await,
            Self::Audit(args) => args.run(servers).await,
            Self::Rewind(args) => args.run(servers).await,
            Self::Rm(args) => args.run(servers).await,
        }
    }
}
