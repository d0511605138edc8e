//! No row is written over by a shard whose row it is not.

use forebay_testkit::MysqlKind::Mariadb;

use crate::support::Rig;

const CREATE: &str = "CREATE TABLE shard_#.orders (id int PRIMARY KEY, total int);
    INSERT INTO shard_#.orders VALUES (#, #)";

#[tokio::test]
async fn a_key_that_is_taken_is_refused_in_a_copy_and_after_it() {
    let rig = Rig::new("taken", Mariadb, &[false]).await;
    rig.in_targets(
        "CREATE TABLE orders (id bigint PRIMARY KEY, total int, own int);
        INSERT INTO orders VALUES (2, -2, 0), (9, -9, 0)",
    )
    .await;
    let source = rig.postgres_shards(&rig.name, &[1, 2], CREATE).await;
    rig.merge(&rig.name, &source, "").await;
    rig.assert_stops(&["COPIED_ROW", "shard_2.orders", "(id=2)", "--origin-column"]).await;
    rig.in_targets("DELETE FROM orders WHERE id = 2 AND total = -2").await;
    rig.each_sink("resume", &[]).await;
    rig.wait().await;
    let assert_rows = async |rows: &[&str]| {
        rig.assert_rows("id, total", &Vec::from_iter(rows.iter().map(|row| format!("|{row}"))))
            .await;
    };
    assert_rows(&["1|1", "2|2", "9|-9"]).await;

    source.sql("INSERT INTO shard_2.orders VALUES (1, 20)").await;
    rig.assert_stops(&["INSERT", "shard_2.orders", "(id=1)", "--origin-column"]).await;
    assert_rows(&["1|1", "2|2", "9|-9"]).await;
    rig.each_sink("park", &[]).await;
    source.sql("UPDATE shard_2.orders SET total = 21 WHERE id = 1; TRUNCATE shard_1.orders").await;
    _ = rig.pipeline().wait().run().await;
    rig.each_sink("replay", &[]).await;
    rig.wait().await;
    assert_rows(&["1|21", "2|2", "9|-9"]).await;

    let keyless = "CREATE SCHEMA shard_3; CREATE TABLE shard_3.orders (id int);
        ALTER TABLE shard_3.orders REPLICA IDENTITY FULL; INSERT INTO shard_3.orders VALUES (3)";
    source.sql(keyless).await;
    rig.assert_stops(&["shard_3.orders", "has no key", "origin column"]).await;
}

#[tokio::test]
async fn with_an_origin_column_shards_may_share_keys_also_when_they_move() {
    let rig = Rig::new("alike", Mariadb, &[true]).await;
    let source =
        rig.postgres_shards(&rig.name, &[1, 2], &CREATE.replace("(#, #)", "(1, #), (2, #)")).await;
    rig.merge(&rig.name, &source, "").await;
    rig.wait().await;
    source.sql("DELETE FROM shard_1.orders WHERE id = 1; UPDATE shard_2.orders SET id = 3 WHERE id = 2").await;
    rig.assert_merged(&source, &[1, 2], "id, total").await;

    source.sql("ALTER TABLE shard_2.orders RENAME TO archive").await;
    rig.assert_merged(&source, &[1], "id, total").await;
    for target in &rig.targets {
        let rows = [1, 3].map(|id| format!("{}/shard_2.archive|{id}|2", rig.name));
        assert_eq!(target.database.rows("SELECT * FROM archive").await, rows);
    }
    source.sql("ALTER TABLE shard_2.archive RENAME TO own; UPDATE shard_2.own SET total = 4").await;
    source.sql("ALTER TABLE shard_2.own RENAME TO orders").await;
    rig.assert_merged(&source, &[1, 2], "id, total").await;
    for target in &rig.targets {
        assert_eq!(target.database.sql("SELECT count(*) FROM archive").await, "0");
    }
}
