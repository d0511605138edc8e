//! How `read` and the file sink deliver formats in which a record may give no line, or two.

use std::fs;
use std::path::Path;

use forebay_testkit::{Cli, files_under};
use serde_json::Value as Json;

use crate::stage::{Stage, parse_lines};

fn story(events: &[Json]) -> String {
    events.iter().map(|event| event["op"].as_str().unwrap()).collect()
}

fn published(directory: &Path) -> String {
    let mut files = files_under(directory);
    files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
    files.sort();
    let texts = Vec::from_iter(files.iter().map(|file| fs::read_to_string(file).unwrap()));
    assert!(!texts.contains(&String::new()), "an empty file among {files:?}");
    texts.concat()
}

async fn assert_refused(command: Cli, cause: &str) {
    let output = command.fails().await;
    assert!(output.stderr.contains(cause) && output.text().is_empty(), "{output}");
}

#[tokio::test]
async fn groups_counts_and_files_have_each_line_once() {
    let stage = Stage::new(None, "delivery").await;
    stage.sql("CREATE TABLE t (id int PRIMARY KEY, price numeric(5,2)); INSERT INTO t VALUES (1, 1.5)").await;
    let [events, rows] = ["events", "rows"].map(|name| stage.cluster.path(name));
    let [to_events, to_rows] =
        [&events, &rows].map(|path| format!("--to=file://{}", path.display()));
    let format = ["--format=debezium", "--format-option=decimal_handling_mode=string"];
    stage.capture(&[&to_events, format[0], format[1]]).await;
    // Its copy is for it alone.
    stage
        .cluster
        .cli(["sink", "add", "test", "rows", &to_rows, "--format=maxwell"])
        .succeeds()
        .await;
    stage.wait().await;
    stage.sql("UPDATE t SET id = 2; ALTER TABLE t ADD note text; DELETE FROM t; ALTER TABLE t DROP note").await;
    stage.wait().await;

    let all = stage.lines("test", &format).await;
    assert_eq!((story(&all).as_str(), &all[0]["after"]["price"]), ("rdcd", &"1.50".into()));
    assert_eq!(parse_lines(&published(&events)), all);
    let mut steps = Vec::new();
    for count in ["0", "1", "1", "1", "1"] {
        steps.push(story(&stage.lines("test", &[format[0], "--group=g", "--count", count]).await));
    }
    assert_eq!(steps, ["", "r", "dc", "d", ""]);
    let client = stage.cluster.client().await;
    let end_offset = client.stream("test").await.unwrap().end_offset;
    assert_eq!(client.group("test", "g").await.unwrap().offset, end_offset);
    assert_eq!(story(&stage.lines("test", &[format[0], "--follow", "--count=3"]).await), "rdcd");

    // The sink gets this transaction in several batches.
    stage.sql("INSERT INTO t SELECT generate_series(1, 8192 * 2)").await;
    stage.wait().await;
    let rows = parse_lines(&published(&rows));
    let commits = (0..rows.len()).filter(|at| rows[*at]["commit"] == true);
    assert_eq!(Vec::from_iter(commits), [3, 4, 4 + 8192 * 2]);
    assert_eq!(rows.len(), 5 + 8192 * 2);

    let add =
        |flags: &[&str]| stage.cluster.cli(["sink", "add", "test", "bad"].iter().chain(flags));
    assert_refused(
        add(&["--to=postgres://a@127.0.0.1:1/b", "--format=maxwell"]),
        "files and webhooks",
    )
    .await;
    assert_refused(
        add(&["--to=file:///b", "--to-option=format=avro"]),
        "changes, debezium or maxwell",
    )
    .await;
    assert_refused(add(&["--to=file:///b", "--to-option=schemas_enable=true"]), "no option").await;
    assert_refused(
        stage.read("test", &["--format=maxwell", format[1]]),
        "only with --format debezium",
    )
    .await;
    let misspelt = "--format-option=time_precision_mode=iso";
    assert_refused(stage.read("test", &[format[0], misspelt]), "adaptive, isostring or connect")
        .await;
    stage.cluster.cli(["append", "plain"]).stdin("{\"op\":\"c\"}\n").succeeds().await;
    assert_refused(stage.read("plain", &[format[0]]), "offset 0: it is not a change").await;

    ingested_events_come_back_as_they_came(&stage).await;
}

async fn ingested_events_come_back_as_they_came(stage: &Stage) {
    let recording = include_str!("recorded/postgres.default.jsonl");
    let wrapped = recording.lines().find(|line| line.contains(r#""table":"numbers""#)).unwrap();
    let bare = &wrapped[wrapped.find(r#""payload":"#).unwrap() + 10..wrapped.len() - 1];
    let unknown = r#"{"n":123456789012345678901234567890.10}"#;
    let url = format!("{}/v1/debezium/ingested", stage.cluster.node(0).url());
    let post = stage.cluster.http().post(url).body(format!("[{wrapped},{unknown}]"));
    assert_eq!(post.send().await.unwrap().status(), 200);
    let from =
        ["--from=debezium://ingested", "--key=numbers=id", "--from-option=unknown_events=skip"];
    stage.cluster.cli(["pipeline", "create", "fed"].into_iter().chain(from)).succeeds().await;
    stage.cluster.cli(["pipeline", "wait", "fed"]).succeeds().await;

    for (stream, rest) in [("ingested", format!("{unknown}\n")), ("fed", String::new())] {
        for (event, has_schemas) in [(bare, false), (wrapped, true)] {
            let option = format!("--format-option=schemas_enable={has_schemas}");
            let read = stage.read(stream, &["--format=debezium", &option]).succeeds().await;
            assert_eq!(read.text(), format!("{event}\n{rest}"));
        }
    }
    assert_refused(stage.read("ingested", &["--format=maxwell"]), "--from debezium://").await;
    let rows = stage.lines("fed", &["--format=maxwell"]).await;
    assert_eq!((rows.len(), &rows[0]["data"]["fixed"]), (1, &12.5.into()));
}
