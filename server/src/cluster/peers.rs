//! Connections to other nodes.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;
use std::time::Duration;

use forebay_proto::ApiError;
use forebay_proto::limits::MAX_REQUEST_BYTES;
use forebay_proto::tls::Tls;
use forebay_proto::v1::Reason;
use futures::future::join_all;
use parking_lot::Mutex;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use crate::pb::peer_client::PeerClient;
use crate::pb::{ProbeRequest, Report, Route};

/// The largest entry, after a message's worth of smaller ones.
pub(crate) const MAX_MESSAGE_BYTES: usize = MAX_REQUEST_BYTES + 8 * 1024 * 1024;
const MAX_CONNECTIONS: usize = 128;
/// How much of a forwarded answer may wait here for its client to read it.
const FORWARD_STREAM_WINDOW_BYTES: u32 = 128 * 1024;
/// The most that HTTP/2 allows, so that answers which one client leaves unread hold up no other's.
const FORWARD_CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
const PROBE_DEADLINE: Duration = Duration::from_secs(1);

/// Each lane has its own connection, so that a heartbeat never queues behind megabytes of records.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    /// Heartbeats, votes and other small calls.
    Control,
    /// Replication, snapshots and repair.
    Bulk,
    /// Clients' calls, on their way to the leader.
    Forward,
}

#[derive(Default)]
pub(crate) struct Peers {
    /// Set once the node belongs to a cluster.
    pub cluster_id: OnceLock<u64>,
    channels: Mutex<HashMap<(String, Lane), Channel>>,
    tls: Option<Tls>,
    /// The refusals that have been logged, each of which is only once.
    explained: Mutex<HashSet<Reason>>,
}

impl Peers {
    pub fn new(tls: Option<Tls>) -> Self {
        Self { tls, ..Self::default() }
    }

    pub fn route(&self, node_id: u64) -> Route {
        Route { cluster_id: self.cluster_id.get().copied().unwrap_or(0), node_id, group: 0 }
    }

    /// Connects on first use, and again after a failure.
    pub fn channel(&self, address: &str, lane: Lane) -> Result<Channel, ApiError> {
        let mut channels = self.channels.lock();
        let key = (address.to_owned(), lane);
        if let Some(channel) = channels.get(&key) {
            return Ok(channel.clone());
        }
        // On a slow link a ping waits behind whatever is being sent.
        let ping_deadline = Duration::from_secs(if lane == Lane::Control { 2 } else { 10 });
        let mut endpoint = endpoint(address)?
            .connect_timeout(PROBE_DEADLINE)
            .http2_keep_alive_interval(Duration::from_secs(1))
            .keep_alive_timeout(ping_deadline)
            .keep_alive_while_idle(true);
        if lane == Lane::Forward {
            endpoint = endpoint
                .initial_stream_window_size(FORWARD_STREAM_WINDOW_BYTES)
                .initial_connection_window_size(FORWARD_CONNECTION_WINDOW_BYTES);
        }
        let channel = match &self.tls {
            Some(tls) => tls.channel(endpoint),
            None => endpoint.connect_lazy(),
        };
        if channels.len() >= MAX_CONNECTIONS {
            channels.clear();
        }
        channels.insert(key, channel.clone());
        Ok(channel)
    }

    pub fn client(&self, address: &str, lane: Lane) -> Result<PeerClient<Channel>, ApiError> {
        Ok(PeerClient::new(self.channel(address, lane)?)
            .max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    /// Has the next call connect afresh.
    pub fn disconnect(&self, address: &str, lane: Lane) {
        self.channels.lock().remove(&(address.to_owned(), lane));
    }

    /// Asks whichever node is at `address` about itself.
    pub async fn probe(&self, address: &str) -> Option<Report> {
        let mut peer = self.client(address, Lane::Control).ok()?;
        let answer =
            tokio::time::timeout(PROBE_DEADLINE, peer.probe(ProbeRequest {})).await.ok()?;
        Some(answer.inspect_err(|status| self.explain(address, status)).ok()?.into_inner())
    }

    /// Logs a failed call if a person must see to its cause. The node would only seem to be alone.
    pub fn explain(&self, address: &str, status: &Status) {
        if let Some(advice) = self.fresh_advice(status) {
            tracing::warn!("{address} {advice}");
        }
    }

    fn fresh_advice(&self, status: &Status) -> Option<&'static str> {
        let reason = ApiError::from_status(status)?.reason();
        let advice = match reason {
            Reason::Unauthenticated => "wants a node's certificate; give every node a --tls-dir",
            Reason::WrongCluster => {
                "is in another cluster than this node; if that one was recovered or restored to \
                 replace this node's, stop this node and start it with an empty data directory"
            }
            _ => return None,
        };
        self.explained.lock().insert(reason).then_some(advice)
    }

    /// The answers are in the order of `addresses`.
    pub async fn probe_all(&self, addresses: &[String]) -> Vec<Option<Report>> {
        join_all(addresses.iter().map(|address| self.probe(address))).await
    }
}

pub(crate) fn check_address(address: &str) -> Result<(), ApiError> {
    endpoint(address).map(drop)
}

fn endpoint(address: &str) -> Result<Endpoint, ApiError> {
    let is_host_and_port = |endpoint: &Endpoint| {
        let uri = endpoint.uri();
        let parts = uri.host().filter(|host| !host.is_empty()).zip(uri.port_u16());
        parts.is_some_and(|(host, port)| format!("{host}:{port}") == address)
    };
    Endpoint::from_shared(format!("http://{address}")).ok().filter(is_host_and_port).ok_or_else(
        || {
            ApiError::invalid(format!(
                "{address:?} is not an address; write it as host:port, such as 127.0.0.1:7400"
            ))
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_that_needs_a_person_is_explained_once() {
        let peers = Peers::default();
        let advice = |reason| peers.fresh_advice(&ApiError::new(reason, "").into());
        assert_eq!(advice(Reason::Unavailable), None);
        assert!(advice(Reason::WrongCluster).unwrap().contains("another cluster"));
        assert!(advice(Reason::Unauthenticated).unwrap().contains("--tls-dir"));
        assert_eq!((advice(Reason::WrongCluster), advice(Reason::Unauthenticated)), (None, None));
    }

    #[test]
    fn an_address_is_a_host_and_a_port_and_nothing_else() {
        for good in ["127.0.0.1:7400", "[::1]:7400", "node-1.example:1"] {
            assert_eq!(check_address(good), Ok(()));
        }
        for bad in
            ["", "host", ":7400", "http://host:1", "host:1/path", "user@host:1", "host:70000"]
        {
            assert!(check_address(bad).is_err(), "{bad}");
        }
    }
}
