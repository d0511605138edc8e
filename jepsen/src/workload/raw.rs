//! Single attempts at one chosen node, for what the SDK would hide by retrying or refusing.

use std::time::Duration;

use anyhow::{Context, Result};
use forebay_client::proto::ApiError;
use forebay_client::proto::v1::Outcome;
use forebay_client::proto::v1::groups_client::GroupsClient;
use forebay_client::proto::v1::producers_client::ProducersClient;
use forebay_client::proto::v1::streams_client::StreamsClient;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use super::actor::Setback;
use crate::history::Failure;

/// Longer than the server holds a call before refusing it, so that its refusals are heard.
const PATIENCE: Duration = Duration::from_secs(3);
const PING_INTERVAL: Duration = Duration::from_secs(1);
const MAX_MESSAGE_BYTES: usize = 80 * 1024 * 1024;

pub(super) struct Node {
    pub(super) address: String,
    channel: Channel,
}

impl Node {
    pub(super) fn new(address: String) -> Result<Self> {
        let channel = Endpoint::from_shared(format!("http://{address}"))
            .with_context(|| format!("{address:?} is not a node's address; use host:port"))?
            .connect_timeout(PATIENCE)
            .tcp_nodelay(true)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PATIENCE)
            .connect_lazy();
        Ok(Self { address, channel })
    }

    pub(super) fn streams(&self) -> StreamsClient<Channel> {
        StreamsClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub(super) fn producers(&self) -> ProducersClient<Channel> {
        ProducersClient::new(self.channel.clone())
    }

    pub(super) fn groups(&self) -> GroupsClient<Channel> {
        GroupsClient::new(self.channel.clone())
    }
}

/// Waits for a call that may change something. Only Forebay's own word takes it out of doubt.
pub(super) async fn change<T>(call: impl Future<Output = Result<T, Status>>) -> Result<T, Setback> {
    let status = match tokio::time::timeout(PATIENCE, call).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(status)) => status,
        Err(_) => Status::deadline_exceeded("timed out"),
    };
    let detail = ApiError::from_status(&status).map(|error| error.detail);
    let failure = Failure {
        reason: detail.map(|detail| detail.reason()),
        message: status.message().into(),
        offsets: detail.and_then(|detail| Some(detail.start_offset?..detail.end_offset?)),
    };
    let in_doubt = detail.is_none_or(|detail| detail.outcome() != Outcome::NotWritten);
    Err(Setback { failure, in_doubt })
}

/// Waits for a call that changes nothing.
pub(super) async fn query<T>(call: impl Future<Output = Result<T, Status>>) -> Result<T, Setback> {
    change(call).await.map_err(|setback| Setback { in_doubt: false, ..setback })
}
