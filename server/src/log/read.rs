//! Reading the log: from the tail if possible, and otherwise from disk, with every byte checked.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::segment::{self, Segment};
use super::{Entry, Inner, Load, Log, Shared};
use crate::disk::{blocking, file};
use crate::error::Error;
use crate::pb::{LogId, Part};

/// Bounds on the sealed segments kept open.
const OPEN_SEGMENTS: usize = 32;
const OPEN_SEGMENT_BYTES: usize = 16 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    /// Purged, truncated or not yet appended.
    #[error("log entry {0} is not in the log")]
    Absent(u64),
    #[error("log entry {index} in {} is damaged", path.display())]
    Damaged {
        index: u64,
        path: PathBuf,
        /// The entry with its bad parts, if its head is intact.
        remains: Option<Box<Entry>>,
    },
    #[error(transparent)]
    Failed(#[from] Error),
}

impl Log {
    /// Reads the wanted entries in order, stopping after the one that passes `max_bytes`, or before
    /// one that cannot be read. That is an error only if it is the first.
    pub async fn read(
        &self,
        wanted: impl Iterator<Item = (u64, Load)> + Clone + Send + 'static,
        max_bytes: usize,
    ) -> Result<Vec<Entry>, ReadError> {
        let from_tail = {
            let inner = self.shared.inner.lock();
            let cached = |index, _| inner.cached(index).cloned().ok_or(ReadError::Absent(index));
            collect(wanted.clone(), max_bytes, cached)
        };
        if from_tail.is_ok() {
            return from_tail;
        }
        let shared = self.shared.clone();
        blocking(move || collect(wanted, max_bytes, |index, load| shared.read(index, load))).await
    }

    pub async fn read_one(&self, index: u64, load: Load) -> Result<Entry, ReadError> {
        let mut entries = self.read(std::iter::once((index, load)), 0).await?;
        entries.pop().ok_or(ReadError::Absent(index))
    }

    /// The term of an entry whose head is lost, if the nearest terms known on either side are the same.
    pub async fn inferred_term(&self, index: u64) -> Option<u64> {
        let (shared, anchor) = (self.shared.clone(), self.anchor(index).await?);
        blocking(move || {
            let (start_index, next_first) = {
                let inner = shared.inner.lock();
                (inner.indexes().start, inner.segment_of(index)?.end)
            };
            let before = (start_index..=index).rev().find_map(|index| shared.term_before(index));
            // The first membership is alone in term 0.
            let least = before.unwrap_or(0).max(u64::from(index > 0));
            // A restart begins both a segment and a term, so the header tells what the anchor cannot.
            let by_header = || shared.segment_for(next_first).ok()?.previous_term;
            let is_certain = index == 0
                || anchor.term == least
                || (next_first < u64::MAX && by_header() == Some(least));
            is_certain.then_some(least)
        })
        .await
    }

    /// The id of an entry at or after `index`: the first whose head is intact, or else the last.
    pub async fn anchor(&self, index: u64) -> Option<LogId> {
        let (end_index, last, truncations) = {
            let inner = self.shared.inner.lock();
            if let Some((_, anchor)) =
                inner.anchored.filter(|(from, anchor)| (*from..=anchor.index).contains(&index))
            {
                return Some(anchor);
            }
            (inner.indexes().end, inner.last, inner.truncations)
        };
        let shared = self.shared.clone();
        let search =
            move || (index..end_index).find_map(|index| shared.read(index, Load::NoParts).ok());
        let anchor = blocking(search).await.map(|entry| entry.id).or(last)?;
        let mut inner = self.shared.inner.lock();
        if inner.truncations == truncations {
            inner.anchored = Some((index, anchor));
        }
        Some(anchor)
    }

    /// Reads a segment from the disk, and returns whether any entry is lost, or any part
    /// fails `is_sound`. That is given the entry's index and the part's number too.
    pub async fn find_damage(
        &self,
        indexes: Range<u64>,
        is_sound: impl Fn(u64, u32, &Part) -> bool + Send + 'static,
    ) -> Result<bool, Error> {
        let shared = self.shared.clone();
        blocking(move || {
            let active = Some(shared.inner.lock().active.clone())
                .filter(|active| active.first_index == indexes.start);
            let segment = match active.map_or_else(
                || Segment::open_sealed(&shared.dir, indexes.clone()).map(Arc::new),
                Ok,
            ) {
                Err(error) if error.is_not_found() => return Ok(true),
                opened => opened?,
            };
            segment.uncache()?;
            let is_whole = |index| {
                let entry = segment.read(index, Load::AllParts);
                entry.is_some_and(|entry| {
                    (0..).zip(&entry.parts).all(|(n, part)| is_sound(index, n, part))
                })
            };
            let start_index = shared.inner.lock().indexes().start.max(indexes.start);
            Ok(segment.previous_term.is_none() || !(start_index..indexes.end).all(is_whole))
        })
        .await
    }

