//! A node's life: open, listen, find the cluster, run, hand over, stop.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::{bootstrap, members};
use crate::config::Config;
use crate::disk::{DataDir, blocking};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::node::Node;
use crate::pb::id_text;
use crate::repair::{Repairer, amend};
use crate::{api, listen, upkeep};

const HANDOVER_DEADLINE: Duration = Duration::from_secs(5);
const DRAIN_DEADLINE: Duration = Duration::from_secs(1);
const CLOSE_DEADLINE: Duration = Duration::from_secs(5);
const RELEASE_DEADLINE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Where a node can be reached.
#[derive(Clone, Debug)]
pub struct Addresses {
    pub bound: SocketAddr,
    /// What the other nodes call it.
    pub advertised: String,
}

/// Runs a node until `shutdown` completes or it meets a fault that it cannot go on after.
///
/// `routes` gets the HTTP requests that are not the node's own. The node checks their `Host` and
/// `Origin`, and no token: they must do their work by calling it with their caller's.
///
/// `on_start` is called once the node knows its address. On shutdown a leader first hands over to
/// another voter.
pub async fn serve(
    config: Config,
    routes: Router,
    shutdown: impl Future<Output = ()>,
    on_start: impl FnOnce(Addresses),
) -> Result<()> {
    let config = config.checked()?;
    let addresses = listen::addresses(&config).await?;
    let open = move || DataDir::open_or_create(&config.data_dir).map(|dir| (config, dir));
    let (config, dir) = blocking(open).await?;
    let cannot_listen = |cause| Error::Listen { address: config.listen.clone(), cause };
    let listener = TcpListener::bind(&addresses[..]).await.map_err(cannot_listen)?;
    let bound = listener.local_addr().map_err(cannot_listen)?;
    let host = Arc::new(blocking(move || Host::open(config, dir)).await?);
    tracing::info!(node = id_text(host.id), address = %bound, data_dir = %host.dir.path().display(), "listening");
    let _warnings = AbortOnDropHandle::new(tokio::spawn(warn_of_settings(host.clone())));

    let (slot, node) = watch::channel(None);
    let (routes, report_health) = api::routes(host.clone(), node, routes)?;
    let _health = AbortOnDropHandle::new(tokio::spawn(report_health));
    let server = listen::serve(listener, host.clone(), routes);
    let server = AbortOnDropHandle::new(tokio::spawn(server));

    let outcome = tokio::select! {
        () = shutdown => Ok(()),
        // The log's own account comes first: Raft only learns of its failure at second hand.
        error = host.log.stopped() => Err(error),
        error = run(&host, bound, on_start, &slot) => error,
    };
    host.draining.cancel();
    let node = slot.borrow().clone();
    if let Some(node) = &node {
        step_down(node).await;
    }
    host.stopping.cancel();
    let _ = timeout(DRAIN_DEADLINE, server).await;
    if let Some(node) = node {
        node.raft.shut_down().await;
        // It spares the next start a replay, and nothing depends on it.
        let _ = timeout(CLOSE_DEADLINE, upkeep::checkpoint(&host)).await;
    }
    let _ = timeout(CLOSE_DEADLINE, host.log.close()).await;
    tracing::info!("stopped");
    outcome
}

/// Settings that are allowed, and are most likely a slip.
async fn warn_of_settings(host: Arc<Host>) {
    if host.disk.space().capacity_bytes == 0 {
        let disk_bytes = host.disk.total_bytes();
        tracing::warn!(disk_bytes, "no record can be written: lower --disk-reserve, or add space");
    }
    // A token may be newer than the checkpoint.
    let (mut applied_end, log_end) = (host.store.watch_applied_end(), host.log.indexes().end);
    let has_replayed = applied_end.wait_for(|end| *end >= log_end).await.is_ok();
    if has_replayed && host.tls.is_none() && !host.store.state().tokens.is_empty() {
        tracing::warn!("the cluster has tokens, but without --tls-dir this node checks none");
    }
}

async fn step_down(node: &Arc<Node>) {
    if node.leading_term().is_ok() && node.raft.membership().voters().len() > 1 {
        match timeout(HANDOVER_DEADLINE, members::hand_over(node, None)).await {
            Ok(Ok(leader)) => tracing::info!(leader, "handed over leadership"),
            _ => tracing::warn!("stopping without a handover: no other voter took over"),
        }
    }
}

/// Runs Raft, and stops it for as long as it takes whenever the log must be amended. Returns only
/// with an error.
async fn run(
    host: &Arc<Host>,
    bound: SocketAddr,
    on_start: impl FnOnce(Addresses),
    slot: &watch::Sender<Option<Arc<Node>>>,
) -> Result<()> {
    amend::finish(host).await?;
    let address = bootstrap::own_address(host, bound).await?;
    on_start(Addresses { bound, advertised: address.clone() });
    bootstrap::find_cluster(host, &address).await?;
    loop {
        let repairer = Arc::new(Repairer::new(host, &address));
        let for_raft = Arc::new(Repairer::clone(&repairer));
        let in_use = Arc::downgrade(&for_raft);
        let start = Node::start(host.clone(), address.clone(), repairer.clone(), for_raft);
        let lost_index = tokio::select! {
            biased;
            // First, so that it is listening by the time that Raft meets a lost head.
            index = repairer.passed_by() => index,
            failed = async { run_node(start.await?, slot).await } => return failed,
        };

        tracing::warn!(lost_index, "the cluster has moved past a lost entry: amending the log");
        let node = slot.borrow().clone();
        if let Some(node) = node {
            step_down(&node).await;
            slot.send_replace(None);
            tokio::join!(biased; node.raft.shut_down(), async { repairer.retired.cancel() });
        }
        // Raft's shutdown does not wait for its tasks that apply and replicate.
        let released = async {
            while in_use.strong_count() > 0 {
                sleep(POLL_INTERVAL).await;
            }
        };
        timeout(RELEASE_DEADLINE, released)
            .await
            .map_err(|_| Error::Stopped("Raft did not stop for a repair of the log".to_owned()))?;
        host.log.wait_durable(host.log.indexes().end).await?;
        // The log may have changed while Raft ran, so the peers are asked again.
        if let Some(remedy) = repairer.remedy(lost_index).await {
            amend::carry_out(host, remedy).await?;
        }
    }
}

/// Returns only with an error.
async fn run_node(node: Node, slot: &watch::Sender<Option<Arc<Node>>>) -> Result<()> {
    let node = Arc::new(node);
    slot.send_replace(Some(node.clone()));
    let mut upkeep = upkeep::spawn(&node);
    let join = async {
        bootstrap::join(&node).await?;
        std::future::pending().await
    };
    tokio::select! {
        failed = join => failed,
        error = node.raft.stopped() => Err(error),
        ended = upkeep.join_next() => Err(Error::Stopped(format!("a background task ended: {ended:?}"))),
    }
}
