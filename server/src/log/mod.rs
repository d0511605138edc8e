//! The segment store: the Raft log on disk, and with it the only copy of every record.
//!
//! Invariants:
//!
//! - The log holds the entries after `purged`, through `last`, with no gap. An entry can be read
//!   as soon as it is appended.
//! - The newest entries are also in memory, in the *tail*, and one leaves it only once it is
//!   durable. Replication, applying and readers that keep up never touch the disk.
//! - A torn end is cut at start-up. Damage to what was once durable is never cut, or the node would
//!   vote having forgotten what it acknowledged: it stays in place until it is repaired, or
//!   a peer shows that it is not needed.
//! - Memory does not grow with the backlog, beyond a few words for each segment.

mod edit;
mod entry;
mod frame;
mod inspect;
mod meta;
mod read;
mod recovery;
mod segment;
#[cfg(test)]
mod tests;
mod watermark;
mod writer;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(crate) use self::entry::{Entry, Kind, memory_bytes};
#[cfg(feature = "fuzzing")]
pub(crate) use self::frame::fuzz_frame;
pub(crate) use self::inspect::inspect;
pub(crate) use self::read::ReadError;
pub(crate) use self::segment::Load;
use self::segment::Segment;
use self::watermark::Watermark;
use self::writer::{OnDurable, Order, Writer};
use crate::disk::{Disk, file};
use crate::error::{Error, IoContext, Result};
use crate::metrics::LogMeters;
use crate::pb::{LogId, LogMeta, Vote};

/// Durable entries leave the tail when it is larger than this.
const TAIL_BYTES: usize = 32 * 1024 * 1024;
/// An append waits while more than this is not yet durable. It bounds the writer's queue.
const UNSYNCED_BYTES: usize = 32 * 1024 * 1024;

/// A handle on the log.
#[derive(Clone)]
pub(crate) struct Log {
    shared: Arc<Shared>,
    orders: mpsc::Sender<Order>,
}

struct Shared {
    dir: PathBuf,
    segment_bytes: u64,
    disk: Arc<Disk>,
    watermark: Watermark,
    /// Never held across I/O.
    inner: Mutex<Inner>,
    progress: watch::Sender<Progress>,
    busy_since: Mutex<Option<Instant>>,
    meters: LogMeters,
    closing: CancellationToken,
}

struct Inner {
    vote: Option<Vote>,
    purged: Option<LogId>,
    last: Option<LogId>,
    tail: VecDeque<Entry>,
    tail_bytes: usize,
    /// The size of each sealed segment, by first index.
    sealed: BTreeMap<u64, u64>,
    active: Arc<Segment>,
    /// Sealed segments that were read lately, the most recent last.
    open: VecDeque<Arc<Segment>>,
    /// Segments in which damage was seen, by first index.
    damaged: BTreeSet<u64>,
    /// The last index that [`Log::anchor`] searched from, and what it found. A long run of lost
    /// entries is then searched once, and not once for each.
    anchored: Option<(u64, LogId)>,
    to_unlink: Vec<u64>,
    /// Count changes to existing files, for work done outside the lock to notice.
    truncations: u64,
    edits: u64,
}

struct Progress {
    durable_end: u64,
    unsynced_bytes: usize,
    /// Why the writer has stopped.
    stopped: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SegmentInfo {
    pub indexes: Range<u64>,
    pub bytes: u64,
}

impl Log {
    /// Creates an empty log, unless there is one. Blocks.
    pub fn create(dir: &Path) -> Result<()> {
        file::create_dir(dir)?;
        if meta::path(dir).exists() { Ok(()) } else { meta::write(dir, &LogMeta::default()) }
    }

    /// Recovers the log and starts its writer. `known_durable` is an entry that the log is known to
    /// have synced. Blocks.
    pub fn open(
        dir: &Path,
        segment_bytes: u64,
        disk: Arc<Disk>,
        known_durable: Option<LogId>,
    ) -> Result<Self> {
        let mut meta = meta::read(dir)?;
        let cut = meta.cutting_after.take();
        cut.map(|last| recovery::finish_cut(dir, last)).transpose()?;
        if cut.is_some() || file::lacks_a_copy(&meta::path(dir))? {
            meta::write(dir, &meta)?;
        }
        let recovered = recovery::recover(dir, meta.purged, known_durable)?;
        let last = recovered.last;
        let end_index = LogId::next_index(last);
        let watermark = Watermark::open(dir, last)?;
        let active = Arc::new(Segment::create(dir, end_index, last.map_or(0, |id| id.term))?);
        let inner = Inner {
            vote: meta.vote,
            purged: meta.purged,
            last,
            tail: VecDeque::new(),
            tail_bytes: 0,
            sealed: recovered.segments,
            active: active.clone(),
            open: VecDeque::new(),
            damaged: recovered.damaged_segment.into_iter().collect(),
            anchored: None,
            to_unlink: Vec::new(),
            truncations: 0,
            edits: 0,
        };
        let progress = Progress { durable_end: end_index, unsynced_bytes: 0, stopped: None };
        let shared = Arc::new(Shared {
            dir: dir.to_owned(),
            segment_bytes,
            disk,
            watermark,
            inner: Mutex::new(inner),
            progress: watch::Sender::new(progress),
            busy_since: Mutex::new(None),
            meters: LogMeters::default(),
            closing: CancellationToken::new(),
        });
        let (orders, queue) = mpsc::channel();
        let writer = Writer::new(shared.clone(), meta, active, last);
        let thread = std::thread::Builder::new().name("log-writer".to_owned());
        thread.spawn(move || writer.run(&queue)).or_cannot("start the writer for", dir)?;
        Ok(Self { shared, orders })
    }

