//! Batches that a receiver will not take: the stop, parking and the replay.

use forebay_testkit::{assert_has, until};

use crate::receiver::{Answer, Receiver, Request};
use crate::support::Hook;

fn refusing(ids: &'static [u64]) -> impl FnMut(&Request) -> Answer {
    move |it| Answer::Status(if it.ids().iter().any(|id| ids.contains(id)) { 422 } else { 200 })
}

#[tokio::test]
async fn a_refused_batch_stops_the_sink_until_it_is_parked_and_comes_in_a_replay() {
    let (hook, receiver) = tokio::join!(Hook::start(1), Receiver::start());
    receiver.answer(refusing(&[5]));
    hook.create(&receiver.url(), &["batch_events=3"]).succeeds().await;
    hook.commit("c", 1..=9).await;
    let stopped = hook.wait().fails().await.stderr;
    assert_has(&stopped, &["batch of offsets 3 to 5", "422", "forebay sink park p hook"]);
    assert_eq!(receiver.taken_ids(), [1, 2, 3]);

    hook.status_with("state", "stopped").await;
    assert_has(&hook.sink("park").succeeds().await.stderr, &["Parked the batch at offset 3"]);
    // A change of a parked row waits behind it, and so does all that follows a truncate.
    hook.commit("u", [4, 7]).await;
    hook.commit("t", [0]).await;
    hook.commit("c", [10]).await;
    hook.status_with("parked", 6).await;
    assert_has(&hook.wait().fails().await.stderr, &["parked"]);
    assert_eq!(receiver.taken_ids(), [1, 2, 3, 7, 8, 9, 7]);

    // A replay that is refused part of the way goes on from there, also after a restart.
    receiver.answer(refusing(&[10]));
    assert_has(&hook.sink("replay").fails().await.stderr, &["422"]);
    hook.0.node(0).restart().await;
    receiver.answer(refusing(&[]));
    hook.sink("replay").succeeds().await;
    hook.commit("c", [11]).await;
    hook.wait().succeeds().await;
    assert_eq!(receiver.taken_ids()[7..], [4, 5, 6, 4, 10, 11]);
    let replays = receiver.taken().into_iter().filter(|it| it.header("forebay-replay") == "true");
    let offsets = replays.flat_map(|request| request.numbers("forebay-offsets"));
    assert_eq!(Vec::from_iter(offsets), [3, 4, 5, 9, 11, 12]);
}

#[tokio::test]
async fn a_sink_parks_by_itself_what_is_refused_for_its_content_and_tells_no_secret() {
    let (hook, receiver, elsewhere) =
        tokio::join!(Hook::start(1), Receiver::start(), Receiver::start());
    let headers = hook.0.path("headers");
    std::fs::write(&headers, "Authorization: Bearer hush-token\n").unwrap();
    let headers = format!("headers_file={}", headers.display());
    let url = format!("{}?key=hush-key", receiver.url());
    let created =
        hook.create(&url, &["batch_events=2", "on_refusal=park", &headers]).succeeds().await;
    assert!(receiver.requests().is_empty(), "the check has posted");

    receiver.answer(refusing(&[3, 7]));
    hook.commit("c", 1..=10).await;
    // The worker's report may trail the offset.
    let warnings = async || hook.status_with("offset", 10).await["warnings"].to_string();
    until("the warning", async || warnings().await.contains("offsets 6 to 7 was parked")).await;
    assert_has(&warnings().await, &["422"]);
    assert_eq!(receiver.taken_ids(), [1, 2, 5, 6, 9, 10]);
    assert_eq!(receiver.taken()[0].header("authorization"), "Bearer hush-token");

    // These would be the answer to any batch, so nothing is parked for them.
    let mut told = created.stderr;
    let moved = Answer::With(307, "location", elsewhere.url());
    for (id, answer, cause) in [(11, Answer::Echo(401), "key=***"), (12, moved, "redirects")] {
        receiver.answer(move |_| answer.clone());
        hook.commit("c", [id]).await;
        let stopped = hook.wait().fails().await.stderr;
        assert_has(&stopped, &[cause]);
        told += &stopped;
    }
    assert!(elsewhere.requests().is_empty());
    assert_eq!(hook.status_with("state", "stopped").await["parked"], 4);

    let file = hook.0.path("p.toml");
    let source = "[source]\nurl = 'debezium://events'\nkeys = ['*=id']";
    std::fs::write(&file, format!("name = 'p'\n{source}\n[sinks.hook]\nurl = '{url}2'")).unwrap();
    for (command, shown) in [
        (&["pipeline", "status", "p"][..], "/in?***"),
        (&["pipeline", "ls", "--json"], "/in?***"),
        (&["pipeline", "apply", file.to_str().unwrap(), "--dry-run"], "/in?***"),
        (&["pipeline", "status", "p", &url], "/in?***"),
    ] {
        let output = hook.0.cli(command).run().await;
        let output = format!("{}{}", output.text(), output.stderr);
        assert_has(&output, &[shown]);
        told += &output;
    }
    told += &hook.0.node(0).log();
    assert!(!told.contains("hush"), "{told}");

    receiver.answer(refusing(&[]));
    hook.sink("replay").succeeds().await;
    hook.wait().succeeds().await;
    // The stopped sink tries again by itself, so its own batches may come before the replay.
    let mut last = receiver.taken().split_off(3);
    last.sort_by_key(|request| request.header("forebay-replay").is_empty());
    assert_eq!(Vec::from_iter(last.iter().flat_map(Request::ids)), [3, 4, 7, 8, 11, 12]);
}
