//! [`Transaction`]: one of any size, staged on the server a batch at a time.

use std::fmt;
use std::mem::take;
use std::sync::Arc;

use forebay_proto::batch::BatchBuilder;
use forebay_proto::{limits, v1};

use super::commit::{MAX_CONTENT_BYTES, check_stream_count};
use super::draft::{Draft, Target};
use super::queue::{Kind, Queue, TransactionKey};
use super::{Commit, Producer, Ticket};
use crate::{Error, Record, Result};

/// A transaction of any size, which holds one batch in memory. Nobody sees it or waits for it until
/// it commits, and it takes its place among the producer's transactions then. Dropping it aborts it.
#[must_use = "a transaction is aborted unless it is committed"]
pub struct Transaction {
    producer: Producer,
    chunk: Draft,
    streams: Vec<Arc<Target>>,
    /// Set from its first staged chunk until its commit or abort is queued.
    key: Option<TransactionKey>,
    /// A record was refused, so a commit would have a hole.
    failure: Option<Error>,
}

impl Transaction {
    pub(super) fn new(producer: Producer) -> Self {
        Self { producer, chunk: Draft::default(), streams: Vec::new(), key: None, failure: None }
    }

    /// Adds a record. It waits only for buffer room.
    ///
    /// An error aborts the transaction, and its later calls fail too. If the call is cancelled,
    /// the record was not added and the transaction goes on.
    pub async fn send(&mut self, stream: &str, record: impl Into<Record>) -> Result<()> {
        let record = record.into().0;
        self.check_usable()?;
        let added = async {
            limits::check_record(&record)?;
            let target = self.target(stream).await?;
            self.add(&target, record).await
        };
        added.await.inspect_err(|error: &Error| {
            self.failure = Some(error.clone().context("the transaction was aborted"));
            _ = self.queue_abort();
        })
    }

    /// Queues the commit. If the call fails or is cancelled, the transaction is aborted.
    pub async fn commit(self) -> Result<Ticket> {
        self.commit_with(Commit::new()).await
    }

    /// [`commit`](Self::commit), with last records, a position, schemas or group commits.
    pub async fn commit_with(mut self, mut commit: Commit) -> Result<Ticket> {
        self.check_usable()?;
        commit.check()?;
        let targets = self.add_records_of(&mut commit).await?;
        if self.chunk.bytes() + commit.extra_bytes() > MAX_CONTENT_BYTES {
            self.stage().await?;
        }
        self.chunk.push(&mut commit, &targets);
        let (key, chunk) = (&mut self.key, &mut self.chunk);
        let add = |queue: &mut Queue| {
            let has_room = queue.has_room();
            has_room.then(|| queue.push(key.take().map_or(Kind::Alone, Kind::Commit), take(chunk)))
        };
        self.producer.inner.shared.enqueue(add).await
    }

    /// Drops the transaction, and waits until the server has dropped what it staged. Whatever this
    /// returns, none of the transaction will be seen.
    pub async fn abort(mut self) -> Result<()> {
        match self.queue_abort()? {
            Some(ticket) => ticket.await.map(drop).map_err(|error| error.with_doubt(false)),
            None => Ok(()),
        }
    }

    /// Adds the records of a commit that has nothing else.
    pub(crate) async fn starting_with(mut self, mut commit: Commit) -> Result<Self> {
        commit.check()?;
        self.add_records_of(&mut commit).await?;
        Ok(self)
    }

    /// Moves a checked commit's records into the transaction, and returns its parts' targets.
    async fn add_records_of(&mut self, commit: &mut Commit) -> Result<Vec<Arc<Target>>> {
        let mut targets = Vec::with_capacity(commit.parts.len());
        for part in &commit.parts {
            targets.push(self.target(&part.stream).await?);
        }
        for (part, target) in commit.parts.iter_mut().zip(&targets) {
            for record in take(&mut part.records) {
                self.add(target, record).await?;
            }
        }
        Ok(targets)
    }

    fn check_usable(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    async fn target(&mut self, stream: &str) -> Result<Arc<Target>> {
        if let Some(target) = self.streams.iter().find(|target| target.name == stream) {
            return Ok(target.clone());
        }
        check_stream_count(self.streams.len() + 1)?;
        let target = self.producer.target(stream).await?;
        self.streams.push(target.clone());
        Ok(target)
    }

    async fn add(&mut self, target: &Arc<Target>, record: v1::Record) -> Result<()> {
        let (bytes, batch_bytes) =
            (BatchBuilder::encoded_len(&record), self.producer.inner.batch_bytes);
        if !self.chunk.is_empty() && !self.chunk.has_room_for_record(target, bytes, batch_bytes) {
            self.stage().await?;
            self.chunk = Draft::with_capacity(batch_bytes);
        }
        self.chunk.push_records(target, &[record]);
        Ok(())
    }

    async fn stage(&mut self) -> Result<()> {
        let (key, chunk) = (&mut self.key, &mut self.chunk);
        let add = |queue: &mut Queue| {
            queue.has_room().then(|| {
                let opened = key.map_or_else(|| queue.open_transaction(), Ok)?;
                *key = Some(opened);
                queue.push(Kind::Stage(opened), take(chunk));
                Ok(())
            })
        };
        self.producer.inner.shared.enqueue(add).await?
    }

    /// An abort cannot wait for room, and need not: there is at most one for each open transaction.
    fn queue_abort(&mut self) -> Result<Option<Ticket>> {
        self.chunk = Draft::default();
        let Some(key) = self.key.take() else { return Ok(None) };
        let add = |queue: &mut Queue| Some(queue.push(Kind::Abort(key), Draft::default()));
        self.producer.inner.shared.try_enqueue(add)
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        _ = self.queue_abort();
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("producer", &self.producer).finish_non_exhaustive()
    }
}
