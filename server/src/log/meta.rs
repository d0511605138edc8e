//! The `vote` file: the Raft vote, how far the log is purged, and a cut in progress. Everything here
//! blocks.

use std::path::{Path, PathBuf};

use crate::disk::file::{self, Magic};
use crate::error::{Error, Result};
use crate::pb::LogMeta;

const MAGIC: Magic = Magic(b"FBAYVOTE");

pub(super) fn path(dir: &Path) -> PathBuf {
    dir.join("vote")
}

pub(super) fn read(dir: &Path) -> Result<LogMeta> {
    let path = path(dir);
    file::read_vital(&path, MAGIC).map_err(|error| {
        if error.is_not_found() { Error::damaged(&path, "it is missing") } else { error }
    })
}

pub(super) fn write(dir: &Path, meta: &LogMeta) -> Result<()> {
    file::write_vital(&path(dir), MAGIC, meta)
}
