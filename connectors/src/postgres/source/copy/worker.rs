//! One connection that reads for the copy.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, SimpleQueryMessage};
use tokio_util::sync::CancellationToken;

use super::select::{self, Part};
use crate::postgres::connect::Connection;
use crate::postgres::source::Config;
use crate::postgres::source::marker::{Marker, Markers};
use crate::postgres::source::schema::Version;
use crate::postgres::source::snapshot::{Snapshot, Xid};
use crate::source::window::Visibility;
use crate::source::{CopyGate, stopping};
use crate::v1::{Row, Value};
use crate::{Error, Result};

const VISIBILITY_INTERVAL: Duration = Duration::from_millis(20);
/// A snapshot holds back vacuum, so a read of a whole table does not sit out a sink's outage.
const MAX_STALL: Duration = Duration::from_secs(120);

pub(crate) struct Job {
    /// Its [`Marker::Read`].
    pub read: u64,
    pub version: Arc<Version>,
    pub part: Part,
    /// Transactions that the stream already has. A commit is logged before it becomes visible.
    pub must_see: Vec<Xid>,
    pub cancelled: CancellationToken,
}

/// A worker that is free, and how much it may read. Dropping it sends the worker to rest.
pub(crate) struct Offer {
    pub max_rows: u64,
    pub max_bytes: u64,
    pub job: oneshot::Sender<Job>,
}

pub(crate) enum Event {
    Free(Offer),
    /// Of the read with this number.
    Read(u64, Outcome),
}

pub(crate) enum Outcome {
    Snapshot(Snapshot),
    /// Some rows of a whole table. More follow once the sender is dropped.
    Rows(Vec<Row>, oneshot::Sender<()>),
    /// The marker has committed. `is_cut` says that more rows came than there was room for.
    Done {
        rows: Vec<Row>,
        bytes: u64,
        is_cut: bool,
    },
    /// A `Stop` is not expected to pass by itself. `None` if the table is no longer as described.
    Failed(Option<Error>),
}

/// As in [`Outcome::Failed`].
struct Failure(Option<Error>);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(Some(error))
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        const GONE: [SqlState; 2] = [SqlState::UNDEFINED_TABLE, SqlState::INVALID_SCHEMA_NAME];
        Self(error.code().is_none_or(|code| !GONE.contains(code)).then(|| error.into()))
    }
}

pub(crate) struct Worker {
    pub config: Arc<Config>,
    pub gate: CopyGate,
    pub markers: Markers,
    pub events: mpsc::Sender<Event>,
}

impl Worker {
    /// A failed read is tried again later, so that one table cannot hold up the capture of the others.
    pub async fn run(self, mut has_work: watch::Receiver<bool>) -> Result<Infallible> {
        let mut connection = None;
        loop {
            has_work.wait_for(|has_work| *has_work).await.map_err(|_| stopping())?;
            let max_bytes = self.gate.room().await?;
            let max_rows = self.gate.max_chunk_rows().div_ceil(self.config.copy_connections as u64);
            let (job, given) = oneshot::channel();
            self.send(Event::Free(Offer { max_rows, max_bytes, job })).await?;
            let Ok(job) = given.await else {
                connection = None;
                continue;
            };
            let read = self.read(&mut connection, &job, (max_rows, max_bytes));
            match job.cancelled.run_until_cancelled(read).await {
                Some(Ok((rows, bytes, is_cut))) => {
                    let count = rows.len() as u64;
                    self.send(Event::Read(job.read, Outcome::Done { rows, bytes, is_cut })).await?;
                    self.gate.pace(count, bytes).await;
                }
                Some(Err(Failure(error))) => {
                    connection = None;
                    self.send(Event::Read(job.read, Outcome::Failed(error))).await?;
                }
                None => connection = None,
            }
        }
    }

    async fn read(
        &self,
        connection: &mut Option<Connection>,
        job: &Job,
        (max_rows, mut max_bytes): (u64, u64),
    ) -> Result<(Vec<Row>, u64, bool), Failure> {
        let client = match connection {
            Some(connection) => connection,
            None => connection.insert(self.config.connect().await?),
        };
        let snapshot = begin(client, job).await?;
        self.send(Event::Read(job.read, Outcome::Snapshot(snapshot))).await?;

        let statement = select::copy_statement(&job.version, &job.part).ok_or(Failure(None))?;
        let mut lines = pin!(client.copy_out(&statement).await?);
        let (mut rows, mut bytes, mut is_cut) = (Vec::new(), 0, false);
        while let Some(line) = lines.try_next().await? {
            if job.part != Part::Whole && bytes >= 2 * max_bytes {
                is_cut = true;
                continue;
            }
            let row = select::parse_row(&job.version, &line).ok_or(Failure(None))?;
            bytes += (line.len() + row.values.len() * size_of::<Value>()) as u64;
            rows.push(row);
            if job.part == Part::Whole && (bytes >= max_bytes || rows.len() as u64 >= max_rows) {
                let (count, (taken, is_taken)) = (rows.len() as u64, oneshot::channel());
                self.send(Event::Read(job.read, Outcome::Rows(std::mem::take(&mut rows), taken)))
                    .await?;
                self.gate.pace(count, std::mem::take(&mut bytes)).await;
                let room = timeout(MAX_STALL, async {
                    _ = is_taken.await;
                    self.gate.room().await
                });
                max_bytes =
                    room.await.map_err(|_| Error::transient("the buffer has no room"))??;
            }
        }
        let marker = self.markers.emit_sql(Marker::Read(job.read));
        client.batch_execute(&format!("{marker}; COMMIT")).await?;
        Ok((rows, bytes, is_cut))
    }

    async fn send(&self, event: Event) -> Result<()> {
        self.events.send(event).await.map_err(|_| stopping())
    }
}

/// The lock is the one that any SELECT takes. It comes before the snapshot, because a table that was
/// rewritten or truncated after a snapshot looks empty to it.
async fn begin(client: &Client, job: &Job) -> Result<Snapshot, Failure> {
    let begin = format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL lock_timeout = '500ms';
         LOCK TABLE {} IN ACCESS SHARE MODE; SELECT pg_current_snapshot(), {}",
        select::relation(&job.version),
        select::is_unchanged(&job.version)
    );
    loop {
        let answers = client.simple_query(&begin).await?;
        let snapshot = answers.iter().find_map(|answer| match answer {
            SimpleQueryMessage::Row(row) if row.get(1) == Some("t") => row.get(0),
            _ => None,
        });
        let snapshot: Snapshot = snapshot.ok_or(Failure(None))?.parse()?;
        if job.must_see.iter().all(|&xid| snapshot.sees(xid)) {
            return Ok(snapshot);
        }
        client.batch_execute("ROLLBACK").await?;
        sleep(VISIBILITY_INTERVAL).await;
    }
}
