//! A change of leader shows in no result.

use std::ops::Range;

use forebay_client::{
    Client, Commit, Compression, ConsumerOptions, Producer, ProducerOptions, ReadOptions,
};
use forebay_testkit::{Cluster, Node, within};
use futures::StreamExt;

use crate::support::{expect_numbered, expect_stream, numbered, outline, start, write};

const PER_ROUND: u64 = 20_000;

/// A client whose reads go through the leader at first, so that they suffer with it.
async fn leader_first(cluster: &Cluster) -> Client {
    let mut nodes = vec![cluster.leader().await];
    nodes.extend(cluster.followers().await);
    Client::connect(nodes.into_iter().map(Node::address)).await.unwrap()
}

async fn send(producer: &Producer, numbers: Range<u64>) {
    for number in numbers {
        let commit = Commit::new().record("s", numbered(number, 200)).position(number.to_string());
        within("room", producer.commit(commit)).await.unwrap();
    }
}

/// Runs `fault` on the leader with requests in flight, a transaction open and a reader following.
async fn write_and_read_through(fault: impl AsyncFnOnce(&Client, &Node)) {
    let (cluster, _) = start(3).await;
    let client = leader_first(&cluster).await;
    let leader = cluster.leader().await;
    let options = ProducerOptions::named("p").batch_bytes(50_000).compression(Compression::Lz4);
    let producer = client.producer(options).await.unwrap();
    let follow = ReadOptions::default().follow(true).max_records(2 * PER_ROUND);
    let reader = client.read("s", follow).await.unwrap();

    let write = async {
        let mut transaction = producer.begin();
        for number in 0..1000 {
            transaction.send("t", numbered(number, 200)).await.unwrap();
        }
        send(&producer, 0..PER_ROUND).await;
        tokio::join!(fault(&client, leader), send(&producer, PER_ROUND..2 * PER_ROUND));
        transaction.commit().await.unwrap();
        within("the close", producer.close()).await.unwrap();
    };
    let ((), ends) = tokio::join!(write, expect_numbered(reader, 0..2 * PER_ROUND));

    assert!(ends.into_iter().eq(1..=2 * PER_ROUND));
    assert_eq!(client.stream("s").await.unwrap().end_offset, 2 * PER_ROUND);
    assert_eq!(expect_stream(&client, "t", 1000).await, [1000]);
    let info = client.producer_info("p").await.unwrap();
    assert_eq!(info.epoch, producer.epoch());
    assert_eq!(info.position.unwrap(), (2 * PER_ROUND - 1).to_string());
}

#[tokio::test]
async fn the_leader_is_killed() {
    write_and_read_through(async |_, leader| leader.kill()).await;
}

#[tokio::test]
async fn the_leader_is_paused() {
    write_and_read_through(async |_, leader| leader.pause()).await;
}

#[tokio::test]
async fn the_leader_is_stopped() {
    write_and_read_through(async |_, leader| leader.stop().await).await;
}

#[tokio::test]
async fn leadership_is_handed_over() {
    write_and_read_through(async |client, leader| {
        assert_ne!(client.transfer_leader(None).await.unwrap(), leader.address());
    })
    .await;
}

#[tokio::test]
async fn a_consumer_keeps_its_group_when_the_leader_is_killed() {
    let (cluster, _) = start(3).await;
    let client = leader_first(&cluster).await;
    write(&client, "s", "a |").await;
    let mut consumer = client.consumer("s", "g", ConsumerOptions::default()).await.unwrap();
    assert_eq!(outline(consumer.by_ref().take(2)).await, "a |");

    cluster.leader().await.kill();
    consumer.commit(1).await.unwrap();
    write(&client, "s", "b |").await;

    assert_eq!(outline(consumer.by_ref().take(2)).await, "b |");
    assert_eq!(client.group("s", "g").await.unwrap().generation, consumer.info().generation);
}

#[tokio::test]
async fn a_producer_rides_out_the_restart_of_its_only_node() {
    let (cluster, client) = start(1).await;
    let producer = client.producer(ProducerOptions::default()).await.unwrap();
    send(&producer, 0..1000).await;
    cluster.node(0).kill();
    send(&producer, 1000..2000).await;
    cluster.node(0).start().await;

    within("the close", producer.close()).await.unwrap();
    expect_stream(&client, "s", 2000).await;
}
