//! The life of a table in the target: it is met, changed, emptied and dropped. `copies` has the rest.

use std::sync::Arc;

use async_trait::async_trait;

use super::catalog::Relation;
use super::link::Link;
use super::renames::rename;
use super::reshape::{self, Reshape};
use super::target::Target;
use super::types::Types;
use super::{Owner, inventory};
use crate::postgres::sql;
use crate::sink::{Delivery, Progress};
use crate::sql_sink::renames::aside;
use crate::sql_sink::{Basis, Inventory, Keeper, KeptTable, State, faults};
use crate::v1::TableName;
use crate::{Result, Table};

pub(super) struct PostgresKeeper {
    pub link: Link,
    pub owner: Owner,
    types: Types,
    pub inventory: Inventory<Target>,
}

#[async_trait]
impl Keeper for PostgresKeeper {
    type Target = Target;
    type Link = Link;

    fn link(&mut self) -> &mut Link {
        &mut self.link
    }

    fn inventory(&self) -> &Inventory<Target> {
        &self.inventory
    }

    fn inventory_mut(&mut self) -> &mut Inventory<Target> {
        &mut self.inventory
    }

    async fn turn_to(&mut self, _: &Delivery) -> Result<()> {
        self.link.begin().await
    }

    async fn follow(&mut self, table: &Table, basis: Basis<'_>) -> Result<KeptTable> {
        let found = self.find(table, false).await?;
        let mut kept = self.meet(found, table, basis).await?;
        for (name, state) in kept.written() {
            let shape = kept.shape_of(&name);
            if shape.schema_id != table.schema_id() {
                let (link, is_tolerant) = (&mut self.link, state.is_tolerant());
                *shape = Reshape { link, name: &name, basis, is_tolerant }
                    .run(shape.clone(), table)
                    .await?;
                self.save(kept.clone()).await?;
            }
        }
        Ok(kept)
    }

    async fn follow_name(&mut self, table: &Table) -> Result<()> {
        let Some(kept) = self.find(table, false).await? else { return Ok(()) };
        self.place(kept, table).await.map(drop)
    }

    async fn target(&mut self, table: &Arc<Table>, name: &TableName) -> Result<Target> {
        Target::new(table, Relation::get(&mut self.link, name).await?)
    }

    async fn truncate(&mut self, table: &Table) -> Result<()> {
        let mut kept = self.follow(table, Basis::Unannounced).await?;
        for (name, state) in kept.written() {
            if state.is_copying() && !table.has_key() {
                continue;
            }
            let relation = Relation::get(&mut self.link, &name).await?;
            if name == kept.name {
                self.check_rows_are_own(&kept, &relation).await?;
                kept.has_foreign_rows = false;
            }
            relation.truncate(&self.link).await?;
        }
        self.save(kept).await
    }

    async fn drop_table(&mut self, table: &Table) -> Result<()> {
        const FOREIGN_KEYS_SQL: &str = "
            SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname)
            FROM pg_constraint
            WHERE contype = 'f' AND confrelid = to_regclass($1::text) AND conparentid = 0";

        let Some(mut kept) = self.find(table, true).await? else { return Ok(()) };
        let relation = Relation::get(&mut self.link, &kept.name).await?;
        self.check_rows_are_own(&kept, &relation).await?;
        self.drop_staging(&mut kept).await?;
        self.link.settle_constraints().await?;
        // CASCADE would also take the user's views.
        for drop in self.link.ask(FOREIGN_KEYS_SQL, &[&relation.name]).await? {
            self.link.run(drop.get(0)).await?;
        }
        self.link.run(&format!("DROP TABLE {}", relation.name)).await?;
        self.forget(&kept).await
    }

    async fn commit(&mut self, progress: &Progress) -> Result<()> {
        self.link.begin().await?;
        self.owner.hold.commit(&mut self.link, progress).await
    }
}

impl PostgresKeeper {
    pub async fn load(link: Link, owner: Owner) -> Result<Self> {
        let types = Types::load(&link, &owner.hold.sink_id).await?;
        let inventory = Inventory::new(inventory::load(&link, &owner.hold).await?);
        Ok(Self { link, owner, types, inventory })
    }

