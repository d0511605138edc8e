//! Where capture starts, and binlogs that are purged, reset, damaged or another's.

use std::fs;
use std::sync::Arc;

use forebay_testkit::{Mysql, MysqlKind};

use crate::support::Stage;

forebay_testkit::on_both_engines!(
    a_broken_binlog_stops_capture_until_it_is_restarted,
    a_primary_that_has_diverged_is_refused,
    it_starts_at_gtids_or_at_an_offset,
);

const TABLE: &str = "CREATE TABLE a (id INT PRIMARY KEY, note VARCHAR(20));";

async fn assert_stops_and_restarts(stage: &Stage, cause: &str) {
    let complaint = stage.pipeline().wait().fails().await.stderr;
    assert!(complaint.contains(cause) && complaint.contains("--restart-capture"), "{complaint}");
    stage.pipeline().command("recopy", &["--restart-capture", "--yes"]).succeeds().await;
    stage.assert_mirrored().await;
}

/// As `FILE:OFFSET`.
async fn end(server: &Mysql) -> String {
    let status =
        server.sql("", server.kind().choose("SHOW BINARY LOG STATUS", "SHOW MASTER STATUS")).await;
    status.split('|').take(2).collect::<Vec<_>>().join(":")
}

async fn a_broken_binlog_stops_capture_until_it_is_restarted(kind: MysqlKind) {
    let stage = Stage::alone(kind, "broken").await;
    stage.sql(&format!("{TABLE} CREATE TABLE gone (id INT)")).await;
    stage.start(&stage.url(), &[]).await;

    let purge = async {
        stage.sql("INSERT INTO a VALUES (1, ''); DROP TABLE gone; ALTER TABLE a ADD n INT").await;
        stage.server.purge_binlogs().await;
    };
    stage.unseen(purge).await;
    assert_stops_and_restarts(&stage, "has purged").await;

    let damage = async {
        stage
            .sql("INSERT INTO a VALUES (2, 'whole', 0); INSERT INTO a VALUES (3, 'damaged', 0)")
            .await;
        let path = stage.server.data_dir().join(stage.server.binlogs().await.pop().unwrap());
        stage.sql("FLUSH LOCAL BINARY LOGS").await;
        let mut bytes = fs::read(&path).unwrap();
        let at = bytes.windows(7).rposition(|it| it == b"damaged").unwrap();
        bytes[at] = b'D';
        fs::write(path, bytes).unwrap();
    };
    stage.unseen(damage).await;
    stage.pipeline().until_source("last_error", "checksum").await;
    let captured = serde_json::to_string(&stage.pipeline().changes(0).await).unwrap();
    assert!(captured.contains("whole") && !captured.contains("amaged"));
    assert_stops_and_restarts(&stage, "checksum").await;

    // The new transactions get the GTIDs of those that were captured, and more.
    let reset = kind.choose("RESET BINARY LOGS AND GTIDS;", "RESET MASTER;");
    stage.sql_unseen(&format!("{reset} {}", "UPDATE a SET n = n + 1;".repeat(400))).await;
    assert_stops_and_restarts(&stage, "as after a reset").await;
}

async fn a_primary_that_has_diverged_is_refused(kind: MysqlKind) {
    let (stage, replica, target) =
        tokio::join!(Stage::alone(kind, "diverged"), Mysql::new(kind), Mysql::shared(kind));
    replica.replicate_from(&stage.server).await;
    stage.sql(TABLE).await;
    let from = format!("mysql://root@{},{}/diverged", stage.server.address(), replica.address());
    let to = target.create_database("diverged_mirror").await;
    stage.pipeline().command("create", &["--from", &from, "--to", &to]).succeeds().await;
    replica.catch_up_with(&stage.server).await;
    replica.sql("", "STOP REPLICA").await;
    stage.sql("INSERT INTO a VALUES (1, 'lost')").await;
    stage.pipeline().wait().succeeds().await;

    replica.sql("diverged", "INSERT INTO a VALUES (2, ''); INSERT INTO a VALUES (3, '')").await;
    stage.server.kill();
    replica.promote().await;
    let complaint = stage.pipeline().wait().fails().await.stderr;
    assert!(
        complaint.contains("lacks transactions") && complaint.contains("--restart-capture"),
        "{complaint}"
    );
    stage.pipeline().command("recopy", &["--restart-capture", "--yes"]).succeeds().await;
    stage.pipeline().wait().succeeds().await;
    assert_eq!(target.sql("diverged_mirror", "SELECT id FROM a ORDER BY id").await, "2\n3");
}

