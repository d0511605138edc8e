//! Taking in descriptions.

use super::*;
use crate::mysql::schema::definition::Definition;

const BODY: &str = "(id INT KEY, n INT)";

#[test]
fn a_survey_confirms_what_was_followed() {
    let mut bench = Bench::new(Mysql);
    bench.run("CREATE TABLE t (id INT KEY); ALTER TABLE t ADD n INT DEFAULT 1");
    assert_eq!(
        bench.settle(&[("t", "(`id` int NOT NULL, `n` int DEFAULT '1', PRIMARY KEY (`id`))")]),
        ""
    );
    bench.run("ALTER TABLE t ADD g INT AS (n+1)");
    assert_eq!(
        bench.settle(&[("t", "(id INT KEY, n INT DEFAULT 1, g INT AS ((`n` + 1)))")]),
        "alter t"
    );
    assert_eq!(bench.last_column().generation_expression, "(`n` + 1)");
    assert!(bench.last_column().is_virtual);
    bench.run("ALTER TABLE t DROP g");
    assert_eq!(bench.settle(&[("t", "(id INT KEY, unlogged INT, n INT)")]), "alter t and copy");
    assert_eq!((&*bench.outline("t"), bench.catalog.doubts()), ("id1 unlogged4 n2 (id)", None));
}

#[test]
fn without_a_copy_a_table_is_not_announced() {
    let mut bench = Bench::new(Mysql);
    let survey = bench.survey(Wanted::All, &[("t", BODY)]);
    assert_eq!(bench.catalog.adopt(&survey, false).unwrap(), []);
    assert_eq!(bench.run("ALTER TABLE t DROP n"), "alter t");
}

#[test]
fn only_a_survey_by_name_drops_a_table() {
    let mut bench = Bench::new(Mysql);
    bench.run("CREATE TABLE a (id INT KEY, n INT); CREATE TABLE b (id INT)");
    bench.catalog.doubt_all();
    assert_eq!(bench.settle(&[("a", BODY), ("c", BODY)]), "copy a, new c and copy");
    assert_eq!(bench.catalog.doubts(), Some(Wanted::Tables(vec![name("b")])));
    assert_eq!(bench.settle(&[]), "drop b");
}

#[test]
fn a_table_that_kept_changing_stays_in_doubt() {
    let mut bench = Bench::new(Mysql);
    let mut survey = bench.survey(Wanted::All, &[("t", BODY)]);
    survey.unsettled.insert(name("t"));
    assert_eq!(bench.catalog.adopt(&survey, true).unwrap(), []);
    assert_eq!(bench.settle(&[("t", BODY)]), "new t and copy");
}

#[test]
fn what_cannot_be_captured_is_named_until_it_is_mended() {
    let mut bench = Bench::new(Mariadb);
    assert_eq!(bench.run("CREATE TABLE t (id INT KEY) WITH SYSTEM VERSIONING"), "");
    let [problem] = &bench.catalog.problems()[..] else { panic!() };
    assert!(!problem.is_warning && problem.message.contains("d.t is not captured: it is system-"));
    assert_eq!(bench.run("ALTER TABLE t DROP SYSTEM VERSIONING, ENGINE MyISAM"), "new t and copy");
    let [problem] = &bench.catalog.problems()[..] else { panic!() };
    assert!(problem.is_warning && problem.fix_sql == "ALTER TABLE `d`.`t` ENGINE = InnoDB;");
}

#[test]
fn an_audit_expects_nothing_of_a_table_that_capture_skips() {
    let mut bench = Bench::new(Mariadb);
    let tables = [("plain", BODY), ("versioned", "(id INT KEY) WITH SYSTEM VERSIONING")];
    let mut survey = bench.survey(Wanted::All, &tables);
    let unreadable = Definition { unreadable: "denied".into(), ..Definition::default() };
    survey.found.tables.insert(name("unreadable"), Arc::new(unreadable));
    bench.catalog.adopt(&survey, true).unwrap();
    bench.catalog.doubt(&name("unknown"));
    bench.run("CREATE SEQUENCE counter");
    let names = ["plain", "unknown", "versioned", "unreadable", "counter"];
    let left_out = names.map(|it| bench.catalog.leaves_out(&name(it)));
    assert_eq!(left_out, [false, false, true, true, true]);
}

#[test]
fn sinks_keep_what_the_patterns_no_longer_select() {
    let mut bench = Bench::of(scope(Mysql, &excluding(&["b"], &[])));
    bench.run("CREATE TABLE a (id INT); CREATE TABLE b (id INT)");
    assert_eq!(bench.catalog.reselect().unwrap(), []);
    bench.reload(scope(Mysql, &excluding(&["a"], &[])));
    assert_eq!(summary(&bench.catalog.reselect().unwrap()), "forget a, new b and copy");
}

#[test]
fn a_description_does_not_spoil_labels_that_it_cannot_show() {
    let mut bench = Bench::new(Mysql);
    bench.run("CREATE TABLE t (e ENUM('a', '😀') DEFAULT '😀')");
    assert_eq!(bench.settle(&[("t", "(e ENUM('a', '?') DEFAULT '?')")]), "");
    assert_eq!(bench.last_column().default_expression, "'😀'");
}

#[test]
fn equal_tables_share_one_definition() {
    let mut bench = Bench::new(Mysql);
    bench.run("CREATE TABLE a (id INT); CREATE TABLE b (id INT); CREATE TABLE c (id TEXT)");
    let [a, b, c] = ["a", "b", "c"].map(|it| &bench.catalog.entries[&name(it)].definition);
    assert!(Arc::ptr_eq(a, b) && a != c);
}
