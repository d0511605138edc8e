//! Reads through one chosen node, with no SDK between to check, resume or go elsewhere.

use forebay_client::proto::v1::{Place, ReadRequest, place, read_event};
use rand::RngExt;
use tonic::Status;

use super::actor::{Actor, Setback, Step};
use super::payload::Transcript;
use super::raw::{self, Node};
use crate::history::{Call, Origin, Reply};

/// How much of a stream's head a read compares while the run goes on.
const SAMPLE_RECORDS: u64 = 40;

pub(super) async fn session(actor: &mut Actor, node: usize, streams: &[&str]) -> Step {
    loop {
        let stream = streams[actor.rng.random_range(0..streams.len())];
        let from = if actor.rng.random_ratio(1, 3) { Origin::Start } else { Origin::End };
        read(actor, node, stream, from, false).await?;
        actor.pause(60..200).await;
    }
}

/// Returns the stream's end offset.
pub(super) async fn read(
    actor: &Actor,
    node: usize,
    stream: &str,
    from: Origin,
    is_final: bool,
) -> Step<u64> {
    let node = &actor.world.nodes[node];
    let request = ReadRequest {
        stream: stream.into(),
        from: Some(Place { place: (from == Origin::End).then_some(place::Place::End(true)) }),
        max_records: if is_final { 0 } else { SAMPLE_RECORDS },
        ..ReadRequest::default()
    };
    let call = Call::Read { stream: stream.into(), node: node.address.clone(), from, is_final };
    let reply = |(start, end, transcript): &(u64, u64, Transcript)| Reply::Read {
        start: *start,
        end: *end,
        records: transcript.records.clone(),
    };
    actor.perform(call, receive(node, request), reply).await.map(|(_, end, _)| end)
}

async fn receive(node: &Node, request: ReadRequest) -> Result<(u64, u64, Transcript), Setback> {
    let mut responses = raw::query(node.streams().read(request)).await?.into_inner();
    let first = async {
        responses.message().await?.ok_or_else(|| Status::unavailable("the read ended unanswered"))
    };
    let first = raw::query(first).await?;
    let mut transcript = Transcript::default();
    while let Some(response) = raw::query(responses.message()).await? {
        for event in response.events.into_iter().filter_map(|event| event.event) {
            match event {
                read_event::Event::Record(record) => transcript.record(&record),
                read_event::Event::TransactionEnd(end) => {
                    transcript.transaction_end(end.next_offset);
                }
                // None was asked for, so its records count as skipped.
                read_event::Event::Batch(_) => {}
            }
        }
    }
    Ok((first.next_offset, first.end_offset, transcript))
}
