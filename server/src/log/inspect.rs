//! Reads all of a stopped node's log, and changes nothing.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::segment::{self, Segment};
use super::watermark::Watermark;
use super::{Entry, Load, meta, recovery};
use crate::disk::file;
use crate::error::{Error, Result};
use crate::pb::{LogId, LogMeta};

pub(crate) struct Inspection {
    pub indexes: Range<u64>,
    pub last: Option<LogId>,
    /// The id of the entry before each segment, as its header gives it.
    pub boundaries: Vec<LogId>,
    /// Files with damage that costs no entry: a segment's header, the watermark, or a copy of the vote.
    pub scratched: Vec<PathBuf>,
}

/// Shows `visit` each entry's file and index, and the entry as found: with its parts unchecked, or
/// `None` if its head is lost. A torn end is left out. `known_durable` is an entry that was synced.
pub(crate) fn inspect(
    dir: &Path,
    known_durable: Option<LogId>,
    mut visit: impl FnMut(&Path, u64, Option<Entry>),
) -> Result<Inspection> {
    let LogMeta { purged, cutting_after, .. } = meta::read(dir)?;
    let start_index = LogId::next_index(purged);
    let firsts = file::list_numbered(dir, segment::EXTENSION)?;
    let Some(tail_first) = firsts.last() else {
        return Err(Error::damaged(dir, "it has no segment files"));
    };
    let (last, lacks_watermark) = match cutting_after {
        Some(last) => (Some(last), false),
        None => recovery::read_tail(dir, *tail_first, known_durable)
            .map(|tail| (tail.last, tail.lacks_watermark))?,
    };
    let last = last.filter(|last| last.index >= start_index).or(purged);
    let end_index = LogId::next_index(last);

    let mut scratched = Vec::from_iter(lacks_watermark.then(|| Watermark::path(dir)));
    if file::lacks_a_copy(&meta::path(dir))? {
        scratched.push(meta::path(dir));
    }
    (start_index..firsts[0].min(end_index)).for_each(|index| visit(dir, index, None));
    let mut boundaries = Vec::new();
    let ends = firsts.iter().skip(1).map(|next| end_index.min(*next)).chain([end_index]);
    let in_log = |(first, end): &(u64, u64)| *end > start_index && *first <= end_index;
    for (first, end) in firsts.iter().copied().zip(ends).filter(in_log) {
        let segment = Segment::open(dir, first)?;
        if segment.previous_term.is_none() {
            scratched.push(segment.path.clone());
        }
        boundaries.extend(segment.previous());
        segment.scan(end, |_, _| ());
        for index in first.max(start_index)..end {
            visit(&segment.path, index, segment.read(index, Load::AllParts));
        }
    }
    Ok(Inspection { indexes: start_index..end_index, last, boundaries, scratched })
}
