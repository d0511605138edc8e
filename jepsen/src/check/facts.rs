//! The history arranged for the checks: each stream as its readers saw it, and each write's fate.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

use forebay_client::Reason;

use super::Totals;
use crate::history::{
    Call, History, Operation, Origin, Outcome, RecordId, Reply, Seen, Sent, Write,
};

pub(super) struct Facts<'h> {
    pub(super) history: &'h History,
    pub(super) logs: BTreeMap<&'h str, Log<'h>>,
    pub(super) writes: BTreeMap<u64, Fate<'h>>,
    /// Every offset of every stream was read, so a record that nobody saw was never written.
    pub(super) is_complete: bool,
}

/// One stream, pieced together from all reads.
#[derive(Default)]
pub(super) struct Log<'h> {
    /// The first sighting at each offset.
    pub(super) entries: BTreeMap<u64, Sighting<'h>>,
    /// The first sighting of each record.
    pub(super) records: HashMap<RecordId, Sighting<'h>>,
    /// Reads and polls that succeeded, in the order of their completion.
    pub(super) views: Vec<View<'h>>,
    /// The last read or poll that was told that the stream does not exist. Nobody removes one.
    pub(super) denial: Option<&'h Operation>,
}

#[derive(Clone, Copy)]
pub(super) struct Sighting<'h> {
    pub(super) seen: &'h Seen,
    pub(super) by: &'h Operation,
}

/// What one read or poll showed.
#[derive(Clone, Copy)]
pub(super) struct View<'h> {
    pub(super) by: &'h Operation,
    /// The offset that its first record must have.
    pub(super) from: u64,
    pub(super) records: &'h [Seen],
    /// The stream's end at some moment of the operation. A poll does not tell.
    pub(super) end: Option<u64>,
    pub(super) is_final: bool,
}

/// All that is known of one transaction.
pub(super) struct Fate<'h> {
    pub(super) write: &'h Write,
    /// The operation that first sent any of it.
    pub(super) first: &'h Operation,
    /// The attempts to commit it.
    pub(super) attempts: Vec<&'h Operation>,
    /// The first read to return any of it.
    pub(super) sighting: Option<&'h Operation>,
}

/// A transaction that took effect, after `began` was invoked and before `proof` completed.
#[derive(Clone, Copy)]
pub(super) struct Effect<'h> {
    pub(super) write: &'h Write,
    pub(super) began: &'h Operation,
    pub(super) proof: &'h Operation,
}

impl<'h> Facts<'h> {
    pub(super) fn gather(history: &'h History) -> Self {
        let mut logs = BTreeMap::<_, Log>::new();
        let mut writes = BTreeMap::new();
        for operation in &history.operations {
            match &operation.call {
                Call::Create { stream, .. } => _ = logs.entry(stream.as_str()).or_default(),
                Call::Stage(write) | Call::Write(write) => {
                    let new =
                        Fate { write, first: operation, attempts: Vec::new(), sighting: None };
                    let fate = writes.entry(write.id).or_insert(new);
                    fate.attempts
                        .extend(matches!(operation.call, Call::Write(_)).then_some(operation));
                    for stream in write.records.keys() {
                        logs.entry(stream).or_default();
                    }
                }
                Call::Read { stream, .. } | Call::Poll { stream, .. } => {
                    let log = logs.entry(stream).or_default();
                    log.views.extend(View::of(operation));
                    let reason = operation.failure().and_then(|failure| failure.reason);
                    if reason == Some(Reason::StreamNotFound) {
                        log.denial = Some(operation);
                    }
                }
                _ => {}
            }
        }
        for log in logs.values_mut() {
            log.views.sort_by_key(|view| view.by.completed);
            for sighting in log.views.iter().flat_map(View::sightings) {
                log.entries.entry(sighting.seen.offset).or_insert(sighting);
                let Some(id) = sighting.seen.id else { continue };
                log.records.entry(id).or_insert(sighting);
                if let Some(fate) = writes.get_mut(&id.write) {
                    fate.sighting =
                        Some(earlier(fate.sighting.unwrap_or(sighting.by), sighting.by));
                }
            }
        }
        let is_complete =
            logs.values().all(|log| log.finals().next().is_some() && log.holes().is_empty());
        Self { history, logs, writes, is_complete }
    }

    /// How the record with this id was sent to `stream`, if it was.
    pub(super) fn sent(&self, stream: &str, id: RecordId) -> Option<(&Fate<'h>, &'h Sent)> {
        let fate = self.writes.get(&id.write)?;
        Some((fate, fate.write.records.get(stream)?.get(id.place)?))
    }

