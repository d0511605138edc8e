//! What the tracker knows of one table, and its form in the source's state, which is a stored format.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

use super::Version;
use crate::postgres::source::catalog::Oid;
use crate::source::outbox::Outbox;
use crate::v1::TableSchema;
use crate::{Error, Result};

const STATE_PREFIX: &str = "table/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(super) enum Standing {
    Live = 0,
    /// It is not as its version has it. Its changes are dropped until it is described and copied.
    InDoubt = 1,
    /// The same, and it has an [`Obstacle`](super::Obstacle).
    LeftOut = 2,
}

pub(super) struct Entry {
    pub version: Arc<Version>,
    pub standing: Standing,
    /// The highest column number of any version.
    pub last_column: i16,
    /// The trigger failed to describe a statement, which may have altered it.
    pub has_gap: bool,
}

/// An [`Entry`] in the source's state.
#[derive(Message)]
struct Stored {
    /// JSON.
    #[prost(bytes, tag = "1")]
    description: Vec<u8>,
    #[prost(message, required, tag = "2")]
    schema: TableSchema,
    #[prost(enumeration = "Standing", tag = "3")]
    standing: i32,
    #[prost(int32, tag = "4")]
    last_column: i32,
    #[prost(bool, tag = "5")]
    has_gap: bool,
}

impl Entry {
    pub fn load_all(state: &BTreeMap<String, Bytes>) -> Result<Vec<Self>> {
        let mut entries = Vec::new();
        for (key, value) in state.iter().filter(|(key, _)| key.starts_with(STATE_PREFIX)) {
            let unreadable = || Error::stop(format!("cannot read {key:?} of the source's state"));
            let stored = Stored::decode(&value[..]).map_err(|_| unreadable())?;
            let description =
                serde_json::from_slice(&stored.description).map_err(|_| unreadable())?;
            entries.push(Self {
                standing: stored.standing(),
                last_column: stored.last_column.try_into().map_err(|_| unreadable())?,
                has_gap: stored.has_gap,
                version: Version::with_schema(Arc::new(description), stored.schema)?,
            });
        }
        Ok(entries)
    }

    pub fn erase(oid: Oid, outbox: &mut Outbox) {
        outbox.edits.push((format!("{STATE_PREFIX}{oid}"), None));
    }

    pub fn store(&self, outbox: &mut Outbox) {
        let stored = Stored {
            description: serde_json::to_vec(&*self.version.description).unwrap_or_default(),
            schema: self.version.table.schema().clone(),
            standing: self.standing.into(),
            last_column: self.last_column.into(),
            has_gap: self.has_gap,
        };
        let key = format!("{STATE_PREFIX}{}", self.version.description.oid);
        outbox.edits.push((key, Some(stored.encode_to_vec().into())));
    }
}
