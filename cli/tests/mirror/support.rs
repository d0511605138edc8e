//! A pipeline as its user sees it, and a bank that it mirrors.

use forebay_testkit::{Bank, Cli, Cluster, Postgres, Running, assert_mirrored, eventually};
use serde_json::Value;

pub const FOREBAY: &str = env!("CARGO_BIN_EXE_forebay");
/// The name of a test's only pipeline, and of its database on each server.
pub const SHOP: &str = "shop";
pub const SOURCE: &str = "source";
/// What a sink with no name is called.
pub const SINK: &str = "postgres";
const TRANSACTIONS_PER_SECOND: u32 = 150;

#[derive(Clone, Copy)]
pub struct Pipeline<'a> {
    pub cluster: &'a Cluster,
    pub name: &'a str,
}

impl<'a> Pipeline<'a> {
    pub fn shop(cluster: &'a Cluster) -> Self {
        Self { cluster, name: SHOP }
    }

    /// `forebay pipeline VERB NAME ARGS...`
    pub fn command(&self, verb: &str, args: &[&str]) -> Cli {
        self.cluster.cli(["pipeline", verb, self.name].iter().chain(args))
    }

    pub fn create(&self, from: &str, to: &str, args: &[&str]) -> Cli {
        self.command("create", &[&["--from", from, "--to", to], args].concat())
    }

    /// It gives up before the test kit does, so that a failure shows its reasons.
    pub fn wait(&self) -> Cli {
        self.command("wait", &["--timeout", "55s"])
    }

    pub async fn tasks(&self) -> Vec<Value> {
        let output = self.command("status", &["--json"]).succeeds().await;
        let status: Value = serde_json::from_slice(&output.stdout).unwrap();
        status["tasks"].as_array().unwrap_or_else(|| panic!("no tasks in {status}")).clone()
    }

    pub async fn task(&self, name: &str) -> Value {
        let task = self.tasks().await.into_iter().find(|task| task["name"] == name);
        task.unwrap_or_else(|| panic!("{} has no task {name}", self.name))
    }

    /// Waits until a task runs on a node that `accept` takes, and returns that node's name.
    pub async fn node_of(&self, task: &str, accept: impl Fn(&str) -> bool) -> String {
        eventually(&format!("{task} to run"), async || {
            let task = self.task(task).await;
            let node = task["node"].as_str().filter(|node| accept(node))?;
            (task["state"] == "running").then(|| node.to_owned())
        })
        .await
    }

    pub async fn end_offset(&self) -> u64 {
        self.cluster.client().await.stream(self.name).await.unwrap().end_offset
    }
}

/// A server with an empty database named [`SHOP`].
pub async fn shop_server() -> Postgres {
    let server = Postgres::new().await;
    server.create_database(SHOP).await;
    server
}

/// A source that has pgbench's bank, and an empty target.
pub struct Banks {
    pub source: Postgres,
    pub target: Postgres,
}

impl Banks {
    pub async fn start() -> Self {
        let (source, target) = tokio::join!(shop_server(), shop_server());
        Bank::create(&source, SHOP).await;
        Self { source, target }
    }

    pub async fn create_pipeline(&self, pipeline: Pipeline<'_>, args: &[&str]) {
        pipeline.create(&self.source.url(SHOP), &self.target.url(SHOP), args).succeeds().await;
    }

    pub fn load(&self) -> Running {
        Bank::load(&self.source, SHOP, TRANSACTIONS_PER_SECOND).spawn()
    }

    /// Waits until the target has a transaction that the source commits after this call.
    pub async fn await_new_transaction(&self) {
        let goal = transactions(&self.source).await + 1;
        let arrived = async || (transactions(&self.target).await >= goal).then_some(());
        eventually("a new transaction to reach the target", arrived).await;
    }

    /// Ends the load, and checks that the target then becomes an exact mirror.
    pub async fn finish(&self, pipeline: Pipeline<'_>, load: Running) {
        self.end_load(load).await;
        pipeline.wait().succeeds().await;
        assert_mirrored(&self.source.url(SHOP), &self.target.url(SHOP)).await;
    }

    /// Returns once the source has finished what pgbench had sent.
    pub async fn end_load(&self, load: Running) {
        load.kill().await;
        let sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'";
        let ended = async || (number(&self.source, sessions).await == 0).then_some(());
        eventually("pgbench's sessions to end", ended).await;
    }
}

pub async fn transactions(server: &Postgres) -> i64 {
    number(server, "SELECT count(*) FROM pgbench_history").await
}

/// The one bigint that a query of [`SHOP`] gives.
pub async fn number(server: &Postgres, query: &str) -> i64 {
    server.client(SHOP).await.query_one(query, &[]).await.unwrap().get(0)
}
