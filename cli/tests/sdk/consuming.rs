//! Holding a group, and committing to it.

use std::pin::pin;
use std::time::Duration;

use forebay_client::{Client, Commit, Consumer, ConsumerOptions, Place, Reason};
use forebay_testkit::{until, within};
use futures::StreamExt;
use tokio::time::timeout;

use crate::support::{content, outline, refused, start, temporary, write};

async fn consumer(client: &Client) -> Consumer {
    client.consumer("s", "g", ConsumerOptions::default()).await.unwrap()
}

#[tokio::test]
async fn the_next_holder_starts_at_the_commit_and_finds_its_state() {
    let (_cluster, client) = start(1).await;
    write(&client, "s", "a b | c | d |").await;
    let options = ConsumerOptions::default().follow(false).holder("me");
    refused(client.consumer("s", "g", options.clone().create(false)).await, Reason::GroupNotFound);

    let mut first = client.consumer("s", "g", options.clone()).await.unwrap();
    assert_eq!(client.group("s", "g").await.unwrap().holder(), "me");
    assert_eq!(outline(&mut first).await, "a b | c | d |");
    assert_eq!((first.committed_offset(), first.next_offset(), first.end_offset()), (0, 4, 4));
    first.commit(2).await.unwrap();
    first.commit_with_state(3, "pending").await.unwrap();
    first.commit(3).await.unwrap();
    first.release().await.unwrap();
    assert_eq!(client.group("s", "g").await.unwrap().holder, None);

    let second = client.consumer("s", "g", options).await.unwrap();
    assert_eq!((second.info().offset, &*second.info().state), (3, &b"pending"[..]));
    assert_eq!(outline(second).await, "d |");
}

#[tokio::test]
async fn a_bad_commit_does_not_spoil_the_next() {
    let (_cluster, client) = start(1).await;
    write(&client, "s", "a | b | c |").await;
    let mut consumer = consumer(&client).await;
    consumer.commit(2).await.unwrap();

    refused(consumer.commit(1).await, Reason::InvalidRequest);
    refused(consumer.commit(9).await, Reason::OffsetPastEnd);
    consumer.commit(3).await.unwrap();
    assert_eq!(client.group("s", "g").await.unwrap().offset, 3);
}

#[tokio::test]
async fn a_fenced_consumer_yields_the_error_and_ends() {
    let (_cluster, client) = start(1).await;
    let mut waiting = consumer(&client).await;
    client.seek_group("s", "g", Place::Start).await.unwrap();
    refused(within("the error", waiting.next()).await.unwrap(), Reason::Fenced);
    assert!(waiting.next().await.is_none());

    write(&client, "s", "a b c |").await;
    let mut busy = consumer(&client).await;
    assert_eq!(outline(busy.by_ref().take(1)).await, "a");
    let successor = consumer(&client).await;
    refused(busy.commit(1).await, Reason::Fenced);
    refused(busy.next().await.unwrap(), Reason::Fenced);
    assert!(busy.next().await.is_none());

    busy.release().await.unwrap();
    assert_eq!(outline(successor.take(4)).await, "a b c |");
}

#[tokio::test]
async fn a_standby_waits_through_many_leases_and_takes_over_on_release() {
    let (_cluster, client) = start(1).await;
    let options = ConsumerOptions::default().lease(Duration::from_secs(2));
    let holder = client.consumer("s", "g", options.clone()).await.unwrap();

    let mut standby = pin!(client.consumer("s", "g", options.standby(true)));
    assert!(timeout(Duration::from_secs(5), &mut standby).await.is_err(), "it did not wait");

    let generation = holder.info().generation;
    holder.release().await.unwrap();
    assert!(within("the standby", standby).await.unwrap().info().generation > generation);
}

#[tokio::test]
async fn dropping_a_consumer_releases_its_group() {
    let (_cluster, client) = start(1).await;
    let options = ConsumerOptions::default().lease(Duration::from_secs(3600));
    drop(client.consumer("s", "g", options).await.unwrap());
    until("the release", async || client.group("s", "g").await.unwrap().holder.is_none()).await;
}

#[tokio::test]
async fn staged_commits_move_the_group_with_their_output_or_not_at_all() {
    let (_cluster, client) = start(1).await;
    write(&client, "s", "a | b | c | d |").await;
    let (mut consumer, producer) = (consumer(&client).await, temporary(&client).await);
    for (output, to_offset) in [("A", 1), ("B", 2)] {
        let commit =
            Commit::new().record("t", output).group_commit(consumer.stage_commit(to_offset));
        producer.commit(commit).await.unwrap();
    }
    producer.flush().await.unwrap();
    consumer.commit(3).await.unwrap();

    let late = Commit::new().record("t", "D").group_commit(consumer.stage_commit(4));
    consumer.release().await.unwrap();
    refused(producer.commit(late).await.unwrap().await, Reason::Fenced);

    assert_eq!(client.group("s", "g").await.unwrap().offset, 3);
    assert_eq!(content(&client, "t").await, "A | B |");
}
