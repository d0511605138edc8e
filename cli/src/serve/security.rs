//! The flags of `forebay serve` that say who may connect, and how much.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use forebay_client::{ClientOptions, Tls};
use forebay_server::Config;

use crate::parse;

#[derive(Args)]
#[command(next_help_heading = "Security")]
pub struct SecurityArgs {
    /// Speak only TLS, with the ca.crt, tls.crt and tls.key in here, and ask clients for tokens
    #[arg(long, env = "FOREBAY_TLS_DIR", value_name = "DIR")]
    tls_dir: Option<PathBuf>,
    /// Listen beyond loopback without --tls-dir: whoever can reach the node can do anything
    #[arg(long)]
    insecure: bool,
    /// Further names by which browsers and other HTTP callers know this node, such as a proxy's
    #[arg(long, value_name = "HOST[:PORT],...", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// How many connections clients may have; other nodes are not counted
    #[arg(long, value_name = "N", default_value_t = Config::default().max_connections)]
    max_connections: usize,
    /// How many calls, such as reads, one client's connection may have open
    #[arg(long, value_name = "N", default_value_t = Config::default().max_calls)]
    max_calls: usize,
    /// Close a client's connection when it has had no call open for this long
    #[arg(
        long,
        value_name = "DURATION",
        value_parser = parse::duration,
        default_value = humantime::format_duration(Config::default().idle_timeout).to_string()
    )]
    idle_timeout: Duration,
}

impl SecurityArgs {
    pub fn apply(&self, config: &mut Config) {
        config.tls_dir = self.tls_dir.clone();
        config.insecure = self.insecure;
        config.allowed_hosts = self.allow_host.clone();
        config.max_connections = self.max_connections;
        config.max_calls = self.max_calls;
        config.idle_timeout = self.idle_timeout;
    }

    /// How the node's own worker and HTTP routes call it.
    pub fn own_client(&self) -> Result<ClientOptions> {
        let options = ClientOptions::default().part_of_node();
        Ok(match &self.tls_dir {
            Some(dir) => options.tls(Tls::node_dir(dir).context("--tls-dir")?),
            None => options,
        })
    }
}
