//! Waits out the transactions that are writing a table when its copy begins.
//!
//! Their changes may be in neither the copy nor the stream: they may be older than the table's place
//! in the publication, or be in the stream already and not yet visible to a snapshot. A repair waits
//! for the latter reason alone.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_postgres::Client;

use super::Oid;
use crate::postgres::sql;
use crate::{Error, Result, Table};

const LONG_WAIT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A transaction keeps its locks until it is visible. One with no id has written nothing yet.
const WRITERS: &str = "
    WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
    SELECT l.relation, x.transactionid::text, l.pid
    FROM locks l JOIN locks x USING (virtualtransaction)
    WHERE l.locktype = 'relation' AND x.locktype = 'transactionid' AND x.mode = 'ExclusiveLock'
        AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND l.mode NOT IN ('AccessShareLock', 'RowShareLock', 'ShareUpdateExclusiveLock')";

#[derive(Debug)]
pub(crate) struct Barrier {
    /// Comes back in [`Passed`].
    pub ticket: u64,
    pub subject: String,
    pub leaves: Vec<Oid>,
}

#[derive(Debug)]
pub(crate) struct Passed {
    pub table: Oid,
    pub ticket: u64,
    pub estimated_rows: u64,
}

#[derive(Default)]
pub(super) struct Barriers(HashMap<Oid, Waiting>);

struct Waiting {
    barrier: Barrier,
    since: Instant,
    /// Transaction ids, each with its process unless it is prepared. `None` before the first look.
    writers: Option<HashMap<String, Option<i32>>>,
}

impl Barriers {
    pub fn add(&mut self, table: Oid, barrier: Barrier) {
        self.0.insert(table, Waiting { barrier, since: Instant::now(), writers: None });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes out those whose writers have all ended.
    pub async fn take_passed(&mut self, client: &Client) -> Result<Vec<Passed>> {
        let mut by_leaf: HashMap<Oid, Vec<(String, Option<i32>)>> = HashMap::new();
        for row in client.query(WRITERS, &[]).await? {
            by_leaf.entry(row.try_get(0)?).or_default().push((row.try_get(1)?, row.try_get(2)?));
        }
        let passed = self.0.extract_if(|_, waiting| {
            let now = waiting.barrier.leaves.iter().filter_map(|leaf| by_leaf.get(leaf)).flatten();
            let writers = waiting.writers.get_or_insert_with(|| now.clone().cloned().collect());
            let running: HashSet<_> = now.map(|(xid, _)| xid).collect();
            writers.retain(|xid, _| running.contains(xid));
            writers.is_empty()
        });
        let passed: Vec<_> = passed.map(|(table, waiting)| (table, waiting.barrier)).collect();
        if passed.is_empty() {
            return Ok(Vec::new());
        }
        let leaves: Vec<Oid> = passed.iter().flat_map(|(_, it)| &it.leaves).copied().collect();
        let count = "SELECT oid, greatest(reltuples, 0)::int8 FROM pg_class WHERE oid = ANY ($1)";
        let mut rows = HashMap::<Oid, u64>::new();
        for row in client.query(count, &[&leaves]).await? {
            rows.insert(row.try_get(0)?, row.try_get::<_, i64>(1)?.unsigned_abs());
        }
        let pass = |(table, barrier): (Oid, Barrier)| Passed {
            table,
            ticket: barrier.ticket,
            estimated_rows: barrier.leaves.iter().filter_map(|leaf| rows.get(leaf)).sum(),
        };
        Ok(passed.into_iter().map(pass).collect())
    }

    pub fn warning(&self) -> Option<String> {
        let longest = self.0.values().min_by_key(|waiting| waiting.since)?;
        let (xid, process) = longest.writers.as_ref()?.iter().min()?;
        let whose = process.map_or("prepared".to_owned(), |pid| format!("process {pid}"));
        (longest.since.elapsed() >= LONG_WAIT).then(|| {
            format!(
                "the copy of {} waits for transaction {xid} ({whose}) to end, since it was writing \
                 the table when the copy began",
                longest.barrier.subject
            )
        })
    }
}

/// Where a commit may wait for a standby, waits out the transactions that are now writing the table.
/// Only a privileged role could tell those that have committed from those that are still at work.
pub(crate) async fn wait_for_hidden_commits(
    client: &Client,
    table: &Table,
    patience: Duration,
) -> Result<()> {
    let query = format!(
        "SELECT xid FROM ({WRITERS}) writers (relation, xid, pid)
        WHERE current_setting('synchronous_standby_names') <> ''
            AND to_regclass($1::text)::oid IN (relation, pg_partition_root(relation)::oid)"
    );
    let (name, began) = (sql::qualified(table.name()), Instant::now());
    let mut awaited = None::<Vec<String>>;
    loop {
        let rows = client.query(&query, &[&name]).await?;
        let running = rows.iter().map(|row| row.try_get(0)).collect::<Result<Vec<String>, _>>()?;
        let awaited = awaited.get_or_insert_with(|| running.clone());
        awaited.retain(|xid| running.contains(xid));
        let Some(xid) = awaited.first() else { return Ok(()) };
        if began.elapsed() >= patience {
            return Err(Error::transient(format!(
                "transaction {xid} has written {} and is not yet visible, as when it waits for a \
                 synchronous standby",
                table.subject()
            )));
        }
        sleep(POLL_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use forebay_testkit::{DEADLINE, Postgres, until};

    use super::*;
    use crate::v1::{TableName, TableSchema};

    #[tokio::test]
    async fn a_commit_that_waits_for_a_standby_holds_up_its_table_alone() {
        let server = Postgres::builder().setting("synchronous_standby_names", "absent");
        let server = server.setting("synchronous_commit", "local").start().await;
        let (writer, reader) = (server.client("postgres").await, server.client("postgres").await);
        let create = "CREATE TABLE a (id int) PARTITION BY LIST (id);
            CREATE TABLE leaf PARTITION OF a DEFAULT; CREATE TABLE b (id int)";
        writer.batch_execute(create).await.unwrap();
        let [a, b] = ["a", "b"].map(|name| {
            let table = Some(TableName { namespace: "public".into(), name: name.into() });
            Table::new(TableSchema { table, ..TableSchema::default() }).unwrap()
        });

        let write =
            writer.batch_execute("SET synchronous_commit = on; INSERT INTO leaf VALUES (1)");
        let look = async {
            let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
            let (find, release) =
                (format!("SELECT {waiting}"), format!("SELECT pg_cancel_backend(pid) {waiting}"));
            until("the commit", async || reader.execute(&find, &[]).await.unwrap() == 1).await;
            let error = wait_for_hidden_commits(&reader, &a, Duration::ZERO).await.unwrap_err();
            assert!(error.to_string().contains("public.a and is not yet visible"), "{error}");
            wait_for_hidden_commits(&reader, &b, Duration::ZERO).await.unwrap();

            reader.batch_execute(&release).await.unwrap();
            wait_for_hidden_commits(&reader, &a, DEADLINE).await.unwrap();
            assert_eq!(reader.execute("SELECT FROM a", &[]).await.unwrap(), 1);
        };
        tokio::join!(write, look).0.unwrap();
    }
}
