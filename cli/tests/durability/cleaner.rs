//! An idle stream holds about its own bytes on disk, whatever was written between its rows.

use std::time::Duration;

use forebay_client::{Bytes, Commit, Compression, Place, ProducerOptions, StreamConfig};
use forebay_testkit::{Cluster, eventually_within, until};
use tokio::time::Instant;

use crate::files::{Spot, stored_bytes};
use crate::support::*;

/// Twice the 90 s that the cleaner is meant to take: this only turns a hang into a failure.
const CLEANING_DEADLINE: Duration = Duration::from_secs(180);

/// Space must come back from the middle of the log, because a purge would prove nothing.
async fn assert_row_0_pins_the_log(cluster: &Cluster, index_after_row_0: u64) {
    for member in cluster.status().await.members {
        assert!(member.report.unwrap().log_start_index < index_after_row_0);
    }
}

async fn settled_log_end_index(cluster: &Cluster) -> u64 {
    cluster.settle().await.members[0].report.as_ref().unwrap().log_end_index
}

#[tokio::test]
async fn two_thirds_of_2_gib_come_back_when_a_stream_is_removed() {
    const BULK_PER_IDLE_ROW: u64 = 8;
    const IDLE_ROWS: u64 = 2 * GIB / MIB / BULK_PER_IDLE_ROW;
    let cluster = Cluster::builder(FOREBAY, 3).alone().start().await;
    let client = cluster.client().await;
    for stream in ["s", "bulk"] {
        client.create_stream(stream, StreamConfig::default()).await.unwrap();
    }
    append(&client, "s", 0..1).await;
    let index_after_row_0 = settled_log_end_index(&cluster).await;
    let options = ProducerOptions::default().compression(Compression::None);
    let producer = client.producer(options).await.unwrap();
    let bulk = Bytes::from(noise(1, MIB as usize));
    for offset in 1..=IDLE_ROWS {
        for _ in 0..BULK_PER_IDLE_ROW {
            producer.send("bulk", bulk.clone()).await.unwrap();
        }
        producer.send("s", row("s", offset)).await.unwrap();
    }
    producer.close().await.unwrap();
    cluster.settle().await;
    assert!(cluster.nodes().iter().all(|node| stored_bytes(node) > 2 * GIB));

    let removed = Instant::now();
    client.delete_stream("bulk").await.unwrap();
    eventually_within(CLEANING_DEADLINE, "two thirds of the space on every node", async || {
        cluster.nodes().iter().all(|node| stored_bytes(node) < 2 * GIB / 3).then_some(())
    })
    .await;
    eprintln!("two thirds were back on every node after {:.1?}", removed.elapsed());

    assert_row_0_pins_the_log(&cluster, index_after_row_0).await;
    for node in cluster.nodes() {
        assert_serves(node, "s", 0..IDLE_ROWS + 1).await;
    }
}

#[tokio::test]
async fn consumed_and_aborted_rows_become_stubs_that_replicate_to_a_wiped_node() {
    const ROUNDS: u64 = 60;
    const DEAD_PER_ROUND: u64 = 6;
    const DEAD_ROWS: u64 = ROUNDS * DEAD_PER_ROUND;
    let (cluster, client) = start(3).await;
    create_trimming_stream(&client, "consumed").await;
    append(&client, "s", 0..1).await;
    let index_after_row_0 = settled_log_end_index(&cluster).await;

    let producer = client.producer(plain()).await.unwrap();
    let (mut aborted, mut open) = (producer.begin(), producer.begin());
    for round in 0..ROUNDS {
        let dead = round * DEAD_PER_ROUND..(round + 1) * DEAD_PER_ROUND;
        for row in rows("aborted", dead.clone()) {
            aborted.send("s", row).await.unwrap();
        }
        open.send("s", row("s", 1 + ROUNDS + round)).await.unwrap();
        // One entry, of which one batch must go and the other stay.
        let across = Commit::new().records("consumed", rows("consumed", dead));
        commit(&producer, across.record("s", row("s", 1 + round))).await;
    }
    cluster.settle().await;
    let dead_bytes = 2 * DEAD_ROWS * ROW_BYTES as u64;
    let holds = |node, stream| Spot::find(node, stream, DEAD_ROWS / 2).is_some();
    for node in cluster.nodes() {
        assert!(holds(node, "consumed") && holds(node, "aborted"));
    }
    let before: Vec<_> = cluster.nodes().iter().map(stored_bytes).collect();

    aborted.abort().await.unwrap();
    client.seek_group("consumed", "g", Place::End).await.unwrap();
    for (node, before) in cluster.nodes().iter().zip(before) {
        let is_clean = async || {
            let is_smaller = stored_bytes(node) < before - dead_bytes * 2 / 3;
            is_smaller && !holds(node, "consumed") && !holds(node, "aborted")
        };
        until("the dead rows to leave the disk", is_clean).await;
    }
    assert_row_0_pins_the_log(&cluster, index_after_row_0).await;

    // After a restart the others have only their cleaned files to send from.
    kill_all(&cluster);
    let wiped = cluster.node(0);
    wiped.wipe();
    start_all(&cluster).await;
    assert!(!holds(wiped, "consumed") && !holds(wiped, "aborted"));

    open.commit().await.unwrap().await.unwrap();
    let end_offset = 1 + 2 * ROUNDS;
    for node in cluster.nodes() {
        assert_serves(node, "s", 0..end_offset).await;
    }
    // A read would also succeed with the help of peers, so look at the files.
    assert!((0..end_offset).all(|offset| Spot::find(wiped, "s", offset).is_some()));
    let consumed = wiped.client().await.stream("consumed").await.unwrap();
    assert_eq!((consumed.start_offset, consumed.end_offset), (DEAD_ROWS, DEAD_ROWS));
    stop_and_assert_sound(wiped).await;
}
