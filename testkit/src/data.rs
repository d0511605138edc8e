//! Test data, and the streams and files that hold it.

use std::fs;
use std::path::{Path, PathBuf};

use forebay_client::{Client, GroupConfig, Place, StreamConfig};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Bytes that follow from `seed`, do not compress, and hold no line ending.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    (0u64..)
        .flat_map(|word| xxh3_64_with_seed(&word.to_le_bytes(), seed).to_le_bytes())
        .filter(|byte| !b"\r\n".contains(byte))
        .take(len)
        .collect()
}

/// Creates a stream that drops each transaction as soon as its one group, `g`, is past it.
pub async fn create_trimming_stream(client: &Client, stream: &str) {
    let config = StreamConfig { keep_ms: Some(0), ..StreamConfig::default() };
    client.create_stream(stream, config).await.expect("the stream is created");
    let group = client.create_group(stream, "g", Place::Start, GroupConfig::default());
    group.await.expect("the group is created");
}

/// Sorted. A running node may remove any of them at any moment.
pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> = paths
        .flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] })
        .collect();
    files.sort();
    files
}
