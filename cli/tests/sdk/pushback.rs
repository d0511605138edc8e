//! A producer whose stream is full.

use std::time::Duration;

use forebay_client::{
    Client, ClientOptions, ConsumerOptions, Event, GroupConfig, Place, ProducerOptions, Reason,
    StreamConfig,
};
use forebay_testkit::{Cluster, until, within};
use futures::{FutureExt, TryStreamExt};

use crate::support::{expect_stream, numbered, refused, start, temporary};

const MAX_BYTES: u64 = 100_000;

async fn set_max_bytes(client: &Client, max_bytes: u64) {
    let config = StreamConfig { max_bytes: Some(max_bytes), ..StreamConfig::default() };
    client.update_stream("s", config).await.unwrap();
}

/// Stream `s` is small, and group `g` holds all of it.
async fn start_small() -> (Cluster, Client) {
    let (cluster, client) = start(1).await;
    set_max_bytes(&client, MAX_BYTES).await;
    client.create_group("s", "g", Place::Start, GroupConfig::default()).await.unwrap();
    (cluster, client)
}

#[tokio::test]
async fn pushback_is_waited_out_with_no_retries_allowed() {
    let (cluster, client) = start_small().await;
    let never_retry = ClientOptions::default().retry_for(Duration::ZERO);
    let impatient = Client::connect_with(cluster.addresses(), never_retry).await.unwrap();
    let producer = temporary(&impatient).await;
    assert_eq!(producer.batch_bytes("s").await.unwrap() as u64, MAX_BYTES / 4);

    for number in 0..500 {
        producer.send("s", numbered(number, 1000)).await.unwrap();
    }
    until("pushback", async || producer.is_pushed_back()).await;

    let options = ConsumerOptions::default().max_records(500);
    let mut consumer = client.consumer("s", "g", options).await.unwrap();
    let mut numbers = 0..500_u64;
    while let Some(event) = within("an event", consumer.try_next()).await.unwrap() {
        match event {
            Event::Record(record) => {
                assert_eq!(record.value[..8], numbers.next().unwrap().to_be_bytes())
            }
            Event::TransactionEnd { next_offset } => consumer.commit(next_offset).await.unwrap(),
        }
    }
    within("the close", producer.close()).await.unwrap();
    assert!(numbers.is_empty() && !producer.is_pushed_back());
    assert_eq!(client.stream("s").await.unwrap().end_offset, 500);
}

#[tokio::test]
async fn a_pushed_back_producer_holds_little_and_a_cancelled_send_writes_nothing() {
    let (_cluster, client) = start_small().await;
    let options = ProducerOptions::default().batch_bytes(10_000).max_in_flight_bytes(50_000);
    let producer = client.producer(options).await.unwrap();
    // The first send also waits for the stream to be looked up.
    producer.send("s", numbered(0, 1000)).await.unwrap();

    let mut queued = 1;
    until("a send that has to wait", async || {
        for _ in 0..20 {
            let was_pushed_back = producer.is_pushed_back();
            let Some(sent) = producer.send("s", numbered(queued, 1000)).now_or_never() else {
                return was_pushed_back;
            };
            sent.unwrap();
            queued += 1;
        }
        false
    })
    .await;
    // The stream, the requests in flight, and three batches.
    assert!(queued <= 100 + 50 + 30, "{queued} records");

    set_max_bytes(&client, 0).await;
    within("the close", producer.close()).await.unwrap();
    expect_stream(&client, "s", queued).await;
}

#[tokio::test]
async fn the_pushback_timeout_fails_the_producer_without_a_hole() {
    let (_cluster, client) = start_small().await;
    let options = ProducerOptions::default().pushback_timeout(Duration::from_millis(100));
    let producer = client.producer(options).await.unwrap();
    producer.send("s", numbered(0, 60_000)).await.unwrap().await.unwrap();

    let large = producer.send("s", numbered(1, 60_000)).await.unwrap();
    let small_enough = producer.send("s", numbered(2, 8)).await.unwrap();

    assert!(refused(within("the timeout", large).await, Reason::StreamFull).is_retryable());
    refused(small_enough.await, Reason::StreamFull);
    expect_stream(&client, "s", 1).await;
}

#[tokio::test]
async fn an_open_transaction_survives_pushback_that_holds_up_its_signs_of_life() {
    let (_cluster, client) = start_small().await;
    let options = ProducerOptions::default().batch_bytes(1000);
    let producer =
        client.producer(options.transaction_timeout(Duration::from_secs(2))).await.unwrap();
    let mut transaction = producer.begin();
    for number in 0..50 {
        transaction.send("t", numbered(number, 100)).await.unwrap();
    }
    for number in 0..2 {
        producer.send("s", numbered(number, 60_000)).await.unwrap();
    }

    // Another producer's timeout measures out more than twice the transaction's.
    let options = ProducerOptions::default().pushback_timeout(Duration::from_secs(3));
    until("pushback", async || producer.is_pushed_back()).await;
    let clock = client.producer(options).await.unwrap().send("s", numbered(9, 60_000)).await;
    refused(within("the timeout", clock.unwrap()).await, Reason::StreamFull);

    set_max_bytes(&client, 0).await;
    within("the commit", transaction.commit().await.unwrap()).await.unwrap();
    assert_eq!(expect_stream(&client, "t", 50).await, [50]);
}
