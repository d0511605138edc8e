//! The file sink's steps on disk. All of them block.
//!
//! In the sink's hidden directory each holder has a marker, `STREAM.GENERATION.RANDOM`, and its drafts
//! are `MARKER.NUMBER`. A recorded draft that is missing has been published, and perhaps taken away by
//! a reader. That holds only on the disk that it was written to, which is the one with its marker.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use super::receipt;
use crate::disk::{create_durably, probe, sync, unless_missing};
use crate::sink::{Identity, Progress};
use crate::{Error, Result};

/// What the group records of a commit. This is a stored format.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Handle {
    #[prost(string, tag = "1")]
    pub marker: String,
    /// Of the last file, from 1.
    #[prost(uint64, tag = "2")]
    pub number: u64,
    /// Set if that file is this commit's.
    #[prost(uint64, optional, tag = "3")]
    pub first_offset: Option<u64>,
    /// The commit's, for the receipt.
    #[prost(message, optional, tag = "4")]
    pub progress: Option<Progress>,
}

pub(super) struct Draft {
    file: File,
    handle: Handle,
}

pub(super) struct Directory {
    path: PathBuf,
    hidden: PathBuf,
    /// Of the names of published files. The id keeps it from an earlier sink of the same name.
    prefix: String,
}

impl Directory {
    pub fn new(path: PathBuf, Identity { pipeline, sink, id, .. }: &Identity) -> Self {
        let prefix = format!("{pipeline}.{sink}.{:08x}", xxh3_64(id.as_bytes()) as u32);
        Self { hidden: path.join(format!(".forebay-{id}")), path, prefix }
    }

    pub fn check(&self) -> Result<()> {
        probe(&self.path).map_err(|error| self.failed(error))
    }

    /// For a group that was restored: what it recorded last, corrected by what the directory says.
    /// Also gives the directory's progress, if that is not the group's.
    pub fn reconcile(&self, last: Option<Handle>) -> Result<(Option<Handle>, Option<Progress>)> {
        let receipt = receipt::latest(&self.hidden).map_err(|error| self.failed(error))?;
        let number = last.as_ref().map_or(0, |last| last.number);
        let is_pending =
            |last: &Handle| last.first_offset.is_some() && self.draft_path(last).exists();
        let (handle, progress) = match receipt {
            _ if last.as_ref().is_some_and(is_pending) => return Ok((last, None)),
            None if number == 0 => return Ok((None, None)),
            None if last.as_ref().is_some_and(|it| !self.hidden.join(&it.marker).exists()) => {
                return Ok((last, None));
            }
            // Its files are numbered on from the directory's. No stream has an empty id, so a
            // directory that has lost some stops the sink until a seek.
            None => (
                Handle { number: 0, first_offset: None, ..last.unwrap_or_default() },
                Some(Progress::default()),
            ),
            Some(receipt) => {
                let progress = receipt.progress.clone().filter(|_| receipt.number != number);
                let lost = |it: Progress| Progress { stream_id: String::new(), ..it };
                let progress = if receipt.number < number { progress.map(lost) } else { progress };
                (receipt, progress)
            }
        };
        // The receipt has shown that this is the disk, and a later holder may have removed the marker.
        File::create(self.hidden.join(&handle.marker)).map_err(|error| self.failed(error))?;
        Ok((Some(handle), progress))
    }

    /// Finishes the `last` recorded commit, and returns the handle that a new holder goes on from.
    pub fn open(&self, stream_id: &str, generation: u64, last: Option<Handle>) -> Result<Handle> {
        if let Some(last) = &last {
            if !self.hidden.join(&last.marker).try_exists().map_err(|error| self.failed(error))? {
                return Err(Error::stop(format!(
                    "{:?} is not the directory that this sink last wrote to, or has lost {:?}; keep \
                     the task on one machine with tags, or use a filesystem that all share, or add \
                     the sink afresh",
                    self.path, self.hidden
                )));
            }
            self.publish(last)?;
        }
        let stream = format!("{:016x}.", xxh3_64(stream_id.as_bytes()));
        let marker = format!("{stream}{generation}.{}", uuid::Uuid::new_v4().simple());
        let last = last.unwrap_or_default();
        let prepare = || {
            create_durably(&self.hidden)?;
            // No earlier holder can record anything now. A later one may have, and is left alone.
            for entry in fs::read_dir(&self.hidden)? {
                let name = entry?.file_name().to_string_lossy().into_owned();
                let owner = name
                    .strip_prefix(&stream)
                    .and_then(|rest| rest.split('.').next()?.parse().ok());
                if owner.is_some_and(|owner: u64| owner < generation) && name != last.marker {
                    unless_missing(fs::remove_file(self.hidden.join(name)))?;
                }
            }
            File::create_new(self.hidden.join(&marker))?.sync_all()?;
            sync(&self.hidden)
        };
        prepare().map_err(|error| self.failed(error))?;
        Ok(Handle { marker, number: last.number, ..Handle::default() })
    }

    pub fn start(&self, last: &Handle, first_offset: u64) -> Result<Draft> {
        let handle = Handle {
            number: last.number.saturating_add(1),
            first_offset: Some(first_offset),
            ..last.clone()
        };
        let file =
            File::create_new(self.draft_path(&handle)).map_err(|error| self.failed(error))?;
        Ok(Draft { file, handle })
    }

    pub fn append(&self, draft: &mut Draft, lines: &[u8]) -> Result<()> {
        draft.file.write_all(lines).map_err(|error| self.failed(error))
    }

