//! Copies of a table's rows.
//!
//! A copy into a table that has rows goes to a staging table, as do the changes that come meanwhile.
//! Its end replaces the rows in one transaction, so the table keeps its indexes, grants and views.

use std::sync::Arc;

use super::catalog::Relation;
use super::mirror::Mirror;
use super::reshape::{self, Reshape};
use super::tables::Tables;
use super::target::Target;
use crate::postgres::sql;
use crate::sql_sink::{Basis, Shape, State};
use crate::{Result, Table};

impl Tables {
    pub async fn begin_copy(&mut self, table: &Table) -> Result<()> {
        self.take_over_name(table).await?;
        let found = self.find(table, true).await?;
        let mut mirror = self.meet(found, table, Basis::Empty).await?;
        let relation = Relation::get(&mut self.link, &mirror.name).await?;
        self.check_rows_are_own(&mirror, &relation).await?;
        if mirror.state == State::Copying && mirror.staged.is_none() {
            relation.truncate(&self.link).await?;
        }
        self.drop_staging(&mut mirror).await?;
        let lacks_columns = table.columns().iter().any(|it| relation.column(&it.name).is_none());
        if relation.has_rows(&self.link).await? {
            self.stage(&mut mirror, Shape::of(table)).await?;
        } else if lacks_columns || mirror.shape != Shape::of(table) {
            self.reshape_empty(&mut mirror, table).await?;
        }
        self.save(Mirror { state: State::Copying, ..mirror }).await
    }

    pub async fn end_copy(&mut self, table: &Arc<Table>) -> Result<()> {
        if !self.mirrors.get(&table.schema().table_id).is_some_and(|it| it.state.is_copying()) {
            return Ok(());
        }
        let mut mirror = self.follow(table, Basis::Unannounced).await?;
        if mirror.staged.is_some() {
            let relation = Relation::get(&mut self.link, &mirror.name).await?;
            self.check_rows_are_own(&mirror, &relation).await?;
            relation.delete_all(&self.link).await?;
            self.reshape_empty(&mut mirror, table).await?;
            let target = Target::new(table, Relation::get(&mut self.link, &mirror.name).await?)?;
            let staging = self.staging_name(&mirror);
            let staging = Relation::get(&mut self.link, &staging).await?;
            self.link.run(&target.fill_statement(&staging)).await?;
            self.drop_staging(&mut mirror).await?;
        }
        let state = if mirror.state.is_tolerant() { State::Tolerant } else { State::Exact };
        self.save(Mirror { state, has_foreign_rows: false, ..mirror }).await
    }

    /// No copy is under way, so a seek has skipped the end of any that seems to be.
    pub async fn give_up_copies(&mut self) -> Result<()> {
        for mut mirror in self.select(|state| state == State::Interrupted) {
            self.drop_staging(&mut mirror).await?;
            self.save(Mirror { state: State::Tolerant, ..mirror }).await?;
        }
        Ok(())
    }

    pub async fn jump(&mut self) -> Result<()> {
        for mut mirror in self.select(|state| !state.is_tolerant()) {
            // A tolerant table takes the rest of a copy by itself, unless it has no key.
            if mirror.state == State::Copying
                && mirror.staged.is_none()
                && mirror.shape.key_ids.is_empty()
                && let Some(relation) = Relation::find(&mut self.link, &mirror.name).await?
            {
                let shape = mirror.shape.clone();
                let stored = shape.columns.iter().filter(|it| it.generation_expression.is_empty());
                let names = Vec::from_iter(stored.map(|it| sql::name(&it.name))).join(", ");
                self.stage(&mut mirror, shape).await?;
                let (staging, rows) =
                    (sql::qualified(&self.staging_name(&mirror)), relation.own_rows);
                if !names.is_empty() {
                    self.link
                        .run(&format!("INSERT INTO {staging} ({names}) SELECT {names} FROM {rows}"))
                        .await?;
                }
            }
            let state = if mirror.staged.is_some() { State::Interrupted } else { State::Tolerant };
            self.save(Mirror { state, ..mirror }).await?;
        }
        Ok(())
    }

    /// A table may come back with another id, as when capture is restarted on a restored source. After
    /// a seek back, though, the holder of the name may be a later table that is still wanted.
    async fn take_over_name(&mut self, table: &Table) -> Result<()> {
        let (table_id, name) = (&table.schema().table_id, table.name().clone());
        if !self.mirrors.contains_key(table_id)
            && let Some(mut mirror) =
                self.holder_of(&name, table)?.filter(|it| !it.state.is_tolerant())
        {
            self.drop_staging(&mut mirror).await?;
            self.forget(&mirror).await?;
            mirror.shape.identify_by_name(table);
            self.save(Mirror { table_id: table_id.clone(), state: State::Tolerant, ..mirror })
                .await?;
        }
        Ok(())
    }

    async fn stage(&mut self, mirror: &mut Mirror, shape: Shape) -> Result<()> {
        let name = self.staging_name(mirror);
        reshape::create(&mut self.link, &name, mirror.staged.insert(shape)).await
    }

    async fn reshape_empty(&mut self, mirror: &mut Mirror, table: &Table) -> Result<()> {
        let (link, name) = (&mut self.link, &mirror.name);
        let reshape = Reshape { link, name, basis: Basis::Empty, is_tolerant: false };
        mirror.shape = reshape.run(mirror.shape.clone(), table).await?;
        Ok(())
    }

    fn select(&self, is_wanted: impl Fn(State) -> bool) -> Vec<Mirror> {
        self.mirrors.values().filter(|mirror| is_wanted(mirror.state)).cloned().collect()
    }
}
