//! Everything arrives, in order, whatever the receiver and the cluster go through.

use std::time::Duration;

use forebay_connectors::signature::Secret;
use forebay_testkit::{Postgres, assert_has, until};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;

use crate::receiver::{Answer, Receiver, Request};
use crate::support::Hook;

const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

#[tokio::test]
async fn a_receiver_that_fails_hangs_and_asks_for_time_ends_with_everything_in_order() {
    let (hook, receiver, postgres) =
        tokio::join!(Hook::start(1), Receiver::start(), Postgres::shared());
    let source = postgres.create_database("webhook").await;
    postgres.psql("webhook", "CREATE TABLE t (id int PRIMARY KEY)").await;
    let url = format!("http://:{SECRET}@{}/in?key=hush", receiver.address);
    // Only the answer that hangs may pass the timeout, however busy the machine is.
    let options = ["format=debezium", "batch_events=20", "timeout=5s", "max_retry_wait=2s"];
    hook.create_from(&["--from", &source], &url, &options).succeeds().await;

    let mut count = 0;
    receiver.answer(move |_| {
        count += 1;
        let soon = Timestamp::now() + Duration::from_secs(2);
        let soon = DateTimePrinter::new().timestamp_to_rfc9110_string(&soon).unwrap();
        match count {
            1 => Answer::Status(500),
            2 => Answer::Hang,
            4 => Answer::With(429, "retry-after", "1".into()),
            6 => Answer::With(503, "retry-after", soon),
            8 => Answer::With(429, "retry-after", "86400".into()),
            9 => Answer::Endless,
            _ => Answer::Status(204),
        }
    });
    let singles = (91..=120).map(|id| format!("INSERT INTO t VALUES ({id});"));
    let script =
        format!("INSERT INTO t SELECT generate_series(1, 90); {}", String::from_iter(singles));
    postgres.psql("webhook", &script).await;
    hook.wait().succeeds().await;

    assert_eq!(receiver.taken_ids(), Vec::from_iter(1..=120));
    let (requests, secret) = (receiver.requests(), SECRET.parse::<Secret>().unwrap());
    for request in &requests {
        secret.verify(&request.headers, &request.body, Timestamp::now().as_second()).unwrap();
        assert_eq!(request.uri, "/in?key=hush");
        assert_eq!(request.header("idempotency-key"), request.header("webhook-id"));
        assert!(request.ids().len() <= 20);
    }
    for [one, next] in requests.array_windows() {
        let is_same =
            [one.body == next.body, one.header("webhook-id") == next.header("webhook-id")];
        assert_eq!(is_same, [!one.is_taken; 2]);
    }
    for asked in [3, 5, 7] {
        assert!(
            requests[asked + 1].at - requests[asked].at >= Duration::from_millis(900),
            "{asked}"
        );
    }

    let taken = receiver.taken();
    let offsets = Vec::from_iter(taken.iter().flat_map(|it| it.numbers("forebay-offsets")));
    assert!(offsets.len() == 120 && offsets.is_sorted_by(|a, b| a < b), "{offsets:?}");
    let last_ids = |request: &Request| {
        let (ends, ids) = (request.numbers("forebay-transaction-ends"), request.ids());
        ends.into_iter().map(move |line| ids[line as usize - 1])
    };
    assert_eq!(Vec::from_iter(taken.iter().flat_map(last_ids)), Vec::from_iter(90..=120));
}

#[tokio::test]
async fn another_node_posts_the_open_batch_as_it_was_and_nothing_before_it() {
    let (hook, receiver) = tokio::join!(Hook::start(3), Receiver::start());
    let options = ["batch_events=10", "body=array", "max_retry_wait=200ms"];
    hook.create(&receiver.url(), &options).succeeds().await;
    // The open batch is the short end of a long transaction, and more would fit in it later.
    receiver.answer(|it| Answer::Status(if it.ids().contains(&25) { 503 } else { 200 }));
    hook.commit("c", 1..=25).await;
    let status = hook.status_with("state", "retrying").await;
    assert_has(status["last_error"].as_str().unwrap(), &["offsets 20 to 24", "503", "next try"]);
    hook.commit("c", 26..=27).await;

    hook.0.nodes().iter().find(|node| status["node"] == node.address()).unwrap().kill();
    let seen = receiver.requests().len();
    // One more may have been on its way.
    until("another node to post", async || receiver.requests().len() > seen + 1).await;
    receiver.answer(|_| Answer::Status(200));
    hook.wait().succeeds().await;

    assert_eq!(receiver.taken_ids(), Vec::from_iter(1..=27));
    let mut keys = Vec::from_iter(
        receiver.requests().iter().map(|it| (it.header("webhook-id").to_owned(), it.ids())),
    );
    keys.dedup();
    assert_eq!(Vec::from_iter(keys.iter().map(|(_, ids)| ids.len())), [10, 10, 5, 2]);

    // What a seek sends again is meant to be taken again.
    hook.0.cli(["group", "seek", "p", "hook", "--to", "25", "--yes"]).succeeds().await;
    until("the repeat", async || receiver.taken().len() == 5).await;
    let again = receiver.taken().remove(4);
    assert!(again.ids() == keys[3].1 && again.header("webhook-id") != keys[3].0);
}

#[tokio::test]
async fn a_batch_that_is_too_large_is_split_and_a_long_transaction_streams() {
    const ROWS: u64 = 20_000;
    let (hook, receiver) = tokio::join!(Hook::start(1), Receiver::start());
    receiver.answer(|it| Answer::Status(if it.body.len() > 100_000 { 413 } else { 200 }));
    let options = ["format=debezium", "batch_events=100000", "batch_bytes=300KB"];
    hook.create(&receiver.url(), &options).succeeds().await;
    hook.commit("c", 0..ROWS).await;
    hook.wait().succeeds().await;
    assert_eq!(receiver.taken_ids(), Vec::from_iter(0..ROWS));
    let (requests, taken) = (receiver.requests(), receiver.taken());
    assert!(requests.iter().all(|request| request.body.len() <= 300_000));
    assert_eq!(requests.len() - taken.len(), 2, "the size that fits is kept");
    let ends = taken.iter().map(|it| it.numbers("forebay-transaction-ends").len());
    assert_eq!(ends.sum::<usize>(), 1);
    assert!(!taken[taken.len() - 1].header("forebay-transaction-ends").is_empty());
}
