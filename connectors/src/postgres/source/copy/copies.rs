//! All the copies that are under way: whom each is for, and whose turn it is to be read.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use tokio::time::Instant;

use super::table::{STATE_PREFIX, Saved, TableCopy};
use super::worker::{Job, Offer, Outcome};
use crate::postgres::source::catalog::{Barrier, Oid, Passed};
use crate::postgres::source::schema::Version;
use crate::postgres::source::snapshot::{Snapshot, Xid};
use crate::source::copy_requests::Audience;
use crate::source::copying::{Ended, MAX_OPEN_READS, retry_pause};
use crate::source::outbox::Outbox;
use crate::source::window::Visibility;
use crate::v1::{Change, CopyProgress};
use crate::{Error, ErrorKind, Result};

#[derive(Default)]
pub(crate) struct Copies {
    entries: BTreeMap<Oid, Entry>,
    audience: Audience,
    /// Transactions of the stream that changed these tables, and that no snapshot has seen yet.
    unseen: Vec<(Xid, Oid)>,
    /// Of reads and barriers.
    last_number: u64,
    ended: Ended,
}

struct Entry {
    copy: TableCopy,
    stage: Stage,
    estimated_rows: u64,
    failure: Option<Error>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    New,
    AtBarrier(u64),
    ReadyFrom(Instant),
}

