//! Debezium and native capture on one database at once. With FOREBAY_RECORD set, what Debezium sent is
//! saved for `make test`.

use std::collections::HashMap;
use std::time::Duration;
use std::{env, fs};

use forebay_testkit::{
    Debezium, DebeziumBuilder, MysqlKind, Server, eventually_within, on_both_engines,
};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use crate::comparison::{VARIANTS, assert_alike, is_change, payload, recording_path};
use crate::stage::{Stage, parse_lines};

on_both_engines!(native_events_equal_debeziums);

async fn native_events_equal_debeziums(kind: MysqlKind) {
    compare(Some(kind)).await;
}

#[tokio::test]
async fn native_events_equal_debeziums_on_postgres() {
    compare(None).await;
}

/// One that feeds `stream`, which also names its slot and its publication.
pub fn debezium(stage: &Stage, stream: &str) -> DebeziumBuilder {
    let url = format!("{}/v1/debezium/{stream}", stage.cluster.node(0).url());
    match &stage.database.server {
        Server::Postgres(server) => Debezium::postgres(server, &stage.database.name, &url)
            .source("slot.name", stream)
            .source("publication.name", &format!("for_{stream}")),
        Server::Mysql(server) => Debezium::mysql(server, &stage.database.name, &url),
    }
}

/// All that it has sent, once that has a row of `table` with this id.
pub async fn sent_through(
    stage: &Stage,
    debezium: &Debezium,
    stream: &str,
    (table, id): (&str, u64),
) -> String {
    let is_awaited = |event: &Json| {
        payload(event)["source"]["table"] == table && payload(event)["after"]["id"] == id
    };
    eventually_within(Duration::from_secs(120), "Debezium's events", async || {
        let log = debezium.log();
        assert!(!log.contains("Producer failure"), "{log}");
        let sent = stage.read(stream, &[]).run().await.text().to_owned();
        parse_lines(&sent).iter().any(is_awaited).then_some(sent)
    })
    .await
}

async fn compare(kind: Option<MysqlKind>) {
    let stage = Stage::new(kind, "formats").await;
    let (tables, changes) = stage.scripts();
    stage.sql(tables).await;
    let mut running = Vec::new();
    for (variant, settings) in VARIANTS {
        let set =
            |builder: DebeziumBuilder, (key, value): &(&str, &str)| builder.source(key, value);
        running.push(settings.iter().fold(debezium(&stage, variant), set).start().await);
    }
    stage.capture(&[]).await;
    stage.sql(changes).await;
    stage.wait().await;
    let mut theirs = Vec::new();
    for ((variant, _), debezium) in VARIANTS.iter().zip(running) {
        let sent = sent_through(&stage, &debezium, variant, ("done", 1)).await;
        if env::var_os("FOREBAY_RECORD").is_some() {
            fs::write(recording_path(stage.engine(), variant), recording(&sent)).unwrap();
        }
        theirs.push(parse_lines(&sent));
    }
    assert_alike(&stage, &theirs, true).await;
}

/// The changes as they came, but each schema only once.
fn recording(sent: &str) -> String {
    let (mut recording, mut schemas) = (String::new(), Vec::new());
    for line in sent.lines().filter(|line| is_change(&parse_lines(line)[0])) {
        let parts: HashMap<&str, &RawValue> = serde_json::from_str(line).unwrap();
        let schema = parts["schema"].get();
        recording += if schemas.contains(&schema) { parts["payload"].get() } else { line };
        recording += "\n";
        schemas.push(schema);
    }
    recording
}
