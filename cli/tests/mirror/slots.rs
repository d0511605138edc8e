//! The source no longer has the changes that come next.

use forebay_testkit::{Cluster, Postgres, assert_mirrored, until};

use crate::support::{FOREBAY, SHOP, SOURCE, number};

const MIRROR: &str = "mirror";

#[tokio::test]
async fn a_dropped_slot_stops_capture() {
    lose_changes(&["no longer exists", "is gone", "does not exist"], async |server, slot| {
        server.psql(SHOP, &format!("SELECT pg_drop_replication_slot('{slot}')")).await;
    })
    .await;
}

#[tokio::test]
async fn an_advanced_slot_stops_capture() {
    lose_changes(&["advanced"], async |server, slot| {
        let advance = format!("SELECT pg_replication_slot_advance('{slot}', pg_current_wal_lsn())");
        server.psql(SHOP, &advance).await;
    })
    .await;
}

#[tokio::test]
async fn a_new_slot_of_the_same_name_stops_capture() {
    lose_changes(&["advanced"], async |server, slot| {
        let replace = format!(
            "SELECT pg_drop_replication_slot('{slot}');
             SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"
        );
        server.psql(SHOP, &replace).await;
    })
    .await;
}

#[tokio::test]
async fn an_invalidated_slot_stops_capture() {
    lose_changes(&["invalidated"], async |server, _| {
        let limit = |sql| format!("ALTER SYSTEM {sql}; SELECT pg_reload_conf()");
        server.psql(SHOP, &limit("SET max_slot_wal_keep_size = 0")).await;
        let outrun = "
            UPDATE items SET stock = stock + 1; SELECT pg_switch_wal(); CHECKPOINT;
            SELECT wal_status FROM pg_replication_slots";
        until("the slot to be lost", async || server.psql(SHOP, outrun).await.ends_with("lost"))
            .await;
        server.psql(SHOP, &limit("RESET max_slot_wal_keep_size")).await;
    })
    .await;
}

/// `harm` gets the slot while capture is paused and has changes to read. The error must have one
/// of the `words`.
async fn lose_changes(words: &[&str], harm: impl AsyncFnOnce(&Postgres, &str)) {
    let cluster = Cluster::start(FOREBAY, 1).await;
    let (server, pipeline) = (Postgres::new().await, cluster.pipeline(SHOP));
    let (source, target) =
        (server.create_database(SHOP).await, server.create_database(MIRROR).await);
    let create = "
        CREATE TABLE items (id int PRIMARY KEY, stock int);
        CREATE TABLE offers (id int PRIMARY KEY);
        INSERT INTO items VALUES (1, 0), (2, 0)";
    server.psql(SHOP, create).await;
    pipeline.create(&source, &target, &[]).succeeds().await;
    pipeline.wait().succeeds().await;
    pipeline.command("pause", &[]).succeeds().await;
    let active = "SELECT count(*) FROM pg_replication_slots WHERE active";
    until("the slot to be free", async || number(&server, active).await == 0).await;
    let end_offset = pipeline.end_offset().await;

    let missed = "
        DELETE FROM items WHERE id = 1; ALTER TABLE items ADD note text DEFAULT 'new';
        DROP TABLE offers; CREATE TABLE sales (id int PRIMARY KEY); INSERT INTO sales VALUES (1)";
    server.psql(SHOP, missed).await;
    let slot = server.psql(SHOP, "SELECT slot_name FROM pg_replication_slots").await;
    harm(&server, &slot).await;
    server.psql(SHOP, "INSERT INTO items VALUES (3, 0)").await;
    pipeline.command("resume", &[]).succeeds().await;

    // Each wait makes the task try again, which must not get it past the gap.
    for _ in 0..2 {
        let said = pipeline.wait().fails().await.stderr;
        assert!(said.contains(&slot) && said.contains("--restart-capture"), "{said}");
        assert!(words.iter().any(|word| said.contains(word)), "{said}");
    }
    until("the source to stop", async || pipeline.task(SOURCE).await["state"] == "stopped").await;
    assert_eq!(pipeline.end_offset().await, end_offset);
    assert_eq!(server.psql(MIRROR, "SELECT * FROM items ORDER BY id").await, "1|0\n2|0");

    pipeline.command("recopy", &["--restart-capture", "--yes"]).succeeds().await;
    pipeline.wait().succeeds().await;
    assert_mirrored(&source, &target).await;
    server.psql(SHOP, "UPDATE items SET stock = 7").await;
    pipeline.wait().succeeds().await;
    assert_mirrored(&source, &target).await;
    assert_eq!(number(&server, "SELECT count(*) FROM pg_replication_slots").await, 1);
}
