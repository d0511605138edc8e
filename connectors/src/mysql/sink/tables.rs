//! The life of a table in the target: it is met, changed, emptied and dropped. `copies` and `renames`
//! have the rest.

use std::collections::HashMap;
use std::sync::Arc;

use super::catalog::{self, Relation};
use super::ledger::{Hold, PREFIX};
use super::link::Link;
use super::mirror::Mirror;
use super::reshape::Reshape;
use super::target::Target;
use super::{capture_lock, wording};
use crate::mysql::sql;
use crate::sql_sink::{self, Basis, Shape, State};
use crate::translate::Engine;
use crate::v1::TableName;
use crate::{Error, Result, Table};

pub(super) struct Tables {
    pub link: Link,
    /// Rows that the sink did not write may be removed.
    pub replace_rows: bool,
    /// By table id, as are `routes`.
    pub mirrors: HashMap<String, Mirror>,
    routes: HashMap<String, Routes>,
}

pub(super) type Routes = sql_sink::Routes<Target>;

impl Tables {
    /// It also drops the scratch tables that a crash has left.
    pub async fn load(mut link: Link, replace_rows: bool) -> Result<Self> {
        let mirrors = Mirror::load(&mut link).await?;
        let (ledger, sink_id) = (link.hold.ledger.clone(), link.hold.sink_id.clone());
        for table in ledger.scratch_tables(&mut link, &sink_id).await? {
            if !mirrors.values().flat_map(|it| &it.staging).any(|it| it.name == table) {
                link.discard(table);
            }
        }
        link.execute("COMMIT").await?;
        link.drop_discarded().await?;
        Ok(Self { link, replace_rows, mirrors, routes: HashMap::new() })
    }

    pub fn ready(&self, table: &Table) -> Option<Routes> {
        let found = self.routes.get(&table.schema().table_id);
        found.filter(|routes| routes[0].0.table.schema_id() == table.schema_id()).cloned()
    }

    pub async fn prepare(&mut self, table: &Arc<Table>) -> Result<Routes> {
        let mirror = self.follow(table, Basis::Unannounced).await?;
        let mut routes = Vec::new();
        for (name, state) in mirror.written() {
            let relation = Relation::get(&mut self.link, &name).await?;
            routes.push((Arc::new(Target::new(&self.link, table, relation)?), state));
        }
        Ok(self.routes.entry(mirror.table_id).insert_entry(routes.into()).get().clone())
    }

    pub async fn alter(
        &mut self,
        previous: &Table,
        table: &Table,
        rewrites_rows: bool,
    ) -> Result<()> {
        // A table of the user's that no row has reached yet is still as it was before.
        if !self.mirrors.contains_key(&table.schema().table_id) {
            self.follow(previous, Basis::Unannounced).await?;
        }
        // Otherwise the old rows keep their shape, until the copy that follows replaces both.
        if !rewrites_rows {
            self.follow(table, Basis::Announced(previous)).await?;
        } else if let Some(mirror) = self.find(table, false).await? {
            self.place(mirror, table).await?;
        }
        Ok(())
    }

    pub async fn truncate(&mut self, table: &Table) -> Result<()> {
        let mut mirror = self.follow(table, Basis::Unannounced).await?;
        for (name, state) in mirror.written() {
            if state.is_copying() && !table.has_key() {
                continue;
            }
            let relation = Relation::get(&mut self.link, &name).await?;
            if name == mirror.name {
                self.check_rows_are_own(&mirror, &relation).await?;
                mirror.has_foreign_rows = false;
            }
            // TRUNCATE commits, and only in MySQL is it sure to be a transaction of its own.
            if self.link.origin.is_some() {
                self.link.ddl(&format!("TRUNCATE {}", relation.name), &name, &[]).await?;
            } else {
                relation.delete_all(&mut self.link).await?;
            }
        }
        self.save(mirror).await
    }

    pub async fn drop_table(&mut self, table: &Table) -> Result<()> {
        let Some(mirror) = self.find(table, true).await? else { return Ok(()) };
        let relation = Relation::get(&mut self.link, &mirror.name).await?;
        self.check_rows_are_own(&mirror, &relation).await?;
        let erase = [mirror.erase_statement(&self.link.hold)];
        self.link.ddl(&format!("DROP TABLE {}", relation.name), &mirror.name, &erase).await?;
        self.let_go(mirror);
        Ok(())
    }

    /// Makes the tables that rows are written to fit the schema.
    pub async fn follow(&mut self, table: &Table, basis: Basis<'_>) -> Result<Mirror> {
        let found = self.find(table, false).await?;
        let mut mirror = self.meet(found, table).await?;
        for (name, state) in mirror.written() {
            if mirror.shape_of(&name).schema_id != table.schema_id() {
                self.reshape(&mut mirror, &name, table, basis, state.is_tolerant()).await?;
            }
        }
        Ok(mirror)
    }

