//! The audit of the binlog, and rewinds. Faults are made through the SDK, under the source's name.

use std::collections::BTreeSet;
use std::sync::Arc;

use forebay_client::proto::v1::{self, Endpoint};
use forebay_client::{Commit, Event, Place, ProducerOptions, ReadOptions, Record};
use forebay_testkit::{Cli, Cluster, Mysql, MysqlKind, eventually, on_both_engines, until};
use futures::TryStreamExt;
use serde_json::Value;

use crate::support::Stage;

const WRITER: &str = "_forebay.shop.source.writer";
const TABLES: &str = "
    CREATE TABLE item (id int PRIMARY KEY, name varchar(20), secret int);
    CREATE TABLE note (body text);
    CREATE TABLE shape (id int PRIMARY KEY);
    CREATE TABLE part (
        id int PRIMARY KEY, item int, FOREIGN KEY (item) REFERENCES item (id) ON DELETE CASCADE
    );
    CREATE TABLE big (id int PRIMARY KEY, body longblob);
    CREATE TABLE idle (body text);
    INSERT INTO item VALUES (1, 'one', 1), (2, 'two', 2);
    INSERT INTO idle VALUES ('as it was');";

on_both_engines!(
    a_dropped_transaction_is_found_and_a_rewind_mends_it,
    a_rewind_reads_the_raw_stream_after_a_purge_and_survives_a_kill,
    a_healthy_pipeline_raises_no_alarm,
    an_audit_follows_a_failover_and_tells_of_other_rows_and_trimmed_ones,
);

impl Stage {
    async fn start_with_tables(server: impl Future<Output = Mysql>, flags: &[&str]) -> Self {
        let shop = Self::on(Arc::new(server.await), "shop").await;
        shop.sql(TABLES).await;
        shop.start(&shop.url(), flags).await;
        shop
    }

    fn rewind(&self, position: &str) -> Cli {
        self.pipeline().command("rewind", &["--to", position, "--yes"])
    }

    /// The exit status must agree with the verdict.
    async fn audit(&self) -> Value {
        let output = self.pipeline().command("audit", &["--json"]).run().await;
        let audit = output.json();
        assert_eq!(audit["passed"], output.status.success(), "{audit}");
        audit
    }

    async fn assert_audit_passes(&self) -> Value {
        let audit = self.audit().await;
        assert_eq!((&audit["passed"], &audit["mismatches"]), (&true.into(), &0.into()), "{audit}");
        audit
    }

    async fn warnings(&self) -> String {
        self.pipeline().source().await["warnings"].to_string()
    }

    /// Waits for the source's warning.
    async fn alert(&self) -> String {
        eventually("the audit's alert", async || {
            let warnings = self.pipeline().source().await["warnings"].as_array()?.clone();
            let mut warnings = warnings.iter().filter_map(Value::as_str);
            warnings.find(|it| it.contains("the audit found")).map(str::to_owned)
        })
        .await
    }

    /// The changes before the first REWIND, and those after it.
    async fn changes_around_rewind(&self) -> (Vec<Value>, Vec<Value>) {
        let mut changes = self.pipeline().changes(0).await;
        let at = changes.iter().position(|it| it["operation"] == "rewind").expect("a REWIND");
        let after = changes.split_off(at + 1);
        (changes, after)
    }

    /// Of the first record that has these bytes.
    async fn value_with(&self, bytes: &[u8]) -> Vec<u8> {
        let reader = self.cluster.client().await.read("shop", ReadOptions::default()).await;
        let events: Vec<_> = reader.unwrap().try_collect().await.unwrap();
        let found = events.into_iter().find_map(|event| match event {
            Event::Record(it) if it.value.windows(bytes.len()).any(|it| it == bytes) => Some(it),
            _ => None,
        });
        found.unwrap().value.to_vec()
    }

