//! One connection that reads for the copy.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::keyed::Chunk;
use super::keyless::Marks;
use super::{select, snapshot};
use crate::mysql::binlog::GtidSet;
use crate::mysql::source::log::XaId;
use crate::mysql::source::position::Place;
use crate::mysql::source::server::{self, Server};
use crate::mysql::values::RowReader;
use crate::mysql::{Charsets, Connection, Failure, TextRow};
use crate::source::{CopyGate, stopping};
use crate::v1::{Row, Value};
use crate::{Error, Result, Table};

/// A snapshot keeps DDL out and old rows in, so a read of a whole table sits out neither a sink's
/// outage nor a long lag.
const MAX_STALL: Duration = Duration::from_secs(120);
const MAX_LAG: Duration = Duration::from_secs(10);
/// No such database, column or table, or it was rebuilt.
const ALTERED: [u16; 4] = [1049, 1054, 1146, 1412];

pub(in crate::mysql::source) struct Job {
    pub read: u64,
    pub table: Arc<Table>,
    pub part: Part,
    pub seen: Seen,
    pub cancelled: CancellationToken,
}

pub(in crate::mysql::source) enum Part {
    /// At most `limit` rows, in the order of the key.
    After {
        cursor: Option<Row>,
        limit: u64,
    },
    Whole {
        locks: bool,
    },
}

/// What the stream already has, and a read must see.
#[derive(Clone, Default)]
pub(in crate::mysql::source) struct Seen {
    pub gtids: Option<GtidSet>,
    pub place: Place,
    /// The latest of them.
    pub xa_commits: Vec<XaId>,
}

/// A worker that is free, and how much it may read. Dropping it sends the worker to rest.
pub(in crate::mysql::source) struct Offer {
    pub max_rows: u64,
    pub max_bytes: u64,
    pub job: oneshot::Sender<Job>,
}

pub(in crate::mysql::source) enum Event {
    Free(Offer),
    /// Of the read with this number.
    Read(u64, Outcome),
}

pub(in crate::mysql::source) enum Outcome {
    Chunk(Chunk),
    /// Of a whole table's snapshot. Rows follow once the sender is dropped.
    Marks(Box<Marks>, oneshot::Sender<()>),
    /// More follow once the sender is dropped. With none, these are the last.
    Rows(Vec<Row>, Option<oneshot::Sender<()>>),
    /// A `Stop` is not expected to pass by itself. With the binlog's end, if the table is no longer as
    /// it was described.
    Failed(Error, Option<Place>),
}

pub(in crate::mysql::source) struct Worker {
    pub server: Server,
    pub charsets: Charsets,
    pub gate: CopyGate,
    pub events: mpsc::Sender<Event>,
}

/// The most rows and bytes to hold at once.
type Room = (u64, u64);

impl Worker {
    /// A failed read is tried again later, so that one table cannot hold up the capture of the others.
    pub async fn run(self, mut has_work: watch::Receiver<bool>) -> Result<Infallible> {
        let mut idle = None;
        loop {
            has_work.wait_for(|has_work| *has_work).await.map_err(|_| stopping())?;
            let max_bytes = self.gate.room().await?;
            let workers = self.server.config.copy_connections as u64;
            let max_rows = self.gate.max_chunk_rows().div_ceil(workers);
            let (job, given) = oneshot::channel();
            self.send(Event::Free(Offer { max_rows, max_bytes, job })).await?;
            let connection = idle.take();
            let Ok(job) = given.await else { continue };
            let read = Box::pin(self.read(connection, &job, (max_rows, max_bytes)));
            let outcome = match job.cancelled.run_until_cancelled(read).await {
                Some(Ok((outcome, connection))) => {
                    idle = Some(connection);
                    outcome
                }
                Some(Err(failure)) => self.explain(failure).await,
                None => continue,
            };
            let (rows, bytes) = match &outcome {
                Outcome::Chunk(chunk) => (chunk.rows.len(), chunk.bytes),
                Outcome::Rows(rows, _) => (rows.len(), 0),
                _ => (0, 0),
            };
            self.send(Event::Read(job.read, outcome)).await?;
            self.gate.pace(rows as u64, bytes).await;
        }
    }

