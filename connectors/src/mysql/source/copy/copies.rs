//! All the copies that are under way: whom each is for, and whose turn it is to be read.
//!
//! A table goes stale when it changes in a way that the binlog does not show. Its COPY_BEGIN comes at
//! once, since sinks could refuse the changes that follow. But the reading rests between two such
//! copies, and one that goes stale midway is finished before the next, so that each ends.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tokio::time::Instant;

use super::table::{STATE_PREFIX, Saved, TableCopy};
use super::worker::{Job, Offer, Outcome};
use crate::mysql::source::log::Head;
use crate::mysql::source::position::Place;
use crate::source::copy_requests::Audience;
use crate::source::copying::{Ended, MAX_OPEN_READS, retry_pause};
use crate::source::outbox::Outbox;
use crate::v1::{Change, CopyProgress, Problem, TableName};
use crate::{Error, ErrorKind, Result, Table};

const MIN_REST: Duration = Duration::from_secs(5);
/// A stale table rests for this many times as long as its last copy took.
const REST_FACTOR: u32 = 4;

/// Tables are known by their ids.
#[derive(Default)]
pub(in crate::mysql::source) struct Copies {
    entries: BTreeMap<String, Entry>,
    /// The table of each read that may be open.
    reading: HashMap<u64, String>,
    rests: HashMap<String, Instant>,
    audience: Audience,
    /// It numbers reads, and the needs for copies.
    clock: u64,
    ended: Ended,
    /// Whether a table has come whose size is not known.
    pub wants_sizes: bool,
}

struct Entry {
    copy: TableCopy,
    /// By the clock: when the first need that it meets arose, and the first that it does not.
    needed: u64,
    stale: Option<u64>,
    rests_until: Option<Instant>,
    retry_at: Option<Instant>,
    first_read: Option<Instant>,
    estimated_rows: u64,
    failure: Option<Error>,
    /// A read found it other than described. If the stream passes this place, the binlog has no word of it.
    misfit: Option<Place>,
}