    /// Pauses, and runs a transaction for another pipeline to capture. Gives its changes, and a commit
    /// of its position, by which this one passes over the transaction.
    async fn drop_transaction(&self, script: &str) -> (Vec<Value>, Commit) {
        let (from, client) = (self.server.url("shop"), self.cluster.client().await);
        self.pipeline().wait().succeeds().await;
        self.pipeline().command("pause", &[]).succeeds().await;
        let create = ["pipeline", "create", "decoy", "--from", &from, "--no-copy"];
        self.cluster.cli(create).succeeds().await;
        self.sql(&format!("BEGIN; {script}; COMMIT")).await;
        self.cluster.cli(["pipeline", "wait", "decoy"]).succeeds().await;
        self.cluster.cli(["pipeline", "pause", "decoy"]).succeeds().await;
        let later = client.producer_info("_forebay.decoy.source.writer").await.unwrap().position;
        let changes = self.cluster.pipeline("decoy").changes(0).await;
        (changes, Commit::new().position(later.unwrap()))
    }

    /// The pipeline must be paused, and is resumed.
    async fn commit_as_source(&self, commit: Commit) {
        let client = self.cluster.client().await;
        let producer = client.producer(ProducerOptions::named(WRITER)).await.unwrap();
        producer.commit(commit).await.unwrap().await.unwrap();
        self.pipeline().command("resume", &[]).succeeds().await;
    }
}

fn tables_copied(changes: &[Value]) -> BTreeSet<&str> {
    let copies = changes.iter().filter(|it| it["operation"] == "copy_begin");
    copies.filter_map(|it| it["table"].as_str()).collect()
}

/// The id and the rows of each live change of `item`.
fn item_changes(changes: &[Value]) -> Vec<[&Value; 5]> {
    let is_live =
        |it: &&Value| matches!(it["operation"].as_str(), Some("insert" | "update" | "delete"));
    let live = changes.iter().filter(is_live).filter(|it| it["table"] == "item");
    live.map(|it| ["position", "index", "operation", "before", "after"].map(|key| &it[key]))
        .collect()
}

async fn a_dropped_transaction_is_found_and_a_rewind_mends_it(kind: MysqlKind) {
    let server = Mysql::new(kind).await;
    if kind == MysqlKind::Mysql {
        // As after a restore, it has GTIDs that none of its files lists.
        let backup = "SET GLOBAL gtid_purged = '+00000000-0000-0000-0000-00000000000b:1-5'";
        server.sql("mysql", backup).await;
    }
    mend_a_dropped_transaction(async { server }).await;
}

#[tokio::test]
async fn a_rewind_goes_by_file_and_offset_on_mysql_without_gtids() {
    let server = Mysql::builder(MysqlKind::Mysql).setting("gtid_mode", "OFF");
    mend_a_dropped_transaction(server.start()).await;
}

async fn mend_a_dropped_transaction(server: impl Future<Output = Mysql>) {
    let shop = Stage::start_with_tables(server, &["--from-option", "audit=true"]).await;
    shop.sql("INSERT INTO item VALUES (3, 'three', 3)").await;
    let lost = "INSERT INTO note VALUES ('lost'); INSERT INTO item VALUES (4, 'lost', 4)";
    let (dropped, commit) = shop.drop_transaction(lost).await;
    shop.commit_as_source(commit).await;
    let dropped = item_changes(&dropped);
    // The sink stops at the update, for it lacks the row.
    shop.sql(
        "INSERT INTO note VALUES ('kept'); UPDATE item SET name = 'found' WHERE id = 4;
         INSERT INTO shape VALUES (1); ALTER TABLE shape ADD sides int DEFAULT 3;
         UPDATE item SET id = 5 WHERE id = 1; INSERT INTO item VALUES (1, 'again', 1);
         DELETE FROM item WHERE id = 2; FLUSH BINARY LOGS; INSERT INTO shape VALUES (2, 4)",
    )
    .await;
    let refusal = shop.pipeline().wait().fails().await.stderr;
    assert!(refusal.contains("(id=4)"), "{refusal}");

    let alert = shop.alert().await;
    assert!(
        alert.contains(&format!("lacks transaction {}", dropped[0][0].as_str().unwrap())),
        "{alert}"
    );
    assert!(
        shop.cluster.node(0).log().lines().any(|it| it.contains("ERROR") && it.contains(&alert))
    );
    shop.cluster.node(0).kill();
    shop.cluster.node(0).start().await;
    assert_eq!(shop.alert().await, alert);
    let audit = shop.audit().await;
    assert_eq!((&audit["passed"], &audit["mismatches"]), (&false.into(), &1.into()), "{audit}");
    let position = audit["rewind_to"].as_str().unwrap();
    assert!(
        alert.ends_with(&format!("`forebay pipeline rewind shop --to '{position}'`")),
        "{alert}"
    );

    let stored = shop.cluster.client().await.pipeline("shop").await.unwrap().revision;
    let ahead = if position.contains('.') { "binlog.000099:4" } else { &format!("{position}000") };
    for (bad, cause) in [("yesterday", "no position"), ("", "is empty"), (ahead, "ahead of")] {
        let refusal = shop.rewind(bad).fails().await.stderr;
        assert!(refusal.contains("nothing was changed") && refusal.contains(cause), "{refusal}");
    }
    assert_eq!(shop.cluster.client().await.pipeline("shop").await.unwrap().revision, stored);

    shop.rewind(position).succeeds().await;
    shop.assert_mirrored().await;
    let (before, after) = shop.changes_around_rewind().await;
    assert_eq!(item_changes(&after), [&dropped, &item_changes(&before)[1..]].concat());
    assert_eq!(tables_copied(&after), ["note", "part", "shape"].into());
    until("the alert to end", async || !shop.warnings().await.contains("audit")).await;
    shop.sql("INSERT INTO note VALUES ('later'); UPDATE item SET secret = 0").await;
    shop.assert_mirrored().await;
    assert_eq!(shop.assert_audit_passes().await["warnings"], Value::Array(vec![]));

    shop.server.purge_binlogs().await;
    let refusal = shop.rewind(position).fails().await.stderr;
    assert!(refusal.contains("keep_binlog"), "{refusal}");
}

