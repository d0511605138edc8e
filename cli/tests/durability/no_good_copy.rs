//! Rows of which no node has a good copy fail by name, and take nothing else with them.

use std::ops::Range;

use forebay_client::{Commit, Reason, StreamConfig};
use forebay_testkit::Node;
use serde_json::json;

use crate::files::{Harm, wait_for_checkpoint};
use crate::support::*;

/// One batch.
const LOST: Range<u64> = 40..40 + BATCH_ROWS;

async fn assert_only_the_lost_rows_fail(node: &Node, end_offset: u64) {
    for from in [0, LOST.end - 1] {
        let (reached, ended) = read_rows(node, "s", from).await;
        let error = ended.unwrap_err();
        assert_eq!(error.reason(), Some(Reason::DataDamaged), "{error}");
        assert_eq!((reached, error.offsets()), (LOST.start.max(from), Some(LOST)));
    }
    assert_serves(node, "s", LOST.end..end_offset).await;

    let output = node.cli(["read", "s"]).fails().await;
    let range = format!("offsets [{}, {})", LOST.start, LOST.end);
    assert!(output.stderr.contains(&range) && output.stderr.contains("damaged"), "{output}");
}

async fn lose_a_batch_everywhere(node_count: usize) {
    let (cluster, client) = start(node_count).await;
    client.create_stream("other", StreamConfig::default()).await.unwrap();
    append(&client, "s", 0..LOST.start).await;
    let shared_entry = Commit::new().records("s", rows("s", LOST)).record("other", row("other", 0));
    commit(&client.producer(plain()).await.unwrap(), shared_entry).await;
    append(&client, "s", LOST.end..ROWS).await;
    cluster.settle().await;

    kill_all(&cluster);
    let unreadable = json!([{"stream": "s", "start_offset": LOST.start, "end_offset": LOST.end}]);
    for node in cluster.nodes() {
        let wound = Harm::FlipPayload.inflict(node, LOST.start + 1);
        let diagnosis = diagnose_damage(node).await;
        assert_eq!(faulty_paths(&diagnosis), [&wound.spot.segment]);
        assert_eq!(diagnosis["unreadable"], unreadable);
    }
    start_all(&cluster).await;

    append(&client, "s", ROWS..ROWS + 1).await;
    for node in cluster.nodes() {
        assert_only_the_lost_rows_fail(node, ROWS + 1).await;
        assert_serves(node, "other", 0..1).await;
    }
    // Failed attempts at repair must not hide the loss.
    for node in cluster.nodes() {
        node.stop().await;
        assert_eq!(diagnose_damage(node).await["unreadable"], unreadable);
    }
}

#[tokio::test]
async fn on_a_single_node() {
    lose_a_batch_everywhere(1).await;
}

#[tokio::test]
async fn on_all_three_nodes() {
    lose_a_batch_everywhere(3).await;
}

#[tokio::test]
async fn a_lost_head_that_a_checkpoint_covers_costs_only_its_own_rows() {
    let (cluster, client) = filled(1).await;
    let node = cluster.node(0);
    wait_for_checkpoint(node).await;
    node.stop().await;
    let wound = Harm::FlipHead.inflict(node, LOST.start);
    assert_eq!(faulty_paths(&diagnose_damage(node).await), [&wound.spot.segment]);

    start_all(&cluster).await;
    append(&client, "s", ROWS..ROWS + 1).await;
    assert_only_the_lost_rows_fail(node, ROWS + 1).await;
}

#[tokio::test]
async fn a_new_node_joins_past_the_loss_and_reports_it_too() {
    let (mut cluster, _) = filled(1).await;
    kill_all(&cluster);
    Harm::FlipPayload.inflict(cluster.node(0), LOST.start);
    start_all(&cluster).await;

    let added = cluster.add_node().await;
    assert_only_the_lost_rows_fail(cluster.node(added), ROWS).await;
}

#[tokio::test]
async fn a_forced_recovery_does_not_take_the_loss_for_a_trim() {
    let (mut cluster, _) = filled(1).await;
    kill_all(&cluster);
    Harm::FlipPayload.inflict(cluster.node(0), 0);
    start_all(&cluster).await;
    let added = cluster.add_node().await;
    kill_all(&cluster);

    // It was sent the batch as a stub, which is also how a trimmed one looks.
    let survivor = cluster.node(added);
    offline("cluster recover --yes", survivor.data_dir()).succeeds().await;
    survivor.start().await;
    survivor.wait_ready().await;
    let error = read_rows(survivor, "s", 0).await.1.unwrap_err();
    assert_eq!((error.reason(), error.offsets()), (Some(Reason::DataDamaged), Some(0..BATCH_ROWS)));
}
