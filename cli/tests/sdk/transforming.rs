//! Consume, transform, produce.

use std::convert::Infallible;
use std::error::Error as _;
use std::num::ParseIntError;

use forebay_client::{Commit, Reason, Record, StoredRecord, TransformOptions};
use forebay_testkit::{until, within};
use tokio::sync::watch;

use crate::support::{
    content, expect_stream, numbered, refused, start, temporary, wait_for_end, write,
};

fn to_the_end() -> TransformOptions {
    TransformOptions::new("s", "g").follow(false)
}

fn copy(record: StoredRecord) -> Result<[(&'static str, Record); 1], Infallible> {
    Ok([("t", Record::new(record.value))])
}

/// Writes the number `n` to `t`, `n` times.
fn repeat(record: StoredRecord) -> Result<Vec<(&'static str, Record)>, ParseIntError> {
    Ok(vec![("t", Record::new(record.value)); record.subject.parse()?])
}

#[tokio::test]
async fn output_keeps_the_inputs_transactions_and_a_second_run_adds_nothing() {
    let (_cluster, client) = start(1).await;
    write(&client, "s", "1 2 | 0 | 3 | 0 0 |").await;
    for _ in 0..2 {
        within("the transform", client.transform(to_the_end(), repeat)).await.unwrap();
        assert_eq!(content(&client, "t").await, "1 2 2 | 3 3 3 |");
        let group = client.group("s", "g").await.unwrap();
        assert_eq!((group.offset, group.holder), (6, None));
        assert_eq!(client.producers().await.unwrap(), []);
    }
}

#[tokio::test]
async fn a_failure_keeps_earlier_transactions_and_nothing_of_its_own() {
    let (_cluster, client) = start(1).await;
    write(&client, "s", "1 | 50000 bad | 2 |").await;

    let error = within("the transform", client.transform(to_the_end(), repeat)).await.unwrap_err();

    assert!(error.to_string().contains("offset 2"), "{error}");
    assert!(error.source().unwrap().is::<ParseIntError>());
    assert_eq!(content(&client, "t").await, "1 |");
    assert_eq!(client.stream("t").await.unwrap().staged_bytes, 0);
    assert_eq!(client.group("s", "g").await.unwrap().offset, 1);
}

#[tokio::test]
async fn runs_that_are_cancelled_midway_write_each_output_once() {
    let (_cluster, client) = start(1).await;
    let producer = temporary(&client).await;
    let mut ends = Vec::new();
    // Each run gets new input and is cancelled halfway through it, once within one transaction.
    for (first, transaction_size) in [(0, 1_u64), (20_000, 20_000), (40_000, 4)] {
        for start in (first..first + 20_000).step_by(transaction_size as usize) {
            let records = (start..start + transaction_size).map(|number| numbered(number, 200));
            producer.commit(Commit::new().records("s", records)).await.unwrap();
            ends.push(start + transaction_size);
        }
        let (tell, mut reached) = watch::channel(0);
        let watched_copy = |record: StoredRecord| {
            tell.send_replace(record.offset);
            copy(record)
        };
        let run = client.transform(TransformOptions::new("s", "g"), watched_copy);
        tokio::select! {
            ended = run => panic!("{ended:?}"),
            _ = within("progress", reached.wait_for(|&offset| offset >= first + 10_000)) => {}
        }
    }
    producer.close().await.unwrap();
    within("the transform", client.transform(to_the_end(), copy)).await.unwrap();

    assert_eq!(expect_stream(&client, "t", 60_000).await, ends);
}

#[tokio::test]
async fn a_following_transform_ends_when_another_takes_over() {
    let (_cluster, client) = start(1).await;
    let following = client.clone();
    let first =
        tokio::spawn(
            async move { following.transform(TransformOptions::new("s", "g"), copy).await },
        );
    write(&client, "s", "a |").await;
    wait_for_end(&client, "t", 1).await;

    client.transform(to_the_end(), copy).await.unwrap();

    refused(within("the first to end", first).await.unwrap(), Reason::Fenced);
    assert_eq!(content(&client, "t").await, "a |");
}

#[tokio::test]
async fn a_failed_write_ends_a_transform_whose_input_is_idle() {
    let (_cluster, client) = start(1).await;
    let lose_the_output = async {
        write(&client, "s", "a |").await;
        until("the output", async || content(&client, "t").await == "a |").await;
        client.delete_stream("t").await.unwrap();
        write(&client, "s", "b |").await;
    };
    let transform = within("the failure", client.transform(TransformOptions::new("s", "g"), copy));

    let (ended, ()) = tokio::join!(transform, lose_the_output);
    refused(ended, Reason::StreamNotFound);
    assert_eq!(client.group("s", "g").await.unwrap().offset, 1);
}
