//! The life of a table in the target: it is met, changed, emptied and dropped. `copies` and `renames`
//! have the rest.

use std::sync::Arc;

use async_trait::async_trait;

use super::catalog::{self, Relation};
use super::ledger::{Hold, PREFIX};
use super::link::Link;
use super::reshape::Reshape;
use super::target::Target;
use super::{capture_lock, inventory, wording};
use crate::mysql::sql;
use crate::sink::{Delivery, Progress};
use crate::sql_sink::{Basis, Inventory, Keeper, KeptTable, Shape, State, faults};
use crate::translate::Engine;
use crate::v1::TableName;
use crate::{Error, Result, Table};

pub(super) struct MysqlKeeper {
    pub link: Link,
    /// Rows that the sink did not write may be removed.
    pub replace_rows: bool,
    pub inventory: Inventory<Target>,
}

#[async_trait]
impl Keeper for MysqlKeeper {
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

    async fn turn_to(&mut self, delivery: &Delivery) -> Result<()> {
        self.link.turn_to(delivery);
        Ok(())
    }

    async fn look_ahead(&mut self, deliveries: &[Delivery]) -> Result<()> {
        self.rename_together(deliveries).await
    }

    async fn follow(&mut self, table: &Table, basis: Basis<'_>) -> Result<KeptTable> {
        let found = self.find(table, false).await?;
        let mut kept = self.meet(found, table).await?;
        for (name, state) in kept.written() {
            if kept.shape_of(&name).schema_id != table.schema_id() {
                self.reshape(&mut kept, &name, table, basis, state.is_tolerant()).await?;
            }
        }
        Ok(kept)
    }

    async fn follow_name(&mut self, table: &Table) -> Result<()> {
        let Some(kept) = self.find(table, false).await? else { return Ok(()) };
        self.place(kept, table).await.map(drop)
    }

    async fn target(&mut self, table: &Arc<Table>, name: &TableName) -> Result<Target> {
        let relation = Relation::get(&mut self.link, name).await?;
        Target::new(&self.link, table, relation)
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
            // TRUNCATE commits, and only in MySQL is it sure to be a transaction of its own.
            if self.link.origin.is_some() {
                self.link.ddl(&format!("TRUNCATE {}", relation.name), &name, &[]).await?;
            } else {
                relation.delete_all(&mut self.link).await?;
            }
        }
        self.save(kept).await
    }

    async fn drop_table(&mut self, table: &Table) -> Result<()> {
        let Some(kept) = self.find(table, true).await? else { return Ok(()) };
        let relation = Relation::get(&mut self.link, &kept.name).await?;
        self.check_rows_are_own(&kept, &relation).await?;
        let erase = [inventory::erase_statement(&self.link.hold, &kept)];
        self.link.ddl(&format!("DROP TABLE {}", relation.name), &kept.name, &erase).await?;
        self.let_go(kept);
        Ok(())
    }

    async fn commit(&mut self, progress: &Progress) -> Result<()> {
        self.link.commit(progress).await
    }
}

impl MysqlKeeper {
    /// It also drops the scratch tables that a crash has left.
    pub async fn load(mut link: Link, replace_rows: bool) -> Result<Self> {
        let inventory = Inventory::new(inventory::load(&mut link).await?);
        let (ledger, sink_id) = (link.hold.ledger.clone(), link.hold.sink_id.clone());
        for table in ledger.scratch_tables(&mut link, &sink_id).await? {
            if !inventory.iter().flat_map(|it| &it.staging).any(|it| it.name == table) {
                link.discard(table);
            }
        }
        link.execute("COMMIT").await?;
        link.drop_discarded().await?;
        Ok(Self { link, replace_rows, inventory })
    }

    /// `name` is the kept table or its staging table.
    pub async fn reshape(
        &mut self,
        kept: &mut KeptTable,
        name: &TableName,
        table: &Table,
        basis: Basis<'_>,
        is_tolerant: bool,
    ) -> Result<()> {
        let (old, unchanged) = (kept.shape_of(name).clone(), kept.clone());
        let store = |hold: &Hold, shape: &Shape| {
            let mut kept = unchanged.clone();
            kept.shape_of(name).clone_from(shape);
            vec![inventory::save_statement(hold, &kept)]
        };
        let reshape = Reshape { link: &mut self.link, name, basis, is_tolerant };
        *kept.shape_of(name) = reshape.run(old, table, store).await?;
        self.note(kept.clone());
        Ok(())
    }

    /// A table that is gone from the target is forgotten, if nothing is lost by that.
    pub async fn find(&mut self, table: &Table, is_ending: bool) -> Result<Option<KeptTable>> {
        let Some(kept) = self.inventory.get(table).cloned() else {
            return Ok(None);
        };
        if (is_ending || kept.state == State::Tolerant)
            && !catalog::exists(&mut self.link, &kept.name).await?
        {
            self.forget(kept).await?;
            return Ok(None);
        }
        Ok(Some(kept))
    }

    /// Sees to the name. With none `found`, it takes the user's table or makes one.
    pub async fn meet(&mut self, found: Option<KeptTable>, table: &Table) -> Result<KeptTable> {
        self.check_may_write(table).await?;
        if let Some(kept) = found {
            return self.place(kept, table).await;
        }
        let name = table.name();
        self.make_room(table).await?;
        let kept = match Relation::find(&mut self.link, name).await? {
            None => {
                let kept = KeptTable::created(table);
                let statement = wording::create_table(name, &kept.shape, self.link.engine)?;
                self.link.create(name, &statement).await?;
                kept
            }
            Some(relation) => {
                crate::merge::check_is_not_merged(&mut self.link, name).await?;
                let has_rows = relation.has_rows(&mut self.link).await?;
                KeptTable::adopted(table, has_rows, |column| relation.column(column).is_some())
            }
        };
        self.save(kept.clone()).await?;
        Ok(kept)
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
        let lock = sql::literal(&capture_lock(table.id()));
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
    pub async fn check_rows_are_own(
        &mut self,
        kept: &KeptTable,
        relation: &Relation,
    ) -> Result<()> {
        if self.replace_rows {
            return Ok(());
        }
        if let Some(rival) = inventory::rival(&mut self.link, &kept.name).await? {
            return Err(faults::table_is_shared(&relation.name, &rival, "a rule"));
        }
        if kept.has_foreign_rows && relation.has_rows(&mut self.link).await? {
            return Err(faults::foreign_rows(&relation.name));
        }
        Ok(())
    }

    pub async fn save(&mut self, kept: KeptTable) -> Result<()> {
        let statement = inventory::save_statement(&self.link.hold, &kept);
        self.link.run(&statement).await?;
        self.note(kept);
        Ok(())
    }

    /// For what the ledger has already. A staging table that it no longer has is dropped.
    pub fn note(&mut self, kept: KeptTable) {
        let in_use = kept.staging.as_ref().map(|staging| staging.name.clone());
        let old = self.inventory.insert(kept).and_then(|old| old.staging);
        if let Some(staging) = old.filter(|old| Some(&old.name) != in_use.as_ref()) {
            self.link.discard(staging.name);
        }
    }

    pub async fn forget(&mut self, kept: KeptTable) -> Result<()> {
        let statement = inventory::erase_statement(&self.link.hold, &kept);
        self.link.run(&statement).await?;
        self.let_go(kept);
        Ok(())
    }

    fn let_go(&mut self, kept: KeptTable) {
        self.inventory.remove(&kept);
        if let Some(staging) = kept.staging {
            self.link.discard(staging.name);
        }
    }
}
