//! `forebay serve`: runs a node, and a worker beside it.

mod security;
mod web;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use forebay_connectors::http::Gateway;
use forebay_connectors::runtime::WorkerConfig;
use forebay_server::{Addresses, Config};
use tokio::sync::oneshot;

use self::security::SecurityArgs;
use self::web::WebArgs;
pub use self::web::print_routes;
use crate::interrupt::Interrupts;
use crate::worker::{self, Tags};
use crate::{daemon, parse};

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
    #[command(flatten)]
    tags: Tags,
    /// Run no pipeline's tasks here; leave them to other nodes and to `forebay worker`
    #[arg(long, conflicts_with = "tags")]
    no_tasks: bool,
    #[command(flatten)]
    log: daemon::LogArgs,
    #[command(flatten)]
    web: WebArgs,
    #[command(flatten)]
    security: SecurityArgs,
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
        self.security.apply(&mut config);
        let options = self.security.own_client()?;
        let gateway = Gateway::new(config.tls_dir.is_some());
        let routes = self.web.router(gateway.clone()).await?;

        daemon::start(&self.log);
        let interrupts = Interrupts::listen()?;
        let (started, addresses) = oneshot::channel();
        let mut worked = Ok(());
        // The worker runs within the wait for the end, so its tasks stop while the node still serves.
        let shutdown = async {
            let addresses = tokio::select! {
                Ok(addresses) = addresses => addresses,
                () = interrupts.first() => return,
            };
            let Addresses { bound, advertised: name } = addresses;
            let own_address = reachable(bound).to_string();
            tokio::spawn(web::attach(gateway, own_address.clone(), options.clone()));
            if self.no_tasks {
                return interrupts.first().await;
            }
            let config =
                WorkerConfig { servers: vec![own_address], name, tags: self.tags.tags, options };
            worked = worker::work(config, &interrupts).await;
        };
        let on_start = |addresses| drop(started.send(addresses));
        tokio::select! {
            outcome = forebay_server::serve(config, routes, shutdown, on_start) => outcome?,
            () = interrupts.second() => std::process::exit(1),
        }
        worked
    }
}

/// Where a node can call itself. Its advertised address may lead through a proxy, or nowhere from here.
fn reachable(bound: SocketAddr) -> SocketAddr {
    match bound.ip() {
        IpAddr::V4(ip) if ip.is_unspecified() => (Ipv4Addr::LOCALHOST, bound.port()).into(),
        IpAddr::V6(ip) if ip.is_unspecified() => (Ipv6Addr::LOCALHOST, bound.port()).into(),
        _ => bound,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_listens_everywhere_is_called_on_loopback() {
        let called = |bound: &str| reachable(bound.parse().unwrap()).to_string();
        assert_eq!(called("0.0.0.0:7400"), "127.0.0.1:7400");
        assert_eq!(called("[::]:7400"), "[::1]:7400");
        assert_eq!(called("127.0.0.2:7400"), "127.0.0.2:7400");
    }
}
