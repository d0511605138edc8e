//! A damaged node that restarts and campaigns cannot win with less than it acknowledged.

use std::time::Duration;

use forebay_client::proto::v1::GetStreamRequest;
use forebay_client::proto::v1::streams_client::StreamsClient;
use forebay_testkit::Node;
use tokio::time::timeout;

use crate::files::Harm;
use crate::support::*;

/// Long enough for several elections.
const WATCH: Duration = Duration::from_secs(6);

/// The end of `s`, if the node gives one promptly.
async fn end_offset(node: &Node) -> Option<u64> {
    let mut streams = StreamsClient::connect(node.url()).await.unwrap();
    let answer = streams.get_stream(GetStreamRequest { stream: "s".into() });
    Some(timeout(Duration::from_secs(1), answer).await.ok()?.ok()?.into_inner().end_offset)
}

/// Two nodes acknowledge a row. One goes down, and the other's copy is harmed.
async fn campaign_after(harm: Harm) {
    let (cluster, client) = filled(3).await;
    let holder = cluster.leader().await;
    let [damaged, behind] = cluster.followers().await[..] else { panic!("two followers") };
    let producer = client.producer(plain()).await.unwrap();
    behind.kill();
    // Nothing follows it in the log, so the harm looks just like a write torn by a crash.
    producer.send("s", row("s", ROWS)).await.unwrap().await.unwrap();
    holder.kill();
    damaged.kill();
    let wound = harm.inflict(damaged, ROWS);

    tokio::join!(damaged.start(), behind.start());
    throughout(WATCH, async || {
        let (first, second) = tokio::join!(end_offset(damaged), end_offset(behind));
        for end in [first, second].into_iter().flatten() {
            assert_eq!(end, ROWS + 1, "the two went on without the acknowledged row");
        }
    })
    .await;

    holder.start().await;
    cluster.settle().await;
    append(&client, "s", ROWS + 1..ROWS + 2).await;
    for node in cluster.nodes() {
        assert_serves(node, "s", 0..ROWS + 2).await;
    }
    wound.healed().await;
}

#[tokio::test]
async fn not_with_a_flipped_payload() {
    campaign_after(Harm::FlipPayload).await;
}

#[tokio::test]
async fn not_with_a_flipped_head() {
    campaign_after(Harm::FlipHead).await;
}

#[tokio::test]
async fn not_with_a_truncated_log() {
    campaign_after(Harm::Truncate).await;
}
