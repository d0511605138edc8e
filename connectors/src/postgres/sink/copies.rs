//! Copies of a table's rows.
//!
//! The end of a staged copy replaces the rows in one transaction, so the table keeps its indexes,
//! grants and views.

use std::sync::Arc;

use async_trait::async_trait;

use super::catalog::Relation;
use super::inventory;
use super::reshape::{self, Reshape};
use super::tables::PostgresKeeper;
use crate::postgres::sql;
use crate::sql_sink::{Basis, Copier, Keeper, KeptTable, Shape, Staging, State};
use crate::{Result, Table};

#[async_trait]
impl Copier for PostgresKeeper {
    async fn begin_copy(&mut self, table: &Table) -> Result<()> {
        self.take_over_name(table).await?;
        let found = self.find(table, true).await?;
        let mut kept = self.meet(found, table, Basis::Empty).await?;
        let relation = Relation::get(&mut self.link, &kept.name).await?;
        self.check_rows_are_own(&kept, &relation).await?;
        if kept.state == State::Copying && kept.staging.is_none() {
            relation.truncate(&self.link).await?;
        }
        self.drop_staging(&mut kept).await?;
        let lacks_columns = table.columns().iter().any(|it| relation.column(&it.name).is_none());
        if relation.has_rows(&self.link).await? {
            kept.staging = Some(self.stage(&kept, Shape::of(table)).await?);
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
            relation.delete_all(&self.link).await?;
            self.reshape_empty(&mut kept, table).await?;
            let target = self.target(table, &kept.name).await?;
            let staging = Relation::get(&mut self.link, &staging).await?;
            self.link.run(&target.fill_statement(&staging)).await?;
            self.drop_staging(&mut kept).await?;
        }
        self.save(kept.copied()).await
    }

    async fn give_up_copies(&mut self) -> Result<()> {
        for mut kept in self.inventory.select(|state| state == State::Interrupted) {
            self.drop_staging(&mut kept).await?;
            self.save(KeptTable { state: State::Tolerant, ..kept }).await?;
        }
        Ok(())
    }

    async fn jump(&mut self) -> Result<()> {
        self.link.begin().await?;
        for mut kept in self.inventory.select(|state| !state.is_tolerant()) {
            if kept.needs_staging_to_jump()
                && let Some(relation) = Relation::find(&mut self.link, &kept.name).await?
            {
                let staging = self.stage(&kept, kept.shape.clone()).await?;
                let columns = staging.shape.columns.iter();
                let stored = columns.filter(|it| it.generation_expression.is_empty());
                let names = Vec::from_iter(stored.map(|it| sql::name(&it.name))).join(", ");
                let (from, to) = (relation.own_rows, sql::qualified(&staging.name));
                if !names.is_empty() {
                    let fill = format!("INSERT INTO {to} ({names}) SELECT {names} FROM {from}");
                    self.link.run(&fill).await?;
                }
                kept.staging = Some(staging);
            }
            self.save(kept.jumped()).await?;
        }
        Ok(())
    }
}

impl PostgresKeeper {
    /// A table may come back with another id, as when capture is restarted on a restored source. After
    /// a seek back, though, the holder of the name may be a later table that is still wanted.
    async fn take_over_name(&mut self, table: &Table) -> Result<()> {
        if self.inventory.get(table).is_none()
            && let Some(mut kept) = self.holder_of(table)?.filter(|it| !it.state.is_tolerant())
        {
            self.drop_staging(&mut kept).await?;
            self.forget(&kept).await?;
            self.save(kept.taken_over_by(table)).await?;
        }
        Ok(())
    }

    async fn stage(&mut self, kept: &KeptTable, shape: Shape) -> Result<Staging> {
        let staging = inventory::staging(&self.owner.hold, &kept.table_id, shape);
        reshape::create(&mut self.link, &staging.name, &staging.shape).await?;
        Ok(staging)
    }

    async fn reshape_empty(&mut self, kept: &mut KeptTable, table: &Table) -> Result<()> {
        let (link, name) = (&mut self.link, &kept.name);
        let reshape = Reshape { link, name, basis: Basis::Empty, is_tolerant: false };
        kept.shape = reshape.run(kept.shape.clone(), table).await?;
        Ok(())
    }
}
