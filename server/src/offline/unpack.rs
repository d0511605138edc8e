//! Reads a backup's objects in order, and checks by replaying them that they make a whole.

use std::io::Cursor;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::doctor::{Kept, Unreadable};
use super::replay::Replay;
use crate::backup::page::Page;
use crate::error::{Error, Result};
use crate::log::Entry;
use crate::pb::Part;
use crate::store::checkpoint::Reader;

/// A piece of a backup: any number of the pages that `Cluster.Backup` sent, one after another.
#[derive(Debug)]
pub struct Object {
    /// For error messages.
    pub name: String,
    /// Its pages.
    pub bytes: Bytes,
}

/// What a backup holds.
#[derive(Debug)]
#[non_exhaustive]
pub struct Contents {
    /// Every stream.
    pub streams: Vec<Kept>,
    /// The names of the pipelines.
    pub pipelines: Vec<String>,
    /// The retained records that it lacks.
    pub unreadable: Vec<Unreadable>,
}

/// Checks a backup that should end at `end_index`. The checkpoint's objects come first. Blocks.
pub fn check_backup<E: From<Error>>(
    objects: impl Iterator<Item = Result<Object, E>>,
    end_index: u64,
) -> Result<Contents, E> {
    unpack(objects, end_index, |_| Ok(()))
}

/// Shows `keep` the whole checkpoint, if there is one, and then the entries that follow it.
pub(super) fn unpack<E: From<Error>>(
    objects: impl Iterator<Item = Result<Object, E>>,
    end_index: u64,
    keep: impl FnMut(Page) -> Result<()>,
) -> Result<Contents, E> {
    let mut unpacker =
        Unpacker { keep, checkpoint: Vec::new(), replay: None, name: PathBuf::new() };
    for object in objects {
        let Object { name, bytes } = object?;
        let (name, mut rest) = (Path::new(&name), &bytes[..]);
        while !rest.is_empty() {
            unpacker.add(name, Page::take(name, &mut rest).map_err(in_backup)?)?;
        }
    }
    Ok(unpacker.finish(end_index)?)
}

struct Unpacker<F> {
    keep: F,
    checkpoint: Vec<u8>,
    /// Set once the checkpoint is whole.
    replay: Option<Replay>,
    /// Of the latest object.
    name: PathBuf,
}

impl<F: FnMut(Page) -> Result<()>> Unpacker<F> {
    fn add(&mut self, name: &Path, page: Page) -> Result<()> {
        match page {
            Page::Checkpoint(_) if self.replay.is_some() => {
                return Err(bad(name, "it has a checkpoint where log entries should be"));
            }
            Page::Checkpoint(bytes) => self.checkpoint.extend(bytes),
            Page::Entries(entries) => self.add_entries(name, entries)?,
        }
        name.clone_into(&mut self.name);
        Ok(())
    }

    fn add_entries(&mut self, name: &Path, mut entries: Vec<Entry>) -> Result<()> {
        let mut replay = self.take_replay()?;
        // An earlier backup's object may reach back before a later checkpoint.
        entries.retain(|entry| entry.id.index >= replay.machine.end_index());
        for entry in &entries {
            let (due, found) = (replay.machine.end_index(), entry.id.index);
            if found != due {
                return Err(bad(name, format!("it has log entry {found} where {due} should be")));
            }
            replay.apply(entry.clone(), Part::is_stub)?;
        }
        self.replay = Some(replay);
        if entries.is_empty() { Ok(()) } else { (self.keep)(Page::Entries(entries)) }
    }

    fn take_replay(&mut self) -> Result<Replay> {
        if self.checkpoint.is_empty() {
            return Ok(self.replay.take().unwrap_or_default());
        }
        let checkpoint = std::mem::take(&mut self.checkpoint);
        let machine =
            Reader::new(&self.name, Cursor::new(&checkpoint)).and_then(|reader| reader.load(drop));
        let replay = Replay::without_records_of(machine.map_err(in_backup)?);
        (self.keep)(Page::Checkpoint(checkpoint)).map(|()| replay)
    }

    fn finish(mut self, end_index: u64) -> Result<Contents> {
        let replay = self.take_replay()?;
        let (found, state) = (replay.machine.end_index(), &replay.machine.state);
        if found != end_index || found == 0 {
            let cause = format!("the log ends there at entry {found}, and should at {end_index}");
            return Err(bad(&self.name, cause));
        }
        let kept = |stream: &String, offsets: Range<u64>| Kept { stream: stream.clone(), offsets };
        let streams =
            state.streams.iter().map(|(name, it)| kept(name, it.start_offset..it.end_offset));
        let (streams, pipelines) = (streams.collect(), state.pipelines.keys().cloned().collect());
        Ok(Contents { streams, pipelines, unreadable: replay.unreadable() })
    }
}

fn bad(name: &Path, cause: impl Into<String>) -> Error {
    Error::BadBackup { object: name.display().to_string(), cause: cause.into() }
}

/// The advice for a node's damaged file does not fit.
fn in_backup(error: Error) -> Error {
    match error {
        Error::Damaged { path, cause } => bad(&path, cause),
        other => other,
    }
}
