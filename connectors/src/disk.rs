//! Steps on disk that files, exports and mirrors share. All of them block.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

/// Tries to write where the directory is, or would be made, and leaves nothing there.
pub(crate) fn probe(directory: &Path) -> io::Result<()> {
    let nearest = directory.ancestors().find(|path| path.exists()).unwrap_or(directory);
    let probe = nearest.join(format!(".forebay-check-{}", uuid::Uuid::new_v4().simple()));
    fs::create_dir(&probe).and_then(|()| fs::remove_dir(&probe))
}

pub(crate) fn create_durably(directory: &Path) -> io::Result<()> {
    let missing: Vec<_> = directory.ancestors().take_while(|path| !path.exists()).collect();
    fs::create_dir_all(directory)?;
    missing.iter().filter_map(|path| path.parent()).try_for_each(sync)
}

pub(crate) fn sync(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}

pub(crate) fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
