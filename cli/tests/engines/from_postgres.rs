use forebay_testkit::{Mysql, MysqlKind, Postgres, assert_has, on_both_engines};

use crate::support::Pipeline;

on_both_engines!(every_type_of_postgres_arrives_or_is_refused);

/// A type, a value of it, and MySQL's text for that.
const TYPES: &[(&str, &str, &str)] = &[
    ("boolean", "true", "1"),
    ("bigint", "-9223372036854775808", "-9223372036854775808"),
    ("numeric(9,3)", "1.5", "1.500"),
    ("numeric", "1e-30", "0.000000000000000000000000000001"),
    ("real", "0.5", "0.5"),
    ("float8", "0.1::float8 + 0.2", "0.30000000000000004"),
    ("char(3)", "'🌊'", "🌊  "),
    ("bytea", r"'\x6869'", "hi"),
    ("date", "'0001-01-01'", "0001-01-01"),
    ("timestamp(0)", "'2020-01-01 01:02:03'", "2020-01-01 01:02:03"),
    ("timestamptz", "'2100-01-01 01:00:00.5+01'", "2100-01-01 00:00:00.500000"),
    ("time", "'24:00'", "24:00:00.000000"),
    ("timetz", "'01:00+02'", "01:00:00+02"),
    ("interval", "'1 month'", "1 mon"),
    ("uuid", "'00000000-0000-0000-0000-0000000000ff'", "00000000-0000-0000-0000-0000000000ff"),
    ("jsonb", r#"'{"a": 1.50}'"#, r#"{"a": 1.50}"#),
    ("json", r#"'{"a":1, "a":2}'"#, r#"{"a":1, "a":2}"#),
    ("int[]", "'{1,NULL}'", "{1,NULL}"),
    ("mood", "'calm'", "calm"),
];

async fn every_type_of_postgres_arrives_or_is_refused(kind: MysqlKind) {
    let name = format!("up_{}", kind.choose("mysql", "mariadb"));
    let (source, target) = tokio::join!(Postgres::shared(), Mysql::shared(kind));
    let (from, to) = (source.create_database(&name).await, target.create_database(&name).await);
    let list = |part: &dyn Fn(usize) -> String| Vec::from_iter((0..TYPES.len()).map(part));
    let columns = list(&|at| format!("c{at} {}", TYPES[at].0)).join(", ");
    let values = list(&|at| TYPES[at].1.to_owned()).join(", ");
    let setup = format!(
        "CREATE TYPE mood AS ENUM ('calm');
        CREATE TABLE t (id text PRIMARY KEY, {columns}, size int GENERATED ALWAYS AS (length(id)) STORED);
        INSERT INTO t VALUES ('a', {values})"
    );
    source.psql(&name, &setup).await;
    let pipeline = Pipeline::create(&from, &to, &[]).await;
    pipeline.settle().await;

    // MySQL's usual collations take these keys for one.
    let changes = format!(
        "BEGIN; INSERT INTO t VALUES ('A', {values}), ('b', {values});
        ALTER TABLE t ADD paid boolean NOT NULL DEFAULT true;
        UPDATE t SET id = 'a ' WHERE id = 'b'; COMMIT"
    );
    source.psql(&name, &changes).await;
    pipeline.settle().await;
    let values = list(&|at| TYPES[at].2.to_owned()).join("|");
    let rows = ["A", "a", "a "].map(|id| format!("{id}|{values}|1")).join("\n");
    assert_eq!(target.sql(&name, "SELECT * FROM t ORDER BY id").await, rows);

    source.psql(&name, "ALTER TYPE mood RENAME VALUE 'calm' TO 'still'").await;
    pipeline.settle().await;
    let mood = format!("SELECT DISTINCT c{} FROM t", TYPES.len() - 1);
    assert_eq!(target.sql(&name, &mood).await, "still");

    let unfit = [("c3", "1e-31"), ("c5", "NaN"), ("c8", "infinity"), ("id", &"k".repeat(769))];
    for (column, value) in unfit {
        let (columns, values) = match column {
            "id" => ("id".to_owned(), format!("'{value}'")),
            _ => (format!("id, {column}"), format!("'{column}', '{value}'")),
        };
        source.psql(&name, &format!("INSERT INTO t ({columns}) VALUES ({values})")).await;
        assert_has(&pipeline.refusal().await, &["INSERT at offset", column]);
        pipeline.park().await;
    }
    assert_eq!(target.number(&name, "SELECT count(*) FROM t").await, 3);
}

#[tokio::test]
async fn two_tables_never_share_a_name_by_chance() {
    let server = Postgres::shared().await;
    let (from, to) = (server.create_database("two").await, server.create_database("one").await);
    server
        .psql("two", "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (LIKE a INCLUDING ALL)")
        .await;
    let pipeline = Pipeline::create(&from, &to, &["--rename", "a=b"]).await;
    assert_has(&pipeline.refusal().await, &["public.a", "would both be public.b"]);
}
