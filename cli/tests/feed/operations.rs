//! The source's place through kills and a restore, and the commands around it.

use std::ops::Range;

use forebay_client::{Event, ReadOptions};
use forebay_testkit::{Cli, assert_has, eventually, until};
use futures::TryStreamExt;
use serde_json::{Value as Json, json};

use crate::changes::event;
use crate::support::{Database, Feed};

fn insert(table: &str, id: u64) -> Json {
    let mut insert = event("mysql", "c", id, Json::Null, json!({ "id": id }));
    insert["source"]["table"] = table.into();
    insert
}

#[tokio::test]
async fn each_event_becomes_one_change_in_its_transaction_through_kills_and_a_restore() {
    const TRANSACTIONS: u64 = 9;
    const ROWS: u64 = 250;
    let (feed, target) = tokio::join!(Feed::start(), Database::new("postgres", "kills"));
    let append = async |transactions: Range<u64>| {
        for first in transactions.map(|at| at * ROWS) {
            let lines: String =
                (first..first + ROWS).map(|id| format!("{}\n", insert("t", id))).collect();
            feed.0.cli(["append", "kills-events", "--atomic"]).stdin(lines).succeeds().await;
        }
    };
    // With no key, a repeat would be a row too many. The limit makes the kills fall in transactions.
    let flags = ["--key", "t=", "--from-rows-per-second", "500"];
    feed.create("kills", &[&target], &flags).succeeds().await;
    let (node, client) = (feed.0.node(0), feed.0.client().await);
    for first in [0, 4] {
        append(first..first + 4).await;
        let end = async || client.stream("kills").await.map_or(0, |stream| stream.end_offset);
        until("some changes", async || end().await > first * ROWS).await;
        node.restart().await;
    }
    feed.wait("kills").succeeds().await;

    let backups = feed.0.path("backups");
    let [backups, data_dir] = [&*backups, node.data_dir()].map(|it| it.to_str().unwrap());
    feed.0.cli(["backup", backups]).succeeds().await;
    node.wipe();
    let restore = ["restore", backups, "--data-dir", data_dir];
    Cli::new(env!("CARGO_BIN_EXE_forebay"), restore).succeeds().await;
    node.start().await;
    node.wait_ready().await;
    feed.0.cli(["pipeline", "resume", "kills"]).succeeds().await;
    append(8..TRANSACTIONS).await;
    feed.wait("kills").succeeds().await;

    assert_eq!(target.sql("SELECT count(*), count(DISTINCT id) FROM t").await, "2250|2250");
    let client = feed.0.client().await;
    let read = client.read("kills", ReadOptions::default()).await.unwrap();
    let ends = read.try_collect::<Vec<_>>().await.unwrap().into_iter().filter_map(|it| match it {
        Event::TransactionEnd { next_offset } => Some(next_offset),
        Event::Record(_) => None,
    });
    assert_eq!(Vec::from_iter(ends), Vec::from_iter((1..=TRANSACTIONS).map(|at| at * ROWS)));
}

#[tokio::test]
async fn what_cannot_be_taken_stops_by_name_and_what_cannot_be_done_says_why() {
    const GROUP: &str = "_forebay.ops.source.events";
    let new = |name| Database::new("postgres", name);
    let (feed, target, later, last) =
        tokio::join!(Feed::start(), new("ops"), new("ops_later"), new("ops_last"));
    let cli = |args: &[&str]| feed.0.cli(args);
    let flags = ["--key", "t=id", "--tables", "t,nokey"];
    let created = feed.create("ops", &[&target], &flags).succeeds().await;
    assert_has(&created.stderr, &["/v1/debezium/ops-events"]);

    let events = [
        insert("t", 1),
        insert("other", 2),
        insert("nokey", 3),
        json!({ "id": 4 }),
        insert("t", 5),
    ];
    feed.post("ops", events).await;
    assert_has(&feed.wait("ops").fails().await.stderr, &["offset 2", "shop.nokey=COLUMN", GROUP]);
    let rows =
        async || target.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").await;
    until("the row before it", async || rows().await == "1").await;
    cli(&["group", "seek", "ops-events", GROUP, "--to", "3", "--yes"]).succeeds().await;
    assert_has(&feed.wait("ops").fails().await.stderr, &["offset 3", "unknown_events=skip"]);

    let file = format!(
        "name = 'ops'\n[source]\nurl = 'debezium://ops-events'\nkeys = ['t=id']\n\
         options = {{ unknown_events = 'skip' }}\n[sinks.postgres]\nurl = '{}'",
        target.url
    );
    let path = feed.0.path("ops.toml");
    std::fs::write(&path, file).unwrap();
    cli(&["pipeline", "apply", path.to_str().unwrap()]).succeeds().await;
    let add = ["sink", "add", "ops", "later", "--to", &later.url, "--start", "copy"];
    for (command, fix) in [
        (&add[..], "earliest or now"),
        (&["pipeline", "recopy", "ops"], "snapshot"),
        (&["verify", "ops"], "nothing to compare"),
    ] {
        assert_has(&cli(command).fails().await.stderr, &["cannot read the tables", fix]);
    }
    cli(&add[..6]).succeeds().await;
    feed.wait("ops").succeeds().await;
    for database in [&target, &later] {
        assert_eq!(database.sql("SELECT id FROM t ORDER BY id").await, "1\n5");
    }
    let status = eventually("the place in the status", async || {
        let status = cli(&["pipeline", "status", "ops"]).succeeds().await.text().to_owned();
        status.contains("offset 5").then_some(status)
    });
    assert_has(&status.await, &["skipped (1), the last at offset 3"]);

    let client = feed.0.client().await;
    let group = async || client.groups("ops-events").await.unwrap().pop().map(|it| it.offset);
    until("the group to let the events go", async || group().await == Some(5)).await;

    cli(&["stream", "edit", "ops", "--keep", "1ms"]).succeeds().await;
    until("the trim", async || client.stream("ops").await.unwrap().start_offset == 2).await;
    let added = cli(&["sink", "add", "ops", "last", "--to", &last.url]).succeeds().await;
    assert_has(&added.stderr, &["before offset 2", "snapshot"]);
    feed.post("ops", [insert("t", 6)]).await;
    feed.wait("ops").succeeds().await;
    assert_eq!(last.sql("SELECT id FROM t").await, "6");

    // An event that is set aside takes the start of its transaction with it.
    let lines = format!("{}\n{}\n", insert("t", 7), insert("nokey", 8));
    cli(&["append", "ops-events", "--atomic"]).stdin(lines).succeeds().await;
    assert_has(&feed.wait("ops").fails().await.stderr, &["at offset 7", "from offset 6"]);
    cli(&["pipeline", "rm", "ops", "--yes"]).succeeds().await;
    assert_eq!(group().await, None);
    let own = cli(&["pipeline", "create", "ops", "--from", "debezium://ops"]).fails().await;
    assert_has(&own.stderr, &["another name"]);
}
