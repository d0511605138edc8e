//! Building, checking and reading a [`Batch`].

use bytes::{Buf, Bytes};
use prost::Message;

use crate::ApiError;
use crate::limits::{self, MAX_BATCH_BYTES, MAX_BATCH_RECORDS};
use crate::v1::{Batch, Compression, Reason, Record};
use crate::wire::{NotProtobuf, Value, take_field};

/// The number of `Records.records`.
const RECORDS_FIELD: u32 = 1;
/// zstd's fastest ordinary level: batches are compressed on the writer's critical path.
const ZSTD_LEVEL: i32 = 1;

/// Encodes records as they come. The caller keeps the batch within [`limits`].
#[derive(Debug, Default)]
pub struct BatchBuilder {
    encoded: Vec<u8>,
    record_count: usize,
}

impl BatchBuilder {
    /// An empty batch, with room for `bytes` of encoded records.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { encoded: Vec::with_capacity(bytes), record_count: 0 }
    }

    /// How much [`push`](Self::push) would add to [`bytes`](Self::bytes).
    pub fn encoded_len(record: &Record) -> usize {
        prost::encoding::message::encoded_len(RECORDS_FIELD, record)
    }

    /// Adds a record.
    pub fn push(&mut self, record: &Record) {
        // With many streams most batches have one record, which growing by doubling would copy twice.
        if self.encoded.is_empty() {
            self.encoded.reserve(Self::encoded_len(record));
        }
        prost::encoding::message::encode(RECORDS_FIELD, record, &mut self.encoded);
        self.record_count += 1;
    }

    /// How many records have been added.
    pub fn record_count(&self) -> usize {
        self.record_count
    }

    /// The size of the batch so far, before compression.
    pub fn bytes(&self) -> usize {
        self.encoded.len()
    }

    /// Seals the batch. It is left uncompressed if compression would not make it smaller.
    pub fn finish(self, compression: Compression) -> Batch {
        let compressed = match compression {
            Compression::None => None,
            Compression::Lz4 => Some(lz4_flex::block::compress(&self.encoded)),
            Compression::Zstd => zstd::bulk::compress(&self.encoded, ZSTD_LEVEL).ok(),
        };
        let uncompressed_bytes = u32::try_from(self.encoded.len()).unwrap_or(u32::MAX);
        let (compression, mut data) = match compressed {
            Some(data) if data.len() < self.encoded.len() => (compression, data),
            _ => (Compression::None, self.encoded),
        };
        // Byte budgets count the length, so the batch must not hold much more than that.
        if data.capacity() > 2 * data.len() {
            data.shrink_to_fit();
        }
        Batch {
            compression: compression.into(),
            record_count: u32::try_from(self.record_count).unwrap_or(u32::MAX),
            uncompressed_bytes,
            data: data.into(),
        }
    }
}

/// What [`validate`] found out about the transactions in a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// Some record has `ends_transaction` set.
    pub any: bool,
    /// A record before the last has, so the batch holds several transactions.
    pub several_transactions: bool,
}

/// Checks all of a batch, so that any protobuf library will decode it to what it claims to hold.
/// It allocates no more than `uncompressed_bytes`, and only if the batch is compressed.
pub fn validate(batch: &Batch) -> Result<Marks, ApiError> {
    let encoded = decompress(batch)?;
    let mut rest = &encoded[..];
    let mut marks = Marks::default();
    let mut count = 0;
    while !rest.is_empty() {
        let Ok((RECORDS_FIELD, Value::Bytes(record))) = take_field(&mut rest) else {
            return Err(malformed(format!("record {count} is not a field of `Records`")));
        };
        let shape = RecordShape::of(record)
            .map_err(|_| malformed(format!("record {count} is not a valid `Record`")))?;
        limits::check_record_shape(shape.bytes, shape.subject_bytes, shape.headers)?;
        marks = Marks { any: marks.any || shape.ends_transaction, several_transactions: marks.any };
        count += 1;
        if count > batch.record_count {
            break;
        }
    }
    if count != batch.record_count {
        let found = if count > batch.record_count { "more".to_owned() } else { count.to_string() };
        let claimed = batch.record_count;
        return Err(malformed(format!("record_count says {claimed}, but it holds {found}")));
    }
    Ok(marks)
}

