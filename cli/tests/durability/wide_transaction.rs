//! A 2 GiB transaction of 4 MiB rows is all or nothing through leader kills, and is never in memory.

use std::ops::Range;

use forebay_client::{Bytes, Event, ProducerOptions, ReadOptions, StreamConfig, Transaction};
use forebay_testkit::{Cluster, Node, within};
use futures::TryStreamExt;

use crate::support::*;

const WIDE_ROW_BYTES: usize = 4 * MIB as usize;
const WIDE_ROWS: u64 = 2 * GIB / WIDE_ROW_BYTES as u64;

/// Each row starts one byte further into the noise, so that all differ.
fn wide_row(noise: &Bytes, offset: u64) -> Bytes {
    noise.slice(offset as usize..offset as usize + WIDE_ROW_BYTES)
}

async fn send(transaction: &mut Transaction, noise: &Bytes, offsets: Range<u64>) {
    for offset in offsets {
        within("room for a row", transaction.send("s", wide_row(noise, offset))).await.unwrap();
    }
}

/// The figure starts afresh with each process, so this comes before every kill.
fn assert_bounded_memory(node: &Node) {
    let peak_bytes = node.peak_rss_bytes();
    eprintln!("{} had at most {} MiB in memory", node.address(), peak_bytes / MIB);
    assert!(peak_bytes < GIB / 2, "{} held much of the transaction in memory", node.address());
}

#[tokio::test]
async fn it_survives_a_leader_kill_while_it_is_staged_and_another_as_it_commits() {
    let cluster = Cluster::builder(FOREBAY, 3).alone().start().await;
    let client = cluster.client().await;
    client.create_stream("s", StreamConfig::default()).await.unwrap();
    let noise = Bytes::from(noise(1, WIDE_ROW_BYTES + WIDE_ROWS as usize));
    let producer = client.producer(ProducerOptions::named("source")).await.unwrap();
    let mut transaction = producer.begin();

    send(&mut transaction, &noise, 0..WIDE_ROWS / 2).await;
    let first = cluster.leader().await;
    assert_bounded_memory(first);
    first.restart().await;
    send(&mut transaction, &noise, WIDE_ROWS / 2..WIDE_ROWS).await;
    wait_for_staging(&client, "s", 2 * GIB - 4 * WIDE_ROW_BYTES as u64).await;
    cluster.settle().await;
    for node in cluster.nodes() {
        assert_serves(node, "s", 0..0).await;
    }

    let second = cluster.leader().await;
    let ticket = transaction.commit().await.unwrap();
    // Lets the request leave, so that the kill races with it.
    tokio::task::yield_now().await;
    assert_bounded_memory(second);
    second.restart().await;
    let end_offset = client.stream("s").await.unwrap().end_offset;
    assert!([0, WIDE_ROWS].contains(&end_offset), "{end_offset} rows are visible");
    assert_eq!(within("the commit", ticket).await.unwrap().offsets("s"), Some(0..WIDE_ROWS));

    let mut reader = first.client().await.read("s", ReadOptions::default()).await.unwrap();
    let mut next = async || within("the next row", reader.try_next()).await.unwrap();
    for offset in 0..WIDE_ROWS {
        let Some(Event::Record(record)) = next().await else { panic!("it ended at row {offset}") };
        assert!(record.offset == offset && record.value == wide_row(&noise, offset), "{offset}");
    }
    assert!(matches!(next().await, Some(Event::TransactionEnd { next_offset: WIDE_ROWS })));
    assert!(next().await.is_none());
    for node in cluster.nodes() {
        let info = node.client().await.stream("s").await.unwrap();
        assert_eq!((info.end_offset, info.staged_bytes), (WIDE_ROWS, 0));
        assert_bounded_memory(node);
    }
}
