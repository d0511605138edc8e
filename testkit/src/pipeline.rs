//! A pipeline as its user sees it, whatever is at its ends.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{Cli, Cluster, assert_has, eventually, until};

/// A pipeline by its name. It need not exist yet.
#[derive(Clone, Copy)]
pub struct Pipeline<'a> {
    pub cluster: &'a Cluster,
    pub name: &'a str,
}

impl Cluster {
    /// Its pipeline of this name.
    pub fn pipeline<'a>(&'a self, name: &'a str) -> Pipeline<'a> {
        Pipeline { cluster: self, name }
    }
}

impl Pipeline<'_> {
    /// The name of its source's task.
    pub const SOURCE: &'static str = "source";

    /// `forebay pipeline VERB NAME ARGS...`
    pub fn command(self, verb: &str, args: &[&str]) -> Cli {
        self.cluster.cli(["pipeline", verb, self.name].iter().chain(args))
    }

    /// `forebay pipeline create`, with one sink.
    pub fn create(self, from: &str, to: &str, args: &[&str]) -> Cli {
        self.command("create", &[&["--from", from, "--to", to], args].concat())
    }

    /// Defines it by a file, which has its name and then `definition`.
    pub fn apply(self, definition: &str) -> Cli {
        let path = self.cluster.path(&format!("{}.toml", self.name));
        let file = format!("name = '{}'\n{definition}", self.name);
        std::fs::write(&path, file).expect("the directory is ours");
        self.cluster.cli(["pipeline", "apply", path.to_str().expect("a path in UTF-8")])
    }

    /// It gives up before the test kit does, so that a failure shows its reasons.
    pub fn wait(self) -> Cli {
        self.command("wait", &["--timeout", "55s"])
    }

    /// Waits, and gives the complaint if that fails.
    pub async fn try_wait(self) -> Result<(), String> {
        let output = self.wait().run().await;
        if output.status.success() { Ok(()) } else { Err(output.stderr) }
    }

    /// Checks that it cannot catch up, for a cause that has all these words.
    pub async fn assert_stops(self, words: &[&str]) {
        let said = self.wait().fails().await.stderr;
        assert!(said.contains("did not catch up:"), "it was still trying: {said}");
        assert_has(&said, words);
    }

    /// Moves a sink's group to an offset.
    pub async fn seek(self, sink: &str, offset: u64) {
        let seek = ["group", "seek", self.name, sink, "--to", &offset.to_string(), "--yes"];
        self.cluster.cli(seek).succeeds().await;
    }

    /// Each task's part of `pipeline status`.
    pub async fn tasks(self) -> Vec<Value> {
        let status = self.command("status", &["--json"]).succeeds().await.json();
        status["tasks"].as_array().unwrap_or_else(|| panic!("no tasks in {status}")).clone()
    }

    /// One of [`tasks`](Self::tasks).
    pub async fn task(self, name: &str) -> Value {
        let task = self.tasks().await.into_iter().find(|task| task["name"] == name);
        task.unwrap_or_else(|| panic!("{} has no task {name}", self.name))
    }

    /// The task of its source.
    pub async fn source(self) -> Value {
        self.task(Self::SOURCE).await
    }

    /// Waits until a field of its source's task has this text in it.
    pub async fn until_source(self, field: &str, text: &str) {
        let has_it = async || self.source().await[field].to_string().contains(text);
        until(&format!("{field} to have {text:?}"), has_it).await;
    }

    /// Waits until a task runs on a node that `accept` takes, and returns that node's name.
    pub async fn node_of(self, task: &str, accept: impl Fn(&str) -> bool) -> String {
        eventually(&format!("{task} to run"), async || {
            let task = self.task(task).await;
            let node = task["node"].as_str().filter(|node| accept(node))?;
            (task["state"] == "running").then(|| node.to_owned())
        })
        .await
    }

    /// The end of its stream.
    pub async fn end_offset(self) -> u64 {
        self.cluster.client().await.stream(self.name).await.expect("its stream").end_offset
    }

    /// What its stream holds from an offset on.
    pub async fn changes(self, from: u64) -> Vec<Value> {
        let read = ["read", self.name, "--format", "changes", "--from", &from.to_string()];
        self.cluster.cli(read).succeeds().await.json_lines()
    }

    /// Each of those [`changes`](Self::changes) as its operation and its table's name.
    pub async fn story(self, from: u64) -> Vec<String> {
        let tell = |change: &Value| {
            let [operation, table] =
                ["operation", "table"].map(|it| change[it].as_str().unwrap_or("-"));
            format!("{operation} {table}")
        };
        self.changes(from).await.iter().map(tell).collect()
    }

    /// The names of the tables whose copy began after the first copy had ended.
    pub async fn tables_copied_late(self) -> BTreeSet<String> {
        let changes = self.changes(0).await.into_iter();
        let mut late = changes.skip_while(|change| change["operation"] != "copy_complete");
        assert!(late.next().is_some(), "the first copy has no end");
        let copies = late.filter(|change| change["operation"] == "copy_begin");
        copies.map(|change| change["table"].as_str().expect("a table").to_owned()).collect()
    }
}
