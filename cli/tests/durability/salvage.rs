//! A node needs a head of which nobody has a copy. `forebay cluster recover` gets it running, gives up
//! no more than it must, and says what.

use std::fs;
use std::ops::Range;

use forebay_client::{Place, Reason, StreamConfig};
use forebay_testkit::{Cluster, Node, until};
use serde_json::json;

use crate::files::*;
use crate::support::*;

/// Recovers the one node, which must announce and then have just these offsets of `s`.
async fn recover_keeping(cluster: &Cluster, kept: Range<u64>) {
    let node = cluster.node(0);
    let expected = json!({"stream": "s", "start_offset": kept.start, "end_offset": kept.end});
    let diagnosis = diagnose_damage(node).await;
    assert_eq!(diagnosis["recovery_loss"]["kept"].as_array().unwrap().last(), Some(&expected));
    let output = offline("cluster recover --yes", node.data_dir()).succeeds().await;
    let offsets = format!("offsets [{}, {}) of stream \"s\"", kept.start, kept.end);
    assert!(output.stderr.contains(&offsets), "{output}");

    start_all(cluster).await;
    let client = node.client().await;
    let stream = client.stream("s").await.unwrap();
    assert_eq!(stream.start_offset..stream.end_offset, kept);
    append(&client, "s", kept.end..kept.end + 1).await;
}

/// Leaves a checkpoint of all so far, and two batches after it.
async fn checkpoint_and_append(cluster: &Cluster) -> &Node {
    let node = cluster.node(0);
    node.stop().await;
    start_all(cluster).await;
    append(&node.client().await, "s", ROWS..ROWS + 2 * BATCH_ROWS).await;
    node
}

#[tokio::test]
async fn the_waiting_node_and_doctor_point_to_it_and_the_log_is_cut_at_the_lost_head() {
    let (mut cluster, _) = filled(1).await;
    let node = checkpoint_and_append(&cluster).await;
    node.kill();
    let lost_index = Harm::FlipHead.inflict(node, ROWS + BATCH_ROWS).spot.index();
    node.start().await;
    until("advice", async || node.log().contains("forebay cluster recover")).await;
    node.stop().await;

    let before = fingerprint(node.data_dir());
    let dropped = format!("drops log entries [{lost_index}, ");
    let doctor = offline("doctor", node.data_dir()).fails().await;
    assert!(doctor.text().contains("cluster recover") && doctor.text().contains(&dropped));
    let unasked = offline("cluster recover", node.data_dir()).fails().await;
    assert!(unasked.stderr.contains(&dropped), "{unasked}");
    assert_eq!(fingerprint(node.data_dir()), before);

    recover_keeping(&cluster, 0..ROWS + BATCH_ROWS).await;
    let added = cluster.add_node().await;
    assert_serves(cluster.node(added), "s", 0..ROWS + BATCH_ROWS + 1).await;
    stop_and_assert_sound(cluster.node(0)).await;
}

#[tokio::test]
async fn a_lost_head_that_it_does_not_need_costs_only_its_own_rows() {
    let (cluster, _) = filled(1).await;
    let node = checkpoint_and_append(&cluster).await;
    node.kill();
    for offset in [40, 44, ROWS - 1, ROWS + BATCH_ROWS] {
        Harm::FlipHead.inflict(node, offset);
    }

    recover_keeping(&cluster, 0..ROWS + BATCH_ROWS).await;
    node.stop().await;
    assert_eq!(diagnose_damage(node).await["recovery_loss"], json!(null));
    start_all(&cluster).await;
    for (from, lost) in [(0, 40), (48, ROWS - BATCH_ROWS)] {
        let (reached, ended) = read_rows(node, "s", from).await;
        assert_eq!((reached, ended.unwrap_err().reason()), (lost, Some(Reason::DataDamaged)));
    }
    assert_serves(node, "s", ROWS..ROWS + BATCH_ROWS + 1).await;
}

#[tokio::test]
async fn without_its_index_it_needs_every_head() {
    let (cluster, _) = filled(1).await;
    let node = cluster.node(0);
    node.stop().await;
    Harm::FlipHead.inflict(node, 100);
    fs::remove_dir_all(index_dir(node)).unwrap();

    recover_keeping(&cluster, 0..100).await;
    assert_serves(node, "s", 0..101).await;
    stop_and_assert_sound(node).await;
}

#[tokio::test]
async fn purged_records_stay_trimmed_although_their_trim_is_cut() {
    let (cluster, client) = filled_and_trimming(1).await;
    let last_index = Spot::of(cluster.node(0), ROWS - 1).index();
    let node = checkpoint_and_append(&cluster).await;
    client.seek_group("s", "g", Place::Offset(ROWS)).await.unwrap();
    cluster.await_purge(last_index).await;
    node.kill();
    remove_checkpoints(node);
    Harm::FlipHead.inflict(node, ROWS + BATCH_ROWS);

    recover_keeping(&cluster, ROWS..ROWS + BATCH_ROWS).await;
    // Its commit was cut too, and nothing that is left shows that it has read them.
    let behind = node.cli(["read", "s", "--group", "g"]).fails().await;
    assert!(behind.stderr.contains("those records are gone"), "{behind}");
    assert_serves(node, "s", ROWS..ROWS + BATCH_ROWS + 1).await;
}

#[tokio::test]
async fn so_do_records_that_the_cleaner_has_dropped() {
    let (cluster, client) = start_trimming(1).await;
    client.create_stream("idle", StreamConfig::default()).await.unwrap();
    append(&client, "idle", 0..1).await;
    append(&client, "s", 0..ROWS).await;
    let node = checkpoint_and_append(&cluster).await;
    client.seek_group("s", "g", Place::Offset(ROWS / 2)).await.unwrap();
    until("the cleaner", async || Spot::find(node, "s", 0).is_none()).await;
    node.kill();
    remove_checkpoints(node);
    Harm::FlipHead.inflict(node, ROWS + BATCH_ROWS);

    let first_on_disk = (0..).find(|offset| Spot::find(node, "s", *offset).is_some()).unwrap();
    recover_keeping(&cluster, first_on_disk..ROWS + BATCH_ROWS).await;
    assert_serves(node, "s", ROWS / 2..ROWS + BATCH_ROWS + 1).await;
    assert_serves(node, "idle", 0..1).await;
}
