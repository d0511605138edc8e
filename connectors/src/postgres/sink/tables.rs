//! The life of a table in the target: it is met, copied, changed, emptied and dropped.
//!
//! A copy into a table that has rows goes to a staging table, as do the changes that come meanwhile.
//! Its end replaces the rows in one transaction, so the table keeps its indexes, grants and views.

use std::collections::HashMap;
use std::sync::Arc;

use super::Owner;
use super::catalog::Relation;
use super::link::Link;
use super::mirror::{Mirror, State};
use super::renames::{aside, rename};
use super::reshape::{self, Basis, Reshape, Shape};
use super::target::Target;
use super::types::Types;
use crate::postgres::sql;
use crate::v1::TableName;
use crate::{Error, Result, Table};

pub(super) struct Tables {
    pub link: Link,
    pub owner: Owner,
    types: Types,
    /// By table id, as are `targets`.
    mirrors: HashMap<String, Mirror>,
    targets: HashMap<String, (Arc<Target>, State)>,
}

impl Tables {
    pub async fn load(link: Link, owner: Owner) -> Result<Self> {
        let types = Types::load(&link, &owner.hold.sink_id).await?;
        let mirrors = Mirror::load(&link, &owner.hold.sink_id).await?;
        Ok(Self { link, owner, types, mirrors, targets: HashMap::new() })
    }

    /// Where rows of this schema go, if all is ready for them.
    pub fn ready(&self, table: &Table) -> Option<(Arc<Target>, State)> {
        let found = self.targets.get(&table.schema().table_id);
        found.filter(|(target, _)| target.table.schema_id() == table.schema_id()).cloned()
    }

    pub async fn prepare(&mut self, table: &Arc<Table>) -> Result<(Arc<Target>, State)> {
        let mirror = self.follow(table, Basis::Unannounced).await?;
        let name = self.written_name(&mirror);
        let target = Target::new(table, Relation::get(&mut self.link, &name).await?)?;
        let ready = (Arc::new(target), mirror.state);
        self.targets.insert(mirror.table_id, ready.clone());
        Ok(ready)
    }

    pub async fn create(&mut self, table: &Arc<Table>) -> Result<()> {
        self.start_afresh(table).await?;
        self.end_copy(table).await
    }

    pub async fn alter(
        &mut self,
        previous: &Table,
        table: &Table,
        rewrites_rows: bool,
    ) -> Result<()> {
        // Otherwise the old rows keep their shape, until the copy that follows replaces both.
        if !rewrites_rows {
            self.follow(table, Basis::Announced(previous)).await?;
        } else if let Some(mirror) = self.find(table, false).await? {
            self.place(mirror, table).await?;
        }
        Ok(())
    }

