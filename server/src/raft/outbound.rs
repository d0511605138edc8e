//! Raft's calls to other nodes.

use std::collections::{HashMap, VecDeque};
use std::fmt::Display;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendError, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{BasicNode, RaftNetworkFactory};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::types::{self, RaftVote, Types};
use crate::cluster::{Lane, Peers, transfer};
use crate::pb::{self, replicate_response};

/// Bounds on what one follower has been sent and has not acknowledged.
const WINDOW_BYTES: usize = 16 * 1024 * 1024;
const WINDOW_REQUESTS: usize = 64;
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// How long to wait for a peer to take `bytes`. A stream that hung would block the leader's purge.
fn patience(bytes: u64) -> Duration {
    Duration::from_secs(5 + bytes / (256 * 1024))
}

/// What each follower last said of its disk, and when.
pub(super) type Spaces = Mutex<HashMap<u64, (pb::Space, Instant)>>;

pub(super) struct Network {
    pub peers: Arc<Peers>,
    pub spaces: Arc<Spaces>,
}

impl Network {
    fn link(&self, node_id: u64, node: &BasicNode, lane: Lane) -> Link {
        let route = self.peers.route(node_id);
        Link {
            peers: self.peers.clone(),
            spaces: self.spaces.clone(),
            address: node.addr.clone(),
            route,
            lane,
            acknowledged_end: 0,
        }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, node_id: u64, node: &BasicNode) -> Link {
        self.link(node_id, node, Lane::Bulk)
    }

    async fn new_heartbeat_client(&mut self, node_id: u64, node: &BasicNode) -> Link {
        self.link(node_id, node, Lane::Control)
    }
}

pub(super) struct Link {
    peers: Arc<Peers>,
    spaces: Arc<Spaces>,
    address: String,
    route: pb::Route,
    /// For appends. Votes always take the control lane.
    lane: Lane,
    /// The follower has said, over this link, that it has the entries below this index.
    acknowledged_end: u64,
}

impl Link {
    fn unreachable(&self, cause: impl Display) -> Unreachable<Types> {
        Unreachable::from_string(format!("{}: {cause}", self.address))
    }

    fn timed_out(&self) -> Unreachable<Types> {
        // TCP may back off for long after a partition heals, and a new connection does not.
        self.peers.disconnect(&self.address, self.lane);
        self.unreachable("no answer in time")
    }

    async fn request_vote(
        &self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let request = pb::VoteRequest {
            route: Some(self.route),
            vote: Some(types::vote(&request.vote)),
            last: request.last_log_id.map(types::log_id),
            pre_vote,
            leadership_transfer: request.leadership_transfer,
        };
        let call =
            async { self.peers.client(&self.address, Lane::Control)?.request_vote(request).await };
        let answer = call.await.inspect_err(|status| self.peers.explain(&self.address, status));
        let response = answer.map_err(|status| self.unreachable(status))?.into_inner();
        let vote = types::raft_vote(response.vote.unwrap_or_default());
        Ok(VoteResponse::new(vote, response.last.map(types::raft_log_id), response.granted))
    }
}

impl NetVote<Types> for Link {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.request_vote(request, false).await
    }

    /// The default would fake a grant.
    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.request_vote(request, true).await
    }
}

impl NetBackoff<Types> for Link {
    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(RETRY_INTERVAL)))
    }
}

impl NetTransferLeader<Types> for Link {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = pb::TransferRequest {
            route: Some(self.route),
            vote: Some(types::vote(request.from_leader())),
            to_node_id: *request.to_node_id(),
            last: request.last_log_id().copied().map(types::log_id),
        };
        let call = async {
            self.peers.client(&self.address, Lane::Control)?.transfer_leader(request).await
        };
        call.await.map_err(|status| self.unreachable(status))?;
        Ok(Ok(()))
    }
}

impl NetSnapshot<Types> for Link {
    type SnapshotData = File;

    async fn full_snapshot(
        &mut self,
        vote: RaftVote,
        snapshot: SnapshotOf<Types, File>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let file = tokio::fs::File::from_std(snapshot.snapshot);
        let bytes = file.metadata().await.map_err(|cause| self.unreachable(cause))?.len();
        let first = pb::SnapshotChunk {
            route: Some(self.route),
            vote: Some(types::vote(&vote)),
            data: Default::default(),
        };
        let rest = transfer::chunks(file);
        let mut peer = self
            .peers
            .client(&self.address, Lane::Bulk)
            .map_err(|error| self.unreachable(error))?;
        let call =
            async move { peer.install_snapshot(stream::iter([first]).chain(rest)).await }.boxed();
        tokio::select! {
            closed = cancel => Err(closed.into()),
            answer = timeout(patience(bytes), call) => {
                let response = answer.map_err(|_| self.timed_out())?.map_err(|status| self.unreachable(status))?;
                Ok(SnapshotResponse::new(types::raft_vote(response.into_inner().vote.unwrap_or_default())))
            }
        }
    }
}

type Answer = Result<StreamAppendResult<Types>, RPCError<Types>>;

