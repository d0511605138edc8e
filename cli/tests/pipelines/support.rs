//! A cluster and a source database for one test, and short ways to work them.

use std::fs;
use std::sync::Arc;

use forebay_testkit::{Cli, Cluster, Output, Postgres, assert_has, assert_mirrored, eventually};
use serde_json::Value;

pub const FOREBAY: &str = env!("CARGO_BIN_EXE_forebay");

const TABLES: &str = "
    CREATE TABLE orders (id int PRIMARY KEY, note text);
    CREATE TABLE people (id int PRIMARY KEY, name text, ssn text);
    INSERT INTO orders SELECT n, 'order ' || n FROM generate_series(1, 10) n;
    INSERT INTO people VALUES (1, 'first', '123');";

/// Its pipeline is called `shop`. Databases go by short names, and the source's is `source`.
pub struct Lab {
    pub cluster: Cluster,
    pub postgres: Arc<Postgres>,
    /// Keeps its databases apart from those of other tests on the same server.
    prefix: &'static str,
}

impl Lab {
    /// One node, and the shared server.
    pub async fn new(prefix: &'static str) -> Self {
        let (cluster, postgres) = tokio::join!(Cluster::start(FOREBAY, 1), Postgres::shared());
        Self::with(prefix, cluster, postgres).await
    }

    pub async fn with(prefix: &'static str, cluster: Cluster, postgres: Arc<Postgres>) -> Self {
        let lab = Self { cluster, postgres, prefix };
        lab.create_database("source").await;
        lab.sql("source", TABLES).await;
        lab
    }

    pub fn database(&self, name: &str) -> String {
        format!("{}_{name}", self.prefix)
    }

    pub fn url(&self, name: &str) -> String {
        self.postgres.url(&self.database(name))
    }

    /// Returns its URL.
    pub async fn create_database(&self, name: &str) -> String {
        self.postgres.create_database(&self.database(name)).await
    }

    pub async fn sql(&self, database: &str, script: &str) -> String {
        self.postgres.psql(&self.database(database), script).await
    }

    pub async fn add_orders(&self, first: u32, last: u32) {
        let insert = format!("INSERT INTO orders SELECT n FROM generate_series({first}, {last}) n");
        self.sql("source", &insert).await;
    }

    /// The ids in a database's orders.
    pub async fn orders(&self, database: &str) -> String {
        self.sql(database, "SELECT string_agg(id::text, ',' ORDER BY id) FROM orders").await
    }

    /// A command line, which is split at spaces.
    pub fn sh(&self, line: &str) -> Cli {
        self.cluster.cli(line.split_whitespace())
    }

    pub async fn ok(&self, line: &str) -> Output {
        self.sh(line).succeeds().await
    }

    /// Runs a command that must exit with 1 and say these things.
    pub async fn refused(&self, line: &str, phrases: &[&str]) -> Output {
        let output = self.sh(line).run().await;
        assert_exit(&output, 1, phrases);
        output
    }

    pub async fn json(&self, line: &str) -> Value {
        serde_json::from_str(self.ok(&format!("{line} --json")).await.text()).unwrap()
    }

    /// Creates the pipeline, with a new database for each sink under the sink's name.
    pub async fn create(&self, sinks: &[&str], flags: &str) {
        let mut line = format!("pipeline create shop --from {} {flags}", self.url("source"));
        for sink in sinks {
            line += &format!(" --to {sink}={}", self.create_database(sink).await);
        }
        self.ok(&line).await;
    }

    /// Writes a definition, and returns the command that applies it.
    pub fn apply(&self, toml: &str) -> String {
        let path = self.cluster.path("shop.toml");
        fs::write(&path, toml).unwrap();
        format!("pipeline apply {}", path.display())
    }

    /// Waits for the pipeline, and compares these databases with the source.
    pub async fn assert_mirrors(&self, databases: &[&str]) {
        self.ok("pipeline wait shop --timeout 50s").await;
        for database in databases {
            assert_mirrored(&self.url("source"), &self.url(database)).await;
        }
    }

    /// A task's part of `pipeline status`.
    pub async fn task(&self, name: &str) -> Value {
        let status = self.json("pipeline status shop").await;
        let task = status["tasks"].as_array().unwrap().iter().find(|task| task["name"] == name);
        task.unwrap_or_else(|| panic!("there is no task {name} in {status:#}")).clone()
    }

    pub async fn task_when(&self, name: &str, what: &str, is: impl Fn(&Value) -> bool) -> Value {
        let probe = async || Some(self.task(name).await).filter(&is);
        eventually(&format!("task {name} to be {what}"), probe).await
    }

    pub async fn task_in(&self, name: &str, state: &str) -> Value {
        self.task_when(name, state, |task| task["state"] == state).await
    }

    /// A number that rises whenever the task is started again.
    pub async fn run_number(&self, task: &str) -> u64 {
        let client = self.cluster.client().await;
        match task {
            "source" => client.producer_info("_forebay.shop.source.writer").await.unwrap().epoch,
            sink => client.group("shop", sink).await.unwrap().generation,
        }
    }

    /// What `read --format changes` prints.
    pub async fn changes(&self, arguments: &str) -> Vec<Value> {
        let output = self.ok(&format!("read {arguments} --format changes")).await;
        output.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub async fn slots(&self) -> String {
        let slots =
            "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()";
        self.sql("source", slots).await
    }
}

/// One field of each object, as text.
pub fn each<'a>(objects: &'a Value, field: &str) -> Vec<&'a str> {
    objects.as_array().unwrap().iter().map(|object| object[field].as_str().unwrap()).collect()
}

#[track_caller]
pub fn assert_exit(output: &Output, code: i32, phrases: &[&str]) {
    assert_eq!(output.status.code(), Some(code), "{output}");
    assert_has(&output.stderr, phrases);
}
