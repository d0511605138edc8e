//! What the tests share.

use std::fmt::Debug;
use std::ops::Range;

use forebay_client::{
    Client, Commit, Error, Event, Producer, ProducerOptions, ReadOptions, Reason, Record, Result,
    StreamConfig,
};
use forebay_testkit::{Cluster, until, within};
use futures::{Stream, StreamExt, TryStreamExt};

pub const BINARY: &str = env!("CARGO_BIN_EXE_forebay");

/// A cluster with the empty streams `s` and `t`.
pub async fn start(node_count: usize) -> (Cluster, Client) {
    let cluster = Cluster::start(BINARY, node_count).await;
    let client = cluster.client().await;
    for stream in ["s", "t"] {
        client.create_stream(stream, StreamConfig::default()).await.unwrap();
    }
    (cluster, client)
}

pub async fn temporary(client: &Client) -> Producer {
    client.producer(ProducerOptions::default()).await.unwrap()
}

pub async fn named(client: &Client) -> Producer {
    client.producer(ProducerOptions::named("p")).await.unwrap()
}

/// Writes transactions in the form that [`outline`] gives: `"a b | c |"`.
pub async fn write(client: &Client, stream: &str, transactions: &str) {
    let producer = temporary(client).await;
    for transaction in transactions.split_terminator('|') {
        let records = transaction.split_whitespace().map(|word| Record::from(word).subject(word));
        producer.commit(Commit::new().records(stream, records)).await.unwrap();
    }
    producer.close().await.unwrap();
}

/// Each record's value, and a `|` for each transaction's end, up to the end of `events`.
pub async fn outline(events: impl Stream<Item = Result<Event>>) -> String {
    let word = |event| match event {
        Event::Record(record) => String::from_utf8(record.value.into()).unwrap(),
        Event::TransactionEnd { .. } => "|".to_owned(),
    };
    let words: Vec<_> = within("the events", events.map_ok(word).try_collect()).await.unwrap();
    words.join(" ")
}

pub async fn content(client: &Client, stream: &str) -> String {
    outline(client.read(stream, ReadOptions::default()).await.unwrap()).await
}

/// A record of `bytes` bytes that tells which one it is.
pub fn numbered(number: u64, bytes: usize) -> Record {
    let mut value = number.to_be_bytes().to_vec();
    value.resize(bytes, number as u8);
    Record::new(value)
}

/// Checks that `events` has just the [`numbered`] records `numbers`, each at that offset. Returns
/// where the transactions end.
pub async fn expect_numbered(
    events: impl Stream<Item = Result<Event>>,
    mut numbers: Range<u64>,
) -> Vec<u64> {
    let mut ends = Vec::new();
    let mut events = std::pin::pin!(events);
    while let Some(event) = within("an event", events.next()).await {
        match event.unwrap() {
            Event::Record(record) => {
                assert_eq!(Some(record.offset), numbers.next());
                assert_eq!(record.value[..8], record.offset.to_be_bytes());
            }
            Event::TransactionEnd { next_offset } => ends.push(next_offset),
        }
    }
    assert!(numbers.is_empty(), "{numbers:?} are missing");
    ends
}

pub async fn expect_stream(client: &Client, stream: &str, count: u64) -> Vec<u64> {
    expect_numbered(client.read(stream, ReadOptions::default()).await.unwrap(), 0..count).await
}

pub async fn wait_for_end(client: &Client, stream: &str, offset: u64) {
    let reached = async || client.stream(stream).await.unwrap().end_offset >= offset;
    until(&format!("{stream} to reach {offset}"), reached).await;
}

/// Checks for a refusal that certainly wrote nothing.
#[track_caller]
pub fn refused<T: Debug>(result: Result<T>, reason: Reason) -> Error {
    let error = result.unwrap_err();
    assert_eq!((error.reason(), error.may_have_written()), (Some(reason), false), "{error}");
    error
}
