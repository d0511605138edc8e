//! Tells a batch that was trimmed from one that is lost. Both read as stubs, and a backup may do
//! without the first kind alone.

use std::ops::Range;
use std::sync::Arc;

use forebay_proto::ApiError;
use prost::Message;

use crate::disk::blocking;
use crate::error::Result;
use crate::log::Entry;
use crate::node::Node;
use crate::pb::{Command, Part, command};
use crate::repair::no_good_copy;
use crate::state::Outcome;
use crate::store::{LiveParts, Store};

/// The live batches of this many entries are looked up at a time.
const LOOKUP_ENTRIES: u64 = 16 * 1024;

pub(super) struct Stubs {
    node: Arc<Node>,
    skip_damaged: bool,
    /// What was last looked up. A batch that is not among them is dead for good.
    live: (Range<u64>, LiveParts),
    dead_as_of: u64,
}

impl Stubs {
    pub fn new(node: Arc<Node>, skip_damaged: bool) -> Self {
        Self { node, skip_damaged, live: Default::default(), dead_as_of: 0 }
    }

    /// The stubs that have passed are dead once the entries below this index are applied.
    pub fn dead_as_of(&self) -> u64 {
        self.dead_as_of
    }

    /// Replaces each stub of a live batch by a peer's copy, or else adds it to `skipped`, or fails.
    pub async fn account_for(
        &mut self,
        entry: &mut Entry,
        skipped: &mut Vec<String>,
    ) -> Outcome<()> {
        let index = entry.id.index;
        if !entry.parts.iter().any(Part::is_stub) {
            return Ok(());
        }
        if self.live.0.contains(&index) && self.missing(entry).is_empty() {
            return Ok(());
        }
        self.look_up(index).await?;
        let missing = self.missing(entry);
        if missing.is_empty() {
            return Ok(());
        }

        self.node.host.log.report_damage(index);
        let mut wanted = entry.clone();
        missing.into_iter().for_each(|number| wanted.parts[number] = Part::lost());
        let restored = self.node.repairer.restore(index, Some(wanted), true).await;
        if let Some(mended) = restored.entry {
            *entry = mended.without_damage();
        }
        // The peers may have cleaned it away, after a trim that this node has yet to apply.
        self.node.catch_up().await?;
        self.look_up(index).await?;
        for number in self.missing(entry) {
            let (store, entry) = (self.node.host.store.clone(), entry.clone());
            let records = blocking(move || describe(&store, &entry, number)).await?;
            if !(restored.is_final && self.skip_damaged) {
                let advice = "to back up the rest, pass --skip-damaged";
                let what = format!("{records} are damaged on disk");
                return Err(no_good_copy(what, restored.is_final, advice));
            }
            skipped.push(records);
        }
        Ok(())
    }

    /// The numbers of the parts that are stubs, and were live at the last look.
    fn missing(&self, entry: &Entry) -> Vec<usize> {
        let is_missing = |number: &usize| {
            entry.parts[*number].is_stub() && self.live.1.contains(entry.id.index, *number as u32)
        };
        (0..entry.parts.len()).filter(is_missing).collect()
    }

    async fn look_up(&mut self, index: u64) -> Outcome<()> {
        let store = self.node.host.store.clone();
        let indexes = index..store.applied_end().min(index + LOOKUP_ENTRIES);
        let wanted = indexes.clone();
        let live = blocking(move || store.live_parts(&wanted)).await?.ok_or_else(|| {
            ApiError::unavailable(
                "this node cannot tell yet what is trimmed; try again or try another",
            )
        })?;
        self.live = (indexes, live);
        self.dead_as_of = self.node.host.store.applied_end();
        Ok(())
    }
}

/// Names the records of a part. Blocks.
fn describe(store: &Store, entry: &Entry, number: usize) -> Result<String> {
    let index = entry.id.index;
    let name = match Command::decode(entry.body.clone()).ok().and_then(|command| command.kind) {
        Some(command::Kind::Append(append)) => {
            append.writes.get(number).map(|write| write.stream_ref().name.clone())
        }
        _ => None,
    };
    let name = name.unwrap_or_default();
    let stream =
        store.state().streams.get(&name).map(|it| (it.number, it.start_offset..it.end_offset));
    let (stream_number, offsets) = stream.unwrap_or_default();
    let before =
        store.last_row_where(stream_number, offsets.clone(), |row| row.commit_index < index)?;
    let row = store.row_at(stream_number, before.map_or(offsets.start, |row| row.end_offset))?;
    Ok(match row.filter(|row| row.commit_index == index) {
        Some(row) => {
            format!("offsets [{}, {}) of stream {name:?}", row.start_offset, row.end_offset)
        }
        None => format!("the records that log entry {index} staged for stream {name:?}"),
    })
}
