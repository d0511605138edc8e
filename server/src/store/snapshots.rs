//! Taking, publishing, installing and loading checkpoints. Everything here blocks.
//!
//! Raft purges the log through any snapshot that it installs, and the log is where the records are.
//! A snapshot of the latest state would therefore name records that a new node never gets. So the
//! snapshot *trails*: it is the newest checkpoint from before every retained or staged payload, and
//! a new node receives those by ordinary replication.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use prost::Message;

use super::checkpoint::{self, Reader, snapshot_paths};
use super::{Index, Machine, Store};
use crate::disk::file::{self, Draft};
use crate::error::{Error, IoContext, Result};
use crate::pb::{Applied, LogId};
use crate::state::Effect;

/// What RocksDB may write when it opens or flushes.
pub(super) const INDEX_WRITE_BYTES: u64 = 4 * 1024 * 1024;

const RECHECK_INTERVAL: Duration = Duration::from_secs(20);

/// The checkpoint directory.
pub(super) struct Shelf {
    dir: PathBuf,
    snapshot: Option<Applied>,
    /// When the snapshot's files were last checked.
    checked: Instant,
    /// The last index of each checkpoint after the snapshot.
    checkpoints: BTreeSet<u64>,
}

impl Shelf {
    pub fn open(dir: &Path) -> Result<Self> {
        file::create_dir(dir)?;
        file::remove_drafts(dir)?;
        let checkpoints = checkpoint::list(dir)?.into_iter().collect();
        let mut shelf =
            Self { dir: dir.to_owned(), snapshot: None, checked: Instant::now(), checkpoints };
        shelf.mend_snapshot()?;
        Ok(shelf)
    }

    /// The newest checkpoint after the snapshot. If that is damaged there is none to go by: the
    /// index may have dropped what an older one refers to.
    pub fn load_newest(&mut self) -> Result<Option<Machine>> {
        let Some(newest) = self.checkpoints.last().copied() else { return Ok(None) };
        let load =
            |mut reader: Reader<_>| Ok(Machine { state: reader.state()?, applied: reader.applied });
        self.unless_damaged(
            newest,
            Reader::open(&checkpoint::path(&self.dir, newest)).and_then(load),
        )
    }

    /// The state as of the snapshot, or the empty one. Its schemas go into `index`.
    pub fn load_snapshot(&self, index: &Index) -> Result<Machine> {
        if self.snapshot.is_none() {
            return Ok(Machine::default());
        }
        let [path, _] = snapshot_paths(&self.dir);
        Reader::open(&path)?.load(|schema| {
            index.record(Effect::Schema(schema));
            if index.needs_spill() {
                index.spill();
            }
        })
    }

    fn snapshot_end(&self) -> u64 {
        LogId::next_index(self.snapshot.as_ref().and_then(|applied| applied.last))
    }

    fn end(&self) -> u64 {
        self.checkpoints.last().map_or(self.snapshot_end(), |newest| newest + 1)
    }

    /// Checks both copies of the snapshot, and makes a damaged or outdated one like the other.
    fn mend_snapshot(&mut self) -> Result<()> {
        self.checked = Instant::now();
        let paths = snapshot_paths(&self.dir);
        let [first, second] =
            paths.each_ref().map(|path| Reader::open(path).and_then(Reader::verify));
        let index_of = |applied: &Applied| LogId::next_index(applied.last);
        let (good, stale, applied) = match (first, second) {
            (Err(error @ Error::NewerFormat { .. }), _)
            | (_, Err(error @ Error::NewerFormat { .. })) => return Err(error),
            (Err(first), Err(second)) if first.is_not_found() && second.is_not_found() => {
                return Ok(());
            }
            (Err(error), Err(_)) => return Err(error),
            (Ok(first), Ok(second)) if first == second => return self.note_snapshot(first),
            (Ok(first), Ok(second)) if index_of(&first) < index_of(&second) => {
                (&paths[1], &paths[0], second)
            }
            (Err(_), Ok(second)) => (&paths[1], &paths[0], second),
            (Ok(first), _) => (&paths[0], &paths[1], first),
        };
        tracing::warn!(file = %stale.display(), "restoring a copy of the snapshot from the other");
        copy(&mut File::open(good).or_cannot("open", good)?, stale)?;
        self.note_snapshot(applied)
    }

    fn set_snapshot(&mut self, source: &mut File) -> Result<()> {
        let paths = snapshot_paths(&self.dir);
        paths.iter().try_for_each(|path| copy(source, path))?;
        self.note_snapshot(Reader::open(&paths[0])?.applied)
    }

    fn note_snapshot(&mut self, applied: Applied) -> Result<()> {
        self.snapshot = Some(applied);
        let newer = self.checkpoints.split_off(&self.snapshot_end());
        let superseded = std::mem::replace(&mut self.checkpoints, newer);
        superseded
            .into_iter()
            .try_for_each(|index| file::remove(&checkpoint::path(&self.dir, index)))
    }

    /// Checks all of a checkpoint, and drops it if it is damaged.
    fn is_sound(&mut self, index: u64) -> Result<bool> {
        let read = Reader::open(&checkpoint::path(&self.dir, index)).and_then(Reader::verify);
        Ok(self.unless_damaged(index, read)?.is_some())
    }

