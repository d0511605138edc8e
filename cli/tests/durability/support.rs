//! Clusters, rows and checks that several topics share.

use std::ops::Range;
use std::path::Path;

use forebay_client::{
    Client, Commit, Compression, Event, Place, Producer, ProducerOptions, ReadOptions, StreamConfig,
};
use forebay_testkit::{Cli, Cluster, Node, until, within};
pub use forebay_testkit::{create_trimming_stream, noise, throughout};
use futures::TryStreamExt;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub const FOREBAY: &str = env!("CARGO_BIN_EXE_forebay");
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

pub const ROW_BYTES: usize = 2048;
pub const BATCH_ROWS: u64 = 4;
/// What [`filled`] writes: about five segments.
pub const ROWS: u64 = 160;

/// The value at an offset. No two are alike, so each can be found in the files.
pub fn row(stream: &str, offset: u64) -> Vec<u8> {
    noise(xxh3_64_with_seed(stream.as_bytes(), offset), ROW_BYTES)
}

pub fn rows(stream: &str, offsets: Range<u64>) -> impl Iterator<Item = Vec<u8>> {
    offsets.map(move |offset| row(stream, offset))
}

/// Stores rows as they are, and stages a transaction after a few of them.
pub fn plain() -> ProducerOptions {
    ProducerOptions::default().compression(Compression::None).batch_bytes(8 * ROW_BYTES)
}

async fn small_segments(node_count: usize) -> (Cluster, Client) {
    let builder = Cluster::builder(FOREBAY, node_count).flags(["--segment-size", "64KiB"]);
    let cluster = builder.start().await;
    let client = cluster.client().await;
    (cluster, client)
}

/// A cluster with small segments and the empty stream `s`.
pub async fn start(node_count: usize) -> (Cluster, Client) {
    let (cluster, client) = small_segments(node_count).await;
    client.create_stream("s", StreamConfig::default()).await.unwrap();
    (cluster, client)
}

/// Like [`start`], but `s` drops what its group `g` has passed.
pub async fn start_trimming(node_count: usize) -> (Cluster, Client) {
    let (cluster, client) = small_segments(node_count).await;
    create_trimming_stream(&client, "s").await;
    (cluster, client)
}

/// Like [`start`], with [`ROWS`] rows of `s` on every node.
pub async fn filled(node_count: usize) -> (Cluster, Client) {
    fill(start(node_count).await).await
}

pub async fn filled_and_trimming(node_count: usize) -> (Cluster, Client) {
    fill(start_trimming(node_count).await).await
}

async fn fill((cluster, client): (Cluster, Client)) -> (Cluster, Client) {
    append(&client, "s", 0..ROWS).await;
    cluster.settle().await;
    (cluster, client)
}

/// Writes each [`BATCH_ROWS`] rows as a log entry of their own.
pub async fn append(client: &Client, stream: &str, offsets: Range<u64>) {
    let producer = client.producer(plain()).await.unwrap();
    for start in offsets.clone().step_by(BATCH_ROWS as usize) {
        let batch = start..offsets.end.min(start + BATCH_ROWS);
        commit(&producer, Commit::new().records(stream, rows(stream, batch))).await;
    }
    producer.close().await.unwrap();
}

pub async fn commit(producer: &Producer, commit: Commit) {
    within("a commit", producer.commit(commit).await.unwrap()).await.unwrap();
}

pub async fn wait_for_staging(client: &Client, stream: &str, bytes: u64) {
    until("rows to be staged", async || client.stream(stream).await.unwrap().staged_bytes >= bytes)
        .await;
}

/// Reads through `node` from `from`, and checks each row. Returns the offset after the last, and
/// how the read ended.
pub async fn read_rows(node: &Node, stream: &str, from: u64) -> (u64, forebay_client::Result<()>) {
    let mut next = from;
    let read = async {
        let options = ReadOptions::default().from(Place::Offset(from));
        let mut reader = node.client().await.read(stream, options).await?;
        while let Some(event) = reader.try_next().await? {
            if let Event::Record(record) = event {
                assert_eq!(record.offset, next);
                assert!(record.value == row(stream, next), "row {next} of {stream} differs");
                next += 1;
            }
        }
        Ok(())
    };
    let ended = within("a read", read).await;
    (next, ended)
}

/// Checks that a read from `offsets.start` gives these rows and no more.
pub async fn assert_serves(node: &Node, stream: &str, offsets: Range<u64>) {
    let (end, ended) = read_rows(node, stream, offsets.start).await;
    ended.unwrap_or_else(|error| panic!("{} failed at row {end}: {error}", node.address()));
    assert_eq!(end, offsets.end, "the end of {stream} on {}", node.address());
}

pub fn kill_all(cluster: &Cluster) {
    cluster.nodes().iter().for_each(Node::kill);
}

pub async fn start_all(cluster: &Cluster) {
    futures::future::join_all(cluster.nodes().iter().map(Node::start)).await;
    cluster.settle().await;
}

/// A command that works on a data directory.
pub fn offline(words: &str, data_dir: &Path) -> Cli {
    let words = words.split(' ').chain(["--data-dir"]).map(Path::new);
    Cli::new(FOREBAY, words.chain([data_dir]))
}

/// What `forebay doctor` says of a stopped node, which it must find damaged.
pub async fn diagnose_damage(node: &Node) -> Value {
    let output = offline("doctor --json", node.data_dir()).fails().await;
    assert_eq!(output.status.code(), Some(1), "{output}");
    output.json()
}

pub fn faulty_paths(diagnosis: &Value) -> Vec<&Path> {
    let faults = diagnosis["faults"].as_array().unwrap();
    faults.iter().map(|fault| Path::new(fault["path"].as_str().unwrap())).collect()
}

/// Stops a node, and has `forebay doctor` find nothing wrong with it.
pub async fn stop_and_assert_sound(node: &Node) {
    node.stop().await;
    let output = offline("doctor --json", node.data_dir()).succeeds().await;
    let diagnosis = output.json();
    assert_eq!((&diagnosis["faults"], &diagnosis["unreadable"]), (&json!([]), &json!([])));
}
