//! A database, and a node that captures it in the pipeline `test`.

use forebay_testkit::{Cli, Cluster, Database, Engine, MysqlKind, Server};
use serde_json::Value as Json;

pub struct Stage {
    pub cluster: Cluster,
    pub database: Database,
}

impl Stage {
    /// With no kind, on PostgreSQL.
    pub async fn new(kind: Option<MysqlKind>, database: &str) -> Self {
        let cluster = Cluster::start(env!("CARGO_BIN_EXE_forebay"), 1).await;
        let engine = kind.map_or(Engine::Postgres, Engine::from);
        Self { cluster, database: Database::create(engine, database).await }
    }

    pub fn engine(&self) -> &'static str {
        match &self.database.server {
            Server::Postgres(_) => "postgres",
            Server::Mysql(server) => server.kind().name(),
        }
    }

    pub async fn sql(&self, script: &str) -> String {
        self.database.sql(script).await
    }

    /// The tables of every common type with their first rows, and the changes to them.
    pub fn scripts(&self) -> (&'static str, &'static str) {
        let script = match self.database.server {
            Server::Postgres(_) => include_str!("scripts/postgres.sql"),
            Server::Mysql(_) => include_str!("scripts/mysql.sql"),
        };
        script.split_once("-- Capture starts here.").unwrap()
    }

    /// Returns once the copy is over.
    pub async fn capture(&self, flags: &[&str]) {
        let create = ["pipeline", "create", "test", "--from", &self.database.url];
        self.cluster.cli(create.iter().chain(flags)).succeeds().await;
        self.wait().await;
    }

    pub async fn wait(&self) {
        self.cluster.cli(["pipeline", "wait", "test"]).succeeds().await;
    }

    pub fn read(&self, stream: &str, flags: &[&str]) -> Cli {
        self.cluster.cli(["read", stream].iter().chain(flags))
    }

    pub async fn lines(&self, stream: &str, flags: &[&str]) -> Vec<Json> {
        self.read(stream, flags).succeeds().await.json_lines()
    }
}

pub fn parse_lines(text: &str) -> Vec<Json> {
    text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}
