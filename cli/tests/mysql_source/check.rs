//! `pipeline check`: what it finds, and that its SQL mends it.

use std::sync::Arc;

use forebay_testkit::{Mysql, MysqlKind};

use crate::support::Stage;

forebay_testkit::on_both_engines!(
    its_sql_is_all_that_a_new_user_needs,
    it_names_what_sql_cannot_mend
);

async fn complaint(stage: &Stage, from: &str, args: &[&str]) -> (bool, String) {
    let output = stage.pipeline().command("check", &[&["--from", from], args].concat()).run().await;
    (output.status.success(), format!("{}{}", output.text(), output.stderr))
}

async fn its_sql_is_all_that_a_new_user_needs(kind: MysqlKind) {
    let server = Mysql::builder(kind).setting("binlog_format", "STATEMENT");
    let server =
        server.setting("binlog_row_image", "MINIMAL").setting("binlog_row_metadata", "MINIMAL");
    let server = server.setting("binlog_expire_logs_seconds", "3600").start().await;
    let stage = Stage::on(Arc::new(server), "mended").await;
    stage
        .sql("CREATE USER reader; CREATE TABLE a (id INT PRIMARY KEY); INSERT INTO a VALUES (1)")
        .await;
    let from = stage.server.url_as("reader", &stage.name);

    let (has_passed, text) = complaint(&stage, &from, &[]).await;
    assert!(!has_passed, "{text}");
    let causes = [
        "binlog_format is STATEMENT",
        "binlog_row_image is MINIMAL",
        "binlog_row_metadata is MINIMAL",
        "binlog_expire_logs_seconds is 3600",
        "may not see the binlog",
        "may not read database \"mended\"",
    ];
    assert!(causes.iter().all(|cause| text.contains(cause)), "{text}");
    let fixes: Vec<_> = text.lines().filter(|line| line.ends_with(';')).collect();
    stage.sql(&fixes.join("\n")).await;

    let (has_passed, text) = complaint(&stage, &from, &["--tables", "a,typo"]).await;
    assert!(has_passed && text.contains("no table matches \"typo\""), "{text}");
    assert!(!text.contains("binlog") && !text.contains("hidden"), "{text}");
    let whole_server = stage.server.url_as("reader", "");
    let (has_passed, text) = complaint(&stage, &whole_server, &["--tables", "m*.a"]).await;
    assert!(has_passed && text.contains("may not read every database"), "{text}");
    stage.sql("CREATE TABLE keyless (n INT); INSERT INTO keyless VALUES (1), (1)").await;
    let trigger = "CREATE TABLE trail (id INT PRIMARY KEY);
        CREATE TRIGGER g AFTER INSERT ON a FOR EACH ROW INSERT INTO trail VALUES (NEW.id)";
    stage.sql(trigger).await;
    stage.start(&from, &[]).await;
    stage.sql("INSERT INTO a VALUES (2); ALTER TABLE a ADD n INT DEFAULT 7").await;
    stage.assert_mirrored().await;
    // The user cannot see the trigger, and the binlog does not show its row.
    stage.sql("SET binlog_format = STATEMENT; INSERT INTO a (id) VALUES (3)").await;
    stage.assert_mirrored().await;
}

async fn it_names_what_sql_cannot_mend(kind: MysqlKind) {
    let updates = kind.choose("log_replica_updates", "log_slave_updates");
    let mut server =
        Mysql::builder(kind).setting("binlog_ignore_db", "unlogged").setting(updates, "OFF");
    if kind == MysqlKind::Mysql {
        server = server.setting("gtid_mode", "OFF");
    }
    let stage = Stage::on(Arc::new(server.start().await), "unlogged").await;
    let address = stage.server.address();
    let (has_passed, text) =
        complaint(&stage, &format!("mysql://root@{address},{address}/unlogged"), &[]).await;
    let causes = [
        "binlog_ignore_db=unlogged keeps database",
        &format!("{updates} is off"),
        kind.choose("gtid_mode = ON_PERMISSIVE", "unlogged"),
    ];
    assert!(!has_passed && causes.iter().all(|cause| text.contains(cause)), "{text}");
    let (has_passed, text) = complaint(&stage, &stage.server.url("absent"), &[]).await;
    assert!(!has_passed && text.contains("no database \"absent\""), "{text}");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_restart_is_enough_for_a_server_with_no_binlog() {
    let server = Mysql::builder(MysqlKind::Mariadb).setting("skip_log_bin", "").start().await;
    let stage = Stage::on(Arc::new(server), "stock").await;
    stage.sql("CREATE USER reader").await;
    let from = stage.server.url_as("reader", &stage.name);
    let (has_passed, text) = complaint(&stage, &from, &[]).await;
    let causes =
        ["has no binlog", "GRANT REPLICATION SLAVE, BINLOG MONITOR ON *.* TO 'reader'@'%';"];
    assert!(!has_passed && causes.iter().all(|cause| text.contains(cause)), "{text}");
}
