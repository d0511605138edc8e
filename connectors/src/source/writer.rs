//! Turns a source's transactions into the stream's, and tells it when they are durable.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use forebay_client::{Client, Commit, Producer, Record, Ticket};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{mpsc, watch};

use super::state::State;
use super::{CatchUp, SideStream, stopping};
use crate::limiter::Limiter;
use crate::v1::{Change, Operation, Problem, RateLimit};
use crate::{Error, Result, Table};

/// A transaction is staged on the server once it has outgrown this.
const HELD_BYTES: usize = 256 * 1024;
const MAX_UNANSWERED_COMMITS: usize = 65_536;

/// Writes transactions in the order in which they are committed. Its calls wait while the buffer is
/// full, which may be for days, so keep the source's connection alive from another task.
pub struct Writer {
    client: Client,
    /// Of the names of the task's own streams.
    own_prefix: String,
    shared: Arc<Shared>,
    state: State,
    tickets: mpsc::Sender<(Ticket, u64)>,
}

struct Shared {
    producer: Producer,
    stream: String,
    limiter: Limiter,
    sent_schemas: Mutex<HashSet<String>>,
}

impl Writer {
    /// Also returns what sets `durable`, which must be polled and ends only with an error.
    pub(crate) async fn open(
        client: &Client,
        producer: Producer,
        (stream, own_prefix): (&str, String),
        limit: Option<RateLimit>,
        durable: watch::Sender<u64>,
    ) -> Result<(Self, impl Future<Output = Error> + use<>)> {
        let state =
            State::load(SideStream::open(client, &format!("{own_prefix}state")).await?).await?;
        let (tickets, mut queued) = mpsc::channel::<(Ticket, u64)>(MAX_UNANSWERED_COMMITS);
        let track = async move {
            // Commits are answered in order, and one that fails takes all later ones with it.
            let mut batch = Vec::new();
            while queued.recv_many(&mut batch, 4096).await > 0 {
                let Some((ticket, mark)) = batch.drain(..).next_back() else { continue };
                if let Err(error) = ticket.await {
                    return error.into();
                }
                durable.send_replace(mark);
            }
            std::future::pending().await
        };
        let (stream, limiter) = (stream.to_owned(), Limiter::new(limit));
        let shared = Arc::new(Shared { producer, stream, limiter, sent_schemas: Mutex::default() });
        Ok((Self { client: client.clone(), own_prefix, shared, state, tickets }, track))
    }

    pub(crate) fn state(&self) -> BTreeMap<String, Bytes> {
        self.state.map.clone()
    }

    /// Opens or creates the task's own stream of this name, for [`Transaction::push_aside`].
    pub async fn side_stream(&self, name: &str) -> Result<SideStream> {
        SideStream::open(&self.client, &format!("{}{name}", self.own_prefix)).await
    }

    /// The task's own stream of this name, if it has one.
    pub async fn find_side_stream(&self, name: &str) -> Result<Option<SideStream>> {
        SideStream::find(&self.client, &format!("{}{name}", self.own_prefix)).await
    }

    /// Flushes, and gives the offset that the next record will have.
    pub async fn end_offset(&self) -> Result<u64> {
        self.flush().await?;
        Ok(self.client.stream(&self.shared.stream).await?.end_offset)
    }

    /// Several may be open at once, up to 64. Each takes its place in the stream when it commits.
    pub fn begin(&self) -> Transaction {
        let shared = self.shared.clone();
        Transaction {
            shared,
            held: Vec::new(),
            aside: Vec::new(),
            held_bytes: 0,
            staged: None,
            edits: Vec::new(),
        }
    }

    /// Queues the transaction, which may be empty, with the `position` after it: a few hundred bytes
    /// at most, for it goes with every commit. `mark` comes back in `Capture::durable`.
    pub async fn commit(
        &mut self,
        transaction: Transaction,
        position: Bytes,
        mark: u64,
    ) -> Result<()> {
        let Transaction { held, aside, staged, edits, .. } = transaction;
        let mut commit = Commit::new().position(position);
        if !held.is_empty() {
            commit = commit.records(&self.shared.stream, held);
        }
        for (stream, record) in aside {
            commit = commit.record(stream.name(), record);
        }
        if !edits.is_empty() {
            let records: Vec<_> =
                edits.into_iter().map(|(key, value)| self.state.edit(key, value)).collect();
            commit = commit.records(self.state.stream.name(), records);
        }
        let ticket = match staged {
            Some(staged) => Box::pin(staged.commit_with(commit)).await?,
            None => self.shared.producer.commit(commit).await?,
        };
        let queued = self.tickets.send((ticket, mark)).await;
        queued.map_err(|_| stopping())?;
        if self.state.is_due() {
            Box::pin(self.state.rewrite(&self.shared.producer)).await?;
        }
        Ok(())
    }

