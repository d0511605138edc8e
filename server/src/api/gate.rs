//! What every public call passes after the guard: it waits for the node to be up, checks the pinned
//! cluster, and sends the call on to the leader unless this node can serve it.
//!
//! Forwarding happens at the level of HTTP/2, so it needs no code for each method and never decodes
//! a message.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::http::header::CONNECTION;
use axum::middleware::Next;
use axum::response::Response;
use forebay_proto::limits::{self, MAX_RECORD_BYTES, MAX_REQUEST_BYTES};
use forebay_proto::v1::Reason;
use forebay_proto::{ApiError, CLUSTER_ID_HEADER, LEADER_HEADER};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::codegen::Service;
use tonic::{Code, Status};

use crate::cluster::Lane;
use crate::host::Host;
use crate::node::{ELECTION_PATIENCE, Node, NodeSlot};
use crate::pb::id_text;
use crate::raft::{Leader, not_leader};
use crate::security::{Caller, FOR_NODE, FORWARDED_HEADER, table};
use crate::state::Outcome;

/// How old the state may be by which a leader lets a token act.
const TOKEN_MAX_AGE: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// What the leader takes in HTTP/2. For much more it ends the connection, with everyone's calls on it.
const MAX_HEAD_BYTES: usize = 16 * 1024;
/// What HTTP/2 counts for each header, besides its name and value.
const HEADER_OVERHEAD_BYTES: usize = 32;

#[derive(Clone)]
pub(super) struct Gate {
    pub host: Arc<Host>,
    pub node: NodeSlot,
}

impl Gate {
    async fn node_by(&mut self, deadline: Instant) -> Outcome<Arc<Node>> {
        let started = timeout_at(deadline, self.node.wait_for(Option::is_some)).await;
        started.ok().and_then(|node| node.ok()?.clone()).ok_or_else(|| self.host.not_ready())
    }
}

pub(super) async fn handle(State(mut gate): State<Gate>, request: Request, next: Next) -> Response {
    if !request.uri().path().starts_with(table::PUBLIC_PREFIX) {
        return next.run(request).await;
    }
    let refuse = |error: ApiError| Status::from(error).into_http();
    let deadline = Instant::now() + ELECTION_PATIENCE;
    let node = match gate.node_by(deadline).await {
        Ok(node) => node,
        Err(error) => return refuse(error),
    };
    let cluster_id = id_text(node.cluster_id);
    let mut response = match request.headers().get(CLUSTER_ID_HEADER) {
        Some(pinned) if pinned != &cluster_id => refuse(ApiError::new(
            Reason::WrongCluster,
            format!(
                "this node is in cluster {cluster_id}, and the client has been talking to {pinned:?}; \
                 check the addresses, and if the cluster was recovered or replaced, restart the client"
            ),
        )),
        _ => dispatch(&node, request, next, deadline).await.unwrap_or_else(refuse),
    };
    let leader = node.raft.leader().map(|leader| leader.address);
    for (name, value) in [(CLUSTER_ID_HEADER, Some(cluster_id)), (LEADER_HEADER, leader)] {
        if let Some(value) = value.and_then(|value| HeaderValue::try_from(value).ok()) {
            response.headers_mut().insert(name, value);
        }
    }
    response
}

async fn dispatch(
    node: &Arc<Node>,
    mut request: Request,
    next: Next,
    deadline: Instant,
) -> Outcome<Response> {
    if table::rule(request.uri().path()).is_none_or(|rule| rule.needs_leader) {
        let leader = node.leader_by(deadline).await?;
        if leader.id != node.host.id {
            return forward(node, &leader, request).await;
        }
        // The guard may have gone by a checkpoint from before the token was revoked.
        if let Some(caller) = request.extensions().get::<Caller>().filter(|it| it.has_token()) {
            node.check_current(TOKEN_MAX_AGE).await?;
            caller.check_not_revoked(&node.host.store)?;
        }
    }
    request.extensions_mut().insert(node.clone());
    let response = next.run(request).await;
    match Status::from_header_map(response.headers()).as_ref().and_then(too_long) {
        Some(error) => Err(error),
        None => Ok(response),
    }
}

/// Puts tonic's refusal of a message that is too long to read into our own terms.
pub(super) fn too_long(status: &Status) -> Option<ApiError> {
    (status.code() == Code::OutOfRange && status.details().is_empty()).then(|| {
        let message = format!(
            "the request is too long ({}): an append may have {} MiB, and a record in it {} MiB; \
             split it, or stage the transaction in parts",
            status.message(),
            MAX_REQUEST_BYTES >> 20,
            MAX_RECORD_BYTES >> 20
        );
        ApiError::new(Reason::LimitExceeded, message)
    })
}

fn head_bytes(request: &Request) -> usize {
    let headers = (request.headers().iter())
        .map(|(name, value)| name.as_str().len() + value.len() + HEADER_OVERHEAD_BYTES);
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    request.method().as_str().len() + target + headers.sum::<usize>()
}

async fn forward(node: &Node, leader: &Leader, mut request: Request) -> Outcome<Response> {
    limits::check("bytes in a request's head", head_bytes(&request), MAX_HEAD_BYTES, "shorten it")?;
    let is_node = request.extensions().get::<Caller>().is_some_and(|caller| !caller.has_token());
    let mark = HeaderValue::from_static(if is_node { FOR_NODE } else { "for-client" });
    let headers = request.headers_mut();
    // hyper drops the headers that this one names, and without them the call would be this node's.
    headers.remove(CONNECTION);
    if headers.insert(FORWARDED_HEADER, mark).is_some() {
        return Err(not_leader());
    }
    // Whatever now listens at the leader's address must be of this cluster.
    headers.extend(
        HeaderValue::try_from(id_text(node.cluster_id))
            .map(|id| (axum::http::HeaderName::from_static(CLUSTER_ID_HEADER), id)),
    );

    let mut channel = node.host.peers.channel(&leader.address, Lane::Forward)?;
    let call = async {
        std::future::poll_fn(|context| channel.poll_ready(context)).await?;
        channel.call(request.map(tonic::body::Body::new)).await
    };
    // A poll's worth of grace lets a leader that handed over still answer, and one that was only
    // late with a heartbeat go on.
    let is_gone = || node.raft.leader().as_ref() != Some(leader);
    let leader_gone = async {
        loop {
            let was_gone = is_gone();
            sleep(POLL_INTERVAL).await;
            if was_gone && is_gone() {
                break;
            }
        }
    };
    let answer = tokio::select! {
        answer = call => answer.map_err(|_| "the connection failed"),
        () = leader_gone => Err("it fell silent, or was replaced"),
    };
    answer.map(|response| response.map(Body::new)).map_err(|cause| {
        node.host.peers.disconnect(&leader.address, Lane::Forward);
        let address = &leader.address;
        let message = format!(
            "the leader at {address} did not answer ({cause}); retry the call unchanged, since if \
             it was a write it may have happened"
        );
        ApiError::unavailable(message).in_doubt()
    })
}
