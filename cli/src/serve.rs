//! `forebay serve`: runs a node.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use forebay_server::Config;
use tracing_subscriber::EnvFilter;

use crate::interrupt::Interrupts;
use crate::parse;

/// openraft reports each failed call to a node that is down, ten times a second.
const DEFAULT_LOG_FILTER: &str = "info,openraft=off";

#[derive(Args)]
pub struct ServeArgs {
    /// Where the node keeps everything; created if missing
    #[arg(long, value_name = "DIR", default_value_os_t = Config::default().data_dir)]
    data_dir: PathBuf,
    /// The address to serve clients and other nodes on
    #[arg(long, value_name = "ADDR", default_value_t = Config::default().listen)]
    listen: String,
    /// Every node of the cluster, this one included; give each node the same list
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    peers: Vec<String>,
    /// The address at which others reach this node [default: its entry in --peers, or --listen]
    #[arg(long, value_name = "ADDR")]
    advertise: Option<String>,
    /// Never found a cluster: wait for `forebay cluster add`, or to find one among --peers
    #[arg(long)]
    join: bool,
    /// The size of a log file; disk space is freed a file at a time
    #[arg(long, value_name = "SIZE", value_parser = parse::size, default_value = "64MiB")]
    segment_size: u64,
    /// Free space that records may not use [default: a tenth of the disk, from 16MiB to 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    disk_reserve: Option<u64>,
}

impl ServeArgs {
    pub async fn run(self) -> Result<()> {
        let mut config = Config::default();
        config.data_dir = self.data_dir;
        config.listen = self.listen;
        config.peers = self.peers;
        config.advertise = self.advertise;
        config.join = self.join;
        config.segment_bytes = self.segment_size;
        config.disk_reserve_bytes = self.disk_reserve;

        start_logging();
        abort_on_panic();
        let interrupts = Interrupts::listen()?;
        tokio::select! {
            outcome = forebay_server::serve(config, interrupts.first()) => Ok(outcome?),
            () = interrupts.second() => std::process::exit(1),
        }
    }
}

fn start_logging() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| DEFAULT_LOG_FILTER.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        // A log that nobody reads any more must not take the node down.
        .log_internal_errors(false)
        .init();
}

/// A node that has lost one of its tasks could look alive and do nothing, which is worse for the
/// cluster than a node that is down. Recovery from a crash is the well-trodden path.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
