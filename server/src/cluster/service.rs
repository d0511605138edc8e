//! The gRPC service that other nodes call.

use std::sync::Arc;

use forebay_proto::ApiError;
use forebay_proto::v1::Reason;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

use super::{members, transfer};
use crate::disk::blocking;
use crate::host::Host;
use crate::node::{Node, NodeSlot};
use crate::pb::peer_server::Peer;
use crate::pb::{self, Done, Route, id_text};
use crate::repair::supply;
use crate::state::COMMAND_VERSION;

type Answer<T> = Result<Response<T>, Status>;

pub(crate) struct PeerService {
    pub host: Arc<Host>,
    pub node: NodeSlot,
}

impl PeerService {
    fn check(&self, route: Option<Route>) -> Result<(), ApiError> {
        let route = route.unwrap_or_default();
        let Some(cluster_id) = self.host.peers.cluster_id.get().copied() else {
            *self.host.claimed.lock() = Some((route.cluster_id, tokio::time::Instant::now()));
            return Err(self.host.not_ready());
        };
        if route.cluster_id != cluster_id || route.group != 0 {
            let message = format!(
                "this node is in cluster {}, not {}",
                id_text(cluster_id),
                id_text(route.cluster_id)
            );
            return Err(ApiError::new(Reason::WrongCluster, message));
        }
        if route.node_id != 0 && route.node_id != self.host.id {
            let message =
                format!("this is node {}, not {}", id_text(self.host.id), id_text(route.node_id));
            return Err(ApiError::new(Reason::MemberNotFound, message));
        }
        Ok(())
    }

    /// The running node, if the call is meant for it.
    fn node(&self, route: Option<Route>) -> Result<Arc<Node>, ApiError> {
        self.check(route)?;
        self.node.borrow().clone().ok_or_else(|| self.host.not_ready())
    }
}

#[tonic::async_trait]
impl Peer for PeerService {
    async fn probe(&self, _: Request<pb::ProbeRequest>) -> Answer<pb::Report> {
        let node = self.node.borrow().clone();
        Ok(Response::new(report(&self.host, node.as_deref())))
    }

    async fn invite(&self, request: Request<Route>) -> Answer<Done> {
        let route = request.into_inner();
        if route.node_id == self.host.id && route.cluster_id != 0 {
            self.host.adopt(route.cluster_id, None).await.map_err(ApiError::from)?;
        }
        self.check(Some(route))?;
        Ok(Response::new(Done {}))
    }

    async fn join(&self, request: Request<pb::JoinRequest>) -> Answer<Done> {
        let request = request.into_inner();
        members::admit(&*self.node(request.route)?, request).await?;
        Ok(Response::new(Done {}))
    }

    type ReplicateStream = BoxStream<'static, Result<pb::ReplicateResponse, Status>>;

    async fn replicate(
        &self,
        request: Request<Streaming<pb::ReplicateRequest>>,
    ) -> Answer<Self::ReplicateStream> {
        let mut requests = request.into_inner();
        let first = requests.message().await?.unwrap_or_default();
        let node = self.node(first.route)?;
        let rest = requests.scan((), |(), request| std::future::ready(request.ok()));
        let requests = stream::iter([first])
            .chain(rest)
            .take_until(self.host.stopping.clone().cancelled_owned());
        let disk = self.host.disk.clone();
        let answers = node.raft.replicate(requests);
        Ok(Response::new(
            answers
                .map_ok(move |result| pb::ReplicateResponse { result, space: Some(disk.space()) })
                .boxed(),
        ))
    }

    async fn request_vote(&self, request: Request<pb::VoteRequest>) -> Answer<pb::VoteResponse> {
        let request = request.into_inner();
        self.node(request.route)?.raft.request_vote(request).await.map(Response::new)
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<pb::SnapshotChunk>>,
    ) -> Answer<pb::SnapshotResponse> {
        let mut chunks = request.into_inner();
        let first = chunks.message().await?.unwrap_or_default();
        let node = self.node(first.route)?;
        let vote = first.vote.unwrap_or_default();
        let chunks = stream::iter([Ok(first)]).chain(chunks);
        let (applied, file) = transfer::receive(self.host.store.clone(), chunks).await?;
        let vote = node.raft.install_snapshot(vote, &applied, file).await?;
        Ok(Response::new(pb::SnapshotResponse { vote: Some(vote) }))
    }

    async fn transfer_leader(&self, request: Request<pb::TransferRequest>) -> Answer<Done> {
        let request = request.into_inner();
        self.node(request.route)?.raft.accept_transfer(request).await?;
        Ok(Response::new(Done {}))
    }

    async fn read_index(&self, request: Request<Route>) -> Answer<pb::ReadIndexResponse> {
        let applied_end_index = self.node(Some(request.into_inner()))?.raft.read_index().await?;
        Ok(Response::new(pb::ReadIndexResponse { applied_end_index }))
    }

    async fn fetch(&self, request: Request<pb::FetchRequest>) -> Answer<pb::FetchResponse> {
        let request = request.into_inner();
        self.check(request.route)?;
        Ok(Response::new(supply::entry(&self.host, request).await))
    }

    type FetchSnapshotStream = BoxStream<'static, Result<pb::SnapshotChunk, Status>>;

    async fn fetch_snapshot(
        &self,
        request: Request<pb::SnapshotRequest>,
    ) -> Answer<Self::FetchSnapshotStream> {
        let request = request.into_inner();
        self.check(request.route)?;
        let store = self.host.store.clone();
        let snapshot = blocking(move || store.snapshot()).await.map_err(ApiError::from)?;
        let (_, file) = snapshot
            .filter(|(applied, _)| request.index < pb::LogId::next_index(applied.last))
            .ok_or_else(|| Status::not_found("no snapshot covers that entry"))?;
        Ok(Response::new(transfer::chunks(file.into()).map(Ok).boxed()))
    }

    async fn recall(&self, request: Request<pb::HistoryRequest>) -> Answer<pb::History> {
        let request = request.into_inner();
        self.check(request.route)?;
        Ok(Response::new(supply::history(&self.host, request.indexes).await))
    }
}

pub(crate) fn report(host: &Host, node: Option<&Node>) -> pb::Report {
    let identity = host.dir.identity();
    let indexes = host.log.indexes();
    pb::Report {
        node_id: host.id,
        cluster_id: identity.cluster_id,
        peers: host.config.peers.clone(),
        founders: identity.founders,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        command_version: COMMAND_VERSION,
        is_stopping: host.draining.is_cancelled(),
        term: node.map_or(0, |node| node.raft.term()),
        leads: node.is_some_and(|node| node.raft.leading_term().is_some()),
        membership: node.map(|node| node.raft.membership()),
        log_start_index: indexes.start,
        log_end_index: indexes.end,
        applied_end_index: host.store.applied_end(),
        log_bytes: host.log.bytes(),
        disk_free_bytes: host.disk.free_bytes(),
    }
}
