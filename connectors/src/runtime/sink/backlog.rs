//! What a sink has parked and not replayed, and which later changes bear on that. It does no I/O.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use prost::Message;
use xxhash_rust::xxh3::xxh3_128;

use crate::Table;
use crate::sink::Delivery;
use crate::v1::Operation;

#[derive(Default)]
pub(super) struct Backlog {
    /// In the pipeline's stream.
    offsets: HashSet<u64>,
    /// By table id.
    tables: HashMap<String, ParkedRows>,
}

#[derive(Default)]
struct ParkedRows {
    count: u64,
    /// From the hash of a key to the offset of its first parked change.
    keys: HashMap<u128, u64>,
    /// What makes a key changed at this offset, so any later row may be one of them.
    all_after: Option<u64>,
}

impl Backlog {
    /// How many changes it has noted, void ones too.
    pub fn count(&self) -> usize {
        self.offsets.len()
    }

    pub fn has(&self, offset: u64) -> bool {
        self.offsets.contains(&offset)
    }

    /// How many changes a replay would apply.
    pub fn waiting(&self) -> u64 {
        self.tables.values().map(|rows| rows.count).sum()
    }

    /// Whether the change bears on one that was parked before it.
    pub fn concerns(&self, delivery: &Delivery) -> bool {
        let Some(table) = &delivery.table else { return false };
        let Some(rows) = self.tables.get(table.id()) else { return false };
        if !delivery.is_row() {
            return voids_rows(delivery) || delivery.change.operation() == Operation::SchemaChange;
        }
        let firsts = keys(table, delivery).filter_map(|key| rows.keys.get(&key));
        firsts.chain(&rows.all_after).any(|first| *first < delivery.offset)
    }

    /// For a sink that sends batches: whether the change must wait for one that was parked before it.
    pub fn holds_up(&self, delivery: &Delivery) -> bool {
        let Some(table) = delivery.table.as_ref().filter(|_| !delivery.is_row()) else {
            return self.concerns(delivery);
        };
        let Some(rows) = self.tables.get(table.id()) else { return false };
        let is_rekeyed =
            delivery.previous.as_ref().is_some_and(|it| identity(it) != identity(table));
        let is_earlier = |first: &u64| *first < delivery.offset;
        rows.all_after.iter().any(is_earlier)
            || ((voids_rows(delivery) || is_rekeyed) && rows.keys.values().any(is_earlier))
    }

    pub fn note_whole_table(&mut self, delivery: &Delivery) {
        let table_id = delivery.table.as_ref().map(|table| table.id().to_owned());
        let rows = self.tables.entry(table_id.unwrap_or_default()).or_default();
        rows.count += 1;
        rows.all_after.get_or_insert(delivery.offset);
        self.offsets.insert(delivery.offset);
    }

    pub fn note(&mut self, delivery: &Delivery) {
        let Some(table) = &delivery.table else { return };
        let table_id = table.id();
        self.offsets.insert(delivery.offset);
        if delivery.is_row() {
            let rows = self.tables.entry(table_id.to_owned()).or_default();
            rows.count += 1;
            for key in keys(table, delivery) {
                rows.keys.entry(key).or_insert(delivery.offset);
            }
        } else if voids_rows(delivery) {
            self.tables.remove(table_id);
        } else if delivery.previous.as_ref().map(identity) != Some(identity(table))
            && let Some(rows) = self.tables.get_mut(table_id)
        {
            rows.all_after.get_or_insert(delivery.offset);
        }
    }
}

/// The ids of the columns that tell rows apart.
fn identity(table: &Arc<Table>) -> Vec<u32> {
    if table.has_key() {
        table.key().map(|at| table.columns()[at].id).collect()
    } else {
        table.columns().iter().map(|column| column.id).collect()
    }
}

fn keys(table: &Table, delivery: &Delivery) -> impl Iterator<Item = u128> {
    let rows = delivery.change.before.iter().chain(&delivery.change.after);
    rows.map(|row| {
        xxh3_128(&if table.has_key() { table.encode_key(row) } else { row.encode_to_vec() })
    })
}

/// Whether it leaves nothing of the table's earlier changes.
pub(super) fn voids_rows(delivery: &Delivery) -> bool {
    use Operation::{CopyBegin, DropTable, Truncate};
    matches!(delivery.change.operation(), Truncate | DropTable | CopyBegin)
}
