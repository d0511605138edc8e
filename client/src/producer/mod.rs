//! Writing: [`Producer`] and all behind it.
//!
//! A caller checks its records and encodes them into the last `draft` of the `queue`. The `driver`
//! task numbers each draft in the `window`, sends it over a `session`, and resolves its tickets.

mod commit;
mod draft;
mod driver;
mod gather;
mod options;
mod queue;
mod session;
mod ticket;
mod transaction;
mod window;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use forebay_proto::batch::BatchBuilder;
use forebay_proto::limits::{self, MAX_BATCH_BYTES, MAX_BATCH_RECORDS};
use forebay_proto::v1::producers_client::ProducersClient;
use forebay_proto::v1::{OpenProducerRequest, ProducerInfo};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub use self::commit::Commit;
use self::commit::MAX_CONTENT_BYTES;
pub(crate) use self::commit::check_group_commit;
use self::draft::{Draft, Target};
use self::driver::Driver;
pub use self::options::ProducerOptions;
use self::queue::{Queue, Shared};
pub use self::ticket::{Ack, Ticket};
use self::ticket::{Share, Slice};
pub use self::transaction::Transaction;
use crate::record::to_millis;
use crate::transport::{Call, request_id, rpc};
use crate::{Client, Record, Result};

impl Client {
    /// Opens a producer. For a named one, this fences the previous holder and aborts its open
    /// transactions.
    pub async fn producer(&self, options: ProducerOptions) -> Result<Producer> {
        if let Some(name) = &options.name {
            limits::check_name("producer", name)?;
        }
        let info = open(self, &options).await?;
        let batch_bytes = options.batch_bytes;
        let shared = Arc::new(Shared::new(batch_bytes));
        let driver = Driver::new(self.clone(), options, shared.clone(), info.clone());
        let stopped = CancellationToken::new();
        let running = stopped.clone().drop_guard();
        tokio::spawn(async move {
            driver.run().await;
            drop(running);
        });
        let (client, targets) = (self.clone(), Mutex::default());
        Ok(Producer {
            inner: Arc::new(Inner { client, info, batch_bytes, targets, shared, stopped }),
        })
    }
}

async fn open(client: &Client, options: &ProducerOptions) -> Result<ProducerInfo> {
    let request = OpenProducerRequest {
        producer: options.name.clone().unwrap_or_default(),
        transaction_timeout_ms: options.transaction_timeout.map_or(0, to_millis),
        request_id: request_id(),
    };
    client.transport.call(Call::Write, request, rpc!(ProducersClient::open_producer)).await
}

/// Writes transactions in order, each once, batching and pipelining them.
///
/// A write returns a [`Ticket`] as soon as it is queued. If the call fails or is cancelled, nothing
/// of it is written, and a bad record or unknown stream leaves the producer usable.
///
/// If a queued write fails, so do all after it and all later calls, so that a stream never has a
/// hole. Open the producer again and resume from its [`position`](Self::position).
///
/// Clones share one producer. When the last clone and the last [`Transaction`] are dropped, what is
/// queued is still sent in the background, but only while the runtime lives and with nobody to tell
/// of a failure. Call [`close`](Self::close) to be sure.
#[derive(Clone)]
pub struct Producer {
    inner: Arc<Inner>,
}

struct Inner {
    client: Client,
    info: ProducerInfo,
    batch_bytes: usize,
    targets: Mutex<HashMap<String, Arc<Target>>>,
    shared: Arc<Shared>,
    /// Cancelled when the driver has ended.
    stopped: CancellationToken,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.shared.close();
    }
}

impl Producer {
    /// The name, as of the open. A temporary producer's is chosen by the server.
    pub fn name(&self) -> &str {
        &self.inner.info.name
    }

    /// The epoch, as of the open.
    pub fn epoch(&self) -> u64 {
        self.inner.info.epoch
    }

    /// The last position committed before this open: where the source should resume.
    pub fn position(&self) -> Option<&Bytes> {
        self.inner.info.position.as_ref()
    }

    /// Whether the producer is waiting for room in a full stream or disk.
    pub fn is_pushed_back(&self) -> bool {
        self.inner.shared.pushed_back.load(Ordering::Relaxed)
    }

    /// How much one request should carry for `stream`: the batch size, or a quarter of the stream's
    /// `max_bytes` if that is less.
    pub async fn batch_bytes(&self, stream: &str) -> Result<usize> {
        Ok(self.target(stream).await?.batch_bytes)
    }

    /// Queues a transaction of one record. It waits only for buffer room.
    pub async fn send(&self, stream: &str, record: impl Into<Record>) -> Result<Ticket> {
        let mut record = record.into().0;
        limits::check_record(&record)?;
        record.ends_transaction = true;
        let (bytes, batch_bytes) = (BatchBuilder::encoded_len(&record), self.inner.batch_bytes);
        let target = self.target(stream).await?;
        let add = |queue: &mut Queue| {
            let fits = |draft: &Draft| draft.has_room_for_record(&target, bytes, batch_bytes);
            let (draft, answer) = queue.join(fits)?;
            Some((draft.push_records(&target, std::slice::from_ref(&record)), answer))
        };
        let (skip, answer) = self.inner.shared.enqueue(add).await?;
        Ok(Ticket { answer, share: Share::One(Slice { target, skip, count: 1 }) })
    }

