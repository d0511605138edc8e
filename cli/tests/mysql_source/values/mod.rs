//! Every type and character set arrives right, and the same from a copy as from the binlog.

mod extremes;
mod tables;

use std::sync::Arc;

use forebay_testkit::{Mysql, MysqlKind, on_both_engines};
use serde_json::Value;

use crate::support::Stage;

on_both_engines!(every_value_arrives_right_both_ways);

const LENIENT: &str =
    "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00', sql_select_limit = 1000;";

/// Each is logged as edits to the document before it.
const JSON_EDITS: [&str; 5] = [
    r#"JSON_SET(j, '$.a[1]', 1.50, '$."é \\"."', JSON_OBJECT('b', JSON_ARRAY(1, 2, 3)))"#,
    r#"JSON_REMOVE(j, '$."é \\"."."b"[last-1]', '$.a[0]')"#,
    "JSON_SET(j, '$.a[7]', 'end', '$.ab', NULL, '$.b', TRUE, '$.a[last - 9]', 'start')",
    "JSON_REPLACE(j, '$.b[0]', 'wrapped', '$.missing', 1)",
    "JSON_SET(j, '$.b[1]', 'beside')",
];

async fn every_value_arrives_right_both_ways(kind: MysqlKind) {
    // Nothing may depend on the server's defaults.
    let server = Mysql::builder(kind)
        .setting("default_time_zone", "+05:30")
        .setting("sql_mode", "ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH");
    let stage = Stage::on(Arc::new(server.start().await), "hard").await;
    let server = &stage.server;
    let sql = async |script: &str| stage.sql(&format!("{LENIENT} {script}")).await;
    sql(&tables::script(server).await).await;
    sql("SET GLOBAL sql_select_limit = 100").await;
    stage.start(&stage.url(), &[]).await;

    let names = sql("SHOW TABLES").await;
    for name in names.lines() {
        sql(&format!(
            "CREATE TEMPORARY TABLE kept SELECT * FROM {name};
             DELETE FROM {name}; INSERT INTO {name} SELECT * FROM kept;"
        ))
        .await;
    }
    let mut documents = Vec::new();
    for edit in kind.choose(&JSON_EDITS[..], &[]) {
        let script = format!(
            "SET binlog_row_value_options = PARTIAL_JSON; UPDATE drawn SET j = {edit} WHERE id = 299;
             SELECT j FROM drawn WHERE id = 299"
        );
        documents.push(Value::from(sql(&script).await));
    }
    stage.pipeline().wait().succeeds().await;

    let changes = stage.pipeline().changes(0).await;
    let rows = |table: &str, operation: &str| {
        let theirs =
            changes.iter().filter(|it| it["table"] == table && it["operation"] == operation);
        let mut rows: Vec<_> = theirs.map(|it| it["after"].clone()).collect();
        rows.sort_by_key(|row| row["id"].as_u64());
        rows
    };
    tables::check(server, |table| rows(table, "insert")).await;
    for name in names.lines() {
        let (copied, logged) = (rows(name, "copied_row"), rows(name, "insert"));
        assert_eq!(copied.len(), logged.len(), "{name}");
        for (copied, logged) in copied.iter().zip(&logged) {
            for (column, value) in copied.as_object().unwrap() {
                assert_eq!(value, &logged[column], "{name}.{column}, row {}", copied["id"]);
            }
        }
    }
    assert_eq!(
        Vec::from_iter(rows("drawn", "update").iter().map(|row| row["j"].clone())),
        documents
    );

    server.sql("", "SET GLOBAL sql_mode = '', GLOBAL sql_select_limit = DEFAULT").await;
    // A mirror has the new layout of times, and this gives it to the source.
    sql(kind.choose("", "ALTER TABLE old_times FORCE")).await;
    stage.assert_mirrored().await;
}
