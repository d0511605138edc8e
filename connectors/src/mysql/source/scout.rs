//! A connection that looks at the server now and then. It reports the position and the lag, which
//! pushback does not hold up, and fails the run when the server is no longer the primary.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::timeout;

use super::position::{Place, Position};
use super::server::{self, Server};
use crate::clock::now_us;
use crate::mysql::sink::capture_lock;
use crate::mysql::{Connection, TextRow, sql};
use crate::source::{Reporter, stopping};
use crate::v1::TableName;
use crate::{Error, Result, Table};

const INTERVAL: Duration = Duration::from_millis(500);
const MAX_SILENCE: Duration = Duration::from_secs(30);
const MAX_UNREPORTED: usize = 16;

/// What the session and the scout share.
#[derive(Default)]
pub(super) struct Board {
    pub notes: Mutex<Notes>,
    /// Has the scout look now.
    pub wake: Notify,
}

#[derive(Default)]
pub(super) struct Notes {
    /// Some positions that were committed, with their marks.
    committed: VecDeque<(u64, Position)>,
    /// The commit time of the transaction at hand, if any is waiting.
    pub working_on: Option<i64>,
    /// The number of the latest request for the binlog's end.
    pub ends_asked: u64,
    pub wants_sizes: bool,
    /// The tables whose reads must give way to DDL.
    pub read_whole: Vec<Arc<Table>>,
}

impl Notes {
    pub fn committed(&mut self, mark: u64, position: &Position) {
        if self.committed.len() >= MAX_UNREPORTED {
            self.committed.pop_back();
        }
        self.committed.push_back((mark, position.clone()));
    }
}

pub(super) enum Finding {
    /// The binlog's end, as of after the request with this number.
    End(u64, Place),
    Sizes(HashMap<TableName, u64>),
    /// A statement waits for a lock on it.
    InTheWay(Arc<Table>),
}

pub(super) struct Scout {
    pub server: Server,
    pub connection: Connection,
    pub board: Arc<Board>,
    pub durable: watch::Receiver<u64>,
    pub reporter: Reporter,
    pub position: Position,
}

impl Scout {
    pub async fn run(mut self, findings: mpsc::Sender<Finding>) -> Result<Infallible> {
        let mut ends_told = 0;
        loop {
            let silent = |_| Error::transient(format!("the server was silent for {MAX_SILENCE:?}"));
            for finding in
                timeout(MAX_SILENCE, self.look(&mut ends_told)).await.map_err(silent)??
            {
                findings.send(finding).await.map_err(|_| stopping())?;
            }
            _ = timeout(INTERVAL, self.board.wake.notified()).await;
        }
    }

    async fn look(&mut self, ends_told: &mut u64) -> Result<Vec<Finding>> {
        let (asked, wants_sizes, read_whole) = {
            let notes = &mut *self.board.notes.lock();
            (notes.ends_asked, std::mem::take(&mut notes.wants_sizes), notes.read_whole.clone())
        };
        // An earlier run's connection may have held the lock at the last look.
        let lock = sql::literal(&capture_lock(&self.server.config.settings.pipeline_id));
        let look = format!(
            "SELECT @@GLOBAL.read_only NOT IN ('0', 'OFF'),
             IF(IS_USED_LOCK({lock}) IS NULL, GET_LOCK({lock}, 0), 0)"
        );
        let is_read_only = self.connection.query_row(&look).await?.text(0) != "0";
        if is_read_only && self.server.config.database.hosts.len() > 1 {
            return Err(Error::transient(format!("{} is no longer the primary", self.server.host)));
        }
        let end = server::end(&mut self.connection).await?;
        // The dump may wait on in silence, and every catch-up would seem met. The next run says why.
        if end < self.position.place {
            return Err(Error::transient(format!("the binlog has gone back to {end}")));
        }
        self.report(&end).await?;

        let mut findings = Vec::new();
        if std::mem::replace(ends_told, asked) < asked {
            findings.push(Finding::End(asked, end));
        }
        if wants_sizes {
            // They are only for the progress.
            findings.extend(self.sizes().await.ok().map(Finding::Sizes));
        }
        if !read_whole.is_empty() {
            let waiting = "SELECT info FROM information_schema.processlist
                WHERE state = 'Waiting for table metadata lock'";
            let statements = self.connection.query(waiting).await?;
            let is_named = |table: &Arc<Table>| {
                let name = table.name().name.to_lowercase();
                let texts = statements.iter().map(|row| row.text(0).to_lowercase());
                texts.filter(|text| !text.starts_with("lock tables")).any(|it| it.contains(&name))
            };
            findings.extend(read_whole.into_iter().filter(is_named).map(Finding::InTheWay));
        }
        Ok(findings)
    }

    async fn report(&mut self, end: &Place) -> Result<()> {
        let working_on = {
            let (notes, durable) = (&mut *self.board.notes.lock(), *self.durable.borrow());
            let count = notes.committed.partition_point(|(mark, _)| *mark <= durable);
            if let Some((_, position)) = notes.committed.drain(..count).next_back() {
                self.position = position;
            }
            notes.working_on
        };
        let place = &self.position.place;
        let bytes = if !place.is_known() {
            0
        } else if end.file == place.file {
            end.offset.saturating_sub(place.offset)
        } else {
            let files = server::files(&mut self.connection).await?;
            let later = files.iter().filter(|end| *end >= place).map(|end| end.offset);
            later.fold(0, u64::saturating_add).saturating_sub(place.offset)
        };
        let behind_us = working_on.map_or(0, |time| now_us().saturating_sub(time));
        let lag = Duration::from_micros(behind_us.try_into().unwrap_or(0));
        self.reporter.position(self.position.to_string(), lag, bytes);
        Ok(())
    }

    async fn sizes(&mut self) -> Result<HashMap<TableName, u64>> {
        let databases = match &self.server.config.database.name {
            Some(name) => format!("= {}", sql::literal(name)),
            None => "NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys')".into(),
        };
        // With very many tables it could take so long that the server is thought to be gone.
        let select = match self.server.is_mariadb() {
            true => "SET STATEMENT max_statement_time = 10 FOR SELECT",
            false => "SELECT /*+ MAX_EXECUTION_TIME(10000) */",
        };
        let query = format!(
            "{select} table_schema, table_name, table_rows
             FROM information_schema.tables WHERE table_schema {databases}"
        );
        let rows = self.connection.query(&query).await?;
        let size = |row: &TextRow| {
            Some((TableName { namespace: row.text(0), name: row.text(1) }, row.parse(2).ok()?))
        };
        Ok(rows.iter().filter_map(size).collect())
    }
}