/// Decompresses a batch, for its records to be decoded one at a time.
pub fn records(batch: &Batch) -> Result<BatchRecords, ApiError> {
    Ok(BatchRecords { rest: decompress(batch)? })
}

/// The records of a batch. Keys and values share the batch's memory.
#[derive(Debug, Default)]
pub struct BatchRecords {
    rest: Bytes,
}

impl Iterator for BatchRecords {
    type Item = Result<Record, ApiError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        let mut after = &self.rest[..];
        let Ok((RECORDS_FIELD, Value::Bytes(record))) = take_field(&mut after) else {
            self.rest.clear();
            return Some(Err(malformed("it is not a `Records` message")));
        };
        let record_len = record.len();
        self.rest.advance(self.rest.len() - after.len() - record_len);
        Some(Record::decode(self.rest.split_to(record_len)).map_err(malformed))
    }
}

/// Checks the count and size that a batch declares, without looking at its data.
pub fn check_declared(batch: &Batch) -> Result<(), ApiError> {
    let fix = "send smaller batches";
    let bytes = batch.data.len().max(batch.uncompressed_bytes as usize);
    limits::check("bytes in a batch", bytes, MAX_BATCH_BYTES, fix)?;
    limits::check("records in a batch", batch.record_count as usize, MAX_BATCH_RECORDS, fix)?;
    if batch.record_count == 0 {
        return Err(malformed("record_count is 0"));
    }
    Ok(())
}

fn decompress(batch: &Batch) -> Result<Bytes, ApiError> {
    check_declared(batch)?;
    let declared = batch.uncompressed_bytes as usize;
    // Both decoders stop at `declared` bytes, which defuses a compression bomb.
    let decompressed = match Compression::try_from(batch.compression) {
        Ok(Compression::None) => Ok(batch.data.clone()),
        Ok(Compression::Lz4) => lz4_flex::block::decompress(&batch.data, declared)
            .map(Bytes::from)
            .map_err(|error| error.to_string()),
        Ok(Compression::Zstd) => zstd::bulk::decompress(&batch.data, declared)
            .map(Bytes::from)
            .map_err(|error| error.to_string()),
        Err(_) => return Err(malformed(format!("compression {} is unknown", batch.compression))),
    };
    match decompressed {
        Ok(data) if data.len() == declared => Ok(data),
        Ok(data) => Err(malformed(format!(
            "uncompressed_bytes says {declared}, but it holds {}",
            data.len()
        ))),
        Err(cause) => Err(malformed(format!(
            "it does not decompress to the {declared} bytes that uncompressed_bytes says ({cause})"
        ))),
    }
}

fn malformed(cause: impl std::fmt::Display) -> ApiError {
    let message = format!("malformed batch: {cause}; encode it as records.proto describes");
    ApiError::new(Reason::MalformedBatch, message)
}

#[derive(Default)]
struct RecordShape {
    bytes: usize,
    subject_bytes: usize,
    headers: usize,
    ends_transaction: bool,
}

impl RecordShape {
    /// The field numbers are those of `Record` and `Header`.
    #[inline]
    fn of(mut record: &[u8]) -> Result<Self, NotProtobuf> {
        let mut shape = Self::default();
        while !record.is_empty() {
            match take_field(&mut record)? {
                (1, Value::Bytes(subject)) => {
                    shape.subject_bytes = text_len(subject)?;
                    shape.bytes += subject.len();
                }
                (2 | 3, Value::Bytes(bytes)) => shape.bytes += bytes.len(),
                (4, Value::Bytes(mut header)) => {
                    shape.headers += 1;
                    while !header.is_empty() {
                        shape.bytes += match take_field(&mut header)? {
                            (1, Value::Bytes(name)) => text_len(name)?,
                            (2, Value::Bytes(value)) => value.len(),
                            _ => return Err(NotProtobuf),
                        };
                    }
                }
                (5, Value::Varint(_)) => {}
                // Libraries disagree on what a larger number means as a bool.
                (6, Value::Varint(flag @ (0 | 1))) => shape.ends_transaction = flag == 1,
                _ => return Err(NotProtobuf),
            }
        }
        Ok(shape)
    }
}

fn text_len(bytes: &[u8]) -> Result<usize, NotProtobuf> {
    str::from_utf8(bytes).map(str::len).map_err(|_| NotProtobuf)
}