async fn a_rewind_reads_the_raw_stream_after_a_purge_and_survives_a_kill(kind: MysqlKind) {
    const ROWS: usize = 120;
    let flags = ["--from-option", "keep_binlog=1h", "--from-rows-per-second", "40"];
    let flags = [&flags[..], &["--copy-rows-per-second", "100"]].concat();
    let shop = Stage::start_with_tables(Mysql::new(kind), &flags).await;
    shop.sql("UPDATE item SET name = 'stale' WHERE id = 1").await;
    shop.sql("UPDATE item SET name = 'fresh' WHERE id = 1; FLUSH BINARY LOGS").await;
    // This one is too large to be held, and has to be read twice.
    shop.sql(&format!(
        "{} BEGIN; INSERT INTO big VALUES (1, REPEAT('a', 1500000)); SAVEPOINT s;
         INSERT INTO big VALUES (2, 'undone'); CREATE TEMPORARY TABLE scratch (id int);
         ROLLBACK TO s; COMMIT",
        kind.choose("SET binlog_transaction_compression = ON;", "")
    ))
    .await;
    let insert = |id| format!("INSERT INTO item VALUES ({id}, 'more', 0);");
    shop.sql(&(10..10 + ROWS).map(insert).collect::<String>()).await;
    shop.pipeline().wait().succeeds().await;

    // The first update comes a second time, and undoes the next.
    shop.pipeline().command("pause", &[]).succeeds().await;
    shop.commit_as_source(
        Commit::new().record("shop", Record::new(shop.value_with(b"stale").await)),
    )
    .await;
    shop.sql("INSERT INTO note VALUES ('after')").await;
    shop.pipeline().wait().succeeds().await;
    assert_eq!(shop.in_target("SELECT name FROM item WHERE id = 1").await, "stale");
    let audit = shop.audit().await;
    assert_eq!(audit["mismatches"], 1, "{audit}");
    assert!(shop.alert().await.contains("again or out of order"));

    shop.server.purge_binlogs().await;
    shop.pipeline().command("recopy", &["item"]).succeeds().await;
    let position = audit["rewind_to"].as_str().unwrap();
    shop.rewind(position).succeeds().await;
    let rewound_at = shop.pipeline().end_offset().await;
    until("the replay to go on", async || {
        shop.pipeline().end_offset().await > rewound_at
            || !shop.warnings().await.contains("rewind is under way")
    })
    .await;
    shop.cluster.node(0).kill();
    shop.cluster.node(0).start().await;
    shop.assert_mirrored().await;

    let (before, after) = shop.changes_around_rewind().await;
    assert_eq!(item_changes(&after), item_changes(&before)[..2 + ROWS]);
    assert_eq!(after.iter().filter(|it| it["table"] == "big").count(), 1);
    assert_eq!(tables_copied(&after), ["note"].into());
    let audit = shop.audit().await;
    assert_eq!(audit["mismatches"], 0, "{audit}");
    assert!(audit["problems"][0].to_string().contains("the source has purged"), "{audit}");
    assert!(!shop.warnings().await.contains("audit"));
    shop.sql("DELETE FROM item WHERE id = 10").await;
    shop.pipeline().wait().succeeds().await;
    let counted = shop.assert_audit_passes().await["transactions"].as_u64();
    assert_eq!(counted, audit["transactions"].as_u64().map(|before| before + 1));

    // The binlog may be another from here on, with the same positions.
    shop.pipeline().command("recopy", &["--restart-capture", "--yes"]).succeeds().await;
    shop.assert_mirrored().await;
    let refusal = shop.rewind(position).fails().await.stderr;
    assert!(refusal.contains("nor does keep_binlog have it"), "{refusal}");
}

