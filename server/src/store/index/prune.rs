//! Drops rows: those that trims have left behind, and those of entries that are given up.

use prost::Message;
use rocksdb::WriteBatch;

use super::{Index, key};
use crate::error::Result;
use crate::pb::{Chunk, State};

impl Index {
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
}
