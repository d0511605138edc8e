//! One `AppendSession` call to one node.

use std::sync::Arc;

use forebay_proto::v1::producers_client::ProducersClient;
use forebay_proto::v1::{AppendRequest, AppendResponse};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Response, Status, Streaming};

use crate::transport::{Destination, Route, Transport};

enum Responses {
    /// Requests flow meanwhile: a server may send no headers before its first answer.
    AwaitingHeaders(BoxFuture<'static, Result<Response<Streaming<AppendResponse>>, Status>>),
    Open(Box<Streaming<AppendResponse>>),
}

pub(super) struct Session {
    transport: Arc<Transport>,
    pub(super) route: Route,
    requests: mpsc::Sender<AppendRequest>,
    responses: Responses,
    /// Keeps an abandoned session from sending what it still holds.
    _stop_sending: DropGuard,
}

impl Session {
    /// `capacity` is the most requests that will ever be unanswered.
    pub(super) fn open(transport: &Arc<Transport>, capacity: usize) -> Self {
        let route = transport.route(Destination::Leader);
        let (requests, outgoing) = mpsc::channel(capacity);
        let stop = CancellationToken::new();
        let outgoing = ReceiverStream::new(outgoing).take_until(stop.clone().cancelled_owned());
        let request = transport.request(outgoing);
        let mut client = ProducersClient::new(route.channel());
        let call = async move { client.append_session(request).await }.boxed();
        Self {
            transport: transport.clone(),
            route,
            requests,
            responses: Responses::AwaitingHeaders(call),
            _stop_sending: stop.drop_guard(),
        }
    }

    pub(super) fn send(&self, request: AppendRequest) {
        // This fails only once the call has ended, which `next` reports.
        _ = self.requests.try_send(request);
    }

    /// The next answer, or `None` if the server ended the call. It is safe to cancel.
    pub(super) async fn next(&mut self) -> Result<Option<AppendResponse>, Status> {
        loop {
            match &mut self.responses {
                Responses::Open(responses) => return responses.message().await,
                Responses::AwaitingHeaders(call) => {
                    let response = call.await?;
                    self.transport.answered(&self.route, response.metadata());
                    self.responses = Responses::Open(Box::new(response.into_inner()));
                }
            }
        }
    }
}
