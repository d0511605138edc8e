//! XA, savepoints, and changes that the binlog does not show.

use forebay_testkit::MysqlKind;

use crate::support::{PIPELINE, Stage};

forebay_testkit::on_both_engines!(
    prepared_rows_outlive_a_kill_and_a_purge,
    large_transactions_leave_out_what_they_rolled_back,
    unlogged_changes_make_their_tables_be_copied_again,
);

const TABLE: &str = "CREATE TABLE a (id INT PRIMARY KEY, body MEDIUMTEXT);";

/// Statements for rows of about 1.5 MB in all, which is more than capture holds in memory.
fn large(first: u32) -> String {
    (first..first + 15)
        .map(|id| format!("INSERT INTO a VALUES ({id}, REPEAT('x', 100000));"))
        .collect()
}

fn prepare(name: &str, statements: &str) -> String {
    format!("XA START '{name}'; {statements} XA END '{name}'; XA PREPARE '{name}'")
}

fn count(story: &[String], what: &str) -> usize {
    story.iter().filter(|it| *it == what).count()
}

async fn select_all_but(stage: &Stage, table: &str) {
    let (from, to) = (stage.url(), stage.server.url(&stage.target));
    let definition = format!(
        "name = '{PIPELINE}'\nsource.url = '{from}'\nsource.exclude_tables = ['{table}']\n\
         sinks.mirror.url = '{to}'"
    );
    let path = stage.cluster.path("pipeline.toml");
    std::fs::write(&path, definition).unwrap();
    stage.cluster.cli(["pipeline", "apply", path.to_str().unwrap()]).succeeds().await;
    stage.pipeline().wait().succeeds().await;
}

async fn prepared_rows_outlive_a_kill_and_a_purge(kind: MysqlKind) {
    let stage = Stage::alone(kind, "xa").await;
    stage.sql(TABLE).await;
    stage.sql(&prepare("early", "INSERT INTO a VALUES (1, '');")).await;
    select_all_but(&stage, "late").await;
    stage.sql("XA COMMIT 'early'").await;
    stage.assert_mirrored().await;
    stage.pipeline().until_source("warnings", "was prepared before capture began").await;

    let from = stage.pipeline().end_offset().await;
    stage.sql(&prepare("small", "UPDATE a SET body = 'small' WHERE id = 1;")).await;
    stage.sql(&prepare("large", &large(100))).await;
    stage.sql(&prepare("undone", &large(200))).await;
    stage.pipeline().wait().succeeds().await;
    assert_eq!(stage.pipeline().story(from).await, [""; 0]);
    stage.server.purge_binlogs().await;
    stage.pipeline().until_source("position", &stage.server.gtid_position().await).await;
    stage.cluster.node(0).kill();
    stage.sql("XA COMMIT 'large'; XA ROLLBACK 'undone'; DELETE FROM a WHERE id = 100; XA COMMIT 'small'").await;
    stage
        .sql(&format!("XA START 'one'; {} XA END 'one'; XA COMMIT 'one' ONE PHASE", large(300)))
        .await;
    stage.cluster.node(0).start().await;
    stage.assert_mirrored().await;
    let inserts = ["insert a"; 15];
    assert_eq!(
        stage.pipeline().story(from).await,
        [&inserts[..], &["delete a", "update a"], &inserts].concat()
    );
    let (client, spool) =
        (stage.cluster.client().await, format!("_forebay.{PIPELINE}.source.prepared"));
    let groups = client.groups(&spool).await.unwrap();
    assert_eq!((groups[0].offset, groups[0].lag), (30, 0), "the spool is let go");

    // A copy that is made before the commit does not see these.
    stage.sql("CREATE TABLE late (id INT PRIMARY KEY)").await;
    stage.sql(&prepare("unselected", "INSERT INTO late VALUES (1);")).await;
    let statement = prepare("statement", "UPDATE a SET body = 'unseen' WHERE id = 1;");
    stage.sql(&format!("SET binlog_format = STATEMENT; {statement}")).await;
    stage.pipeline().wait().succeeds().await;
    select_all_but(&stage, "other").await;
    stage.sql("XA COMMIT 'statement'; XA COMMIT 'unselected'").await;
    stage.assert_mirrored().await;

    let as_text = prepare("text", "INSERT INTO a VALUES (2, '');");
    stage.sql(&format!("SET binlog_format = STATEMENT; {as_text}")).await;
    stage.pipeline().wait().succeeds().await;
    stage.sql("XA COMMIT 'text'").await;
    stage.assert_mirrored().await;
}