    async fn explain(&self, failure: Failure) -> Outcome {
        if !failure.code().is_some_and(|code| ALTERED.contains(&code)) {
            return Outcome::Failed(failure.into(), None);
        }
        let end = async { Ok::<_, Error>(server::end(&mut self.server.connect().await?).await?) };
        Outcome::Failed(Error::transient(format!("it is being altered: {failure}")), end.await.ok())
    }

    async fn read(
        &self,
        connection: Option<Connection>,
        job: &Job,
        room: Room,
    ) -> Result<(Outcome, Connection), Failure> {
        let mut connection = match connection {
            Some(connection) => connection,
            None => self.server.connect().await?,
        };
        let reader = RowReader::new(job.table.columns(), &self.charsets).await?;
        let outcome = match &job.part {
            Part::After { cursor, limit } => {
                let select = select::chunk(&job.table, &reader, cursor.as_ref(), *limit)?;
                self.read_chunk(&mut connection, job, (select, &reader), (*limit, room.1)).await?
            }
            Part::Whole { locks } => {
                let of = (&*job.table, &job.seen);
                let marks = snapshot::take(&self.server, &mut connection, of, *locks).await?;
                let (hold, released) = oneshot::channel();
                self.send(Event::Read(job.read, Outcome::Marks(Box::new(marks), hold))).await?;
                let released = timeout(MAX_LAG, released).await;
                _ = released
                    .map_err(|_| Error::transient("it has no key, and capture is behind"))?;
                self.read_whole(&mut connection, job, &reader, room).await?
            }
        };
        Ok((outcome, connection))
    }

    async fn read_chunk(
        &self,
        connection: &mut Connection,
        job: &Job,
        (mut select, reader): (String, &RowReader),
        (limit, max_bytes): Room,
    ) -> Result<Outcome, Failure> {
        if !snapshot::catch_up(&self.server, connection, &job.seen).await? {
            select += " LOCK IN SHARE MODE";
        }
        let (mut rows, mut bytes, mut last) = (Vec::new(), 0, None);
        let mut stream = connection.stream(&select).await?;
        while bytes < 2 * max_bytes
            && let Some(fields) = stream.next().await?
        {
            bytes += weight(&fields);
            rows.push(reader.row(&fields)?);
            last = Some(fields);
        }
        let is_cut = bytes >= 2 * max_bytes;
        if is_cut {
            // The rest may be gigabytes.
            *connection = self.server.connect().await?;
        }
        let last = rows.last().zip(last).filter(|_| is_cut || rows.len() as u64 >= limit);
        let cursor =
            last.map(|(row, fields)| select::cursor(&job.table, row, &fields)).transpose()?;
        Ok(Outcome::Chunk(Chunk { rows, bytes, cursor, end: server::end(connection).await? }))
    }

    async fn read_whole(
        &self,
        connection: &mut Connection,
        job: &Job,
        reader: &RowReader,
        (max_rows, mut max_bytes): Room,
    ) -> Result<Outcome, Failure> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let mut stream = connection.stream(&select::whole(&job.table, reader)).await?;
        while let Some(fields) = stream.next().await? {
            bytes += weight(&fields);
            rows.push(reader.row(&fields)?);
            if bytes >= max_bytes || rows.len() as u64 >= max_rows {
                let (count, (hold, released)) = (rows.len() as u64, oneshot::channel());
                let outcome = Outcome::Rows(std::mem::take(&mut rows), Some(hold));
                self.send(Event::Read(job.read, outcome)).await?;
                self.gate.pace(count, std::mem::take(&mut bytes)).await;
                let room = timeout(MAX_STALL, async {
                    _ = released.await;
                    self.gate.room().await
                });
                max_bytes =
                    room.await.map_err(|_| Error::transient("the buffer has no room"))??;
            }
        }
        connection.execute("COMMIT; UNLOCK TABLES").await?;
        Ok(Outcome::Rows(rows, None))
    }

    async fn send(&self, event: Event) -> Result<()> {
        self.events.send(event).await.map_err(|_| stopping())
    }
}

/// About how much memory its row takes.
fn weight(fields: &TextRow) -> u64 {
    (fields.size() + fields.len() * size_of::<Value>()) as u64
}