    pub(super) fn effects(&self) -> impl Iterator<Item = Effect<'h>> {
        self.writes.values().filter_map(Fate::effect)
    }

    /// Where a write's records are in `stream`, going by its answer or else by its readers.
    pub(super) fn offsets(&self, write: &Write, stream: &str) -> Option<Range<u64>> {
        if let Some((_, offsets)) = self.writes.get(&write.id)?.answer() {
            return offsets.get(stream).cloned();
        }
        let start = self.logs.get(stream)?.records.get(&RecordId { write: write.id, place: 0 })?;
        let count = write.records.get(stream)?.len() as u64;
        Some(start.seen.offset..start.seen.offset.saturating_add(count))
    }

    pub(super) fn totals(&self) -> Totals {
        let mut totals = Totals { faults: self.history.faults.len(), ..Totals::default() };
        for operation in &self.history.operations {
            match operation.outcome {
                Outcome::Ok(_) => totals.ok += 1,
                Outcome::Fail(_) => totals.failed += 1,
                Outcome::Info(_) => totals.in_doubt += 1,
            }
        }
        totals.acknowledged_writes = self.writes.values().filter_map(Fate::answer).count();
        for log in self.logs.values() {
            let trimmed = log.views.iter().filter_map(View::start).max().unwrap_or(0);
            let compared = log.finals().map(|view| view.records.len()).min().unwrap_or(0);
            totals.records_read += log.entries.len();
            totals.records_trimmed += trimmed;
            totals.records_compared += compared as u64;
        }
        totals
    }
}

impl<'h> Log<'h> {
    pub(super) fn finals(&self) -> impl Iterator<Item = &View<'h>> {
        self.views.iter().filter(|view| view.is_final)
    }

    /// The offsets that exist, by what readers were told, and that nobody read.
    pub(super) fn holes(&self) -> Vec<Range<u64>> {
        let end = self.views.iter().filter_map(|view| view.end).max();
        let mut holes = Vec::new();
        let mut next = 0;
        for offset in self.entries.keys().copied().chain(end) {
            holes.extend((next < offset).then_some(next..offset));
            next = offset.saturating_add(1);
        }
        holes
    }
}

impl<'h> View<'h> {
    fn of(by: &'h Operation) -> Option<Self> {
        match (&by.call, by.reply()?) {
            (&Call::Read { is_final, .. }, Reply::Read { start, end, records }) => {
                Some(Self { by, from: *start, records, end: Some(*end), is_final })
            }
            (&Call::Poll { from, .. }, Reply::Polled { records }) => {
                Some(Self { by, from, records, end: None, is_final: false })
            }
            _ => None,
        }
    }

    pub(super) fn sightings(&self) -> impl Iterator<Item = Sighting<'h>> + use<'h> {
        let by = self.by;
        self.records.iter().map(move |seen| Sighting { seen, by })
    }

    /// The stream's first retained offset, if this shows it.
    pub(super) fn start(&self) -> Option<u64> {
        matches!(self.by.call, Call::Read { from: Origin::Start, .. }).then_some(self.from)
    }
}

impl<'h> Fate<'h> {
    /// The first attempt that succeeded, and the offsets that it was given.
    pub(super) fn answer(&self) -> Option<(&'h Operation, &'h BTreeMap<String, Range<u64>>)> {
        self.attempts.iter().find_map(|&attempt| match attempt.reply()? {
            Reply::Written { offsets, .. } => Some((attempt, offsets)),
            _ => None,
        })
    }

    /// The first attempt that may have committed it. A refusal speaks for its own attempt alone.
    pub(super) fn first_chance(&self) -> Option<&'h Operation> {
        self.attempts.iter().copied().find(|attempt| !attempt.is_refused())
    }

    pub(super) fn effect(&self) -> Option<Effect<'h>> {
        let answer = self.answer().map(|(attempt, _)| attempt);
        let proof = answer.into_iter().chain(self.sighting).reduce(earlier)?;
        Some(Effect { write: self.write, began: self.first_chance()?, proof })
    }
}

fn earlier<'h>(a: &'h Operation, b: &'h Operation) -> &'h Operation {
    if b.completed < a.completed { b } else { a }
}

/// The highest that a value was known to have been, at each moment.
pub(super) struct HighWater<'h> {
    /// Rising in both time and value.
    marks: Vec<(Duration, u64, &'h Operation)>,
}

impl<'h> HighWater<'h> {
    pub(super) fn new(marks: impl IntoIterator<Item = (Duration, u64, &'h Operation)>) -> Self {
        let mut marks: Vec<_> = marks.into_iter().collect();
        marks.sort_by_key(|&(time, ..)| time);
        marks.dedup_by(|later, highest| later.1 <= highest.1);
        Self { marks }
    }

    /// Each value counts from the completion of the operation that showed it.
    pub(super) fn shown(values: impl IntoIterator<Item = (u64, &'h Operation)>) -> Self {
        Self::new(values.into_iter().map(|(value, by)| (by.completed, value, by)))
    }

    pub(super) fn before(&self, time: Duration) -> Option<(u64, &'h Operation)> {
        let earlier = &self.marks[..self.marks.partition_point(|&(at, ..)| at < time)];
        earlier.last().map(|&(_, value, by)| (value, by))
    }

    /// What was higher than `value` already before `operation` was invoked.
    pub(super) fn above(&self, value: u64, operation: &Operation) -> Option<(u64, &'h Operation)> {
        self.before(operation.invoked).filter(|&(highest, _)| highest > value)
    }
}
