//! Markers: logical messages by which a run finds the place in the stream of something it has read.

use crate::postgres::sql;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Marker {
    Survey(u64),
    Read(u64),
}

/// Its prefix is random, so the markers of earlier runs and of others mean nothing to it.
#[derive(Clone)]
pub(super) struct Markers {
    prefix: String,
}

impl Markers {
    pub fn new() -> Self {
        Self { prefix: format!("_forebay_{}", uuid::Uuid::new_v4().simple()) }
    }

    /// The marker comes after every transaction that was visible when this commits.
    pub fn emit_sql(&self, marker: Marker) -> String {
        let content = match marker {
            Marker::Survey(number) => format!("survey {number}"),
            Marker::Read(number) => format!("read {number}"),
        };
        let prefix = sql::literal(&self.prefix);
        format!("SELECT pg_logical_emit_message(true, {prefix}, '{content}'::text)")
    }

    pub fn parse(&self, prefix: &[u8], content: &[u8]) -> Option<Marker> {
        let content = str::from_utf8(content).ok().filter(|_| prefix == self.prefix.as_bytes())?;
        match content.split_once(' ')? {
            ("survey", number) => number.parse().ok().map(Marker::Survey),
            ("read", number) => number.parse().ok().map(Marker::Read),
            _ => None,
        }
    }
}
