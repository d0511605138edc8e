//! Transactions that outgrow a batch.

use std::ops::Range;
use std::time::Duration;

use forebay_client::{Client, Commit, Producer, ProducerOptions, Reason, Record, Transaction};
use forebay_testkit::{until, within};

use crate::support::{content, expect_stream, named, numbered, refused, start};

fn small_batches() -> ProducerOptions {
    ProducerOptions::named("p").batch_bytes(1000)
}

/// Begins a transaction, and waits until all but its last batch is staged.
async fn staged(producer: &Producer, stream: &str, numbers: Range<u64>) -> Transaction {
    let mut transaction = producer.begin();
    for number in numbers {
        transaction.send(stream, numbered(number, 100)).await.unwrap();
    }
    producer.flush().await.unwrap();
    transaction
}

async fn staged_bytes(client: &Client) -> u64 {
    client.stream("s").await.unwrap().staged_bytes
}

#[tokio::test]
async fn open_transactions_are_unseen_and_land_in_commit_order() {
    let (_cluster, client) = start(1).await;
    let producer = client.producer(small_batches()).await.unwrap();
    let later = staged(&producer, "s", 101..300).await;
    let earlier = staged(&producer, "s", 1..101).await;
    producer.send("s", numbered(0, 8)).await.unwrap().await.unwrap();
    assert_eq!(expect_stream(&client, "s", 1).await, [1]);

    let earlier = earlier.commit().await.unwrap();
    let later = later.commit_with(Commit::new().record("t", "x").position("end")).await.unwrap();

    assert_eq!(earlier.await.unwrap().offsets("s"), Some(1..101));
    let ack = later.await.unwrap();
    assert_eq!((ack.offsets("s"), ack.offsets("t")), (Some(101..300), Some(0..1)));
    assert_eq!(expect_stream(&client, "s", 300).await, [1, 101, 300]);
    assert_eq!(named(&client).await.position().unwrap(), "end");
}

#[tokio::test]
async fn a_large_commit_is_staged_and_keeps_its_place() {
    let (_cluster, client) = start(1).await;
    let producer = client.producer(small_batches()).await.unwrap();
    producer.send("s", numbered(0, 8)).await.unwrap();
    let large = Commit::new().records("s", (1..500).map(|number| numbered(number, 100)));
    let ticket = producer.commit(large).await.unwrap();
    producer.send("s", numbered(500, 8)).await.unwrap().await.unwrap();

    assert_eq!(ticket.await.unwrap().offsets("s"), Some(1..500));
    assert_eq!(expect_stream(&client, "s", 501).await, [1, 500, 501]);
    assert!(client.producer_info("p").await.unwrap().next_sequence > 50);
}

#[tokio::test]
async fn a_small_or_empty_transaction_is_one_request() {
    let (_cluster, client) = start(1).await;
    let producer = client.producer(small_batches()).await.unwrap();
    staged(&producer, "s", 0..3).await.commit().await.unwrap().await.unwrap();
    assert_eq!(producer.begin().commit().await.unwrap().await.unwrap().appended, []);

    assert_eq!(client.producer_info("p").await.unwrap().next_sequence, 2);
    assert_eq!(expect_stream(&client, "s", 3).await, [3]);
}

#[tokio::test]
async fn aborting_dropping_and_closing_each_free_what_was_staged() {
    let (_cluster, client) = start(1).await;
    // Longer than any wait here, so that it is not the timeout that frees them.
    let options = small_batches().transaction_timeout(Duration::from_secs(3600));
    let producer = client.producer(options).await.unwrap();

    let aborted = staged(&producer, "s", 0..50).await;
    assert!(staged_bytes(&client).await > 0);
    aborted.abort().await.unwrap();
    assert_eq!(staged_bytes(&client).await, 0);

    drop(staged(&producer, "s", 0..50).await);
    until("the abort", async || staged_bytes(&client).await == 0).await;

    let left_open = staged(&producer, "s", 0..50).await;
    within("the close", producer.close()).await.unwrap();
    assert_eq!(staged_bytes(&client).await, 0);
    assert!(!left_open.commit().await.unwrap_err().may_have_written());
    assert_eq!(content(&client, "s").await, "");
}

#[tokio::test]
async fn a_transaction_with_a_refused_record_cannot_commit() {
    let (_cluster, client) = start(1).await;
    let producer = client.producer(small_batches()).await.unwrap();
    let mut transaction = staged(&producer, "s", 0..50).await;

    let bad = Record::new("x").subject("s".repeat(2000));
    refused(transaction.send("s", bad).await, Reason::LimitExceeded);
    refused(transaction.send("s", "next").await, Reason::LimitExceeded);
    refused(transaction.commit().await, Reason::LimitExceeded);

    producer.send("s", "a").await.unwrap().await.unwrap();
    assert_eq!(staged_bytes(&client).await, 0);
    assert_eq!(content(&client, "s").await, "a |");
}

#[tokio::test]
async fn one_open_transaction_too_many_fails_alone() {
    let (_cluster, client) = start(1).await;
    let producer = client.producer(small_batches()).await.unwrap();
    let mut open = Vec::new();
    for first in (0..640).step_by(10) {
        open.push(staged(&producer, "s", first..first + 10).await);
    }
    let another = Commit::new().records("s", (0..20).map(|number| numbered(number, 100)));
    refused(producer.commit(another).await, Reason::LimitExceeded);

    for transaction in open {
        transaction.commit().await.unwrap();
    }
    producer.close().await.unwrap();
    assert_eq!(expect_stream(&client, "s", 640).await.len(), 64);
}

#[tokio::test]
async fn an_idle_transaction_outlives_its_timeout() {
    let (_cluster, client) = start(1).await;
    let options = small_batches().transaction_timeout(Duration::from_secs(3));
    let producer = client.producer(options).await.unwrap();
    let transaction = staged(&producer, "s", 0..50).await;

    // Signs of life come a third of the timeout apart, so five of them span more than all of it.
    let sequence = async || client.producer_info("p").await.unwrap().next_sequence;
    let before = sequence().await;
    until("five signs of life", async || sequence().await >= before + 5).await;

    transaction.commit().await.unwrap().await.unwrap();
    assert_eq!(expect_stream(&client, "s", 50).await, [50]);
}

#[tokio::test]
async fn a_temporary_producer_is_not_replaced_under_an_open_transaction() {
    let (_cluster, client) = start(1).await;
    let producer = client.producer(ProducerOptions::default().batch_bytes(1000)).await.unwrap();
    let transaction = staged(&producer, "s", 0..50).await;
    client.delete_producer(producer.name()).await.unwrap();

    refused(async { transaction.commit().await?.await }.await, Reason::ProducerNotFound);
    assert_eq!(content(&client, "s").await, "");
}