    /// Makes it durable. The look at its name finds a draft that someone removed while it was open.
    pub fn seal(&self, Draft { file, handle }: Draft) -> Result<Handle> {
        let sealed = file.sync_all().and_then(|()| sync(&self.hidden));
        sealed
            .and_then(|()| fs::metadata(self.draft_path(&handle)))
            .map_err(|error| self.failed(error))?;
        Ok(handle)
    }

    /// It may be repeated, even by two holders at once.
    pub fn publish(&self, handle: &Handle) -> Result<()> {
        let Some(offset) = handle.first_offset else { return Ok(()) };
        let name = format!("{}.{:010}.{offset:020}.jsonl", self.prefix, handle.number);
        let (draft, published) = (self.draft_path(handle), self.path.join(name));
        if published.exists() && draft.exists() {
            return Err(Error::stop(format!(
                "{published:?} is in the way of a new file; move it away"
            )));
        }
        receipt::write(&self.hidden, handle)
            .and_then(|()| unless_missing(fs::rename(draft, published)))
            .and_then(|()| sync(&self.path))
            .and_then(|()| sync(&self.hidden))
            .map_err(|error| self.failed(error))
    }

    pub fn clean_up(&self) -> Result<()> {
        unless_missing(fs::remove_dir_all(&self.hidden)).map_err(|error| self.failed(error))
    }

    fn draft_path(&self, handle: &Handle) -> PathBuf {
        self.hidden.join(format!("{}.{}", handle.marker, handle.number))
    }

    fn failed(&self, error: io::Error) -> Error {
        use ErrorKind::{
            AlreadyExists, InvalidFilename, NotADirectory, PermissionDenied, ReadOnlyFilesystem,
        };
        let message = format!("cannot write to {:?} where the task runs: {error}", self.path);
        match error.kind() {
            AlreadyExists | InvalidFilename | NotADirectory | PermissionDenied
            | ReadOnlyFilesystem => {
                Error::stop(format!("{message}; name a directory that Forebay may write to"))
            }
            _ => Error::transient(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn directory_in(root: &Path) -> Directory {
        let [pipeline, sink, id] = ["p", "s", "1"].map(str::to_owned);
        Directory::new(root.join("out"), &Identity { pipeline, sink, id, table_rules: Vec::new() })
    }

    fn sealed(directory: &Directory, last: &Handle, text: &str) -> Handle {
        let mut draft = directory.start(last, 0).unwrap();
        directory.append(&mut draft, text.as_bytes()).unwrap();
        directory.seal(draft).unwrap()
    }

    /// Takes the published files away, as a reader would.
    fn take_published(directory: &Directory) -> Vec<String> {
        let paths = fs::read_dir(&directory.path).unwrap().map(|entry| entry.unwrap().path());
        let mut paths: Vec<_> = paths.filter(|path| path.is_file()).collect();
        paths.sort();
        let texts = paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
        paths.iter().for_each(|path| fs::remove_file(path).unwrap());
        texts
    }

    #[test]
    fn a_recorded_draft_is_published_once_and_no_other_ever() {
        let root = tempfile::tempdir().unwrap();
        let directory = directory_in(root.path());
        let recorded = sealed(&directory, &directory.open("a", 1, None).unwrap(), "recorded");
        let unrecorded = sealed(&directory, &recorded, "unrecorded");

        directory.open("a", 2, Some(recorded.clone())).unwrap();
        assert_eq!(take_published(&directory), ["recorded"]);
        assert!(!directory.draft_path(&unrecorded).exists());
        directory.publish(&recorded).unwrap();
        directory.open("a", 3, Some(recorded)).unwrap();
        assert_eq!(take_published(&directory), [""; 0]);
    }

    #[test]
    fn a_restored_group_learns_how_far_the_directory_has_got() {
        let root = tempfile::tempdir().unwrap();
        let directory = directory_in(root.path());
        let at = |stream: &str, offset| {
            Some(Progress { stream_id: stream.into(), offset, ..Progress::default() })
        };
        let commit = |last: &Handle, offset| Handle {
            progress: at("a", offset),
            ..sealed(&directory, last, "x")
        };
        let reconcile = |last: &Handle| {
            let (last, progress) = directory.reconcile(Some(last.clone())).unwrap();
            (directory.open("b", 1, last).unwrap().number, progress)
        };
        let first = commit(&directory.open("a", 1, None).unwrap(), 10);
        assert_eq!((reconcile(&first), reconcile(&first)), ((1, None), (1, None)));

        let second = commit(&directory.open("a", 2, Some(first.clone())).unwrap(), 20);
        directory.open("a", 3, Some(second.clone())).unwrap();
        assert_eq!(reconcile(&first), (2, at("a", 20)));
        assert_eq!(directory.reconcile(None).unwrap().1, at("a", 20));
        assert_eq!(reconcile(&Handle { number: 3, ..second }), (2, at("", 20)));
        assert_eq!(take_published(&directory).len(), 2);
    }

    #[test]
    fn a_holder_that_opens_late_leaves_a_later_one_alone() {
        let root = tempfile::tempdir().unwrap();
        let directory = directory_in(root.path());
        let later = sealed(&directory, &directory.open("a", 10, None).unwrap(), "later");
        sealed(&directory, &directory.open("a", 9, None).unwrap(), "stale");
        directory.open("a", 11, Some(later)).unwrap();
        assert_eq!(take_published(&directory), ["later"]);
    }

    #[test]
    fn another_disk_is_noticed_even_if_the_sink_has_been_there() {
        let roots = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [here, there] = roots.each_ref().map(|root| directory_in(root.path()));
        there.open("a", 1, None).unwrap();
        let recorded = sealed(&here, &here.open("a", 2, None).unwrap(), "recorded");
        let error = there.open("a", 3, Some(recorded)).unwrap_err();
        assert!(error.to_string().contains("is not the directory"), "{error}");
    }
}