    /// A table that is gone from the target is forgotten, if nothing is lost by that.
    pub async fn find(&mut self, table: &Table, is_ending: bool) -> Result<Option<KeptTable>> {
        let Some(mut kept) = self.inventory.get(table).cloned() else {
            return Ok(None);
        };
        if (is_ending || kept.state == State::Tolerant)
            && Relation::find(&mut self.link, &kept.name).await?.is_none()
        {
            self.drop_staging(&mut kept).await?;
            self.forget(&kept).await?;
            return Ok(None);
        }
        Ok(Some(kept))
    }

    /// Sees to the types and the name. With none `found`, it takes the user's table or makes one.
    pub async fn meet(
        &mut self,
        found: Option<KeptTable>,
        table: &Table,
        basis: Basis<'_>,
    ) -> Result<KeptTable> {
        self.ensure_types(table, basis).await?;
        if let Some(kept) = found {
            return self.place(kept, table).await;
        }
        let name = table.name();
        self.make_room(table).await?;
        let kept = match Relation::find(&mut self.link, name).await? {
            None => {
                let kept = KeptTable::created(table);
                reshape::create(&mut self.link, name, &kept.shape).await?;
                kept
            }
            Some(relation) => {
                relation.check_is_not_source(&mut self.link, table).await?;
                crate::merge::check_is_not_merged(&mut self.link, name).await?;
                let has_rows = relation.has_rows(&self.link).await?;
                KeptTable::adopted(table, has_rows, |column| relation.column(column).is_some())
            }
        };
        self.save(kept.clone()).await?;
        Ok(kept)
    }

    pub async fn ensure_types(&mut self, table: &Table, basis: Basis<'_>) -> Result<()> {
        // The statements of other tables may name a type that has been renamed.
        if self.types.ensure(&mut self.link, &self.owner, table, basis).await? {
            self.inventory.forget_routes();
        }
        Ok(())
    }

    async fn place(&mut self, mut kept: KeptTable, table: &Table) -> Result<KeptTable> {
        if kept.name != *table.name() {
            self.make_room(table).await?;
            rename(&mut self.link, "TABLE", &kept.name, table.name()).await?;
            kept.name = table.name().clone();
            self.save(kept.clone()).await?;
        }
        Ok(kept)
    }

    /// Moves aside another of this sink's tables that has the name, until its own rename or drop comes.
    async fn make_room(&mut self, table: &Table) -> Result<()> {
        let name = table.name();
        if self.types.make_room(&mut self.link, &self.owner, name).await? {
            self.inventory.forget_routes();
        }
        let Some(mut other) = self.holder_of(table)? else { return Ok(()) };
        other.name.name = aside(&name.name, &other.table_id);
        rename(&mut self.link, "TABLE IF EXISTS", name, &other.name).await?;
        self.save(other).await
    }

    pub fn holder_of(&self, table: &Table) -> Result<Option<KeptTable>> {
        let holder = self.inventory.iter().find(|other| other.name == *table.name());
        holder.iter().try_for_each(|holder| holder.check_may_yield_name(table))?;
        Ok(holder.cloned())
    }

    /// The sink destroys no rows that it did not write, unless it is told to.
    pub async fn check_rows_are_own(
        &mut self,
        kept: &KeptTable,
        relation: &Relation,
    ) -> Result<()> {
        if self.owner.settings.replace_rows {
            return Ok(());
        }
        if let Some(rival) = inventory::rival(&mut self.link, &self.owner.hold, &kept.name).await? {
            return Err(faults::table_is_shared(
                &relation.name,
                &rival,
                "the option schema or a rule",
            ));
        }
        if kept.has_foreign_rows && relation.has_rows(&self.link).await? {
            return Err(faults::foreign_rows(&relation.name));
        }
        Ok(())
    }

    pub async fn drop_staging(&mut self, kept: &mut KeptTable) -> Result<()> {
        let Some(staging) = kept.staging.take() else { return Ok(()) };
        self.link.run(&format!("DROP TABLE IF EXISTS {}", sql::qualified(&staging.name))).await
    }

    pub async fn save(&mut self, kept: KeptTable) -> Result<()> {
        inventory::save(&mut self.link, &self.owner.hold, &kept).await?;
        self.inventory.insert(kept);
        Ok(())
    }

    pub async fn forget(&mut self, kept: &KeptTable) -> Result<()> {
        self.inventory.remove(kept);
        inventory::erase(&mut self.link, &self.owner.hold, kept).await
    }
}
