//! A bank that a pipeline mirrors.

use forebay_testkit::{Bank, Pipeline, Postgres, Running, assert_mirrored, until};

pub const FOREBAY: &str = env!("CARGO_BIN_EXE_forebay");
/// The name of a test's only pipeline, and of its database on each server.
pub const SHOP: &str = "shop";
pub const SOURCE: &str = Pipeline::SOURCE;
/// What a sink with no name is called.
pub const SINK: &str = "postgres";
const TRANSACTIONS_PER_SECOND: u32 = 150;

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
        let arrived = async || transactions(&self.target).await >= goal;
        until("a new transaction to reach the target", arrived).await;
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
        let ended = async || number(&self.source, sessions).await == 0;
        until("pgbench's sessions to end", ended).await;
    }
}

pub async fn transactions(server: &Postgres) -> i64 {
    number(server, "SELECT count(*) FROM pgbench_history").await
}

/// The one bigint that a query of [`SHOP`] gives.
pub async fn number(server: &Postgres, query: &str) -> i64 {
    server.client(SHOP).await.query_one(query, &[]).await.unwrap().get(0)
}