async fn large_transactions_leave_out_what_they_rolled_back(kind: MysqlKind) {
    let stage = Stage::new(kind, "savepoints").await;
    stage.sql(&format!("{TABLE} CREATE TABLE log (id INT PRIMARY KEY) ENGINE = MyISAM")).await;
    stage.start(&stage.url(), &[]).await;
    let from = stage.pipeline().end_offset().await;
    // The server logs what it rolls back once it has done something that it cannot undo.
    let lasting = |id| {
        let insert = kind.choose(String::new(), format!("INSERT INTO log VALUES ({id});"));
        format!("{insert} CREATE TEMPORARY TABLE scratch{id} (n INT);")
    };
    let script = [
        "BEGIN; INSERT INTO a VALUES (1, ''); SAVEPOINT `Outer``s`;",
        &large(100),
        "SAVEPOINT inner_one; DELETE FROM a WHERE id = 1;",
        &lasting(1),
        "ROLLBACK TO inner_one; ROLLBACK TO `outer``S`;",
        &large(200),
        "SAVEPOINT inner_one; DELETE FROM a WHERE id = 200; ROLLBACK TO inner_one; COMMIT; BEGIN;",
        &large(300),
        &lasting(2),
        "ROLLBACK; INSERT INTO a VALUES (2, '')",
    ];
    stage.sql(&script.concat()).await;
    stage.assert_mirrored().await;
    let story = stage.pipeline().story(from).await;
    assert_eq!(count(&story, "insert a"), 17, "{story:?}");
    assert_eq!(story.len(), 17 + kind.choose(0, 2), "{story:?}");
}

async fn unlogged_changes_make_their_tables_be_copied_again(kind: MysqlKind) {
    let stage = Stage::new(kind, "unlogged").await;
    let tables = "
        CREATE TABLE parent (id INT PRIMARY KEY, n INT);
        CREATE TABLE child (id INT PRIMARY KEY, parent INT,
            CONSTRAINT up FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
        CREATE TABLE note (child INT, FOREIGN KEY (child) REFERENCES child (id) ON DELETE SET NULL);
        INSERT INTO parent VALUES (1, 0), (2, 0), (3, 0), (4, 0);
        INSERT INTO child SELECT id, id FROM parent; INSERT INTO note SELECT id FROM child;";
    stage.sql(tables).await;
    stage.start(&stage.url(), &[]).await;
    stage.pipeline().until_source("warnings", "foreign key up of unlogged.child").await;
    let copied = async |script: &str| {
        let from = stage.pipeline().end_offset().await;
        stage.sql(script).await;
        stage.assert_mirrored().await;
        let story = stage.pipeline().story(from).await;
        ["parent", "child", "note"].map(|table| story.contains(&format!("copy_end {table}")))
    };
    assert_eq!(copied("UPDATE parent SET n = 1").await, [false; 3]);
    assert_eq!(copied("UPDATE parent SET id = 9 WHERE id = 4").await, [false, true, false]);
    // The sink would refuse the insert if it still took the table to be exact.
    let reuse = "DELETE FROM parent WHERE id = 1; INSERT INTO child VALUES (1, 2); DELETE FROM parent WHERE id = 3";
    assert_eq!(copied(reuse).await, [false, true, true]);
    let partial = "SET binlog_row_image = MINIMAL; INSERT INTO parent (id) VALUES (5);
        SET binlog_row_image = FULL; UPDATE parent SET n = 2";
    assert_eq!(copied(partial).await, [true, false, false]);
    stage.pipeline().until_source("warnings", "binlog_row_image").await;
    let statement = "SET binlog_format = STATEMENT; INSERT INTO note VALUES (NULL)";
    assert_eq!(copied(statement).await, [false, false, true]);
    stage.pipeline().until_source("warnings", "binlog_format").await;

    stage.pipeline().command("rm", &["--yes"]).succeeds().await;
    stage.in_target("DROP TABLE parent, child, note").await;
    stage.start(&stage.url(), &["--from-option", "cascades=warn"]).await;
    let from = stage.pipeline().end_offset().await;
    stage.sql("DELETE FROM parent WHERE id = 2").await;
    stage.pipeline().wait().succeeds().await;
    assert_eq!(stage.pipeline().story(from).await, ["delete parent"]);
    stage.pipeline().until_source("warnings", "sinks will differ").await;
}
