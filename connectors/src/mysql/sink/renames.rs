//! Gives tables their names.

use std::collections::HashSet;

use super::catalog;
use super::mirror::Mirror;
use super::tables::Tables;
use crate::mysql::sql;
use crate::sink::Delivery;
use crate::sql_sink::renames::aside;
use crate::translate::check_may_take_name;
use crate::v1::{Operation, TableName};
use crate::{Result, Table};

impl Tables {
    pub async fn place(&mut self, mirror: Mirror, table: &Table) -> Result<Mirror> {
        if self.link.is_same_table(&mirror.name, table.name()) {
            return Ok(mirror);
        }
        self.make_room(table).await?;
        self.rename(mirror, table.name().clone()).await
    }

    /// Moves aside another of this sink's tables that has the name, until its own rename or drop comes.
    pub async fn make_room(&mut self, table: &Table) -> Result<()> {
        let Some(other) = self.holder_of(table)? else { return Ok(()) };
        let name = aside_name(&other);
        if catalog::exists(&mut self.link, &other.name).await? {
            self.rename(other, name).await.map(drop)
        } else {
            self.save(Mirror { name, ..other }).await
        }
    }

    pub fn holder_of(&self, table: &Table) -> Result<Option<Mirror>> {
        let holder = self.named(table.name());
        holder.iter().try_for_each(|holder| check_may_take_name(table, holder.source()))?;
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
        for (mirror, to) in &moves {
            if !catalog::exists(&mut self.link, &mirror.name).await? {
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
        let mirrors = Vec::from_iter(moves.into_iter().map(|(it, name)| Mirror { name, ..it }));
        let saves = Vec::from_iter(mirrors.iter().map(|it| it.save_statement(&self.link.hold)));
        self.link.ddl(&rename_statement(&pairs), &witness, &saves).await?;
        self.link.discard(moved);
        mirrors.into_iter().for_each(|mirror| self.note(mirror));
        Ok(())
    }

    fn pending_rename(&self, delivery: &Delivery) -> Option<(Mirror, TableName)> {
        let (table, previous) = delivery.table.as_ref().zip(delivery.previous.as_ref())?;
        let mirror = self.mirrors.get(&table.schema().table_id)?;
        let is_pending = delivery.change.operation() == Operation::SchemaChange
            && delivery.merge.is_none()
            && mirror.name == *previous.name()
            && mirror.name != *table.name();
        is_pending.then(|| (mirror.clone(), table.name().clone()))
    }

    fn named(&self, name: &TableName) -> Option<&Mirror> {
        self.mirrors.values().find(|mirror| self.link.is_same_table(&mirror.name, name))
    }

    async fn rename(&mut self, mut mirror: Mirror, to: TableName) -> Result<Mirror> {
        self.link.ensure_database(&to.namespace).await?;
        let from = std::mem::replace(&mut mirror.name, to.clone());
        let save = [mirror.save_statement(&self.link.hold)];
        self.link.ddl(&rename_statement(&[(from.clone(), to)]), &from, &save).await?;
        self.note(mirror.clone());
        Ok(mirror)
    }
}

fn aside_name(mirror: &Mirror) -> TableName {
    TableName { name: aside(&mirror.name.name, &mirror.table_id), ..mirror.name.clone() }
}

/// The server makes all of the renames or none.
pub(super) fn rename_statement(pairs: &[(TableName, TableName)]) -> String {
    let pairs = pairs.iter().map(|(from, to)| [from, to].map(sql::qualified).join(" TO "));
    format!("RENAME TABLE {}", Vec::from_iter(pairs).join(", "))
}
