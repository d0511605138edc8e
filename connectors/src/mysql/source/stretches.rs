//! The parts of the stream that each follow the binlog without a break, under one selection.
//!
//! One begins when capture first starts, starts again, is rewound or gets another selection. All of
//! those happen as a run begins, when both the position and the stream's end are known exactly.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

use super::Config;
use super::position::Position;
use crate::source::outbox::Outbox;
use crate::v1::TableName;
use crate::{Error, Result};

const STATE_KEY: &str = "stretches";
const MAX_KEPT: usize = 16;

/// This is a stored format. Its positions are encoded.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Stretches {
    /// From the oldest.
    #[prost(message, repeated, tag = "1")]
    pub list: Vec<Stretch>,
    /// The id of the last rewind that was taken.
    #[prost(uint64, tag = "2")]
    pub last_rewind: u64,
    /// The raw stream's end when capture last started again.
    #[prost(uint64, tag = "3")]
    pub raw_start: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Stretch {
    /// From 1, with none left out.
    #[prost(uint64, tag = "1")]
    pub number: u64,
    #[prost(message, required, tag = "2")]
    pub start: Bound,
    /// The last has none.
    #[prost(message, optional, tag = "3")]
    pub end: Option<Bound>,
    #[prost(message, required, tag = "4")]
    pub choice: Choice,
    /// If it began with a rewind: the position up to which it repeats.
    #[prost(bytes = "bytes", optional, tag = "5")]
    pub repeats_until: Option<Bytes>,
    /// The tables that are copied again once it has, and so need not be repeated.
    #[prost(message, repeated, tag = "6")]
    pub copied: Vec<TableName>,
    /// It began with a copy of every table.
    #[prost(bool, tag = "7")]
    pub copies_all: bool,
}

/// A position, and the offset that the stream had there.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Bound {
    #[prost(bytes = "bytes", tag = "1")]
    pub position: Bytes,
    #[prost(uint64, tag = "2")]
    pub offset: u64,
}

/// Which tables are selected.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Choice {
    #[prost(string, optional, tag = "1")]
    pub database: Option<String>,
    #[prost(string, repeated, tag = "2")]
    pub tables: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    pub exclude_tables: Vec<String>,
}

impl Choice {
    pub fn of(config: &Config) -> Self {
        let (tables, excluded) = config.settings.selection.table_patterns();
        let database = config.database.name.clone();
        Self { database, tables: tables.to_vec(), exclude_tables: excluded.to_vec() }
    }
}

impl Bound {
    pub fn new(position: &Position, offset: u64) -> Self {
        Self { position: position.encode(), offset }
    }
}

impl Stretches {
    pub fn load(state: &BTreeMap<String, Bytes>) -> Result<Self> {
        Self::decode(state.get(STATE_KEY).cloned().unwrap_or_default())
            .map_err(|_| Error::stop(format!("cannot read {STATE_KEY:?} of the source's state")))
    }

    pub fn store(&self, outbox: &mut Outbox) {
        outbox.edits.push((STATE_KEY.to_owned(), Some(self.encode_to_vec().into())));
    }

    /// Moves the tables to the last one's `copied`. They come together, as each store encodes all.
    pub fn store_copied(&mut self, tables: &mut Vec<TableName>, outbox: &mut Outbox) {
        if let Some(last) = self.list.last_mut().filter(|_| !tables.is_empty()) {
            last.copied.append(tables);
            self.store(outbox);
        }
    }

    /// Ends the last at `end`, unless it has ended, and adds one, whose number it fills in.
    pub fn add(&mut self, end: Bound, stretch: Stretch) {
        let number = self.list.last_mut().map_or(1, |last| {
            last.end.get_or_insert(end);
            last.number + 1
        });
        self.list.push(Stretch { number, ..stretch });
        self.list.drain(..self.list.len().saturating_sub(MAX_KEPT));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copied_tables_are_stored_together_and_once() {
        let mut stretches = Stretches { list: vec![Stretch::default()], ..Stretches::default() };
        let names = ["a", "b"].map(|it| TableName { namespace: "d".into(), name: it.into() });
        let (mut tables, mut outbox) = (names.to_vec(), Outbox::default());
        stretches.store_copied(&mut tables, &mut outbox);
        stretches.store_copied(&mut tables, &mut outbox);
        let [(key, Some(value))] = &outbox.edits[..] else { panic!("{:?}", outbox.edits) };
        let loaded = Stretches::load(&BTreeMap::from([(key.clone(), value.clone())])).unwrap();
        assert_eq!(loaded.list[0].copied, names);
    }
}
