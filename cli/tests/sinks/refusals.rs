//! Changes that the target will not take.

use forebay_testkit::{assert_has, until};

use crate::support::{Rig, SINK};

const ROWS: &str = "TABLE loads ORDER BY id";

#[tokio::test]
async fn a_refused_row_is_found_parked_with_its_later_changes_and_replayed() {
    let rig = Rig::start("parked", "CREATE TABLE loads (id int PRIMARY KEY, tons int)", "").await;
    rig.target("ALTER TABLE loads ADD CONSTRAINT light CHECK (tons < 9)").await;
    let start = rig.pipeline().end_offset().await;
    rig.source_at_once(
        "INSERT INTO loads VALUES (0, 0);
        INSERT INTO loads SELECT n, CASE n WHEN 700 THEN 9 ELSE 1 END FROM generate_series(1, 1000) n",
    )
    .await;
    rig.pipeline()
        .assert_stops(&[
            &format!("offset {}", start + 700),
            "public.loads",
            "(id=700)",
            "\"light\"",
        ])
        .await;
    assert_eq!(
        rig.target(ROWS).await,
        "0|0",
        "the transaction before it is there, and none of its own"
    );

    rig.sink("park", &[]).succeeds().await;
    rig.source(
        "ALTER TABLE loads ADD cargo text NOT NULL DEFAULT 'coal';
        ALTER TABLE loads ALTER cargo SET DEFAULT 'ore';
        UPDATE loads SET id = -id WHERE id IN (699, 700)",
    )
    .await;
    let others = "SELECT * FROM loads WHERE tons < 9 ORDER BY id";
    let expected = rig.source(others).await;
    until("the other rows to arrive", async || rig.target(others).await == expected).await;
    until("two parked changes", async || rig.pipeline().task(SINK).await["parked"] == 2).await;

    assert_has(&rig.sink("replay", &[]).fails().await.stderr, &["\"light\""]);
    rig.target("ALTER TABLE loads DROP CONSTRAINT light").await;
    rig.sink("replay", &[]).succeeds().await;
    rig.assert_mirrored().await;
    until("no parked changes", async || rig.pipeline().task(SINK).await["parked"] == 0).await;
}

#[tokio::test]
async fn a_target_that_has_drifted_is_never_written_over_in_silence() {
    let source = "
        CREATE TABLE loads (id int PRIMARY KEY, tons int); CREATE TABLE bag (tons numeric);
        ALTER TABLE bag REPLICA IDENTITY FULL;
        INSERT INTO loads SELECT n, 0 FROM generate_series(1, 100) n; INSERT INTO bag VALUES (1.0), (2)";
    let rig = Rig::start("drifted", source, "").await;
    for (drift, change, named, mend) in [
        (
            "DELETE FROM loads WHERE id = 50",
            "UPDATE loads SET tons = 1",
            "(id=50)",
            "INSERT INTO loads VALUES (50)",
        ),
        (
            "DELETE FROM loads WHERE id = 7",
            "DELETE FROM loads WHERE id = 7",
            "no such row",
            "INSERT INTO loads VALUES (7)",
        ),
        (
            "INSERT INTO loads VALUES (200)",
            "BEGIN; INSERT INTO loads VALUES (200); DELETE FROM loads WHERE id = 200; COMMIT",
            "duplicate key",
            "DELETE FROM loads WHERE id = 200",
        ),
        (
            "UPDATE bag SET tons = 1.00 WHERE tons = 1",
            "DELETE FROM bag",
            "tons=\"1.0\"",
            "UPDATE bag SET tons = 1.0 WHERE tons = 1",
        ),
    ] {
        rig.target(drift).await;
        rig.source(change).await;
        rig.pipeline().assert_stops(&[named]).await;
        rig.target(mend).await;
        rig.assert_mirrored().await;
    }
}

#[tokio::test]
async fn an_error_that_may_pass_is_not_a_refusal() {
    let rig = Rig::start("passing", "CREATE TABLE loads (id int PRIMARY KEY)", "").await;
    rig.target(
        "CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
        CREATE TRIGGER fill BEFORE INSERT ON loads FOR EACH ROW EXECUTE FUNCTION fill();
        ALTER TABLE loads ENABLE ALWAYS TRIGGER fill",
    )
    .await;
    rig.source("INSERT INTO loads VALUES (1)").await;
    until("the sink to retry", async || {
        let task = rig.pipeline().task(SINK).await;
        assert!(task["state"] != "stopped" && task["stopped_at_offset"].is_null(), "{task}");
        task["state"] == "retrying"
    })
    .await;
    rig.target("DROP TRIGGER fill ON loads").await;
    rig.assert_mirrored().await;
}

#[tokio::test]
async fn a_privilege_that_a_bulk_insert_lacks_is_named() {
    let schema = "CREATE TABLE loads (id int PRIMARY KEY);";
    let target = format!(
        "{schema} CREATE ROLE reader LOGIN; GRANT SELECT ON loads TO reader;
        GRANT CREATE ON DATABASE barred_target TO reader"
    );
    let rig = Rig::new("barred", schema, &target).await;
    rig.create(&rig.server.url_as("reader", &rig.target_name), &[]).succeeds().await;
    rig.wait().await;
    rig.source("INSERT INTO loads SELECT generate_series(1, 500)").await;
    rig.pipeline().assert_stops(&["loads", "permission denied"]).await;
    rig.target("GRANT INSERT, UPDATE, DELETE ON loads TO reader").await;
    rig.source("TRUNCATE loads; INSERT INTO loads VALUES (1)").await;
    rig.assert_mirrored().await;
}

#[tokio::test]
async fn a_part_of_a_row_is_not_replayed_into_nothing() {
    let source = "CREATE TABLE loads (id int PRIMARY KEY, tons int, papers text);
        ALTER TABLE loads ALTER papers SET STORAGE EXTERNAL;
        INSERT INTO loads VALUES (1, 0, repeat('x', 9000))";
    let rig = Rig::start("partial", source, "").await;
    rig.target("DELETE FROM loads").await;
    rig.source("UPDATE loads SET tons = 1").await;
    rig.pipeline().assert_stops(&["no such row"]).await;
    rig.sink("park", &[]).succeeds().await;
    assert_has(&rig.sink("replay", &[]).fails().await.stderr, &["no such row"]);
    rig.target("INSERT INTO loads VALUES (1, 0, repeat('x', 9000))").await;
    rig.sink("replay", &[]).succeeds().await;
    rig.assert_mirrored().await;
}
