//! `append`: the line rules, bad input, slow input, pushback and Ctrl-C.

use forebay_testkit::{Signal, until};
use serde_json::json;

use crate::support::{Shell, assert_exit, json_lines, numbered_lines, one_node};

const MAX_LINE_BYTES: usize = 64 << 20;

#[tokio::test]
async fn only_line_endings_a_leading_bom_and_empty_lines_are_dropped() {
    let cluster = one_node().await;
    let input = b"\xEF\xBB\xBFone\r\n\n\r\n two \nlone\rcr\n\xFF\0\nlast";
    let output = cluster.append_file("s", input).succeeds().await;
    assert!(output.stdout.is_empty() && output.stderr.contains("5 records"), "{output}");
    let stored = cluster.sh("read s").succeeds().await.stdout;
    assert_eq!(stored, b"one\n two \nlone\rcr\n\xFF\0\nlast\n");
}

#[tokio::test]
async fn input_whose_lines_end_in_cr_alone_is_one_record_and_a_warning() {
    let cluster = one_node().await;
    for (input, warns) in [("a\rb\r", true), ("a\rb\n", false), ("a\r", false)] {
        let output = cluster.append_file("s", input).run().await;
        assert_exit(&output, 0, &["Appended 1 record "]);
        assert_eq!(output.stderr.contains("no LF"), warns, "{output}");
    }
}

#[tokio::test]
async fn each_line_is_a_transaction_unless_atomic() {
    let cluster = one_node().await;
    cluster.append("s", "a\nb\n").await;
    cluster.append("s --atomic", "c\nd\n").await;
    let records = json_lines(&cluster.out("read s --format json").await);
    let ends: Vec<_> = records.iter().map(|record| &record["ends_transaction"]).collect();
    assert_eq!(ends, [true, true, false, true]);
}

#[tokio::test]
async fn empty_input_only_creates_the_stream() {
    let cluster = one_node().await;
    for arguments in ["s", "s --atomic"] {
        cluster.append(arguments, "\n").await;
        assert_eq!(cluster.json("stream info s").await["end_offset"], 0);
    }
}

#[tokio::test]
async fn compression_shrinks_what_is_stored_and_changes_nothing_that_is_read() {
    let cluster = one_node().await;
    let lines = numbered_lines(30_000);
    for codec in ["none", "lz4", "zstd"] {
        cluster.append(&format!("{codec} --compression {codec}"), lines.clone()).await;
        assert!(cluster.out(&format!("read {codec}")).await == lines, "{codec}");
        let bytes = cluster.json(&format!("stream info {codec}")).await["bytes"].as_u64().unwrap();
        assert_eq!(bytes < lines.len() as u64 / 2, codec != "none", "{codec}: {bytes}");
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_used_leaves_no_trace() {
    let cluster = one_node().await;
    for text in ["\u{feff}a\nb\n", "a\nb\n"] {
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let output = cluster.append_file("s --producer p", utf16).run().await;
        assert_exit(&output, 1, &["UTF-16", "iconv"]);
    }
    for path in [cluster.path("missing"), cluster.path("")] {
        let path = path.to_str().unwrap();
        assert_exit(&cluster.cli(["append", "s", "--file", path]).run().await, 1, &[path]);
    }
    assert_eq!(cluster.json("stream ls").await, json!([]));
    assert_eq!(cluster.json("producer ls").await, json!([]));
}

#[tokio::test]
async fn utf16_on_stdin_writes_nothing() {
    let cluster = one_node().await;
    let output = cluster.sh("append s").stdin(b"\xFE\xFF\0a\0\n").run().await;
    assert_exit(&output, 1, &["UTF-16", "Nothing was written"]);
    assert_eq!(cluster.out("read s").await, "");
}

#[tokio::test]
async fn a_line_at_the_limit_is_stored_and_one_past_it_is_refused() {
    let cluster = one_node().await;
    let input = |bytes| format!("a\n\nb\n{}\r\nc\n", "x".repeat(bytes));

    let output = cluster.sh("append s --atomic").stdin(input(MAX_LINE_BYTES + 1)).run().await;
    assert_exit(&output, 1, &["line 4", "64 MiB", "Nothing was written"]);
    assert_eq!(cluster.out("read s").await, "");

    let output = cluster.sh("append s").stdin(input(MAX_LINE_BYTES + 1)).run().await;
    assert_exit(&output, 1, &["line 4", "64 MiB", "first 2 records, and nothing after"]);
    assert_eq!(cluster.out("read s").await, "a\nb\n");

    cluster.append("wide", input(MAX_LINE_BYTES)).await;
    assert!(cluster.out("read wide").await == format!("a\nb\n{}\nc\n", "x".repeat(MAX_LINE_BYTES)));
}

#[tokio::test]
async fn a_slow_line_is_sent_at_once_and_ctrl_c_reports_it() {
    let cluster = one_node().await;
    cluster.out("stream create s").await;
    let mut appender = cluster.sh("append s").spawn();
    appender.write("a\nunfinished").await;
    cluster.wait_for("stream info s", "end_offset", |end| end == 1).await;

    appender.signal(Signal::INT);
    until("the appender to end", async || !appender.is_running()).await;
    assert_exit(&appender.wait().await, 1, &["interrupted", "first 1 record, and nothing after"]);
    assert_eq!(cluster.out("read s").await, "a\n");
}

#[tokio::test]
async fn ctrl_c_aborts_an_open_transaction() {
    let cluster = one_node().await;
    cluster.out("stream create s").await;
    let mut appender =
        cluster.sh("append s --atomic --producer p --transaction-timeout 1h").spawn();
    appender.write(numbered_lines(50_000)).await;
    cluster.wait_for("stream info s", "staged_bytes", |bytes| bytes != 0).await;

    // As in a shell's pipeline, the end of the input comes right behind the signal.
    appender.signal(Signal::INT);
    appender.close_stdin();
    assert_exit(&appender.wait().await, 1, &["interrupted", "Nothing was written"]);
    let info = cluster.json("stream info s").await;
    assert_eq!([&info["staged_bytes"], &info["end_offset"]], [0, 0]);
}

#[tokio::test]
async fn a_write_that_gets_no_answer_is_reported_as_in_doubt() {
    let cluster = one_node().await;
    cluster.out("stream create s").await;
    let mut appender = cluster.sh("append s").spawn();
    appender.write("a\n").await;
    cluster.wait_for("stream info s", "end_offset", |end| end == 1).await;

    cluster.node(0).pause();
    // More than the pipe and the queue behind it hold, so some of it has been sent.
    appender.write(numbered_lines(20_000)).await;
    appender.signal(Signal::INT);
    until("the appender to end", async || !appender.is_running()).await;
    assert_exit(&appender.wait().await, 1, &["may have been written"]);
}

#[tokio::test]
async fn pushback_is_explained_once_and_loses_nothing() {
    let cluster = one_node().await;
    cluster.out("stream create s --max-bytes 256KiB").await;
    cluster.out("group create s g").await;
    let lines = numbered_lines(10_000);
    let appender = cluster.append_file("s", &lines).spawn();
    until("a word of the pushback", async || appender.stderr().contains("Pushed back")).await;

    assert!(cluster.out("read s --group g --follow --count 10000").await == lines);
    let output = appender.wait().await;
    assert_exit(&output, 0, &["10000 records"]);
    assert_eq!(output.stderr.matches("Pushed back").count(), 1, "{output}");
}