    /// Waits until all that was committed is durable.
    pub async fn flush(&self) -> Result<()> {
        Ok(self.shared.producer.flush().await?)
    }

    /// Flushes, and answers. `problems` are what the stream lacks all the same, such as a table that
    /// cannot be captured.
    pub async fn caught_up(&self, request: CatchUp, problems: Vec<Problem>) -> Result<()> {
        self.flush().await?;
        request.answer(problems);
        Ok(())
    }
}

/// A source transaction of any size, in bounded memory. Dropping it aborts it.
pub struct Transaction {
    shared: Arc<Shared>,
    held: Vec<Record>,
    aside: Vec<(SideStream, Record)>,
    held_bytes: usize,
    staged: Option<Box<forebay_client::Transaction>>,
    edits: Vec<(String, Option<Bytes>)>,
}

impl Transaction {
    /// Adds a change, and fills in its `epoch`, `table` and `schema_id`. Only a COPY_COMPLETE or a
    /// REWIND has no table. Live rows wait for the source's rate limit here.
    pub async fn push(&mut self, table: Option<&Table>, mut change: Change) -> Result<()> {
        change.epoch = self.shared.producer.epoch();
        if let Some(table) = table {
            table.check(&change)?;
            if change.operation() == Operation::SchemaChange {
                // A table may return to an earlier schema, whose latest commit then tells so.
                self.shared.sent_schemas.lock().remove(table.schema_id());
            }
            self.add_schema(table).await?;
            change.table = Some(table.name().clone());
            change.schema_id = table.schema_id().to_owned();
        }
        let value = change.encode_to_vec();
        let bytes = value.len();
        if matches!(change.operation(), Operation::Insert | Operation::Update | Operation::Delete) {
            self.shared.limiter.take(1, bytes as u64).await;
        }
        self.held.push(record(value, table, &change));
        self.held_bytes += bytes;
        if self.held_bytes >= HELD_BYTES {
            let staged = Box::pin(self.stage()).await;
            staged.map_err(|error| error.context(table.map_or("a change", Table::subject)))?;
        }
        Ok(())
    }

    /// Adds a record of about `bytes` to a side stream.
    pub async fn push_aside(
        &mut self,
        stream: &SideStream,
        record: Record,
        bytes: usize,
    ) -> Result<()> {
        self.aside.push((stream.clone(), record));
        self.held_bytes += bytes;
        if self.held_bytes >= HELD_BYTES {
            Box::pin(self.stage()).await?;
        }
        Ok(())
    }

    /// Makes a schema fetchable from the stream.
    async fn add_schema(&mut self, table: &Table) -> Result<()> {
        let Shared { producer, stream, sent_schemas, .. } = &*self.shared;
        if !sent_schemas.lock().contains(table.schema_id()) {
            // It goes ahead on its own, as a commit takes only so many and a spare one does no harm.
            Box::pin(producer.commit(Commit::new().schema(stream, table.to_stored()))).await?;
            sent_schemas.lock().insert(table.schema_id().to_owned());
        }
        Ok(())
    }

    /// Sets or removes an entry of `Capture::state`, if and when the transaction commits.
    pub fn set_state(&mut self, key: impl Into<String>, value: Option<Bytes>) {
        self.edits.push((key.into(), value));
    }

    /// Whether it has neither a record nor an edit of the state.
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
            && self.aside.is_empty()
            && self.staged.is_none()
            && self.edits.is_empty()
    }

    async fn stage(&mut self) -> Result<()> {
        let staged = self.staged.get_or_insert_with(|| Box::new(self.shared.producer.begin()));
        for record in self.held.drain(..) {
            staged.send(&self.shared.stream, record).await?;
        }
        for (stream, record) in self.aside.drain(..) {
            staged.send(stream.name(), record).await?;
        }
        self.held_bytes = 0;
        Ok(())
    }
}

fn record(value: Vec<u8>, table: Option<&Table>, change: &Change) -> Record {
    let mut record = Record::new(value);
    if let Some(table) = table {
        record = record.subject(table.subject());
        if let Some(row) = change.after.as_ref().or(change.before.as_ref()) {
            record = record.key(table.encode_key(row));
        }
    }
    let micros = change.origin.as_ref().and_then(|at| u64::try_from(at.commit_time_us).ok());
    match micros.and_then(|micros| UNIX_EPOCH.checked_add(Duration::from_micros(micros))) {
        Some(time) => record.event_time(time),
        None => record,
    }
}
