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

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use prost::Message;
use rocksdb::{BlockBasedOptions, Cache, DB, LogLevel, Options, ReadOptions, WriteBatch};

use crate::disk::file;
use crate::error::{Error, IoContext, Result};
use crate::pb::{Chunk, Row, State, StoredSchema};
use crate::state::Effect;

const MIB: usize = 1024 * 1024;
/// Counts each pending row with this much for the map's own use.
const ROW_OVERHEAD_BYTES: usize = 128;
const SPILL_BYTES: usize = MIB;
const COMPLETE_KEY: &[u8] = b"m";

type Key = Vec<u8>;

/// Where a look-up may go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// The latest rows only. Never blocks.
    Memory,
    /// Every row. Blocks.
    Disk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Sound,
    /// RocksDB failed or lacks rows. Nothing is read from it, and spilled rows are dropped.
    Broken,
    /// It has been emptied and is being filled again. Nothing is read from it yet.
    Rebuilding,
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
    /// Opens the index. It is broken unless it has the rows of all entries below `end_index`. Blocks.
    pub fn open(dir: &Path, end_index: u64) -> Self {
        let opened = DB::open(&options(), dir).and_then(|db| Ok((db.get(COMPLETE_KEY)?, db)));
        let (health, db) = match opened {
            Ok((complete, db)) => {
                let is_complete = complete_end(complete) >= end_index;
                (if is_complete { Health::Sound } else { Health::Broken }, Some(db))
            }
            Err(error) => {
                tracing::warn!(%error, "cannot open the index");
                (Health::Broken, None)
            }
        };
        Self {
            dir: dir.to_owned(),
            db: RwLock::new(db),
            health: Mutex::new(health),
            pending: RwLock::default(),
        }
    }

    /// Reads all of a stopped node's index, and changes nothing. It has the rows of all entries below
    /// the index returned. Blocks.
    pub fn inspect(dir: &Path) -> Result<u64> {
        // Opening would create the directory.
        if !dir.is_dir() {
            return Err(Error::Index("it is missing".to_owned()));
        }
        let db = DB::open_for_read_only(&options(), dir, false);
        let complete = db.and_then(|db| read_through(&db).and_then(|()| db.get(COMPLETE_KEY)));
        complete.map(complete_end).map_err(|error| Error::Index(error.to_string()))
    }

    pub fn health(&self) -> Health {
        *self.health.lock()
    }

    /// Empties the index, for the caller to fill and then [`finish_rebuild`](Self::finish_rebuild). Blocks.
    pub fn start_rebuild(&self) -> Result<()> {
        let mut db = self.db.write();
        *self.health.lock() = Health::Broken;
        *db = None;
        Self::destroy(&self.dir)?;
        *db =
            Some(DB::open(&options(), &self.dir).map_err(|error| Error::Index(error.to_string()))?);
        *self.health.lock() = Health::Rebuilding;
        Ok(())
    }

    /// Blocks.
    pub fn finish_rebuild(&self, end_index: u64) -> Result<()> {
        self.persist_as(Health::Rebuilding, end_index)?;
        let mut health = self.health.lock();
        if *health == Health::Rebuilding {
            *health = Health::Sound;
        }
        Ok(())
    }

    pub fn destroy(dir: &Path) -> Result<()> {
        if !dir.exists() {
            return Ok(());
        }
        // Without this file what is left can never open as an index with rows missing.
        file::remove(&dir.join("CURRENT"))?;
        file::sync_parent(&dir.join("CURRENT"))?;
        std::fs::remove_dir_all(dir).or_cannot("remove", dir)
    }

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

    /// Makes every row durable, and notes that those of the entries below `end_index` are among
    /// them. Blocks.
    pub fn persist(&self, end_index: u64) -> Result<()> {
        self.persist_as(Health::Sound, end_index)
    }

    fn persist_as(&self, expected: Health, end_index: u64) -> Result<()> {
        self.spill();
        let mut batch = WriteBatch::default();
        batch.put(COMPLETE_KEY, end_index.to_be_bytes());
        self.with_db(
            |health| health == expected,
            |db| db.write_without_wal(batch).and_then(|()| db.flush()),
        )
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

    /// Drops what neither `state` nor any later one refers to: rows before each stream's start, all
    /// of removed streams, and the chunks of transactions that began before `log_start_index`. Blocks.
    pub fn collect_garbage(&self, state: &State, log_start_index: u64) -> Result<()> {
        let mut starts: Vec<_> =
            state.streams.values().map(|stream| (stream.number, stream.start_offset)).collect();
        starts.sort_unstable();
        starts.push((state.last_stream_number + 1, 0));
        let mut dead = vec![key(b'c', &[0])..key(b'c', &[log_start_index])];
        let mut after_previous = 0;
        for (number, start_offset) in starts {
            dead.push(key(b'r', &[after_previous])..key(b'r', &[number, start_offset + 1]));
            dead.push(key(b's', &[after_previous])..key(b's', &[number]));
            after_previous = number + 1;
        }
        // Every range tombstone slows reads until it is compacted away, so write no idle ones.
        self.with_sound_db(|db| {
            let mut batch = WriteBatch::default();
            let mut cursor = db.raw_iterator();
            for keys in dead.into_iter().filter(|keys| !keys.is_empty()) {
                cursor.seek(&keys.start);
                cursor.status()?;
                if cursor.key().is_some_and(|key| key < &keys.end[..]) {
                    batch.delete_range(keys.start, keys.end);
                }
            }
            db.write_without_wal(batch)
        })
    }

    /// Durably drops the rows of the entries from `end_index` on, which other entries will replace.
    /// `state` is the one before them. Blocks.
    pub fn forget_after(&self, state: &State, end_index: u64) -> Result<()> {
        self.with_sound_db(|db| {
            let mut batch = WriteBatch::default();
            batch.delete_range(key(b'r', &[state.last_stream_number + 1]), key(b's', &[]));
            for stream in state.streams.values() {
                let first = key(b'r', &[stream.number, stream.end_offset + 1]);
                batch.delete_range(first, key(b'r', &[stream.number + 1]));
            }
            let mut cursor = db.raw_iterator();
            cursor.seek(b"c");
            while let Some((key, value)) = cursor.item().filter(|(key, _)| key.starts_with(b"c")) {
                if Chunk::decode(value).is_ok_and(|chunk| chunk.log_index >= end_index) {
                    batch.delete(key);
                }
                cursor.next();
            }
            cursor.status().and_then(|()| db.write_without_wal(batch))
        })?;
        self.persist(end_index)
    }

    /// Reads all of the index, which checks every block's checksum. Blocks.
    pub fn verify(&self) -> Result<()> {
        self.with_sound_db(read_through)
    }

    fn with_sound_db<T>(&self, work: impl FnOnce(&DB) -> Result<T, rocksdb::Error>) -> Result<T> {
        self.with_db(|health| health == Health::Sound, work)
    }

    fn with_db<T>(
        &self,
        is_fit: impl FnOnce(Health) -> bool,
        work: impl FnOnce(&DB) -> Result<T, rocksdb::Error>,
    ) -> Result<T> {
        let db = self.db.read();
        let db = db.as_ref().filter(|_| is_fit(self.health()));
        work(db.ok_or_else(|| Error::Index("it is being rebuilt from the log".to_owned()))?)
            .map_err(|error| {
                tracing::warn!(%error, "the index failed");
                *self.health.lock() = Health::Broken;
                Error::Index(error.to_string())
            })
    }
}

