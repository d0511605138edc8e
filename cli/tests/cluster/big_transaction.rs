//! A transaction of 1 GiB is all or nothing, and is in nobody's way.

use std::ops::Range;

use forebay_client::{Client, Event, Place, ReadOptions, StreamConfig};
use forebay_testkit::{Cluster, Running, until, within};
use futures::TryStreamExt;

use crate::api::Api;
use crate::support::*;

const GIB: u64 = 1 << 30;
const ROW_BYTES: usize = 64 * KIB;
/// A little over 1 GiB, so that a full 1 GiB is staged whatever the writer still buffers.
const ROWS: u64 = (GIB + 16 * MIB as u64) / ROW_BYTES as u64;

/// Distinct rows, cut from more noise than a batch holds so that they do not compress.
struct Rows(Vec<u8>);

impl Rows {
    fn new() -> Self {
        Self(noise(1, 32 * MIB + ROW_BYTES))
    }

    fn get(&self, row: u64) -> &[u8] {
        &self.0[row as usize * (ROW_BYTES + 1) % (32 * MIB)..][..ROW_BYTES]
    }

    async fn feed(&self, writer: &mut Running, rows: Range<u64>) {
        for row in rows {
            writer.write([self.get(row), b"\n"].concat()).await;
        }
    }
}

async fn start() -> (Cluster, Client) {
    let cluster = Cluster::builder(FOREBAY, 3).alone().start().await;
    let client = cluster.client().await;
    client.create_stream("s", StreamConfig::default()).await.unwrap();
    (cluster, client)
}

async fn wait_for_staging(client: &Client, bytes: u64) {
    stream_when(client, "s", "rows to be staged", |info| info.staged_bytes >= bytes).await;
}

async fn assert_content_everywhere(cluster: &Cluster, expected: &str) {
    for node in cluster.nodes() {
        assert_eq!(Api::of(node).await.content("s").await, expected);
    }
}

#[tokio::test]
async fn it_is_invisible_until_it_commits_and_holds_up_no_other_writer() {
    let (cluster, client) = start().await;
    let rows = Rows::new();
    // The transaction cannot end while its input is open.
    let mut writer = cluster.cli(["append", "s", "--atomic"]).spawn();

    rows.feed(&mut writer, 0..ROWS / 4).await;
    wait_for_staging(&client, GIB / 8).await;
    let small_write = cluster.cli(["append", "s"]).stdin("during\n").succeeds();
    tokio::join!(small_write, rows.feed(&mut writer, ROWS / 4..ROWS / 2));

    let leader = cluster.leader().await;
    leader.restart().await;
    rows.feed(&mut writer, ROWS / 2..ROWS).await;
    wait_for_staging(&client, GIB).await;
    cluster.cli(["append", "s"]).stdin("before\n").succeeds().await;
    cluster.settle().await;
    assert_content_everywhere(&cluster, "0:during |1 1:before |2").await;

    let output = writer.wait().await;
    assert!(output.status.success(), "{output}");
    let info = client.stream("s").await.unwrap();
    assert_eq!((info.end_offset, info.staged_bytes), (2 + ROWS, 0));

    let options = ReadOptions::default().from(Place::Offset(2));
    let mut reader = leader.client().await.read("s", options).await.unwrap();
    let mut next = async || within("the next row", reader.try_next()).await.unwrap();
    for row in 0..ROWS {
        let Some(Event::Record(record)) = next().await else { panic!("it ended at row {row}") };
        assert_eq!(record.offset, 2 + row);
        assert!(record.value == rows.get(row), "row {row} differs");
    }
    let end = next().await;
    assert!(matches!(end, Some(Event::TransactionEnd { next_offset }) if next_offset == 2 + ROWS));
    assert!(next().await.is_none());

    for node in cluster.nodes() {
        assert!(node.peak_rss_bytes() < GIB / 2, "{} held much of it in memory", node.address());
    }
}

#[tokio::test]
async fn it_is_gone_if_its_writer_dies() {
    let (cluster, client) = start().await;
    let mut writer =
        cluster.cli(["append", "s", "--atomic", "--transaction-timeout", "5s"]).spawn();
    Rows::new().feed(&mut writer, 0..ROWS).await;
    wait_for_staging(&client, GIB).await;
    writer.kill().await;

    let info = stream_when(&client, "s", "the abort", |info| info.staged_bytes == 0).await;
    assert_eq!((info.end_offset, info.bytes), (0, 0));
    until("every node to free the disk space", async || {
        let members = cluster.status().await.members;
        members.into_iter().all(|member| member.report.is_some_and(|it| it.log_bytes < GIB / 4))
    })
    .await;

    cluster.cli(["append", "s"]).stdin("after\n").succeeds().await;
    assert_content_everywhere(&cluster, "0:after |1").await;
}
