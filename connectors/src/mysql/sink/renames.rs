//! Gives tables their names.

use std::collections::HashSet;

use super::tables::MysqlKeeper;
use super::{catalog, inventory};
use crate::mysql::sql;
use crate::sink::Delivery;
use crate::sql_sink::KeptTable;
use crate::sql_sink::renames::aside;
use crate::v1::{Operation, TableName};
use crate::{Result, Table};

impl MysqlKeeper {
    pub async fn place(&mut self, kept: KeptTable, table: &Table) -> Result<KeptTable> {
        if self.link.is_same_table(&kept.name, table.name()) {
            return Ok(kept);
        }
        self.make_room(table).await?;
        self.rename(kept, table.name().clone()).await
    }

    /// Moves aside another of this sink's tables that has the name, until its own rename or drop comes.
    pub async fn make_room(&mut self, table: &Table) -> Result<()> {
        let Some(other) = self.holder_of(table)? else { return Ok(()) };
        let name = aside_name(&other);
        if catalog::exists(&mut self.link, &other.name).await? {
            self.rename(other, name).await.map(drop)
        } else {
            self.save(KeptTable { name, ..other }).await
        }
    }

    pub fn holder_of(&self, table: &Table) -> Result<Option<KeptTable>> {
        let holder = self.named(table.name());
        holder.iter().try_for_each(|holder| holder.check_may_yield_name(table))?;
        Ok(holder.cloned())
    }

    /// Makes the renames of one source statement in one statement, so that a reader never misses a
    /// table whose name another takes.
    pub async fn rename_together(&mut self, deliveries: &[Delivery]) -> Result<()> {
        let position = |delivery: &'_ Delivery| delivery.change.id.clone().map(|id| id.position);
        let (first, mut ids) = (deliveries.first().and_then(position), HashSet::new());
        let together = deliveries.iter().take_while(|it| position(it) == first);
        let moves = together.map_while(|delivery| self.pending_rename(delivery));
        let moves: Vec<_> = moves.take_while(|(it, _)| ids.insert(it.table_id.clone())).collect();
        let is_free = |name| self.named(name).is_none_or(|holder| ids.contains(&holder.table_id));
        if moves.len() < 2 || !moves.iter().all(|(_, to)| is_free(to)) {
            return Ok(());
        }
        for (kept, to) in &moves {
            if !catalog::exists(&mut self.link, &kept.name).await? {
                return Ok(());
            }
            self.link.ensure_database(&to.namespace).await?;
        }
        // Tables that swap names may look alike, so one more moves with them, to show that they have.
        let [witness, moved] = [(); 2].map(|()| self.link.hold.scratch_name());
        let create = format!("CREATE TABLE {} (id int PRIMARY KEY)", sql::qualified(&witness));
        self.link.create(&witness, &create).await?;

        let mut pairs = vec![(witness.clone(), moved.clone())];
        pairs.extend(moves.iter().map(|(it, _)| (it.name.clone(), aside_name(it))));
        pairs.extend(moves.iter().map(|(it, to)| (aside_name(it), to.clone())));
        pairs.retain(|(from, to)| from != to);
        let renamed = Vec::from_iter(moves.into_iter().map(|(it, name)| KeptTable { name, ..it }));
        let saves =
            Vec::from_iter(renamed.iter().map(|it| inventory::save_statement(&self.link.hold, it)));
        self.link.ddl(&rename_statement(&pairs), &witness, &saves).await?;
        self.link.discard(moved);
        renamed.into_iter().for_each(|kept| self.note(kept));
        Ok(())
    }

    fn pending_rename(&self, delivery: &Delivery) -> Option<(KeptTable, TableName)> {
        let (table, previous) = delivery.table.as_ref().zip(delivery.previous.as_ref())?;
        let kept = self.inventory.get(table)?;
        let is_pending = delivery.change.operation() == Operation::SchemaChange
            && delivery.merge.is_none()
            && kept.name == *previous.name()
            && kept.name != *table.name();
        is_pending.then(|| (kept.clone(), table.name().clone()))
    }

    fn named(&self, name: &TableName) -> Option<&KeptTable> {
        self.inventory.iter().find(|kept| self.link.is_same_table(&kept.name, name))
    }

    async fn rename(&mut self, mut kept: KeptTable, to: TableName) -> Result<KeptTable> {
        self.link.ensure_database(&to.namespace).await?;
        let from = std::mem::replace(&mut kept.name, to.clone());
        let save = [inventory::save_statement(&self.link.hold, &kept)];
        self.link.ddl(&rename_statement(&[(from.clone(), to)]), &from, &save).await?;
        self.note(kept.clone());
        Ok(kept)
    }
}

fn aside_name(kept: &KeptTable) -> TableName {
    TableName { name: aside(&kept.name.name, &kept.table_id), ..kept.name.clone() }
}

/// The server makes all of the renames or none.
pub(super) fn rename_statement(pairs: &[(TableName, TableName)]) -> String {
    let pairs = pairs.iter().map(|(from, to)| [from, to].map(sql::qualified).join(" TO "));
    format!("RENAME TABLE {}", Vec::from_iter(pairs).join(", "))
}