impl Copies {
    /// `live` gives the version of a table.
    pub fn load<'a>(
        state: &BTreeMap<String, Bytes>,
        live: impl Fn(Oid) -> Option<&'a Arc<Version>>,
        outbox: &mut Outbox,
    ) -> Result<Self> {
        let unreadable = || Error::stop("cannot read the copy's progress in the source's state");
        let (mut saved, mut strays) = (Vec::new(), HashMap::<&str, HashMap<_, _>>::new());
        for (key, value) in state {
            let Some(key) = key.strip_prefix(STATE_PREFIX) else {
                continue;
            };
            if let Some((oid, number)) = key.split_once('/') {
                let number = number.parse().map_err(|_| unreadable())?;
                strays.entry(oid).or_default().insert(value.to_vec(), number);
            } else {
                saved.push((key, Saved::decode(&value[..]).map_err(|_| unreadable())?));
            }
        }
        let mut copies = Self { audience: Audience::load(state)?, ..Self::default() };
        for (oid, saved) in saved {
            let version = oid.parse().ok().and_then(&live).ok_or_else(unreadable)?;
            let mut copy =
                TableCopy::resume(version.clone(), saved, strays.remove(oid).unwrap_or_default());
            copy.interrupt(outbox);
            copies.insert(copy);
        }
        Ok(copies)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Starts a copy, or starts it again for these sinks and those whom it was for.
    pub fn begin(&mut self, version: &Arc<Version>, sinks: &[String], outbox: &mut Outbox) {
        let earlier = self.entries.remove(&version.description.oid).map(|entry| entry.copy);
        let earlier_sinks = earlier.as_ref().map(|copy| &copy.saved.only_for[..]);
        let only_for = self.audience.join(&version.table, earlier_sinks, sinks, outbox);
        if let Some(copy) = earlier {
            copy.discard(outbox);
        }
        self.insert(TableCopy::begin(version.clone(), only_for, outbox));
    }

    pub fn owe_completion(&mut self, outbox: &mut Outbox) {
        self.audience.owe(&[], outbox);
    }

    /// Writes the COPY_COMPLETE that is owed, if no copy is left.
    pub fn complete(&mut self, outbox: &mut Outbox) {
        if self.entries.is_empty() && self.audience.complete(outbox) {
            (self.ended, self.unseen) = Default::default();
        }
    }

    pub fn follow(&mut self, version: &Arc<Version>, outbox: &mut Outbox) {
        if let Some(entry) = self.entries.get_mut(&version.description.oid) {
            entry.copy.follow(version, outbox);
        }
    }

    pub fn cancel(&mut self, table: Oid, outbox: &mut Outbox) {
        if let Some(entry) = self.entries.remove(&table) {
            entry.copy.discard(outbox);
        }
    }

    /// Takes note of a live change.
    pub fn observe(&mut self, table: Oid, xid: Xid, change: &Change, outbox: &mut Outbox) {
        let Some(entry) = self.entries.get_mut(&table) else {
            return;
        };
        let mut of_transaction = self.unseen.iter().rev().take_while(|(last, _)| *last == xid);
        if of_transaction.all(|(_, other)| *other != table) {
            self.unseen.push((xid, table));
        }
        entry.copy.observe(xid, change, outbox);
    }

    /// What one snapshot sees, all that are taken from now on will.
    pub fn saw(&mut self, snapshot: &Snapshot) {
        self.unseen.retain(|(xid, _)| !snapshot.sees(*xid));
    }

    /// The barriers that new copies must pass before their first read.
    pub fn take_barriers(&mut self) -> Vec<(Oid, Barrier)> {
        let new = self.entries.iter_mut().filter(|(_, entry)| entry.stage == Stage::New);
        let barrier = |(&oid, entry): (&Oid, &mut Entry)| {
            self.last_number += 1;
            entry.stage = Stage::AtBarrier(self.last_number);
            let table = &entry.copy.version.description;
            let leaves = table.leaves.iter().map(|leaf| leaf.oid).collect();
            (oid, Barrier { ticket: self.last_number, subject: table.subject(), leaves })
        };
        new.map(barrier).collect()
    }

    pub fn passed(&mut self, passed: &Passed) {
        let entry = self.entries.get_mut(&passed.table);
        if let Some(entry) = entry.filter(|entry| entry.stage == Stage::AtBarrier(passed.ticket)) {
            (entry.stage, entry.estimated_rows) =
                (Stage::ReadyFrom(Instant::now()), passed.estimated_rows);
        }
    }

    /// Call it only between two transactions of the stream.
    pub fn next_job(&mut self, offer: &Offer) -> Option<Job> {
        if self.entries.values().flat_map(|entry| entry.copy.reads()).count() >= MAX_OPEN_READS {
            return None;
        }
        let now = Instant::now();
        self.last_number += 1;
        let is_ready =
            |entry: &&mut Entry| matches!(entry.stage, Stage::ReadyFrom(from) if from <= now);
        let mut ready = self.entries.values_mut().filter(is_ready);
        let mut job = ready.find_map(|entry| entry.copy.open_read(self.last_number, offer))?;
        let of_table =
            self.unseen.iter().filter(|(_, table)| *table == job.version.description.oid);
        job.must_see = of_table.map(|(xid, _)| *xid).collect();
        Some(job)
    }

    /// Returns whether the table was found to be other than its description.
    pub fn on_outcome(&mut self, read: u64, outcome: Outcome, outbox: &mut Outbox) -> bool {
        if let Outcome::Snapshot(snapshot) = &outcome {
            self.saw(snapshot);
        }
        let Some(entry) = self.table_of(read).and_then(|table| self.entries.get_mut(&table)) else {
            return false;
        };
        entry.failure.take_if(|_| !matches!(outcome, Outcome::Snapshot(_)));
        match outcome {
            Outcome::Snapshot(snapshot) => entry.copy.got_snapshot(read, snapshot, outbox),
            Outcome::Rows(rows, taken) => entry.copy.got_rows(read, rows, taken),
            Outcome::Done { rows, bytes, is_cut } => entry.copy.got_end(read, rows, bytes, is_cut),
            Outcome::Failed(error) => {
                entry.copy.interrupt(outbox);
                let subject = entry.copy.version.table.subject();
                let is_altered = error.is_none();
                let error = error.unwrap_or_else(|| Error::transient("it is being altered"));
                entry.failure = Some(error.context(format_args!("cannot copy {subject} yet")));
                let wait = retry_pause(entry.is_stuck());
                entry.stage = Stage::ReadyFrom(Instant::now() + wait);
                return is_altered;
            }
        }
        false
    }

    /// Whether a read is open, and if so whether its worker has finished.
    pub fn is_finished(&self, read: u64) -> Option<bool> {
        let mut reads = self.entries.values().flat_map(|entry| entry.copy.reads());
        reads.find_map(|(number, is_finished)| (number == read).then_some(is_finished))
    }

    pub fn write_whole_rows(&mut self, outbox: &mut Outbox) {
        self.entries.values_mut().for_each(|entry| entry.copy.write_whole_rows(outbox));
    }

    /// The read's marker has come.
    pub fn close_read(&mut self, read: u64, outbox: &mut Outbox) {
        let Some(table) = self.table_of(read) else {
            return;
        };
        let Some(Entry { copy, .. }) = self.entries.get_mut(&table) else {
            return;
        };
        if copy.close_read(read, outbox) {
            self.ended.add(copy.saved.rows);
            self.cancel(table, outbox);
        }
    }

    pub fn failures(&self) -> impl Iterator<Item = &Error> {
        self.entries.values().filter_map(|entry| entry.failure.as_ref())
    }

    /// Whether every copy that is left needs a person.
    pub fn has_only_stuck(&self) -> bool {
        self.entries.values().all(Entry::is_stuck)
    }

    pub fn retry_now(&mut self) {
        for entry in self.entries.values_mut().filter(|entry| entry.is_stuck()) {
            (entry.stage, entry.failure) = (Stage::ReadyFrom(Instant::now()), None);
        }
    }

    pub fn progress(&self) -> Option<CopyProgress> {
        self.ended.progress(self.entries.values().map(|it| (it.copy.saved.rows, it.estimated_rows)))
    }

    fn insert(&mut self, copy: TableCopy) {
        let oid = copy.version.description.oid;
        self.entries
            .insert(oid, Entry { copy, stage: Stage::New, estimated_rows: 0, failure: None });
    }

    fn table_of(&self, read: u64) -> Option<Oid> {
        let has_read = |entry: &Entry| entry.copy.reads().any(|(number, _)| number == read);
        self.entries.iter().find_map(|(oid, entry)| has_read(entry).then_some(*oid))
    }
}

impl Entry {
    fn is_stuck(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.kind == ErrorKind::Stop)
    }
}
