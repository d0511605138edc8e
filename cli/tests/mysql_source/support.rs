//! A source database, a target on the same server, and a pipeline between them.

use std::sync::Arc;

use forebay_testkit::{Cli, Cluster, Mysql, MysqlKind, Pipeline};

pub const PIPELINE: &str = "shop";

pub struct Stage {
    pub server: Arc<Mysql>,
    pub cluster: Cluster,
    /// Of the source database.
    pub name: String,
    pub target: String,
}

impl Stage {
    /// No two tests may give the same name.
    pub async fn new(kind: MysqlKind, name: &str) -> Self {
        Self::on(Mysql::shared(kind).await, name).await
    }

    /// For a test that stops its server, purges its binlog, changes a setting or prepares XA.
    pub async fn alone(kind: MysqlKind, name: &str) -> Self {
        Self::on(Arc::new(Mysql::new(kind).await), name).await
    }

    pub async fn on(server: Arc<Mysql>, name: &str) -> Self {
        let target = format!("{name}_target");
        let script = format!("CREATE DATABASE {name}; CREATE DATABASE {target}");
        let cluster = Cluster::start(env!("CARGO_BIN_EXE_forebay"), 1);
        let (cluster, _) = tokio::join!(cluster, server.sql("", &script));
        Self { server, cluster, name: name.to_owned(), target }
    }

    pub fn url(&self) -> String {
        self.server.url(&self.name)
    }

    /// Runs a script in the source.
    pub async fn sql(&self, script: &str) -> String {
        self.server.sql(&self.name, script).await
    }

    pub async fn in_target(&self, script: &str) -> String {
        self.server.sql(&self.target, script).await
    }

    pub fn pipeline(&self) -> Pipeline<'_> {
        self.cluster.pipeline(PIPELINE)
    }

    pub fn create(&self, from: &str, args: &[&str]) -> Cli {
        self.pipeline().create(from, &self.server.url(&self.target), args)
    }

    /// Creates the pipeline, and waits for its copy.
    pub async fn start(&self, from: &str, args: &[&str]) {
        self.create(from, args).succeeds().await;
        self.pipeline().wait().succeeds().await;
    }

    /// Does something while capture is paused.
    pub async fn unseen<T>(&self, action: impl Future<Output = T>) {
        self.pipeline().command("pause", &[]).succeeds().await;
        action.await;
        // It fails if capture then stops, which is for the caller to find.
        self.pipeline().command("resume", &[]).run().await;
    }

    pub async fn sql_unseen(&self, script: &str) {
        self.unseen(self.sql(script)).await;
    }

    pub async fn assert_mirrored(&self) {
        self.pipeline().wait().succeeds().await;
        let source = self.server.database(&self.name);
        source.assert_mirrored_in(self.server.database(&self.target)).await;
    }
}
