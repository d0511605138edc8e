//! Keeps a growing backlog from filling the page cache.
//!
//! Left alone, the kernel gives the log fresh pages until memory is full, and then evicts something
//! for each. Handing old pages back has it reuse the same few, which is much cheaper in a virtual
//! machine, where the first touch of a page faults in the host. The price is that a reader who is
//! further behind than [`CACHED_BYTES`] reads from the disk.

use crate::error::Result;
use crate::log::{Log, SegmentInfo};

const CACHED_BYTES: u64 = 256 * 1024 * 1024;

pub(super) struct PageCache {
    /// Segments before this index are left alone: what is cached of them, a reader has asked for.
    next_index: u64,
}

impl PageCache {
    pub fn new(log: &Log) -> Self {
        Self { next_index: log.indexes().end }
    }

    pub async fn run(&mut self, log: &Log) -> Result<()> {
        for first_index in self.take_old(&log.sealed_segments()) {
            log.uncache(first_index).await?;
        }
        Ok(())
    }

    /// The first index of each segment that has [`CACHED_BYTES`] after it, once.
    fn take_old(&mut self, sealed: &[SegmentInfo]) -> Vec<u64> {
        let (mut old, mut newer_bytes) = (Vec::new(), 0);
        for segment in
            sealed.iter().rev().take_while(|segment| segment.indexes.start >= self.next_index)
        {
            old.extend((newer_bytes >= CACHED_BYTES).then_some(segment.indexes.start));
            newer_bytes += segment.bytes;
        }
        self.next_index = old.first().map_or(self.next_index, |newest| newest + 1);
        old
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_is_dropped_once_when_enough_has_been_written_after_it() {
        let segment =
            |n: u64| SegmentInfo { indexes: 10 * n..10 * n + 10, bytes: CACHED_BYTES / 2 };
        let sealed: Vec<_> = (0..6).map(segment).collect();
        let mut cache = PageCache { next_index: 10 };
        assert!(cache.take_old(&sealed[..3]).is_empty());
        assert_eq!(cache.take_old(&sealed[..4]), [10]);
        assert!(cache.take_old(&sealed[..4]).is_empty());
        assert_eq!(cache.take_old(&sealed), [30, 20]);
    }
}
