//! The embedded store: RocksDB in a directory, with memory that does not grow with the data.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DB, DBCompressionType, DBRawIterator, LogLevel,
    Options, ReadOptions, SliceTransform, WriteBatch, WriteOptions,
};

use super::keys;
use super::store::{Batch, Cursor, Durability, Edit, Keys, Pair, Store};
use crate::{Error, Result, disk};

const MIB: usize = 1024 * 1024;
/// Tests get the least that RocksDB takes, so that they read from files too.
const WRITE_BUFFER_BYTES: usize = if cfg!(test) { 64 * 1024 } else { 32 * MIB };
/// How long the sink's previous run may take to let go of the directory.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Rocks {
    /// Only `drop` takes it.
    db: Option<DB>,
    path: PathBuf,
}

impl Rocks {
    pub fn open(path: &Path) -> Result<Self> {
        // It holds the source's rows, so it is for its owner alone.
        let parent = path.parent().map_or(Ok(()), fs::create_dir_all);
        let made =
            parent.and_then(|()| fs::DirBuilder::new().recursive(true).mode(0o700).create(path));
        made.map_err(|error| unusable(path, &error))?;
        let db = once_unlocked(path, || DB::open(&options(), path))?;
        Ok(Self { db: Some(db), path: path.to_owned() })
    }

    /// Whether a store could be made there. It leaves nothing behind.
    pub fn check(path: &Path) -> Result<()> {
        disk::probe(path).map_err(|error| unusable(path, &error))
    }

    pub fn destroy(path: &Path) -> Result<()> {
        if !path.is_dir() {
            return Ok(());
        }
        once_unlocked(path, || DB::destroy(&options(), path))
    }

    fn db(&self) -> &DB {
        self.db.as_ref().expect("it is open until it is dropped")
    }

    fn cursor(&self, keys: Keys) -> RocksCursor<'_> {
        let mut options = ReadOptions::default();
        options.set_total_order_seek(true);
        // RocksDB does not say what it makes of bounds in the wrong order.
        options.set_iterate_upper_bound(keys.end.max(keys.start.clone()));
        options.set_iterate_lower_bound(keys.start);
        RocksCursor { iterator: self.db().raw_iterator_opt(options), path: &self.path }
    }
}

impl Drop for Rocks {
    /// Closing waits for a flush, and the last handle may be dropped on the async runtime.
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let db = self.db.take();
            runtime.spawn_blocking(move || drop(db));
        }
    }
}

impl Store for Rocks {
    fn scan(&self, keys: Keys) -> Box<dyn Cursor + '_> {
        let mut cursor = self.cursor(keys);
        cursor.iterator.seek_to_first();
        Box::new(cursor)
    }

    fn version(&self, key: &[u8]) -> Result<Option<Pair>> {
        let mut options = ReadOptions::default();
        options.set_prefix_same_as_start(true);
        options.set_iterate_upper_bound(keys::under(row_of(key)).end);
        let mut cursor =
            RocksCursor { iterator: self.db().raw_iterator_opt(options), path: &self.path };
        cursor.seek(key);
        cursor.pair()
    }

    fn last(&self, keys: Keys) -> Result<Option<Pair>> {
        let mut cursor = self.cursor(keys);
        cursor.iterator.seek_to_last();
        cursor.pair()
    }

    fn write(&self, batch: &Batch, durability: Durability) -> Result<()> {
        let mut edits = WriteBatch::with_capacity_bytes(batch.bytes() + batch.bytes() / 8);
        for (edit, first, second) in batch.edits() {
            match edit {
                Edit::Put => edits.put(first, second),
                Edit::Delete => edits.delete(first),
                Edit::Clear => edits.delete_range(first, second),
            }
        }
        let mut options = WriteOptions::default();
        options.set_sync(durability == Durability::Synced);
        self.db().write_opt(edits, &options).map_err(|error| failed(&self.path, &error))
    }
}

struct RocksCursor<'a> {
    iterator: DBRawIterator<'a>,
    path: &'a Path,
}

impl RocksCursor<'_> {
    fn pair(&self) -> Result<Option<Pair>> {
        Ok(self.entry()?.map(|(key, value)| (key.to_vec(), value.to_vec())))
    }
}

