//! Makes a read see what it must, and finds out where in the binlog a snapshot is.
//!
//! A transaction is sent to replicas before it is visible, so the stream may be ahead of any snapshot.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::keyless::{Low, Marks};
use super::worker::Seen;
use crate::mysql::binlog::Xid;
use crate::mysql::source::log::XaId;
use crate::mysql::source::position::Place;
use crate::mysql::source::server::{self, Server};
use crate::mysql::{Connection, Failure, sql};
use crate::{Error, Table};

const BEGIN: &str = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; \
    START TRANSACTION WITH CONSISTENT SNAPSHOT";
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const MAX_WAIT: Duration = Duration::from_secs(2);
const ACCESS_DENIED: [u16; 2] = [1044, 1142];

/// Waits until any later read sees all that is `seen`. Returns false if the server cannot tell, as
/// MySQL with no GTIDs: then only a locking read is sure to.
pub(in crate::mysql::source) async fn catch_up(
    server: &Server,
    connection: &mut Connection,
    seen: &Seen,
) -> Result<bool, Failure> {
    let began = Instant::now();
    loop {
        let is_visible = match &seen.gtids {
            _ if server.is_mariadb() => {
                committed(connection).await? >= seen.place
                    && (seen.xa_commits.is_empty() || {
                        let prepared = prepared(connection).await?;
                        !seen.xa_commits.iter().any(|id| prepared.contains(id))
                    })
            }
            Some(gtids) if server.has_gtids => server::executed(connection).await?.includes(gtids),
            _ => return Ok(false),
        };
        if is_visible {
            return Ok(true);
        }
        if began.elapsed() > MAX_WAIT {
            let cause = "a transaction is in the binlog and not yet visible, as when it waits for a replica";
            return Err(Error::transient(cause).into());
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Leaves the connection with a snapshot of the table, which DDL then waits for. With `locks`, writers
/// wait for the moment that it takes, so that no change falls between the marks.
pub(super) async fn take(
    server: &Server,
    connection: &mut Connection,
    (table, seen): (&Table, &Seen),
    locks: bool,
) -> Result<Marks, Failure> {
    let name = sql::qualified(table.name());
    if !has_snapshots(connection, table).await? {
        // Any SELECT of such a table keeps its writers out.
        lock(connection, table).await?;
        return Ok(exact(server::end(connection).await?));
    }
    let begin = format!("{BEGIN}; SELECT 1 FROM {name} LIMIT 0");
    let is_visible = catch_up(server, connection, seen).await?;
    if locks {
        let mut other = server.connect().await?;
        lock(&mut other, table).await?;
        connection.execute(&begin).await?;
        let end = server::end(&mut other).await?;
        other.execute("UNLOCK TABLES").await?;
        return Ok(exact(end));
    }
    if server.is_mariadb() {
        let from = server::end(connection).await?;
        let prepared = Some((from, prepared(connection).await?));
        connection.execute(&begin).await?;
        let place = committed(connection).await?;
        return Ok(Marks { prepared, end: server::end(connection).await?, ..exact(place) });
    }
    let low = if is_visible {
        Low::Gtids(server::executed(connection).await?)
    } else {
        let end = server::end(connection).await?;
        // It waits for the writer of each row, and keeps no lock, since no row matches.
        let wait = format!("SELECT 1 FROM {name} USE INDEX () WHERE RAND() < 0 LOCK IN SHARE MODE");
        connection.execute(&wait).await?;
        Low::Before(end)
    };
    connection.execute(&begin).await?;
    Ok(Marks { low, ..exact(server::end(connection).await?) })
}

fn exact(place: Place) -> Marks {
    Marks { low: Low::Before(place.clone()), high: place.clone(), prepared: None, end: place }
}

async fn lock(connection: &mut Connection, table: &Table) -> Result<(), Failure> {
    match connection.execute(&format!("LOCK TABLES {} READ", sql::qualified(table.name()))).await {
        Err(failure) if failure.code().is_some_and(|code| ACCESS_DENIED.contains(&code)) => {
            Err(Error::stop(format!(
                "it has no key, and is never quiet or has no snapshots; give it a primary key, or let \
                 the user lock it with GRANT LOCK TABLES ON {}.*",
                sql::name(&table.name().namespace)
            ))
            .into())
        }
        outcome => outcome.map(drop),
    }
}

async fn has_snapshots(connection: &mut Connection, table: &Table) -> Result<bool, Failure> {
    let find = format!(
        "SELECT 1 FROM information_schema.tables WHERE table_schema = {} AND table_name = {}
         AND LOWER(engine) NOT IN ('innodb', 'rocksdb')",
        sql::literal(&table.name().namespace),
        sql::literal(&table.name().name)
    );
    Ok(connection.query(&find).await?.is_empty())
}

/// MariaDB alone: the place of the open snapshot, or with none that of the last visible commit.
async fn committed(connection: &mut Connection) -> Result<Place, Failure> {
    match &connection.query("SHOW SESSION STATUS LIKE 'binlog\\_snapshot\\_%'").await?[..] {
        [file, offset] => Ok(Place::new(&file.text(1), offset.parse(1)?)),
        _ => Err(Error::stop("the server does not tell binlog_snapshot_position").into()),
    }
}

async fn prepared(connection: &mut Connection) -> Result<HashSet<XaId>, Failure> {
    let mut ids = HashSet::new();
    for row in connection.query("XA RECOVER").await? {
        let both = row.get(3).unwrap_or_default();
        let (global, branch) = both.split_at(both.len().min(row.parse(1)?));
        let xid = Xid { format: row.parse(0)?, global: global.into(), branch: branch.into() };
        ids.insert(XaId::from(&xid));
    }
    Ok(ids)
}
