//! The copy of one table. It does no I/O.
//!
//! With a key, at every place in the stream a sink's rows are a subset of the table's, and each row
//! that it lacks is beyond the cursor.

use std::collections::VecDeque;
use std::sync::Arc;

use prost::Message;
use tokio_util::sync::CancellationToken;

use super::keyed::{Chunk, ChunkRead};
use super::keyless::{Missed, WholeRead};
use super::worker::{Job, Offer, Outcome, Part};
use crate::Table;
use crate::mysql::source::log::Head;
use crate::mysql::source::position::Place;
use crate::source::outbox::{Outbox, change};
use crate::v1::{Change, Operation, Row};

pub(super) const STATE_PREFIX: &str = "copy/";
const MAX_OPEN_CHUNKS: usize = 3;
const FIRST_CHUNK_ROWS: u64 = 1000;
/// After this many snapshots of no use, a table with no key is locked for the moment of the next.
const MAX_UNLOCKED_TRIES: u32 = 8;

/// In the state, under the table's id.
#[derive(Message)]
pub(super) struct Saved {
    #[prost(string, repeated, tag = "1")]
    pub only_for: Vec<String>,
    /// Where the next chunk begins.
    #[prost(message, optional, tag = "2")]
    cursor: Option<Row>,
    #[prost(uint64, tag = "3")]
    pub rows: u64,
    /// Since COPY_BEGIN the table has changed in a way that the binlog does not show.
    #[prost(bool, tag = "4")]
    pub is_stale: bool,
}

pub(super) struct TableCopy {
    pub table: Arc<Table>,
    pub saved: Saved,
    /// Each starts where the one before it ends.
    chunks: VecDeque<ChunkRead>,
    whole: Option<WholeRead>,
    row_bytes: Option<u64>,
    tries: u32,
}

impl TableCopy {
    pub fn resume(table: Arc<Table>, saved: Saved) -> Self {
        Self { table, saved, chunks: VecDeque::new(), whole: None, row_bytes: None, tries: 0 }
    }

    pub fn begin(table: Arc<Table>, only_for: Vec<String>, outbox: &mut Outbox) -> Self {
        let mut copy = Self::resume(table, Saved { only_for, ..Saved::default() });
        copy.restart(outbox);
        copy
    }

    /// Gives up the open reads. Rows of a table with no key mean nothing without their snapshot.
    pub fn interrupt(&mut self, outbox: &mut Outbox) {
        (self.chunks, self.whole) = Default::default();
        if !self.table.has_key() && self.saved.rows > 0 {
            self.restart(outbox);
        }
    }