    pub fn vote(&self) -> Option<Vote> {
        self.shared.inner.lock().vote
    }

    pub fn purged(&self) -> Option<LogId> {
        self.shared.inner.lock().purged
    }

    pub fn last(&self) -> Option<LogId> {
        self.shared.inner.lock().last
    }

    pub fn indexes(&self) -> Range<u64> {
        self.shared.inner.lock().indexes()
    }

    pub fn segment_bytes(&self) -> u64 {
        self.shared.segment_bytes
    }

    pub fn sealed_segments(&self) -> Vec<SegmentInfo> {
        let inner = self.shared.inner.lock();
        let ends = inner.sealed.keys().skip(1).chain([&inner.active.first_index]);
        let info = |((first, bytes), end): ((&u64, &u64), &u64)| SegmentInfo {
            indexes: *first..*end,
            bytes: *bytes,
        };
        inner.sealed.iter().zip(ends).map(info).collect()
    }

    /// The sealed segments, and then what has been written of the active one.
    pub fn segments(&self) -> Vec<SegmentInfo> {
        let active = self.shared.inner.lock().active.clone();
        let mut segments = self.sealed_segments();
        segments.retain(|segment| segment.indexes.start < active.first_index);
        segments.push(SegmentInfo {
            indexes: active.first_index..active.end_index(),
            bytes: active.bytes(),
        });
        segments
    }

    pub fn active_bytes(&self) -> u64 {
        self.shared.inner.lock().active.bytes()
    }

    /// The size of all segment files.
    pub fn bytes(&self) -> u64 {
        let inner = self.shared.inner.lock();
        inner.sealed.values().sum::<u64>() + inner.active.bytes()
    }

    pub fn meters(&self) -> &LogMeters {
        &self.shared.meters
    }

    /// How long the writer has been at its present task.
    pub fn busy_for(&self) -> Duration {
        self.shared.busy_since.lock().map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Makes `entries`, which continue the log, readable at once and durable soon.
    pub async fn append(&self, entries: Vec<Entry>, on_durable: OnDurable) -> Result<()> {
        self.wait_for(|progress| progress.unsynced_bytes <= UNSYNCED_BYTES).await?;
        let bytes: usize = entries.iter().map(Entry::memory_bytes).sum();
        {
            let mut inner = self.shared.inner.lock();
            let end_index = inner.indexes().end;
            if !entries.iter().zip(end_index..).all(|(entry, index)| entry.id.index == index) {
                return Err(Error::Stopped(format!(
                    "an append does not continue the log at {end_index}"
                )));
            }
            inner.last = entries.last().map(|entry| entry.id).or(inner.last);
            inner.tail.extend(entries.iter().cloned());
            inner.tail_bytes += bytes;
        }
        // Nobody waits for this figure to rise.
        self.shared.progress.send_if_modified(|progress| {
            progress.unsynced_bytes += bytes;
            false
        });
        match self.orders.send(Order::Append(entries, on_durable)) {
            Ok(()) => Ok(()),
            Err(_) => Err(self.stopped().await),
        }
    }

    /// Waits until every entry below `end_index` is durable.
    pub async fn wait_durable(&self, end_index: u64) -> Result<()> {
        self.wait_for(|progress| progress.durable_end >= end_index).await
    }

    /// Finishes the writes that are queued, and stops the writer.
    pub async fn close(&self) {
        self.shared.closing.cancel();
        let _ = self.orders.send(Order::Stop);
        self.stopped().await;
    }

    /// Waits until the writer has stopped, and says why it did.
    pub async fn stopped(&self) -> Error {
        loop {
            if let Err(error) = self.wait_for(|_| false).await {
                return error;
            }
        }
    }

    async fn wait_for(&self, condition: impl Fn(&Progress) -> bool) -> Result<()> {
        let mut progress = self.shared.progress.subscribe();
        let seen = progress.wait_for(|progress| progress.stopped.is_some() || condition(progress));
        match seen.await.ok().and_then(|progress| progress.stopped.clone()) {
            Some(cause) => Err(Error::Stopped(cause)),
            None => Ok(()),
        }
    }
}

impl Shared {
    fn note_durable(&self, entries: &[Entry]) {
        let durable_end = LogId::next_index(entries.last().map(|entry| entry.id));
        let bytes: usize = entries.iter().map(Entry::memory_bytes).sum();
        self.inner.lock().evict_while(|entry, tail_bytes| {
            tail_bytes > TAIL_BYTES && entry.id.index < durable_end
        });
        self.progress.send_modify(|progress| {
            progress.durable_end = durable_end;
            progress.unsynced_bytes -= bytes;
        });
    }
}

impl Inner {
    fn indexes(&self) -> Range<u64> {
        LogId::next_index(self.purged)..LogId::next_index(self.last)
    }

    /// The indexes of the segment that holds `index`. The active one's have no end.
    fn segment_of(&self, index: u64) -> Option<Range<u64>> {
        let active_first = self.active.first_index;
        if index >= active_first {
            return Some(active_first..u64::MAX);
        }
        let (first, _) = self.sealed.range(..=index).next_back()?;
        let next = self.sealed.range(index + 1..).next().map(|(next, _)| *next);
        Some(*first..next.unwrap_or(active_first))
    }

    /// Drops entries from the front of the tail. `condition` also gets the tail's size.
    fn evict_while(&mut self, condition: impl Fn(&Entry, usize) -> bool) {
        while let Some(entry) = self.tail.pop_front_if(|entry| condition(entry, self.tail_bytes)) {
            self.tail_bytes -= entry.memory_bytes();
        }
    }
}
