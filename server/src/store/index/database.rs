//! RocksDB itself: opening it, making it durable, noting that it has failed, and starting over.

use std::path::Path;

use parking_lot::{Mutex, RwLock};
use rocksdb::{BlockBasedOptions, Cache, DB, LogLevel, Options, ReadOptions, WriteBatch};

use super::{Index, MIB};
use crate::disk::file;
use crate::error::{Error, IoContext, Result};

const COMPLETE_KEY: &[u8] = b"m";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Sound,
    /// RocksDB failed or lacks rows. Nothing is read from it, and spilled rows are dropped.
    Broken,
    /// It has been emptied and is being filled again. Nothing is read from it yet.
    Rebuilding,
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

    /// Reads all of the index, which checks every block's checksum. One that is due to be rebuilt has
    /// nothing to check. Blocks.
    pub fn verify(&self) -> Result<()> {
        if self.health() == Health::Sound { self.with_sound_db(read_through) } else { Ok(()) }
    }

    pub(super) fn with_sound_db<T>(
        &self,
        work: impl FnOnce(&DB) -> Result<T, rocksdb::Error>,
    ) -> Result<T> {
        self.with_db(|health| health == Health::Sound, work)
    }

    pub(super) fn with_db<T>(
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
