//! What a sink knows of each table that it keeps. An engine stores it in its ledger.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Shape, State};
use crate::translate::check_may_take_name;
use crate::v1::TableName;
use crate::{Result, Table};

/// The tables that rows go to, and by the rules of which state. It is one, but for an interrupted copy.
pub(crate) type Routes<Target> = Arc<[(Arc<Target>, State)]>;

/// A table of the target that follows one of the source's.
#[derive(Clone)]
pub(crate) struct KeptTable {
    pub table_id: String,
    /// In the target.
    pub name: TableName,
    pub state: State,
    /// It had rows when the sink first met it.
    pub has_foreign_rows: bool,
    pub shape: Shape,
    /// Set while a copy goes to a staging table.
    pub staging: Option<Staging>,
}

#[derive(Clone)]
pub(crate) struct Staging {
    pub name: TableName,
    pub shape: Shape,
}

impl KeptTable {
    /// For a table that the sink has just made.
    pub fn created(table: &Table) -> Self {
        Self {
            table_id: table.id().to_owned(),
            name: table.name().clone(),
            state: State::Tolerant,
            has_foreign_rows: false,
            shape: Shape::of(table),
            staging: None,
        }
    }

    /// For a table of the user's, which has yet to be compared with the schema.
    pub fn adopted(table: &Table, has_rows: bool, has_column: impl Fn(&str) -> bool) -> Self {
        let mut kept = Self { has_foreign_rows: has_rows, ..Self::created(table) };
        kept.shape.schema_id.clear();
        kept.shape.columns.retain(|column| has_column(&column.name));
        kept
    }

    /// The same table of the target, as that of a source table with another id.
    pub fn taken_over_by(mut self, table: &Table) -> Self {
        self.shape.identify_by_name(table);
        Self { table_id: table.id().to_owned(), state: State::Tolerant, staging: None, ..self }
    }

    /// What it is once its copy has ended.
    pub fn copied(self) -> Self {
        let state = if self.state.is_tolerant() { State::Tolerant } else { State::Exact };
        Self { state, has_foreign_rows: false, staging: None, ..self }
    }

    /// What it is once changes may be missing or repeated.
    pub fn jumped(self) -> Self {
        let state = if self.staging.is_some() { State::Interrupted } else { State::Tolerant };
        Self { state, ..self }
    }

    /// Whether a jump must first move its copy to a staging table. A tolerant table takes the rest of
    /// a copy by itself, unless it has no key.
    pub fn needs_staging_to_jump(&self) -> bool {
        self.state == State::Copying && self.staging.is_none() && self.shape.key_ids.is_empty()
    }

    /// The tables that rows go to, each with the state whose rules it follows.
    pub fn written(&self) -> Vec<(TableName, State)> {
        let own = self.name.clone();
        match (self.state, &self.staging) {
            (state, None) => vec![(own, state)],
            (State::Interrupted, Some(staging)) => {
                vec![(staging.name.clone(), State::Interrupted), (own, State::Tolerant)]
            }
            (state, Some(staging)) => vec![(staging.name.clone(), state)],
        }
    }

    /// That of the table itself, or of its staging table.
    pub fn shape_of(&mut self, name: &TableName) -> &mut Shape {
        match &mut self.staging {
            Some(staging) if staging.name == *name => &mut staging.shape,
            _ => &mut self.shape,
        }
    }

    /// Fails unless `table`, which wants its name, may have it.
    pub fn check_may_yield_name(&self, table: &Table) -> Result<()> {
        let latest = self.staging.as_ref().map_or(&self.shape, |staging| &staging.shape);
        check_may_take_name(table, &latest.source)
    }
}

/// All of a sink's tables. Whatever changes one makes it forget where that one's rows go.
pub(crate) struct Inventory<Target> {
    /// By table id, as are `routes`.
    tables: HashMap<String, KeptTable>,
    /// Each with the id of the schema whose rows it is for.
    routes: HashMap<String, (String, Routes<Target>)>,
}

impl<Target> Inventory<Target> {
    pub fn new(tables: Vec<KeptTable>) -> Self {
        let tables = tables.into_iter().map(|kept| (kept.table_id.clone(), kept)).collect();
        Self { tables, routes: HashMap::new() }
    }

    pub fn get(&self, table: &Table) -> Option<&KeptTable> {
        self.tables.get(table.id())
    }

    pub fn iter(&self) -> impl Iterator<Item = &KeptTable> {
        self.tables.values()
    }

    pub fn select(&self, is_wanted: impl Fn(State) -> bool) -> Vec<KeptTable> {
        self.iter().filter(|kept| is_wanted(kept.state)).cloned().collect()
    }

    /// Returns what it replaces.
    pub fn insert(&mut self, kept: KeptTable) -> Option<KeptTable> {
        self.routes.remove(&kept.table_id);
        self.tables.insert(kept.table_id.clone(), kept)
    }

    pub fn remove(&mut self, kept: &KeptTable) {
        self.routes.remove(&kept.table_id);
        self.tables.remove(&kept.table_id);
    }

    /// Where rows of this schema go, if all is ready for them.
    pub fn routes(&self, table: &Table) -> Option<Routes<Target>> {
        let (schema_id, routes) = self.routes.get(table.id())?;
        (schema_id == table.schema_id()).then(|| routes.clone())
    }

    pub fn set_routes(&mut self, table: &Table, routes: Routes<Target>) {
        self.routes.insert(table.id().to_owned(), (table.schema_id().to_owned(), routes));
    }

    pub fn forget_routes(&mut self) {
        self.routes.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::{Column, TableSchema};

    fn table(columns: usize) -> Arc<Table> {
        let (table, columns) = (Some(TableName::default()), vec![Column::default(); columns]);
        Table::new(TableSchema { table, columns, ..TableSchema::default() }).unwrap()
    }

    #[test]
    fn routes_hold_for_one_schema_and_until_the_table_changes() {
        let (old, new) = (table(1), table(2));
        let mut inventory = Inventory::new(vec![KeptTable::created(&old)]);
        inventory.set_routes(&old, Arc::new([(Arc::new(()), State::Tolerant)]));
        assert!(inventory.routes(&old).is_some() && inventory.routes(&new).is_none());
        inventory.insert(KeptTable::created(&old));
        assert!(inventory.routes(&old).is_none());
    }

    #[test]
    fn after_a_jump_rows_go_both_to_a_staged_copy_and_to_the_table() {
        let name = TableName { name: "staging".into(), ..TableName::default() };
        let staging = Some(Staging { name: name.clone(), shape: Shape::default() });
        let kept = KeptTable { state: State::Copying, staging, ..KeptTable::created(&table(1)) };
        assert_eq!(kept.written(), [(name.clone(), State::Copying)]);
        let (jumped, own) = (kept.jumped(), (TableName::default(), State::Tolerant));
        assert_eq!(jumped.written(), [(name, State::Interrupted), own.clone()]);
        assert_eq!(jumped.copied().written(), [own]);
    }
}
