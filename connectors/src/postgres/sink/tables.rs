//! The life of a table in the target: it is met, changed, emptied and dropped. `copies` has the rest.

use std::collections::HashMap;
use std::sync::Arc;

use super::Owner;
use super::catalog::Relation;
use super::link::Link;
use super::mirror::Mirror;
use super::renames::rename;
use super::reshape::{self, Reshape};
use super::target::Target;
use super::types::Types;
use crate::postgres::sql;
use crate::sql_sink::renames::aside;
use crate::sql_sink::{self, Basis, Shape, State};
use crate::translate::check_may_take_name;
use crate::v1::TableName;
use crate::{Error, Result, Table};

pub(super) struct Tables {
    pub link: Link,
    pub owner: Owner,
    types: Types,
    /// By table id, as are `routes`.
    pub mirrors: HashMap<String, Mirror>,
    routes: HashMap<String, Routes>,
}

pub(super) type Routes = sql_sink::Routes<Target>;

impl Tables {
    pub async fn load(link: Link, owner: Owner) -> Result<Self> {
        let types = Types::load(&link, &owner.hold.sink_id).await?;
        let mirrors = Mirror::load(&link, &owner.hold.sink_id).await?;
        Ok(Self { link, owner, types, mirrors, routes: HashMap::new() })
    }

    /// Where rows of this schema go, if all is ready for them.
    pub fn ready(&self, table: &Table) -> Option<Routes> {
        let found = self.routes.get(&table.schema().table_id);
        found.filter(|routes| routes[0].0.table.schema_id() == table.schema_id()).cloned()
    }

    pub async fn prepare(&mut self, table: &Arc<Table>) -> Result<Routes> {
        let mirror = self.follow(table, Basis::Unannounced).await?;
        let mut routes = Vec::new();
        for (name, state) in self.written(&mirror) {
            let relation = Relation::get(&mut self.link, &name).await?;
            routes.push((Arc::new(Target::new(table, relation)?), state));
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
        for (name, state) in self.written(&mirror) {
            if state.is_copying() && !table.has_key() {
                continue;
            }
            let relation = Relation::get(&mut self.link, &name).await?;
            if name == mirror.name {
                self.check_rows_are_own(&mirror, &relation).await?;
                mirror.has_foreign_rows = false;
            }
            relation.truncate(&self.link).await?;
        }
        self.save(mirror).await
    }

    pub async fn drop_table(&mut self, table: &Table) -> Result<()> {
        const FOREIGN_KEYS_SQL: &str = "
            SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname)
            FROM pg_constraint
            WHERE contype = 'f' AND confrelid = to_regclass($1::text) AND conparentid = 0";

        let Some(mut mirror) = self.find(table, true).await? else { return Ok(()) };
        let relation = Relation::get(&mut self.link, &mirror.name).await?;
        self.check_rows_are_own(&mirror, &relation).await?;
        self.drop_staging(&mut mirror).await?;
        self.link.settle_constraints().await?;
        // CASCADE would also take the user's views.
        for drop in self.link.ask(FOREIGN_KEYS_SQL, &[&relation.name]).await? {
            self.link.run(drop.get(0)).await?;
        }
        self.link.run(&format!("DROP TABLE {}", relation.name)).await?;
        self.forget(&mirror).await
    }

    /// Makes the tables that rows are written to fit the schema.
    pub async fn follow(&mut self, table: &Table, basis: Basis<'_>) -> Result<Mirror> {
        let found = self.find(table, false).await?;
        let mut mirror = self.meet(found, table, basis).await?;
        for (name, state) in self.written(&mirror) {
            let shape =
                mirror.staged.as_mut().filter(|_| name != mirror.name).unwrap_or(&mut mirror.shape);
            if shape.schema_id != table.schema_id() {
                let (link, is_tolerant) = (&mut self.link, state.is_tolerant());
                *shape = Reshape { link, name: &name, basis, is_tolerant }
                    .run(shape.clone(), table)
                    .await?;
                self.save(mirror.clone()).await?;
            }
        }
        Ok(mirror)
    }

    /// The table's mirror. One whose table is gone is forgotten, if nothing is lost by that.
    pub async fn find(&mut self, table: &Table, is_ending: bool) -> Result<Option<Mirror>> {
        let Some(mut mirror) = self.mirrors.get(&table.schema().table_id).cloned() else {
            return Ok(None);
        };
        if (is_ending || mirror.state == State::Tolerant)
            && Relation::find(&mut self.link, &mirror.name).await?.is_none()
        {
            self.drop_staging(&mut mirror).await?;
            self.forget(&mirror).await?;
            return Ok(None);
        }
        Ok(Some(mirror))
    }

