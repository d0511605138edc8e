//! A transaction that fits no buffer on its way is still seen whole or not at all.

use forebay_testkit::{Cluster, Postgres, assert_mirrored, until};

use crate::support::{FOREBAY, SHOP, number, shop_server};

const ROWS: i64 = 200_000;

#[tokio::test]
async fn a_large_transaction_arrives_whole_though_the_node_is_killed_while_applying_it() {
    let cluster = Cluster::start(FOREBAY, 1).await;
    let source = Postgres::builder().setting("logical_decoding_work_mem", "1MB").start();
    let (source, target) = tokio::join!(source, shop_server());
    let (from, to) = (source.create_database(SHOP).await, target.url(SHOP));
    let tables = "
        CREATE TABLE events (id int PRIMARY KEY, body text);
        CREATE TABLE marks (name text PRIMARY KEY)";
    source.psql(SHOP, tables).await;
    let pipeline = cluster.pipeline(SHOP);
    pipeline.create(&from, &to, &[]).succeeds().await;
    pipeline.wait().succeeds().await;

    let insert = |first, last| {
        format!(
            "INSERT INTO events SELECT n, repeat(md5(n::text), 6)
             FROM generate_series({first}, {last}) n;"
        )
    };
    let large = source.client(SHOP).await;
    let undone = format!("SAVEPOINT s; {} ROLLBACK TO s;", insert(-20_000, -1));
    let body = format!("BEGIN; {} {undone} INSERT INTO marks VALUES ('last')", insert(1, ROWS));
    large.batch_execute(&body).await.unwrap();

    // While it is open, it holds up no other, and none of it shows.
    let others =
        format!("BEGIN; {} ROLLBACK; INSERT INTO marks VALUES ('small')", insert(-40_000, -20_001));
    source.psql(SHOP, &others).await;
    pipeline.wait().succeeds().await;
    assert_eq!(target.psql(SHOP, "TABLE marks; SELECT count(*) FROM events").await, "small\n0");

    // The sink cannot write its last row, and is killed with the rest written.
    let obstacle = target.client(SHOP).await;
    obstacle.batch_execute("BEGIN; LOCK marks").await.unwrap();
    large.batch_execute("COMMIT").await.unwrap();
    let rows = async || number(&target, "SELECT count(*) FROM events").await;
    until("the sink to meet the lock", async || {
        assert_eq!(rows().await, 0);
        number(&target, "SELECT count(*) FROM pg_locks WHERE NOT granted").await > 0
    })
    .await;
    cluster.node(0).kill();
    obstacle.batch_execute("ROLLBACK").await.unwrap();
    cluster.node(0).start().await;

    until("the transaction to arrive", async || {
        let rows = rows().await;
        assert!(rows == 0 || rows == ROWS, "the target shows {rows} rows");
        rows == ROWS
    })
    .await;
    assert_mirrored(&from, &to).await;
}
