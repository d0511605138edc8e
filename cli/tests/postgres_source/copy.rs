//! The copy, while the tables are being written.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use forebay_testkit::{Postgres, until};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio_postgres::error::SqlState;

use crate::support::{PIPELINE, Stage};

const ROWS: u32 = 1200;

/// `body` is stored out of line, so an UPDATE that leaves it alone does not log it.
fn tables() -> String {
    format!(
        "CREATE TABLE keyed (id int PRIMARY KEY, n int, body text);
         ALTER TABLE keyed ALTER body SET STORAGE EXTERNAL;
         INSERT INTO keyed SELECT 2 * n, 0, repeat(md5(n::text), 70) FROM generate_series(1, {ROWS}) n;
         CREATE TABLE keyless (id int, n int); ALTER TABLE keyless REPLICA IDENTITY FULL;
         INSERT INTO keyless SELECT n / 3, 0 FROM generate_series(1, {ROWS} / 3) n;"
    )
}

fn random_statement(random: &mut StdRng) -> String {
    let [id, other] = [(); 2].map(|()| random.random_range(0..2 * ROWS));
    let one_copy = format!("ctid = (SELECT min(ctid) FROM keyless WHERE id = {})", id / 18);
    match random.random_range(0..9) {
        0..3 => format!("UPDATE keyed SET id = {other} WHERE id = {id}"),
        3 => format!("UPDATE keyed SET n = n + 1 WHERE id BETWEEN {id} AND {id} + 20"),
        4 => format!("INSERT INTO keyed VALUES ({id}, 0, repeat(md5('{other}'), 70))"),
        5 => format!("DELETE FROM keyed WHERE id = {id}"),
        6 => format!("INSERT INTO keyless VALUES ({}, 0)", id / 18),
        7 => format!("UPDATE keyless SET n = n + 1 WHERE {one_copy}"),
        _ => format!("DELETE FROM keyless WHERE {one_copy}"),
    }
}

/// Its transactions stay open a little, so that they straddle the copy's snapshots.
async fn write_randomly(stage: &Stage, seed: u64, is_over: &AtomicBool) {
    let (client, mut random) =
        (stage.server.client(&stage.name).await, StdRng::seed_from_u64(seed));
    while !is_over.load(Relaxed) {
        let [first, second] = [(); 2].map(|()| random_statement(&mut random));
        let written =
            client.batch_execute(&format!("{first}; SELECT pg_sleep(0.004); {second}")).await;
        let expected = [SqlState::UNIQUE_VIOLATION, SqlState::T_R_DEADLOCK_DETECTED];
        if let Err(error) = written {
            assert!(error.code().is_some_and(|code| expected.contains(code)), "{error:?}");
        }
    }
}

#[tokio::test]
async fn it_is_exact_under_random_writes_and_restarts() {
    let stage = Stage::new("random").await;
    stage.sql(&tables()).await;
    let is_over = AtomicBool::new(false);
    let copy = async {
        stage.create(&stage.superuser_url(), &["--copy-rows-per-second", "400"]).succeeds().await;
        for rows in [250, 700] {
            let has_come = async || {
                stage.pipeline().source().await["copy"]["rows_done"].as_u64() >= Some(rows)
            };
            until("the copy to go on", has_come).await;
            stage.pipeline().command("pause", &[]).succeeds().await;
            stage.pipeline().command("resume", &[]).succeeds().await;
        }
        stage.pipeline().wait().succeeds().await;
        is_over.store(true, Relaxed);
    };
    let write = |seed| write_randomly(&stage, seed, &is_over);
    tokio::join!(copy, write(1), write(2), write(3));
    stage.assert_mirrored().await;
    let story = stage.pipeline().story(0).await;
    assert_eq!(story.iter().filter(|it| *it == "copy_begin keyed").count(), 1, "it resumes");
}

#[tokio::test]
async fn rows_that_move_behind_the_cursor_are_fetched_even_after_a_restart() {
    let stage = Stage::new("strays").await;
    stage.sql(&tables()).await;
    let args = ["--copy-rows-per-second", "400", "--tables", "keyed"];
    stage.create(&stage.superuser_url(), &args).succeeds().await;
    until("a chunk", async || {
        stage.pipeline().source().await["copy"]["rows_done"].as_u64() > Some(0)
    })
    .await;
    stage.sql("UPDATE keyed SET id = -id WHERE id > 1800; DROP TABLE keyless").await;
    until("the update", async || stage.pipeline().story(0).await.contains(&"update keyed".into()))
        .await;
    stage.sql_unseen("UPDATE keyed SET id = id - 10000 WHERE id < -2300").await;
    stage.assert_mirrored().await;
}