fn complete_end(value: Option<Vec<u8>>) -> u64 {
    value.and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_be_bytes)
}

fn read_through(db: &DB) -> Result<(), rocksdb::Error> {
    let mut uncached = ReadOptions::default();
    uncached.fill_cache(false);
    let mut cursor = db.raw_iterator_opt(uncached);
    cursor.seek_to_first();
    while cursor.valid() {
        cursor.next();
    }
    cursor.status()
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

/// Small buffers: the index takes tens of bytes for each batch.
fn options() -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_lru_cache(8 * MIB));
    table.set_cache_index_and_filter_blocks(true);
    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_block_based_table_factory(&table);
    // A build against a prebuilt RocksDB must write files that a bundled one, with no codecs, reads.
    options.set_compression_type(rocksdb::DBCompressionType::None);
    options.set_write_buffer_size(4 * MIB);
    options.set_target_file_size_base(4 * MIB as u64);
    options.set_max_bytes_for_level_base(16 * MIB as u64);
    options.set_max_open_files(64);
    options.set_manifest_preallocation_size(64 * 1024);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pb::Stream;

    #[test]
    fn forgetting_drops_the_rows_of_later_entries_and_no_others() {
        let dir = tempfile::tempdir().unwrap();
        let index = Index::open(dir.path(), 0);
        for (stream_number, at) in [(1, 0), (1, 1), (2, 0)] {
            let row = Row { start_offset: at, end_offset: at + 1, ..Row::default() };
            index.record(Effect::Row { stream_number, row });
            let (log_index, records_before) = (8 + stream_number + at, at);
            let chunk = Chunk { log_index, records_before, record_count: 1, ..Chunk::default() };
            index.record(Effect::Chunk { stream_number, begin_index: 5, chunk });
        }
        index.spill();
        let stream = Stream { number: 1, end_offset: 1, ..Stream::default() };
        let streams = [("s".to_owned(), stream)].into();
        let state = State { streams, last_stream_number: 1, ..State::default() };
        index.forget_after(&state, 10).unwrap();

        for (stream_number, left) in [(1, 1), (2, 0)] {
            assert_eq!(index.rows(stream_number, 0, 9, Reach::Disk).unwrap().len(), left);
            assert_eq!(index.chunks(stream_number, 5, 0, 9, Reach::Disk).unwrap().len(), left);
        }
    }

    #[test]
    fn rows_that_come_during_a_spill_are_kept() {
        const ROWS: u64 = 20_000;
        let dir = tempfile::tempdir().unwrap();
        let index = Index::open(dir.path(), 0);
        std::thread::scope(|scope| {
            let applying = scope.spawn(|| {
                for offset in 0..ROWS {
                    let row =
                        Row { start_offset: offset, end_offset: offset + 1, ..Row::default() };
                    index.record(Effect::Row { stream_number: 1, row });
                }
            });
            while !applying.is_finished() {
                index.spill();
            }
        });
        index.spill();
        assert!(index.rows(1, 0, 1, Reach::Memory).unwrap().is_empty());
        assert_eq!(index.rows(1, 0, usize::MAX, Reach::Disk).unwrap().len() as u64, ROWS);
    }
}