    /// Queues one transaction. Small ones share a request, and one larger than a batch is staged.
    pub async fn commit(&self, mut commit: Commit) -> Result<Ticket> {
        let record_count: usize = commit.parts.iter().map(|part| part.records.len()).sum();
        if commit.record_bytes() > self.inner.batch_bytes
            || commit.record_bytes() + commit.extra_bytes() > MAX_CONTENT_BYTES
            || record_count > MAX_BATCH_RECORDS
        {
            // Boxed, to keep the future of a small commit small.
            return Box::pin(self.begin().commit_with(commit)).await;
        }
        for last in commit.parts.iter_mut().filter_map(|part| part.records.last_mut()) {
            last.ends_transaction = true;
        }
        self.enqueue_marked(commit).await
    }

    /// Queues each record as a transaction of its own. All travel in one request with `position`,
    /// so they commit together, and the ticket has the offsets of all.
    ///
    /// Keep them to about [`batch_bytes`](Self::batch_bytes). More than 65,536 records or 65 MiB
    /// are refused.
    pub async fn send_each(
        &self,
        stream: &str,
        records: impl IntoIterator<Item = Record>,
        position: Option<Bytes>,
    ) -> Result<Ticket> {
        let mut commit = Commit { position, ..Commit::new().records(stream, records) };
        for part in &mut commit.parts {
            let fix = "send fewer at a time";
            limits::check("records in a batch", part.records.len(), MAX_BATCH_RECORDS, fix)?;
            part.records.iter().try_for_each(limits::check_record)?;
            limits::check("bytes in a batch", part.record_bytes, MAX_BATCH_BYTES, fix)?;
            part.records.iter_mut().for_each(|record| record.ends_transaction = true);
        }
        self.enqueue_marked(commit).await
    }

    /// Begins a transaction of any size. Up to 64 that have outgrown a batch may be open at once.
    pub fn begin(&self) -> Transaction {
        Transaction::new(self.clone())
    }

    /// Waits until all that was queued before this call is durable. An error says that it
    /// [may have written](crate::Error::may_have_written) if any failed transaction may have.
    pub async fn flush(&self) -> Result<()> {
        let queue = &self.inner.shared.queue;
        let last_answer = self.inner.shared.hurry();
        if let Some(answer) = last_answer {
            // A failure is recorded in the queue before any answer tells of it.
            _ = answer.await.map_err(|_| ticket::stopped())?;
        }
        queue.lock().failure().map_or(Ok(()), Err)
    }

    /// Takes no more writes, from any clone, and flushes. Open transactions are aborted, and a
    /// temporary producer is removed. Cancelling the call does not stop any of that.
    pub async fn close(&self) -> Result<()> {
        self.inner.shared.close();
        self.inner.stopped.cancelled().await;
        self.flush().await
    }

    /// Queues a commit that fits one request, and whose transaction ends are marked.
    async fn enqueue_marked(&self, mut commit: Commit) -> Result<Ticket> {
        commit.check()?;
        let mut targets = Vec::with_capacity(commit.parts.len());
        for part in &commit.parts {
            targets.push(self.target(&part.stream).await?);
        }
        let add = |queue: &mut Queue| {
            let fits =
                |draft: &Draft| draft.has_room_for(&commit, &targets, self.inner.batch_bytes);
            let (draft, answer) = queue.join(fits)?;
            Some(Ticket { answer, share: draft.push(&mut commit, &targets) })
        };
        self.inner.shared.enqueue(add).await
    }

    /// Looks a stream up once. Pinning its id keeps writes out of a later stream of that name.
    async fn target(&self, stream: &str) -> Result<Arc<Target>> {
        if let Some(target) = self.inner.targets.lock().get(stream) {
            return Ok(target.clone());
        }
        self.inner.shared.queue.lock().check_open()?;
        limits::check_name("stream", stream)?;
        let info = Box::pin(self.inner.client.stream(stream)).await?;
        // A request near the stream's whole size would fit only once it was all but empty.
        let max_bytes = info.config.and_then(|config| config.max_bytes).filter(|&max| max > 0);
        let quarter = max_bytes.and_then(|max| usize::try_from(max.div_ceil(4)).ok());
        let batch_bytes = self.inner.batch_bytes.min(quarter.unwrap_or(usize::MAX));
        let target = Arc::new(Target { name: stream.to_owned(), id: info.id, batch_bytes });
        Ok(self.inner.targets.lock().entry(stream.to_owned()).or_insert(target).clone())
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer")
            .field("name", &self.name())
            .field("epoch", &self.epoch())
            .finish_non_exhaustive()
    }
}
