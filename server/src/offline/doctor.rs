//! Checks a stopped node, and changes nothing. The `.positions` files are left out: they are hints
//! that any crash may tear, and the node does without them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::replay::Replay;
use super::salvage::{Salvage, Survey};
use crate::disk::{DataDir, file};
use crate::error::{Error, Result};
use crate::log::{self, Entry};
use crate::pb::id_text;
use crate::store::checkpoint::{self, Reader};
use crate::store::{Index, Machine};

/// What [`diagnose`] found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The node's id.
    pub node_id: String,
    /// Its cluster's id, once it has one.
    pub cluster_id: Option<String>,
    /// The entries that its log holds.
    pub log_indexes: Range<u64>,
    /// The term of the last of them. Among survivors, the highest term and then the longest log has
    /// the most data.
    pub last_term: u64,
    /// Empty if the node is sound.
    pub faults: Vec<Fault>,
    /// The records that the faults make unreadable on this node, as far as that can be told.
    pub unreadable: Vec<Unreadable>,
    /// Set if the node has lost an entry that it cannot run without.
    pub loss: Option<Loss>,
}

/// What a [`Recovery`](super::Recovery) gives up of a node's own log.
#[derive(Debug)]
#[non_exhaustive]
pub struct Loss {
    /// The entries that are dropped: the first that is lost and needed, and all after it.
    pub log_indexes: Range<u64>,
    /// Every stream that is left.
    pub kept: Vec<Kept>,
}

/// What is left of a stream after a [`Loss`], or what a backup has of it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Kept {
    /// The stream's name.
    pub stream: String,
    /// The offsets of its records.
    pub offsets: Range<u64>,
}

impl Loss {
    fn of(salvage: &Salvage, end_index: u64) -> Option<Self> {
        let log_indexes = salvage.machine.end_index()..end_index;
        let kept = salvage.machine.state.streams.iter().map(|(name, stream)| {
            let trim = salvage.trims.iter().find(|trim| trim.stream_ref().name == *name);
            let start_offset = trim.map_or(stream.start_offset, |trim| trim.to_offset);
            Kept { stream: name.clone(), offsets: start_offset..stream.end_offset }
        });
        (!log_indexes.is_empty()).then(|| Self { log_indexes, kept: kept.collect() })
    }
}

/// A damaged file.
#[derive(Debug)]
#[non_exhaustive]
pub struct Fault {
    /// The file, or the directory from which it is missing.
    pub path: PathBuf,
    /// What is wrong, and what will come of it.
    pub description: String,
}

/// Retained records of which this node has no good copy.
#[derive(Debug)]
#[non_exhaustive]
pub struct Unreadable {
    /// The stream's name.
    pub stream: String,
    /// Their offsets.
    pub offsets: Range<u64>,
}

/// Checks the data directory of a stopped node. Blocks.
pub fn diagnose(data_dir: &Path) -> Result<Diagnosis> {
    examine(&DataDir::open(data_dir)?).map(|(diagnosis, _)| diagnosis)
}

pub(super) fn examine(dir: &DataDir) -> Result<(Diagnosis, Salvage)> {
    let identity = dir.identity();
    let mut faults = Vec::new();
    let (snapshot, newest) = check_checkpoints(&dir.checkpoint_dir(), &mut faults)?;
    let known_durable = newest.as_ref().and_then(|machine| machine.applied.last);
    let indexed_end = Index::inspect(&dir.index_dir()).unwrap_or_else(|error| {
        let description = format!("{error}; the node rebuilds it from the log");
        faults.push(Fault { path: dir.index_dir(), description });
        0
    });
    let newest = newest.filter(|machine| machine.end_index() <= indexed_end);
    let mut survey = Survey::new(snapshot.clone(), newest);
    let mut replay = Replay::new(snapshot);

    let mut damaged: BTreeMap<PathBuf, (u64, Range<u64>)> = BTreeMap::new();
    let mut log = log::inspect(&dir.log_dir(), known_durable, |path, index, entry| {
        if !entry.as_ref().is_some_and(Entry::is_intact) {
            let (count, span) = damaged.entry(path.to_owned()).or_insert((0, index..index));
            (*count, span.end) = (*count + 1, index + 1);
        }
        entry.iter().for_each(|entry| survey.see(entry));
        // It cannot get past a lost head, and the survey reports an entry that cannot be applied.
        if let Some(entry) = entry.filter(|entry| entry.id.index == replay.machine.end_index()) {
            let _ = replay.apply(entry, |part| !part.is_intact());
        }
    })?;
    if file::lacks_a_copy(&dir.identity_path())? {
        log.scratched.push(dir.identity_path());
    }
    for path in log.scratched.into_iter().filter(|path| !damaged.contains_key(path)) {
        faults.push(Fault {
            path,
            description: "it is damaged, at the cost of no entry; the node restores it".to_owned(),
        });
    }
    for (path, (count, Range { start, end })) in damaged {
        let description = format!(
            "{count} of log entries {start} to {} damaged or missing; the node repairs them if a peer has a good copy",
            end - 1
        );
        faults.push(Fault { path, description });
    }
    let salvage = survey.finish(&log.boundaries, log.indexes.end)?;
    let diagnosis = Diagnosis {
        node_id: id_text(identity.node_id),
        cluster_id: Some(identity.cluster_id).filter(|id| *id != 0).map(id_text),
        loss: Loss::of(&salvage, log.indexes.end),
        log_indexes: log.indexes,
        last_term: log.last.map_or(0, |id| id.term),
        faults,
        unreadable: replay.unreadable(),
    };
    Ok((diagnosis, salvage))
}

/// Returns the state as of the snapshot, or the empty one, and as of the newest checkpoint if that is
/// sound.
fn check_checkpoints(dir: &Path, faults: &mut Vec<Fault>) -> Result<(Machine, Option<Machine>)> {
    let mut check = |path: PathBuf, outlook: &str| match Reader::open(&path)
        .and_then(|reader| reader.load(drop))
    {
        Err(Error::Damaged { cause, .. }) => {
            faults.push(Fault { path, description: format!("{cause}; {outlook}") });
            Ok(None)
        }
        Err(error) if error.is_not_found() => Ok(None),
        loaded => loaded.map(Some),
    };
    let mut newest = None;
    for index in checkpoint::list(dir)? {
        newest = check(checkpoint::path(dir, index), "the node does without it")?;
    }
    let [first, second] = checkpoint::snapshot_paths(dir)
        .map(|path| check(path, "the node restores it if its twin is sound"));
    // A crash can leave one copy older than the other.
    let snapshot = first?.into_iter().chain(second?).max_by_key(Machine::end_index);
    Ok((snapshot.unwrap_or_default(), newest))
}
