//! The one thread that changes the log's files. It takes its orders in order, and writes all the
//! entries that are waiting with one vectored write and one `fdatasync`.
//!
//! A failed write or sync is never tried again, since the kernel may have dropped the pages and
//! would then report success. The thread stops, and so does the node.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use tokio::sync::oneshot;

use super::entry::Entry;
use super::segment::{HEADER_BYTES, Segment};
use super::{Shared, frame, meta};
use crate::disk::file::{self, Draft};
use crate::error::{Error, IoContext, Result};
use crate::pb::{LogId, LogMeta, Vote};
use crate::planted::{self, Bug};

/// Space is claimed this far ahead, so that a full disk is met before a write and not inside one.
const CLAIM_BYTES: u64 = 4 * 1024 * 1024;
/// What a vote or a segment's header may take on disk.
const SMALL_FILE_BYTES: u64 = 64 * 1024;
const FULL_DISK_POLL: Duration = Duration::from_millis(100);
const WATERMARK_SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// Told whether the entries are durable. Callbacks run in the order of their appends.
pub(crate) type OnDurable = Box<dyn FnOnce(Result<(), String>) + Send>;

pub(super) enum Order {
    Append(Vec<Entry>, OnDurable),
    Edit(Edit, oneshot::Sender<()>),
    Stop,
}

pub(super) enum Edit {
    SaveVote(Vote),
    /// Drop everything after this entry.
    Truncate(Option<LogId>),
    /// Drop this entry and everything before it.
    Purge(LogId),
    /// End the log in this entry, without writing it or any before it.
    Skip(LogId),
    /// Seal the active segment, if it has entries.
    Roll,
    /// Put a rewritten segment in place, unless the log was truncated since the count given.
    Replace {
        segment: Segment,
        draft: Draft,
        truncations: u64,
    },
}

pub(super) struct Writer {
    shared: Arc<Shared>,
    meta: LogMeta,
    active: Arc<Segment>,
    /// How much of the active file has its space claimed.
    claimed_bytes: u64,
    durable: Option<LogId>,
    /// When the watermark first changed since it was synced.
    watermark_dirty_since: Option<Instant>,
}

impl Writer {
    pub fn new(
        shared: Arc<Shared>,
        meta: LogMeta,
        active: Arc<Segment>,
        durable: Option<LogId>,
    ) -> Self {
        Self { shared, meta, active, claimed_bytes: 0, durable, watermark_dirty_since: None }
    }

    pub fn run(mut self, orders: &Receiver<Order>) {
        let outcome = self.serve(orders).and_then(|()| self.shared.watermark.sync());
        let cause = match outcome {
            Ok(()) => "the log is closed".to_owned(),
            Err(error) => error.to_string(),
        };
        self.shared.progress.send_modify(|progress| progress.stopped = Some(cause));
    }

