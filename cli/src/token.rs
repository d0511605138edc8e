//! `forebay token`: who may call a secure cluster, and with which rights.

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use forebay_client::{Grant, Right, TokenInfo};
use serde_json::{Value, json};

use crate::connect::Servers;
use crate::output::{self, Style};
use crate::parse;
use crate::terminal::{Consent, note};

const EXAMPLES: &str = "\
Examples:
  forebay token create ops --admin '*' --tls-dir certs/node1
  forebay token create billing --read orders --write 'billing.*'";

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Make a token, and print it this once
    #[command(after_help = EXAMPLES)]
    Create(CreateArgs),
    /// List the tokens' names and rights
    #[command(alias = "list")]
    Ls(Style),
    /// Revoke a token, and end the reads and writes that use it
    Rm(RmArgs),
}

impl TokenCommand {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        match self {
            Self::Create(args) => args.run(servers).await,
            Self::Ls(style) => list(style, servers).await,
            Self::Rm(args) => args.run(servers).await,
        }
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("rights").required(true).multiple(true))]
pub struct CreateArgs {
    /// What lists and errors call it
    #[arg(value_parser = parse::token_name("token"))]
    name: String,
    /// Streams that it may read and use groups on; `*` matches anything. Each right may be repeated
    #[arg(long, value_name = "GLOB", group = "rights")]
    read: Vec<String>,
    /// Streams that it may create and append to
    #[arg(long, value_name = "GLOB", group = "rights")]
    write: Vec<String>,
    /// Streams that it may do anything with; '*' also covers pipelines, members, backups and tokens
    #[arg(long, value_name = "GLOB", group = "rights")]
    admin: Vec<String>,
    /// Whose producers it uses; give a token's successor the same owner [default: NAME]
    #[arg(long, value_parser = parse::token_name("owner"))]
    owner: Option<String>,
}

impl CreateArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let Self { name, read, write, admin, owner } = self;
        let grants = [(Right::Read, read), (Right::Write, write), (Right::Admin, admin)];
        let grants = grants.into_iter().flat_map(|(right, patterns)| {
            patterns.into_iter().map(move |pattern| Grant::new(right, pattern))
        });
        let client = servers.connect().await?;
        let is_secure = client.who_am_i().await?.is_secure;
        let made = client.create_token(&name, owner.as_deref(), grants).await?;
        output::print_lines(&made.token)?;
        note(format!("Created token {name:?}. Keep it now: it cannot be shown again."));
        if !is_secure {
            note("This cluster asks nobody for a token until its nodes run with --tls-dir.");
        }
        Ok(())
    }
}

async fn list(style: Style, servers: &Servers) -> Result<()> {
    let tokens = servers.connect().await?.tokens().await?;
    style.print_list(tokens, to_json, ["NAME", "OWNER", "RIGHTS", "CREATED"], |token| {
        let rights = token.grants.iter().map(|it| format!("{} {}", it.right().word(), it.pattern));
        let rights = rights.collect::<Vec<_>>().join(", ");
        [token.name, token.owner, rights, output::time(token.create_time_us)]
    })
}

#[derive(Args)]
pub struct RmArgs {
    /// The name of the token to revoke
    #[arg(value_parser = parse::token_name("token"))]
    name: String,
    #[command(flatten)]
    consent: Consent,
}

impl RmArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let Self { name, consent } = self;
        consent.check_obtainable()?;
        let client = servers.connect().await?;
        consent.obtain(format!("Revoke token {name:?}, and cut off all that use it?")).await?;
        client.delete_token(&name).await?;
        note(format!("Revoked token {name:?}."));
        Ok(())
    }
}

fn to_json(token: &TokenInfo) -> Value {
    let patterns = |right| -> Value {
        let grants = token.grants.iter().filter(|grant| grant.right() == right);
        grants.map(|grant| grant.pattern.as_str()).collect()
    };
    json!({
        "name": token.name,
        "owner": token.owner,
        "read": patterns(Right::Read),
        "write": patterns(Right::Write),
        "admin": patterns(Right::Admin),
        "create_time": output::exact_time(token.create_time_us),
    })
}
