//! Takes the changes of merged tables, and passes the others on.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::layout::{Layout, Member};
use super::locked::Locked;
use super::members::{Occasion, hand_over};
use super::owners::{Owners, Rows};
use super::rows::{self, Route, Waiting, keys_target};
use super::{Dialect, Host, registry};
use crate::sink::{Delivery, Merge, Progress, Session};
use crate::sql_sink::{State, TableSession, blame};
use crate::v1::{Operation, TableName, TableSchema};
use crate::{Result, Table};

pub(crate) struct MergingSession<H: Host> {
    pub plain: TableSession<H>,
    /// The merged tables that rows have gone to.
    tables: HashMap<TableName, Known<H::Target>>,
    /// The change that announced a new member. Rows of its origin stay if a copy comes next.
    announced: Option<Delivery>,
}

struct Known<Target> {
    layout: Layout,
    /// No other sink can alter the table before this transaction ends, so `layout` holds until then.
    is_pinned: bool,
    keys: Option<Arc<Target>>,
    /// By table id.
    routes: HashMap<String, Arc<Route<Target>>>,
}

/// Changes of rows for which all is ready, so that nothing can commit while they wait.
struct Batch<'a, Target> {
    plain: Vec<Delivery>,
    merged: Vec<(&'a TableName, Vec<Waiting<'a, Target>>)>,
}

#[async_trait]
impl<H: Host> Session for MergingSession<H> {
    async fn write(&mut self, mut deliveries: &[Delivery]) -> Result<()> {
        let mut batch = Batch { plain: Vec::new(), merged: Vec::new() };
        let has_merges = deliveries.iter().any(concerns_merges);
        while let Some(delivery) = deliveries.first() {
            let mut count = 1;
            if !(has_merges && self.gather(&mut batch, delivery)) {
                self.flush(&mut batch).await?;
                self.settle_announced(Some(delivery)).await?;
                if concerns_merges(delivery) {
                    self.plain.settle_announced(None).await?;
                    self.plain.keeper.turn_to(delivery).await?;
                    self.change(delivery).await.map_err(|error| blame(error, Some(delivery)))?;
                    self.gather(&mut batch, delivery);
                } else {
                    count = deliveries.iter().take_while(|it| !concerns_merges(it)).count();
                }
                if delivery.merge.is_none() && delivery.previous_merge.is_none() {
                    self.unpin();
                    self.plain.write(&deliveries[..count]).await?;
                }
            }
            deliveries = &deliveries[count..];
        }
        self.flush(&mut batch).await
    }

    async fn commit(&mut self, progress: &Progress) -> Result<Option<Bytes>> {
        self.settle_announced(None).await?;
        self.unpin();
        self.plain.commit(progress).await
    }

    async fn jump(&mut self) -> Result<()> {
        self.plain.jump().await?;
        self.change_states(JUMP).await
    }
}

const JUMP: &[(State, State)] =
    &[(State::Exact, State::Tolerant), (State::Copying, State::Interrupted)];

fn concerns_merges(delivery: &Delivery) -> bool {
    delivery.merge.is_some() || delivery.previous_merge.is_some() || delivery.table.is_none()
}

impl<H: Host> MergingSession<H> {
    pub fn new(host: H) -> Self {
        Self { plain: TableSession::new(host), tables: HashMap::new(), announced: None }
    }

