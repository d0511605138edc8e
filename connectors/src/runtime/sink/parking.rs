//! Puts changes in a sink's dead-letter stream instead of its target.
//!
//! Every later change of a parked row is parked behind it, so a replay cannot bring back an old value.
//! A change of the whole table, such as a schema change or a TRUNCATE, goes to the target and is noted
//! in the stream as well, for the replay to take into account.
//!
//! A sink that sends batches has no tables, and is to get every change. So for it a change of the whole
//! table that bears on a parked row is parked too, and all later ones of that table behind it.
//!
//! The stream is written before the target commits. So after a crash it may be ahead of the target,
//! and a change that it has already is only skipped.

use std::collections::HashSet;
use std::ops::Range;

use forebay_client::{
    Commit, Event, GroupConfig, Place, Producer, ProducerOptions, ReadOptions, Reader, Reason,
    Record, StoredRecord, Transaction,
};
use futures::TryStreamExt;
use prost::Message;

use super::backlog::Backlog;
use crate::runtime::task::Context;
use crate::runtime::unless;
use crate::sink::{Delivery, OpenBatch};
use crate::v1::Operation;
use crate::{Error, Result, Tables, v1};

pub(crate) const PARKED_STREAM: &str = "parked";
/// It keeps what is not replayed, and lets the rest go.
pub(crate) const REPLAYED_GROUP: &str = "replayed";
/// The change's offset in the pipeline's stream.
const OFFSET_HEADER: &str = "offset";
const ENDS_TRANSACTION_HEADER: &str = "ends-transaction";
const MAX_PARKED: usize = 100_000;

pub(super) struct Parking<'a> {
    task: &'a Context,
    stream: String,
    /// Absent if the sink has never parked a change, and is not asked to.
    producer: Option<Producer>,
    uncommitted: Option<Transaction>,
    asked: HashSet<u64>,
    asked_batch: Option<OpenBatch>,
    is_for_batches: bool,
    tables: Tables,
    backlog: Backlog,
    sent_schemas: HashSet<String>,
    end_offset: u64,
}

impl<'a> Parking<'a> {
    /// Shuts out an earlier holder, if there is anything to write.
    pub async fn fence(task: &Context, may_park: bool) -> Result<Option<Producer>> {
        let (client, stream) = (task.client(), task.own_name(PARKED_STREAM));
        if may_park {
            client.ensure_stream(&stream).await?;
            let group =
                client.create_group(&stream, REPLAYED_GROUP, Place::Start, GroupConfig::default());
            unless(Reason::AlreadyExists, group.await)?;
        } else if unless(Reason::StreamNotFound, client.stream(&stream).await)?.is_none() {
            return Ok(None);
        }
        Ok(Some(client.producer(ProducerOptions::named(task.own_name("writer"))).await?))
    }

    /// It knows what is parked only after [`forget_before`](Self::forget_before).
    pub fn new(task: &'a Context, spec: &v1::Sink, producer: Option<Producer>) -> Self {
        Self {
            task,
            stream: task.own_name(PARKED_STREAM),
            producer,
            uncommitted: None,
            asked: spec.park_offsets.iter().copied().collect(),
            asked_batch: None,
            is_for_batches: false,
            tables: Tables::new(task.client().clone(), &task.pipeline.name),
            backlog: Backlog::default(),
            sent_schemas: HashSet::new(),
            end_offset: 0,
        }
    }

    /// For a sink that sends batches, with the one that it has open.
    pub fn take_batches(&mut self, open: Option<OpenBatch>) {
        self.is_for_batches = true;
        self.asked_batch =
            open.filter(|it| it.is_to_be_parked || self.asked.contains(&it.blamed()));
    }

    pub fn is_for_batches(&self) -> bool {
        self.is_for_batches
    }

    pub fn is_parking(&self, batch: &OpenBatch) -> bool {
        self.asked_batch.as_ref() == Some(batch)
    }

    /// Looks up the offsets that the stream of parked changes has.
    pub async fn kept(&mut self) -> Result<Range<u64>> {
        if self.producer.is_none() {
            return Ok(0..0);
        }
        let stream = self.task.client().stream(&self.stream).await?;
        self.end_offset = stream.end_offset;
        Ok(stream.start_offset..stream.end_offset)
    }

    /// As of [`kept`](Self::kept) and the commits since.
    pub fn end_offset(&self) -> u64 {
        self.end_offset
    }

    pub fn is_empty(&self) -> bool {
        self.backlog.count() == 0
    }

    /// Whether all that is parked has been made void, so that a replay would only let it go.
    pub fn is_spent(&self) -> bool {
        !self.is_empty() && self.backlog.waiting() == 0
    }

