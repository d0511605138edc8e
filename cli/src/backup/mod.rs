//! `forebay backup` and `forebay restore`: what a node sends is kept as objects in a [`Place`].
//!
//! Objects never change. Each backup has a [`manifest`] that lists all that it needs, its own objects
//! and those of earlier backups, so that any other manifest can be removed. Nothing is locked.

mod catalog;
mod directory;
mod manifest;
mod place;
mod prune;
mod restore;
mod take;
mod writer;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use self::catalog::{Listed, Standing};
use self::place::Place;
pub use self::restore::RestoreArgs;
use crate::connect::Servers;
use crate::exit::Usage;
use crate::output::{self, Style};
use crate::terminal::note;

const EXAMPLES: &str = "\
Examples:
  forebay backup /srv/backups/forebay
  forebay backup s3://backups/forebay
  forebay backup prune s3://backups/forebay --keep 14 --yes";

#[derive(Args)]
#[command(subcommand_negates_reqs = true, after_help = EXAMPLES)]
pub struct BackupArgs {
    #[command(subcommand)]
    command: Option<Command>,
    /// A directory, or s3://BUCKET/PREFIX; only what its newest backup lacks is sent
    #[arg(value_name = "DIR|URL", required = true)]
    place: Option<String>,
    #[command(flatten)]
    options: take::Options,
}

#[derive(Subcommand)]
enum Command {
    /// List the backups in a place
    #[command(alias = "list")]
    Ls(ListArgs),
    /// Read all of a backup, and check that it can be restored
    Verify(restore::VerifyArgs),
    /// Remove all but the newest backups, and the objects that only the others need
    Prune(prune::PruneArgs),
}

impl BackupArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        if self.command.is_some() && (self.place.is_some() || self.options.are_given()) {
            bail!(Usage::new("give the place and the flags after `ls`, `verify` or `prune`"));
        }
        match self.command {
            None => take::run(&self.place.unwrap_or_default(), self.options, servers).await,
            Some(Command::Ls(args)) => args.run().await,
            Some(Command::Verify(args)) => args.run().await,
            Some(Command::Prune(args)) => args.run().await,
        }
    }
}

#[derive(Args)]
struct ListArgs {
    /// A directory, or s3://BUCKET/PREFIX
    #[arg(value_name = "DIR|URL")]
    place: String,
    #[command(flatten)]
    style: Style,
}

impl ListArgs {
    async fn run(self) -> Result<()> {
        let place = Place::open(&self.place)?;
        let backups = catalog::survey(&place).await?;
        if backups.is_empty() && !self.style.json {
            note(format!("There is no backup in {place}."));
        }
        let header = ["ID", "BEGAN", "CLUSTER", "SIZE", "STATE"];
        self.style.print_list(
            backups,
            to_json,
            header,
            |Listed { id, manifest, standing, .. }| {
                let [time, cluster, size] = manifest.as_ref().map_or_else(
                    || ["-"; 3].map(str::to_owned),
                    |it| {
                        [output::time(it.time_us), it.cluster_id.clone(), output::size(it.bytes())]
                    },
                );
                let state = match standing {
                    Standing::Unusable(cause) => cause,
                    _ => standing.name().to_owned(),
                };
                [id.to_string(), time, cluster, size, state]
            },
        )
    }
}

fn to_json(Listed { id, manifest, standing, .. }: &Listed) -> Value {
    let problem = match standing {
        Standing::Unusable(cause) => Some(cause),
        _ => None,
    };
    json!({
        "id": id.to_string(),
        "state": standing.name(),
        "problem": problem,
        "start_time": manifest.as_ref().and_then(|it| output::exact_time(it.time_us)),
        "cluster_id": manifest.as_ref().map(|it| &it.cluster_id),
        "bytes": manifest.as_ref().map(|it| it.bytes()),
    })
}
