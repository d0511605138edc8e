//! Records that identify themselves. The key names the write and the place in it, and a digest of
//! the whole record is noted when it is sent and again when it is read.

use std::collections::BTreeMap;

use forebay_client::proto::v1;
use forebay_client::{Bytes, Commit, Record, StoredRecord};
use rand::RngExt;
use rand::rngs::StdRng;

use crate::history::{GroupCommit, Posting, RecordId, Seen, Sent, Write};

/// A transaction, both as it is sent and as the history describes it.
#[derive(Clone)]
pub(super) struct Draft {
    pub(super) write: Write,
    /// Stream, key and value.
    records: Vec<(&'static str, Bytes, Bytes)>,
    group_commit: Option<v1::GroupCommit>,
}

impl Draft {
    pub(super) fn new(id: u64, producer: &str, epoch: u64) -> Self {
        // Some writes have no position, and must leave the previous one alone.
        let sets_position = !id.is_multiple_of(5);
        let write =
            Write { id, producer: producer.into(), epoch, sets_position, ..Write::default() };
        Self { write, records: Vec::new(), group_commit: None }
    }

    pub(super) fn add(&mut self, stream: &'static str, value: Bytes, posting: Option<Posting>) {
        let sent = self.write.records.entry(stream.into()).or_default();
        let key = Bytes::from(RecordId { write: self.write.id, place: sent.len() }.to_string());
        sent.push(Sent { digest: digest(stream, &key, &value), posting });
        self.records.push((stream, key, value));
    }

    pub(super) fn carry(&mut self, commit: v1::GroupCommit) {
        self.write.commit = Some(describe(&commit));
        self.group_commit = Some(commit);
    }

    pub(super) fn records(&self) -> impl Iterator<Item = (&'static str, Record)> {
        self.records.iter().map(|(stream, key, value)| {
            (*stream, Record::new(value.clone()).key(key.clone()).subject(*stream))
        })
    }

    /// All but the records.
    pub(super) fn attachments(&self) -> Commit {
        let commit = self.position().into_iter().fold(Commit::new(), Commit::position);
        self.group_commit.iter().cloned().fold(commit, Commit::group_commit)
    }

    pub(super) fn commit(&self) -> Commit {
        self.records()
            .fold(self.attachments(), |commit, (stream, record)| commit.record(stream, record))
    }

    pub(super) fn request(&self) -> v1::AppendRequest {
        let mut records = BTreeMap::<_, Vec<_>>::new();
        for (stream, key, value) in self.records.iter().cloned() {
            let record = v1::Record { subject: stream.into(), key, value, ..Default::default() };
            records.entry(stream).or_default().push(record);
        }
        let write = |(stream, records): (&str, _)| v1::Write {
            stream: stream.into(),
            records,
            ..Default::default()
        };
        v1::AppendRequest {
            writes: records.into_iter().map(write).collect(),
            producer: self.write.producer.clone(),
            epoch: self.write.epoch,
            sequence: self.write.sequence.unwrap_or_default(),
            position: self.position(),
            group_commits: self.group_commit.iter().cloned().collect(),
            ..Default::default()
        }
    }

    fn position(&self) -> Option<Bytes> {
        self.write.sets_position.then(|| Bytes::copy_from_slice(&self.write.id.to_be_bytes()))
    }
}

/// A position that was never written reads as an id that no write has.
pub(super) fn read_position(bytes: &[u8]) -> u64 {
    bytes.try_into().map_or(u64::MAX, u64::from_be_bytes)
}

/// Random bytes, which take their room on disk even when compressed.
pub(super) fn filler(rng: &mut StdRng, least_bytes: usize, most_bytes: usize) -> Bytes {
    let mut value = vec![0; rng.random_range(least_bytes..=most_bytes)];
    rng.fill(&mut value[..]);
    value.into()
}

pub(super) fn describe(commit: &v1::GroupCommit) -> GroupCommit {
    GroupCommit {
        stream: commit.stream.clone(),
        group: commit.group.clone(),
        generation: commit.generation,
        from: commit.from_offset,
        to: commit.to_offset,
    }
}

/// The records of one read, in the order of their arrival.
#[derive(Default)]
pub(super) struct Transcript {
    pub(super) records: Vec<Seen>,
}

impl Transcript {
    pub(super) fn record(&mut self, record: &StoredRecord) {
        self.records.push(Seen {
            offset: record.offset,
            id: read_key(&record.key),
            digest: digest(&record.subject, &record.key, &record.value),
            ends_transaction: false,
        });
    }

    /// An end that names another offset marks nothing, and so shows as a torn transaction.
    pub(super) fn transaction_end(&mut self, next_offset: u64) {
        if let Some(last) = self.records.last_mut() {
            last.ends_transaction = next_offset.checked_sub(1) == Some(last.offset);
        }
    }
}

fn read_key(key: &[u8]) -> Option<RecordId> {
    let (write, place) = str::from_utf8(key).ok()?.strip_prefix('w')?.split_once('.')?;
    Some(RecordId { write: write.parse().ok()?, place: place.parse().ok()? })
}

fn digest(subject: &str, key: &[u8], value: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for field in [subject.as_bytes(), key, value] {
        hasher.update(&field.len().to_le_bytes());
        hasher.update(field);
    }
    hasher.finalize()
}