    /// Returns whether the change is of a row, and all is ready for it.
    fn gather<'a>(&self, batch: &mut Batch<'a, H::Target>, delivery: &'a Delivery) -> bool {
        let is_settled = self.announced.is_none() && self.plain.is_settled();
        let Some(table) = delivery.table.as_ref().filter(|_| delivery.is_row() && is_settled)
        else {
            return false;
        };
        if delivery.merge.is_none() {
            let is_ready = self.plain.keeper.inventory().routes(table).is_some();
            batch.plain.extend(is_ready.then(|| delivery.clone()));
            return is_ready;
        }
        let Some(route) = self.ready(table) else { return false };
        match batch.merged.iter_mut().find(|(name, _)| *name == table.name()) {
            Some((_, waiting)) => waiting.extend(route.take(delivery)),
            None => batch.merged.push((table.name(), Vec::from_iter(route.take(delivery)))),
        }
        true
    }

    fn ready(&self, table: &Table) -> Option<&Arc<Route<H::Target>>> {
        let known = self.tables.get(table.name()).filter(|known| known.is_pinned)?;
        let route = known.routes.get(table.id())?;
        Some(route).filter(|route| route.source.schema_id() == table.schema_id())
    }

    async fn flush(&mut self, batch: &mut Batch<'_, H::Target>) -> Result<()> {
        if !batch.plain.is_empty() {
            self.plain.write(&std::mem::take(&mut batch.plain)).await?;
        }
        for (_, waiting) in std::mem::take(&mut batch.merged) {
            rows::write(self.plain.keeper.link(), &waiting).await?;
        }
        Ok(())
    }

    /// For whenever the transaction may end.
    fn unpin(&mut self) {
        self.tables.values_mut().for_each(|known| known.is_pinned = false);
    }

    /// Applies the change of a whole table, or prepares for that of a row.
    async fn change(&mut self, delivery: &Delivery) -> Result<()> {
        let operation = delivery.change.operation();
        let Some(table) = &delivery.table else {
            let given_up = &[(State::Interrupted, State::Tolerant)];
            return self
                .change_states(if operation == Operation::Rewind { JUMP } else { given_up })
                .await;
        };
        if let Some(previous) = &delivery.previous {
            return self.alter(delivery, previous, table).await;
        }
        let Some(merge) = &delivery.merge else { return Ok(()) };
        match operation {
            Operation::SchemaChange => self.announced = Some(delivery.clone()),
            Operation::CopyBegin | Operation::CopyEnd | Operation::DropTable => {
                let mut locked = self.lock(table).await?;
                match operation {
                    Operation::CopyBegin => locked.begin_copy(table, merge).await?,
                    Operation::CopyEnd => locked.end_copy(table, merge).await?,
                    _ => locked.leave(table).await?,
                }
                finish(locked).await?;
            }
            Operation::Truncate => self.truncate(table, merge).await?,
            _ => self.prepare(table, merge).await?,
        }
        Ok(())
    }

    async fn settle_announced(&mut self, next: Option<&Delivery>) -> Result<()> {
        let Some(announced) = self.announced.take() else { return Ok(()) };
        let (Some(table), Some(merge)) = (&announced.table, &announced.merge) else {
            return Ok(());
        };
        if next.is_some_and(|it| {
            it.change.operation() == Operation::CopyBegin && it.table == announced.table
        }) {
            return Ok(());
        }
        self.plain.keeper.turn_to(&announced).await?;
        let create = async {
            let mut locked = self.lock(table).await?;
            locked.create(table, merge).await?;
            finish(locked).await
        };
        create.await.map_err(|error| blame(error, Some(&announced)))
    }

    /// A rename may take the table into a merge, out of one, or both. It leaves its old place only once
    /// the new one has its rows.
    async fn alter(
        &mut self,
        delivery: &Delivery,
        previous: &Arc<Table>,
        table: &Arc<Table>,
    ) -> Result<()> {
        let is_recopied = delivery.change.rewrites_rows;
        let from = delivery.previous_merge.as_ref();
        let stays = from.is_some() && delivery.merge.is_some() && previous.name() == table.name();
        if let Some(merge) = &delivery.merge {
            let rows = if stays || is_recopied {
                None
            } else {
                self.rows_to_take(delivery, previous, table).await?
            };
            let mut locked = self.lock(table).await?;
            if let Some((rows, state)) = rows {
                let schema =
                    TableSchema { table: Some(table.name().clone()), ..previous.schema().clone() };
                locked.take_in(&*table.translated(schema)?, merge, &rows, state).await?;
            } else if let Some(from) = from.filter(|_| stays) {
                locked.meet(previous, from).await?;
            }
            let occasion = if is_recopied { Occasion::Copy } else { Occasion::Announcement };
            locked.admit(table, merge, occasion).await?;
            finish(locked).await?;
        }
        if from.is_none() {
            return self.plain.keeper.drop_table(previous).await;
        }
        if !stays {
            let mut locked = self.lock(previous).await?;
            if let Some(rows) =
                locked.rows(previous).filter(|_| delivery.merge.is_none() && !is_recopied)
            {
                hand_over(locked.host, previous, table, rows).await?;
            }
            locked.leave(previous).await?;
            finish(locked).await?;
        }
        Ok(())
    }

    /// Those of a table that is renamed into a merge, unless that has taken them already.
    async fn rows_to_take(
        &mut self,
        delivery: &Delivery,
        previous: &Arc<Table>,
        table: &Table,
    ) -> Result<Option<(Rows, State)>> {
        if self.member(table).await?.is_some() {
            return Ok(None);
        }
        if delivery.previous_merge.is_some() {
            let mut locked = self.lock(previous).await?;
            let rows = locked.rows(previous);
            return locked.release().await.map(|()| rows);
        }
        let state = self.plain.keeper.prepare(previous).await?[0].1;
        Ok(Some((Rows::all(previous), state)))
    }

    async fn truncate(&mut self, table: &Arc<Table>, merge: &Merge) -> Result<()> {
        self.prepare(table, merge).await?;
        let is_skipped = self.ready(table).is_none_or(|route| route.takes_only_its_copy());
        let Some(known) = self.tables.get(table.name()).filter(|_| !is_skipped) else {
            return Ok(());
        };
        let link = self.plain.keeper.link();
        for statement in Owners::new(link, table.name(), &known.layout).delete(&merge.origin) {
            link.change_rows(&statement).await?;
        }
        Ok(())
    }

    /// Makes the member [`ready`](Self::ready).
    async fn prepare(&mut self, table: &Arc<Table>, merge: &Merge) -> Result<()> {
        let (name, table_id) = (table.name(), table.id());
        if self.tables.get(name).is_some_and(|known| known.routes.contains_key(table_id)) {
            self.pin(name).await?;
            if self.ready(table).is_some() {
                return Ok(());
            }
        }
        let mut member = self.member(table).await?;
        if member
            .as_ref()
            .is_none_or(|it| it.seating.schema_id != table.schema_id() || it.origin != merge.origin)
        {
            let mut locked = self.lock(table).await?;
            member = locked.admit(table, merge, Occasion::Rows).await?;
            finish(locked).await?;
        }
        self.pin(name).await?;
        let (member, known) =
            member.zip(self.tables.get_mut(name)).ok_or_else(registry::damaged)?;
        let host = &mut self.plain.keeper;
        let route = Route::new(host, table, &member, &known.layout, known.keys.clone()).await?;
        known.routes.insert(table_id.to_owned(), Arc::new(route));
        Ok(())
    }

    async fn member(&mut self, table: &Table) -> Result<Option<Member>> {
        let (id, sink_id) =
            (registry::merge_id(table.name()), self.plain.keeper.sink_id().to_owned());
        let key = [("sink_id", &*sink_id), ("merge_id", &id), ("table_id", table.id())];
        Ok(registry::members(self.plain.keeper.link(), &key).await?.pop())
    }

    /// Notices what other sinks have done to the table, and keeps them from doing more.
    async fn pin(&mut self, name: &TableName) -> Result<()> {
        if self.tables.get(name).is_some_and(|known| known.is_pinned) {
            return Ok(());
        }
        let host = &mut self.plain.keeper;
        let (replaces_rows, link) = (host.replaces_rows(), host.link());
        link.pin(name).await?;
        let layout = registry::layout(link, &registry::merge_id(name)).await?;
        let mut layout = layout.ok_or_else(registry::damaged)?;
        // Of the DDL that another sink may be in the middle of, only a rename matters to a writer.
        if let Some(step) = layout.pending.take()
            && let Some((before, after)) = step.before.as_ref().zip(step.after.as_ref())
            && before.column.name != after.column.name
            && link.columns(name).await?.iter().flatten().any(|it| it.name == after.column.name)
        {
            layout.apply(&step);
        }
        match self.tables.get_mut(name) {
            Some(known) if known.layout == layout => known.is_pinned = true,
            known => {
                let free = Owners::new(link, name, &layout).free_foreign(replaces_rows);
                if let Some(statement) = free.filter(|_| known.is_none() && !layout.has_origin()) {
                    link.change_rows(&statement).await?;
                }
                let keys = keys_target(host, name, &layout).await?;
                let known = Known { layout, is_pinned: true, keys, routes: HashMap::new() };
                self.tables.insert(name.clone(), known);
            }
        }
        Ok(())
    }

    /// What is done under the lock may change this member, and one whose origin it takes.
    async fn lock<'a>(&'a mut self, table: &'a Table) -> Result<Locked<'a, H>> {
        self.unpin();
        if let Some(known) = self.tables.get_mut(table.name()) {
            known.routes.retain(|table_id, route| {
                table_id != table.id() && route.source.source_subject() != table.source_subject()
            });
        }
        Locked::take(&mut self.plain.keeper, table.name()).await
    }

    async fn change_states(&mut self, changes: &[(State, State)]) -> Result<()> {
        self.tables.clear();
        let sink_id = self.plain.keeper.sink_id().to_owned();
        for &(from, to) in changes {
            registry::change_state(self.plain.keeper.link(), &sink_id, from, to).await?;
        }
        Ok(())
    }
}

/// A change that comes again after a crash may find its member done, and the table not yet.
async fn finish<H: Host>(mut locked: Locked<'_, H>) -> Result<()> {
    locked.tidy().await?;
    locked.release().await
}
