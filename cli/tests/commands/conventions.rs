//! What all commands have in common: servers, exit codes, questions and closed pipes.

use forebay_client::{Commit, ProducerOptions};
use forebay_testkit::{Address, Cli, Cluster, Output, within};

use crate::support::{FOREBAY, Shell, assert_exit, one_node};

/// Runs a command line whose server does not exist.
async fn without_server(line: &str) -> Output {
    let nobody = Address::reserve();
    let command = Cli::new(FOREBAY, line.split_whitespace()).env("RUST_BACKTRACE", "1");
    command.env("FOREBAY_SERVER", nobody.as_str()).run().await
}

/// Runs a command line on a terminal, which `script` provides, and types `answer`.
async fn on_terminal(cluster: &Cluster, line: &str, answer: &str) -> Output {
    let command = format!("'{FOREBAY}' {line} --server {}", cluster.node(0).address());
    Cli::new("script", ["-qec", &command, "/dev/null"]).stdin(answer).run().await
}

#[tokio::test]
async fn the_server_flag_works_on_either_side_of_the_subcommand_and_beats_the_environment() {
    let cluster = one_node().await;
    let nobody = Address::reserve();
    let servers = format!("{nobody},{}", cluster.node(0).address());
    for line in [format!("--server {servers} stream ls"), format!("stream ls --server {servers}")] {
        let output = cluster.sh(&line).env("FOREBAY_SERVER", nobody.as_str()).succeeds().await;
        assert!(output.text().starts_with("NAME"), "{output}");
    }
}

#[tokio::test]
async fn a_missing_server_is_one_message_with_the_fix() {
    let output = without_server("stream ls").await;
    assert_exit(&output, 1, &["127.0.0.1:", "forebay serve", "--server"]);
    assert!(output.stdout.is_empty() && !output.stderr.contains("backtrace"), "{output}");
}

#[tokio::test]
async fn usage_errors_exit_with_2_and_need_no_server() {
    let long_name = format!("append {}", "x".repeat(256));
    for (line, phrase) in [
        ("stream", "Usage"),
        ("stream ls --server=", "is empty"),
        (&long_name, "255 bytes"),
        ("append s --transaction-timeout 0", "500ms to 24h"),
        ("stream create s --keep 24", "unit"),
        ("stream create s --max-bytes lots", "10MiB"),
        ("stream edit s", "nothing to change"),
        ("group edit s g", "nothing to change"),
        ("read s --from 2026-01-31T09:00:00", "no zone"),
        ("read s --group g --from 0", "forebay group seek s g"),
        ("read s --standby", "--group"),
        ("stream rm s", "--yes"),
        ("group rm s g", "--yes"),
        ("group seek s g --to now", "--yes"),
        ("producer rm p", "--yes"),
        ("cluster remove 1", "--yes"),
        ("pipeline recopy p --restart-capture", "--yes"),
        ("mirror scan p t --count 0", "from 1 up"),
        ("mirror export p --out o --tables a,", "empty pattern"),
        ("backup --json ls place", "after `ls`"),
        ("backup place --object-size 1KiB", "1MiB to 1GiB"),
        // With a bad size, a node that let the flag pass would fail too, and not run on.
        ("serve --segment-size 1 --token t", "does not protect a node"),
        ("--tls-ca ca.crt serve --segment-size 1", "does not protect a node"),
    ] {
        assert_exit(&without_server(line).await, 2, &[phrase]);
    }
}

#[tokio::test]
async fn a_destructive_command_asks_on_a_terminal() {
    let cluster = one_node().await;
    cluster.append("s", "a\nb\n").await;

    let declined = on_terminal(&cluster, "stream rm s", "\n").await;
    assert_exit(&declined, 1, &[]);
    assert!(declined.text().contains("2 records"), "{declined}");
    assert_eq!(cluster.out("read s").await, "a\nb\n");

    assert_exit(&on_terminal(&cluster, "stream rm s", "y\n").await, 0, &[]);
    cluster.sh("stream info s").fails().await;
}

#[tokio::test]
async fn a_closed_stdout_ends_every_command_quietly() {
    let cluster = one_node().await;
    cluster.append("s --producer p", "a\n").await;
    for line in [
        "--help",
        "read s",
        "read s --group g",
        "stream ls",
        "stream info s --json",
        "group ls s",
        "producer info p",
        "cluster status",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        // A child that another test is forking may hold the reading end for a moment.
        let is_closed = async || std::io::Write::write(&mut &writer, b"\n").is_err();
        forebay_testkit::until("the pipe to close", is_closed).await;
        let child = cluster.sh(line).into_command().stdout(writer).spawn().unwrap();
        let output = within(line, child.wait_with_output()).await.unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    }
    assert_eq!(cluster.json("group info s g").await["offset"], 0);
}

#[tokio::test]
async fn stored_text_cannot_send_control_codes_to_the_terminal() {
    let cluster = one_node().await;
    cluster.commit(ProducerOptions::named("p"), Commit::new().position("\x1b[2J\nName: q")).await;
    let shown = cluster.out("producer info p").await;
    assert!(shown.contains(r"\u{1b}[2J\nName: q") && !shown.contains('\x1b'), "{shown}");
}
