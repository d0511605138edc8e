//! Checkpoint files: the state as of one log entry, with every schema. Everything here blocks.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use prost::Message;

use super::{Index, Machine};
use crate::disk::file::{self, Magic, PREAMBLE_BYTES};
use crate::error::{Error, IoContext, Result};
use crate::pb::{Applied, Schema, State, StoredSchema};

const MAGIC: Magic = Magic(b"FBAYCKPT");
const EXTENSION: &str = "checkpoint";

pub(crate) fn path(dir: &Path, index: u64) -> PathBuf {
    file::numbered(dir, index, EXTENSION)
}

/// The snapshot is the only way back to the start of the log, so it is kept twice.
pub(crate) fn snapshot_paths(dir: &Path) -> [PathBuf; 2] {
    [dir.join("snapshot"), dir.join("snapshot.spare")]
}

/// The indexes of the checkpoints that are not published, in order.
pub(crate) fn list(dir: &Path) -> Result<Vec<u64>> {
    file::list_numbered(dir, EXTENSION)
}

pub(crate) fn write(path: &Path, applied: &Applied, state: &State, index: &Index) -> Result<()> {
    file::replace(path, |file| {
        let mut out = BufWriter::new(file);
        out.write_all(&MAGIC.preamble()).or_cannot("write", path)?;
        let mut put = |body: Vec<u8>| {
            let written =
                out.write_all(&file::section_head(&body)).and_then(|()| out.write_all(&body));
            written.or_cannot("write", path)
        };
        put(applied.encode_to_vec())?;
        put(state.encode_to_vec())?;
        for stream in state.streams.values() {
            for id in stream.schemas.keys() {
                let schema =
                    Schema { id: id.clone(), definition: index.schema(stream.number, id)? };
                put(StoredSchema { stream_number: stream.number, schema: Some(schema) }
                    .encode_to_vec())?;
            }
        }
        out.flush().or_cannot("write", path)
    })
}

/// A checkpoint being read from the front.
pub(crate) struct Reader<R> {
    path: PathBuf,
    source: R,
    pub applied: Applied,
}

impl Reader<BufReader<File>> {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(path, BufReader::new(File::open(path).or_cannot("open", path)?))
    }
}

impl<R: BufRead> Reader<R> {
    /// `path` is for error messages.
    pub fn new(path: &Path, mut source: R) -> Result<Self> {
        let mut preamble = Vec::new();
        source
            .by_ref()
            .take(PREAMBLE_BYTES as u64)
            .read_to_end(&mut preamble)
            .or_cannot("read", path)?;
        MAGIC.strip(path, &preamble)?;
        let mut reader = Self { path: path.to_owned(), source, applied: Applied::default() };
        reader.applied = reader.section()?;
        Ok(reader)
    }

    /// Reads the state and leaves the schemas unread.
    pub fn state(&mut self) -> Result<State> {
        self.section()
    }

    /// Reads and checks all the rest, and gives each schema to `keep`.
    pub fn load(mut self, mut keep: impl FnMut(StoredSchema)) -> Result<Machine> {
        let state = self.state()?;
        (0..state.schema_count).try_for_each(|_| self.section().map(&mut keep))?;
        if !self.source.fill_buf().or_cannot("read", &self.path)?.is_empty() {
            return Err(Error::damaged(&self.path, "it has bytes after its last section"));
        }
        Ok(Machine { applied: self.applied, state })
    }

    /// Checks all the rest, and returns what the checkpoint covers.
    pub fn verify(self) -> Result<Applied> {
        Ok(self.load(drop)?.applied)
    }

    fn section<M: Message + Default>(&mut self) -> Result<M> {
        let body = file::read_section(&self.path, &mut self.source)?;
        M::decode(&body[..]).map_err(|cause| Error::damaged(&self.path, cause))
    }
}
