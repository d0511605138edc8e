//! Copies of a table's rows.
//!
//! The end of a staged copy replaces the rows in one transaction. If the columns must change too,
//! which no transaction can do, a likeness of the table gets them and the rows, and takes its name.

use std::sync::Arc;

use async_trait::async_trait;

use super::catalog::{self, Relation};
use super::renames::rename_statement;
use super::reshape::{self, Reshape};
use super::tables::MysqlKeeper;
use super::{inventory, wording};
use crate::mysql::column::is_generated;
use crate::mysql::grants::Grants;
use crate::mysql::sql;
use crate::sql_sink::{Basis, Copier, Keeper, KeptTable, Shape, Staging, State};
use crate::v1::TableName;
use crate::{Result, Table};

#[async_trait]
impl Copier for MysqlKeeper {
    async fn begin_copy(&mut self, table: &Table) -> Result<()> {
        self.take_over_name(table).await?;
        let found = self.find(table, true).await?;
        let mut kept = self.meet(found, table).await?;
        let relation = Relation::get(&mut self.link, &kept.name).await?;
        self.check_rows_are_own(&kept, &relation).await?;
        if kept.staging.take().is_none() && kept.state == State::Copying {
            relation.delete_all(&mut self.link).await?;
        }
        let lacks_columns = table.columns().iter().any(|it| relation.column(&it.name).is_none());
        if relation.has_rows(&mut self.link).await? {
            kept.staging = Some(self.stage(Shape::of(table)).await?);
        } else if lacks_columns || kept.shape != Shape::of(table) {
            self.reshape_empty(&mut kept, table).await?;
        }
        self.save(KeptTable { state: State::Copying, ..kept }).await
    }

    async fn end_copy(&mut self, table: &Arc<Table>) -> Result<()> {
        if !self.inventory.get(table).is_some_and(|it| it.state.is_copying()) {
            return Ok(());
        }
        let mut kept = self.follow(table, Basis::Unannounced).await?;
        if let Some(staging) = kept.staging.as_ref().map(|staging| staging.name.clone()) {
            let relation = Relation::get(&mut self.link, &kept.name).await?;
            self.check_rows_are_own(&kept, &relation).await?;
            if reshape::needs_ddl(&self.link, &kept.shape, &relation, table)?
                && self.may_swap(&kept.name, &relation).await?
            {
                return self.swap(kept, &staging, table).await;
            }
            relation.delete_all(&mut self.link).await?;
            self.reshape_empty(&mut kept, table).await?;
            self.target(table, &kept.name).await?.fill_from(&mut self.link, &staging).await?;
        }
        self.save(kept.copied()).await
    }

    async fn give_up_copies(&mut self) -> Result<()> {
        for kept in self.inventory.select(|state| state == State::Interrupted) {
            self.save(KeptTable { state: State::Tolerant, staging: None, ..kept }).await?;
        }
        Ok(())
    }

    async fn jump(&mut self) -> Result<()> {
        for mut kept in self.inventory.select(|state| !state.is_tolerant()) {
            if kept.needs_staging_to_jump() && catalog::exists(&mut self.link, &kept.name).await? {
                let staging = self.stage(kept.shape.clone()).await?;
                let stored = staging.shape.columns.iter().filter(|it| !is_generated(it));
                let names = Vec::from_iter(stored.map(|it| sql::name(&it.name))).join(", ");
                let [from, to] = [&kept.name, &staging.name].map(sql::qualified);
                if !names.is_empty() {
                    let fill = format!("INSERT INTO {to} ({names}) SELECT {names} FROM {from}");
                    self.link.execute(&fill).await?;
                }
                kept.staging = Some(staging);
            }
            self.save(kept.jumped()).await?;
        }
        Ok(())
    }
}

impl MysqlKeeper {
    /// Triggers and foreign keys would go with the old table, and only the privilege shows triggers.
    async fn may_swap(&mut self, name: &TableName, relation: &Relation) -> Result<bool> {
        Ok(!relation.has_triggers
            && !catalog::has_foreign_keys(&mut self.link, name).await?
            && Grants::of(&mut self.link).await?.allows("TRIGGER", Some(&name.namespace)))
    }

    async fn swap(
        &mut self,
        mut kept: KeptTable,
        staging: &TableName,
        table: &Arc<Table>,
    ) -> Result<()> {
        let [new, old] = [(); 2].map(|()| self.link.hold.scratch_name());
        let like = [&new, &kept.name].map(sql::qualified).join(" LIKE ");
        self.link.create(&new, &format!("CREATE TABLE {like}")).await?;
        let reshape =
            Reshape { link: &mut self.link, name: &new, basis: Basis::Empty, is_tolerant: false };
        kept.shape = reshape.run(kept.shape, table, |_, _| Vec::new()).await?;
        self.target(table, &new).await?.fill_from(&mut self.link, staging).await?;

        let kept = kept.copied();
        let pairs = [(kept.name.clone(), old.clone()), (new.clone(), kept.name.clone())];
        let save = [inventory::save_statement(&self.link.hold, &kept)];
        self.link.ddl(&rename_statement(&pairs), &new, &save).await?;
        self.link.discard(old);
        self.note(kept);
        Ok(())
    }

    /// A table may come back with another id, as when capture is restarted on a restored source. After
    /// a seek back, though, the holder of the name may be a later table that is still wanted.
    async fn take_over_name(&mut self, table: &Table) -> Result<()> {
        if self.inventory.get(table).is_none()
            && let Some(kept) = self.holder_of(table)?.filter(|it| !it.state.is_tolerant())
        {
            self.forget(kept.clone()).await?;
            self.save(kept.taken_over_by(table)).await?;
        }
        Ok(())
    }

    async fn stage(&mut self, shape: Shape) -> Result<Staging> {
        let name = self.link.hold.scratch_name();
        let statement = wording::create_table(&name, &shape, self.link.engine)?;
        self.link.create(&name, &statement).await?;
        Ok(Staging { name, shape })
    }

    async fn reshape_empty(&mut self, kept: &mut KeptTable, table: &Table) -> Result<()> {
        let name = kept.name.clone();
        self.reshape(kept, &name, table, Basis::Empty, false).await
    }
}
