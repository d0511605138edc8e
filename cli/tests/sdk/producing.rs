//! Batching, tickets, and what a refusal does to a producer.

use std::time::{Duration, UNIX_EPOCH};

use forebay_client::proto::limits::{MAX_BATCH_RECORDS, MAX_RECORD_BYTES};
use forebay_client::{
    Commit, Compression, Event, Header, ProducerOptions, ReadOptions, Reason, Record, StreamConfig,
};
use forebay_testkit::{until, within};
use futures::TryStreamExt;
use futures::future::try_join_all;

use crate::support::{content, expect_stream, named, numbered, refused, start, temporary};

#[tokio::test]
async fn a_flood_is_batched_and_each_ticket_has_its_own_offset() {
    let (_cluster, client) = start(1).await;
    for compression in [Compression::None, Compression::Lz4, Compression::Zstd] {
        let stream = compression.as_str_name();
        client.ensure_stream(stream).await.unwrap();
        let options = ProducerOptions::named("p").compression(compression);
        let producer = client.producer(options).await.unwrap();
        let mut tickets = Vec::new();
        for number in 0..50_000 {
            tickets.push(producer.send(stream, numbered(number, 100)).await.unwrap());
        }
        for (number, ticket) in (0..).zip(tickets) {
            assert_eq!(ticket.await.unwrap().offsets(stream), Some(number..number + 1));
        }

        assert!(expect_stream(&client, stream, 50_000).await.into_iter().eq(1..=50_000));
        let requests = client.producer_info("p").await.unwrap().next_sequence;
        assert!(requests < 500, "{requests} requests");
        let stored = client.stream(stream).await.unwrap().bytes;
        assert_eq!(stored < 2_500_000, compression != Compression::None, "{stored} bytes");
    }
}

