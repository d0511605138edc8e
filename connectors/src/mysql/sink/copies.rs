//! Copies of a table's rows.
//!
//! A copy into a table that has rows goes to a staging table, as do the changes that come meanwhile.
//! Its end replaces the rows in one transaction. If the columns must change too, which no transaction
//! can do, a likeness of the table gets them and the rows, and then takes its name.

use std::sync::Arc;

use super::catalog::{self, Relation};
use super::mirror::{Mirror, Staging};
use super::renames::rename_statement;
use super::reshape::{self, Reshape};
use super::tables::Tables;
use super::target::Target;
use super::wording;
use crate::mysql::grants::Grants;
use crate::mysql::sql;
use crate::sql_sink::{Basis, Shape, State};
use crate::v1::TableName;
use crate::{Result, Table};

impl Tables {
    pub async fn begin_copy(&mut self, table: &Table) -> Result<()> {
        self.take_over_name(table).await?;
        let found = self.find(table, true).await?;
        let mut mirror = self.meet(found, table).await?;
        let relation = Relation::get(&mut self.link, &mirror.name).await?;
        self.check_rows_are_own(&mirror, &relation).await?;
        if mirror.staging.take().is_none() && mirror.state == State::Copying {
            relation.delete_all(&mut self.link).await?;
        }
        let lacks_columns = table.columns().iter().any(|it| relation.column(&it.name).is_none());
        if relation.has_rows(&mut self.link).await? {
            mirror.staging = Some(self.stage(Shape::of(table)).await?);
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
        if let Some(staging) = mirror.staging.as_ref().map(|staging| staging.name.clone()) {
            let relation = Relation::get(&mut self.link, &mirror.name).await?;
            self.check_rows_are_own(&mirror, &relation).await?;
            if reshape::needs_ddl(&self.link, &mirror.shape, &relation, table)?
                && self.may_swap(&mirror.name, &relation).await?
            {
                return self.swap(mirror, &staging, table).await;
            }
            relation.delete_all(&mut self.link).await?;
            self.reshape_empty(&mut mirror, table).await?;
            self.fill(&mirror.name, &staging, table).await?;
        }
        self.save(copied(mirror)).await
    }

    pub async fn give_up_copies(&mut self) -> Result<()> {
        for mirror in self.select(|state| state == State::Interrupted) {
            self.save(Mirror { state: State::Tolerant, staging: None, ..mirror }).await?;
        }
        Ok(())
    }

    pub async fn jump(&mut self) -> Result<()> {
        for mut mirror in self.select(|state| !state.is_tolerant()) {
            // A tolerant table takes the rest of a copy by itself, unless it has no key.
            if mirror.state == State::Copying
                && mirror.staging.is_none()
                && mirror.shape.key_ids.is_empty()
                && catalog::exists(&mut self.link, &mirror.name).await?
            {
                let staging = self.stage(mirror.shape.clone()).await?;
                let stored = staging.shape.columns.iter().filter(|it| !wording::is_generated(it));
                let names = Vec::from_iter(stored.map(|it| sql::name(&it.name))).join(", ");
                let [from, to] = [&mirror.name, &staging.name].map(sql::qualified);
                if !names.is_empty() {
                    let fill = format!("INSERT INTO {to} ({names}) SELECT {names} FROM {from}");
                    self.link.execute(&fill).await?;
                }
                mirror.staging = Some(staging);
            }
            let state = if mirror.staging.is_some() { State::Interrupted } else { State::Tolerant };
            self.save(Mirror { state, ..mirror }).await?;
        }
        Ok(())
    }

    /// Triggers and foreign keys would go with the old table, and only the privilege shows triggers.
    async fn may_swap(&mut self, name: &TableName, relation: &Relation) -> Result<bool> {
        Ok(!relation.has_triggers
            && !catalog::has_foreign_keys(&mut self.link, name).await?
            && Grants::of(&mut self.link).await?.allows("TRIGGER", Some(&name.namespace)))
    }

    async fn swap(
        &mut self,
        mut mirror: Mirror,
        staging: &TableName,
        table: &Arc<Table>,
    ) -> Result<()> {
        let [new, old] = [(); 2].map(|()| self.link.hold.scratch_name());
        let like = [&new, &mirror.name].map(sql::qualified).join(" LIKE ");
        self.link.create(&new, &format!("CREATE TABLE {like}")).await?;
        let reshape =
            Reshape { link: &mut self.link, name: &new, basis: Basis::Empty, is_tolerant: false };
        mirror.shape = reshape.run(mirror.shape, table, |_, _| Vec::new()).await?;
        self.fill(&new, staging, table).await?;

        let mirror = copied(mirror);
        let pairs = [(mirror.name.clone(), old.clone()), (new.clone(), mirror.name.clone())];
        let save = [mirror.save_statement(&self.link.hold)];
        self.link.ddl(&rename_statement(&pairs), &new, &save).await?;
        self.link.discard(old);
        self.note(mirror);
        Ok(())
    }

    async fn fill(
        &mut self,
        name: &TableName,
        staging: &TableName,
        table: &Arc<Table>,
    ) -> Result<()> {
        let relation = Relation::get(&mut self.link, name).await?;
        Target::new(&self.link, table, relation)?.fill_from(&mut self.link, staging).await
    }

    /// A table may come back with another id, as when capture is restarted on a restored source. After
    /// a seek back, though, the holder of the name may be a later table that is still wanted.
    async fn take_over_name(&mut self, table: &Table) -> Result<()> {
        let table_id = table.schema().table_id.clone();
        if !self.mirrors.contains_key(&table_id)
            && let Some(mut mirror) = self.holder_of(table)?.filter(|it| !it.state.is_tolerant())
        {
            self.forget(mirror.clone()).await?;
            mirror.shape.identify_by_name(table);
            self.save(Mirror { table_id, state: State::Tolerant, staging: None, ..mirror }).await?;
        }
        Ok(())
    }

    async fn stage(&mut self, shape: Shape) -> Result<Staging> {
        let name = self.link.hold.scratch_name();
        let statement = wording::create_table(&name, &shape, self.link.engine)?;
        self.link.create(&name, &statement).await?;
        Ok(Staging { name, shape })
    }

    async fn reshape_empty(&mut self, mirror: &mut Mirror, table: &Table) -> Result<()> {
        let name = mirror.name.clone();
        self.reshape(mirror, &name, table, Basis::Empty, false).await
    }

    fn select(&self, is_wanted: impl Fn(State) -> bool) -> Vec<Mirror> {
        self.mirrors.values().filter(|mirror| is_wanted(mirror.state)).cloned().collect()
    }
}

/// The mirror once its copy has ended.
fn copied(mirror: Mirror) -> Mirror {
    let state = if mirror.state.is_tolerant() { State::Tolerant } else { State::Exact };
    Mirror { state, has_foreign_rows: false, staging: None, ..mirror }
}
