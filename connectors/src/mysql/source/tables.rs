//! The captured tables as of the stream's position: turns what the catalog finds into records and copies.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

use super::copy::Copies;
use crate::mysql::Charsets;
use crate::mysql::binlog::{RowChange, RowDecoder, Rows, RowsKind, TableMap};
use crate::mysql::schema::{Cascade, Catalog, Effect, Layout, Scope};
use crate::source::outbox::{Outbox, change};
use crate::v1::{Change, Operation, TableName, TableSchema};
use crate::{Error, Result, Table};

/// The schema of each captured table, for those who have no connection to the server.
const STATE_PREFIX: &str = "captured/";
const MAX_PLANS: usize = 1024;

pub(super) struct Tables {
    pub catalog: Catalog,
    pub copies: Copies,
    pub outbox: Outbox,
    charsets: Charsets,
    copies_cascades: bool,
    /// By the address of the map, which each keeps alive.
    plans: HashMap<usize, Arc<Plan>>,
}

/// What to do with the rows under one table map.
pub(super) struct Plan {
    _map: Arc<TableMap>,
    /// If the table is captured.
    pub decoding: Option<(Arc<Table>, RowDecoder)>,
    /// Each child, with the places in a decoded row of the columns whose change reaches it. They are
    /// `None` if one of them is not decoded.
    cascades: Vec<(Cascade, Option<Vec<usize>>)>,
}

pub(super) fn captured(state: &BTreeMap<String, Bytes>) -> Result<Vec<Arc<Table>>> {
    let table = |(key, value): (&String, &Bytes)| {
        let unreadable = |_| Error::stop(format!("cannot read {key:?} of the source's state"));
        Table::new(TableSchema::decode(&value[..]).map_err(unreadable)?)
    };
    let stored = state.iter().filter(|(key, _)| key.starts_with(STATE_PREFIX));
    let mut tables = stored.map(table).collect::<Result<Vec<_>>>()?;
    tables.sort_unstable_by(|a, b| a.subject().cmp(b.subject()));
    Ok(tables)
}

impl Tables {
    pub fn load(scope: Scope, state: &BTreeMap<String, Bytes>) -> Result<Self> {
        let (charsets, copies_cascades) = (scope.dialect.charsets.clone(), scope.copies_cascades);
        let (catalog, mut outbox) = (Catalog::load(scope, state)?, Outbox::default());
        let copies = Copies::load(state, catalog.tables(), &mut outbox)?;
        Ok(Self { catalog, copies, outbox, charsets, copies_cascades, plans: HashMap::new() })
    }

    /// For tables that were adopted with no effect.
    pub fn store_all(&mut self) {
        self.catalog.tables().for_each(|table| store(table, true, &mut self.outbox));
    }

    /// Call it after every move of the catalog. It returns the tables that were truncated, which is
    /// for the caller to write.
    pub fn absorb(&mut self, effects: Vec<Effect>) -> Vec<Arc<Table>> {
        let Self { copies, outbox, .. } = self;
        let mut truncated = Vec::new();
        for effect in effects {
            match effect {
                Effect::Changed { table, previous, needs_copy } => {
                    let altered = Change {
                        rewrites_rows: needs_copy && previous.is_some(),
                        previous_schema_id: previous
                            .map(|it| it.schema_id().into())
                            .unwrap_or_default(),
                        ..change(Operation::SchemaChange, &[])
                    };
                    outbox.push(&table, altered);
                    store(&table, true, outbox);
                    match needs_copy {
                        true => copies.begin(&table, &[], outbox),
                        false => copies.follow(&table, outbox),
                    }
                }
                Effect::Copy(table) => copies.begin(&table, &[], outbox),
                Effect::Truncated(table) => truncated.push(table),
                Effect::Dropped(table) => {
                    outbox.push(&table, change(Operation::DropTable, &[]));
                    store(&table, false, outbox);
                    copies.cancel(&table, outbox);
                }
                Effect::Forgotten(table) => {
                    store(&table, false, outbox);
                    copies.cancel(&table, outbox);
                }
            }
        }
        // What was read of such a table may be of another shape.
        for table in self.catalog.lost().filter_map(|name| self.catalog.table(name)) {
            copies.interrupt(table, outbox);
        }
        outbox.edits.extend(self.catalog.take_edits());
        self.plans.clear();
        truncated
    }

    pub fn known_plan(&self, map: &Arc<TableMap>) -> Option<Arc<Plan>> {
        self.plans.get(&Arc::as_ptr(map).addr()).cloned()
    }

    /// What it puts in the outbox comes before the rows.
    pub async fn plan(&mut self, map: &Arc<TableMap>) -> Result<Arc<Plan>> {
        let mut effects = Vec::new();
        let layout = self.catalog.resolve(map, &mut effects).await?;
        if !effects.is_empty() || self.plans.len() >= MAX_PLANS {
            self.absorb(effects);
        }
        self.outbox.edits.extend(self.catalog.take_edits());
        let cascades =
            if self.copies_cascades { self.catalog.cascades(&map.table) } else { vec![] };
        let plan = self.plan_by(map, layout.as_deref(), cascades).await?;
        self.plans.insert(Arc::as_ptr(map).addr(), plan.clone());
        Ok(plan)
    }

    pub async fn plan_by(
        &self,
        map: &Arc<TableMap>,
        layout: Option<&Layout>,
        cascades: Vec<Cascade>,
    ) -> Result<Arc<Plan>> {
        let mut decoding = None;
        if let Some(layout) = layout {
            let table = layout.table.clone();
            let decoder = RowDecoder::new(map, table.columns(), &layout.places, &self.charsets);
            decoding =
                Some((table.clone(), decoder.await.map_err(|it| it.context(table.subject()))?));
        }
        let columns = decoding.as_ref().map_or(&[][..], |(table, _)| table.columns());
        let place = |name: &String| {
            columns.iter().position(|column| column.name.to_lowercase() == name.to_lowercase())
        };
        let with_places = |cascade: Cascade| {
            let places = cascade.on_update.iter().map(place).collect();
            (cascade, places)
        };
        let cascades = cascades.into_iter().map(with_places).collect();
        Ok(Arc::new(Plan { _map: map.clone(), decoding, cascades }))
    }

    /// The tables that may not be read for now.
    pub fn held(&self) -> HashSet<TableName> {
        self.catalog.lost().cloned().collect()
    }
}

impl Plan {
    /// The children that one of `rows` may have changed. `row` is `None` if they are not decoded.
    pub fn cascaded<'a>(
        &'a self,
        rows: &'a Rows,
        row: Option<&'a RowChange>,
    ) -> impl Iterator<Item = Arc<Table>> {
        let differs = move |&at: &usize| match row {
            Some(RowChange { before: Some(before), after: Some(after) }) => {
                before.values.get(at) != after.values.get(at)
            }
            _ => true,
        };
        let reaches = move |(cascade, places): &&(Cascade, Option<Vec<usize>>)| match rows.kind {
            _ if !rows.checks_foreign_keys => false,
            RowsKind::Insert => false,
            RowsKind::Delete => cascade.on_delete,
            RowsKind::Update => places.as_ref().is_none_or(|places| places.iter().any(differs)),
        };
        self.cascades.iter().filter(reaches).map(|(cascade, _)| cascade.child.clone())
    }
}

fn store(table: &Table, is_captured: bool, outbox: &mut Outbox) {
    let schema = is_captured.then(|| table.schema().encode_to_vec().into());
    outbox.edits.push((format!("{STATE_PREFIX}{}", table.id()), schema));
}
