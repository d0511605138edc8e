//! Schema changes with no event trigger.

use crate::support::Stage;

const TABLE: &str = "(id int PRIMARY KEY, n int NOT NULL, note text)";

fn tables(names: &[&str]) -> String {
    let table =
        |name| format!("CREATE TABLE {name} {TABLE}; INSERT INTO {name} VALUES (1, 1, 'old');");
    names.iter().map(table).collect()
}

#[tokio::test]
async fn what_is_beyond_doubt_needs_no_copy() {
    let stage = Stage::new("certain").await;
    stage.sql(&tables(&["a", "b", "c", "d"])).await;
    stage.sql("CREATE TYPE mood AS ENUM ('calm'); ALTER TABLE d ADD m mood; ALTER TABLE b REPLICA IDENTITY FULL").await;
    stage.start(&stage.owner_url(), &[]).await;
    stage.pipeline().until_source("warnings", "event trigger").await;
    let from = stage.pipeline().end_offset().await;
    let script = "
        ALTER TABLE a ADD added text DEFAULT 'then'; ALTER TABLE a RENAME n TO renamed;
        ALTER TABLE b RENAME TO e; INSERT INTO e VALUES (2, 2); VACUUM FULL e;
        DROP TABLE c;
        ALTER TYPE mood ADD VALUE 'glad'; TRUNCATE d;";
    stage.sql_unseen(script).await;
    stage.assert_mirrored().await;
    let story =
        "insert b, truncate d, drop_table c, schema_change a, schema_change e, schema_change d";
    assert_eq!(stage.pipeline().story(from).await.join(", "), story);
}

#[tokio::test]
async fn what_no_relation_message_shows_is_found() {
    let stage = Stage::new("hidden").await;
    stage
        .sql(&tables(&["replaced", "rewritten", "nullable", "swapped", "republished", "unkeyed"]))
        .await;
    let more = "
        ALTER TABLE unkeyed REPLICA IDENTITY FULL;
        CREATE TYPE grown AS ENUM ('a'); CREATE TYPE traded AS ENUM ('a', 'b');
        CREATE TYPE pair AS (g grown); CREATE TYPE widened AS (x int);
        CREATE TABLE nested (id int PRIMARY KEY, pairs pair[]);
        CREATE TABLE labels (id int PRIMARY KEY, t traded); INSERT INTO labels VALUES (1, 'a');
        CREATE TABLE fields (id int PRIMARY KEY, w widened); INSERT INTO fields VALUES (1, ROW(1));
        CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); INSERT INTO p VALUES (1);";
    stage.sql(more).await;
    stage.start(&stage.owner_url(), &[]).await;
    let publication = stage.admin("SELECT pubname FROM pg_publication").await;
    let script = format!(
        "ALTER TABLE replaced DROP note, ADD note text; INSERT INTO replaced VALUES (2, 2, 'new');
         ALTER TABLE rewritten ALTER n TYPE int USING n * 10;
         ALTER TABLE nullable ALTER n DROP NOT NULL; INSERT INTO nullable VALUES (2);
         ALTER TABLE swapped RENAME id TO x; ALTER TABLE swapped RENAME n TO id;
         ALTER TABLE swapped RENAME x TO n; INSERT INTO swapped VALUES (2, 3);
         ALTER PUBLICATION {publication} DROP TABLE republished; DELETE FROM republished;
         ALTER PUBLICATION {publication} ADD TABLE republished;
         ALTER TABLE unkeyed DROP CONSTRAINT unkeyed_pkey; INSERT INTO unkeyed TABLE unkeyed;
         ALTER TYPE grown ADD VALUE 'b'; INSERT INTO nested VALUES (1, ARRAY[ROW('b')::pair]);
         ALTER TYPE traded RENAME VALUE 'a' TO 'c'; ALTER TYPE traded RENAME VALUE 'b' TO 'a';
         INSERT INTO labels VALUES (2, 'a');
         ALTER TYPE widened ADD ATTRIBUTE y int; INSERT INTO fields VALUES (2, (2, 2));
         CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2); INSERT INTO p VALUES (2);"
    );
    stage.sql_unseen(&script).await;
    stage.assert_mirrored().await;
}

#[tokio::test]
async fn the_poll_keeps_the_publication_unasked() {
    let stage = Stage::new("unasked").await;
    stage.sql(&tables(&["a"])).await;
    stage.start(&stage.superuser_url(), &["--from-option", "event_trigger=false"]).await;
    assert_eq!(stage.admin("SELECT count(*) FROM pg_event_trigger").await, "0");
    stage.sql(&format!("ALTER TABLE a DROP CONSTRAINT a_pkey; {}", tables(&["b"]))).await;
    stage.until("SELECT array_agg(tablename) = '{b}' FROM pg_publication_tables").await;
    stage.sql("UPDATE a SET n = 2; ALTER TABLE a ADD PRIMARY KEY (n)").await;
    stage.assert_mirrored().await;
}