impl NetStreamAppend<Types> for Link {
    fn stream_append<'s, S>(
        &'s mut self,
        mut input: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Answer>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            // openraft backs off inside `input`. Connecting before the first request has come would
            // hammer a dead peer.
            let Some(first) = input.next().await else { return Ok(stream::empty().boxed()) };
            let (sender, requests) = mpsc::channel(WINDOW_REQUESTS);
            let mut window =
                Window { sender: Some(sender), sizes: VecDeque::new(), deadline: Instant::now() };
            window.send(self.route, first);
            let call = async {
                self.peers
                    .client(&self.address, self.lane)?
                    .replicate(ReceiverStream::new(requests))
                    .await
            };
            let answer = timeout_at(window.deadline, call).await.map_err(|_| self.timed_out())?;
            let responses = answer.map_err(|status| self.unreachable(status))?.into_inner();
            let pipeline = Pipeline { link: self, input, window, responses };
            // The answers must end at the first error: a heartbeat reads them to the end, and would
            // spin on a call that goes on failing.
            let next = |pipeline: Option<Pipeline<'s, S>>| async move {
                let mut pipeline = pipeline?;
                let answer = pipeline.next().await?;
                let rest = answer.is_ok().then_some(pipeline);
                Some((answer, rest))
            };
            Ok(stream::unfold(Some(pipeline), next).boxed())
        })
    }
}

/// The requests that await an answer.
struct Window {
    /// `None` once openraft has no more to send.
    sender: Option<mpsc::Sender<pb::ReplicateRequest>>,
    sizes: VecDeque<usize>,
    /// For the answer to the oldest.
    deadline: Instant,
}

impl Window {
    fn is_open(&self) -> bool {
        self.sender.is_some()
            && self.sizes.len() < WINDOW_REQUESTS
            && self.sizes.iter().sum::<usize>() < WINDOW_BYTES
    }

    fn send(&mut self, route: pb::Route, request: AppendEntriesRequest<Types>) {
        let entries: Vec<_> = request.entries.into_iter().map(types::entry).collect();
        self.sizes.push_back(entries.iter().map(|entry| entry.memory_bytes()).sum());
        if self.sizes.len() == 1 {
            self.restart_clock();
        }
        let request = pb::ReplicateRequest {
            route: Some(route),
            vote: Some(types::vote(&request.vote)),
            previous: request.prev_log_id.map(types::log_id),
            commit: request.leader_commit.map(types::log_id),
            entries: entries.into_iter().map(|entry| entry.into_wire()).collect(),
        };
        // The channel holds a full window, so this fails only if the call has ended. The responses
        // will say so.
        if let Some(sender) = &self.sender {
            let _ = sender.try_send(request);
        }
    }

    fn restart_clock(&mut self) {
        self.deadline = Instant::now() + patience(self.sizes.front().copied().unwrap_or(0) as u64);
    }
}

/// One replication stream: sends without waiting for answers, as far as the window allows.
struct Pipeline<'s, S> {
    link: &'s mut Link,
    input: S,
    window: Window,
    responses: Streaming<pb::ReplicateResponse>,
}

impl<S: Stream<Item = AppendEntriesRequest<Types>> + Unpin> Pipeline<'_, S> {
    async fn next(&mut self) -> Option<Answer> {
        loop {
            let is_waiting = !self.window.sizes.is_empty();
            if !is_waiting && self.window.sender.is_none() {
                // Reading to the end closes the call cleanly: HTTP/2 servers limit resets.
                let _ = timeout(RETRY_INTERVAL, self.responses.message()).await;
                return None;
            }
            tokio::select! {
                biased;
                response = self.responses.message() => return Some(match response {
                    Ok(Some(response)) => Ok(self.answered(response)),
                    Ok(None) => Err(self.link.unreachable("it ended the stream").into()),
                    Err(status) => Err(self.link.unreachable(status).into()),
                }),
                request = self.input.next(), if self.window.is_open() => match request {
                    Some(request) => self.window.send(self.link.route, request),
                    None => self.window.sender = None,
                },
                () = tokio::time::sleep_until(self.window.deadline), if is_waiting => {
                    return Some(Err(self.link.timed_out().into()));
                }
            }
        }
    }

    fn answered(&mut self, response: pb::ReplicateResponse) -> StreamAppendResult<Types> {
        self.window.sizes.pop_front();
        self.window.restart_clock();
        if let Some(space) = response.space {
            self.link.spaces.lock().insert(self.link.route.node_id, (space, Instant::now()));
        }
        match response.result {
            None => Ok(None),
            Some(replicate_response::Result::Matched(id)) => {
                self.link.acknowledged_end = id.index + 1;
                Ok(Some(types::raft_log_id(id)))
            }
            Some(replicate_response::Result::Conflict(id)) => {
                if id.index < self.link.acknowledged_end {
                    tracing::error!(
                        address = self.link.address,
                        index = id.index,
                        "a follower has lost entries that it acknowledged; check its disk"
                    );
                    self.link.acknowledged_end = 0;
                }
                Err(StreamAppendError::Conflict(types::raft_log_id(id)))
            }
            Some(replicate_response::Result::HigherVote(vote)) => {
                Err(StreamAppendError::HigherVote(types::raft_vote(vote)))
            }
        }
    }
}