#[tokio::test]
async fn chunks_follow_the_order_of_any_key() {
    let stage = Stage::new("orders").await;
    let tables = "
        CREATE EXTENSION citext; CREATE TYPE side AS ENUM ('z', 'a'); CREATE DOMAIN edge AS side;
        CREATE TABLE words (w citext PRIMARY KEY);
        INSERT INTO words SELECT chr(65 + n % 26 + n % 3 / 2 * 32) || n FROM generate_series(1, 2500) n;
        CREATE TABLE mixed (e edge, w citext, b bytea, PRIMARY KEY (e, w, b));
        INSERT INTO mixed SELECT e, w, '\\x00ff' FROM words, unnest('{z,a}'::side[]) e;
        CREATE TABLE floats (f real, c char(5), t bool, PRIMARY KEY (t, c, f));
        INSERT INTO floats SELECT n / 7.0, 'ab', n > 1500 FROM generate_series(1, 2500) n;";
    stage.sql(tables).await;
    stage.start(&stage.superuser_url(), &[]).await;
    stage.assert_mirrored().await;
    let rows =
        stage.pipeline().story(0).await.iter().filter(|it| it.starts_with("copied_row")).count();
    assert_eq!(rows, 10_000);
}

#[tokio::test]
async fn it_waits_for_a_writer_from_before_the_table_was_published() {
    let stage = Stage::alone("early").await;
    stage.sql("CREATE TABLE later (id int PRIMARY KEY); CREATE TABLE a (id int PRIMARY KEY)").await;
    stage.start(&stage.owner_url(), &["--tables", "a,b"]).await;
    stage.pipeline().command("pause", &[]).succeeds().await;
    stage.sql("ALTER TABLE later RENAME TO b").await;
    let writer = stage.server.client(&stage.name).await;
    writer.batch_execute("BEGIN; INSERT INTO b VALUES (1)").await.unwrap();
    stage.pipeline().command("resume", &[]).succeeds().await;
    stage.pipeline().until_source("warnings", "the copy of public.b waits for transaction").await;
    writer.batch_execute("COMMIT; INSERT INTO b VALUES (2)").await.unwrap();
    stage.assert_mirrored().await;
    stage.sql("INSERT INTO b VALUES (3)").await;
    stage.assert_mirrored().await;
}

/// A commit that waits for a standby is in the log, and no snapshot sees it.
#[tokio::test]
async fn a_commit_that_is_logged_and_not_yet_visible_is_not_undone() {
    let server = Postgres::builder().setting("synchronous_standby_names", "absent");
    let server = server.setting("synchronous_commit", "local").start().await;
    let stage = Stage::on(Arc::new(server), "invisible").await;
    stage.sql("CREATE TABLE a AS SELECT generate_series(1, 300) id, 0 n; ALTER TABLE a ADD PRIMARY KEY (id)").await;
    stage.create(&stage.superuser_url(), &["--copy-rows-per-second", "100"]).succeeds().await;
    until("a chunk", async || {
        stage.pipeline().source().await["copy"]["rows_done"].as_u64() > Some(0)
    })
    .await;

    let writer = stage.server.client(&stage.name).await;
    let write = writer.batch_execute("SET synchronous_commit = on; UPDATE a SET n = 1");
    let release = async {
        until("the update", async || stage.pipeline().story(0).await.contains(&"update a".into()))
            .await;
        let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        let outlasts_a_copy = stage.pipeline().command("wait", &["--timeout", "4s"]);
        outlasts_a_copy.deadline(Duration::from_secs(30)).fails().await;
        stage.admin(&format!("SELECT pg_cancel_backend(pid) {waiting}")).await;
    };
    tokio::join!(write, release).0.unwrap();
    stage.assert_mirrored().await;
}

#[tokio::test]
async fn a_table_that_cannot_be_read_holds_up_no_other() {
    let stage = Stage::new("guarded").await;
    stage.sql("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)").await;
    stage.start(&stage.owner_url(), &[]).await;
    stage.sql("INSERT INTO a VALUES (1); ALTER TABLE a ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY").await;
    stage.pipeline().command("recopy", &[]).succeeds().await;
    stage.sql("INSERT INTO b VALUES (1)").await;
    let complaint = stage.pipeline().wait().fails().await.stderr;
    assert!(
        complaint.contains("cannot copy public.a") && complaint.contains("row-level"),
        "{complaint}"
    );
    assert!(stage.pipeline().story(0).await.contains(&"insert b".into()));
    stage.admin("ALTER ROLE guarded BYPASSRLS").await;
    stage.assert_mirrored().await;
}

#[tokio::test]
async fn schema_changes_and_a_new_sink_may_come_in_the_middle() {
    let stage = Stage::new("middle").await;
    stage.sql(&tables()).await;
    stage.create(&stage.superuser_url(), &["--copy-rows-per-second", "800"]).succeeds().await;
    until("a chunk", async || {
        stage.pipeline().source().await["copy"]["rows_done"].as_u64() > Some(0)
    })
    .await;
    let second = stage.server.create_database("middle_second").await;
    stage.cluster.cli(["sink", "add", PIPELINE, "second", "--to", &second]).succeeds().await;
    let changes = "
        ALTER TABLE keyed ADD m int DEFAULT 5; ALTER TABLE keyed RENAME id TO key;
        UPDATE keyed SET m = 6 WHERE key % 10 = 0;
        ALTER TABLE keyless DROP n; TRUNCATE keyless; INSERT INTO keyless VALUES (1), (1);";
    stage.sql(changes).await;
    stage.assert_mirrored().await;
    forebay_testkit::assert_mirrored(&stage.superuser_url(), &second).await;
}
