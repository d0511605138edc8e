//! `append --producer`: continuing a file, and refusing to continue anything else.

use forebay_client::{Commit, ProducerOptions};
use forebay_testkit::{Signal, until};

use crate::support::{Shell, assert_exit, numbered_lines, one_node};

#[tokio::test]
async fn a_rerun_appends_only_what_the_file_has_gained() {
    let cluster = one_node().await;
    for (stream, flag) in [("each", ""), ("whole", "--atomic")] {
        let arguments = format!("{stream} --producer {stream} {flag}");
        for (content, stored) in [
            ("", ""),
            ("\u{feff}a\r\nb", "a\nb\n"),
            ("\u{feff}a\r\nb", "a\nb\n"),
            ("\u{feff}a\r\nb\r", "a\nb\n"),
            ("\u{feff}a\r\nb\r\nb\n", "a\nb\nb\n"),
            ("\u{feff}a\r\nb\r\nb\n\nc\n", "a\nb\nb\nc\n"),
        ] {
            cluster.append_file(&arguments, content).succeeds().await;
            assert_eq!(cluster.out(&format!("read {stream}")).await, stored, "{content:?}");
        }
    }
}

#[tokio::test]
async fn a_run_that_was_cut_short_is_completed_exactly() {
    let cluster = one_node().await;
    let lines = numbered_lines(20_000);
    for (stream, signal) in [("killed", Signal::KILL), ("interrupted", Signal::INT)] {
        // The limit holds the first run in the middle of the file, with writes in flight.
        cluster.out(&format!("stream create {stream} --max-bytes 512KiB")).await;
        let arguments = format!("{stream} --producer {stream}");
        let first = cluster.append_file(&arguments, &lines).spawn();
        until("pushback", async || first.stderr().contains("Pushed back")).await;
        first.signal(signal);
        assert!(!first.wait().await.status.success());

        cluster.out(&format!("stream edit {stream} --max-bytes 0")).await;
        assert_exit(&cluster.append_file(&arguments, &lines).run().await, 0, &["Continuing"]);
        assert!(cluster.out(&format!("read {stream}")).await == lines, "{stream}");
    }
}

#[tokio::test]
async fn another_file_or_stream_is_refused_and_changes_nothing() {
    let cluster = one_node().await;
    cluster.append_file("s --producer p", "a\nb\n").succeeds().await;
    let producer = cluster.json("producer info p").await;

    for (arguments, content, cause) in [
        ("s", "a\nx\nc\n", "different file"),
        ("s --atomic", "a\nx\n", "different file"),
        ("s", "a\n", "shorter"),
        ("s", "", "shorter"),
        ("other", "a\nb\nc\n", "another stream"),
    ] {
        let output = cluster.append_file(&format!("{arguments} --producer p"), content).run().await;
        assert_exit(&output, 1, &[cause, "Nothing was written", "forebay producer rm p"]);
    }
    assert_exit(&cluster.sh("append s --producer p").stdin("c\n").run().await, 1, &["--file"]);
    assert_eq!(cluster.out("read s").await, "a\nb\n");
    assert_eq!(cluster.json("producer info p").await, producer);
    cluster.sh("stream info other").fails().await;
}

#[tokio::test]
async fn a_recreated_stream_does_not_pass_for_the_old_one() {
    let cluster = one_node().await;
    cluster.append_file("s --producer p", "a\n").succeeds().await;
    cluster.out("stream rm s --yes").await;
    cluster.out("stream create s").await;
    assert_exit(&cluster.append_file("s --producer p", "a\n").run().await, 1, &["earlier one"]);

    cluster.out("producer rm p --yes").await;
    cluster.append_file("s --producer p", "a\n").succeeds().await;
    assert_eq!(cluster.out("read s").await, "a\n");
}

#[tokio::test]
async fn a_last_line_that_grew_after_it_was_appended_is_an_error() {
    let cluster = one_node().await;
    cluster.append_file("s --producer p", "a\nha").succeeds().await;
    let output = cluster.append_file("s --producer p", "a\nhalf\nb\n").run().await;
    assert_exit(&output, 1, &["line 2", "has grown", "Nothing was written"]);
    assert_eq!(cluster.out("read s").await, "a\nha\n");
}

#[tokio::test]
async fn the_position_of_another_program_is_left_alone() {
    let cluster = one_node().await;
    cluster.commit(ProducerOptions::named("p"), Commit::new().position("0/16B3748")).await;
    assert_exit(&cluster.append_file("s --producer p", "a\n").run().await, 1, &["another program"]);
    assert_eq!(cluster.json("producer info p").await["position"], "0/16B3748");
}

#[tokio::test]
async fn with_stdin_a_producer_only_fences() {
    let cluster = one_node().await;
    cluster.out("stream create s").await;
    let mut replaced = cluster.sh("append s --producer p").spawn();
    replaced.write("a\n").await;
    cluster.wait_for("stream info s", "end_offset", |end| end == 1).await;

    cluster.append("s --producer p", "a\n").await;
    replaced.write("late\n").await;
    assert_exit(&replaced.wait().await, 1, &["first 1 record"]);
    assert_eq!(cluster.out("read s").await, "a\na\n");
    assert!(cluster.json("producer info p").await["position"].is_null());
}
