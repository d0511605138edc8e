//! Nodes, rows and commands that several topics share.

use std::ops::Range;
use std::path::Path;

use forebay_client::{Client, Compression, Event, ProducerOptions, ReadOptions};
use forebay_testkit::{Cli, Cluster, Node, Output, noise};
use futures::TryStreamExt;
use serde_json::Value;

pub const FOREBAY: &str = env!("CARGO_BIN_EXE_forebay");
pub const MIB: u64 = 1 << 20;
/// A mebibyte has this many rows.
pub const ROWS_PER_MIB: u64 = 16;

/// A cluster with small segments, and a place for its backups.
pub async fn start(node_count: usize) -> (Cluster, Client, String) {
    let builder = Cluster::builder(FOREBAY, node_count).flags(["--segment-size", "1MiB"]);
    let cluster = builder.start().await;
    let (client, place) = (cluster.client().await, text(&cluster.path("backups")));
    (cluster, client, place)
}

pub async fn log_bytes(client: &Client) -> u64 {
    client.cluster_status().await.unwrap().members[0].report.as_ref().unwrap().log_bytes
}

pub fn text(path: &Path) -> String {
    path.to_str().unwrap().to_owned()
}

/// It has a pattern that the offset decides, since noise is slow to make in bulk.
fn row(offset: u64) -> Vec<u8> {
    noise(offset, 64).repeat((MIB / ROWS_PER_MIB / 64) as usize)
}

/// Stores the rows as they are, a few to a log entry.
pub async fn append(client: &Client, stream: &str, offsets: Range<u64>) {
    client.ensure_stream(stream).await.unwrap();
    let producer = client.producer(ProducerOptions::default().compression(Compression::None));
    let producer = producer.await.unwrap();
    for start in offsets.clone().step_by(4) {
        let batch = start..offsets.end.min(start + 4);
        let ticket = producer.send_each(stream, batch.clone().map(|it| row(it).into()), None);
        assert_eq!(ticket.await.unwrap().await.unwrap().offsets(stream), Some(batch));
    }
    producer.close().await.unwrap();
}

pub async fn assert_serves(node: &Node, stream: &str, offsets: Range<u64>) {
    let mut reader = node.client().await.read(stream, ReadOptions::default()).await.unwrap();
    let mut next = offsets.start;
    while let Some(event) = reader.try_next().await.unwrap() {
        if let Event::Record(record) = event {
            assert!(record.offset == next && record.value == row(next), "row {next} of {stream}");
            next += 1;
        }
    }
    assert_eq!(next, offsets.end, "the end of {stream}");
}

/// A command that needs no cluster.
pub fn offline<'a>(args: impl IntoIterator<Item = &'a str>) -> Cli {
    Cli::new(FOREBAY, args)
}

pub async fn json(command: Cli) -> Value {
    command.succeeds().await.json()
}

pub struct Taken {
    pub id: String,
    pub bytes: u64,
    pub sent_bytes: u64,
}

impl Taken {
    /// Of a `forebay backup --json`.
    pub fn of(output: &Output) -> Self {
        assert!(output.status.success(), "{output}");
        let report = output.json();
        let number = |field| report[field].as_u64().unwrap();
        let id = report["id"].as_str().unwrap().to_owned();
        Self { id, bytes: number("bytes"), sent_bytes: number("sent_bytes") }
    }
}

pub fn backup_args(place: &str) -> [&str; 5] {
    ["backup", place, "--json", "--object-size", "1MiB"]
}

pub async fn backup(cluster: &Cluster, place: &str) -> Taken {
    Taken::of(&cluster.cli(backup_args(place)).run().await)
}

/// The offsets of `stream` that `backup verify` finds.
pub async fn verified(place: &str, id: &str, stream: &str) -> Range<u64> {
    let report = json(offline(["backup", "verify", place, "--backup", id, "--json"])).await;
    let found =
        report["streams"].as_array().unwrap().iter().find(|it| it["stream"] == stream).unwrap();
    found["start_offset"].as_u64().unwrap()..found["end_offset"].as_u64().unwrap()
}

/// The state of each backup, oldest first.
pub async fn states(place: &str) -> Vec<String> {
    let listed = json(offline(["backup", "ls", place, "--json"])).await;
    listed.as_array().unwrap().iter().map(|it| it["state"].as_str().unwrap().to_owned()).collect()
}

/// Loses a node's disk, and starts it from a backup. `choice` is the place, and any flags.
pub async fn restore_over(node: &Node, choice: &[&str]) -> Output {
    node.wipe();
    let data_dir = text(node.data_dir());
    let args = ["restore", "--data-dir", &data_dir].into_iter().chain(choice.iter().copied());
    let output = offline(args).succeeds().await;
    node.start().await;
    node.wait_ready().await;
    assert!(!node.log().contains("is not an address"), "{}", node.log());
    output
}

#[track_caller]
pub fn assert_says(output: &Output, parts: &[&str]) {
    assert!(
        parts.iter().all(|part| output.stderr.contains(part)),
        "not all of {parts:?} in {output}"
    );
}