async fn a_healthy_pipeline_raises_no_alarm(kind: MysqlKind) {
    let shop =
        Stage::start_with_tables(Mysql::new(kind), &["--from-option", "keep_binlog=1h"]).await;
    let start = shop.server.gtid_position().await;
    let mut held = shop.server.session("shop").await;
    held.run(
        "XA START 'held'; INSERT INTO item VALUES (3, 'xa', 3); XA END 'held'; XA PREPARE 'held'",
    )
    .await;
    // A temporary table has the server log the rollback to the savepoint.
    shop.sql(
        "BEGIN; INSERT INTO item VALUES (4, 'kept', 4); SAVEPOINT s; INSERT INTO shape VALUES (9);
         CREATE TEMPORARY TABLE scratch (id int); ROLLBACK TO s; COMMIT;
         XA START 'undone'; INSERT INTO note VALUES ('no'); XA END 'undone'; XA PREPARE 'undone';
         XA ROLLBACK 'undone';
         XA START 'short'; INSERT INTO note VALUES ('yes'); XA END 'short'; XA COMMIT 'short' ONE PHASE;",
    )
    .await;
    shop.pipeline().command("recopy", &[]).succeeds().await;
    shop.sql("UPDATE note SET body = 'copied'; FLUSH BINARY LOGS; TRUNCATE shape").await;
    until("the TRUNCATE to be captured", async || {
        shop.pipeline().changes(0).await.iter().any(|it| it["operation"] == "truncate")
    })
    .await;
    assert_eq!(shop.assert_audit_passes().await["transactions"], 4);

    held.run("XA COMMIT 'held'").await;
    shop.sql(
        "INSERT INTO shape VALUES (1); ALTER TABLE shape ADD sides int FIRST;
         INSERT INTO shape VALUES (4, 2); RENAME TABLE shape TO form; DELETE FROM form WHERE id = 1;
         CREATE TABLE made (id int PRIMARY KEY); INSERT INTO made VALUES (1); DROP TABLE made;
         INSERT INTO item VALUES (6, 'parent', 6); INSERT INTO part VALUES (1, 6);
         DELETE FROM item WHERE id = 6",
    )
    .await;
    shop.assert_mirrored().await;
    let audit = shop.assert_audit_passes().await;
    assert_eq!((&audit["transactions"], &audit["warnings"]), (&12.into(), &Value::Array(vec![])));

    shop.rewind(&start).succeeds().await;
    shop.assert_mirrored().await;
    assert!(!tables_copied(&shop.changes_around_rewind().await.1).contains("idle"));
    shop.assert_audit_passes().await;

    // What was not selected at the time is not missed.
    let client = shop.cluster.client().await;
    for (excluded, keep, id) in [(vec!["item".to_owned()], "1ms", 20), (vec![], "0s", 21)] {
        let stored = client.pipeline("shop").await.unwrap();
        let mut pipeline = stored.pipeline.unwrap();
        let source = pipeline.source.as_mut().unwrap();
        source.exclude_tables = excluded;
        source.endpoint.as_mut().unwrap().options.insert("keep_binlog".into(), keep.into());
        client.update_pipeline(pipeline, stored.revision).await.unwrap();
        shop.pipeline().command("resume", &[]).succeeds().await;
        shop.sql(&format!("INSERT INTO item VALUES ({id}, '', 0); INSERT INTO note VALUES ('')"))
            .await;
        shop.pipeline().wait().succeeds().await;
        until("the raw events to go", async || {
            let raw = client.stream("_forebay.shop.source.binlog").await.unwrap();
            raw.start_offset >= if keep == "0s" { raw.end_offset } else { 1 }
        })
        .await;
    }
    assert_eq!(shop.assert_audit_passes().await["warnings"], Value::Array(vec![]));
}

