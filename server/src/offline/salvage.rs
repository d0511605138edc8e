//! Works out how much of a log a node can run on, with no peer to supply a lost head.
//!
//! It needs every head after its newest checkpoint. It does without an earlier one only while its
//! index is sound and the ids around the entry give away its term. Otherwise it must replay from the
//! snapshot, and needs them all.

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::log::Entry;
use crate::pb::row::Source;
use crate::pb::{LogId, Part, Row, Stream, StreamRef, StreamTrim};
use crate::state::Effect;
use crate::store::Machine;

/// Is shown each entry of the log, in order.
pub(super) struct Survey {
    snapshot_end: u64,
    /// Replayed up to the first lost head.
    from_snapshot: Machine,
    /// Likewise, if the node can start from there.
    from_checkpoint: Option<Machine>,
    checkpoint: Option<LogId>,
    /// The latest id seen.
    known: Option<LogId>,
    /// The ids on either side of each run of lost heads.
    gaps: Vec<(Option<LogId>, Option<LogId>)>,
    /// By stream number, in order.
    freed: BTreeMap<u64, Vec<Freed>>,
    /// An intact entry that cannot be applied, such as one from a newer Forebay, is no cause to cut.
    failure: Option<Error>,
}

/// Records whose payloads have been purged or cleaned away.
struct Freed {
    start_offset: u64,
    end_offset: u64,
    end_bytes: u64,
}

/// The most that can be kept.
pub(super) struct Salvage {
    /// The state after the last entry kept.
    pub machine: Machine,
    /// The index has rows that replaying cannot make again.
    pub needs_index: bool,
    /// Of records that were freed after trims which are not among the entries kept.
    pub trims: Vec<StreamTrim>,
}

impl Survey {
    /// `checkpoint` is the newest, if it is sound and so is the index up to there.
    pub fn new(snapshot: Machine, checkpoint: Option<Machine>) -> Self {
        let purged = |&Stream { number, end_offset, end_bytes, .. }: &Stream| {
            (number, vec![Freed { start_offset: 0, end_offset, end_bytes }])
        };
        let checkpoint = checkpoint.filter(|newest| newest.end_index() > snapshot.end_index());
        Self {
            snapshot_end: snapshot.end_index(),
            checkpoint: checkpoint.as_ref().and_then(|machine| machine.applied.last),
            from_checkpoint: checkpoint,
            known: snapshot.applied.last,
            gaps: Vec::new(),
            freed: snapshot.state.streams.values().map(purged).collect(),
            failure: None,
            from_snapshot: snapshot,
        }
    }

    /// Entries whose heads are lost are left out.
    pub fn see(&mut self, entry: &Entry) {
        if entry.id.index < self.snapshot_end {
            return;
        }
        if entry.id.index > LogId::next_index(self.known) {
            self.gaps.push((self.known, Some(entry.id)));
        }
        self.known = Some(entry.id);
        let mut effects = Vec::new();
        for machine in self.from_checkpoint.iter_mut().chain([&mut self.from_snapshot]) {
            if machine.end_index() == entry.id.index {
                let failure = machine.apply(entry.clone(), &mut effects).err();
                self.failure = self.failure.take().or(failure);
            }
        }
        for effect in effects {
            if let Effect::Row { stream_number, row } = effect {
                self.note_if_freed(stream_number, row, &entry.parts);
            }
        }
    }

    fn note_if_freed(&mut self, stream_number: u64, row: Row, parts: &[Part]) {
        let start_offset = match row.source {
            // A stream is trimmed from the front, so all before it went too.
            Some(Source::BeginIndex(index)) if index < self.snapshot_end => 0,
            Some(Source::Chunk(at)) if parts.get(at.part as usize).is_some_and(Part::is_stub) => {
                row.start_offset
            }
            _ => return,
        };
        let runs = self.freed.entry(stream_number).or_default();
        let joined = runs.pop_if(|last| last.end_offset >= start_offset);
        let start_offset = joined.map_or(start_offset, |last| last.start_offset.min(start_offset));
        runs.push(Freed { start_offset, end_offset: row.end_offset, end_bytes: row.end_bytes });
    }

    /// `boundaries` are the ids that the segments' headers give, and the log ends at `end_index`.
    pub fn finish(mut self, boundaries: &[LogId], end_index: u64) -> Result<Salvage> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.gaps.push((self.known, None));
        let can_start = self.gaps.iter().all(|gap| self.is_harmless(*gap, boundaries));
        let replayed_end = self.from_snapshot.end_index();
        let further = self.from_checkpoint.filter(|it| can_start && it.end_index() > replayed_end);
        let needs_index = further.is_some();
        let machine = further.unwrap_or(self.from_snapshot);

        // With every trim kept, a stub that is left stands for a damaged batch, not a freed one.
        if machine.end_index() >= end_index {
            self.freed.clear();
        }
        let trims = machine.state.streams.iter().filter_map(|(name, stream)| {
            let runs = self.freed.get(&stream.number)?;
            let at_start = runs.iter().rfind(|run| run.start_offset <= stream.start_offset)?;
            let &Freed { end_offset: to_offset, end_bytes: to_bytes, .. } = at_start;
            let wanted = Some(StreamRef { name: name.clone(), number: stream.number });
            let trim = StreamTrim {
                stream: wanted,
                to_offset,
                to_bytes,
                drop_unread: false,
                already_gone: true,
            };
            (stream.start_offset < to_offset && to_offset <= stream.end_offset).then_some(trim)
        });
        Ok(Salvage { trims: trims.collect(), machine, needs_index })
    }

    /// Whether `Log::inferred_term` will have an answer for all of a gap that the checkpoint covers.
    fn is_harmless(&self, gap: (Option<LogId>, Option<LogId>), boundaries: &[LogId]) -> bool {
        let ((before, after), checkpoint_end) = (gap, LogId::next_index(self.checkpoint));
        let covered_end = after.map_or(checkpoint_end, |id| id.index.min(checkpoint_end));
        // The first membership is alone in term 0.
        if covered_end <= LogId::next_index(before).max(1) {
            return true;
        }
        // If the log ends at the checkpoint, or is cut there, the next segment's header names it.
        let last = self.checkpoint.filter(|_| after.is_none_or(|id| id.index > checkpoint_end));
        let boundary = boundaries.iter().find(|id| id.index + 1 >= covered_end);
        let mut later = boundary.into_iter().chain(&after).chain(&last);
        later.any(|id| {
            id.index + 1 >= covered_end && id.term == before.map_or(1, |id| id.term.max(1))
        })
    }
}