    /// `name` is the mirror's table or its staging table.
    pub async fn reshape(
        &mut self,
        mirror: &mut Mirror,
        name: &TableName,
        table: &Table,
        basis: Basis<'_>,
        is_tolerant: bool,
    ) -> Result<()> {
        let (old, unchanged) = (mirror.shape_of(name).clone(), mirror.clone());
        let store = |hold: &Hold, shape: &Shape| {
            let mut mirror = unchanged.clone();
            mirror.shape_of(name).clone_from(shape);
            vec![mirror.save_statement(hold)]
        };
        let reshape = Reshape { link: &mut self.link, name, basis, is_tolerant };
        *mirror.shape_of(name) = reshape.run(old, table, store).await?;
        self.note(mirror.clone());
        Ok(())
    }

    /// The table's mirror. One whose table is gone is forgotten, if nothing is lost by that.
    pub async fn find(&mut self, table: &Table, is_ending: bool) -> Result<Option<Mirror>> {
        let Some(mirror) = self.mirrors.get(&table.schema().table_id).cloned() else {
            return Ok(None);
        };
        if (is_ending || mirror.state == State::Tolerant)
            && !catalog::exists(&mut self.link, &mirror.name).await?
        {
            self.forget(mirror).await?;
            return Ok(None);
        }
        Ok(Some(mirror))
    }

    /// Sees to the name. With no mirror yet, it takes the user's table or makes one.
    pub async fn meet(&mut self, found: Option<Mirror>, table: &Table) -> Result<Mirror> {
        self.check_may_write(table).await?;
        if let Some(mirror) = found {
            return self.place(mirror, table).await;
        }
        let (name, mut shape) = (table.name().clone(), Shape::of(table));
        self.make_room(table).await?;
        let has_foreign_rows = match Relation::find(&mut self.link, &name).await? {
            None => {
                let statement = wording::create_table(&name, &shape, self.link.engine)?;
                self.link.create(&name, &statement).await?;
                false
            }
            Some(relation) => {
                crate::merge::check_is_not_merged(&mut self.link, &name).await?;
                shape.schema_id.clear();
                shape.columns.retain(|column| relation.column(&column.name).is_some());
                relation.has_rows(&mut self.link).await?
            }
        };
        let (table_id, state) = (table.schema().table_id.clone(), State::Tolerant);
        let mirror = Mirror { table_id, name, state, has_foreign_rows, shape, staging: None };
        self.save(mirror.clone()).await?;
        Ok(mirror)
    }

    /// Two URLs may name one server, whose changes would then be captured again without end.
    pub async fn check_may_write(&mut self, table: &Table) -> Result<()> {
        if table.name().name.to_lowercase().starts_with(PREFIX) {
            return Err(Error::stop(format!(
                "names that start with {PREFIX} are the sink's own; rename the table with a rule"
            )));
        }
        if !table.subject().eq_ignore_ascii_case(table.source_subject()) {
            return Ok(());
        }
        let uuid = if self.link.engine == Engine::Mysql { "@@server_uuid" } else { "NULL" };
        let lock = sql::literal(&capture_lock(&table.schema().table_id));
        let query = format!("SELECT IS_USED_LOCK({lock}), {uuid}");
        let signs = self.link.query_row(&query).await?;
        let written_by = self.link.origin.as_ref().zip(signs.optional(1));
        if signs.get(0).is_some() || written_by.is_some_and(|(it, uuid)| it.gtid.starts_with(&uuid))
        {
            return Err(Error::stop(
                "the target is the source's own table; name another server or database",
            ));
        }
        Ok(())
    }

    /// The sink destroys no rows that it did not write, unless it is told to.
    pub async fn check_rows_are_own(&mut self, mirror: &Mirror, relation: &Relation) -> Result<()> {
        if self.replace_rows {
            return Ok(());
        }
        let fault = match mirror.rival(&mut self.link).await? {
            Some(rival) => format!("is also written by {rival}; give this sink a rule"),
            None if mirror.has_foreign_rows && relation.has_rows(&mut self.link).await? => {
                "has rows that this sink did not write; empty it".to_owned()
            }
            None => return Ok(()),
        };
        Err(Error::stop(format!(
            "the target's table {} {fault}, or let the sink remove its rows with the option \
             replace_rows=true",
            relation.name
        )))
    }

    pub async fn save(&mut self, mirror: Mirror) -> Result<()> {
        let statement = mirror.save_statement(&self.link.hold);
        self.link.run(&statement).await?;
        self.note(mirror);
        Ok(())
    }

    /// For a mirror that the ledger has already. A staging table that it no longer has is dropped.
    pub fn note(&mut self, mirror: Mirror) {
        self.routes.remove(&mirror.table_id);
        let kept = mirror.staging.as_ref().map(|staging| staging.name.clone());
        let old = self.mirrors.insert(mirror.table_id.clone(), mirror).and_then(|old| old.staging);
        if let Some(staging) = old.filter(|old| Some(&old.name) != kept.as_ref()) {
            self.link.discard(staging.name);
        }
    }

    pub async fn forget(&mut self, mirror: Mirror) -> Result<()> {
        let statement = mirror.erase_statement(&self.link.hold);
        self.link.run(&statement).await?;
        self.let_go(mirror);
        Ok(())
    }

    fn let_go(&mut self, mirror: Mirror) {
        self.routes.remove(&mirror.table_id);
        self.mirrors.remove(&mirror.table_id);
        if let Some(staging) = mirror.staging {
            self.link.discard(staging.name);
        }
    }
}