    /// Drops a sealed segment from the page cache. One that has been purged needs nothing.
    pub async fn uncache(&self, first_index: u64) -> Result<(), Error> {
        let dir = self.shared.dir.clone();
        match blocking(move || Segment::open(&dir, first_index)?.uncache()).await {
            Err(error) if error.is_not_found() => Ok(()),
            outcome => outcome,
        }
    }

    /// Has [`take_damaged`](Self::take_damaged) report the segment of this entry.
    pub fn report_damage(&self, index: u64) {
        self.shared.inner.lock().report_damage(index);
    }

    /// The first indexes of the segments in which damage was seen since the last call.
    pub fn take_damaged(&self) -> Vec<u64> {
        std::mem::take(&mut self.shared.inner.lock().damaged).into_iter().collect()
    }
}

fn collect(
    wanted: impl Iterator<Item = (u64, Load)>,
    max_bytes: usize,
    read: impl Fn(u64, Load) -> Result<Entry, ReadError>,
) -> Result<Vec<Entry>, ReadError> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for (index, load) in wanted {
        match read(index, load) {
            Ok(entry) => {
                bytes += entry.memory_bytes();
                entries.push(entry);
            }
            Err(error) if entries.is_empty() => return Err(error),
            Err(_) => break,
        }
        if bytes >= max_bytes {
            break;
        }
    }
    Ok(entries)
}

impl Shared {
    fn read(&self, index: u64, load: Load) -> Result<Entry, ReadError> {
        loop {
            let changes = {
                let inner = self.inner.lock();
                if !inner.indexes().contains(&index) {
                    return Err(ReadError::Absent(index));
                }
                if let Some(entry) = inner.cached(index) {
                    return Ok(entry.clone());
                }
                (inner.truncations, inner.edits)
            };
            let found = self.segment_for(index).map(|segment| segment.read(index, load));
            let remains = match found {
                Ok(Some(entry)) if entry.is_intact() => return Ok(entry),
                found => found,
            };
            let mut inner = self.inner.lock();
            if changes != (inner.truncations, inner.edits) {
                // The files changed under the read, so its failure says nothing of the disk.
                continue;
            }
            let remains = match remains {
                Err(error) if !error.is_not_found() => return Err(error.into()),
                remains => remains.ok().flatten().map(Box::new),
            };
            inner.report_damage(index);
            let first_index = inner.segment_of(index).map_or(index, |indexes| indexes.start);
            let path = file::numbered(&self.dir, first_index, segment::EXTENSION);
            return Err(ReadError::Damaged { index, path, remains });
        }
    }

    pub(super) fn term_before(&self, index: u64) -> Option<u64> {
        let purged = self.inner.lock().purged.filter(|id| id.index + 1 == index);
        let before =
            purged.or_else(|| Some(self.read(index.checked_sub(1)?, Load::NoParts).ok()?.id));
        before.map(|id| id.term)
    }

    fn segment_for(&self, index: u64) -> Result<Arc<Segment>, Error> {
        let (indexes, edits) = {
            let mut inner = self.inner.lock();
            if index >= inner.active.first_index {
                return Ok(inner.active.clone());
            }
            let indexes = inner.segment_of(index).unwrap_or(index..index);
            let slot = inner.open.iter().rposition(|open| open.first_index == indexes.start);
            if let Some(segment) = slot.and_then(|slot| inner.open.remove(slot)) {
                inner.open.push_back(segment.clone());
                return Ok(segment);
            }
            (indexes, inner.edits)
        };
        let segment = Arc::new(Segment::open_sealed(&self.dir, indexes)?);
        let mut inner = self.inner.lock();
        if inner.edits == edits {
            let mut bytes: usize = inner.open.iter().map(|open| open.memory_bytes()).sum();
            while inner.open.len() >= OPEN_SEGMENTS || bytes > OPEN_SEGMENT_BYTES {
                bytes -= inner.open.pop_front().map_or(bytes, |closed| closed.memory_bytes());
            }
            inner.open.push_back(segment.clone());
        }
        Ok(segment)
    }
}

impl Inner {
    fn cached(&self, index: u64) -> Option<&Entry> {
        let slot = index.checked_sub(self.tail.front()?.id.index)?;
        self.tail.get(usize::try_from(slot).ok()?)
    }

    fn report_damage(&mut self, index: u64) {
        if let Some(indexes) = self.segment_of(index) {
            self.damaged.insert(indexes.start);
        }
    }
}
