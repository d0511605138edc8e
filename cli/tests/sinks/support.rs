//! A pipeline between two databases of one server.

use std::sync::Arc;

use forebay_testkit::{Cli, Cluster, Pipeline, Postgres, assert_mirrored, until};

pub const FOREBAY: &str = env!("CARGO_BIN_EXE_forebay");
/// What a PostgreSQL sink with no name is called.
pub const SINK: &str = "postgres";

pub struct Rig {
    pub cluster: Cluster,
    pub server: Arc<Postgres>,
    /// Of the pipeline, and of the source's database.
    pub name: &'static str,
    pub target_name: String,
}

impl Rig {
    /// Runs a script in each database, and does not create the pipeline yet.
    pub async fn new(name: &'static str, source_sql: &str, target_sql: &str) -> Self {
        let (cluster, server) = tokio::join!(Cluster::start(FOREBAY, 1), Postgres::shared());
        let rig = Self { cluster, server, name, target_name: format!("{name}_target") };
        rig.server.create_database(name).await;
        rig.server.create_database(&rig.target_name).await;
        tokio::join!(rig.source(source_sql), rig.target(target_sql));
        rig
    }

    /// Also creates the pipeline, and waits for its copy.
    pub async fn start(name: &'static str, source_sql: &str, target_sql: &str) -> Self {
        let rig = Self::new(name, source_sql, target_sql).await;
        rig.create(&rig.target_url(), &[]).succeeds().await;
        rig.wait().await;
        rig
    }

    pub fn source_url(&self) -> String {
        self.server.url(self.name)
    }

    pub fn target_url(&self) -> String {
        self.server.url(&self.target_name)
    }

    pub async fn source(&self, script: &str) -> String {
        self.server.psql(self.name, script).await
    }

    pub async fn target(&self, script: &str) -> String {
        self.server.psql(&self.target_name, script).await
    }

    pub fn create(&self, to: &str, args: &[&str]) -> Cli {
        self.pipeline().create(&self.source_url(), to, args)
    }

    /// Defines the pipeline by a file, with these further lines for its source and its sink.
    pub async fn apply(&self, source_lines: &str, sink_lines: &str) {
        let (from, to) = (self.source_url(), self.target_url());
        let definition = format!(
            "[source]\nurl = '{from}'\n{source_lines}\n[sinks.{SINK}]\nurl = '{to}'\n{sink_lines}\n"
        );
        self.pipeline().apply(&definition).succeeds().await;
    }

    pub fn pipeline(&self) -> Pipeline<'_> {
        self.cluster.pipeline(self.name)
    }

    pub fn sink(&self, verb: &str, args: &[&str]) -> Cli {
        self.cluster.cli(["sink", verb, self.name, SINK].iter().chain(args))
    }

    pub async fn wait(&self) {
        self.pipeline().wait().succeeds().await;
    }

    /// Runs a script at the source so that the sink gets all of it in one batch.
    pub async fn source_at_once(&self, script: &str) {
        self.sink("pause", &[]).succeeds().await;
        self.source(script).await;
        self.await_capture().await;
        self.sink("resume", &[]).succeeds().await;
    }

    pub async fn await_capture(&self) {
        self.source("SELECT pg_logical_emit_message(true, 'test', '')").await;
        let position = self.source("SELECT pg_current_wal_lsn()").await;
        let sql = format!(
            "SELECT bool_and(confirmed_flush_lsn >= '{position}') FROM pg_replication_slots \
             WHERE database = current_database()"
        );
        until("capture to catch up", async || self.source(&sql).await == "t").await;
    }

    pub async fn assert_mirrored(&self) {
        self.wait().await;
        assert_mirrored(&self.source_url(), &self.target_url()).await;
    }

    /// Waits for the sink, and checks that the query gives the same in both databases.
    pub async fn assert_same(&self, query: &str) {
        self.wait().await;
        assert_eq!(self.target(query).await, self.source(query).await, "{query}");
    }
}