impl Copies {
    pub fn load<'a>(
        state: &BTreeMap<String, Bytes>,
        tables: impl Iterator<Item = &'a Arc<Table>>,
        outbox: &mut Outbox,
    ) -> Result<Self> {
        let mut copies = Self { audience: Audience::load(state)?, ..Self::default() };
        for table in tables {
            let Some(saved) = state.get(&format!("{STATE_PREFIX}{}", table.id())) else { continue };
            let saved = Saved::decode(&saved[..]).map_err(|_| {
                Error::stop("cannot read the copy's progress in the source's state")
            })?;
            let mut copy = TableCopy::resume(table.clone(), saved);
            copy.interrupt(outbox);
            copies.insert(copy, 0);
        }
        Ok(copies)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Starts a copy, or starts it again for these sinks and those whom it was for.
    pub fn begin(&mut self, table: &Arc<Table>, sinks: &[String], outbox: &mut Outbox) {
        let earlier = self.entries.remove(table.id());
        let earlier_sinks = earlier.as_ref().map(|entry| &entry.copy.saved.only_for[..]);
        let only_for = self.audience.join(table, earlier_sinks, sinks, outbox);
        self.clock += 1;
        let needed = earlier.map_or(self.clock, |entry| entry.needed);
        self.insert(TableCopy::begin(table.clone(), only_for, outbox), needed);
    }

    pub fn mark_stale(&mut self, table: &Arc<Table>, outbox: &mut Outbox) {
        match self.entries.get_mut(table.id()) {
            Some(entry) if entry.copy.saved.only_for.is_empty() => {
                self.clock += 1;
                entry.stale.get_or_insert(self.clock);
                entry.copy.mark_stale(outbox);
            }
            _ => {
                self.begin(table, &[], outbox);
                let rest = self.rests.get(table.id()).copied();
                self.edit(table, |entry| entry.rests_until = rest);
            }
        }
    }

    pub fn owe_completion(&mut self, outbox: &mut Outbox) {
        self.audience.owe(&[], outbox);
    }

    /// Writes the COPY_COMPLETE that is owed, if no copy is left.
    pub fn complete(&mut self, outbox: &mut Outbox) {
        if self.entries.is_empty() && self.audience.complete(outbox) {
            self.ended = Ended::default();
        }
    }

    pub fn follow(&mut self, table: &Arc<Table>, outbox: &mut Outbox) {
        self.edit(table, |entry| {
            // A read may have failed only because the table had changed already.
            (entry.misfit, entry.failure, entry.retry_at) = (None, None, None);
            entry.copy.follow(table, outbox);
        });
    }

    pub fn interrupt(&mut self, table: &Table, outbox: &mut Outbox) {
        self.edit(table, |entry| entry.copy.interrupt(outbox));
    }

    pub fn cancel(&mut self, table: &Table, outbox: &mut Outbox) {
        self.rests.remove(table.id());
        if let Some(entry) = self.entries.remove(table.id()) {
            entry.copy.discard(outbox);
        }
    }

    /// Takes note of a live change, and returns whether its table is being copied.
    pub fn observe(
        &mut self,
        table: &Table,
        head: &Arc<Head>,
        change: &Change,
        outbox: &mut Outbox,
    ) -> bool {
        self.edit(table, |entry| entry.copy.observe(head, change, outbox))
    }

    /// Call it only between two transactions of the stream. `hurried` is the latest [`now`](Self::now)
    /// that someone waits for, and `held` are the tables that may not be read.
    pub fn next_job(
        &mut self,
        offer: &Offer,
        (hurried, held): (Option<u64>, &HashSet<TableName>),
        outbox: &mut Outbox,
    ) -> Option<Job> {
        let entries = &self.entries;
        self.reading.retain(|read, table| {
            entries.get(table).is_some_and(|entry| entry.copy.reads().any(|it| it == *read))
        });
        if self.reading.len() >= MAX_OPEN_READS {
            return None;
        }
        let now = Instant::now();
        self.clock += 1;
        self.entries.iter_mut().find_map(|(table, entry)| {
            let is_resting = entry.rests_until > Some(now) && Some(entry.needed) > hurried;
            let must_wait = entry.retry_at > Some(now) || entry.misfit.is_some();
            if is_resting || must_wait || held.contains(entry.copy.table.name()) {
                return None;
            }
            if entry.copy.saved.is_stale && entry.copy.is_unread() {
                entry.copy.restart(outbox);
            }
            entry.stale.take_if(|_| !entry.copy.saved.is_stale);
            let job = entry.copy.open_read(self.clock, offer)?;
            entry.first_read.get_or_insert(now);
            self.reading.insert(job.read, table.clone());
            Some(job)
        })
    }

    pub fn is_open(&self, read: u64) -> bool {
        let entry = self.reading.get(&read).and_then(|table| self.entries.get(table));
        entry.is_some_and(|entry| entry.copy.reads().any(|it| it == read))
    }

    pub fn on_outcome(&mut self, read: u64, outcome: Outcome, outbox: &mut Outbox) {
        let table = self.reading.get(&read).filter(|_| self.is_open(read));
        let Some(entry) = table.and_then(|table| self.entries.get_mut(table)) else { return };
        match &outcome {
            Outcome::Failed(error, misfit) => {
                let subject = entry.copy.table.subject();
                entry.failure =
                    Some(error.clone().context(format_args!("cannot copy {subject} yet")));
                entry.misfit.clone_from(misfit);
                let wait = retry_pause(entry.is_stuck());
                entry.retry_at = Some(Instant::now() + wait);
            }
            Outcome::Marks(..) => {}
            _ => entry.failure = None,
        }
        entry.copy.on_outcome(read, outcome, outbox);
    }

    /// Whether [`advance`](Self::advance) has something to do at this place.
    pub fn is_due(&self, place: &Place) -> bool {
        let mut entries = self.reading.values().filter_map(|table| self.entries.get(table));
        entries.any(|entry| entry.copy.awaited().is_some_and(|awaited| awaited <= place))
    }

    /// Writes the rows that are true at `place`, until a table has them all. Returns its last read.
    pub fn advance(&mut self, place: &Place, outbox: &mut Outbox) -> Option<u64> {
        let entries = &mut self.entries;
        self.reading.values().find_map(|table| entries.get_mut(table)?.copy.advance(place, outbox))
    }

    /// Ends the copy whose last read that is.
    pub fn end(&mut self, read: u64, outbox: &mut Outbox) {
        let table = self.reading.remove(&read);
        let Some(entry) = table.and_then(|table| self.entries.remove(&table)) else { return };
        let Entry { copy, stale, first_read, .. } = entry;
        let took = first_read.map(|at| at.elapsed()).unwrap_or_default();
        let (table, is_stale) = (copy.table.clone(), copy.saved.is_stale);
        self.ended.add(copy.saved.rows);
        copy.end(outbox);
        self.rests.insert(table.id().to_owned(), Instant::now() + MIN_REST.max(took * REST_FACTOR));
        if is_stale {
            self.mark_stale(&table, outbox);
            self.edit(&table, |entry| entry.needed = stale.unwrap_or(0));
        }
    }

    /// The tables that differ from their schemas, though the binlog up to `place` has no word of it.
    pub fn take_misfits(&mut self, place: &Place) -> Vec<TableName> {
        let misfit = |entry: &mut Entry| {
            entry.misfit.take_if(|at| *at <= *place).map(|_| entry.copy.table.name().clone())
        };
        self.entries.values_mut().filter_map(misfit).collect()
    }

    /// The tables whose reads keep DDL out for as long as they last.
    pub fn read_whole(&self) -> Vec<Arc<Table>> {
        let entries = self.reading.values().filter_map(|table| self.entries.get(table));
        entries.filter(|it| it.copy.is_read_whole()).map(|it| it.copy.table.clone()).collect()
    }

    pub fn now(&self) -> u64 {
        self.clock
    }

    /// Whether every copy that was needed by `then` is done, or needs a person.
    pub fn has_met(&self, then: u64) -> bool {
        self.entries.values().all(|entry| entry.needed > then || entry.is_stuck())
    }

    /// One that may pass by itself is a warning.
    pub fn failures(&self) -> impl Iterator<Item = Problem> {
        self.entries.values().filter_map(|entry| {
            Some(Problem { is_warning: !entry.is_stuck(), ..entry.failure.clone()?.into() })
        })
    }

    pub fn retry_now(&mut self) {
        for entry in self.entries.values_mut().filter(|entry| entry.is_stuck()) {
            (entry.retry_at, entry.failure) = (None, None);
        }
    }

    pub fn set_sizes(&mut self, rows: &HashMap<TableName, u64>) {
        for entry in self.entries.values_mut() {
            entry.estimated_rows = rows.get(entry.copy.table.name()).copied().unwrap_or(0);
        }
    }

    pub fn progress(&self) -> Option<CopyProgress> {
        self.ended.progress(self.entries.values().map(|it| (it.copy.saved.rows, it.estimated_rows)))
    }

    fn insert(&mut self, copy: TableCopy, needed: u64) {
        self.wants_sizes = true;
        let (stale, rests_until, retry_at, first_read, failure, misfit) = Default::default();
        let table = copy.table.id().to_owned();
        let entry = Entry {
            copy,
            needed,
            stale,
            rests_until,
            retry_at,
            first_read,
            estimated_rows: 0,
            failure,
            misfit,
        };
        self.entries.insert(table, entry);
    }

    /// Returns whether the table is being copied.
    fn edit(&mut self, table: &Table, edit: impl FnOnce(&mut Entry)) -> bool {
        self.entries.get_mut(table.id()).map(edit).is_some()
    }
}

impl Entry {
    fn is_stuck(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.kind == ErrorKind::Stop)
    }
}