async fn it_starts_at_gtids_or_at_an_offset(kind: MysqlKind) {
    let stage = Stage::alone(kind, "starts").await;
    if kind == MysqlKind::Mysql {
        // As a restore leaves it.
        stage.sql("SET GLOBAL gtid_purged = '+3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5'").await;
    }
    stage.sql(&format!("{TABLE} INSERT INTO a VALUES (1, '')")).await;
    let (gtids, offset) = (stage.server.gtid_position().await, end(&stage.server).await);
    stage
        .sql("INSERT INTO a VALUES (2, ''); FLUSH LOCAL BINARY LOGS; INSERT INTO a VALUES (3, '')")
        .await;
    let (file, at) = offset.split_once(':').unwrap();
    let within_the_first = format!("{file}:{}", at.parse::<u64>().unwrap() + 80);
    for start in [&gtids, &offset, &within_the_first] {
        stage.start(&stage.url(), &["--no-copy", "--start-at", start]).await;
        assert_eq!(stage.pipeline().story(0).await, ["insert a", "insert a"], "from {start}");
        assert_eq!(stage.in_target("SELECT id FROM a ORDER BY id; DROP TABLE a").await, "2\n3");
        stage.pipeline().command("rm", &["--yes"]).succeeds().await;
    }
    let refused = stage.create(&stage.url(), &["--start-at", "0/16B3748"]).fails().await.stderr;
    assert!(refused.contains("is no position"), "{refused}");
    let in_the_header = format!("{file}:5");
    let refused = stage.create(&stage.url(), &["--start-at", &in_the_header]).fails().await.stderr;
    assert!(refused.contains("no transaction starts at"), "{refused}");
}

#[tokio::test]
async fn with_no_gtids_on_mysql_the_file_and_offset_serve() {
    let server = Mysql::builder(MysqlKind::Mysql).setting("gtid_mode", "OFF").start().await;
    let stage = Stage::on(Arc::new(server), "anonymous").await;
    stage.sql(&format!("{TABLE} INSERT INTO a VALUES (1, ''); CREATE TABLE b AS SELECT 1 n")).await;
    stage.start(&stage.url(), &[]).await;
    stage.sql_unseen("INSERT INTO b VALUES (1); FLUSH BINARY LOGS; UPDATE a SET id = 2").await;
    stage.sql("INSERT INTO b VALUES (1)").await;
    stage.assert_mirrored().await;
    let last = stage.pipeline().changes(0).await.pop().unwrap().to_string();
    assert!(last.contains(&format!("{}:", stage.server.binlogs().await.pop().unwrap())), "{last}");

    let purge = async {
        stage.sql("INSERT INTO b VALUES (2)").await;
        stage.server.purge_binlogs().await;
    };
    stage.unseen(purge).await;
    assert_stops_and_restarts(&stage, "has purged").await;

    let change_uuid = async {
        stage.server.stop().await;
        fs::remove_file(stage.server.data_dir().join("auto.cnf")).unwrap();
        stage.server.start().await;
    };
    stage.unseen(change_uuid).await;
    assert_stops_and_restarts(&stage, "another server").await;

    stage.sql("SET GLOBAL gtid_mode = OFF_PERMISSIVE; SET GLOBAL gtid_mode = ON_PERMISSIVE").await;
    stage
        .sql("INSERT INTO b VALUES (3); SET GLOBAL gtid_mode = ON; INSERT INTO b VALUES (4)")
        .await;
    stage.pipeline().wait().succeeds().await;
    stage.sql_unseen("INSERT INTO b VALUES (5)").await;
    stage.assert_mirrored().await;
    stage.pipeline().until_source("position", &stage.sql("SELECT @@server_uuid").await).await;
}
