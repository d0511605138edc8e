//! Getting a stream's batches out of the log.

use std::collections::VecDeque;
use std::ops::Range;

use forebay_proto::ApiError;
use forebay_proto::v1::{Batch, Compression};

use super::budget::Share;
use super::select::RESPONSE_BYTES;
use crate::disk::blocking;
use crate::log::{Entry, Load, ReadError};
use crate::node::Node;
use crate::pb::{Part, StreamRef};
use crate::repair::no_good_copy;
use crate::state::Outcome;
use crate::store::{Located, Reach};

/// A fetch stops at the batch that passes this.
const FETCH_BYTES: u64 = 1024 * 1024;
/// The same, while reads wait for memory.
const SHORT_FETCH_BYTES: u64 = FETCH_BYTES / 8;

/// Entries are loaded with their heads, which may be far larger than the batches in them.
const LOAD_BYTES: usize = 4 * FETCH_BYTES as usize;

pub(super) struct Fetched {
    pub at: Located,
    pub batch: Batch,
}

/// Consecutive batches, each of which has passed its checksum.
#[derive(Default)]
pub(super) struct Lot {
    pub batches: VecDeque<Fetched>,
    /// It also covers decoding them and the responses made of them.
    pub share: Option<Share>,
}

/// At least one batch, from the one that holds `offsets.start`.
pub(super) async fn now(node: &Node, stream: &StreamRef, offsets: Range<u64>) -> Outcome<Lot> {
    let limit = if node.read_budget.is_short() { SHORT_FETCH_BYTES } else { FETCH_BYTES };
    let located = locate(node, stream.number, offsets, limit).await?;
    let share = node.read_budget.take(memory_for(&located)).await;
    Ok(Lot { batches: load(node, stream, &located).await?, share })
}

/// The same, if there is memory to spare. A failure may be long past by the time that the batches are
/// needed, so it is not kept.
pub(super) async fn ahead(node: &Node, stream: &StreamRef, offsets: Range<u64>) -> Option<Lot> {
    let located = locate(node, stream.number, offsets, FETCH_BYTES).await.ok()?;
    let share = node.read_budget.take_spare(memory_for(&located))?;
    Some(Lot { batches: load(node, stream, &located).await.ok()?, share: Some(share) })
}

/// The batches as stored, one of them decompressed, and one response.
fn memory_for(located: &[Located]) -> usize {
    let (mut stored, mut decompressed, mut largest, mut all) = (0, 0, 0, 0);
    for Located { chunk, .. } in located {
        let bytes = chunk.uncompressed_bytes as usize;
        stored += chunk.stored_bytes as usize;
        if chunk.compression != Compression::None as i32 {
            decompressed = bytes.max(decompressed);
        }
        (largest, all) = (bytes.max(largest), all + bytes);
    }
    stored + decompressed + largest.max(all.min(RESPONSE_BYTES))
}

async fn load(node: &Node, stream: &StreamRef, located: &[Located]) -> Outcome<VecDeque<Fetched>> {
    let first = located.first().ok_or_else(catching_up)?;
    let bytes = located.iter().map(|at| at.chunk.stored_bytes as usize).sum();
    let _turn = node.read_budget.turn_to_load(bytes).await;

    let wanted: Vec<_> =
        located.iter().map(|at| (at.chunk.log_index, Load::Part(at.chunk.part as usize))).collect();
    let found = match node.host.log.read(wanted.into_iter(), LOAD_BYTES).await {
        Ok(entries) => {
            let fetched: VecDeque<_> =
                located.iter().zip(&entries).map_while(|(at, entry)| pick(at, entry)).collect();
            if !fetched.is_empty() {
                return Ok(fetched);
            }
            entries.into_iter().next()
        }
        Err(ReadError::Damaged { remains, .. }) => remains.map(|entry| *entry),
        Err(ReadError::Absent(_)) => return Err(catching_up()),
        Err(ReadError::Failed(error)) => return Err(error.into()),
    };
    Ok([from_peers(node, stream, first, found).await?].into())
}

async fn locate(
    node: &Node,
    stream_number: u64,
    offsets: Range<u64>,
    bytes: u64,
) -> Outcome<Vec<Located>> {
    let store = node.host.store.clone();
    let recent = store.locate(stream_number, offsets.clone(), bytes, Reach::Memory)?;
    if !recent.is_empty() {
        return Ok(recent);
    }
    Ok(blocking(move || store.locate(stream_number, offsets, bytes, Reach::Disk)).await?)
}

/// Fetches a batch that is damaged here, or that came as a stub because the leader's was.
async fn from_peers(
    node: &Node,
    stream: &StreamRef,
    at: &Located,
    mut found: Option<Entry>,
) -> Outcome<Fetched> {
    let Range { start, end } = at.offsets();
    // The cleaner may have made the stub, after a trim that came since the batch was located.
    node.host.store.state().stream(stream)?.check_offset(&stream.name, end - 1)?;
    node.host.log.report_damage(at.chunk.log_index);
    if let Some(part) = found.as_mut().and_then(|entry| entry.parts.get_mut(at.chunk.part as usize))
    {
        *part = Part::lost();
    }
    let restored = node.repairer.restore(at.chunk.log_index, found, true).await;
    restored.entry.and_then(|entry| pick(at, &entry.without_damage())).ok_or_else(|| {
        let name = &stream.name;
        let what = format!("offsets [{start}, {end}) of stream {name:?} are damaged on disk");
        let advice = format!("the rest can be read, from offset {end}");
        no_good_copy(what, restored.is_final, &advice).with_offsets(start..end)
    })
}

fn pick(at: &Located, entry: &Entry) -> Option<Fetched> {
    let chunk = at.chunk;
    let part = entry
        .parts
        .get(chunk.part as usize)
        .filter(|part| part.data.len() == chunk.stored_bytes as usize)?;
    let batch = Batch {
        compression: chunk.compression,
        record_count: chunk.record_count,
        uncompressed_bytes: chunk.uncompressed_bytes,
        data: part.data.clone(),
    };
    Some(Fetched { at: *at, batch })
}

fn catching_up() -> ApiError {
    ApiError::unavailable(
        "this node does not have these records just now; try again or try another",
    )
}
