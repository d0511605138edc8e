//! A log entry in memory and between nodes.

use bytes::Bytes;

use crate::pb::{self, LogId, Part};

/// What an entry or a part costs beyond its bytes, so that byte budgets also bound counts.
const OVERHEAD_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A new leader's first entry.
    Blank = 0,
    /// The body is a [`pb::Membership`].
    Membership = 1,
    /// The body is a [`pb::Command`].
    Command = 2,
}

impl Kind {
    pub fn from_number(number: u32) -> Option<Self> {
        [Self::Blank, Self::Membership, Self::Command]
            .into_iter()
            .find(|kind| *kind as u32 == number)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub id: LogId,
    pub kind: Kind,
    pub body: Bytes,
    /// The payload: a batch for each stream written. Applying an entry never needs it.
    pub parts: Vec<Part>,
}

impl Entry {
    pub fn memory_bytes(&self) -> usize {
        memory_bytes(&self.body, &self.parts)
    }

    pub fn is_intact(&self) -> bool {
        self.parts.iter().all(Part::is_intact)
    }

    /// Turns damaged parts into stubs, so that the rest can be passed on.
    pub fn without_damage(mut self) -> Self {
        self.parts
            .iter_mut()
            .filter(|part| !part.is_intact())
            .for_each(|part| *part = Part::stub());
        self
    }

    /// Checks an entry from a peer. Parts keep the checksum that the leader gave them on arrival.
    pub fn from_wire(entry: pb::Entry) -> Option<Self> {
        let kind = Kind::from_number(entry.kind)?;
        let entry = Self { id: entry.id?, kind, body: entry.body, parts: entry.parts };
        (entry.parts.len() <= usize::from(u16::MAX) && entry.is_intact()).then_some(entry)
    }

    pub fn into_wire(self) -> pb::Entry {
        pb::Entry { id: Some(self.id), kind: self.kind as u32, body: self.body, parts: self.parts }
    }
}

pub(crate) fn memory_bytes(body: &[u8], parts: &[Part]) -> usize {
    let parts: usize = parts.iter().map(|part| part.data.len() + OVERHEAD_BYTES).sum();
    OVERHEAD_BYTES + body.len() + parts
}

impl Part {
    pub(crate) fn new(data: Bytes) -> Self {
        Self { crc: crc32fast::hash(&data), data }
    }

    /// A part whose bytes are gone. No batch is empty, so this is never mistaken for one.
    pub(crate) fn stub() -> Self {
        Self::default()
    }

    /// Stands for a part that should be there and is not. It reads as damaged, never as a stub.
    pub(crate) fn lost() -> Self {
        Self { crc: !crc32fast::hash(&[0]), data: Bytes::from_static(&[0]) }
    }

    pub(crate) fn is_stub(&self) -> bool {
        self.data.is_empty()
    }

    pub(crate) fn is_intact(&self) -> bool {
        crc32fast::hash(&self.data) == self.crc
    }
}

impl LogId {
    /// The index after `id`, or 0 for an empty log.
    pub(crate) fn next_index(id: Option<Self>) -> u64 {
        id.map_or(0, |id| id.index + 1)
    }
}
