//! `forebay cluster`: the members and the leader.

mod recover;

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::{Args, Subcommand};
use forebay_client::{Client, ClusterStatus, Member, Role};
use serde_json::{Value, json};

use self::recover::RecoverArgs;
use crate::connect::Servers;
use crate::output::{self, Style};
use crate::parse;
use crate::terminal::{self, Consent, note};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long `status` waits before it says why there is no answer.
const QUIET_WAIT: Duration = Duration::from_secs(2);

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Show the leader and every member; works without a quorum
    Status(StatusArgs),
    /// Add a node that runs `forebay serve --join`, and wait until it votes
    Add(AddArgs),
    /// Remove a member
    #[command(alias = "rm")]
    Remove(RemoveArgs),
    /// Hand leadership to another voter
    TransferLeader(TransferLeaderArgs),
    /// With the majority lost for good, make a stopped survivor a cluster of one
    Recover(RecoverArgs),
}

impl ClusterCommand {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        match self {
            Self::Status(args) => args.run(servers).await,
            Self::Add(args) => args.run(servers).await,
            Self::Remove(args) => args.run(servers).await,
            Self::TransferLeader(args) => args.run(servers).await,
            Self::Recover(args) => args.run().await,
        }
    }
}

#[derive(Args)]
pub struct StatusArgs {
    #[command(flatten)]
    style: Style,
}

impl StatusArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let client = servers.connect().await?;
        let status = tokio::select! {
            // As text, or the failure would advise running this very command.
            status = client.cluster_status() => status.map_err(|error| anyhow!("{error}"))?,
            never = explain_wait(servers) => match never {},
        };
        if self.style.json {
            return output::print_json(&to_json(&status));
        }
        output::print_fields([
            ("Cluster", non_empty(&status.cluster_id).unwrap_or("not formed yet").to_owned()),
            ("Leader", non_empty(&status.leader).unwrap_or("none").to_owned()),
            ("Term", status.term.to_string()),
        ])?;
        let header = ["ADDRESS", "ID", "ROLE", "STATUS", "APPLIED", "LOG", "FREE", "VERSION"];
        output::print_table(header, status.members.into_iter().map(to_row))
    }
}

/// A client retries in silence while the nodes wait for each other, so one with no patience asks why.
async fn explain_wait(servers: &Servers) -> Infallible {
    tokio::time::sleep(QUIET_WAIT).await;
    let ask = async {
        let options = servers.options()?.retry_for(Duration::from_secs(1));
        let client = Client::connect_with(servers.addresses()?, options).await?;
        anyhow::Ok(client.cluster_status().await?)
    };
    if let Err(error) = ask.await {
        note(format!("Still waiting: {error}"));
    }
    std::future::pending().await
}

#[derive(Args)]
pub struct AddArgs {
    /// The host:port that the new node advertises
    #[arg(value_name = "ADDR")]
    address: String,
    /// How long to wait for the node to catch up and vote
    #[arg(long, value_name = "DURATION", value_parser = parse::duration, default_value = "10m")]
    timeout: Duration,
}

impl AddArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let Self { address, timeout } = self;
        let client = servers.connect().await?;
        let id = client.add_member(&address).await?;
        let Ok(outcome) = tokio::time::timeout(timeout, wait_until_voter(&client, &id)).await
        else {
            bail!(
                "{address} was added as a learner, but does not vote after {}. It will once it has \
                 caught up: watch `forebay cluster status`, or undo with \
                 `forebay cluster remove {id}`",
                humantime::format_duration(timeout)
            );
        };
        outcome?;
        note(format!("{address} is a voter, with id {id}."));
        Ok(())
    }
}

async fn wait_until_voter(client: &Client, id: &str) -> Result<()> {
    let progress = terminal::progress();
    loop {
        let members = client.cluster_status().await?.members;
        let member = members.iter().find(|member| member.id == id);
        if member.is_some_and(|member| matches!(member.role(), Role::Follower | Role::Leader)) {
            return Ok(());
        }
        let applied = |member: &Member| Some(member.report.as_ref()?.applied_end_index);
        progress.set_message(format!(
            "catching up: {} of {} log entries",
            member.and_then(applied).unwrap_or(0),
            members.iter().filter_map(applied).max().unwrap_or(0)
        ));
        progress.tick();
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

#[derive(Args)]
pub struct RemoveArgs {
    /// The member's id, or an address for every member there
    #[arg(value_name = "ID|ADDR")]
    member: String,
    #[command(flatten)]
    consent: Consent,
}

impl RemoveArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let Self { member, consent } = self;
        consent.check_obtainable()?;
        let client = servers.connect().await?;
        consent.obtain(format!("Remove {member} from the cluster?")).await?;
        client.remove_member(&member).await?;
        note(format!("Removed {member} from the cluster. Its process can be stopped."));
        Ok(())
    }
}

#[derive(Args)]
pub struct TransferLeaderArgs {
    /// The voter to lead; without it, the leader chooses
    #[arg(value_name = "ID|ADDR")]
    to: Option<String>,
}

impl TransferLeaderArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let leader = servers.connect().await?.transfer_leader(self.to.as_deref()).await?;
        note(format!("{leader} is the leader."));
        Ok(())
    }
}

fn non_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn role(member: &Member) -> &'static str {
    match member.role() {
        Role::Leader => "leader",
        Role::Follower => "follower",
        Role::Learner => "learner",
        Role::Unspecified => "unknown",
    }
}

fn to_row(member: Member) -> [String; 8] {
    let role = role(&member).to_owned();
    let [status, applied, log, free, version] = match member.report {
        Some(report) => [
            "up".to_owned(),
            report.applied_end_index.to_string(),
            output::size(report.log_bytes),
            output::size(report.disk_free_bytes),
            report.version,
        ],
        None => ["unreachable", "-", "-", "-", "-"].map(str::to_owned),
    };
    [member.address, member.id, role, status, applied, log, free, version]
}

pub fn to_json(status: &ClusterStatus) -> Value {
    let members = status.members.iter().map(|member| {
        let report = member.report.as_ref();
        json!({
            "id": member.id,
            "address": member.address,
            "role": role(member),
            "reachable": report.is_some(),
            "version": report.map(|report| &report.version),
            "log_start_index": report.map(|report| report.log_start_index),
            "log_end_index": report.map(|report| report.log_end_index),
            "applied_end_index": report.map(|report| report.applied_end_index),
            "log_bytes": report.map(|report| report.log_bytes),
            "disk_free_bytes": report.map(|report| report.disk_free_bytes),
        })
    });
    json!({
        "cluster_id": non_empty(&status.cluster_id),
        "leader": non_empty(&status.leader),
        "term": status.term,
        "members": members.collect::<Value>(),
    })
}
