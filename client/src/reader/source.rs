//! Keeps a `Read` call going through failures, and hands out its responses in pieces.

use std::sync::Arc;
use std::time::Duration;
use std::vec;

use forebay_proto::v1::streams_client::StreamsClient;
use forebay_proto::v1::{ReadEvent, ReadRequest, ReadResponse, read_event};
use tokio::time::{sleep, timeout};
use tonic::{Status, Streaming};

use super::Event;
use super::batch::BatchEvents;
use super::progress::Progress;
use crate::Result;
use crate::transport::{Destination, MAX_MESSAGE_BYTES, Retry, Route, Transport};

/// Silence is counted in steps, so that a time when nobody polls counts as one at most.
const SILENCE_STEP: Duration = Duration::from_secs(1);

pub(super) enum Piece {
    /// Comes before a response's events.
    EndOffset(u64),
    Event(Event),
    Batch(BatchEvents),
    /// Comes after them.
    NextOffset(u64),
}

pub(super) struct Source {
    transport: Arc<Transport>,
    progress: Progress,
    retry: Retry,
    call: Option<(Route, Streaming<ReadResponse>)>,
    /// What is left of the latest response.
    events: vec::IntoIter<ReadEvent>,
    next_offset: Option<u64>,
}

impl Source {
    /// Also returns the first response, which has no events.
    pub(super) async fn open(
        transport: Arc<Transport>,
        request: ReadRequest,
        max_records: Option<u64>,
    ) -> Result<(Self, ReadResponse)> {
        let mut source = Self {
            retry: transport.retry(),
            transport,
            progress: Progress::new(request, max_records),
            call: None,
            events: Vec::new().into_iter(),
            next_offset: None,
        };
        let first = source.receive().await?;
        source.retry.reset();
        Ok((source, first))
    }

    pub(super) async fn next(&mut self) -> Result<Option<Piece>> {
        // An event of a kind that is newer than this crate decodes as none.
        let piece = match self.events.find_map(|event| event.event) {
            Some(read_event::Event::Record(record)) => Piece::Event(Event::Record(record)),
            Some(read_event::Event::TransactionEnd(end)) => {
                Piece::Event(Event::TransactionEnd { next_offset: end.next_offset })
            }
            Some(read_event::Event::Batch(batch)) => Piece::Batch(BatchEvents::open(batch).await?),
            None => match self.next_offset.take() {
                Some(offset) => Piece::NextOffset(offset),
                None if self.progress.is_complete() => return Ok(None),
                None => {
                    let response = self.receive().await?;
                    self.events = response.events.into_iter();
                    self.next_offset = Some(response.next_offset);
                    Piece::EndOffset(response.end_offset)
                }
            },
        };
        Ok(Some(piece))
    }

    /// The next response, from this call or from a new one that resumes it.
    async fn receive(&mut self) -> Result<ReadResponse> {
        loop {
            let attempt = match self.call.take() {
                Some((route, responses)) => self.continue_call(route, responses).await,
                None => self.start_call().await,
            };
            match attempt {
                Ok(response) => return self.progress.advance(&response).map(|()| response),
                Err(error) => sleep(self.retry.after(error.with_doubt(false))?).await,
            }
        }
    }

    async fn start_call(&mut self) -> Result<ReadResponse> {
        let route = self.transport.route(Destination::Given);
        let request = self.transport.request(self.progress.request());
        let mut client =
            StreamsClient::new(route.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let start = async {
            let (metadata, mut responses, _) = client.read(request).await?.into_parts();
            Ok((message(&mut responses).await?, metadata, responses))
        };
        let (first, metadata, responses) = self.attempt(&route, true, start).await?;
        self.transport.answered(&route, &metadata);
        self.call = Some((route, responses));
        Ok(first)
    }

    async fn continue_call(
        &mut self,
        route: Route,
        mut responses: Streaming<ReadResponse>,
    ) -> Result<ReadResponse> {
        // Only a following read is promised heartbeats. Another may be silent under a rate limit,
        // and relies on the connection's pings.
        let response =
            self.attempt(&route, self.progress.follows(), message(&mut responses)).await?;
        // Not on a call's first response, or a node that fails after each would be tried for ever.
        self.retry.reset();
        self.call = Some((route, responses));
        Ok(response)
    }

    async fn attempt<T>(
        &mut self,
        route: &Route,
        silence_is_failure: bool,
        attempt: impl Future<Output = Result<T, Status>>,
    ) -> Result<T> {
        let mut attempt = std::pin::pin!(attempt);
        let mut silence = Duration::ZERO;
        while !silence_is_failure || silence < self.retry.patience(0) {
            match timeout(SILENCE_STEP, &mut attempt).await {
                Ok(outcome) => {
                    return outcome
                        .map_err(|status| self.transport.failed(route, &status, silence));
                }
                Err(_) => silence += SILENCE_STEP,
            }
        }
        self.retry.be_more_patient();
        Err(self.transport.timed_out(route, silence))
    }
}

/// Only asked for while the read is incomplete, so an end is a failure.
async fn message(responses: &mut Streaming<ReadResponse>) -> Result<ReadResponse, Status> {
    responses.message().await?.ok_or_else(|| Status::unavailable("it ended the read early"))
}
