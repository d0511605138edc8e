//! `read` without a group.

use std::time::{Duration, UNIX_EPOCH};

use forebay_client::{Commit, ProducerOptions, Record};
use forebay_testkit::{Signal, until, within};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{Shell, assert_exit, json_lines, numbered_lines, one_node};

#[tokio::test]
async fn from_count_and_filter_choose_the_records() {
    let cluster = one_node().await;
    cluster.append("s --subject shop.orders", "a\nb\n").await;
    cluster.append("s --subject crm.people", "c\nd\n").await;
    let third = &json_lines(&cluster.out("read s --format json").await)[2];
    let from_time = format!("--from {}", third["append_time"].as_str().unwrap());
    for (flags, expected) in [
        ("--from earliest", "a\nb\nc\nd\n"),
        ("--from 1 --count 2", "b\nc\n"),
        ("--from now", ""),
        ("--from 4", ""),
        ("--from 1h", "a\nb\nc\nd\n"),
        ("--from 2001-01-01", "a\nb\nc\nd\n"),
        (&from_time, "c\nd\n"),
        ("--count 0 --follow", ""),
        ("--count 9", "a\nb\nc\nd\n"),
        ("--filter crm.* --count 1", "c\n"),
        ("--filter none --filter *.orders", "a\nb\n"),
    ] {
        assert_eq!(cluster.out(&format!("read s {flags}")).await, expected, "{flags}");
    }
    assert_exit(&cluster.sh("read s --from 5").run().await, 1, &["5", "4"]);
    assert_exit(&cluster.sh("read typo").run().await, 1, &["\"typo\""]);
}

#[tokio::test]
async fn json_is_lossless() {
    let cluster = one_node().await;
    cluster.out("stream create s").await;
    let record = Record::new(&b"\xFF\n"[..])
        .subject("t")
        .key("k")
        .header("h", "1")
        .header("h", &b"\xFE"[..])
        .event_time(UNIX_EPOCH + Duration::from_micros(1));
    let commit = Commit::new().record("s", record).record("s", "two\nlines");
    cluster.commit(ProducerOptions::default(), commit).await;

    let records = json_lines(&cluster.out("read s --format json").await);
    let first = json!({
        "offset": 0,
        "append_time": records[1]["append_time"].as_str().unwrap(),
        "subject": "t",
        "key": "k",
        "value_base64": "/wo=",
        "headers": [{ "name": "h", "value": "1" }, { "name": "h", "value_base64": "/g==" }],
        "event_time": "1970-01-01T00:00:00.000001Z",
        "ends_transaction": false,
    });
    assert_eq!(records[0], first);
    assert_eq!(records[1]["value"], "two\nlines");
    assert_eq!(records[1]["ends_transaction"], true);
    for count in 1..=2 {
        let output = cluster.out(&format!("read s --format json --count {count}")).await;
        assert_eq!(json_lines(&output), records[..count]);
    }
}

#[tokio::test]
async fn a_follower_prints_each_record_as_it_comes() {
    let cluster = one_node().await;
    cluster.out("stream create s").await;
    let text = cluster.sh("read s --follow").spawn();
    let json = cluster.sh("read s --follow --format json").spawn();
    for count in 1..=2 {
        cluster.append("s", "a\n").await;
        until("the text", async || text.stdout() == "a\n".repeat(count)).await;
        until("the JSON", async || json.stdout().lines().count() == count).await;
    }
    for follower in [text, json] {
        follower.signal(Signal::INT);
        assert_exit(&follower.wait().await, 0, &[]);
    }
}

#[tokio::test]
async fn piped_into_head_it_ends_quietly_even_while_idle() {
    let cluster = one_node().await;
    cluster.append("long", numbered_lines(20_000)).await;
    cluster.append("short", "a\n").await;
    for line in ["read long", "read short --follow"] {
        let mut child = cluster.sh(line).into_command().spawn().unwrap();
        let mut stdout = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(within("a line", stdout.next_line()).await.unwrap().is_some());
        drop(stdout);
        let output = within(line, child.wait_with_output()).await.unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    }
}
