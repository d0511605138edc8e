//! The directory's own note of the last file that was published. It counts only after a restore, when
//! the group may be older than the directory. Everything here blocks.
//!
//! Each is a file `published.NUMBER`, so a holder that is late cannot replace a later one's.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use prost::Message;

use super::directory::Handle;
use crate::disk::{sync, unless_missing};

const PREFIX: &str = "published.";

/// Durably notes that the file of `handle` is recorded, and so will be published if it is not yet.
pub(super) fn write(hidden: &Path, handle: &Handle) -> io::Result<()> {
    let numbers = numbers(hidden)?;
    if numbers.iter().any(|number| *number >= handle.number) {
        return Ok(());
    }
    // Named after the marker, so that a later holder removes one that a crash has left.
    let draft = hidden.join(format!("{}.receipt-{}", handle.marker, uuid::Uuid::new_v4().simple()));
    let mut file = File::create_new(&draft)?;
    file.write_all(&handle.encode_to_vec()).and_then(|()| file.sync_all())?;
    fs::rename(draft, hidden.join(format!("{PREFIX}{}", handle.number)))?;
    sync(hidden)?;
    let remove = |number| unless_missing(fs::remove_file(hidden.join(format!("{PREFIX}{number}"))));
    numbers.into_iter().try_for_each(remove)
}

pub(super) fn latest(hidden: &Path) -> io::Result<Option<Handle>> {
    let Some(number) = numbers(hidden)?.into_iter().max() else { return Ok(None) };
    Ok(Some(Handle::decode(&fs::read(hidden.join(format!("{PREFIX}{number}")))?[..])?))
}

fn numbers(hidden: &Path) -> io::Result<Vec<u64>> {
    let entries = match fs::read_dir(hidden) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.collect::<io::Result<Vec<_>>>()?,
    };
    let number =
        |entry: &fs::DirEntry| entry.file_name().to_str()?.strip_prefix(PREFIX)?.parse().ok();
    Ok(entries.iter().filter_map(number).collect())
}