    /// Drops the checkpoint at `index` if reading it showed it to be damaged or missing.
    fn unless_damaged<T>(&mut self, index: u64, read: Result<T>) -> Result<Option<T>> {
        match read {
            Err(error) if error.is_not_found() || matches!(error, Error::Damaged { .. }) => {
                tracing::warn!(%error, "dropping a damaged checkpoint");
                self.checkpoints.remove(&index);
                file::remove(&checkpoint::path(&self.dir, index)).map(|()| None)
            }
            read => read.map(Some),
        }
    }
}

fn copy(source: &mut File, to: &Path) -> Result<()> {
    file::replace(to, |file| {
        source.rewind().and_then(|()| io::copy(source, file)).map(drop).or_cannot("write", to)
    })
}

impl Store {
    /// Saves `machine`, all of whose entries must be durable in the log: Raft purges a log that it
    /// finds to be behind the state. Returns the size of the file.
    pub fn checkpoint(&self, machine: &Machine) -> Result<u64> {
        let mut shelf = self.shelf.lock();
        let end_index = machine.end_index();
        if end_index <= shelf.end() {
            return Ok(0);
        }
        let path = checkpoint::path(&shelf.dir, end_index - 1);
        self.disk.make_room(INDEX_WRITE_BYTES + machine.state.encoded_len() as u64)?;
        self.index.persist(end_index)?;
        checkpoint::write(&path, &machine.applied, &machine.state, &self.index)?;
        shelf.checkpoints.insert(end_index - 1);
        // A restart now begins here or at the snapshot, and needs nothing that this state has dropped.
        self.index.collect_garbage(&machine.state, shelf.snapshot_end())?;
        Ok(path.metadata().or_cannot("measure", &path)?.len())
    }

    /// The index after the snapshot's last entry, and after the newest checkpoint's.
    pub fn checkpointed(&self) -> std::ops::Range<u64> {
        let shelf = self.shelf.lock();
        shelf.snapshot_end()..shelf.end()
    }

    /// The snapshot's last entry.
    pub fn snapshot_id(&self) -> Option<LogId> {
        self.shelf.lock().snapshot.as_ref()?.last
    }

    /// Makes the newest checkpoint from before `pin_index` the snapshot, if there is one.
    pub fn publish(&self, pin_index: u64) -> Result<()> {
        let mut shelf = self.shelf.lock();
        while let Some(index) = shelf.checkpoints.range(..pin_index).next_back().copied() {
            let path = checkpoint::path(&shelf.dir, index);
            if shelf.is_sound(index)? {
                let mut source = File::open(&path).or_cannot("open", &path)?;
                self.disk.make_room(2 * source.metadata().or_cannot("measure", &path)?.len())?;
                return shelf.set_snapshot(&mut source);
            }
        }
        Ok(())
    }

    /// Drops the checkpoints that are damaged, and restores a copy of the snapshot that is.
    pub fn scrub_checkpoints(&self) -> Result<()> {
        let checkpoints = self.shelf.lock().checkpoints.clone();
        for index in checkpoints {
            let mut shelf = self.shelf.lock();
            if shelf.checkpoints.contains(&index) {
                shelf.is_sound(index)?;
            }
        }
        self.shelf.lock().mend_snapshot()
    }

    /// What the snapshot covers, and its file. Raft asks for it ten times a second while a follower
    /// is down, and applying waits meanwhile, so it is not checked each time. Its receiver checks it.
    pub fn snapshot(&self) -> Result<Option<(Applied, File)>> {
        let mut shelf = self.shelf.lock();
        let [path, _] = snapshot_paths(&shelf.dir);
        if shelf.checked.elapsed() > RECHECK_INTERVAL || !path.exists() {
            shelf.mend_snapshot()?;
        }
        shelf
            .snapshot
            .clone()
            .map(|applied| Ok((applied, File::open(&path).or_cannot("open", &path)?)))
            .transpose()
    }

    /// Empties the index, and returns the state from which replaying fills it again.
    pub fn start_index_rebuild(&self) -> Result<Machine> {
        let mut shelf = self.shelf.lock();
        shelf.mend_snapshot()?;
        self.disk.make_room(INDEX_WRITE_BYTES)?;
        self.index.start_rebuild()?;
        shelf.load_snapshot(&self.index)
    }

    /// A file to receive a snapshot into.
    pub fn draft_snapshot(&self) -> Result<Draft> {
        Draft::new(&snapshot_paths(&self.shelf.lock().dir)[0])
    }

    /// Makes `source`, which has been checked, the snapshot unless there is a later one. It also
    /// becomes the state if that is behind it. Nothing may be applied meanwhile.
    pub fn adopt(&self, mut source: File) -> Result<()> {
        let mut shelf = self.shelf.lock();
        source.rewind().or_cannot("read", &shelf.dir)?;
        let applied = Reader::new(&shelf.dir, io::BufReader::new(&source))?.applied;
        let end_index = LogId::next_index(applied.last);
        self.disk.make_room(2 * source.metadata().or_cannot("measure", &shelf.dir)?.len())?;
        if end_index > self.applied_end() {
            drop(shelf);
            self.install(source)
        } else if end_index > shelf.snapshot_end() {
            shelf.set_snapshot(&mut source)
        } else {
            Ok(())
        }
    }

    /// Replaces the state by the snapshot in `source`, which has been checked.
    pub fn install(&self, mut source: File) -> Result<()> {
        let mut shelf = self.shelf.lock();
        shelf.set_snapshot(&mut source)?;
        let machine = shelf.load_snapshot(&self.index)?;
        let end_index = machine.end_index();
        *self.machine.write() = machine;
        self.applied_end.send_replace(end_index);
        self.wakers.lock().retain(|_, waker| waker.send(()).is_ok());
        Ok(())
    }
}