    pub async fn truncate(&mut self, table: &Table) -> Result<()> {
        let mirror = self.follow(table, Basis::Unannounced).await?;
        if mirror.state == State::Copying && !table.has_key() {
            return Ok(());
        }
        let name = self.written_name(&mirror);
        let relation = Relation::get(&mut self.link, &name).await?;
        if mirror.staged.is_none() {
            self.check_rows_are_own(&mirror, &relation).await?;
        }
        relation.truncate(&self.link).await?;
        let has_foreign_rows = mirror.has_foreign_rows && mirror.staged.is_some();
        self.save(Mirror { has_foreign_rows, ..mirror }).await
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

    pub async fn begin_copy(&mut self, table: &Table) -> Result<()> {
        // After capture is restarted, as on a restored source, a table may be back with another id.
        let (table_id, name) = (&table.schema().table_id, self.owner.name_of(table));
        if !self.mirrors.contains_key(table_id)
            && let Some(mut mirror) = self.holder_of(&name, table)?
        {
            self.drop_staging(&mut mirror).await?;
            self.forget(&mirror).await?;
            mirror.shape.identify_by_name(table);
            self.save(Mirror { table_id: table_id.clone(), state: State::Tolerant, ..mirror })
                .await?;
        }
        self.start_afresh(table).await
    }

    pub async fn end_copy(&mut self, table: &Arc<Table>) -> Result<()> {
        if self.mirrors.get(&table.schema().table_id).is_none_or(|it| it.state != State::Copying) {
            return Ok(());
        }
        let mut mirror = self.follow(table, Basis::Unannounced).await?;
        if mirror.staged.is_some() {
            let relation = Relation::get(&mut self.link, &mirror.name).await?;
            self.check_rows_are_own(&mirror, &relation).await?;
            relation.delete_all(&self.link).await?;
            mirror.shape = self
                .reshape(&mirror.name, mirror.shape.clone(), table, Basis::Empty, false)
                .await?;
            let target = Target::new(table, Relation::get(&mut self.link, &mirror.name).await?)?;
            let staging = self.written_name(&mirror);
            let staging = Relation::get(&mut self.link, &staging).await?;
            self.link.run(&target.fill_statement(&staging)).await?;
            self.drop_staging(&mut mirror).await?;
        }
        self.save(Mirror { state: State::Exact, has_foreign_rows: false, ..mirror }).await
    }

    /// A copy under way is given up, since its end may have been skipped.
    pub async fn jump(&mut self) -> Result<()> {
        let strict = self.mirrors.values().filter(|mirror| mirror.state != State::Tolerant);
        for mut mirror in strict.cloned().collect::<Vec<_>>() {
            self.drop_staging(&mut mirror).await?;
            self.save(Mirror { state: State::Tolerant, ..mirror }).await?;
        }
        Ok(())
    }

    async fn start_afresh(&mut self, table: &Table) -> Result<()> {
        let found = self.find(table, true).await?;
        let mut mirror = self.meet(found, table, Basis::Empty).await?;
        let relation = Relation::get(&mut self.link, &mirror.name).await?;
        self.check_rows_are_own(&mirror, &relation).await?;
        let is_partial = mirror.state == State::Copying && mirror.staged.is_none();
        self.drop_staging(&mut mirror).await?;
        if is_partial {
            relation.truncate(&self.link).await?;
        }
        if relation.has_rows(&self.link).await? {
            let staging = self.staging_name(&mirror);
            mirror.staged = Some(reshape::create(&mut self.link, &staging, table).await?);
        } else if mirror.shape != Shape::of(table) {
            mirror.shape = self
                .reshape(&mirror.name, mirror.shape.clone(), table, Basis::Empty, false)
                .await?;
        }
        self.save(Mirror { state: State::Copying, ..mirror }).await
    }

    /// Makes the table that rows are written to fit the schema.
    async fn follow(&mut self, table: &Table, basis: Basis<'_>) -> Result<Mirror> {
        let found = self.find(table, false).await?;
        let mut mirror = self.meet(found, table, basis).await?;
        let (name, is_tolerant) = (self.written_name(&mirror), mirror.state == State::Tolerant);
        let shape = mirror.staged.as_mut().unwrap_or(&mut mirror.shape);
        if shape.schema_id != table.schema_id() {
            *shape = self.reshape(&name, shape.clone(), table, basis, is_tolerant).await?;
            self.save(mirror.clone()).await?;
        }
        Ok(mirror)
    }

    /// The table's mirror. One whose table is gone is forgotten, if nothing is lost by that.
    async fn find(&mut self, table: &Table, is_ending: bool) -> Result<Option<Mirror>> {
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
    async fn meet(
        &mut self,
        found: Option<Mirror>,
        table: &Table,
        basis: Basis<'_>,
    ) -> Result<Mirror> {
        let engine = &table.schema().engine;
        if engine != "postgres" {
            return Err(Error::stop(format!(
                "the PostgreSQL sink cannot take the types of {engine:?}"
            )));
        }
        // The statements of other tables may name a type that has been renamed.
        if self.types.ensure(&mut self.link, &self.owner, table, basis).await? {
            self.targets.clear();
        }
        if let Some(mirror) = found {
            return self.place(mirror, table).await;
        }
        let name = self.owner.name_of(table);
        self.make_room(&name, table).await?;
        let (shape, has_foreign_rows) = match Relation::find(&mut self.link, &name).await? {
            None => (reshape::create(&mut self.link, &name, table).await?, false),
            Some(relation) => {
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

    async fn place(&mut self, mut mirror: Mirror, table: &Table) -> Result<Mirror> {
        let name = self.owner.name_of(table);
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
            self.targets.clear();
        }
        let Some(mut other) = self.holder_of(name, table)? else { return Ok(()) };
        other.name.name = aside(&name.name, &other.table_id);
        rename(&mut self.link, "TABLE IF EXISTS", name, &other.name).await?;
        self.save(other).await
    }

    fn holder_of(&self, name: &TableName, table: &Table) -> Result<Option<Mirror>> {
        let holder = self.mirrors.values().find(|other| other.name == *name);
        match holder.map(|other| &other.staged.as_ref().unwrap_or(&other.shape).namespace) {
            Some(namespace)
                if *namespace != table.name().namespace && self.owner.settings.schema.is_some() =>
            {
                Err(Error::stop(format!(
                    "the option schema gives it the same name as the table in {namespace:?}; leave one \
                     of them out, or leave out the option"
                )))
            }
            _ => Ok(holder.cloned()),
        }
    }

    /// The sink destroys no rows that it did not write, unless it is told to.
    async fn check_rows_are_own(&mut self, mirror: &Mirror, relation: &Relation) -> Result<()> {
        if self.owner.settings.replace_rows {
            return Ok(());
        }
        let fault = match mirror.rival(&mut self.link, &self.owner.hold.sink_id).await? {
            Some(rival) => format!("is also written by {rival}; give this sink the option schema"),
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

    async fn reshape(
        &mut self,
        name: &TableName,
        old: Shape,
        table: &Table,
        basis: Basis<'_>,
        is_tolerant: bool,
    ) -> Result<Shape> {
        Reshape { link: &mut self.link, name, basis, is_tolerant }.run(old, table).await
    }

    fn written_name(&self, mirror: &Mirror) -> TableName {
        if mirror.staged.is_some() { self.staging_name(mirror) } else { mirror.name.clone() }
    }

    fn staging_name(&self, mirror: &Mirror) -> TableName {
        self.owner.hold.scratch_name("copy", &mirror.table_id)
    }

    async fn drop_staging(&mut self, mirror: &mut Mirror) -> Result<()> {
        if mirror.staged.take().is_none() {
            return Ok(());
        }
        self.link
            .run(&format!("DROP TABLE IF EXISTS {}", sql::qualified(&self.staging_name(mirror))))
            .await
    }

    async fn save(&mut self, mirror: Mirror) -> Result<()> {
        mirror.save(&mut self.link, &self.owner.hold.sink_id).await?;
        self.targets.remove(&mirror.table_id);
        self.mirrors.insert(mirror.table_id.clone(), mirror);
        Ok(())
    }

    async fn forget(&mut self, mirror: &Mirror) -> Result<()> {
        self.targets.remove(&mirror.table_id);
        self.mirrors.remove(&mirror.table_id);
        mirror.erase(&mut self.link, &self.owner.hold.sink_id).await
    }
}
