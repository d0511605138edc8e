//! Finds where the log ends after a stop or a crash. Only the last segment is read, so the time
//! does not grow with the backlog.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;

use super::segment::{self, Load, Segment};
use super::watermark::Watermark;
use crate::disk::file;
use crate::error::{Error, IoContext, Result};
use crate::pb::{LogId, Part};

/// What the last segment holds.
pub(super) struct Tail {
    pub segment: Segment,
    /// The log's last entry. Bad frames up to it are damage, and anything after it is torn.
    pub last: Option<LogId>,
    pub is_damaged: bool,
    pub lacks_watermark: bool,
}

/// Reads the last segment without changing it. `known_durable` is an entry that was synced.
pub(super) fn read_tail(
    dir: &Path,
    first_index: u64,
    known_durable: Option<LogId>,
) -> Result<Tail> {
    let segment = Segment::open(dir, first_index)?;
    // After a kill the page cache holds writes that were never synced, and after a failed sync it
    // holds some that never will be. Judge only what is on the disk.
    segment.sync()?;
    segment.uncache()?;

    let (watermark, lacks_watermark) = match Watermark::read(dir) {
        Err(Error::Damaged { .. }) => (None, true),
        read => (read?, false),
    };
    let known_durable = [known_durable, watermark].into_iter().flatten();
    let known_durable = known_durable.max_by_key(|id| id.index);
    let mut durable_end = LogId::next_index(known_durable).max(first_index);
    let (mut frames, mut frames_end) = (Vec::new(), segment::HEADER_BYTES);
    segment.scan(u64::MAX, |head, position| {
        let parts = segment.read_parts(head, position, &Bytes::new(), Load::AllParts);
        durable_end = durable_end.max(head.durable_end);
        frames_end = position + head.frame_bytes();
        frames.push((head.id, parts.iter().all(Part::is_intact)));
    });

    let durable_frames = frames.partition_point(|(id, _)| id.index < durable_end);
    let intact = frames[..durable_frames].iter().filter(|(_, is_intact)| *is_intact).count();
    let is_damaged = (intact as u64) < durable_end - first_index;
    let whole_after = (durable_end..)
        .zip(&frames[durable_frames..])
        .take_while(|(index, (id, is_intact))| id.index == *index && *is_intact)
        .count();
    let end_index = durable_end + whole_after as u64;
    let is_torn = durable_frames + whole_after < frames.len() || frames_end != segment.bytes();
    if is_torn && lacks_watermark {
        let cause =
            "it ends badly, and the file that tells a torn write from lost data is damaged too";
        return Err(Error::damaged(&segment.path, cause));
    }

    let ids = frames.iter().map(|(id, _)| *id).chain(known_durable).chain(segment.previous());
    let last = ids.into_iter().find(|id| id.index + 1 == end_index);
    if last.is_none() && end_index > 0 {
        return Err(Error::damaged(&segment.path, format!("entry {} is lost", end_index - 1)));
    }
    Ok(Tail { segment, last, is_damaged, lacks_watermark })
}

/// Drops the entries after `last`, however far an earlier attempt had got.
pub(super) fn finish_cut(dir: &Path, last: LogId) -> Result<()> {
    file::remove_drafts(dir)?;
    Watermark::open(dir, Some(last))?;
    for first in file::list_numbered(dir, segment::EXTENSION)?.into_iter().rev() {
        if first <= last.index {
            Segment::open_sealed(dir, first..u64::MAX)?.seal(last.index + 1)?;
            break;
        }
        Segment::remove(dir, first)?;
    }
    // Publishing it syncs the directory, and with that the removals.
    Segment::create(dir, last.index + 1, last.term).map(drop)
}

/// The log's files, made consistent.
pub(super) struct Recovered {
    /// The size of each segment, by first index. All are sealed.
    pub segments: BTreeMap<u64, u64>,
    pub last: Option<LogId>,
    /// A segment that lacks entries which were durable.
    pub damaged_segment: Option<u64>,
}

pub(super) fn recover(
    dir: &Path,
    purged: Option<LogId>,
    known_durable: Option<LogId>,
) -> Result<Recovered> {
    file::remove_drafts(dir)?;
    let start_index = LogId::next_index(purged);
    let mut firsts = file::list_numbered(dir, segment::EXTENSION)?;
    if firsts.first().is_none_or(|first| *first > start_index) {
        // If entries belong here their file is lost, and an empty one gives repair a place.
        Segment::create(dir, start_index, purged.map_or(0, |id| id.term))?;
        firsts.insert(0, start_index);
    }

    let known_durable = known_durable.filter(|id| id.index >= start_index);
    let tail = read_tail(dir, firsts[firsts.len() - 1], known_durable)?;
    let last = if LogId::next_index(tail.last) > start_index { tail.last } else { purged };
    tail.segment.seal(LogId::next_index(tail.last))?;

    let end_index = LogId::next_index(last);
    let ends = firsts.iter().skip(1).copied().chain([LogId::next_index(tail.last)]);
    let mut segments = BTreeMap::new();
    for (first, end) in firsts.iter().copied().zip(ends) {
        if end > start_index && first < end_index {
            let path = file::numbered(dir, first, segment::EXTENSION);
            segments.insert(first, path.metadata().or_cannot("measure", &path)?.len());
        } else if first != end_index {
            // The empty segment at the end stays until the writer replaces it: its header may be
            // all that names the last entry.
            Segment::remove(dir, first)?;
        }
    }
    let damaged_segment = Some(tail.segment.first_index).filter(|_| tail.is_damaged);
    Ok(Recovered { segments, last, damaged_segment })
}
