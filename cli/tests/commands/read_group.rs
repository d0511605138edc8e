//! `read --group`: it commits exactly what it printed, however it ends.

use std::fs::File;

use forebay_testkit::{Cluster, Signal, until, within};
use rustix::process::{Pid, kill_process};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStdout};

use crate::support::{Shell, assert_exit, json_lines, numbered_lines, one_node};

const LINES: usize = 20_000;

async fn offset(cluster: &Cluster, group: &str) -> usize {
    cluster.json(&format!("group info s {group}")).await["offset"].as_u64().unwrap() as usize
}

/// Starts a reader whose output nobody takes, and waits until it has committed some.
async fn stalled_reader(cluster: &Cluster, group: &str) -> (Child, ChildStdout) {
    cluster.out(&format!("group create s {group}")).await;
    let mut child = cluster.sh(&format!("read s --group {group}")).into_command().spawn().unwrap();
    until("a commit", async || offset(cluster, group).await > 0).await;
    let stdout = child.stdout.take().unwrap();
    (child, stdout)
}

#[tokio::test]
async fn each_read_goes_on_where_the_last_one_stopped_even_inside_a_transaction() {
    let cluster = one_node().await;
    cluster.append("s --atomic", "a\nb\nc\nd\n").await;
    assert_eq!(cluster.out("read s --group g --count 0").await, "");
    assert_eq!(cluster.out("read s --group g --count 1").await, "a\n");
    let second = json_lines(&cluster.out("read s --group g --count 1 --format json").await);
    assert_eq!(second.iter().map(|record| &record["value"]).collect::<Vec<_>>(), ["b"]);
    assert_eq!(cluster.out("read s --group g").await, "c\nd\n");
    assert_eq!(cluster.out("read s --group g").await, "");

    let info = cluster.json("group info s g").await;
    assert!(info["offset"] == 4 && info["lag"] == 0 && info["holder"].is_null(), "{info}");
}

#[tokio::test]
async fn records_that_a_filter_leaves_out_are_committed_past() {
    let cluster = one_node().await;
    cluster.append("s --subject wanted", "a\n").await;
    cluster.append("s --subject other", "b\nc\n").await;
    assert_eq!(cluster.out("read s --group g --filter wanted").await, "a\n");
    assert_eq!(offset(&cluster, "g").await, 3);
}

#[tokio::test]
async fn a_signal_during_a_blocked_write_commits_exactly_what_is_in_the_pipe() {
    let cluster = one_node().await;
    let lines = numbered_lines(LINES);
    cluster.append("s --atomic", lines.clone()).await;
    for (group, signal) in [("int", Signal::INT), ("term", Signal::TERM)] {
        let (mut reader, mut stdout) = stalled_reader(&cluster, group).await;
        kill_process(Pid::from_raw(reader.id().unwrap() as i32).unwrap(), signal).unwrap();
        assert_eq!(within("the reader to end", reader.wait()).await.unwrap().code(), Some(1));

        let mut printed = String::new();
        stdout.read_to_string(&mut printed).await.unwrap();
        assert!(printed.len() < lines.len());
        assert!(printed + &cluster.out(&format!("read s --group {group}")).await == lines);
    }
}

#[tokio::test]
async fn a_closed_pipe_commits_no_more_than_the_pipe_took() {
    let cluster = one_node().await;
    cluster.append("s", numbered_lines(LINES)).await;
    let (reader, mut stdout) = stalled_reader(&cluster, "g").await;
    within("2,000 lines", stdout.read_exact(&mut vec![0; 2000 * 100])).await.unwrap();
    drop(stdout);

    let output = within("the reader to end", reader.wait_with_output()).await.unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    // A pipe holds 16 pages, so at most 1 MiB.
    let committed = offset(&cluster, "g").await;
    assert!((2000..=2000 + (1 << 20) / 100).contains(&committed), "{committed}");
}

#[tokio::test]
async fn what_could_not_be_written_is_not_committed() {
    let cluster = one_node().await;
    cluster.append("s", "a\n").await;
    let full_disk = File::options().write(true).open("/dev/full").unwrap();
    let reader = cluster.sh("read s --group g").into_command().stdout(full_disk).spawn().unwrap();
    let output = within("the reader to end", reader.wait_with_output()).await.unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert_eq!(offset(&cluster, "g").await, 0);
}

#[tokio::test]
async fn a_standby_waits_for_the_reader_to_leave() {
    let cluster = one_node().await;
    cluster.append("s", "a\n").await;
    cluster.out("group create s g").await;
    let first = cluster.sh("read s --group g --follow").spawn();
    cluster.wait_for("group info s g", "offset", |offset| offset == 1).await;
    let standby = cluster.sh("read s --group g --follow --standby --count 1").spawn();
    until("the standby to wait", async || standby.stderr().contains("Standing by")).await;

    cluster.append("s", "b\n").await;
    until("the first reader", async || first.stdout() == "a\nb\n").await;
    first.signal(Signal::TERM);
    assert_exit(&first.wait().await, 0, &[]);

    cluster.append("s", "c\n").await;
    assert_eq!(standby.wait().await.text(), "c\n");
}

#[tokio::test]
async fn a_second_reader_stops_the_first() {
    let cluster = one_node().await;
    cluster.append("s", "a\n").await;
    cluster.out("group create s g").await;
    let first = cluster.sh("read s --group g --follow").spawn();
    cluster.wait_for("group info s g", "offset", |offset| offset == 1).await;

    assert_eq!(cluster.out("read s --group g").await, "");
    assert_exit(&first.wait().await, 1, &["\"g\""]);
}
