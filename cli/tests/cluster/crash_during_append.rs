//! A file goes in exactly once, whoever dies on the way.

use forebay_client::{Client, StreamConfig};
use forebay_testkit::Cluster;

use crate::support::*;

const LINES: u64 = 2_000_000;
/// How far the appender gets before each kill.
const STRIDE: u64 = 100_000;

/// The stream has no group, so `max_bytes` is a gate that the appender cannot pass. It lies well
/// ahead of each kill: the kill meets writes in flight, and cannot come too late.
async fn set_gate(client: &Client, max_bytes: usize) {
    let config = StreamConfig { max_bytes: Some(max_bytes as u64), ..StreamConfig::default() };
    client.update_stream("s", config).await.unwrap();
}

#[tokio::test]
async fn two_million_lines_survive_a_leader_kill_and_an_appender_kill() {
    let cluster = Cluster::builder(FOREBAY, 3).alone().start().await;
    let client = cluster.client().await;
    let lines = numbered_lines(LINES, 32);
    let file = cluster.path("input");
    std::fs::write(&file, &lines).unwrap();
    let append =
        || cluster.cli(["append", "s", "--producer", "loader", "--file", file.to_str().unwrap()]);

    client.create_stream("s", StreamConfig::default()).await.unwrap();
    set_gate(&client, lines.len() / 3).await;
    let leader = cluster.leader().await;
    let appender = append().spawn();
    stream_when(&client, "s", "the first lines", |info| info.end_offset >= STRIDE).await;
    leader.kill();

    let at_leader_kill = client.stream("s").await.unwrap().end_offset;
    set_gate(&client, lines.len() * 2 / 3).await;
    let goal = at_leader_kill + STRIDE;
    stream_when(&client, "s", "lines under the next leader", |info| info.end_offset >= goal).await;
    appender.kill().await;
    assert!(client.stream("s").await.unwrap().end_offset < LINES);

    leader.start().await;
    set_gate(&client, 0).await;
    for _resume_then_repeat in 0..2 {
        append().succeeds().await;
        assert_eq!(client.stream("s").await.unwrap().end_offset, LINES);
    }
    for node in cluster.nodes() {
        assert_same_lines(&node.cli(["read", "s"]).succeeds().await.stdout, &lines);
    }
}

#[tokio::test]
async fn what_was_acknowledged_survives_killing_every_node_at_once() {
    let cluster = small_segments(3).start().await;
    let lines = numbered_lines(20_000, 100);
    cluster.cli(["append", "s"]).stdin(lines.clone()).succeeds().await;

    cluster.nodes().iter().for_each(|node| node.kill());
    for node in cluster.nodes() {
        node.start().await;
    }
    for node in cluster.nodes() {
        assert_same_lines(&node.cli(["read", "s"]).succeeds().await.stdout, &lines);
    }
}
