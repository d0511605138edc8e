//! Schema changes as the event trigger tells them.

use crate::support::Stage;

#[tokio::test]
async fn each_statement_has_its_place_and_needs_no_copy() {
    let stage = Stage::new("places").await;
    stage
        .sql("CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE a (id int PRIMARY KEY, m mood)")
        .await;
    stage.start(&stage.superuser_url(), &[]).await;
    let from = stage.pipeline().end_offset().await;
    let script = "
        INSERT INTO a VALUES (1, 'calm');
        ALTER TABLE a ADD n int DEFAULT 7;
        ALTER TYPE mood ADD VALUE 'glad';
        INSERT INTO a VALUES (2, 'glad', 8);
        CREATE TABLE b (id int);
        ALTER TABLE b ADD PRIMARY KEY (id);
        INSERT INTO b VALUES (1);
        CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
        INSERT INTO p VALUES (1);
        VACUUM FULL a;
        RESET ROLE; SET session_replication_role = replica;
        ALTER TABLE b RENAME TO c;
        TRUNCATE c, p;
        DROP TYPE mood CASCADE;
        DROP TABLE c;";
    stage.sql_unseen(script).await;
    stage.assert_mirrored().await;
    let story = "insert a, schema_change a, schema_change a, insert a, schema_change b, insert b, \
        schema_change p, insert p, schema_change c, truncate c, truncate p, schema_change a, drop_table c";
    assert_eq!(stage.pipeline().story(from).await.join(", "), story);
}

#[tokio::test]
async fn no_row_overtakes_the_ddl_before_it() {
    let stage = Stage::new("overtaking").await;
    stage.sql("CREATE TABLE t0 (id int PRIMARY KEY)").await;
    stage.start(&stage.superuser_url(), &[]).await;
    let from = stage.pipeline().end_offset().await;
    let step = |n: u32| {
        format!(
            "DROP TABLE t{}; CREATE TABLE t{n} (id int PRIMARY KEY); INSERT INTO t{n} VALUES (1);
             SAVEPOINT s; ALTER TABLE t{n} ADD m int; RELEASE s; INSERT INTO t{n} VALUES (2, 2);",
            n - 1
        )
    };
    stage.sql(&format!("BEGIN; {} COMMIT", (1..=5).map(step).collect::<String>())).await;
    stage.assert_mirrored().await;
    let story = stage.pipeline().story(from).await;
    let operations: Vec<_> = story.iter().filter_map(|it| it.split(' ').next()).collect();
    assert_eq!(
        operations,
        ["drop_table", "schema_change", "insert", "schema_change", "insert"].repeat(5)
    );
}

#[tokio::test]
async fn a_message_that_the_trigger_did_not_write_is_ignored() {
    let stage = Stage::new("impostor").await;
    stage.sql("CREATE TABLE a (id int PRIMARY KEY)").await;
    stage.start(&stage.superuser_url(), &[]).await;
    let from = stage.pipeline().end_offset().await;
    let name = stage.admin("SELECT pubname FROM pg_publication").await;
    let notice = "json_build_object('dropped', ARRAY['a'::regclass::oid::int8])::text";
    stage.sql(&format!("SELECT pg_logical_emit_message(true, '{name}', {notice})")).await;
    stage.assert_mirrored().await;
    assert_eq!(stage.pipeline().end_offset().await, from);
    let may_read = format!("SELECT has_table_privilege('impostor', '{name}.secret', 'SELECT')");
    assert_eq!(stage.admin(&may_read).await, "f");
}

#[tokio::test]
async fn a_schema_that_another_role_made_is_not_used() {
    let stage = Stage::new("squatter").await;
    stage.start(&stage.superuser_url(), &[]).await;
    let name = stage.admin("SELECT pubname FROM pg_publication").await;
    stage.sql_unseen(&format!("RESET ROLE; ALTER SCHEMA {name} OWNER TO squatter")).await;
    stage.pipeline().until_source("last_error", "belongs to another role").await;
}

