//! When the stream and the target are not at the same place: seeks, restores and replaced holders.

use forebay_testkit::{Signal, until};

use crate::support::{Rig, SINK};

const SOURCE: &str = "CREATE TABLE tills (id int PRIMARY KEY, cash int, old text);
    INSERT INTO tills SELECT n, 0, 'o' FROM generate_series(1, 20) n";

#[tokio::test]
async fn a_seek_back_over_schema_changes_ends_where_it_began() {
    let rig = Rig::start("back", SOURCE, "").await;
    let start = rig.pipeline().end_offset().await;
    rig.source(
        "INSERT INTO tills VALUES (21, 0, 'o'); UPDATE tills SET cash = 1; DELETE FROM tills WHERE id = 1;
        UPDATE tills SET id = 30 WHERE id = 2; INSERT INTO tills VALUES (2, 2, 'again');
        ALTER TABLE tills RENAME cash TO coins; ALTER TABLE tills DROP old;
        ALTER TABLE tills ADD cash int NOT NULL DEFAULT 5; ALTER TABLE tills ALTER cash SET DEFAULT 6;
        UPDATE tills SET cash = 7 WHERE id = 3; ALTER TABLE tills RENAME TO safes;
        INSERT INTO safes VALUES (40)",
    )
    .await;
    rig.assert_mirrored().await;
    rig.pipeline().seek(SINK, start).await;
    rig.source("INSERT INTO safes VALUES (41)").await;
    rig.assert_mirrored().await;
}

#[tokio::test]
async fn a_seek_forward_drops_nothing_and_a_copy_makes_it_exact_again() {
    let rig = Rig::start("forward", SOURCE, "").await;
    rig.sink("pause", &[]).succeeds().await;
    rig.source(
        "ALTER TABLE tills DROP old, ADD new text; INSERT INTO tills VALUES (21, 0), (22, 0)",
    )
    .await;
    rig.await_capture().await;
    rig.pipeline().seek(SINK, rig.pipeline().end_offset().await).await;
    rig.sink("resume", &[]).succeeds().await;

    rig.source("UPDATE tills SET new = 'n' WHERE id IN (1, 21); DELETE FROM tills WHERE id = 22")
        .await;
    rig.assert_same("SELECT id, cash, new FROM tills ORDER BY id").await;
    assert_eq!(rig.target("SELECT count(old) FROM tills").await, "20");
    rig.pipeline().command("recopy", &[]).succeeds().await;
    rig.assert_mirrored().await;
}

#[tokio::test]
async fn a_target_that_is_restored_gets_what_it_lost_and_an_empty_one_is_named() {
    let rig = Rig::start("restored", SOURCE, "").await;
    let replace_target = async |with: &str| {
        rig.sink("pause", &[]).succeeds().await;
        rig.source(&format!("DROP DATABASE restored_target WITH (FORCE); {with}")).await;
        rig.sink("resume", &[]).succeeds().await;
    };
    rig.sink("pause", &[]).succeeds().await;
    rig.source("CREATE DATABASE restored_backup TEMPLATE restored_target").await;
    rig.sink("resume", &[]).succeeds().await;
    rig.source(
        "INSERT INTO tills VALUES (21); ALTER TABLE tills DROP old; DELETE FROM tills WHERE id = 1",
    )
    .await;
    rig.assert_mirrored().await;

    replace_target("ALTER DATABASE restored_backup RENAME TO restored_target").await;
    rig.assert_mirrored().await;
    replace_target("CREATE DATABASE restored_target").await;
    rig.pipeline().assert_stops(&["no record of this sink"]).await;
}

#[tokio::test]
async fn a_holder_that_is_paused_with_rows_locked_is_ended_and_ends_nobody() {
    let rig = Rig::new("fenced", SOURCE, "").await;
    let worker = |name| rig.cluster.cli(["worker", "--tags", "sinks", "--name", name]).spawn();
    let first = worker("first");
    rig.create(&rig.target_url(), &["--to-tags", "sinks"]).succeeds().await;
    rig.wait().await;

    // Its transaction changes one row and waits for another, and it is paused there.
    let blocker = rig.server.client(&rig.target_name).await;
    blocker.batch_execute("BEGIN; SELECT FROM tills WHERE id = 2 FOR UPDATE").await.unwrap();
    rig.source("UPDATE tills SET cash = cash + 1 WHERE id <= 2").await;
    let sessions = "FROM pg_stat_activity WHERE application_name = 'forebay fenced postgres'";
    let waiting = format!("SELECT count(*) {sessions} AND wait_event_type = 'Lock'");
    until("the sink to wait", async || rig.target(&waiting).await == "1").await;
    first.signal(Signal::STOP);
    blocker.batch_execute("ROLLBACK").await.unwrap();

    let _second = worker("second");
    rig.source("UPDATE tills SET cash = cash + 1").await;
    rig.assert_mirrored().await;
    let backends = rig.target(&format!("SELECT pid {sessions}")).await;
    first.signal(Signal::CONT);
    let is_back = async || rig.pipeline().task(SINK).await["standbys"][0] == "first";
    until("the first worker to stand by", is_back).await;
    rig.source("UPDATE tills SET cash = cash + 1").await;
    rig.assert_mirrored().await;
    assert_eq!(rig.target(&format!("SELECT pid {sessions}")).await, backends);
}

#[tokio::test]
async fn a_holder_whose_place_was_taken_commits_nothing() {
    let rig = Rig::start("taken", SOURCE, "").await;
    rig.target("UPDATE _forebay.sinks SET holder = 'later', generation = generation + 1000000")
        .await;
    rig.source("DELETE FROM tills").await;
    let is_shut_out =
        async || rig.pipeline().task(SINK).await["last_error"].to_string().contains("taken over");
    until("the sink to be shut out", is_shut_out).await;
    assert_eq!(
        rig.target("SELECT count(*) FROM tills; SELECT holder FROM _forebay.sinks").await,
        "20\nlater"
    );
}