    /// Goes on under a schema that has the same rows.
    pub fn follow(&mut self, table: &Arc<Table>, outbox: &mut Outbox) {
        let order = |table: &Table| -> Vec<_> {
            let key = table.key().map(|at| &table.columns()[at]);
            key.map(|column| (column.id, column.r#type.clone(), column.key_prefix_length)).collect()
        };
        let old = std::mem::replace(&mut self.table, table.clone());
        match order(&old) == order(table) {
            true => self.interrupt(outbox),
            false => self.restart(outbox),
        }
    }

    pub fn mark_stale(&mut self, outbox: &mut Outbox) {
        if !std::mem::replace(&mut self.saved.is_stale, true) {
            self.save(outbox);
        }
    }

    /// Removes it from the state.
    pub fn discard(self, outbox: &mut Outbox) {
        outbox.edits.push((self.state_key(), None));
    }

    /// Takes note of a live change of the table.
    pub fn observe(&mut self, head: &Arc<Head>, change: &Change, outbox: &mut Outbox) {
        // A later change might be of a row that the sinks do not have.
        if let Some(read) = self.whole.as_mut().filter(|_| !self.saved.is_stale) {
            let missed = read.observe(head, change);
            self.defer(missed, outbox);
        } else if !self.chunks.iter_mut().all(|read| read.observe(&self.table, change)) {
            // A smaller chunk is read sooner.
            self.row_bytes = self.row_bytes.map(|bytes| bytes.saturating_mul(2));
            self.interrupt(outbox);
        }
    }

    /// Whether nothing has been read, or is being read.
    pub fn is_unread(&self) -> bool {
        self.saved.rows == 0 && self.saved.cursor.is_none() && self.reads().next().is_none()
    }

    /// The number of each open read.
    pub fn reads(&self) -> impl Iterator<Item = u64> {
        self.chunks.iter().map(|read| read.number).chain(self.whole.as_ref().map(|it| it.number))
    }

    pub fn is_read_whole(&self) -> bool {
        self.whole.is_some()
    }

    /// Opens the next read, if one can start now.
    pub fn open_read(&mut self, number: u64, offer: &Offer) -> Option<Job> {
        let cancelled = CancellationToken::new();
        let part = if self.table.has_key() {
            let cursor = match self.chunks.back() {
                None => self.saved.cursor.clone(),
                Some(_) if self.chunks.len() >= MAX_OPEN_CHUNKS => return None,
                Some(last) => Some(last.chunk()?.cursor.clone()?),
            };
            let fitting = self.row_bytes.map_or(FIRST_CHUNK_ROWS, |bytes| offer.max_bytes / bytes);
            self.chunks.push_back(ChunkRead::new(number, cancelled.clone().drop_guard()));
            Part::After { cursor, limit: fitting.min(offer.max_rows).max(1) }
        } else if self.whole.is_none() {
            self.whole = Some(WholeRead::new(number, cancelled.clone().drop_guard()));
            // An unlocked try comes between two locked ones, for a user that may not lock.
            Part::Whole { locks: self.tries >= MAX_UNLOCKED_TRIES && self.tries.is_multiple_of(2) }
        } else {
            return None;
        };
        Some(Job {
            read: number,
            table: self.table.clone(),
            part,
            seen: Default::default(),
            cancelled,
        })
    }

    /// The read must be open.
    pub fn on_outcome(&mut self, number: u64, outcome: Outcome, outbox: &mut Outbox) {
        match (outcome, &mut self.whole) {
            (Outcome::Chunk(chunk), _) => {
                let row_bytes = chunk.bytes.checked_div(chunk.rows.len() as u64);
                self.row_bytes = row_bytes.map(|bytes| bytes.max(1)).or(self.row_bytes);
                if let Some(read) = self.chunks.iter_mut().find(|read| read.number == number) {
                    read.fill(chunk);
                }
            }
            (Outcome::Marks(marks, hold), Some(read)) => {
                read.hold = Some(hold);
                let missed = read.mark(*marks);
                self.defer(missed, outbox);
            }
            (Outcome::Rows(rows, hold), Some(read)) => {
                read.rows.extend(rows);
                (read.is_done, read.hold) = (hold.is_none(), hold);
            }
            _ => {
                self.tries += u32::from(self.tries >= MAX_UNLOCKED_TRIES);
                self.interrupt(outbox);
            }
        }
    }

    /// The next place at which [`advance`](Self::advance) has something to do.
    pub fn awaited(&self) -> Option<&Place> {
        match &self.whole {
            Some(read) => read.end().filter(|_| read.hold.is_some() || read.is_done),
            None => self.chunks.front()?.chunk().map(|chunk| &chunk.end),
        }
    }

    /// Writes the rows that are true at `place`, which is between two transactions. Returns the number
    /// of the last read once it has them all, and then [`end`](Self::end) is due.
    pub fn advance(&mut self, place: &Place, outbox: &mut Outbox) -> Option<u64> {
        while self.awaited()? <= place {
            if let Some(read) = &mut self.whole {
                read.hold = None;
                let (rows, last) =
                    (std::mem::take(&mut read.rows), read.is_done.then_some(read.number));
                self.write(rows, outbox);
                return last;
            }
            let read = self.chunks.pop_front()?;
            let number = read.number;
            let Chunk { rows, cursor, .. } = read.close(&self.table)?;
            let is_last = cursor.is_none();
            self.saved.cursor = cursor.or(self.saved.cursor.take());
            self.write(rows, outbox);
            if is_last {
                return Some(number);
            }
        }
        None
    }

    pub fn end(self, outbox: &mut Outbox) {
        outbox.push(&self.table, change(Operation::CopyEnd, &self.saved.only_for));
        self.discard(outbox);
    }

    pub fn restart(&mut self, outbox: &mut Outbox) {
        (self.chunks, self.whole) = Default::default();
        self.saved =
            Saved { only_for: std::mem::take(&mut self.saved.only_for), ..Saved::default() };
        outbox.push(&self.table, change(Operation::CopyBegin, &self.saved.only_for));
        self.save(outbox);
    }

    fn defer(&mut self, missed: Missed, outbox: &mut Outbox) {
        let Some((missed, read)) = missed.zip(self.whole.as_ref()) else {
            self.tries += 1;
            return self.interrupt(outbox);
        };
        let only_for = &self.saved.only_for;
        for Change { before, after, .. } in missed {
            let retracted = change(Operation::RetractedRow, only_for);
            let gone = before.map(|row| Change { before: Some(row), ..retracted });
            let changes = gone.into_iter().chain(after.map(|row| copied(row, only_for)));
            outbox.deferred.extend(changes.map(|it| (read.number, self.table.clone(), it)));
        }
    }

    fn write(&mut self, rows: Vec<Row>, outbox: &mut Outbox) {
        self.saved.rows += rows.len() as u64;
        for row in rows {
            outbox.push(&self.table, copied(row, &self.saved.only_for));
        }
        self.save(outbox);
    }

    fn save(&self, outbox: &mut Outbox) {
        outbox.edits.push((self.state_key(), Some(self.saved.encode_to_vec().into())));
    }

    fn state_key(&self) -> String {
        format!("{STATE_PREFIX}{}", self.table.id())
    }
}

fn copied(row: Row, only_for: &[String]) -> Change {
    Change { after: Some(row), ..change(Operation::CopiedRow, only_for) }
}
