//! The copy, while the tables are being written.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use forebay_testkit::{Mysql, MysqlKind, until};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::{PIPELINE, Stage};

forebay_testkit::on_both_engines!(
    it_is_exact_under_random_writes_and_kills,
    chunks_follow_the_order_of_any_key,
    schema_changes_and_a_new_sink_may_come_in_the_middle,
);

const ROWS: u32 = 900;

/// A derived table of `n` from 0 to 999.
fn numbers() -> String {
    let digits =
        (0..10).map(|digit| format!("SELECT {digit} d")).collect::<Vec<_>>().join(" UNION ");
    format!(
        "(SELECT a.d * 100 + b.d * 10 + c.d n FROM ({digits}) a, ({digits}) b, ({digits}) c) numbers"
    )
}

fn tables() -> String {
    format!(
        "CREATE TABLE keyed (id INT PRIMARY KEY, n INT);
         INSERT INTO keyed SELECT 2 * n, 0 FROM {} WHERE n < {ROWS};
         CREATE TABLE keyless (id INT, n INT, KEY (id));
         INSERT INTO keyless SELECT id DIV 18, 0 FROM keyed WHERE id % 6 = 0;
         CREATE TABLE plain (id INT, n INT) ENGINE = MyISAM;
         INSERT INTO plain SELECT * FROM keyless LIMIT 20;",
        numbers()
    )
}

fn random_statement(random: &mut StdRng) -> String {
    let [id, other] = [(); 2].map(|()| random.random_range(0..2 * ROWS));
    match random.random_range(0..9) {
        0..3 => format!("UPDATE IGNORE keyed SET id = {other} WHERE id = {id}"),
        3 => format!("UPDATE keyed SET n = n + 1 WHERE id BETWEEN {id} AND {id} + 20"),
        4 => format!("INSERT IGNORE INTO keyed VALUES ({id}, 0)"),
        5 => format!("DELETE FROM keyed WHERE id = {id}"),
        6 => format!("INSERT INTO keyless VALUES ({}, 0)", id / 18),
        7 => format!("UPDATE keyless SET n = n + 1 WHERE id = {} LIMIT 1", id / 18),
        _ => format!("DELETE FROM keyless WHERE id = {} LIMIT 1", id / 18),
    }
}

/// Its transactions stay open a little, so that they straddle the copy's snapshots.
async fn write_randomly(stage: &Stage, seed: u64, is_over: &AtomicBool) {
    let (mut session, mut random) =
        (stage.server.session(&stage.name).await, StdRng::seed_from_u64(seed));
    while !is_over.load(Relaxed) {
        let [first, second] = [(); 2].map(|()| random_statement(&mut random));
        let script = match random.random_range(0..10) {
            0 => "UPDATE plain SET n = n + 1 ORDER BY n LIMIT 1".to_owned(),
            _ => format!("BEGIN; {first}; DO SLEEP(0.01); {second}; COMMIT"),
        };
        if let Err(error) = session.try_run(&script).await {
            assert!(error.contains("Deadlock"), "{error}");
        }
    }
}

async fn until_copied(stage: &Stage, rows: u64) {
    let has_come =
        async || stage.pipeline().source().await["copy"]["rows_done"].as_u64() >= Some(rows);
    until("the copy to go on", has_come).await;
}

async fn copy_under_load(stage: Stage) {
    stage.sql(&tables()).await;
    let is_over = AtomicBool::new(false);
    let copy = async {
        stage.create(&stage.url(), &["--copy-rows-per-second", "400"]).succeeds().await;
        until_copied(&stage, 200).await;
        stage.cluster.node(0).kill();
        stage.cluster.node(0).start().await;
        stage.pipeline().wait().succeeds().await;
        is_over.store(true, Relaxed);
    };
    let write = |seed| write_randomly(&stage, seed, &is_over);
    tokio::join!(copy, write(1), write(2));
    stage.assert_mirrored().await;
    let story = stage.pipeline().story(0).await;
    assert_eq!(story.iter().filter(|it| *it == "copy_begin keyed").count(), 1, "it resumes");
}

async fn it_is_exact_under_random_writes_and_kills(kind: MysqlKind) {
    copy_under_load(Stage::new(kind, "random").await).await;
}

#[tokio::test]
async fn it_is_exact_with_no_gtids_on_mysql() {
    let server = Mysql::builder(MysqlKind::Mysql).setting("gtid_mode", "OFF").start().await;
    copy_under_load(Stage::on(Arc::new(server), "random").await).await;
}

