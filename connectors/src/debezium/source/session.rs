//! One run of the source: it reads the ingested stream, and commits its place with the changes.
//!
//! The place in the producer's position is the authority, unless a seek overrides it. The group only
//! follows what is durable, to hold the events that are still needed.

use std::convert::Infallible;
use std::time::Duration;

use forebay_client::{Consumer, ConsumerOptions, Event, Place, Reason, StoredRecord};
use futures::StreamExt;
use prost::Message;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use super::converter::{Converted, Converter, join_key_change};
use super::settings::Config;
use crate::clock::now_us;
use crate::error::shorten;
use crate::source::{Capture, CatchUp, Transaction};
use crate::v1::{ChangeId, Operation};
use crate::{Error, Result};

const TICK: Duration = Duration::from_millis(200);
/// How long a delete that is a transaction of its own waits for the insert of a key change.
const PAIR_WAIT: Duration = Duration::from_millis(250);
const MAX_WARNINGS: usize = 100;

/// This is a stored format.
#[derive(Clone, Message)]
struct Position {
    #[prost(string, tag = "1")]
    stream_id: String,
    #[prost(uint64, tag = "2")]
    offset: u64,
    /// The group's.
    #[prost(uint64, tag = "3")]
    seek_count: u64,
    /// How many events of unknown shape were skipped, and the offset of the last.
    #[prost(uint64, tag = "4")]
    skipped: u64,
    #[prost(uint64, tag = "5")]
    last_skipped: u64,
}

pub(super) struct Session<'a> {
    config: &'a Config,
    capture: Capture,
    consumer: Consumer,
    converter: Converter<'a>,
    /// As of the last commit, but for the count of what is skipped.
    position: Position,
    transaction: Transaction,
    index: u64,
    /// A delete of PostgreSQL's, until the next event shows whether it is half of a key change.
    held: Option<Converted>,
    /// The end of the held delete's transaction, and when to wait no longer.
    held_end: Option<(u64, Instant)>,
    /// Each with the offset at which the events ended when it came.
    waiting: Vec<(u64, CatchUp)>,
    append_time_us: i64,
    warned: Vec<String>,
}

impl<'a> Session<'a> {
    pub async fn open(config: &'a Config, mut capture: Capture) -> Result<Self> {
        let (position, consumer) = resume(config, &capture).await?;
        Ok(Self {
            config,
            converter: Converter::new(config, std::mem::take(&mut capture.state))?,
            transaction: capture.writer.begin(),
            capture,
            consumer,
            position,
            index: 0,
            held: None,
            held_end: None,
            waiting: Vec::new(),
            append_time_us: now_us(),
            warned: Vec::new(),
        })
    }

    pub async fn run(mut self) -> Result<Infallible> {
        self.commit(self.position.offset).await?;
        self.capture.writer.flush().await?;
        self.report();
        self.capture.reporter.running();
        let Err(error) = self.follow().await;
        // The transactions before a faulty event are not to wait for its mending.
        self.capture.writer.flush().await?;
        Err(error)
    }

