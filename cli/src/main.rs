//! The `forebay` binary: parses the command line and runs one subcommand.
//!
//! Data goes to stdout ([`output`]) and everything else to stderr ([`terminal`]). Client commands
//! use only the public SDK, so a program can do whatever they can.
//!
//! A subcommand is the module of its name, where its flags stand beside its work. [`serve`] adds two
//! sets of HTTP routes to a node's own: [`rest`] and the [`console`]. [`exit`] words every failure.

// The futures of a node nest deeper than the default allows.
#![recursion_limit = "256"]

mod append;
mod backup;
mod certs;
mod cluster;
mod connect;
mod console;
mod daemon;
mod doctor;
mod exit;
mod format_options;
mod group;
mod interrupt;
mod mirror;
mod output;
mod parse;
mod pipeline;
mod producer;
mod read;
mod rest;
mod retention;
mod runway;
mod secrets;
mod serve;
mod settings;
mod sink;
mod stream;
mod terminal;
mod token;
mod toml_file;
mod verify;
mod worker;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;

use crate::connect::Servers;

const EXAMPLES: &str = "\
Examples:
  forebay serve --data-dir ./data
  forebay pipeline create shop --from postgres://app@db1/shop --to postgres://app@db2/shop
  echo hello | forebay append greetings
  forebay read greetings --group printer --follow";

/// A durable buffer for change data capture
#[derive(Parser)]
#[command(name = "forebay", version, after_help = EXAMPLES)]
struct Cli {
    #[command(flatten)]
    servers: Servers,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node
    Serve(serve::ServeArgs),
    /// Run pipelines' tasks on a machine that holds no data
    Worker(worker::WorkerArgs),
    /// Capture a database's changes, and deliver them to sinks
    #[command(subcommand)]
    Pipeline(pipeline::PipelineCommand),
    /// Add, pause and remove a pipeline's sinks, and deal with rows that they refuse
    #[command(subcommand)]
    Sink(sink::SinkCommand),
    /// Compare a pipeline's targets with its source while it runs, and repair what differs
    Verify(verify::VerifyArgs),
    /// Query, export and roll back a pipeline's versioned mirror, as of any moment
    #[command(subcommand)]
    Mirror(mirror::MirrorCommand),
    /// Show how long the buffer lasts at the present rate, and when its groups will catch up
    Runway(runway::RunwayArgs),
    /// Append each line of the input as a record, creating the stream if it is new
    Append(append::AppendArgs),
    /// Print a stream's records
    Read(read::ReadArgs),
    /// Manage streams and their retention
    #[command(subcommand)]
    Stream(stream::StreamCommand),
    /// Manage groups, the named cursors on a stream
    #[command(subcommand)]
    Group(group::GroupCommand),
    /// Inspect and remove producers, the named writers
    #[command(subcommand)]
    Producer(producer::ProducerCommand),
    /// Inspect and change the cluster's members and leader
    #[command(subcommand)]
    Cluster(cluster::ClusterCommand),
    /// Back the running cluster up to a directory or S3; list, verify and prune backups
    Backup(backup::BackupArgs),
    /// Make a cluster of one from a backup
    Restore(backup::RestoreArgs),
    /// Make and revoke the tokens by which clients call a secure cluster
    #[command(subcommand)]
    Token(token::TokenCommand),
    /// Make and renew the certificates of a secure cluster
    #[command(subcommand)]
    Certs(certs::CertsCommand),
    /// Check a stopped node's data for damage
    Doctor(doctor::DoctorArgs),
    /// Print a script that completes this command in a shell
    Completions { shell: Shell },
    /// List the HTTP routes that are not the server's own, for the test that tries them all
    #[command(hide = true)]
    Routes,
}

#[tokio::main]
async fn main() -> ExitCode {
    exit::report(run().await)
}

async fn run() -> Result<()> {
    let given = secrets::parse_or_exit(definition);
    let matches = settings::with_file(definition(), given).await?;
    let Cli { servers, command } = Cli::from_arg_matches(&matches)?;
    match command {
        Command::Serve(args) => {
            connect::refuse_credentials(&matches)?;
            args.run().await
        }
        Command::Worker(args) => args.run(&servers).await,
        Command::Pipeline(command) => command.run(&servers).await,
        Command::Sink(command) => command.run(&servers).await,
        Command::Verify(args) => args.run(&servers).await,
        Command::Mirror(command) => command.run(&servers).await,
        Command::Runway(args) => args.run(&servers).await,
        Command::Append(args) => args.run(&servers).await,
        Command::Read(args) => args.run(&servers).await,
        Command::Stream(command) => command.run(&servers).await,
        Command::Group(command) => command.run(&servers).await,
        Command::Producer(command) => command.run(&servers).await,
        Command::Cluster(command) => command.run(&servers).await,
        Command::Backup(args) => args.run(&servers).await,
        Command::Restore(args) => args.run().await,
        Command::Token(command) => command.run(&servers).await,
        Command::Certs(command) => command.run(),
        Command::Doctor(args) => args.run().await,
        Command::Completions { shell } => print_completions(shell),
        Command::Routes => serve::print_routes(),
    }
}

fn definition() -> clap::Command {
    settings::extend(Cli::command())
}

fn print_completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition(), "forebay", &mut script);
    output::print(String::from_utf8(script)?.trim_end())
}
