use std::sync::Arc;

use forebay_testkit::{Mysql, MysqlKind, Postgres, assert_has, on_both_engines};

use crate::support::Pipeline;

on_both_engines!(
    every_type_reaches_postgres,
    what_postgres_cannot_hold_is_refused_or_goes_by_a_rule
);

/// A database of this name on each, and their URLs.
async fn servers(kind: MysqlKind, name: &str) -> (Arc<Mysql>, Arc<Postgres>, [String; 2]) {
    let (source, target) = tokio::join!(Mysql::shared(kind), Postgres::shared());
    let urls = [source.create_database(name).await, target.create_database(name).await];
    (source, target, urls)
}

/// A type, a value of it, and PostgreSQL's type and text for them.
const TYPES: &[(&str, &str, &str, &str)] = &[
    ("tinyint(1)", "7", "smallint", "7"),
    ("smallint unsigned", "65535", "integer", "65535"),
    ("mediumint", "-8388608", "integer", "-8388608"),
    ("int unsigned", "4294967295", "bigint", "4294967295"),
    ("bigint unsigned", "18446744073709551615", "numeric(20,0)", "18446744073709551615"),
    ("bit(64)", "1 << 63", "numeric(20,0)", "9223372036854775808"),
    ("bit(3)", "5", "bigint", "5"),
    ("year", "2155", "smallint", "2155"),
    ("decimal(30,10)", "-1.5", "numeric(30,10)", "-1.5000000000"),
    ("float", "16777216", "real", "1.6777216e+07"),
    ("double", "0.1e0 + 0.2e0", "double precision", "0.30000000000000004"),
    ("varchar(3) charset latin1", "'€ '", "character varying(3)", "€ "),
    ("text", r"'🌊\\'", "text", r"🌊\"),
    ("enum('a','b')", "'b'", "text", "b"),
    ("set('a','b')", "'b,a'", "text", "a,b"),
    ("binary(3)", "x'ff'", "bytea", r"\xff0000"),
    ("point", "Point(0, 0)", "bytea", r"\x00000000010100000000000000000000000000000000000000"),
    ("date", "'0001-01-01'", "date", "0001-01-01"),
    (
        "datetime(3)",
        "'9999-12-31 23:59:59.5'",
        "timestamp(3) without time zone",
        "9999-12-31 23:59:59.5",
    ),
    (
        "timestamp NULL",
        "'2020-01-01 01:00:00'",
        "timestamp(0) with time zone",
        "2020-01-01 00:00:00+00",
    ),
    ("time(1)", "'-838:59:58.5'", "interval", "-838:59:58.5"),
];

async fn every_type_reaches_postgres(kind: MysqlKind) {
    let name = format!("types_{}", kind.choose("mysql", "mariadb"));
    let (source, target, [from, to]) = servers(kind, &name).await;
    let json =
        ("json", r#"'{"a": [1.5, null]}'"#, kind.choose("jsonb", "json"), r#"{"a": [1.5, null]}"#);
    let types = [TYPES, &[json]].concat();
    let list = |part: &dyn Fn(usize) -> String| Vec::from_iter((0..types.len()).map(part));
    let columns = list(&|at| format!("c{at} {}", types[at].0)).join(", ");
    let insert = |id: u32| {
        let values = list(&|at| types[at].1.to_owned()).join(", ");
        format!("SET time_zone = '+01:00'; INSERT INTO t VALUES ({id}, {values});")
    };
    let create = format!("CREATE TABLE t (id int PRIMARY KEY, {columns}) CHARSET utf8mb4;");
    source.sql(&name, &(create + &insert(1))).await;
    let pipeline = Pipeline::create(&from, &to, &[]).await;
    pipeline.settle().await;

    let changes = "UPDATE t SET id = 3 WHERE id = 2;
        ALTER TABLE t ADD fee decimal(4,2) NOT NULL DEFAULT 1.5, ADD twice int AS (id * 2);
        ALTER TABLE t RENAME COLUMN fee TO price, MODIFY id bigint;
        RENAME TABLE t TO u";
    source.sql(&name, &(insert(2) + changes)).await;
    pipeline.settle().await;
    let values = list(&|at| types[at].3.to_owned()).join("|");
    let rows = target.psql(&name, "SET TimeZone = UTC; SELECT * FROM public.u ORDER BY id").await;
    assert_eq!(rows, format!("1|{values}|1.50|2\n3|{values}|1.50|6"));
    let declared = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute
        WHERE attrelid = 'u'::regclass AND attname ~ '^c[0-9]' ORDER BY attnum";
    assert_eq!(target.psql(&name, declared).await, list(&|at| types[at].2.to_owned()).join("\n"));
}

async fn what_postgres_cannot_hold_is_refused_or_goes_by_a_rule(kind: MysqlKind) {
    let name = format!("unfit_{}", kind.choose("mysql", "mariadb"));
    let (source, target, [from, to]) = servers(kind, &name).await;
    source.sql(&name, "CREATE TABLE t (id int PRIMARY KEY, day date NOT NULL, note text)").await;
    let options = ["schema=lenient", "unfit_values=null", "nul_characters=remove"];
    let options = options.map(|option| ["--to-option", option]).concat();
    let lenient = Pipeline::create(&from, &to, &options).await;
    let strict = Pipeline::create(&from, &to, &[]).await;
    strict.settle().await;
    let rows = r"SET sql_mode = ''; INSERT INTO t VALUES (1, '2020-01-01', 'fine');
        INSERT INTO t VALUES (2, '0000-00-00', ''); INSERT INTO t VALUES (3, '2020-01-01', 'a\0b')";
    source.sql(&name, rows).await;

    assert_has(&strict.refusal().await, &["id=2", "day", "0000-00-00", "unfit_values"]);
    strict.park().await;
    assert_has(&strict.refusal().await, &["id=3", "note", "nul_characters"]);
    assert_eq!(target.psql(&name, "TABLE public.t").await, "1|2020-01-01|fine");
    lenient.settle().await;
    let rows = target.psql(&name, "SELECT id, day IS NULL, note FROM lenient.t ORDER BY id").await;
    assert_eq!(rows, "1|f|fine\n2|t|\n3|f|ab");
}
