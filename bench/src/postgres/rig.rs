//! A source, a target and one node, and the table that they move.

use std::time::Duration;

use anyhow::{Result, bail};
use forebay_testkit::{Cluster, Postgres, differences};

use crate::Args;

/// The source's database. Each pipeline and subscription has one of its own name in the target.
pub const SOURCE: &str = "source";
/// It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(600);

pub const ORDERS: &str = "
    CREATE TABLE orders (id bigint PRIMARY KEY, customer int NOT NULL, amount numeric(12,2),
                         placed timestamptz, status text, note text);";
/// The columns of the order with the id `n`. PostgreSQL stores about 230 bytes.
pub const ORDER: &str = "
    n, n * 7919 % 100000, n % 100000 / 100.0, clock_timestamp(),
    (ARRAY['open', 'paid', 'shipped'])[1 + n % 3], encode(sha512(int8send(n)), 'hex') || md5(n::text)";

pub struct Rig {
    pub source: Postgres,
    pub target: Postgres,
    pub cluster: Cluster,
}

impl Rig {
    pub async fn start(args: &Args) -> Self {
        let server = || {
            let settings = [
                ("fsync", "on"),
                ("shared_buffers", "512MB"),
                // No checkpoint or vacuum may fall into one system's run and not another's.
                ("max_wal_size", "16GB"),
                ("checkpoint_timeout", "1h"),
                ("autovacuum", "off"),
                // Otherwise a subscription may take five seconds to start.
                ("wal_retrieve_retry_interval", "100ms"),
            ];
            let set = |builder: forebay_testkit::PostgresBuilder, (name, value)| {
                builder.setting(name, value)
            };
            settings.into_iter().fold(Postgres::builder().quiet(), set).start()
        };
        let cluster = Cluster::builder(&args.binary, 1).quiet().start();
        let (source, target, cluster) = tokio::join!(server(), server(), cluster);
        source.create_database(SOURCE).await;
        Self { source, target, cluster }
    }

    pub async fn on_source(&self, script: &str) {
        self.source.psql_command(SOURCE).stdin(script).deadline(PATIENCE).succeeds().await;
    }

    pub async fn forebay<const N: usize>(&self, args: [&str; N]) {
        self.cluster.cli(args).deadline(PATIENCE).succeeds().await;
    }

    /// Returns once the pipeline has copied all that there is.
    pub async fn create_pipeline(&self, name: &str) {
        let (from, to) = (self.source.url(SOURCE), self.target.create_database(name).await);
        self.forebay(["pipeline", "create", name, "--from", &from, "--to", &to]).await;
        self.wait(name).await;
    }

    pub async fn wait(&self, pipeline: &str) {
        self.forebay(["pipeline", "wait", pipeline, "--timeout", "590s"]).await;
    }

    /// Creates a slot for a peer, which reads the publication `peers`.
    pub async fn create_slot(&self, name: &str) {
        self.on_source(&format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"))
            .await;
    }

    /// Prepares built-in replication of the orders, from now on, and leaves it off.
    pub async fn create_subscription(&self, name: &str) {
        self.create_slot(name).await;
        self.target.create_database(name).await;
        let subscribe = format!(
            "{ORDERS} CREATE SUBSCRIPTION {name} CONNECTION '{}' PUBLICATION peers
             WITH (create_slot = false, copy_data = false, enabled = false)",
            self.source.url(SOURCE)
        );
        self.target.psql(name, &subscribe).await;
    }

    pub async fn alter_subscription(&self, name: &str, change: &str) {
        self.target.psql(name, &format!("ALTER SUBSCRIPTION {name} {change}")).await;
    }

    /// Fails unless a database of the target equals the source.
    pub async fn check(&self, database: &str) -> Result<()> {
        match differences(&self.source.url(SOURCE), &self.target.url(database)).await?.first() {
            Some(difference) => bail!("{database} is no mirror: {difference}"),
            None => Ok(()),
        }
    }

    /// Writes out what earlier work left, so that the next does not pay for it.
    pub async fn settle(&self) {
        self.on_source("CHECKPOINT").await;
        self.target.psql("postgres", "CHECKPOINT").await;
    }
}