impl Cursor for RocksCursor<'_> {
    fn entry(&self) -> Result<Option<(&[u8], &[u8])>> {
        match self.iterator.item() {
            None => self.iterator.status().map(|()| None).map_err(|it| failed(self.path, &it)),
            entry => Ok(entry),
        }
    }

    fn next(&mut self) {
        self.iterator.next();
    }

    fn seek(&mut self, key: &[u8]) {
        self.iterator.seek(key);
    }
}

fn row_of(version: &[u8]) -> &[u8] {
    keys::split_version(version).0
}

fn options() -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_size(16 * 1024);
    // The files' own indexes are in the cache too, in small parts, so it is all that reads take.
    table.set_block_cache(&Cache::new_lru_cache(32 * MIB));
    table.set_cache_index_and_filter_blocks(true);
    table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    table.set_partition_filters(true);
    // With no filter of rows, a lookup would read a block of every recent file.
    table.set_bloom_filter(10.0, false);
    table.set_whole_key_filtering(false);
    let mut options = Options::default();
    // Files carry the name, so another function needs another.
    options.set_prefix_extractor(SliceTransform::create(
        "forebay.row",
        row_of,
        Some(keys::is_version),
    ));
    // The last level has most rows, and its filters would outgrow the cache.
    options.set_optimize_filters_for_hits(true);
    options.create_if_missing(true);
    options.set_block_based_table_factory(&table);
    // A build against a prebuilt RocksDB must write files that a bundled one, with no codecs, reads.
    options.set_compression_type(DBCompressionType::None);
    options.set_write_buffer_size(WRITE_BUFFER_BYTES);
    options.set_max_write_buffer_number(2);
    // Salted keys make each flush overlap every file, so flushes are merged down several at a time.
    options.set_level_zero_file_num_compaction_trigger(8);
    options.set_max_bytes_for_level_base(256 * MIB as u64);
    // Writing back as it goes keeps a whole file from holding up a sync, this store's or a node's.
    options.set_bytes_per_sync(MIB as u64);
    options.set_max_open_files(256);
    options.set_manifest_preallocation_size(64 * 1024);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options
}

fn once_unlocked<T>(path: &Path, attempt: impl Fn() -> Result<T, rocksdb::Error>) -> Result<T> {
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match attempt() {
            // RocksDB has no error kind for it.
            Err(error)
                if ["lock hold", "While lock"].iter().any(|it| error.as_ref().contains(it)) =>
            {
                if Instant::now() >= deadline {
                    return Err(Error::transient(format!(
                        "the mirror's store {path:?} is still open in the process that last ran it"
                    )));
                }
                std::thread::sleep(Duration::from_millis(20));
            }
            outcome => return outcome.map_err(|error| failed(path, &error)),
        }
    }
}

fn failed(path: &Path, error: &rocksdb::Error) -> Error {
    match error.kind() {
        rocksdb::ErrorKind::Corruption => Error::stop(format!(
            "the mirror's store {path:?} is damaged ({error}); remove that directory, and the \
             mirror rebuilds itself"
        )),
        _ => Error::transient(format!("the mirror's store {path:?} failed: {error}")),
    }
}

fn unusable(path: &Path, error: &io::Error) -> Error {
    Error::stop(format!(
        "cannot write to {path:?} where the task runs: {error}; name a directory that Forebay may \
         write to"
    ))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use rocksdb::perf::{PerfContext, PerfMetric, PerfStatsLevel, set_perf_stats};

    use super::*;

    #[test]
    fn a_lookup_reads_no_recent_file_that_lacks_the_row() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("mirrors/id");
        let key = |row: u16, offset| keys::version(keys::row(0, &row.to_be_bytes()), offset);
        let store = Rocks::open(&path).unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o700);
        for file in 0..4 {
            let mut batch = Batch::default();
            (file..400).step_by(4).for_each(|row| batch.put(&key(row, 1), b"row"));
            store.write(&batch, Durability::Buffered).unwrap();
            store.db().flush().unwrap();
        }
        drop(store);

        let (store, mut counts) = (Rocks::open(&path).unwrap(), PerfContext::default());
        set_perf_stats(PerfStatsLevel::EnableCount);
        counts.reset();
        for row in 0..400 {
            assert_eq!(store.version(&key(row, 9)).unwrap(), Some((key(row, 1), b"row".into())));
            assert_eq!(store.version(&key(row, 0)).unwrap(), None);
        }
        // Three files lack each row, of which the oldest may have no filter.
        let skipped = counts.metric(PerfMetric::BloomSstMissCount);
        assert!(skipped > 2 * 400 * 2, "{skipped}");
    }
}
