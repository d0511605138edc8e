//! A key that a look-up cannot find again would hide its row, so each type is tried in one.

use forebay_testkit::{Cluster, Engine};

use crate::support::Rig;

/// A type, and two of its values.
type Sample = (&'static str, [&'static str; 2]);

const POSTGRES: &[Sample] = &[
    ("bool", ["false", "true"]),
    ("real", ["0.1", "'NaN'"]),
    ("float8", ["'-Infinity'", "5e-324"]),
    ("numeric", ["1.50", "'NaN'"]),
    ("char(3)", ["'a'", r"'\'''"]),
    ("bytea", [r"'\x00'", "''"]),
    ("bit(3)", ["'101'", "'000'"]),
    ("timestamptz", ["'2020-02-02 10:00:00.5+02'", "'infinity'"]),
    ("interval", ["'1 month 0.5 s'", "'-1 day'"]),
    ("inet", ["'10.0.0.1'", "'::1/64'"]),
    ("money", ["1.5", "-1000"]),
    ("int[]", ["'{1,NULL}'", "'{}'"]),
    ("int4range", ["'[1,3]'", "'empty'"]),
    ("jsonb", [r#"'{"b": 1.0, "a": []}'"#, "'null'"]),
];

const MYSQL: &[Sample] = &[
    ("bigint unsigned", ["18446744073709551615", "18446744073709551614"]),
    ("float", ["0.1", "16777216"]),
    ("double", ["0.1", "-1e300"]),
    ("decimal(30,10)", ["12345678901234567890.1", "12345678901234567890.1000000001"]),
    ("bit(64)", ["18446744073709551615", "1"]),
    ("year", ["0", "2020"]),
    ("date", ["'0000-00-00'", "'2020-02-00'"]),
    ("time(2)", ["'-00:00:01.5'", "'838:59:59'"]),
    ("timestamp(3)", ["'0000-00-00 00:00:00'", "'2020-02-02 10:00:00.5'"]),
    ("enum('z','1','it''s')", ["'it''s'", "'z'"]),
    ("set('b','a')", ["'a,b'", "''"]),
    ("binary(3)", ["'a'", "X'ff00'"]),
    ("char(3) CHARACTER SET utf16", ["'é'", r"'\\'"]),
    ("varchar(3) CHARACTER SET cp932", ["X'8790'", "'a '"]),
];

pub async fn every_type_may_be_in_a_key(node: &Cluster, name: &str, engine: Engine) {
    let (samples, setting) = match engine {
        Engine::Postgres => (POSTGRES, ""),
        Engine::Mysql | Engine::Mariadb => (MYSQL, "SET sql_mode = '';"),
    };
    let list = |item: &dyn Fn(usize, &Sample) -> String| {
        samples
            .iter()
            .enumerate()
            .map(|(at, sample)| item(at, sample))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let columns = list(&|at, (sql, _)| format!("c{at} {sql}"));
    let key = list(&|at, _| format!("c{at}"));
    // Each column tells some two rows apart, whichever value the others have.
    let row = |odd: usize, flip: bool| {
        format!(
            "({})",
            list(&|at, (_, values)| values[usize::from((at == odd) != flip)].to_owned())
        )
    };
    let rows =
        Vec::from_iter((0..=samples.len()).flat_map(|odd| [row(odd, false), row(odd, true)]));
    let rig = Rig::new(node, name, engine, engine).await;
    let create = format!(
        "{setting} CREATE TABLE samples ({columns}, PRIMARY KEY ({key}));
        INSERT INTO samples VALUES {};",
        rows.join(", ")
    );
    rig.source.sql(&create).await;
    rig.create(&[]).await;
    assert_eq!(rig.verify(&[]).await.assert_equal().0["rows"], rows.len());

    rig.target.sql("DELETE FROM samples").await;
    let report = rig.verify(&["--repair"]).await;
    assert_eq!(report.assert_no_problem().0["repaired"], rows.len(), "{:#}", report.0);
    rig.assert_same("SELECT count(*) FROM samples").await;
}
