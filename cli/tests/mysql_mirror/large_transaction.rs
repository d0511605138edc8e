//! A transaction that fits no buffer on its way is still seen whole or not at all.

use forebay_testkit::{Cluster, Mysql, MysqlKind, on_both_engines, until};

use crate::{FOREBAY, SHOP};

const MIRROR: &str = "mirror";
/// Of 10,000 bytes each, which makes three times the largest budget of a node's memory.
const ROWS: i64 = 10_000;

on_both_engines!(a_large_transaction_arrives_whole_though_the_node_is_killed);

async fn a_large_transaction_arrives_whole_though_the_node_is_killed(kind: MysqlKind) {
    let cluster = Cluster::start(FOREBAY, 1).await;
    let (server, pipeline) = (Mysql::new(kind).await, cluster.pipeline(SHOP));
    let (from, to) = (server.create_database(SHOP).await, server.create_database(MIRROR).await);
    let tables = "
        CREATE TABLE events (id int PRIMARY KEY, body text);
        CREATE TABLE marks (name varchar(9) PRIMARY KEY)";
    server.sql(SHOP, tables).await;
    pipeline.create(&from, &to, &[]).succeeds().await;
    pipeline.wait().succeeds().await;

    let insert = |first, count| {
        format!(
            "INSERT INTO events
             WITH RECURSIVE s (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM s WHERE i < 99)
             SELECT {first} + n, repeat(sha1(n), 250)
             FROM (SELECT a.i * 100 + b.i AS n FROM s a, s b) ids WHERE n < {count};"
        )
    };
    // MySQL logs all of it as one compressed event. A temporary table makes MariaDB log undone rows.
    let (setting, spoiler) = kind.choose(
        ("SET binlog_transaction_compression = ON;", ""),
        ("", "CREATE TEMPORARY TABLE scratch (id int);"),
    );
    let undone = format!("SAVEPOINT s; {} {spoiler} ROLLBACK TO s;", insert(-2000, 1000));
    let body = format!("{} {undone} INSERT INTO marks VALUES ('last')", insert(0, ROWS));
    let mut large = server.session(SHOP).await;
    large.run(&format!("{setting} BEGIN; {body}")).await;

    // While it is open, it holds up no other, and none of it shows.
    server.sql(SHOP, "INSERT INTO marks VALUES ('small')").await;
    pipeline.wait().succeeds().await;
    let contents = "SELECT * FROM marks; SELECT count(*) FROM events";
    assert_eq!(server.sql(MIRROR, contents).await, "small\n0");

    // The sink cannot write its last row, and is killed with the rest written.
    let mut obstacle = server.session(MIRROR).await;
    obstacle.run("LOCK TABLES marks WRITE").await;
    large.run("COMMIT").await;
    let mut reader = server.session(MIRROR).await;
    let shows_any = "SELECT count(*) FROM events WHERE id IN (0, 5000)";
    until("the sink to meet the lock", async || {
        assert_eq!(reader.run(shows_any).await, "0");
        reader.run("SHOW PROCESSLIST").await.contains("metadata lock")
    })
    .await;
    cluster.node(0).kill();
    obstacle.run("UNLOCK TABLES").await;
    cluster.node(0).start().await;

    until("the transaction to arrive", async || reader.run(shows_any).await != "0").await;
    assert_eq!(reader.run(contents).await, format!("last\nsmall\n{ROWS}"));
    server.database(SHOP).assert_mirrored_in(server.database(MIRROR)).await;
}