/// Each commit stays in the binlog for a while before it is visible, so few snapshots are exact.
#[tokio::test]
async fn a_table_with_no_key_that_is_never_quiet_ends_on_mysql() {
    let server = Mysql::builder(MysqlKind::Mysql).setting("sync_binlog", "1").start().await;
    let stage = Stage::on(Arc::new(server), "busy").await;
    stage.sql("CREATE TABLE log (n INT)").await;
    stage.start(&stage.url(), &[]).await;
    stage.sql("SET GLOBAL binlog_group_commit_sync_delay = 20000").await;
    let is_over = AtomicBool::new(false);
    let write = async || {
        let mut session = stage.server.session(&stage.name).await;
        while !is_over.load(Relaxed) {
            session.run(&"INSERT INTO log VALUES (1);".repeat(20)).await;
        }
    };
    let copy = async {
        let has_locked = async || {
            stage.pipeline().command("recopy", &[]).succeeds().await;
            stage.pipeline().wait().succeeds().await;
            !stage.sql("SHOW GLOBAL STATUS LIKE 'Com_lock_tables'").await.ends_with("|0")
        };
        until("a copy that needs its lock", has_locked).await;
        is_over.store(true, Relaxed);
    };
    tokio::join!(copy, write(), write());
    stage.sql("SET GLOBAL binlog_group_commit_sync_delay = 0").await;
    stage.assert_mirrored().await;
}

async fn chunks_follow_the_order_of_any_key(kind: MysqlKind) {
    let stage = Stage::new(kind, "orders").await;
    let tables = format!(
        "CREATE TABLE words (w VARCHAR(9) CHARACTER SET latin1 COLLATE latin1_swedish_ci PRIMARY KEY);
         INSERT INTO words SELECT CONCAT(ELT(1 + n % 4, 'a', 'B', 'å', 'c'), n) FROM {0};
         INSERT INTO words SELECT CONCAT(w, '!') FROM words WHERE w LIKE '%1_';
         CREATE TABLE mixed (e ENUM('z', 'a', 'm'), s SET('y', 'b'), f FLOAT, PRIMARY KEY (e, s, f));
         INSERT INTO mixed SELECT 1 + n % 3, n % 4, n / 7 FROM {0};
         INSERT INTO mixed SELECT e, s, -1 - f FROM mixed;
         CREATE TABLE prefixed (t TEXT, b VARBINARY(4), PRIMARY KEY (t(3), b));
         INSERT INTO prefixed SELECT CONCAT(REPEAT('x', 1100), 999 - n), UNHEX(HEX(n)) FROM {0};
         INSERT INTO prefixed SELECT 'X', b FROM prefixed LIMIT 100;
         CREATE TABLE wide (id INT PRIMARY KEY, body LONGBLOB);
         INSERT INTO wide SELECT n, REPEAT('w', 1000000) FROM {0} WHERE n < 12;",
        numbers()
    );
    stage.sql(&tables).await;
    stage.start(&stage.url(), &[]).await;
    stage.assert_mirrored().await;
    // The sink would hide a row that came twice.
    let (rows, others) = (1100 + 2000 + 1100 + 12, 3 * 4 + 1);
    assert_eq!(stage.pipeline().end_offset().await, rows + others);
}

async fn schema_changes_and_a_new_sink_may_come_in_the_middle(kind: MysqlKind) {
    let stage = Stage::new(kind, "middle").await;
    stage.sql(&tables()).await;
    stage.create(&stage.url(), &["--copy-rows-per-second", "1200"]).succeeds().await;
    until_copied(&stage, 1).await;
    let second = stage.server.create_database("middle_second").await;
    stage.cluster.cli(["sink", "add", PIPELINE, "second", "--to", &second]).succeeds().await;
    let changes = "
        ALTER TABLE keyed ADD m INT DEFAULT 5; ALTER TABLE keyed RENAME COLUMN id TO k;
        UPDATE keyed SET m = 6 WHERE k % 10 = 0;
        ALTER TABLE keyless DROP n; TRUNCATE keyless; INSERT INTO keyless VALUES (1), (1);";
    stage.sql(changes).await;
    stage.assert_mirrored().await;
    let (source, second) =
        (stage.server.database(&stage.name), stage.server.database("middle_second"));
    source.assert_mirrored_in(second).await;

    let damage = "DELETE FROM keyless";
    tokio::join!(stage.in_target(damage), second.sql(damage));
    stage.pipeline().command("recopy", &["keyless", "--sink", "second"]).succeeds().await;
    stage.pipeline().wait().succeeds().await;
    source.assert_mirrored_in(second).await;
    assert_eq!(stage.in_target("SELECT COUNT(*) FROM keyless").await, "0");
}
