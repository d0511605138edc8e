//! Questions that the index answers about a stream.

use std::collections::HashSet;
use std::ops::Range;

use super::{Reach, Store};
use crate::error::Result;
use crate::pb::row::Source;
use crate::pb::{Chunk, Row};

/// Rows or chunks fetched at a time.
const PAGE: usize = 256;

/// A committed batch, and where it lies in the log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Located {
    pub first_offset: u64,
    pub time_us: i64,
    pub ends_transaction: bool,
    pub chunk: Chunk,
}

impl Located {
    pub fn offsets(&self) -> Range<u64> {
        self.first_offset..self.first_offset + u64::from(self.chunk.record_count)
    }
}

impl Store {
    /// Consecutive batches from the one that holds `offsets.start`, until they cover `offsets` or
    /// hold `max_bytes`. Empty if the first is not within `reach`.
    pub fn locate(
        &self,
        stream_number: u64,
        offsets: Range<u64>,
        max_bytes: u64,
        reach: Reach,
    ) -> Result<Vec<Located>> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        for row in self.index.rows(stream_number, offsets.start, PAGE, reach)? {
            let chunks = match row.source {
                Some(Source::Chunk(chunk)) => vec![chunk],
                Some(Source::BeginIndex(begin_index)) => {
                    let record = offsets.start.saturating_sub(row.start_offset);
                    self.index.chunks(stream_number, begin_index, record, PAGE, reach)?
                }
                None => Vec::new(),
            };
            let mut is_row_done = false;
            for chunk in chunks {
                let first_offset = row.start_offset + chunk.records_before;
                if first_offset >= offsets.end || bytes >= max_bytes {
                    return Ok(found);
                }
                is_row_done = first_offset + u64::from(chunk.record_count) == row.end_offset;
                found.push(Located {
                    first_offset,
                    time_us: row.time_us,
                    ends_transaction: is_row_done,
                    chunk,
                });
                bytes += u64::from(chunk.stored_bytes);
            }
            if !is_row_done {
                break;
            }
        }
        Ok(found)
    }

    /// The last row within `offsets` that `is_early` holds for. It must hold for the rows up to some
    /// point and for none after, and `offsets` must start on a row. Blocks.
    ///
    /// A row that is missing has been trimmed meanwhile, and so has all before it.
    pub fn last_row_where(
        &self,
        stream_number: u64,
        mut offsets: Range<u64>,
        is_early: impl Fn(&Row) -> bool,
    ) -> Result<Option<Row>> {
        let mut last = None;
        // Most searches end at the first row, so that is tried first.
        let mut probe = offsets.start;
        while !offsets.is_empty() {
            match self.row_at(stream_number, probe)? {
                Some(row) if row.end_offset <= offsets.end && is_early(&row) => {
                    offsets.start = row.end_offset;
                    last = Some(row);
                }
                Some(row) => offsets.end = row.start_offset,
                None => offsets.start = probe + 1,
            }
            probe = offsets.start.midpoint(offsets.end);
        }
        Ok(last)
    }

    /// Blocks.
    pub fn row_at(&self, stream_number: u64, offset: u64) -> Result<Option<Row>> {
        Ok(self.index.rows(stream_number, offset, 1, Reach::Disk)?.pop())
    }

    /// No retained or staged payload is in an entry before this index, now or later. Blocks.
    pub fn pin_index(&self) -> Result<u64> {
        let holdings = self.holdings();
        let mut pin_index = holdings.first_staged_index;
        for (stream_number, offsets) in holdings.retained {
            // A node that is catching up lacks the rows that it will learn were trimmed.
            let first_row = self.row_at(stream_number, offsets.start)?;
            pin_index = pin_index.min(first_row.map_or(0, |row| row.pin_index));
        }
        Ok(pin_index)
    }

    /// The retained or staged batches in the log entries `indexes`, or `None` if that cannot be
    /// told yet. Any other payload there is dead for good. Blocks.
    pub fn live_parts(&self, indexes: &Range<u64>) -> Result<Option<LiveParts>> {
        let holdings = self.holdings();
        if holdings.applied_end < indexes.end {
            return Ok(None);
        }
        let mut live = LiveParts::default();
        let mut staged = holdings.staged;
        for (stream_number, offsets) in holdings.retained {
            let before = self.last_row_where(stream_number, offsets.clone(), |row| {
                row.commit_index < indexes.start
            })?;
            let mut offset = before.map_or(offsets.start, |row| row.end_offset);
            while offset < offsets.end {
                let rows = self.index.rows(stream_number, offset, PAGE, Reach::Disk)?;
                let Some(last) = rows.last() else { return Ok(None) };
                offset = if last.pin_index < indexes.end { last.end_offset } else { offsets.end };
                for row in rows {
                    match row.source {
                        Some(Source::Chunk(chunk)) => live.add(&chunk, indexes),
                        Some(Source::BeginIndex(begin_index)) => {
                            staged.push((
                                stream_number,
                                begin_index,
                                row.end_offset - row.start_offset,
                            ));
                        }
                        None => {}
                    }
                }
            }
        }
        for (stream_number, begin_index, records) in staged {
            let mut record = 0;
            while record < records && begin_index < indexes.end {
                let chunks =
                    self.index.chunks(stream_number, begin_index, record, PAGE, Reach::Disk)?;
                let Some(last) = chunks.last() else { return Ok(None) };
                let through_last = last.records_before + u64::from(last.record_count);
                record = if last.log_index < indexes.end { through_last } else { records };
                chunks.iter().for_each(|chunk| live.add(chunk, indexes));
            }
        }
        Ok(Some(live))
    }

    fn holdings(&self) -> Holdings {
        let machine = self.machine();
        let applied_end = machine.end_index();
        let first_staged_index =
            machine.state.transactions.keys().next().copied().unwrap_or(applied_end);
        let mut holdings =
            Holdings { applied_end, first_staged_index, retained: Vec::new(), staged: Vec::new() };
        for stream in machine.state.streams.values() {
            if stream.start_offset < stream.end_offset {
                holdings.retained.push((stream.number, stream.start_offset..stream.end_offset));
            }
            let staged = stream
                .staged
                .iter()
                .map(|(begin_index, staged)| (stream.number, *begin_index, staged.records));
            holdings.staged.extend(staged);
        }
        holdings
    }
}

/// What the state holds payloads for, at one moment.
struct Holdings {
    applied_end: u64,
    /// Where the oldest open transaction began, or `applied_end`.
    first_staged_index: u64,
    /// Stream number and offsets.
    retained: Vec<(u64, Range<u64>)>,
    /// Stream number, begin index and record count.
    staged: Vec<(u64, u64, u64)>,
}

#[derive(Default)]
pub(crate) struct LiveParts {
    parts: HashSet<(u64, u32)>,
    pub bytes: u64,
}

impl LiveParts {
    fn add(&mut self, chunk: &Chunk, indexes: &Range<u64>) {
        if indexes.contains(&chunk.log_index) && self.parts.insert((chunk.log_index, chunk.part)) {
            self.bytes += u64::from(chunk.stored_bytes);
        }
    }

    pub fn contains(&self, log_index: u64, part: u32) -> bool {
        self.parts.contains(&(log_index, part))
    }
}
