//! A source database, a target, and a pipeline between them.

use std::sync::Arc;

use forebay_testkit::{Cli, Cluster, Pipeline, Postgres, assert_mirrored, until};

pub const PIPELINE: &str = "shop";

pub struct Stage {
    pub server: Arc<Postgres>,
    pub cluster: Cluster,
    /// The name of the source database, and of a role that owns it and may replicate.
    pub name: String,
    pub target: String,
}

impl Stage {
    /// No two tests may give the same name.
    pub async fn new(name: &str) -> Self {
        Self::on(Postgres::shared().await, name).await
    }

    /// For a test that stops its server, or holds a transaction that others' slots would wait for.
    pub async fn alone(name: &str) -> Self {
        Self::on(Arc::new(Postgres::new().await), name).await
    }

    pub async fn on(server: Arc<Postgres>, name: &str) -> Self {
        let target = format!("{name}_target");
        let script = format!(
            "CREATE ROLE {name} LOGIN REPLICATION; CREATE DATABASE {name} OWNER {name};
             CREATE DATABASE {target};"
        );
        let cluster = Cluster::start(env!("CARGO_BIN_EXE_forebay"), 1);
        let (cluster, _) = tokio::join!(cluster, server.psql("postgres", &script));
        Self { server, cluster, name: name.to_owned(), target }
    }

    /// A superuser's, with which the pipeline has its event trigger.
    pub fn superuser_url(&self) -> String {
        self.server.url(&self.name)
    }

    pub fn owner_url(&self) -> String {
        self.server.url_as(&self.name, &self.name)
    }

    /// Runs a script in the source as its owner.
    pub async fn sql(&self, script: &str) -> String {
        self.admin(&format!("SET ROLE {};\n{script}", self.name)).await
    }

    pub async fn admin(&self, script: &str) -> String {
        self.server.psql(&self.name, script).await
    }

    pub async fn in_target(&self, script: &str) -> String {
        self.server.psql(&self.target, script).await
    }

    /// Waits until a query of the source gives true.
    pub async fn until(&self, query: &str) {
        let client = self.server.client(&self.name).await;
        until(query, async || {
            client.query_one(query, &[]).await.unwrap().get::<_, Option<bool>>(0) == Some(true)
        })
        .await;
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

    /// Runs a script as the owner while capture is paused.
    pub async fn sql_unseen(&self, script: &str) {
        self.pipeline().command("pause", &[]).succeeds().await;
        self.sql(script).await;
        self.pipeline().command("resume", &[]).succeeds().await;
    }

    pub async fn assert_mirrored(&self) {
        self.pipeline().wait().succeeds().await;
        assert_mirrored(&self.superuser_url(), &self.server.url(&self.target)).await;
    }

    /// The names of the published tables, in order, one a line.
    pub async fn published(&self) -> String {
        self.admin("SELECT tablename FROM pg_publication_tables ORDER BY 1").await
    }
}