    /// Returns those that go to the target.
    pub async fn divert(&mut self, deliveries: Vec<Delivery>) -> Result<Vec<Delivery>> {
        if self.is_empty() && !deliveries.iter().any(|it| self.is_asked(it)) {
            return Ok(deliveries);
        }
        let mut passed = Vec::with_capacity(deliveries.len());
        for delivery in deliveries {
            let follows = match self.is_for_batches {
                true => self.backlog.holds_up(&delivery),
                false => self.backlog.concerns(&delivery),
            };
            let is_there = self.backlog.has(delivery.offset);
            let is_new = !is_there && (follows || self.is_asked(&delivery));
            if is_new {
                self.add(&delivery).await?;
            }
            if !((self.is_for_batches || delivery.is_row()) && (is_there || is_new)) {
                passed.push(delivery);
            }
        }
        Ok(passed)
    }

    fn is_asked(&self, delivery: &Delivery) -> bool {
        let has_it = |batch: &OpenBatch| {
            batch.offsets.contains(&delivery.offset)
                && (delivery.is_row() || batch.first_row.is_none())
        };
        (self.asked.contains(&delivery.offset) && (self.is_for_batches || can_park(delivery)))
            || self.asked_batch.as_ref().is_some_and(has_it)
    }

    pub async fn commit(&mut self) -> Result<()> {
        if let Some(transaction) = self.uncommitted.take() {
            let ack = transaction.commit().await?.await?;
            self.end_offset = ack.offsets(&self.stream).map_or(self.end_offset, |it| it.end);
            self.task.reporter.parked(self.backlog.waiting());
        }
        Ok(())
    }

    /// The parked changes from this offset of their stream.
    pub async fn read(&self, from: u64) -> Result<Reader> {
        let options = ReadOptions::default().from(Place::Offset(from));
        Ok(self.task.client().read(&self.stream, options).await?)
    }

    /// The next change, and its offset among the parked ones.
    pub async fn next(&mut self, reader: &mut Reader) -> Result<Option<(u64, Delivery)>> {
        while let Some(event) = reader.try_next().await? {
            let Event::Record(record) = event else { continue };
            let Some(offset) = parked_from(&record) else {
                return Err(Error::stop(format!(
                    "another program has written to {:?}",
                    self.stream
                )));
            };
            let parked_at = record.offset;
            let ends_transaction =
                record.headers.iter().any(|it| it.name == ENDS_TRANSACTION_HEADER);
            let delivery = Delivery::decode(record, &mut self.tables).await?;
            return Ok(Some((parked_at, Delivery { offset, ends_transaction, ..delivery })));
        }
        Ok(None)
    }

    /// Lets go of the changes before this offset of their stream, and reads the rest anew.
    pub async fn forget_before(&mut self, replayed: u64) -> Result<()> {
        if self.producer.is_none() {
            return Ok(());
        }
        let (client, mut reader) = (self.task.client(), self.read(replayed).await?);
        if client.group(&self.stream, REPLAYED_GROUP).await?.offset != reader.next_offset() {
            client
                .seek_group(&self.stream, REPLAYED_GROUP, Place::Offset(reader.next_offset()))
                .await?;
        }
        self.backlog = Backlog::default();
        self.sent_schemas.clear();
        while let Some((_, delivery)) = self.next(&mut reader).await? {
            self.note(&delivery);
        }
        self.task.reporter.parked(self.backlog.waiting());
        Ok(())
    }

    async fn add(&mut self, delivery: &Delivery) -> Result<()> {
        let Some(producer) = &self.producer else { return Ok(()) };
        if delivery.is_row() && self.backlog.count() >= MAX_PARKED {
            return Err(delivery.refused(format_args!(
                "it follows a parked change, and {MAX_PARKED} are parked, which is the limit; mend \
                 the target and run `forebay sink replay`"
            )));
        }
        // With their schemas, the changes can be read like those of the pipeline's stream.
        for table in delivery.table.iter().chain(&delivery.previous) {
            if self.sent_schemas.insert(table.schema_id().to_owned()) {
                producer.commit(Commit::new().schema(&self.stream, table.to_stored())).await?;
            }
        }
        let mut record = Record::new(delivery.change.encode_to_vec())
            .subject(delivery.table.as_ref().map_or("", |table| table.subject()))
            .header(OFFSET_HEADER, delivery.offset.to_string());
        if delivery.ends_transaction {
            record = record.header(ENDS_TRANSACTION_HEADER, "");
        }
        self.uncommitted.get_or_insert_with(|| producer.begin()).send(&self.stream, record).await?;
        self.note(delivery);
        Ok(())
    }

    fn note(&mut self, delivery: &Delivery) {
        if self.is_for_batches && !delivery.is_row() {
            self.backlog.note_whole_table(delivery);
        } else {
            self.backlog.note(delivery);
        }
    }
}

/// For a parked change, its offset in the pipeline's stream.
pub fn parked_from(record: &StoredRecord) -> Option<u64> {
    let header = record.headers.iter().find(|header| header.name == OFFSET_HEADER)?;
    str::from_utf8(&header.value).ok()?.parse().ok()
}

/// While a table with no key is copied its live changes do not count, but replayed they would.
fn can_park(delivery: &Delivery) -> bool {
    let is_copied =
        matches!(delivery.change.operation(), Operation::CopiedRow | Operation::RetractedRow);
    delivery.is_row()
        && (!is_copied || delivery.table.as_ref().is_some_and(|table| table.has_key()))
}
