//! The file sink.

use std::fs;
use std::path::{Path, PathBuf};

use forebay_testkit::{eventually, until};
use serde_json::{Value, json};

use crate::support::Rig;

const SOURCE: &str = "CREATE TABLE ticks (id bigserial PRIMARY KEY, note text)";

fn url(directory: &Path) -> String {
    format!("file://{}", directory.display())
}

/// Takes the published files away in the order of their names, as a reader would.
fn take(directory: &Path, prefix: &str) -> Vec<Vec<Value>> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let is_wanted =
        |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with(prefix);
    let mut paths: Vec<_> = paths.filter(is_wanted).collect();
    paths.sort();
    let take_one = |path| {
        let text = fs::read_to_string(&path).unwrap();
        fs::remove_file(&path).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    paths.into_iter().map(take_one).collect()
}

fn offsets(files: &[Vec<Value>]) -> Vec<u64> {
    files.iter().flatten().map(|line| line["offset"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn through_kills_each_change_is_in_one_file_and_no_transaction_in_two() {
    let rig = Rig::new("rolled", SOURCE, "").await;
    let directory = rig.cluster.path("new/out");
    rig.create(&url(&directory), &["--to-option", "roll_bytes=1KiB"]).succeeds().await;
    rig.wait().await;
    let script = rig.cluster.path("load.sql");
    fs::write(&script, "INSERT INTO ticks (note) SELECT 'x' FROM generate_series(1, 5)").unwrap();
    let args = ["--no-vacuum", "--rate=300", "--time=120", "--file", script.to_str().unwrap()];
    let load = rig.server.pgbench(rig.name, args).spawn();

    let mut files = Vec::new();
    for _ in 0..4 {
        let goal = files.len() + 10;
        until("more files", async || {
            files.extend(take(&directory, "rolled.file."));
            files.len() >= goal
        })
        .await;
        rig.cluster.node(0).kill();
        files.extend(take(&directory, "rolled.file."));
        rig.cluster.node(0).start().await;
    }
    load.kill().await;
    let sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'";
    until("the load to end", async || rig.source(sessions).await == "0").await;
    rig.wait().await;
    files.extend(take(&directory, "rolled.file."));

    // A listing that is made during a rename may miss a file, which the next one then has.
    files.sort_by_key(|file| file[0]["offset"].as_u64());
    let is_insert = |line: &&Value| line["operation"] == "insert";
    let inserts = files.iter().flatten().filter(is_insert);
    let ids: Vec<_> = inserts.map(|line| line["after"]["id"].to_string()).collect();
    assert_eq!(ids.join("\n"), rig.source("SELECT id FROM ticks ORDER BY id").await);
    assert!(files.iter().all(|file| file.iter().filter(is_insert).count() % 5 == 0));

    rig.pipeline().command("rm", &["--yes"]).succeeds().await;
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

#[tokio::test]
async fn lines_have_every_value_and_the_schema_and_files_roll_by_time() {
    let source = "CREATE TABLE kinds (id bigint PRIMARY KEY, f float8, n numeric, b bytea, j json, big text);
        ALTER TABLE kinds ALTER big SET STORAGE EXTERNAL;
        INSERT INTO kinds VALUES (9007199254740993, 'NaN', 1.50, '\\x00ff', 'null', repeat('x', 9000))";
    let rig = Rig::new("lines", source, "").await;
    let directory = rig.cluster.path("out");
    rig.create(&url(&directory), &["--to-option", "roll_interval=50ms"]).succeeds().await;
    rig.wait().await;
    let copy = take(&directory, "lines.").concat();
    let line = |operation: &str| copy.iter().find(|line| line["operation"] == operation).unwrap();
    assert_eq!(line("copy_begin")["schema"]["key"], json!(["id"]));
    assert_eq!(line("copy_begin")["schema"]["columns"][2]["type"], "numeric");
    let id = "9007199254740993";
    let row = json!({"id": id, "f": "NaN", "n": "1.50", "b": "AP8=", "j": "null", "big": "x".repeat(9000)});
    assert_eq!(line("copied_row")["after"], row);

    rig.source("UPDATE kinds SET j = NULL, f = 0.1").await;
    let update = eventually("a file", async || take(&directory, "lines.").concat().pop()).await;
    assert_eq!((&update["namespace"], &update["table"]), (&json!("public"), &json!("kinds")));
    assert_eq!(update["after"], json!({"id": id, "f": 0.1, "n": "1.50", "b": "AP8=", "j": null}));
}

#[tokio::test]
async fn a_seek_overwrites_no_file_and_another_disk_stops_the_sink() {
    let rig = Rig::new("moved", SOURCE, "").await;
    let (directory, elsewhere) = (rig.cluster.path("out"), rig.cluster.path("elsewhere"));
    rig.create(&url(&directory), &[]).succeeds().await;
    rig.source("INSERT INTO ticks (note) VALUES ('a'), ('b')").await;
    rig.wait().await;
    rig.pipeline().seek("file", 0).await;
    rig.wait().await;
    let all = Vec::from_iter(0..rig.pipeline().end_offset().await);
    assert_eq!(offsets(&take(&directory, "moved.")), [&all[..], &all[..]].concat());

    rig.cluster.node(0).kill();
    fs::rename(&directory, &elsewhere).unwrap();
    rig.cluster.node(0).start().await;
    rig.source("INSERT INTO ticks (note) VALUES ('c')").await;
    rig.pipeline().assert_stops(&["is not the directory", "tags"]).await;
    fs::rename(&elsewhere, &directory).unwrap();
    rig.wait().await;
    assert_eq!(offsets(&take(&directory, "moved.")), [all.len() as u64]);
}
