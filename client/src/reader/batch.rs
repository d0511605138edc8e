//! Turns a stored batch into events, one at a time.

use forebay_proto::batch::{self, BatchRecords};
use forebay_proto::v1::{Compression, StoredBatch, StoredRecord};
use tokio::task::spawn_blocking;

use super::Event;
use crate::{Error, Result};

/// Less than this is decompressed in less time than the hand-over to another thread takes.
const INLINE_DECOMPRESSION_BYTES: u32 = 64 * 1024;

pub(super) struct BatchEvents {
    records: BatchRecords,
    next_offset: u64,
    end_offset: u64,
    append_time_us: i64,
    last_ends_transaction: bool,
    /// The record just yielded ended a transaction.
    owes_end: bool,
}

impl BatchEvents {
    /// The batch's offsets must have been checked not to overflow.
    pub(super) async fn open(stored: StoredBatch) -> Result<Self> {
        let batch = stored.batch.unwrap_or_default();
        let end_offset = stored.first_offset + u64::from(batch.record_count);
        let is_slow = batch.compression() != Compression::None
            && batch.uncompressed_bytes > INLINE_DECOMPRESSION_BYTES;
        let records = if is_slow {
            spawn_blocking(move || batch::records(&batch)).await.map_err(Error::local)?
        } else {
            batch::records(&batch)
        };
        Ok(Self {
            records: records.map_err(Error::protocol)?,
            next_offset: stored.first_offset,
            end_offset,
            append_time_us: stored.append_time_us,
            last_ends_transaction: stored.ends_transaction,
            owes_end: false,
        })
    }
}

impl Iterator for BatchEvents {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Result<Event>> {
        if std::mem::take(&mut self.owes_end) {
            return Some(Ok(Event::TransactionEnd { next_offset: self.next_offset }));
        }
        let offset = self.next_offset;
        let record = match (self.records.next(), offset < self.end_offset) {
            (Some(Ok(record)), true) => record,
            (None, false) => return None,
            (Some(Err(error)), _) => return Some(Err(Error::protocol(error))),
            _ => return Some(Err(Error::protocol("a batch has a false record count"))),
        };
        self.next_offset += 1;
        self.owes_end = record.ends_transaction
            || (self.last_ends_transaction && self.next_offset == self.end_offset);
        Some(Ok(Event::Record(StoredRecord {
            offset,
            append_time_us: self.append_time_us,
            subject: record.subject,
            key: record.key,
            value: record.value,
            headers: record.headers,
            event_time_us: record.event_time_us,
        })))
    }
}

#[cfg(test)]
mod tests {
    use forebay_proto::batch::BatchBuilder;
    use forebay_proto::v1::Record;

    use super::*;

    fn stored(marks: &[bool], ends_transaction: bool) -> StoredBatch {
        let mut builder = BatchBuilder::default();
        for &ends_transaction in marks {
            let value = vec![7; 40_000].into();
            builder.push(&Record { value, ends_transaction, ..Record::default() });
        }
        let batch = Some(builder.finish(Compression::Lz4));
        StoredBatch { first_offset: 10, append_time_us: 0, batch, ends_transaction }
    }

    async fn outline(stored: StoredBatch) -> Result<String> {
        let word = |event| match event {
            Event::Record(record) => format!("{} ", record.offset),
            Event::TransactionEnd { next_offset } => format!("end({next_offset}) "),
        };
        BatchEvents::open(stored).await?.map(|event| event.map(word)).collect()
    }

    #[tokio::test]
    async fn each_transaction_ends_once() {
        assert_eq!(outline(stored(&[true, false], false)).await.unwrap(), "10 end(11) 11 ");
        assert_eq!(outline(stored(&[false, false], true)).await.unwrap(), "10 11 end(12) ");
        assert_eq!(outline(stored(&[true], true)).await.unwrap(), "10 end(11) ");
    }

    #[tokio::test]
    async fn a_false_count_is_an_error() {
        for record_count in [1, 3] {
            let mut stored = stored(&[false, false], true);
            stored.batch.as_mut().unwrap().record_count = record_count;
            assert!(outline(stored).await.unwrap_err().to_string().contains("record count"));
        }
    }
}
