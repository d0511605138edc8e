//! Finding and damaging things in a node's files. All that these tests know of the format is here.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use forebay_testkit::{Node, files_under, until};
use memchr::memmem;
use xxhash_rust::xxh3::xxh3_64;

use crate::support::{ROW_BYTES, row};

/// Where a segment's first frame has the marker that every one of its frames starts with.
const MARKER: Range<usize> = 44..48;
/// Where a frame has its term and index.
const ENTRY_ID: Range<usize> = 8..24;

pub fn checkpoint_dir(node: &Node) -> PathBuf {
    node.data_dir().join("group-0/checkpoints")
}

pub fn index_dir(node: &Node) -> PathBuf {
    node.data_dir().join("group-0/index")
}

/// In the order of the log.
pub fn segments(node: &Node) -> Vec<PathBuf> {
    with_extension(&node.data_dir().join("group-0/log"), "segment")
}

pub fn with_extension(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let mut paths = files_under(dir);
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths
}

/// Has a stopped node apply its log again from the snapshot.
pub fn remove_checkpoints(node: &Node) {
    for path in with_extension(&checkpoint_dir(node), "checkpoint") {
        fs::remove_file(path).unwrap();
    }
}

/// The size of all that a node keeps for its log, with its checkpoints and index.
pub fn stored_bytes(node: &Node) -> u64 {
    let files = files_under(&node.data_dir().join("group-0"));
    files.iter().filter_map(|path| path.metadata().ok()).map(|metadata| metadata.len()).sum()
}

/// Differs after any write to a file under `dir`.
pub fn fingerprint(dir: &Path) -> BTreeMap<PathBuf, (u64, SystemTime)> {
    let describe = |path: PathBuf| {
        let modified = path.metadata().unwrap().modified().unwrap();
        let hash = xxh3_64(&fs::read(&path).unwrap());
        (path, (hash, modified))
    };
    files_under(dir).into_iter().map(describe).collect()
}

/// Changes one bit in place, so that a node which has the file open sees it too.
pub fn flip(path: &Path, position: u64) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, position).unwrap();
    file.write_all_at(&[byte[0] ^ 0x10], position).unwrap();
}

pub fn flip_middle(path: &Path) {
    flip(path, path.metadata().unwrap().len() / 2);
}

/// Where an intact row lies.
pub struct Spot {
    pub segment: PathBuf,
    frame_position: u64,
    row_position: u64,
    entry_id: Vec<u8>,
}

impl Spot {
    pub fn find(node: &Node, stream: &str, offset: u64) -> Option<Self> {
        let row = row(stream, offset);
        segments(node).into_iter().find_map(|segment| {
            let bytes = fs::read(&segment).ok()?;
            let row_position = memmem::find(&bytes, &row)?;
            let frame_position = memmem::rfind(&bytes[..row_position], &bytes[MARKER])?;
            Some(Self {
                segment,
                frame_position: frame_position as u64,
                row_position: row_position as u64,
                entry_id: bytes[frame_position..][ENTRY_ID].to_vec(),
            })
        })
    }

    /// Of the log entry that holds the row.
    pub fn index(&self) -> u64 {
        u64::from_le_bytes(*self.entry_id.last_chunk().unwrap())
    }

    /// Of a row of `s`, which must be there.
    pub fn of(node: &Node, offset: u64) -> Self {
        Self::find(node, "s", offset)
            .unwrap_or_else(|| panic!("row {offset} is not in the files of {}", node.address()))
    }
}

/// What may happen to a row of `s` on disk.
#[derive(Clone, Copy, Debug)]
pub enum Harm {
    FlipPayload,
    FlipHead,
    /// Its segment ends in the middle of it.
    Truncate,
    DeleteSegment,
}

impl Harm {
    pub fn inflict(self, node: &Node, offset: u64) -> Wound<'_> {
        let spot = Spot::of(node, offset);
        let mid_row = spot.row_position + ROW_BYTES as u64 / 2;
        match self {
            Self::FlipPayload => flip(&spot.segment, mid_row),
            Self::FlipHead => flip(&spot.segment, spot.frame_position + ENTRY_ID.start as u64),
            Self::Truncate => {
                File::options().write(true).open(&spot.segment).unwrap().set_len(mid_row).unwrap();
            }
            Self::DeleteSegment => fs::remove_file(&spot.segment).unwrap(),
        }
        Wound { node, offset, spot }
    }
}

/// A row that was harmed, and how it was before.
pub struct Wound<'a> {
    node: &'a Node,
    offset: u64,
    pub spot: Spot,
}

impl Wound<'_> {
    /// Waits until the row is back in the node's own files, under the head that it had.
    pub async fn healed(&self) {
        let what = format!("{} to repair row {}", self.node.address(), self.offset);
        until(&what, async || {
            let found = Spot::find(self.node, "s", self.offset);
            found.is_some_and(|found| found.entry_id == self.spot.entry_id)
        })
        .await;
    }
}

/// Waits until a checkpoint covers every segment but the last two.
pub async fn wait_for_checkpoint(node: &Node) {
    until("a checkpoint", async || {
        let checkpoints = with_extension(&checkpoint_dir(node), "checkpoint");
        // Both kinds of file are named for a log index, padded so that the names sort.
        let newest = checkpoints.last().and_then(|path| path.file_stem());
        newest >= segments(node).iter().nth_back(1).and_then(|path| path.file_stem())
    })
    .await;
}
