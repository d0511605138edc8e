//! Short ways to run a command line and to look at what it did.

use std::fs;

use forebay_client::{Commit, ProducerOptions};
use forebay_testkit::{Cli, Cluster, Output, until};
use serde_json::Value;

pub const FOREBAY: &str = env!("CARGO_BIN_EXE_forebay");

pub async fn one_node() -> Cluster {
    Cluster::start(FOREBAY, 1).await
}

/// Command lines are split at spaces.
pub trait Shell {
    fn sh(&self, line: &str) -> Cli;
    /// The stdout of a command that must succeed.
    async fn out(&self, line: &str) -> String;
    /// The output of a command with `--json`.
    async fn json(&self, line: &str) -> Value;
    /// `append` with these arguments and `--file`, after giving the one input file this content.
    fn append_file(&self, arguments: &str, content: impl AsRef<[u8]>) -> Cli;
    async fn append(&self, arguments: &str, input: impl Into<Vec<u8>>);
    /// Commits one transaction through the SDK.
    async fn commit(&self, options: ProducerOptions, commit: Commit);
    /// Waits until a field of a command's JSON meets a condition.
    async fn wait_for(&self, line: &str, field: &str, condition: impl Fn(&Value) -> bool);
}

impl Shell for Cluster {
    fn sh(&self, line: &str) -> Cli {
        self.cli(line.split_whitespace())
    }

    async fn out(&self, line: &str) -> String {
        self.sh(line).succeeds().await.text().to_owned()
    }

    async fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.out(&format!("{line} --json")).await).unwrap()
    }

    fn append_file(&self, arguments: &str, content: impl AsRef<[u8]>) -> Cli {
        let path = self.path("input");
        fs::write(&path, content).unwrap();
        let file = ["append", "--file", path.to_str().unwrap()];
        self.cli(file.into_iter().chain(arguments.split_whitespace()))
    }

    async fn append(&self, arguments: &str, input: impl Into<Vec<u8>>) {
        self.sh(&format!("append {arguments}")).stdin(input).succeeds().await;
    }

    async fn commit(&self, options: ProducerOptions, commit: Commit) {
        let producer = self.client().await.producer(options).await.unwrap();
        producer.commit(commit).await.unwrap().await.unwrap();
        producer.close().await.unwrap();
    }

    async fn wait_for(&self, line: &str, field: &str, condition: impl Fn(&Value) -> bool) {
        until(&format!("{field} of `{line}`"), async || condition(&self.json(line).await[field]))
            .await;
    }
}

/// Lines of 100 bytes, each starting with its number.
pub fn numbered_lines(count: usize) -> String {
    (0..count).map(|number| format!("{number:-<99}\n")).collect()
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
pub fn assert_exit(output: &Output, code: i32, phrases: &[&str]) {
    assert_eq!(output.status.code(), Some(code), "{output}");
    for phrase in phrases {
        assert!(output.stderr.contains(phrase), "{phrase:?} is not in {output}");
    }
}
