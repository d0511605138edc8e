//! Consume, transform, produce: each input transaction's output commits together with the group's
//! move past it, so it is written exactly once.

use std::error::Error as StdError;
use std::time::Duration;

use forebay_proto::v1::{Compression, StoredRecord};
use futures::StreamExt;
use futures::future::OptionFuture;
use prost::Message;

use crate::{
    Client, Commit, Consumer, ConsumerOptions, Error, Event, Producer, ProducerOptions, Record,
    Result, Ticket, Transaction,
};

/// How much input and output one transaction may have before its output is streamed. Input counts
/// because output that is a slice of it keeps it in memory.
const MAX_HELD_BYTES: usize = 1024 * 1024;
/// What a held record takes besides its content.
const RECORD_OVERHEAD_BYTES: usize = size_of::<Record>();

/// What [`Client::transform`] reads, and how.
#[derive(Clone, Debug)]
#[must_use]
pub struct TransformOptions {
    input: String,
    group: String,
    consumer: ConsumerOptions,
    producer: ProducerOptions,
}

impl TransformOptions {
    /// Reads the stream `input` as `group`, which is created at the stream's start if it is new.
    pub fn new(input: impl Into<String>, group: impl Into<String>) -> Self {
        Self {
            input: input.into(),
            group: group.into(),
            consumer: ConsumerOptions::default(),
            producer: ProducerOptions::default(),
        }
    }

    /// Whether to wait for new input, as by default, or to return at the input's present end.
    pub fn follow(mut self, follow: bool) -> Self {
        self.consumer = self.consumer.follow(follow);
        self
    }

    /// See [`ConsumerOptions::standby`].
    pub fn standby(mut self, standby: bool) -> Self {
        self.consumer = self.consumer.standby(standby);
        self
    }

    /// See [`ConsumerOptions::lease`].
    pub fn lease(mut self, lease: Duration) -> Self {
        self.consumer = self.consumer.lease(lease);
        self
    }

    /// How the output is compressed. By default it is not.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.producer = self.producer.compression(compression);
        self
    }
}

impl Client {
    /// Maps each input record to any number of `(stream, record)` pairs, and writes those exactly
    /// once. The output of one input transaction is one transaction. The streams must exist.
    ///
    /// It may be cancelled, killed or run again at any point, and goes on from the group's offset.
    /// So `map` may see a record more than once, and should have no effect but its result. It runs
    /// on the calling task and must not block.
    ///
    /// If `map` fails, the transactions before that record's are committed, and its error is the
    /// [`source`](StdError::source) of the one returned.
    pub async fn transform<Outputs, Stream, Failure>(
        &self,
        options: TransformOptions,
        map: impl FnMut(StoredRecord) -> Result<Outputs, Failure>,
    ) -> Result<()>
    where
        Outputs: IntoIterator<Item = (Stream, Record)>,
        Stream: AsRef<str>,
        Failure: Into<Box<dyn StdError + Send + Sync>>,
    {
        let mut consumer = self.consumer(&options.input, &options.group, options.consumer).await?;
        // A temporary producer is enough: the group's generation fences an earlier run's writes.
        let outcome = match self.producer(options.producer).await {
            Ok(producer) => {
                let pumped = pump(&mut consumer, &producer, map).await;
                // The producer's failure comes first, since it says whether a write is in doubt.
                producer.close().await.and(pumped)
            }
            Err(error) => Err(error),
        };
        consumer.release_casually().await;
        outcome
    }
}

async fn pump<Outputs, Stream, Failure>(
    consumer: &mut Consumer,
    producer: &Producer,
    mut map: impl FnMut(StoredRecord) -> Result<Outputs, Failure>,
) -> Result<()>
where
    Outputs: IntoIterator<Item = (Stream, Record)>,
    Stream: AsRef<str>,
    Failure: Into<Box<dyn StdError + Send + Sync>>,
{
    let mut output = Output::default();
    let mut last_ticket: Option<Ticket> = None;
    loop {
        let event = tokio::select! {
            biased;
            event = consumer.next() => event,
            // While the input is idle, nothing else would notice that a write has failed.
            Some(ack) = OptionFuture::from(last_ticket.as_mut()) => {
                last_ticket = None;
                ack?;
                continue;
            }
        };
        match event.transpose()? {
            Some(Event::Record(record)) => {
                let offset = record.offset;
                output.held_bytes += record.encoded_len();
                let outputs = map(record).map_err(|failure| {
                    Error::local(format_args!("cannot transform the record at offset {offset}"))
                        .with_source(failure.into())
                })?;
                for (stream, record) in outputs {
                    output.add(producer, stream.as_ref(), record).await?;
                }
            }
            Some(Event::TransactionEnd { next_offset }) => {
                let Output { held, streamed, .. } = std::mem::take(&mut output);
                let commit = held.group_commit(consumer.stage_commit(next_offset));
                last_ticket = Some(match streamed {
                    Some(transaction) => transaction.commit_with(commit).await?,
                    None => producer.commit(commit).await?,
                });
            }
            None => return Ok(()),
        }
    }
}

/// The output of the input transaction in progress. A small one is held, so that it can share a
/// request with others.
#[derive(Default)]
struct Output {
    held: Commit,
    held_bytes: usize,
    streamed: Option<Transaction>,
}

impl Output {
    async fn add(&mut self, producer: &Producer, stream: &str, record: Record) -> Result<()> {
        if let Some(transaction) = &mut self.streamed {
            return transaction.send(stream, record).await;
        }
        self.held_bytes += record.0.encoded_len() + RECORD_OVERHEAD_BYTES;
        self.held = std::mem::take(&mut self.held).record(stream, record);
        if self.held_bytes > MAX_HELD_BYTES {
            let held = std::mem::take(&mut self.held);
            self.streamed = Some(producer.begin().starting_with(held).await?);
        }
        Ok(())
    }
}
