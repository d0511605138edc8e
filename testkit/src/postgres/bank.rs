//! pgbench's bank. Each transaction adds one amount to an account, a teller and the branch, and
//! writes it in the history, so the four sums are equal unless a transaction is torn or repeated.

use tokio_postgres::{Client, Error};

use crate::{Cli, Postgres};

/// What one snapshot of the bank's tables holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bank {
    pub accounts: i64,
    /// The rows of the history.
    pub transactions: i64,
    /// Of the accounts, the tellers, the branches and the history.
    pub sums: [i64; 4],
}

impl Bank {
    /// How many accounts it always has.
    pub const ACCOUNTS: i64 = 100_000;

    /// Creates its tables in a database.
    pub async fn create(server: &Postgres, database: &str) {
        server
            .pgbench(database, ["--initialize", "--quiet", "--init-steps=dtGvp"])
            .succeeds()
            .await;
        // The history has no key, and is published only if its rows can be told apart.
        server.psql(database, "ALTER TABLE pgbench_history REPLICA IDENTITY FULL").await;
    }

    /// The command that runs so many transactions a second, until it or the server is killed.
    pub fn load(server: &Postgres, database: &str, per_second: u32) -> Cli {
        let rate = format!("--rate={per_second}");
        // Without --no-vacuum, pgbench starts by emptying the history.
        server.pgbench(database, ["--no-vacuum", "--client=2", "--time=3600", &rate])
    }

    /// Reads it in one snapshot.
    pub async fn read(client: &Client) -> Result<Self, Error> {
        let query = "
            SELECT accounts, transactions, a, t, b, h FROM
            (SELECT count(*), coalesce(sum(abalance), 0) FROM pgbench_accounts) a (accounts, a),
            (SELECT coalesce(sum(tbalance), 0) FROM pgbench_tellers) t (t),
            (SELECT coalesce(sum(bbalance), 0) FROM pgbench_branches) b (b),
            (SELECT count(*), coalesce(sum(delta), 0) FROM pgbench_history) h (transactions, h)";
        let row = client.query_one(query, &[]).await?;
        let sums = [2, 3, 4, 5].map(|column| row.get(column));
        Ok(Self { accounts: row.get(0), transactions: row.get(1), sums })
    }

    /// Whether the source could ever have looked like this.
    pub fn is_balanced(&self) -> bool {
        self.accounts == Self::ACCOUNTS && self.sums.iter().all(|&sum| sum == self.sums[0])
    }
}