    async fn follow(&mut self) -> Result<Infallible> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let due = self.held_end.map(|(_, due)| due);
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    self.move_group().await?;
                    self.report();
                }
                Some(request) = self.capture.catch_ups.recv() => {
                    let end = self.capture.client.stream(&self.config.stream).await?.end_offset;
                    self.waiting.retain(|(_, request)| !request.is_abandoned());
                    self.waiting.push((end, request));
                }
                event = self.consumer.next() => {
                    match event.ok_or_else(|| Error::transient("the read of the events ended"))?? {
                        Event::Record(record) => self.take(record).await?,
                        Event::TransactionEnd { next_offset } if self.held.is_some() => {
                            self.held_end = Some((next_offset, Instant::now() + PAIR_WAIT));
                        }
                        Event::TransactionEnd { next_offset } => self.commit(next_offset).await?,
                    }
                }
                () = async { sleep_until(due.unwrap_or_else(Instant::now)).await }, if due.is_some() => {
                    if self.consumer.next_offset() < self.consumer.end_offset() {
                        self.held_end = self.held_end.map(|(end, due)| (end, due + PAIR_WAIT));
                    } else {
                        self.release().await?;
                    }
                }
            }
            while let Some(at) = self.waiting.iter().position(|it| it.0 <= self.position.offset) {
                self.report();
                self.capture.writer.caught_up(self.waiting.swap_remove(at).1, Vec::new()).await?;
            }
        }
    }

    async fn take(&mut self, record: StoredRecord) -> Result<()> {
        self.append_time_us = record.append_time_us;
        let mut converted = self.convert(&record);
        if let (Some(delete), Ok(insert)) = (&mut self.held, &mut converted)
            && join_key_change(delete, insert)
        {
            self.held_end = None;
        }
        self.release().await?;
        let converted = converted.map_err(|error| self.stop_at(record.offset, &error))?;
        if converted.is_unknown {
            self.position.skipped += 1;
            self.position.last_skipped = record.offset;
        }
        let last = converted.changes.last().map(|(_, change)| change.operation());
        if last == Some(Operation::Delete) && converted.lsn.is_some() {
            self.held = Some(converted);
            return Ok(());
        }
        self.push(converted).await
    }

    fn convert(&mut self, record: &StoredRecord) -> Result<Converted> {
        let converted = self.converter.convert(record.offset, &record.value)?;
        if converted.is_unknown && !self.config.skips_unknown {
            return Err(Error::stop(format!(
                "it is not the envelope of a change of a table ({}); turn off what reshapes \
                 Debezium's events, and skip such ones with the option unknown_events=skip",
                shorten(&record.subject, 100)
            )));
        }
        Ok(converted)
    }

    fn stop_at(&self, offset: u64, cause: &Error) -> Error {
        let (Config { stream, group, .. }, start) = (self.config, self.position.offset);
        let also = match start < offset {
            true => format!(", and so skips its transaction's events from offset {start} too"),
            false => String::new(),
        };
        Error::stop(format!(
            "the event at offset {offset} of {stream:?}: {cause} (`forebay group seek {stream} \
             {group} --to {}` moves past it{also})",
            offset + 1
        ))
    }

    /// Passes the held delete on, and commits if its transaction has ended.
    async fn release(&mut self) -> Result<()> {
        if let Some(delete) = self.held.take() {
            self.push(delete).await?;
        }
        match self.held_end.take() {
            Some((end, _)) => self.commit(end).await,
            None => Ok(()),
        }
    }

    async fn push(&mut self, Converted { changes, state, warnings, .. }: Converted) -> Result<()> {
        for (table, mut change) in changes {
            let position = self.position.offset.to_string();
            change.id = Some(ChangeId { position, index: self.index });
            self.index += 1;
            self.transaction.push(Some(&table), change).await?;
        }
        state.into_iter().for_each(|(table, known)| self.transaction.set_state(table, known));
        for warning in warnings {
            if self.warned.len() < MAX_WARNINGS && !self.warned.contains(&warning) {
                tracing::warn!("{warning}");
                self.capture.reporter.warn(&warning, Some(warning.clone()));
                self.warned.push(warning);
            }
        }
        Ok(())
    }

    async fn commit(&mut self, offset: u64) -> Result<()> {
        let transaction = std::mem::replace(&mut self.transaction, self.capture.writer.begin());
        (self.position.offset, self.index) = (offset, 0);
        self.capture.writer.commit(transaction, self.position.encode_to_vec().into(), offset).await
    }

    async fn move_group(&mut self) -> Result<()> {
        let durable = *self.capture.durable.borrow();
        if durable > self.consumer.committed_offset() {
            self.consumer.commit(durable).await?;
        }
        Ok(())
    }

    fn report(&self) {
        let Position { offset, skipped, last_skipped, .. } = self.position;
        let age = u64::try_from(now_us().saturating_sub(self.append_time_us)).unwrap_or(0);
        let lag = if offset < self.consumer.end_offset() { age } else { 0 };
        let reporter = &self.capture.reporter;
        reporter.position(format!("offset {offset}"), Duration::from_micros(lag), 0);
        let warning = || {
            let stream = &self.config.stream;
            format!(
                "events of unknown shape were skipped ({skipped}), the last at offset \
                 {last_skipped} of {stream:?}"
            )
        };
        reporter.warn("skipped", (skipped > 0).then(warning));
    }
}

/// Takes the group, and decides where to go on.
async fn resume(config: &Config, capture: &Capture) -> Result<(Position, Consumer)> {
    let (client, Config { stream: name, group, .. }) = (&capture.client, config);
    let stored = capture.position.clone().map(Position::decode).transpose();
    let stored =
        stored.map_err(|_| Error::stop("the position is not one of a debezium:// source"))?;
    let stream = client.ensure_stream(name).await?;
    let options = || ConsumerOptions::default().holder(&capture.worker);
    let mut consumer = client.consumer(name, group, options()).await?;
    let first = config.start_at.unwrap_or(stream.start_offset);
    // An earlier pipeline of this name may have left its group behind.
    if stored.is_none() && consumer.info().offset > first {
        client.seek_group(name, group, Place::Offset(first)).await?;
        consumer = client.consumer(name, group, options()).await?;
    }

    let (at_group, seek_count) = (consumer.info().offset, consumer.info().seek_count);
    let lost = |fault: String| {
        Error::stop(format!(
            "{fault}, so changes may be missing; say where to go on with `forebay group seek {name} \
             {group} --to OFFSET`, and have Debezium take a new snapshot"
        ))
    };
    // A seek from before a forced recovery is no answer to it.
    let is_moved_here = seek_count > consumer.info().inherited_seek_count;
    let offset = match &stored {
        None => first,
        Some(stored) if !stream.has_had_id(&stored.stream_id) && !is_moved_here => {
            return Err(lost(format!(
                "the source is at offset {} of another stream than {name:?} is now, as after its \
                 removal or a forced recovery",
                stored.offset
            )));
        }
        Some(stored) if stream.has_had_id(&stored.stream_id) && seek_count <= stored.seek_count => {
            stored.offset
        }
        Some(_) => at_group,
    };
    if offset != at_group {
        consumer.read_from(offset).await.map_err(|error| match error.reason() {
            Some(Reason::OffsetTrimmed) if stored.is_some() => lost(error.to_string()),
            _ => error.into(),
        })?;
    }
    let position =
        Position { stream_id: stream.id, offset, seek_count, ..stored.unwrap_or_default() };
    Ok((position, consumer))
}
