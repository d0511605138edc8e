//! Maps the rows of a leaf, as the stream has them, to the schema of its table.

use std::sync::Arc;

use super::Version;
use super::values::UNCHANGED;
use crate::postgres::source::catalog::Column;
use crate::postgres::source::stream::pgoutput::{Datum, Relation, Tuple};
use crate::v1::{Change, Operation, Row};

pub(crate) struct Layout {
    pub version: Arc<Version>,
    /// For each column that the stream has: its place in the schema, and whether it is of the identity.
    places: Vec<(Option<usize>, bool)>,
}

impl Layout {
    /// `None` if the leaf is not as this version has it.
    pub fn new(version: Arc<Version>, relation: &Relation) -> Option<Self> {
        let table = &version.description;
        let leaf = table.leaf(relation.oid)?;
        let named = |name: &String| table.columns.iter().find(|column| column.name == *name);
        let known: Vec<&Column> = match &leaf.order {
            Some(names) => names.iter().map(named).collect::<Option<_>>()?,
            None => table.columns.iter().collect(),
        };
        let (mut sent, mut places) = (relation.columns.iter().peekable(), Vec::new());
        for column in known {
            // Whether generated columns are sent depends on the server and the publication.
            let Some(sent) = sent.next_if(|sent| sent.name == column.name) else {
                column.generation.as_ref()?;
                continue;
            };
            let is_key = version.key().any(|key| key.number == column.number);
            if (sent.type_oid, sent.modifier) != (column.r#type.oid, column.r#type.modifier)
                || (!relation.logs_whole_rows && sent.is_identity != is_key)
            {
                return None;
            }
            let place = version.columns().position(|it| it.number == column.number);
            places.push((place.filter(|_| column.generation.is_none()), sent.is_identity));
        }
        let is_identified = relation.logs_whole_rows || version.table.has_key();
        (sent.next().is_none() && is_identified).then_some(Self { version, places })
    }

    /// `None` if a value does not fit this version.
    pub fn change(
        &self,
        operation: Operation,
        old: Option<Tuple>,
        new: Option<Tuple>,
    ) -> Option<Change> {
        let row =
            |tuple: Option<Tuple>| tuple.map_or(Some(None), |tuple| self.row(tuple).map(Some));
        let (before, mut after) = (row(old)?, row(new)?);
        // The old row has a large value in full, if it has that column at all.
        if let (Some(before), Some(after)) = (&before, &mut after) {
            for (new, old) in after.values.iter_mut().zip(&before.values) {
                if *new == UNCHANGED {
                    new.clone_from(old);
                }
            }
        }
        Some(Change { operation: operation.into(), before, after, ..Change::default() })
    }

    fn row(&self, tuple: Tuple) -> Option<Row> {
        (tuple.width == self.places.len()).then_some(())?;
        let mut values = vec![UNCHANGED; self.version.columns().len()];
        for (datum, &(place, is_identity)) in tuple.zip(&self.places) {
            let Some(place) = place.filter(|_| is_identity || !tuple.is_identity_only) else {
                continue;
            };
            values[place] = match datum {
                Datum::Unchanged => continue,
                Datum::Null => self.version.value(place, None)?,
                Datum::Text(text) => self.version.value(place, Some(text))?,
            };
        }
        Some(Row { values })
    }
}
