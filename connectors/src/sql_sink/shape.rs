//! What a table of the target has been given of the source's schemas.

use std::collections::BTreeMap;

use prost::Message;

use crate::Table;
use crate::v1::Column;

/// What a table in the target has of the source's schema. This is a stored format.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Shape {
    /// The schema whose rows it takes. Empty if it has yet to be compared with one.
    #[prost(string, tag = "1")]
    pub schema_id: String,
    /// That schema's, and after a seek perhaps others that could not be dropped.
    #[prost(message, repeated, tag = "2")]
    pub columns: Vec<Column>,
    #[prost(uint32, repeated, tag = "3")]
    pub key_ids: Vec<u32>,
    /// What the source calls the table.
    #[prost(string, tag = "4")]
    pub source: String,
}

impl Shape {
    pub fn of(table: &Table) -> Self {
        Self {
            schema_id: table.schema_id().to_owned(),
            columns: table.columns().to_vec(),
            key_ids: table.key().map(|at| table.columns()[at].id).collect(),
            source: table.source_subject().to_owned(),
        }
    }

    /// Takes the columns to be those of `table` that have their names, whatever ids they had.
    pub fn identify_by_name(&mut self, table: &Table) {
        let mut new_ids = BTreeMap::new();
        for (column, spare_id) in self.columns.iter_mut().zip((0..=u32::MAX).rev()) {
            let same = table.columns().iter().find(|same| same.name == column.name);
            let id = same.map_or(spare_id, |same| same.id);
            new_ids.insert(std::mem::replace(&mut column.id, id), id);
        }
        self.key_ids = self.key_ids.iter().filter_map(|id| new_ids.get(id).copied()).collect();
    }

    pub fn key(&self) -> impl Iterator<Item = &Column> {
        self.key_ids.iter().filter_map(|&id| with_id(&self.columns, id))
    }

    pub fn key_names(&self) -> Vec<&str> {
        self.key().map(|column| column.name.as_str()).collect()
    }
}

/// What is known of a change of shape, and so how far it may go.
#[derive(Clone, Copy)]
pub(crate) enum Basis<'a> {
    /// The table has no rows to lose.
    Empty,
    /// The source changed it from this schema. After a seek, the target may have another.
    Announced(&'a Table),
    /// A row came in another schema, as after a seek. Nothing is dropped or converted.
    Unannounced,
}

impl<'a> Basis<'a> {
    /// Whether a column that the new schema lacks may be dropped.
    pub fn drops(self, column: &Column) -> bool {
        match self {
            Self::Empty => true,
            Self::Announced(previous) => with_id(previous.columns(), column.id).is_some(),
            Self::Unannounced => false,
        }
    }

    /// What the source changed a column from, if that is known. The target has it as `applied`.
    pub fn previous(self, applied: &'a Column) -> Option<&'a Column> {
        match self {
            Self::Empty => Some(applied),
            Self::Announced(previous) => with_id(previous.columns(), applied.id),
            Self::Unannounced => None,
        }
    }

    /// Whether the table may have NULL where the source has a new NOT NULL.
    pub fn may_have_nulls(self, is_tolerant: bool) -> bool {
        match self {
            Self::Empty => false,
            Self::Announced(_) => is_tolerant,
            Self::Unannounced => true,
        }
    }
}

pub(crate) fn with_id(columns: &[Column], id: u32) -> Option<&Column> {
    columns.iter().find(|column| column.id == id)
}
