//! The index from offsets to log entries, and the schemas: all that is derived and too large for
//! memory. It lives in RocksDB, with the write-ahead log off.
//!
//! New rows wait in a small map and are spilled in bulk, so that neither applying nor a reader that
//! keeps up ever calls RocksDB from the async runtime. A row never changes once written, and replay
//! writes the same rows again, so the index may run ahead of the state but never contradicts it.
//!
//! | Key | Value |
//! |---|---|
//! | `r`, stream number, end offset | [`Row`] |
//! | `c`, begin index, stream number, records through the chunk | [`Chunk`] |
//! | `s`, stream number, id | the schema's definition |
//! | `m` | the index is complete below this log index |
//!
//! Numbers are big-endian. Keying by the *end* makes the row that holds an offset the first one
//! after it.

mod database;
mod prune;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use prost::Message;
use rocksdb::{DB, ReadOptions, WriteBatch};

pub(crate) use self::database::Health;
use crate::error::{Error, Result};
use crate::pb::{Chunk, Row, StoredSchema};
use crate::state::Effect;

const MIB: usize = 1024 * 1024;
/// Counts each pending row with this much for the map's own use.
const ROW_OVERHEAD_BYTES: usize = 128;
const SPILL_BYTES: usize = MIB;

type Key = Vec<u8>;

/// Where a look-up may go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// The latest rows only. Never blocks.
    Memory,
    /// Every row. Blocks.
    Disk,
}

pub(crate) struct Index {
    dir: PathBuf,
    /// Locked for writing only to start over.
    db: RwLock<Option<DB>>,
    health: Mutex<Health>,
    pending: RwLock<Pending>,
}

#[derive(Default)]
struct Pending {
    rows: BTreeMap<Key, PendingRow>,
    bytes: usize,
    /// How many rows have ever been put.
    count: u64,
}

struct PendingRow {
    value: Vec<u8>,
    /// The `count` before it, by which a spill knows the rows that came while it was writing.
    number: u64,
}

impl Index {
    /// Keeps the row that an effect calls for, if any. Never blocks.
    pub fn record(&self, effect: Effect) {
        match effect {
            Effect::Row { stream_number, row } => {
                self.put(key(b'r', &[stream_number, row.end_offset]), row.encode_to_vec());
            }
            Effect::Chunk { stream_number, begin_index, chunk } => {
                let records_through = chunk.records_before + u64::from(chunk.record_count);
                self.put(
                    key(b'c', &[begin_index, stream_number, records_through]),
                    chunk.encode_to_vec(),
                );
            }
            Effect::Schema(StoredSchema { stream_number, schema }) => {
                let schema = schema.unwrap_or_default();
                self.put(schema_key(stream_number, &schema.id), schema.definition.to_vec());
            }
            Effect::Wake { .. } => {}
        }
    }

    fn put(&self, key: Key, value: Vec<u8>) {
        let mut pending = self.pending.write();
        pending.bytes += ROW_OVERHEAD_BYTES + value.len();
        let number = pending.count;
        pending.rows.insert(key, PendingRow { value, number });
        pending.count += 1;
    }

    pub fn needs_spill(&self) -> bool {
        self.pending.read().bytes >= SPILL_BYTES
    }

    /// Moves the pending rows to RocksDB, with each in one place or both throughout. A failure
    /// breaks the index and costs nothing else, since a rebuild makes the rows again. Blocks.
    pub fn spill(&self) {
        let mut batch = WriteBatch::default();
        let spilled_count = {
            let pending = self.pending.read();
            pending.rows.iter().for_each(|(key, row)| batch.put(key, &row.value));
            pending.count
        };
        let _ = self.with_db(|health| health != Health::Broken, |db| db.write_without_wal(batch));
        let mut pending = self.pending.write();
        let rows = std::mem::take(&mut pending.rows).into_iter();
        pending.rows = rows.filter(|(_, row)| row.number >= spilled_count).collect();
        pending.bytes = pending.rows.values().map(|row| ROW_OVERHEAD_BYTES + row.value.len()).sum();
    }

    /// Up to `limit` consecutive rows, from the one that holds `offset`. Empty if there is none.
    pub fn rows(
        &self,
        stream_number: u64,
        offset: u64,
        limit: usize,
        reach: Reach,
    ) -> Result<Vec<Row>> {
        let span = |row: &Row| row.start_offset..row.end_offset;
        self.consecutive(&key(b'r', &[stream_number]), offset, limit, reach, span)
    }

    /// Like [`rows`](Self::rows), for a staged transaction and a record's place in it.
    pub fn chunks(
        &self,
        stream_number: u64,
        begin_index: u64,
        record: u64,
        limit: usize,
        reach: Reach,
    ) -> Result<Vec<Chunk>> {
        let span = |chunk: &Chunk| {
            chunk.records_before..chunk.records_before + u64::from(chunk.record_count)
        };
        self.consecutive(&key(b'c', &[begin_index, stream_number]), record, limit, reach, span)
    }

    fn consecutive<T: Message + Default>(
        &self,
        prefix: &[u8],
        from: u64,
        limit: usize,
        reach: Reach,
        span: impl Fn(&T) -> Range<u64>,
    ) -> Result<Vec<T>> {
        let keys = [prefix, &(from + 1).to_be_bytes()].concat()
            ..[prefix, &u64::MAX.to_be_bytes()].concat();
        let mut found: Vec<T> = Vec::new();
        let take = |found: &mut Vec<T>, value: &[u8]| {
            let next = found.last().map_or(from, |last| span(last).end);
            let item = T::decode(value).ok().filter(|item| span(item).contains(&next));
            item.map(|item| found.push(item)).is_some() && found.len() < limit
        };
        self.pending.read().rows.range(keys.clone()).all(|(_, row)| take(&mut found, &row.value));
        if found.is_empty() && reach == Reach::Disk {
            let mut bounds = ReadOptions::default();
            bounds.set_iterate_upper_bound(keys.end);
            self.with_sound_db(|db| {
                let mut cursor = db.raw_iterator_opt(bounds);
                cursor.seek(keys.start);
                while cursor.value().is_some_and(|value| take(&mut found, value)) {
                    cursor.next();
                }
                cursor.status()
            })?;
        }
        Ok(found)
    }

    /// Blocks.
    pub fn schema(&self, stream_number: u64, id: &str) -> Result<Bytes> {
        let key = schema_key(stream_number, id);
        let pending = self.pending.read().rows.get(&key).map(|row| row.value.clone());
        let definition = match pending {
            None => self.with_sound_db(|db| db.get(key))?,
            found => found,
        };
        definition.map(Bytes::from).ok_or_else(|| Error::Index(format!("schema {id:?} is missing")))
    }
}

fn key(tag: u8, numbers: &[u64]) -> Key {
    let mut key = Vec::with_capacity(1 + size_of_val(numbers));
    key.push(tag);
    numbers.iter().for_each(|number| key.extend(number.to_be_bytes()));
    key
}

fn schema_key(stream_number: u64, id: &str) -> Key {
    [&key(b's', &[stream_number]), id.as_bytes()].concat()
}
