//! The tests of the mirror are worth what these tools are.

use forebay_testkit::{Bank, Case, Postgres, assert_mirrored, differences};
use tokio_postgres::error::SqlState;

const TABLES: &str = r#"
    CREATE TYPE mood AS ENUM ('low', 'high');
    CREATE TABLE "a t" (t int, n numeric, s varchar(9), j json, f float8, m mood);
    INSERT INTO "a t" VALUES (1, 1.0, NULL, '{"a": 1}', 0.1), (2, 2, 'x', 'null', 0), (2, 2, 'x', 'null', 0);
"#;

#[tokio::test]
async fn the_comparison_sees_every_kind_of_difference() {
    let server = Postgres::shared().await;
    let source = server.create_database("source").await;
    let target = server.create_database("target").await;
    server.psql("source", TABLES).await;
    let client = server.client("target").await;
    let drop_one_twin = r#"DELETE FROM "a t" WHERE ctid = '(0,2)'"#;
    for (damage, expected) in [
        (r#"DROP TABLE "a t""#, "the target lacks the table"),
        ("CREATE TABLE extra ()", "only the target has the table"),
        (r#"ALTER TABLE "a t" RENAME s TO z"#, "z character varying(9)"),
        (r#"ALTER TABLE "a t" ALTER s TYPE varchar(10)"#, "s character varying(10)"),
        ("ALTER TYPE mood ADD VALUE 'fair' BEFORE 'high'", "{low,fair,high}"),
        (drop_one_twin, "the target lacks 1 rows, such as (2,2,x,null,0,)"),
        (r#"INSERT INTO "a t" SELECT * FROM "a t" WHERE t = 2"#, "only the target has 2 rows"),
        (r#"UPDATE "a t" SET n = 1.00 WHERE t = 1"#, "(1,1.00,"),
        (r#"UPDATE "a t" SET s = '' WHERE t = 1"#, r#"(1,1.0,"","#),
        (r#"UPDATE "a t" SET j = '{"a":1}' WHERE t = 1"#, r#""":1}"#),
        (r#"UPDATE "a t" SET j = NULL WHERE t = 2"#, "(2,2,x,,0,)"),
        (r#"UPDATE "a t" SET f = '-0' WHERE t = 2"#, ",-0,"),
        (r#"UPDATE "a t" SET f = 0.10000000000000002 WHERE t = 1"#, "0.10000000000000002"),
    ] {
        let reset = format!("DROP SCHEMA public CASCADE; CREATE SCHEMA public; {TABLES}");
        client.batch_execute(&reset).await.unwrap();
        assert_mirrored(&source, &target).await;
        client.batch_execute(damage).await.unwrap();
        let found = differences(&source, &target).await.unwrap();
        assert!(
            matches!(&found[..], [one] if one.detail.contains(expected)),
            "{damage}: {found:?}"
        );
    }
}

#[tokio::test]
async fn a_killed_server_recovers_and_a_stopped_one_does_not_need_to() {
    let server = Postgres::new().await;
    server.psql("postgres", "CREATE TABLE kept AS SELECT 7").await;
    server.stop().await;
    server.start().await;
    assert!(!server.log().contains("automatic recovery"));

    let client = server.client("postgres").await;
    server.kill();
    assert!(client.simple_query("SELECT 1").await.is_err());
    server.start().await;
    assert!(server.log().contains("automatic recovery"));
    assert_eq!(server.psql("postgres", "TABLE kept").await, "7");
}

#[tokio::test]
async fn a_bank_balances_under_load_and_not_with_part_of_a_transaction() {
    let server = Postgres::shared().await;
    server.create_database("bank").await;
    Bank::create(&server, "bank").await;
    server.pgbench("bank", ["--no-vacuum", "--transactions=20"]).succeeds().await;
    let client = server.client("bank").await;
    let bank = Bank::read(&client).await.unwrap();
    assert!(bank.is_balanced() && bank.transactions == 20, "{bank:?}");
    for part in [
        "UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = 1",
        "UPDATE pgbench_tellers SET tbalance = tbalance + 1 WHERE tid = 1",
        "UPDATE pgbench_branches SET bbalance = bbalance + 1",
        "INSERT INTO pgbench_history (delta) VALUES (1)",
        "DELETE FROM pgbench_accounts WHERE aid = (SELECT min(aid) FROM pgbench_accounts WHERE abalance = 0)",
    ] {
        client.batch_execute(&format!("BEGIN; {part}")).await.unwrap();
        assert!(!Bank::read(&client).await.unwrap().is_balanced(), "{part}");
        client.batch_execute("ROLLBACK").await.unwrap();
    }
}

#[tokio::test]
async fn the_cases_have_every_built_in_type_that_takes_input() {
    let server = Postgres::shared().await;
    server.create_database("types").await;
    let case = Case::exact().into_iter().find(|case| case.name == "built-in-types").unwrap();
    server.psql("types", &case.before).await;
    let client = server.client("types").await;
    let left_out = "
        SELECT typname::text FROM pg_type t
        WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype NOT IN ('c', 'p')
          AND NOT EXISTS (SELECT FROM pg_type WHERE typarray = t.oid)
          AND oid NOT IN (SELECT atttypid FROM pg_attribute
                          WHERE attname = 'v' AND attrelid::regclass::text LIKE 'with\\_%')";
    for row in client.query(left_out, &[]).await.unwrap() {
        let name: &str = row.get(0);
        let input = client.batch_execute(&format!("SELECT ''::\"{name}\"")).await;
        let code = input.as_ref().err().and_then(|error| error.code());
        assert_eq!(code, Some(&SqlState::FEATURE_NOT_SUPPORTED), "no case has the type {name}");
    }
}
