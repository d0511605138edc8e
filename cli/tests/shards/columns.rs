//! Schema changes that reach the shards one by one.

use forebay_testkit::MysqlKind::Mariadb;

use crate::support::{Rig, each};

const CREATE: &str =
    "CREATE TABLE shard_#.orders (id int PRIMARY KEY, note varchar(5) NOT NULL, old int);
    INSERT INTO shard_#.orders VALUES (#1, 'a#', #), (#2, 'b#', #)";

#[tokio::test]
async fn two_pipelines_take_one_table_through_renames_widening_and_drops() {
    let rig = Rig::new("pair", Mariadb, &[true, false]).await;
    let one = rig.postgres_shards(&rig.name, &[1], CREATE).await;
    let two = rig.postgres_shards("pairtwo", &[2], CREATE).await;
    tokio::join!(rig.merge(&one.name, &one, ""), rig.merge(&two.name, &two, ""));
    let assert_merged = async |columns, of_one, (numbers, of_two): (&[u32], _)| {
        rig.wait().await;
        rig.cluster.cli(["pipeline", "wait", &two.name, "--timeout", "50s"]).succeeds().await;
        let mut expected = rig.source_rows(&one, &[1], of_one).await;
        expected.extend(rig.source_rows(&two, numbers, of_two).await);
        rig.assert_rows(columns, &expected).await;
    };
    assert_merged("id, note, old", "id, note, old", (&[2], "id, note, old")).await;

    let rename = "ALTER TABLE shard_#.orders RENAME note TO remark";
    rig.kill_after_altering(&one, &each(&[1], rename)).await;
    let change = "ALTER TABLE shard_#.orders ALTER remark TYPE varchar(20), DROP old, ADD new int NOT NULL DEFAULT 7;
        ALTER TABLE shard_#.orders ALTER id TYPE bigint;
        ALTER TABLE shard_#.orders RENAME id TO number;
        INSERT INTO shard_#.orders VALUES (#000000000000, 'a longer one', 8)";
    let writes: String =
        (100..200).map(|id| format!("INSERT INTO shard_2.orders VALUES ({id}, 'c', 0);")).collect();
    let first_change = each(&[1], change);
    tokio::join!(one.sql(&first_change), two.sql(&writes));
    let (columns, ahead) = ("number, remark, old, new", "number, remark, NULL, new");
    assert_merged(columns, ahead, (&[2], "id, note, old, NULL")).await;
    rig.assert_columns("number! remark! old new").await;

    // A shard joins in the old shape.
    two.sql(&each(&[3], &format!("CREATE SCHEMA shard_#; {CREATE}"))).await;
    two.sql("UPDATE shard_2.orders SET note = 'late' WHERE id = 21").await;
    assert_merged(columns, ahead, (&[2, 3], "id, note, old, NULL")).await;

    two.sql(&each(&[2, 3], &format!("{rename}; {change}"))).await;
    let columns = "number, remark, new";
    assert_merged(columns, columns, (&[2, 3], columns)).await;
    rig.assert_columns("number! remark! new!").await;

    // The rows of a pipeline that is removed stay, and so does a column in which they have values.
    let mut expected = rig.source_rows(&two, &[2, 3], columns).await;
    rig.cluster.cli(["pipeline", "rm", &two.name, "--yes"]).succeeds().await;
    one.sql("ALTER TABLE shard_1.orders DROP new").await;
    rig.wait().await;
    expected.extend(rig.source_rows(&one, &[1], "number, remark, NULL").await);
    rig.assert_rows(columns, &expected).await;

    rig.pipeline().command("rm", &["--yes"]).succeeds().await;
    rig.assert_rows(columns, &expected).await;
    for target in &rig.targets {
        assert_eq!(target.catalog("table_name", "tables", "").await, "orders");
    }
    let own_schema = "SELECT count(*) FROM pg_namespace WHERE nspname = '_forebay'";
    assert_eq!(rig.targets[0].database.sql(own_schema).await, "0");
}

#[tokio::test]
async fn columns_swap_names_also_after_a_seek_and_a_type_that_nothing_holds_stops_the_sinks() {
    let rig = Rig::new("clash", Mariadb, &[false]).await;
    let create = "CREATE TABLE shard_#.orders (id int PRIMARY KEY, a int, b int);
        INSERT INTO shard_#.orders VALUES (#, #1, #2)";
    let source = rig.postgres_shards(&rig.name, &[1, 2], create).await;
    rig.merge(&rig.name, &source, "").await;
    rig.wait().await;
    let start = rig.pipeline().end_offset().await;
    let writes = "UPDATE shard_#.orders SET id = #1; INSERT INTO shard_#.orders VALUES (#2, 3, 4);
        DELETE FROM shard_#.orders WHERE id = #1";
    source.sql(&each(&[1, 2], writes)).await;
    let swap = "BEGIN; ALTER TABLE shard_#.orders RENAME a TO c; ALTER TABLE shard_#.orders RENAME b TO a;
        ALTER TABLE shard_#.orders RENAME c TO b; COMMIT; INSERT INTO shard_#.orders VALUES (#0, 1, 2)";
    source.sql(&each(&[1, 2], swap)).await;
    rig.assert_merged(&source, &[1, 2], "id, a, b").await;
    rig.seek(start).await;
    rig.assert_merged(&source, &[1, 2], "id, a, b").await;

    let expected = rig.source_rows(&source, &[1, 2], "id, a, b").await;
    source.sql("ALTER TABLE shard_2.orders ALTER a TYPE text").await;
    rig.assert_stops(&[
        "shard_2.orders cannot be merged",
        "\"a\"",
        "/shard_1.orders has it as int",
    ])
    .await;
    rig.assert_rows("id, a, b", &expected).await;

    source.sql("ALTER TABLE shard_1.orders ALTER a TYPE text").await;
    rig.each_sink("rm", &["--yes"]).await;
    rig.in_targets("DROP TABLE orders").await;
    rig.merge(&rig.name, &source, "").await;
    rig.assert_merged(&source, &[1, 2], "id, a, b").await;
}
