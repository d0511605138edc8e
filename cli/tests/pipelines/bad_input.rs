//! Mistakes that are named before any node is called, and never with a password.

use std::fs;

use forebay_testkit::{Address, Cli};

use crate::support::{FOREBAY, assert_exit};

const SECRET: &str = "hunter2";

/// Its server's address is one on which nothing listens.
async fn assert_refused(line: &str, code: i32, phrases: &[&str]) {
    let nobody = Address::reserve();
    let line = line
        .replace("SOURCE", &format!("postgres://app:{SECRET}@{nobody}/shop"))
        .replace("TARGET", &format!("postgres://app:{SECRET}@{nobody}/copy"))
        .replace("NOBODY", nobody.as_str());
    let command = Cli::new(FOREBAY, line.split(' ')).env("FOREBAY_SERVER", nobody.as_str());
    let output = command.run().await;
    assert_exit(&output, code, phrases);
    assert!(output.stdout.is_empty() && !output.stderr.contains(SECRET), "{output}");
}

#[tokio::test]
async fn a_wrong_definition_is_named() {
    for (flags, phrases) in [
        ("--to TARGET", &["--from"][..]),
        ("--from app:hunter2@NOBODY/shop", &["--from", "no scheme"]),
        ("--from jdbc:postgresql://NOBODY/shop?password=hunter2", &["--from", "leave out `jdbc:`"]),
        ("--from postgres://app:hunter2/x@NOBODY/shop", &["--from", "%2F"]),
        ("--from oracle://app:hunter2@NOBODY/shop", &["no source for oracle://"]),
        ("--from SOURCE?sslmode=maybe", &["source", "sslmode"]),
        ("--from SOURCE --from-option slto=a --to kafka://NOBODY", &["\"slto\"", "kafka://"]),
        ("--from SOURCE --from-option hunter2", &["KEY=VALUE"]),
        ("--from SOURCE --from-password-env A", &["only one"]),
        ("--from SOURCE --tables a,,b", &["--tables", "empty"]),
        ("--from SOURCE --from-tags a,", &["tag"]),
        ("--from SOURCE --start-at yesterday", &["source"]),
        ("--from SOURCE --to SOURCE", &["same database as the source"]),
        ("--from SOURCE --to postgresql://other@NOBODY/shop?sslmode=disable", &["same database"]),
        ("--from SOURCE --to TARGET --to TARGET", &["same database as sink \"postgres\""]),
        ("--from SOURCE --to source=TARGET", &["\"source\" is taken"]),
        ("--from SOURCE --to a.b=TARGET", &["\"a.b\" is not allowed"]),
        ("--from SOURCE --to TARGET --to-option other.a=1", &["no sink \"other\""]),
        ("--from SOURCE --stop-at-destructive", &["--to"]),
    ] {
        assert_refused(&format!("pipeline create shop {flags}"), 2, phrases).await;
    }
}

#[tokio::test]
async fn a_misplaced_url_is_quoted_without_its_password() {
    for (line, code, phrase) in [
        ("pipeline create shop SOURCE", 2, "app:***@"),
        ("pipeline create SOURCE", 2, "name is not allowed"),
        ("pipeline create shop --from SOURCE --max-bytes=TARGET", 2, "app:***@"),
        ("pipeline create shop --from SOURCE --from-tags TARGET", 2, "tag"),
        ("pipeline create shop --from SOURCE --to-url=TARGET", 2, "--to-url"),
        ("pipeline SOURCE", 2, "app:***@"),
        ("pipeline check SOURCE", 2, "--from"),
        ("pipeline apply SOURCE", 1, "cannot read postgres://app:***@"),
        ("sink add shop TARGET", 2, "name is not allowed"),
        ("sink add shop a --to oracle://app:hunter2@NOBODY/copy", 2, "no sink for oracle://"),
        ("pipeline ls --server SOURCE", 2, "--server"),
    ] {
        assert_refused(line, code, &[phrase]).await;
    }
}

#[tokio::test]
async fn a_removal_with_nobody_to_ask_fails_at_once() {
    assert_refused("pipeline rm shop", 2, &["--yes"]).await;
    assert_refused("sink rm shop a", 2, &["--yes"]).await;
}

#[tokio::test]
async fn a_wrong_file_is_named_with_its_lines() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("shop.toml");
    let good = format!("name = 'shop'\n[source]\nurl = 'postgres://app:{SECRET}@127.0.0.1:1/a'\n");
    let utf16 = good.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let with = |more: &str| format!("{good}{more}").into_bytes();
    for (content, phrases) in [
        (with("tabels = []\n[sink.a]"), &["line 4: unknown key source.tabels", "line 5"][..]),
        (with("password = hunter2"), &["line 4"]),
        (with("no_copy\u{a0}= true"), &["line 4", "no-break space"]),
        (with("[[sinks]]\nurl = 'file:///a'"), &["line 4", "[sinks.NAME]"]),
        (with("[source.options]\nslto = 'a'"), &["source", "\"slto\""]),
        (with(&"#\n".repeat(600_000)), &["larger than 1 MiB"]),
        (utf16, &["UTF-8"]),
        (Vec::new(), &["name is missing", "source is missing"]),
    ] {
        fs::write(&path, content).unwrap();
        for command in ["apply", "check"] {
            assert_refused(&format!("pipeline {command} {}", path.display()), 1, phrases).await;
        }
    }
}
