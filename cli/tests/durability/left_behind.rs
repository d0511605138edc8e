//! A node loses a head that its peers cannot supply, because they have purged it or never committed
//! it. It heals by itself.

use std::fs;
use std::ops::Range;

use forebay_client::proto::v1::producers_client::ProducersClient;
use forebay_client::proto::v1::{AppendRequest, Record, Write};
use forebay_client::{Client, Place};
use forebay_testkit::{Cluster, Node, until};
use futures::future::join_all;

use crate::files::*;
use crate::support::*;

const TOOK_A_SNAPSHOT: &str = "a snapshot takes the place of a lost log entry";
const CUT_ITS_LOG: &str = "dropping damaged log entries that were never committed";
/// Rows from here on are never committed.
const STRANDED: u64 = 10_000;

fn others<'a>(cluster: &'a Cluster, node: &Node) -> Vec<&'a Node> {
    cluster.nodes().iter().filter(|other| other.address() != node.address()).collect()
}

/// Consumes `s` up to `offset`, and waits until every node that is up has purged the entry at `index`.
async fn purge(cluster: &Cluster, client: &Client, offset: u64, index: u64) {
    client.seek_group("s", "g", Place::Offset(offset)).await.unwrap();
    cluster.await_purge(index).await;
}

/// The node serves just these rows, is the member that it was, makes a quorum, and has sound files.
async fn assert_healed(cluster: &Cluster, node: &Node, offsets: Range<u64>) {
    cluster.settle().await;
    assert_serves(node, "s", offsets.clone()).await;
    others(cluster, node)[0].kill();
    cluster.settle().await;
    append(&cluster.client().await, "s", offsets.end..offsets.end + 1).await;
    until("the node's files to be sound", async || {
        node.stop().await;
        let is_sound = offline("doctor", node.data_dir()).run().await.status.success();
        node.start().await;
        assert_serves(node, "s", offsets.start..offsets.end + 1).await;
        is_sound
    })
    .await;
}

#[tokio::test]
async fn the_peers_have_purged_past_the_end_of_its_log() {
    let (cluster, client) = filled_and_trimming(3).await;
    let (node, end_index) = (cluster.followers().await[0], cluster.log_end_index().await);
    node.kill();
    remove_checkpoints(node);
    Harm::FlipHead.inflict(node, ROWS - 1);
    append(&client, "s", ROWS..2 * ROWS).await;
    purge(&cluster, &client, 2 * ROWS, end_index).await;
    append(&client, "s", 2 * ROWS..2 * ROWS + 8).await;

    node.start().await;
    assert_healed(&cluster, node, 2 * ROWS..2 * ROWS + 8).await;
    assert!(node.log().contains(TOOK_A_SNAPSHOT));
}

/// The peers purge the first rows while a node is down. That node has the only good copy of the last.
async fn lose_a_purged_head(harm_and_start: impl AsyncFn(&Node)) {
    let (cluster, client) = filled_and_trimming(3).await;
    for node in cluster.nodes() {
        wait_for_checkpoint(node).await;
    }
    let first_index = Spot::of(cluster.node(0), 0).index();
    append(&client, "s", ROWS..2 * ROWS).await;
    cluster.settle().await;
    let node = cluster.followers().await[0];
    node.stop().await;
    purge(&cluster, &client, 2 * ROWS - BATCH_ROWS, first_index).await;
    let peers = others(&cluster, node);
    for peer in &peers {
        peer.stop().await;
        Harm::FlipPayload.inflict(peer, 2 * ROWS - 1);
    }

    harm_and_start(node).await;
    join_all(peers.iter().map(|peer| peer.start())).await;
    assert_healed(&cluster, node, 2 * ROWS - BATCH_ROWS..2 * ROWS).await;
    assert!(node.log().contains(TOOK_A_SNAPSHOT));
}

async fn start_raft(node: &Node) {
    node.start().await;
    until("Raft to run", async || node.status().await.is_some()).await;
}

#[tokio::test]
async fn start_up_needs_a_purged_head_and_later_entries_are_kept() {
    lose_a_purged_head(async |node| {
        remove_checkpoints(node);
        Harm::FlipHead.inflict(node, 0);
        node.start().await;
    })
    .await;
}

#[tokio::test]
async fn a_running_node_is_to_apply_a_purged_head() {
    lose_a_purged_head(async |node| {
        remove_checkpoints(node);
        // With no leader it applies nothing yet.
        start_raft(node).await;
        Harm::FlipHead.inflict(node, 0);
    })
    .await;
}

#[tokio::test]
async fn a_rebuild_of_the_index_needs_a_purged_head() {
    lose_a_purged_head(async |node| {
        fs::remove_dir_all(index_dir(node)).unwrap();
        Harm::FlipHead.inflict(node, 0);
        start_raft(node).await;
    })
    .await;
}

