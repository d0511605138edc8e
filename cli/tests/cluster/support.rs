//! Clusters, test data and waits that several topics share.

use forebay_client::proto::v1::{StreamConfig, StreamInfo};
use forebay_client::{Client, Place};
use forebay_testkit::{Cluster, ClusterBuilder, eventually};
pub use forebay_testkit::{create_trimming_stream, noise, throughout};

pub const FOREBAY: &str = env!("CARGO_BIN_EXE_forebay");
pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

/// A cluster whose small segments make purges quick.
pub fn small_segments(node_count: usize) -> ClusterBuilder {
    Cluster::builder(FOREBAY, node_count).flags(["--segment-size", "64KiB"])
}

/// A cluster with the empty stream `s`, and a client of all its nodes.
pub async fn cluster_with_stream(node_count: usize) -> (Cluster, Client) {
    let cluster = Cluster::start(FOREBAY, node_count).await;
    let client = cluster.client().await;
    client.create_stream("s", StreamConfig::default()).await.unwrap();
    (cluster, client)
}

/// Moves the group of a trimming stream to `offset`, and waits for the trim.
pub async fn trim_to(client: &Client, stream: &str, offset: u64) {
    client.seek_group(stream, "g", Place::Offset(offset)).await.unwrap();
    stream_when(client, stream, "a trim", |info| info.start_offset == offset).await;
}

/// Waits until a stream meets `condition`.
pub async fn stream_when(
    client: &Client,
    stream: &str,
    what: &str,
    condition: impl Fn(&StreamInfo) -> bool,
) -> StreamInfo {
    eventually(what, async || Some(client.stream(stream).await.unwrap()).filter(&condition)).await
}

/// `count` distinct lines, each of a number and about `noise_len` bytes of noise.
pub fn numbered_lines(count: u64, noise_len: usize) -> Vec<u8> {
    let mut lines = Vec::new();
    for number in 0..count {
        lines.extend(format!("{number} ").bytes());
        lines.extend(noise(number, noise_len + number as usize % 7));
        lines.push(b'\n');
    }
    lines
}

/// Like `assert_eq!`, but names the first line that differs instead of printing megabytes.
#[track_caller]
pub fn assert_same_lines(actual: &[u8], expected: &[u8]) {
    if actual == expected {
        return;
    }
    let same = actual.iter().zip(expected).take_while(|(a, b)| a == b).count();
    let line = expected[..same].iter().filter(|&&byte| byte == b'\n').count();
    panic!("got {} bytes for {}; they differ from line {line}", actual.len(), expected.len());
}
