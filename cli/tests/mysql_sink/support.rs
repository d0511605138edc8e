//! Pipelines between databases of one server.

use forebay_testkit::{Cli, Cluster, Mysql, MysqlKind, Pipeline, until};

pub const SINK: &str = "copy";

pub struct Site {
    pub cluster: Cluster,
    pub server: Mysql,
}

pub struct Rig<'a> {
    pub site: &'a Site,
    /// Of the pipeline, and of the source's database.
    pub name: &'static str,
    pub target_name: String,
    pub target_url: String,
}

impl Site {
    pub async fn start(kind: MysqlKind) -> Self {
        let cluster = Cluster::start(env!("CARGO_BIN_EXE_forebay"), 1);
        let (cluster, server) = tokio::join!(cluster, Mysql::new(kind));
        Self { cluster, server }
    }

    /// Runs a script in each database, and does not create the pipeline yet.
    pub async fn rig(&self, name: &'static str, source_sql: &str, target_sql: &str) -> Rig<'_> {
        let target_name = format!("{name}_target");
        self.server.create_database(name).await;
        let target_url = self.server.create_database(&target_name).await;
        let rig = Rig { site: self, name, target_name, target_url };
        tokio::join!(rig.source(source_sql), rig.target(target_sql));
        rig
    }

    /// Also creates the pipeline, and waits for its copy.
    pub async fn running(&self, name: &'static str, source_sql: &str, target_sql: &str) -> Rig<'_> {
        let rig = self.rig(name, source_sql, target_sql).await;
        rig.apply("", "").succeeds().await;
        rig.wait().await;
        rig
    }
}

impl Rig<'_> {
    pub async fn source(&self, script: &str) -> String {
        self.site.server.sql(self.name, script).await
    }

    pub async fn target(&self, script: &str) -> String {
        self.site.server.sql(&self.target_name, script).await
    }

    /// Defines the pipeline by a file, with these further lines for its source and its sink.
    pub fn apply(&self, source_lines: &str, sink_lines: &str) -> Cli {
        let (from, to) = (self.site.server.url(self.name), &self.target_url);
        let definition = format!(
            "[source]\nurl = '{from}'\n{source_lines}\n[sinks.{SINK}]\nurl = '{to}'\n{sink_lines}\n"
        );
        self.pipeline().apply(&definition)
    }

    pub fn pipeline(&self) -> Pipeline<'_> {
        self.site.cluster.pipeline(self.name)
    }

    pub fn sink(&self, verb: &str) -> Cli {
        self.site.cluster.cli(["sink", verb, self.name, SINK])
    }

    pub async fn wait(&self) {
        self.pipeline().wait().succeeds().await;
    }

    pub async fn await_target(&self, query: &str, expected: &str) {
        until(query, async || self.target(query).await == expected).await;
    }

    pub async fn assert_mirrored(&self) {
        self.wait().await;
        let server = &self.site.server;
        server.database(self.name).assert_mirrored_in(server.database(&self.target_name)).await;
    }

    /// Waits for the sink, and checks that the query gives the same in both databases.
    pub async fn assert_same(&self, query: &str) {
        self.wait().await;
        assert_eq!(self.target(query).await, self.source(query).await, "{query}");
    }
}

/// A table of the numbers `n` from 1.
pub fn numbers(count: u32) -> String {
    let list = Vec::from_iter((1..=count).map(|n| n.to_string())).join(",");
    format!("JSON_TABLE('[{list}]', '$[*]' COLUMNS (n int PATH '$')) numbers")
}