#[tokio::test]
async fn commits_that_share_a_request_keep_their_ends_offsets_and_last_position() {
    let (_cluster, client) = start(1).await;
    let producer = named(&client).await;
    assert_eq!(producer.position(), None);
    for stream in ["s", "t"] {
        producer.batch_bytes(stream).await.unwrap();
    }

    // On this one thread the producer's task cannot run until the test waits.
    let both = Commit::new().record("t", "x").records("s", ["c", "d"]).record("t", "y");
    let tickets = [
        producer.commit(Commit::new().records("s", ["a", "b"]).position("1")).await.unwrap(),
        producer.commit(both.position("2")).await.unwrap(),
        producer.commit(Commit::new()).await.unwrap(),
        producer.send_each("t", ["v", "w"].map(Record::from), Some("3".into())).await.unwrap(),
        producer.send("s", "e").await.unwrap(),
    ];
    let acks = try_join_all(tickets).await.unwrap();

    let offsets: Vec<_> = acks.iter().map(|ack| (ack.offsets("s"), ack.offsets("t"))).collect();
    let expected = [
        (Some(0..2), None),
        (Some(2..4), Some(0..2)),
        (None, None),
        (None, Some(2..4)),
        (Some(4..5), None),
    ];
    assert_eq!(offsets, expected);
    assert_eq!(client.producer_info("p").await.unwrap().next_sequence, 1);
    assert_eq!(content(&client, "s").await, "a b | c d | e |");
    assert_eq!(content(&client, "t").await, "x y | v | w |");
    assert_eq!(named(&client).await.position().unwrap(), "3");
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_that_share_a_producer_each_keep_their_order() {
    let (_cluster, client) = start(1).await;
    let producer = client.producer(ProducerOptions::default().batch_bytes(4096)).await.unwrap();
    let writers = (0..8).map(|task| {
        let (client, producer) = (client.clone(), producer.clone());
        tokio::spawn(async move {
            let stream = format!("task-{task}");
            client.ensure_stream(&stream).await.unwrap();
            for number in 0..3000 {
                producer.send(&stream, numbered(number, 20)).await.unwrap();
            }
            producer.flush().await.unwrap();
            expect_stream(&client, &stream, 3000).await;
        })
    });
    within("the writers", try_join_all(writers)).await.unwrap();
}

#[tokio::test]
async fn every_field_of_a_record_comes_back() {
    let (_cluster, client) = start(1).await;
    let record = Record::new("value").subject("table").key("key").header("h", "1").header("h", "2");
    let record = record.event_time(UNIX_EPOCH + Duration::from_micros(42));
    let ack = temporary(&client).await.send("s", record).await.unwrap().await.unwrap();

    let mut reader = client.read("s", ReadOptions::default()).await.unwrap();
    let Some(Event::Record(read)) = reader.try_next().await.unwrap() else { panic!("no record") };
    assert_eq!((&*read.subject, &*read.key, &*read.value), ("table", &b"key"[..], &b"value"[..]));
    assert_eq!(
        read.headers,
        ["1", "2"].map(|value| Header { name: "h".into(), value: value.into() })
    );
    assert_eq!(read.event_time_us, Some(42));
    assert_eq!(ack.append_time, UNIX_EPOCH + Duration::from_micros(read.append_time_us as u64));
}

#[tokio::test]
async fn the_largest_record_and_the_most_records_get_through() {
    let (_cluster, client) = start(1).await;
    let producer = temporary(&client).await;
    for (number, bytes) in [(0, 8), (1, MAX_RECORD_BYTES), (2, 8)] {
        producer.send("s", numbered(number, bytes)).await.unwrap();
    }
    let empties = vec![Record::default(); MAX_BATCH_RECORDS + 1];
    let ticket = producer.commit(Commit::new().records("t", empties)).await.unwrap();

    assert_eq!(ticket.await.unwrap().offsets("t"), Some(0..MAX_BATCH_RECORDS as u64 + 1));
    assert_eq!(expect_stream(&client, "s", 3).await, [1, 2, 3]);
}

#[tokio::test]
async fn a_bad_write_fails_alone() {
    let (_cluster, client) = start(1).await;
    let producer = temporary(&client).await;
    let oversized = || Record::new(vec![0; MAX_RECORD_BYTES + 1]);
    let too_many = vec![Record::default(); MAX_BATCH_RECORDS + 1];

    producer.send("s", "a").await.unwrap();
    refused(producer.send("s", oversized()).await, Reason::LimitExceeded);
    refused(producer.send("missing", "x").await, Reason::StreamNotFound);
    refused(producer.send("", "x").await, Reason::InvalidRequest);
    refused(producer.send_each("s", too_many, None).await, Reason::LimitExceeded);
    let half = || Commit::new().record("s", "half");
    refused(producer.commit(half().record("missing", "x")).await, Reason::StreamNotFound);
    refused(producer.commit(half().record("t", oversized())).await, Reason::LimitExceeded);
    producer.send("s", "b").await.unwrap();
    producer.close().await.unwrap();

    assert_eq!(content(&client, "s").await, "a | b |");
}

#[tokio::test]
async fn a_fenced_producer_fails_for_good_and_knows_that_it_wrote_nothing() {
    let (_cluster, client) = start(1).await;
    let old = client.producer(ProducerOptions::named("p").batch_bytes(1)).await.unwrap();
    old.send("s", "a").await.unwrap().await.unwrap();
    let new = named(&client).await;
    assert!(new.epoch() > old.epoch());

    let tickets = [old.send("s", "x").await.unwrap(), old.send("s", "y").await.unwrap()];
    for ticket in tickets {
        refused(ticket.await, Reason::Fenced);
    }
    refused(old.send("s", "z").await, Reason::Fenced);
    refused(old.close().await, Reason::Fenced);

    new.send("s", "b").await.unwrap().await.unwrap();
    assert_eq!(content(&client, "s").await, "a | b |");
}

#[tokio::test]
async fn nothing_follows_a_write_to_a_stream_that_was_replaced() {
    let (_cluster, client) = start(1).await;
    let producer = client.producer(ProducerOptions::default().batch_bytes(1)).await.unwrap();
    for stream in ["s", "t"] {
        producer.send(stream, "a").await.unwrap().await.unwrap();
    }
    client.delete_stream("s").await.unwrap();
    client.create_stream("s", StreamConfig::default()).await.unwrap();

    let (replaced, behind) = (producer.send("s", "x").await, producer.send("t", "y").await);
    refused(replaced.unwrap().await, Reason::StreamReplaced);
    refused(async { behind?.await }.await, Reason::StreamReplaced);
    assert_eq!((&*content(&client, "s").await, &*content(&client, "t").await), ("", "a |"));
}

#[tokio::test]
async fn only_a_temporary_producer_is_replaced_when_it_is_gone() {
    let (_cluster, client) = start(1).await;
    let (temporary, named) = (temporary(&client).await, named(&client).await);
    for producer in [&temporary, &named] {
        producer.send("s", "a").await.unwrap().await.unwrap();
        client.delete_producer(producer.name()).await.unwrap();
    }

    refused(named.send("s", "x").await.unwrap().await, Reason::ProducerNotFound);
    temporary.send("s", "b").await.unwrap();
    temporary.close().await.unwrap();

    assert_eq!(content(&client, "s").await, "a | a | b |");
    assert_eq!(client.producers().await.unwrap(), []);
    assert!(temporary.send("s", "x").await.unwrap_err().to_string().contains("closed"));
}

#[tokio::test]
async fn a_dropped_producer_still_sends_what_it_had_queued() {
    let (_cluster, client) = start(1).await;
    let producer = temporary(&client).await;
    producer.send("s", "a").await.unwrap();
    drop(producer);

    until("its removal", async || client.producers().await.unwrap().is_empty()).await;
    assert_eq!(content(&client, "s").await, "a |");
}