async fn an_audit_follows_a_failover_and_tells_of_other_rows_and_trimmed_ones(kind: MysqlKind) {
    let (old, new) = tokio::join!(Mysql::new(kind), Mysql::new(kind));
    new.replicate_from(&old).await;
    let mut shop = Stage::on(Arc::new(old), "shop").await;
    shop.sql(TABLES).await;
    let from = format!("mysql://root@{},{}/shop", shop.server.address(), new.address());
    shop.pipeline().command("create", &["--from", &from]).succeeds().await;
    shop.sql("INSERT INTO item VALUES (3, 'old', 3)").await;
    shop.pipeline().wait().succeeds().await;
    new.catch_up_with(&shop.server).await;
    shop.server.kill();
    new.promote().await;
    shop.server = Arc::new(new);
    shop.sql("INSERT INTO item VALUES (4, 'new', 4)").await;
    shop.pipeline().wait().succeeds().await;
    assert_eq!(shop.assert_audit_passes().await["transactions"], 2);

    // The stream gets the last row once more, under the id of the next transaction.
    let (dropped, commit) = shop.drop_transaction("INSERT INTO item VALUES (5, 'true', 5)").await;
    let [last, next] = [shop.pipeline().changes(0).await, dropped]
        .map(|changes| item_changes(&changes).last().unwrap()[0].as_str().unwrap().to_owned());
    let mut forged = shop.value_with(b"new").await;
    let at = forged.windows(last.len()).position(|it| it == last.as_bytes()).unwrap();
    forged[at..at + last.len()].copy_from_slice(next.as_bytes());
    shop.commit_as_source(commit.record("shop", Record::new(forged))).await;
    let audit = shop.audit().await;
    assert!(audit["problems"][0].to_string().contains("with other rows"), "{audit}");
    shop.rewind(audit["rewind_to"].as_str().unwrap()).succeeds().await;
    until("the alert to end", async || !shop.warnings().await.contains("audit")).await;
    shop.sql("INSERT INTO item VALUES (6, 'trimmed', 6)").await;
    shop.pipeline().wait().succeeds().await;

    let (client, end) = (shop.cluster.client().await, shop.pipeline().end_offset().await);
    client.create_group("shop", "reader", Place::End, Default::default()).await.unwrap();
    shop.cluster.cli(["stream", "edit", "shop", "--keep", "0s"]).succeeds().await;
    until("a trim", async || client.stream("shop").await.unwrap().start_offset == end).await;
    shop.sql("INSERT INTO item VALUES (7, 'retained', 7)").await;
    shop.pipeline().wait().succeeds().await;
    let audit = shop.audit().await;
    assert_eq!(audit["mismatches"], 0, "{audit}");
    assert!(audit["problems"][0].to_string().contains("no longer retains"), "{audit}");
}

#[tokio::test]
async fn a_postgres_source_is_refused() {
    let cluster = Cluster::start(env!("CARGO_BIN_EXE_forebay"), 1).await;
    let endpoint = Endpoint { url: "postgres://me@127.0.0.1/shop".into(), ..Endpoint::default() };
    let source = Some(v1::Source { endpoint: Some(endpoint), ..v1::Source::default() });
    let paused = v1::Pipeline { name: "shop".into(), source, paused: true, ..Default::default() };
    let client = cluster.client().await;
    let stored = client.create_pipeline(paused, Default::default()).await.unwrap();
    for args in [&["audit", "shop"][..], &["rewind", "shop", "--to", "0/1", "--yes"]] {
        let refusal = cluster.cli(["pipeline"].iter().chain(args)).fails().await.stderr;
        assert!(refusal.contains("only a MySQL or MariaDB source"), "{refusal}");
    }
    assert_eq!(client.pipeline("shop").await.unwrap().revision, stored.revision);
}