/// Stops the leader with `count` entries that no other node has, and lets the others elect another.
/// Returns it, and the rows of those entries in the order of its log.
async fn strand(cluster: &Cluster, count: u64) -> (&Node, Vec<u64>) {
    let leader = cluster.leader().await;
    // The SDK would send the rows again, and they would be committed after all.
    let producers = ProducersClient::connect(leader.url()).await.unwrap();
    let mut rows: Vec<u64> = (STRANDED..STRANDED + count).collect();
    let peers = others(cluster, leader);
    peers.iter().for_each(|peer| peer.kill());
    for offset in &rows {
        let records = vec![Record { value: row("s", *offset).into(), ..Record::default() }];
        let writes = vec![Write { stream: "s".into(), records, ..Write::default() }];
        let (mut producers, request) =
            (producers.clone(), AppendRequest { writes, ..AppendRequest::default() });
        tokio::spawn(async move { producers.append(request).await });
    }
    let is_written = |offset: &u64| Spot::find(leader, "s", *offset).is_some();
    until("the leader to write the rows", async || rows.iter().all(is_written)).await;
    leader.stop().await;
    rows.sort_by_key(|offset| Spot::of(leader, *offset).index());

    join_all(peers.iter().map(|peer| peer.start())).await;
    cluster.settle().await;
    (leader, rows)
}

#[tokio::test]
async fn its_last_entry_was_replaced_by_one_of_a_later_term() {
    let (cluster, _) = filled(3).await;
    let (node, rows) = strand(&cluster, 1).await;
    Harm::FlipHead.inflict(node, rows[0]);
    append(&cluster.client().await, "s", ROWS..ROWS + 8).await;

    node.start().await;
    assert_healed(&cluster, node, 0..ROWS + 8).await;
    assert!(node.log().contains(CUT_ITS_LOG));
}

#[tokio::test]
async fn the_lost_entry_is_past_the_end_of_an_idle_cluster() {
    let (cluster, _) = filled(3).await;
    let (node, rows) = strand(&cluster, 8).await;
    let wound = Harm::FlipHead.inflict(node, rows[6]);
    assert!(wound.spot.index() > cluster.log_end_index().await);

    node.start().await;
    assert_healed(&cluster, node, 0..ROWS).await;
    assert!(node.log().contains(CUT_ITS_LOG));
}

/// Loses the head of the last committed row and all after it.
async fn lose_both_kinds(cluster: &Cluster) -> &Node {
    let (node, _) = strand(cluster, 8).await;
    remove_checkpoints(node);
    let segment = Harm::FlipHead.inflict(node, ROWS - 1).spot.segment;
    Harm::Truncate.inflict(node, ROWS - 1);
    for later in segments(node).into_iter().filter(|path| *path > segment) {
        fs::remove_file(later).unwrap();
    }
    node
}

#[tokio::test]
async fn committed_entries_are_lost_along_with_the_others() {
    let (cluster, _) = filled(3).await;
    let node = lose_both_kinds(&cluster).await;

    node.start().await;
    assert_healed(&cluster, node, 0..ROWS).await;
    assert!(node.log().contains(CUT_ITS_LOG));
}

#[tokio::test]
async fn a_cut_keeps_the_place_of_a_committed_entry_that_no_peer_can_supply_yet() {
    let (cluster, _) = filled(3).await;
    let node = lose_both_kinds(&cluster).await;
    let [holder, witness] = others(&cluster, node)[..] else { panic!("two peers") };
    let committed_end = cluster.log_end_index().await;
    holder.kill();
    witness.stop().await;
    Harm::FlipHead.inflict(witness, ROWS - 1);
    witness.start().await;

    node.start().await;
    until("the cut", async || node.log().contains(CUT_ITS_LOG)).await;
    let amendment = node.data_dir().join("group-0/log/amendment");
    until("the end of the amendment", async || !amendment.exists()).await;
    node.kill();
    assert_eq!(diagnose_damage(node).await["log_end_index"], committed_end);

    tokio::join!(node.start(), holder.start());
    assert_healed(&cluster, node, 0..ROWS).await;
}

#[tokio::test]
async fn the_peers_snapshot_contradicts_the_entries_after_the_lost_one() {
    let (cluster, _) = filled_and_trimming(3).await;
    let (node, rows) = strand(&cluster, 40).await;
    remove_checkpoints(node);
    Harm::FlipHead.inflict(node, 0);
    let client = cluster.client().await;
    let end = ROWS + 10 * BATCH_ROWS;
    append(&client, "s", ROWS..end).await;
    purge(&cluster, &client, end, Spot::of(node, rows[0]).index()).await;
    assert!(cluster.log_end_index().await < Spot::of(node, rows[39]).index());

    node.start().await;
    assert_healed(&cluster, node, end..end).await;
    assert!(node.log().contains(TOOK_A_SNAPSHOT) && node.log().contains(CUT_ITS_LOG));
}

#[tokio::test]
async fn raft_itself_overwrites_a_replaced_entry_that_is_lost_once_it_runs() {
    let (cluster, _) = filled(3).await;
    let (node, rows) = strand(&cluster, 2).await;
    let peers = others(&cluster, node);
    peers.iter().for_each(|peer| peer.kill());
    start_raft(node).await;
    Harm::FlipHead.inflict(node, rows[0]);

    join_all(peers.iter().map(|peer| peer.start())).await;
    assert_healed(&cluster, node, 0..ROWS).await;
}
