//! The `durable` file: the id of an entry that is known to have been synced.
//!
//! A log that ends in a bad frame may have been torn by a crash, or damaged after its entries were
//! acknowledged. Cutting is right for the first and loses data in the second, and this file tells
//! them apart. It is written after each sync and is itself synced only now and then: whichever
//! value reaches the disk was true when it was written.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use prost::Message;

use crate::disk::file::Magic;
use crate::error::{Error, IoContext, Result};
use crate::pb::LogId;

const MAGIC: Magic = Magic(b"FBAYDURA");
/// One sector holds it, and its length never changes.
const FILE_BYTES: usize = 64;

pub(super) struct Watermark {
    path: PathBuf,
    file: File,
}

impl Watermark {
    pub fn path(dir: &Path) -> PathBuf {
        dir.join("durable")
    }

    /// No crash leaves the file unreadable, so an error is damage.
    pub fn read(dir: &Path) -> Result<Option<LogId>> {
        let path = Self::path(dir);
        let bytes = fs::read(&path).map_err(|cause| Error::damaged(&path, cause))?;
        Ok(LogId::decode_length_delimited(&MAGIC.unseal(&path, &bytes)?[..]).ok())
    }

    /// Opens or creates the file, and durably sets it.
    pub fn open(dir: &Path, durable: Option<LogId>) -> Result<Self> {
        let path = Self::path(dir);
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        let watermark = Self { file: file.or_cannot("open", &path)?, path };
        watermark.set(durable)?;
        watermark.sync()?;
        Ok(watermark)
    }

    pub fn set(&self, durable: Option<LogId>) -> Result<()> {
        let body = durable.map(|id| id.encode_length_delimited_to_vec()).unwrap_or_default();
        let mut bytes = MAGIC.seal(&body);
        bytes.resize(FILE_BYTES, 0);
        self.file.write_all_at(&bytes, 0).or_cannot("write", &self.path)
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().or_cannot("sync", &self.path)
    }
}
