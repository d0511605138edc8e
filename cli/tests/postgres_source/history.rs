//! Servers that are promoted, restored or replaced.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use forebay_testkit::{Cli, Postgres};

use crate::support::Stage;

const TABLE: &str = "CREATE TABLE a (id int PRIMARY KEY);";

/// Copies a stopped server's files over another's, all but the configuration.
async fn copy_files(from: &Path, to: &Path) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            let copy = to.join(entry.file_name());
            if copy.exists() {
                fs::remove_dir_all(&copy).unwrap();
            }
            Cli::new("cp", [OsStr::new("-a"), entry.path().as_ref(), copy.as_ref()])
                .succeeds()
                .await;
        }
    }
}

#[tokio::test]
async fn capture_follows_a_server_onto_a_new_timeline() {
    let stage = Stage::alone("promoted").await;
    stage.sql("CREATE TABLE a (id serial PRIMARY KEY)").await;
    stage.start(&stage.superuser_url(), &[]).await;
    stage.sql("INSERT INTO a DEFAULT VALUES").await;
    stage.server.stop().await;
    std::fs::write(stage.server.data_dir().join("standby.signal"), "").unwrap();
    stage.server.start().await;
    stage.admin("SELECT pg_promote(); INSERT INTO a DEFAULT VALUES").await;
    stage.assert_mirrored().await;
}

#[tokio::test]
async fn a_restored_or_replaced_server_stops_capture_until_it_is_restarted() {
    let (stage, other) = tokio::join!(Stage::alone("restored"), Postgres::new());
    let target = Postgres::shared().await;
    let to = target.create_database("restored_mirror").await;
    stage.sql(TABLE).await;
    stage
        .pipeline()
        .command("create", &["--from", &stage.superuser_url(), "--to", &to])
        .succeeds()
        .await;
    stage.pipeline().wait().succeeds().await;
    target.psql("restored_mirror", "CREATE INDEX own ON a (id)").await;
    let backup = tempfile::tempdir().unwrap();
    stage.server.stop().await;
    copy_files(stage.server.data_dir(), backup.path()).await;
    stage.server.start().await;
    stage.admin("SELECT pg_switch_wal(); INSERT INTO a VALUES (1)").await;
    stage.pipeline().wait().succeeds().await;

    other.create_database("restored").await;
    other.psql("restored", &format!("{TABLE} INSERT INTO a VALUES (2)")).await;
    other.stop().await;
    for (files, cause, rows) in [
        (backup.path(), "lacks changes that were captured", ""),
        (other.data_dir(), "another server", "2"),
    ] {
        stage.server.stop().await;
        copy_files(files, stage.server.data_dir()).await;
        stage.server.start().await;
        let complaint = stage.pipeline().wait().fails().await.stderr;
        assert!(
            complaint.contains(cause) && complaint.contains("--restart-capture"),
            "{complaint}"
        );
        stage.pipeline().command("recopy", &["--restart-capture", "--yes"]).succeeds().await;
        stage.pipeline().wait().succeeds().await;
        assert_eq!(target.psql("restored_mirror", "TABLE a").await, rows);
    }
    assert_eq!(target.psql("restored_mirror", "SELECT to_regclass('own')").await, "own");
}