    /// Sees to the types and the name. With no mirror yet, it takes the user's table or makes one.
    pub async fn meet(
        &mut self,
        found: Option<Mirror>,
        table: &Table,
        basis: Basis<'_>,
    ) -> Result<Mirror> {
        self.ensure_types(table, basis).await?;
        if let Some(mirror) = found {
            return self.place(mirror, table).await;
        }
        let name = table.name().clone();
        self.make_room(&name, table).await?;
        let (shape, has_foreign_rows) = match Relation::find(&mut self.link, &name).await? {
            None => {
                let shape = Shape::of(table);
                reshape::create(&mut self.link, &name, &shape).await?;
                (shape, false)
            }
            Some(relation) => {
                relation.check_is_not_source(&mut self.link, table).await?;
                crate::merge::check_is_not_merged(&mut self.link, &name).await?;
                let mut shape = Shape { schema_id: String::new(), ..Shape::of(table) };
                shape.columns.retain(|column| relation.column(&column.name).is_some());
                (shape, relation.has_rows(&self.link).await?)
            }
        };
        let table_id = table.schema().table_id.clone();
        let mirror = Mirror {
            table_id,
            name,
            state: State::Tolerant,
            has_foreign_rows,
            shape,
            staged: None,
        };
        self.save(mirror.clone()).await?;
        Ok(mirror)
    }

    pub async fn ensure_types(&mut self, table: &Table, basis: Basis<'_>) -> Result<()> {
        // The statements of other tables may name a type that has been renamed.
        if self.types.ensure(&mut self.link, &self.owner, table, basis).await? {
            self.routes.clear();
        }
        Ok(())
    }

    async fn place(&mut self, mut mirror: Mirror, table: &Table) -> Result<Mirror> {
        let name = table.name().clone();
        if mirror.name != name {
            self.make_room(&name, table).await?;
            rename(&mut self.link, "TABLE", &mirror.name, &name).await?;
            mirror.name = name;
            self.save(mirror.clone()).await?;
        }
        Ok(mirror)
    }

    /// Moves aside another of this sink's tables that has the name, until its own rename or drop comes.
    async fn make_room(&mut self, name: &TableName, table: &Table) -> Result<()> {
        if self.types.make_room(&mut self.link, &self.owner, name).await? {
            self.routes.clear();
        }
        let Some(mut other) = self.holder_of(name, table)? else { return Ok(()) };
        other.name.name = aside(&name.name, &other.table_id);
        rename(&mut self.link, "TABLE IF EXISTS", name, &other.name).await?;
        self.save(other).await
    }

    pub fn holder_of(&self, name: &TableName, table: &Table) -> Result<Option<Mirror>> {
        let holder = self.mirrors.values().find(|other| other.name == *name);
        if let Some(holder) = holder {
            check_may_take_name(table, &holder.staged.as_ref().unwrap_or(&holder.shape).source)?;
        }
        Ok(holder.cloned())
    }

    /// The sink destroys no rows that it did not write, unless it is told to.
    pub async fn check_rows_are_own(&mut self, mirror: &Mirror, relation: &Relation) -> Result<()> {
        if self.owner.settings.replace_rows {
            return Ok(());
        }
        let fault = match mirror.rival(&mut self.link, &self.owner.hold.sink_id).await? {
            Some(rival) => {
                format!("is also written by {rival}; give this sink the option schema or a rule")
            }
            None if mirror.has_foreign_rows && relation.has_rows(&self.link).await? => {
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

    fn written(&self, mirror: &Mirror) -> Vec<(TableName, State)> {
        let own = mirror.name.clone();
        match (mirror.state, mirror.staged.is_some()) {
            (state, false) => vec![(own, state)],
            (State::Interrupted, true) => {
                vec![(self.staging_name(mirror), State::Interrupted), (own, State::Tolerant)]
            }
            (state, true) => vec![(self.staging_name(mirror), state)],
        }
    }

    pub fn staging_name(&self, mirror: &Mirror) -> TableName {
        self.owner.hold.scratch_name("copy", &mirror.table_id)
    }

    pub async fn drop_staging(&mut self, mirror: &mut Mirror) -> Result<()> {
        if mirror.staged.take().is_none() {
            return Ok(());
        }
        self.link
            .run(&format!("DROP TABLE IF EXISTS {}", sql::qualified(&self.staging_name(mirror))))
            .await
    }

    pub async fn save(&mut self, mirror: Mirror) -> Result<()> {
        mirror.save(&mut self.link, &self.owner.hold.sink_id).await?;
        self.routes.remove(&mirror.table_id);
        self.mirrors.insert(mirror.table_id.clone(), mirror);
        Ok(())
    }

    pub async fn forget(&mut self, mirror: &Mirror) -> Result<()> {
        self.routes.remove(&mirror.table_id);
        self.mirrors.remove(&mirror.table_id);
        mirror.erase(&mut self.link, &self.owner.hold.sink_id).await
    }
}