#[tokio::test]
async fn what_happens_while_the_trigger_is_off_or_broken_is_found() {
    let stage = Stage::new("disabled").await;
    stage.sql("CREATE TABLE a (id int PRIMARY KEY, n int); INSERT INTO a VALUES (1, 1)").await;
    stage.start(&stage.superuser_url(), &[]).await;
    let name = stage.admin("SELECT pubname FROM pg_publication").await;
    let set = |how: &str| {
        ["ddl", "drop", "rewrite"]
            .map(|it| format!("ALTER EVENT TRIGGER {name}_{it} {how};"))
            .concat()
    };
    let (off, on) = (set("DISABLE"), set("ENABLE ALWAYS"));
    let rewrite = "ALTER TABLE a ALTER n TYPE int USING n * 10;";
    stage.sql_unseen(&format!("RESET ROLE; {off} {rewrite} {on} ALTER TABLE a ADD m int")).await;
    stage.assert_mirrored().await;

    stage.admin(&format!("DROP MATERIALIZED VIEW {name}.secret")).await;
    stage.sql(rewrite).await;
    stage.assert_mirrored().await;
}

#[tokio::test]
async fn a_table_that_loses_its_identity_takes_writes_and_comes_back() {
    let stage = Stage::new("identity").await;
    let tables = "
        CREATE TABLE a (id int PRIMARY KEY, n int);
        CREATE TABLE b (id int PRIMARY KEY, n int);
        CREATE TABLE c (id int NOT NULL, n int);
        CREATE UNIQUE INDEX c_id ON c (id);
        ALTER TABLE c REPLICA IDENTITY USING INDEX c_id;
        CREATE DOMAIN code AS int;
        CREATE TABLE d (id code PRIMARY KEY, n int);
        CREATE TABLE e (id int, n int) PARTITION BY LIST (id);
        INSERT INTO a VALUES (1, 1); INSERT INTO b TABLE a; INSERT INTO c TABLE a; INSERT INTO d TABLE a;";
    stage.sql(tables).await;
    stage.start(&stage.superuser_url(), &[]).await;
    let losses = "
        BEGIN; ALTER TABLE a DROP CONSTRAINT a_pkey; UPDATE a SET n = 2; COMMIT;
        ALTER TABLE b REPLICA IDENTITY NOTHING; UPDATE b SET n = 2;
        DROP INDEX c_id; UPDATE c SET n = 2;
        DROP DOMAIN code CASCADE; UPDATE d SET n = 2;
        CREATE TABLE e1 PARTITION OF e DEFAULT; INSERT INTO e TABLE a; UPDATE e SET n = 3;
        SELECT * INTO f FROM a; DELETE FROM f;";
    stage.sql_unseen(losses).await;
    let complaint = stage.pipeline().wait().fails().await.stderr;
    for table in ["a", "b", "c", "d", "e", "f"] {
        assert!(
            complaint.contains(&format!("table public.{table} is not captured")),
            "{complaint}"
        );
    }
    stage.pipeline().until_source("warnings", "ALTER TABLE public.e1 REPLICA IDENTITY FULL").await;

    let fixes = ["a", "b", "c", "d", "e1", "f"]
        .map(|it| format!("ALTER TABLE {it} REPLICA IDENTITY FULL;"));
    stage.sql(&fixes.concat()).await;
    stage.assert_mirrored().await;
    assert_eq!(stage.pipeline().source().await["warnings"].to_string(), "[]");
}

#[tokio::test]
async fn ddl_does_not_wait_for_a_table_that_it_only_affects() {
    let stage = Stage::alone("unblocked").await;
    let tables = "
        CREATE TYPE mood AS ENUM ('calm');
        CREATE TABLE a (id int PRIMARY KEY, m mood, twice int GENERATED ALWAYS AS (id * 2) STORED);";
    stage.sql(tables).await;
    stage.start(&stage.superuser_url(), &[]).await;
    let holder = stage.server.client(&stage.name).await;
    holder.batch_execute("BEGIN; ALTER TABLE a ADD n int DEFAULT 1").await.unwrap();
    stage.sql("ALTER TYPE mood ADD VALUE 'glad'").await;
    holder.batch_execute("COMMIT; INSERT INTO a VALUES (1, 'glad')").await.unwrap();
    stage.assert_mirrored().await;
}
