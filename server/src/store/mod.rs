//! What a node derives from the log: the state in memory, the index beside it, and the checkpoints
//! from which both can be had again.
//!
//! Applying writes nothing to disk. A restart loads the newest checkpoint and Raft applies the
//! entries after it once more, which is about one segment's worth. If the index is lost or fails,
//! replaying from the snapshot makes every row that matters again, while the node runs on.

pub(crate) mod checkpoint;
mod index;
mod lookup;
mod snapshots;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};
use prost::Message;
use tokio::sync::watch;

pub(crate) use self::index::{Health, Index, Reach};
pub(crate) use self::lookup::{LiveParts, Located};
use self::snapshots::Shelf;
use crate::disk::{Disk, blocking};
use crate::error::{Error, Result};
use crate::log::{Entry, Kind};
use crate::pb::{Applied, Command, LogId, Membership, State};
use crate::state::{COMMAND_VERSION, Effect, Outcome, Reply};

pub(crate) struct Store {
    pub index: Index,
    disk: Arc<Disk>,
    /// Never held across I/O.
    machine: RwLock<Machine>,
    applied_end: watch::Sender<u64>,
    /// Wakes the readers of each stream that has had any, by stream number.
    wakers: Mutex<HashMap<u64, watch::Sender<()>>>,
    /// Held across I/O, so never taken on the async runtime.
    shelf: Mutex<Shelf>,
}

#[derive(Clone, Default)]
pub(crate) struct Machine {
    pub applied: Applied,
    pub state: State,
}

impl Machine {
    /// Applies a committed entry. An error means that this node cannot go on; a refusal, which every
    /// node makes alike, is in the outcome.
    pub fn apply(&mut self, entry: Entry, effects: &mut Vec<Effect>) -> Result<Outcome> {
        let index = entry.id.index;
        let undecodable =
            |cause| Error::Stopped(format!("log entry {index} does not decode: {cause}"));
        let mut outcome = Ok(Reply::Done(0));
        match entry.kind {
            Kind::Blank => {}
            Kind::Membership => {
                self.applied.membership =
                    Some(Membership::decode(entry.body).map_err(undecodable)?);
                self.applied.membership_id = Some(entry.id);
            }
            Kind::Command => {
                let command = Command::decode(entry.body).map_err(undecodable)?;
                if command.version > COMMAND_VERSION {
                    return Err(Error::NewerCommand { index, version: command.version });
                }
                outcome = self.state.apply(index, command, effects);
            }
        }
        self.applied.last = Some(entry.id);
        Ok(outcome)
    }

    /// The index after the last entry applied.
    pub fn end_index(&self) -> u64 {
        LogId::next_index(self.applied.last)
    }
}

impl Store {
    /// Also returns an entry that the log is known to have synced. Blocks.
    pub fn open(
        checkpoint_dir: &Path,
        index_dir: &Path,
        disk: Arc<Disk>,
    ) -> Result<(Self, Option<LogId>)> {
        let mut shelf = Shelf::open(checkpoint_dir)?;
        let newest = shelf.load_newest()?;
        let known_durable = newest.as_ref().and_then(|machine| machine.applied.last);
        disk.make_room(snapshots::INDEX_WRITE_BYTES)?;
        let index = Index::open(index_dir, LogId::next_index(known_durable));
        let machine = match newest {
            Some(machine) => machine,
            None => shelf.load_snapshot(&index)?,
        };
        let store = Self {
            index,
            disk,
            applied_end: watch::Sender::new(machine.end_index()),
            machine: RwLock::new(machine),
            wakers: Mutex::default(),
            shelf: Mutex::new(shelf),
        };
        Ok((store, known_durable))
    }

    pub fn machine(&self) -> RwLockReadGuard<'_, Machine> {
        self.machine.read()
    }

    /// The index has the rows of every offset that this shows.
    pub fn state(&self) -> MappedRwLockReadGuard<'_, State> {
        RwLockReadGuard::map(self.machine.read(), |machine| &machine.state)
    }

    /// The index after the last entry applied.
    pub fn applied_end(&self) -> u64 {
        *self.applied_end.borrow()
    }

    pub fn watch_applied_end(&self) -> watch::Receiver<u64> {
        self.applied_end.subscribe()
    }

    /// Changes when the stream gets records or is removed, or the holder or settings of one of its
    /// groups change. Subscribe first, and look at the state afterwards.
    pub fn watch_stream(&self, stream_number: u64) -> watch::Receiver<()> {
        self.wakers.lock().entry(stream_number).or_default().subscribe()
    }

    /// [`Machine::apply`], with its effects. Never blocks.
    pub fn apply(&self, entry: Entry) -> Result<Outcome> {
        let mut effects = Vec::new();
        let mut machine = self.machine.write();
        let outcome = machine.apply(entry, &mut effects)?;
        for effect in effects {
            match effect {
                Effect::Wake { stream_number } => self.wake(stream_number),
                row => self.index.record(row),
            }
        }
        let end_index = machine.end_index();
        drop(machine);
        self.applied_end.send_replace(end_index);
        Ok(outcome)
    }

    /// Keeps the index's share of memory bounded. Call it after applying.
    pub async fn spill_if_needed(self: &Arc<Self>) {
        if self.index.needs_spill() {
            let store = self.clone();
            blocking(move || store.index.spill()).await;
        }
    }

    fn wake(&self, stream_number: u64) {
        let mut wakers = self.wakers.lock();
        if wakers.get(&stream_number).is_some_and(|waker| waker.send(()).is_err()) {
            wakers.remove(&stream_number);
        }
    }
}
