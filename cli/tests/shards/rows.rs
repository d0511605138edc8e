//! What one shard does to all of its rows leaves the others' alone.

use forebay_testkit::MysqlKind::Mariadb;
use forebay_testkit::until;

use crate::support::{Rig, each};

#[tokio::test]
async fn a_truncate_a_recopy_and_a_drop_touch_one_shards_rows() {
    let rig = Rig::new("apart", Mariadb, &[true, false]).await;
    let create = "CREATE TABLE shard_#.orders (id text PRIMARY KEY, total int);
        INSERT INTO shard_#.orders SELECT '#-' || n, n FROM generate_series(1, 100) n";
    let source = rig.postgres_shards(&rig.name, &[1, 2, 3], create).await;
    rig.merge(&rig.name, &source, "").await;
    rig.wait().await;
    source
        .sql(
            "BEGIN; TRUNCATE shard_1.orders; INSERT INTO shard_1.orders VALUES ('1-1', -1); COMMIT",
        )
        .await;
    // A key may pass from one shard to another.
    source
        .sql(
            "BEGIN; INSERT INTO shard_3.orders VALUES ('3-0', 0); DELETE FROM shard_2.orders WHERE id = '2-9';
            INSERT INTO shard_3.orders VALUES ('2-9', 3); COMMIT",
        )
        .await;
    rig.assert_merged(&source, &[1, 2, 3], "id, total").await;

    // The sinks miss changes of two shards, and only one of them is copied again.
    let mut expected = rig.source_rows(&source, &[1, 3], "id, total").await;
    rig.each_sink("pause", &[]).await;
    let start = rig.pipeline().end_offset().await;
    let missed = "DELETE FROM shard_#.orders WHERE total = 5; UPDATE shard_#.orders SET total = 0 WHERE total = 6";
    source.sql(&each(&[2, 3], missed)).await;
    until("the changes to be captured", async || rig.pipeline().end_offset().await >= start + 4)
        .await;
    rig.seek(rig.pipeline().end_offset().await).await;
    rig.each_sink("resume", &[]).await;
    rig.wait().await;

    rig.merge(&rig.name, &source, "copy_rows_per_second = 1").await;
    rig.pipeline().command("recopy", &["shard_2.orders"]).succeeds().await;
    let states = "SELECT state FROM _forebay.members ORDER BY origin";
    let first = &rig.targets[0].database;
    until("the copy to begin", async || first.sql(states).await == "tolerant\ncopying\ntolerant")
        .await;
    assert_eq!(
        first.sql("SELECT count(*) FROM orders WHERE id = '2-5'").await,
        "1",
        "old rows serve"
    );
    source.sql("UPDATE shard_2.orders SET id = '2-0' WHERE total = 7; DELETE FROM shard_2.orders WHERE total = 8").await;
    rig.merge(&rig.name, &source, "").await;
    rig.wait().await;
    expected.extend(rig.source_rows(&source, &[2], "id, total").await);
    rig.assert_rows("id, total", &expected).await;
    assert_eq!(first.sql(states).await, "tolerant\nexact\ntolerant");

    rig.cluster.cli(["verify", &rig.name, "--tables", "shard_2.*"]).succeeds().await;
    let differences = rig.cluster.cli(["verify", &rig.name]).fails().await;
    assert_eq!(differences.text().matches("shard_3.orders").count(), 2 * rig.targets.len());
    rig.cluster.cli(["verify", &rig.name, "--repair"]).succeeds().await;
    rig.assert_merged(&source, &[1, 2, 3], "id, total").await;

    source.sql("DROP TABLE shard_2.orders").await;
    rig.assert_merged(&source, &[1, 3], "id, total").await;
}

#[tokio::test]
async fn with_an_origin_column_shards_may_have_no_key() {
    let rig = Rig::new("bags", Mariadb, &[true]).await;
    let create =
        "CREATE TABLE shard_#.orders (total int); ALTER TABLE shard_#.orders REPLICA IDENTITY FULL;
        INSERT INTO shard_#.orders VALUES (1), (1), (2)";
    let source = rig.postgres_shards(&rig.name, &[1, 2, 3], create).await;
    rig.merge(&rig.name, &source, "").await;
    rig.wait().await;
    source
        .sql("DELETE FROM shard_2.orders WHERE total = 1; UPDATE shard_3.orders SET total = 3; TRUNCATE shard_1.orders")
        .await;
    rig.pipeline().command("recopy", &["shard_3.orders"]).succeeds().await;
    rig.assert_merged(&source, &[1, 2, 3], "total").await;

    let keyed = "CREATE SCHEMA shard_4; CREATE TABLE shard_4.orders (total int PRIMARY KEY);
        INSERT INTO shard_4.orders VALUES (1)";
    source.sql(keyed).await;
    rig.assert_stops(&["shard_4.orders", "has the key (total), and the merged table has no key"])
        .await;
}
