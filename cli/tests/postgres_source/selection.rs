//! Which tables and columns are captured.

use crate::support::Stage;

const NAMES: &str = "SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1";

#[tokio::test]
async fn tables_come_and_go_with_their_names() {
    let stage = Stage::new("renames").await;
    let table =
        |name| format!("CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES (1);");
    stage.sql(&["in_a", "out_b", "in_old"].map(table).concat()).await;
    stage.start(&stage.superuser_url(), &["--tables", "in_*", "--exclude-tables", "*_old"]).await;
    stage.pipeline().command("pause", &[]).succeeds().await;
    stage.sql(&["in_c", "inxd", "in_e_old", "_forebay_f"].map(table).concat()).await;
    assert_eq!(stage.published().await, "in_a\nin_c");

    stage.sql("ALTER TABLE in_a RENAME TO out_a; ALTER TABLE out_b RENAME TO in_b").await;
    stage.pipeline().command("resume", &[]).succeeds().await;
    stage.pipeline().wait().succeeds().await;
    assert_eq!(stage.published().await, "in_b\nin_c");
    assert_eq!(stage.in_target(NAMES).await, "in_b\nin_c");
    assert_eq!(stage.in_target("TABLE in_b; TABLE in_c").await, "1\n1");
}

#[tokio::test]
async fn an_excluded_column_never_reaches_the_stream() {
    let stage = Stage::new("excluded").await;
    let tables = "
        CREATE TABLE a (id int PRIMARY KEY, secret text, loud text GENERATED ALWAYS AS (upper(secret)) STORED);
        CREATE TABLE b (n int, secret text); ALTER TABLE b REPLICA IDENTITY FULL;
        CREATE TABLE c (id int PRIMARY KEY);
        INSERT INTO a VALUES (1, 'hush'); INSERT INTO b VALUES (1, 'hush'), (1, 'hush too');";
    stage.sql(tables).await;
    stage.start(&stage.superuser_url(), &["--exclude-columns", "secret"]).await;
    let changes = "
        INSERT INTO a VALUES (2, 'hush'); UPDATE b SET n = 2 WHERE secret = 'hush';
        ALTER TABLE c ADD secret text DEFAULT 'hush'; INSERT INTO c VALUES (3);";
    stage.sql(changes).await;
    stage.pipeline().wait().succeeds().await;
    let rows = "TABLE a ORDER BY 1; TABLE b ORDER BY 1; TABLE c";
    assert_eq!(stage.in_target(rows).await, "1\n2\n1\n2\n3");
    let stream = format!("{:?}", stage.pipeline().changes(0).await).to_lowercase();
    assert!(!stream.contains("hush") && !stream.contains("secret"), "{stream}");

    stage.sql("ALTER TABLE c RENAME secret TO renamed").await;
    stage.pipeline().wait().succeeds().await;
    stage.sql_unseen("ALTER TABLE c RENAME TO d; INSERT INTO d VALUES (4)").await;
    stage.pipeline().wait().succeeds().await;
    assert_eq!(stage.in_target("TABLE d ORDER BY 1").await, "3\n4");
}

#[tokio::test]
async fn odd_names_and_patterns_stay_text() {
    let stage = Stage::new("odd").await;
    let table = r#""it's ""$$"."<<tables>>\ %;""#;
    let create = format!(
        r#"CREATE SCHEMA "it's ""$$";
           CREATE TABLE {table} ("k'""\" text PRIMARY KEY, "é ;" int);
           INSERT INTO {table} SELECT E'\\''\t' || n, n FROM generate_series(1, 1500) n;"#
    );
    stage.sql(&create).await;
    stage.start(&stage.superuser_url(), &["--tables", r#"it's "$$.<<tables>>\\ %*"#]).await;
    let from = stage.pipeline().end_offset().await;
    let later = r#""it's ""$$"."<<tables>>\ %'""#;
    stage
        .sql(&format!("CREATE TABLE {later} (id int PRIMARY KEY); INSERT INTO {later} VALUES (1)"))
        .await;
    stage.assert_mirrored().await;
    assert_eq!(
        stage.pipeline().story(from).await,
        [r"schema_change <<tables>>\ %'", r"insert <<tables>>\ %'"]
    );
}
