//! Turns fetched batches into the events that one reader is to get.
//!
//! A batch goes out as it is stored whenever the reader wants all of it. It is decoded only under a
//! filter or a rate limit, where a read starts or ends inside it, or for a client that cannot decode.

use std::collections::VecDeque;
use std::ops::Range;

use forebay_proto::batch::{self, BatchRecords};
use forebay_proto::limits::record_bytes;
use forebay_proto::v1::read_event::Event;
use forebay_proto::v1::{
    Compression, ReadEvent, Record, StoredBatch, StoredRecord, TransactionEnd,
};
use tokio::time::Instant;

use super::fetch::Fetched;
use super::filter::Matcher;
use super::pacer::Pacer;
use crate::disk::blocking;
use crate::pb::{Filter, Group};
use crate::state::Outcome;

/// One response's share of the runtime, counted in bytes. Decoding a record, or matching it against
/// a pattern, counts as `STEP_BYTES`.
pub(super) const RESPONSE_BYTES: usize = 1024 * 1024;
const STEP_BYTES: usize = 128;
const INLINE_DECOMPRESS_BYTES: u32 = 256 * 1024;

pub(super) struct Selector {
    /// What is still to be looked at.
    offsets: Range<u64>,
    records_left: u64,
    accepts_batches: bool,
    own_filter: Matcher,
    group_filter: Matcher,
    record_pacer: Pacer,
    byte_pacer: Pacer,
    /// The rest of the first fetched batch, once it has been begun.
    decoding: Option<BatchRecords>,
}

impl Selector {
    /// `max_records` is 0 for no limit.
    pub fn new(
        offsets: Range<u64>,
        max_records: u64,
        filter: Option<Filter>,
        accepts_batches: bool,
    ) -> Self {
        let mut own_filter = Matcher::default();
        own_filter.set(filter.as_ref());
        Self {
            offsets,
            records_left: if max_records == 0 { u64::MAX } else { max_records },
            accepts_batches,
            own_filter,
            group_filter: Matcher::default(),
            record_pacer: Pacer::new(Instant::now()),
            byte_pacer: Pacer::new(Instant::now()),
            decoding: None,
        }
    }

    pub fn follow_group(&mut self, group: &Group) {
        self.group_filter.set(group.filter.as_ref());
        self.record_pacer.set_rate(group.max_records_per_second, Instant::now());
        self.byte_pacer.set_rate(group.max_bytes_per_second, Instant::now());
    }

    pub fn offsets(&self) -> Range<u64> {
        self.offsets.clone()
    }

    pub fn records_left(&self) -> u64 {
        self.records_left
    }

    pub fn is_done(&self) -> bool {
        self.offsets.is_empty() || self.records_left == 0
    }

    /// The fetched batches are gone, and will be fetched again.
    pub fn forget_batch(&mut self) {
        self.decoding = None;
    }

    /// When the rate limits allow the next record.
    pub fn due(&self) -> Instant {
        self.record_pacer.due().max(self.byte_pacer.due())
    }

    /// Takes one response's worth from the front of `fetched`.
    pub async fn select(&mut self, fetched: &mut VecDeque<Fetched>) -> Outcome<Vec<ReadEvent>> {
        let now = Instant::now();
        let (mut events, mut spent) = (Vec::new(), 0);
        while spent < RESPONSE_BYTES && !self.is_done() && self.due() <= now {
            let Some(Fetched { at, batch }) = fetched.front() else { break };
            let offsets = at.offsets();
            if self.wants_whole(&offsets) {
                spent += batch.data.len();
                self.offsets.start = offsets.end;
                self.records_left -= offsets.end - offsets.start;
                events.push(Event::Batch(StoredBatch {
                    first_offset: at.first_offset,
                    append_time_us: at.time_us,
                    batch: Some(batch.clone()),
                    ends_transaction: at.ends_transaction,
                }));
            } else {
                let records = match &mut self.decoding {
                    Some(records) => records,
                    None => {
                        self.decoding.insert(open(batch, self.offsets.start - offsets.start).await?)
                    }
                };
                let mut record = records.next().unwrap_or_else(|| Err(batch_too_short()))?;
                spent += record_bytes(&record)
                    + STEP_BYTES * (1 + record.headers.len() + self.pattern_count());
                record.ends_transaction |=
                    at.ends_transaction && self.offsets.start + 1 == offsets.end;
                self.offer(record, at.time_us, now, &mut events);
            }
            if self.offsets.start == offsets.end {
                self.decoding = None;
                fetched.pop_front();
            }
        }
        Ok(events.into_iter().map(|event| ReadEvent { event: Some(event) }).collect())
    }

    fn pattern_count(&self) -> usize {
        self.own_filter.pattern_count() + self.group_filter.pattern_count()
    }

    fn wants_whole(&self, batch: &Range<u64>) -> bool {
        self.accepts_batches
            && self.pattern_count() == 0
            && !self.record_pacer.is_limited()
            && !self.byte_pacer.is_limited()
            && batch.start == self.offsets.start
            && batch.end <= self.offsets.end
            && batch.end - batch.start <= self.records_left
    }

    /// Deals with the record at the next offset.
    fn offer(
        &mut self,
        record: Record,
        append_time_us: i64,
        now: Instant,
        events: &mut Vec<Event>,
    ) {
        let offset = self.offsets.start;
        self.offsets.start += 1;
        let ends_transaction = record.ends_transaction;
        if self.own_filter.passes(&record.subject) && self.group_filter.passes(&record.subject) {
            self.records_left -= 1;
            self.record_pacer.charge(1, now);
            self.byte_pacer.charge(record_bytes(&record), now);
            let Record { subject, key, value, headers, event_time_us, .. } = record;
            events.push(Event::Record(StoredRecord {
                offset,
                append_time_us,
                subject,
                key,
                value,
                headers,
                event_time_us,
            }));
        }
        if ends_transaction {
            // An end with no record since the last one takes its place.
            events.pop_if(|last| matches!(last, Event::TransactionEnd(_)));
            events.push(Event::TransactionEnd(TransactionEnd { next_offset: offset + 1 }));
        }
    }
}

/// A batch's records, without the first `skip`.
async fn open(batch: &forebay_proto::v1::Batch, skip: u64) -> Outcome<BatchRecords> {
    let is_quick = skip == 0
        && (batch.compression() == Compression::None
            || batch.uncompressed_bytes <= INLINE_DECOMPRESS_BYTES);
    let batch = batch.clone();
    let open = move || {
        let mut records = batch::records(&batch)?;
        records.by_ref().take(skip as usize).try_for_each(|skipped| skipped.map(drop))?;
        Ok(records)
    };
    if is_quick { open() } else { blocking(open).await }
}

fn batch_too_short() -> forebay_proto::ApiError {
    forebay_proto::ApiError::new(
        forebay_proto::v1::Reason::Internal,
        "a stored batch has fewer records than its index row says",
    )
}
