//! What `pipeline check` finds, and that its SQL mends it.

use std::sync::Arc;

use forebay_testkit::Postgres;
use serde_json::Value;

use crate::support::Stage;

#[tokio::test]
async fn every_fault_is_listed_at_once_with_sql_that_mends_it() {
    let server =
        Postgres::builder().setting("wal_level", "replica").setting("max_replication_slots", "0");
    let stage = Stage::on(Arc::new(server.start().await), "faults").await;
    let tables = r#"
        CREATE ROLE "Plain" LOGIN NOINHERIT; CREATE SCHEMA closed;
        CREATE ROLE "Web App"; CREATE TABLE in_use (id int PRIMARY KEY);
        ALTER TABLE in_use OWNER TO "Web App";
        CREATE TABLE closed.fine (id int PRIMARY KEY);
        CREATE TABLE "Key Less" (n int); INSERT INTO "Key Less" VALUES (1);
        CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
        CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY);
        CREATE TABLE guarded (id int PRIMARY KEY); ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
        CREATE TABLE hidden_key (secret int PRIMARY KEY, n int);
        CREATE TABLE ignored (n int);"#;
    stage.admin(tables).await;
    let url = stage.server.url_as("Plain", &stage.name);
    let args = ["--exclude-columns", "secret", "--exclude-tables", "ignored"];
    let check =
        stage.pipeline().command("check", &[&["--json", "--from", &url], &args[..]].concat());
    let problems: Vec<Value> = serde_json::from_slice(&check.fails().await.stdout).unwrap();
    let texts = |field: &str| {
        problems.iter().map(|it| it[field].as_str().unwrap_or("")).collect::<Vec<_>>().join("\n")
    };
    let messages = texts("message");
    for expected in [
        "wal_level",
        "no replication slot is free",
        "REPLICATION attribute",
        "may not create a publication",
        "event trigger",
        "public.Key Less is not captured: it has no replica identity",
        "public.deferred is not captured: it has no replica identity",
        "public.unlogged is not captured: it is unlogged",
        "public.hidden_key is not captured: its replica identity has a column that is excluded",
        "closed.fine is not captured: only its owner",
        "may not read table closed.fine",
        "hides rows of table public.guarded",
    ] {
        assert!(messages.contains(expected), "no {expected:?} in:\n{messages}");
    }
    assert!(!messages.contains("ignored"), "{messages}");
    assert_eq!(stage.admin("SELECT count(*) FROM pg_publication").await, "0");

    let fixes = texts("fix_sql");
    for expected in [r#"GRANT "Web App" TO "Plain""#, r#"TABLE closed.fine OWNER TO "Plain";"#] {
        assert!(fixes.contains(expected), "no {expected:?} in:\n{fixes}");
    }
    stage.admin(&fixes).await;
    stage.admin(r#"SET ROLE "Web App"; INSERT INTO in_use VALUES (7)"#).await;
    stage.server.stop().await;
    stage.server.start().await;
    stage.start(&url, &args).await;
    assert_eq!(stage.in_target(r#"TABLE "Key Less""#).await, "1");
    assert_eq!(stage.in_target("TABLE in_use").await, "7");
}

#[tokio::test]
async fn options_that_cannot_work_are_refused_by_name() {
    let stage = Stage::new("options").await;
    for (args, named) in [
        (&["--from-option", "copy_connections=6"][..], "copy_connections"),
        (&["--from-option", "slot=Not Plain"], "lower-case"),
        (&["--from-option", "slot=alone"], "`publication`"),
        (&["--start-at", "0/1"], "`slot`"),
        (&["--start-at", "soon"], "not an LSN"),
        (&["--from-option", "publication=absent"], "\"absent\" does not exist"),
        (
            &["--from-option", "publication=p", "--from-option", "slot=absent"],
            "absent does not exist",
        ),
    ] {
        let complaint = stage.create(&stage.superuser_url(), args).fails().await.stderr;
        assert!(complaint.contains(named), "{args:?}: {complaint}");
    }
}