    fn serve(&mut self, orders: &Receiver<Order>) -> Result<()> {
        let mut held = None;
        loop {
            let order =
                held.take().map_or_else(|| orders.recv_timeout(WATERMARK_SYNC_INTERVAL), Ok);
            *self.shared.busy_since.lock() = Some(Instant::now());
            match order {
                Ok(Order::Append(entries, on_durable)) => {
                    held = self.write_group(entries, on_durable, orders)?;
                }
                Ok(Order::Edit(edit, done)) => {
                    self.edit(edit)?;
                    let _ = done.send(());
                }
                Ok(Order::Stop) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if self
                .watermark_dirty_since
                .take_if(|at| at.elapsed() >= WATERMARK_SYNC_INTERVAL)
                .is_some()
            {
                self.shared.watermark.sync()?;
            }
            *self.shared.busy_since.lock() = None;
        }
    }

    /// Writes `entries` and the appends queued behind them. Returns an order that it took and that
    /// is not an append.
    fn write_group(
        &mut self,
        mut entries: Vec<Entry>,
        on_durable: OnDurable,
        orders: &Receiver<Order>,
    ) -> Result<Option<Order>> {
        let frame_bytes = |entries: &[Entry]| entries.iter().map(frame::frame_bytes).sum::<u64>();
        let mut bytes = frame_bytes(&entries);
        let mut callbacks = vec![on_durable];
        let mut held = None;
        while held.is_none() && self.active.bytes() + bytes < self.shared.segment_bytes {
            match orders.try_recv() {
                Ok(Order::Append(more, on_durable)) => {
                    bytes += frame_bytes(&more);
                    entries.extend(more);
                    callbacks.push(on_durable);
                }
                Ok(other) => held = Some(other),
                Err(_) => break,
            }
        }
        let outcome = self.write(&entries, bytes);
        let told = outcome.as_ref().copied().map_err(Error::to_string);
        callbacks.into_iter().for_each(|on_durable| on_durable(told.clone()));
        outcome?;
        if self.active.bytes() >= self.shared.segment_bytes {
            self.roll()?;
        }
        Ok(held)
    }

    fn write(&mut self, entries: &[Entry], bytes: u64) -> Result<()> {
        let Some(last) = entries.last() else { return Ok(()) };
        self.claim(bytes)?;
        self.active.append(entries, LogId::next_index(self.durable))?;
        if planted::is_on(Bug::NoFsync) {
            self.durable = Some(last.id);
        } else {
            let began = Instant::now();
            self.active.sync()?;
            self.shared.meters.sync_time.observe(began.elapsed());
            self.set_durable(Some(last.id))?;
        }
        self.shared.note_durable(entries);
        let parts = entries.iter().flat_map(|entry| &entry.parts);
        let payload_bytes = parts.map(|part| part.data.len() as u64).sum();
        self.shared.meters.payload_bytes.inc_by(payload_bytes);
        self.shared.meters.overhead_bytes.inc_by(bytes.saturating_sub(payload_bytes));
        Ok(())
    }

    fn set_durable(&mut self, durable: Option<LogId>) -> Result<()> {
        self.durable = durable;
        self.watermark_dirty_since.get_or_insert_with(Instant::now);
        self.shared.watermark.set(durable)
    }

    /// Has the file system promise the space for `bytes` more.
    fn claim(&mut self, bytes: u64) -> Result<()> {
        let end = self.active.bytes();
        while end + bytes > self.claimed_bytes {
            let plenty = self.shared.disk.free_bytes() > self.shared.disk.reserve_bytes();
            let ahead =
                if plenty { CLAIM_BYTES.min(self.shared.segment_bytes) } else { SMALL_FILE_BYTES };
            self.wait_for_room(bytes + ahead)?;
            match fallocate(&self.active.file, FallocateFlags::KEEP_SIZE, end, bytes + ahead) {
                Ok(()) | Err(Errno::OPNOTSUPP) => self.claimed_bytes = end + bytes + ahead,
                Err(Errno::NOSPC | Errno::INTR) => self.pause()?,
                Err(errno) => return Err(errno).or_cannot("grow", &self.active.path),
            }
        }
        Ok(())
    }

    /// With the reserve and the ballast gone, the node falls behind until there is space again.
    fn wait_for_room(&self, bytes: u64) -> Result<()> {
        if !self.shared.disk.make_room(bytes)? {
            tracing::error!(bytes, "the disk is full: the log waits until space is freed");
            while !self.shared.disk.make_room(bytes)? {
                self.pause()?;
            }
        }
        Ok(())
    }

    fn pause(&self) -> Result<()> {
        if self.shared.closing.is_cancelled() {
            return Err(Errno::NOSPC).or_cannot("write", &self.active.path);
        }
        std::thread::sleep(FULL_DISK_POLL);
        Ok(())
    }

    fn edit(&mut self, edit: Edit) -> Result<()> {
        match edit {
            Edit::SaveVote(vote) => {
                self.meta.vote = Some(vote);
                self.save_meta()
            }
            Edit::Truncate(last) => self.truncate(last),
            Edit::Purge(through) => self.purge(through),
            Edit::Skip(last) => self.skip(last),
            Edit::Roll if self.active.bytes() == HEADER_BYTES => Ok(()),
            Edit::Roll => self.roll(),
            Edit::Replace { segment, draft, truncations } => {
                self.replace(&segment, draft, truncations)
            }
        }
    }

    fn save_meta(&self) -> Result<()> {
        self.wait_for_room(SMALL_FILE_BYTES)?;
        meta::write(&self.shared.dir, &self.meta)?;
        self.shared.inner.lock().vote = self.meta.vote;
        Ok(())
    }

    /// Seals the active segment after the last durable entry, and starts the next.
    fn roll(&mut self) -> Result<()> {
        self.active.seal(self.active.end_index())?;
        self.start_segment()
    }

    /// Starts an empty active segment after the last durable entry, in place of any that is there.
    fn start_segment(&mut self) -> Result<()> {
        self.wait_for_room(SMALL_FILE_BYTES)?;
        let previous_term = self.durable.map_or(0, |id| id.term);
        let next =
            Segment::create(&self.shared.dir, LogId::next_index(self.durable), previous_term)?;
        let previous = std::mem::replace(&mut self.active, Arc::new(next));
        self.claimed_bytes = 0;
        let mut inner = self.shared.inner.lock();
        if previous.first_index < self.active.first_index && previous.bytes() > HEADER_BYTES {
            inner.sealed.insert(previous.first_index, previous.bytes());
        }
        inner.active = self.active.clone();
        Ok(())
    }

    /// Works from the end backwards, so that a crash at any point leaves a log with no hole.
    fn truncate(&mut self, last: Option<LogId>) -> Result<()> {
        let end_index = LogId::next_index(last);
        if end_index >= LogId::next_index(self.durable) {
            return Ok(());
        }
        self.meta.cutting_after = last;
        self.save_meta()?;
        // Or the next start would take the dropped entries for lost ones.
        self.set_durable(last)?;
        self.shared.watermark.sync()?;

        let (dropped, cut) = {
            let mut inner = self.shared.inner.lock();
            inner.truncations += 1;
            inner.edits += 1;
            inner.open.clear();
            let mut dropped: Vec<u64> = inner.sealed.split_off(&end_index).into_keys().collect();
            let cut = inner.sealed.last_key_value().map(|(first, _)| *first);
            dropped.push(self.active.first_index);
            (dropped, cut)
        };
        if self.active.first_index < end_index {
            self.active.seal(end_index)?;
        } else {
            for first in dropped.into_iter().rev() {
                Segment::remove(&self.shared.dir, first)?;
                file::sync_parent(&self.active.path)?;
            }
            if let Some(first) = cut {
                let segment = Segment::open_sealed(&self.shared.dir, first..u64::MAX)?;
                segment.seal(end_index)?;
                self.shared.inner.lock().sealed.insert(first, segment.bytes());
            }
        }
        self.start_segment()?;
        self.meta.cutting_after = None;
        self.save_meta()?;
        self.shared.progress.send_modify(|progress| progress.durable_end = end_index);
        Ok(())
    }

    /// Forgets whole segments. Their files are left for [`super::Log::purge`] to unlink.
    fn purge(&mut self, through: LogId) -> Result<()> {
        self.meta.purged = Some(through);
        self.save_meta()?;
        let start_index = through.index + 1;
        if start_index >= LogId::next_index(self.durable) && start_index > self.active.first_index {
            let emptied = self.active.first_index;
            self.set_durable(Some(through))?;
            self.start_segment()?;
            self.shared.inner.lock().sealed.entry(emptied).or_default();
            self.shared.progress.send_modify(|progress| progress.durable_end = start_index);
        }
        let mut inner = self.shared.inner.lock();
        let first_kept = inner.segment_of(start_index).map_or(0, |indexes| indexes.start);
        let kept = inner.sealed.split_off(&first_kept);
        let dropped = std::mem::replace(&mut inner.sealed, kept);
        inner.to_unlink.extend(dropped.into_keys());
        inner.open.retain(|segment| segment.first_index >= first_kept);
        inner.edits += 1;
        Ok(())
    }

    /// The active segment is sealed as it is, and so lacks the entries skipped.
    fn skip(&mut self, last: LogId) -> Result<()> {
        let (first_index, bytes) = (self.active.first_index, self.active.bytes());
        self.set_durable(Some(last))?;
        self.shared.watermark.sync()?;
        self.roll()?;
        let mut inner = self.shared.inner.lock();
        inner.sealed.insert(first_index, bytes);
        inner.damaged.insert(first_index);
        (inner.last, inner.anchored) = (Some(last), None);
        // The tail has no gaps.
        inner.evict_while(|_, _| true);
        drop(inner);
        self.shared.progress.send_modify(|progress| progress.durable_end = last.index + 1);
        Ok(())
    }

    fn replace(&self, segment: &Segment, draft: Draft, truncations: u64) -> Result<()> {
        let is_current = {
            let inner = self.shared.inner.lock();
            inner.truncations == truncations && inner.sealed.contains_key(&segment.first_index)
        };
        if is_current {
            draft.publish(&segment.path)?;
            segment.save_positions();
            let mut inner = self.shared.inner.lock();
            inner.sealed.insert(segment.first_index, segment.bytes());
            inner.open.retain(|open| open.first_index != segment.first_index);
            inner.edits += 1;
        }
        Ok(())
    }
}
