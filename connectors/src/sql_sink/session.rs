//! Sorts changes into runs of rows, and the changes of whole tables that end a run.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::{Keeper, Routed, blame, strictness, write_rows};
use crate::sink::{Delivery, Progress, Session};
use crate::v1::Operation;
use crate::{Result, Table};

pub(crate) struct TableSession<K> {
    pub keeper: K,
    /// The change that announced a new table. It waits for the next, since the table is not to be
    /// emptied if a copy follows: the target may have an earlier copy, which serves meanwhile.
    announced: Option<Delivery>,
}

#[async_trait]
impl<K: Keeper> Session for TableSession<K> {
    async fn write(&mut self, deliveries: &[Delivery]) -> Result<()> {
        let mut run: Vec<Routed<K::Target>> = Vec::with_capacity(deliveries.len());
        for (at, delivery) in deliveries.iter().enumerate() {
            let table = delivery.table.as_ref().filter(|_| delivery.is_row());
            let ready = table
                .and_then(|table| self.keeper.inventory().routes(table))
                .filter(|_| self.announced.is_none());
            let follows_replay = run.last().is_some_and(|last| last.delivery.is_replay);
            if ready.is_none() || delivery.is_replay || follows_replay {
                write_rows(self.keeper.link(), &run).await?;
                run.clear();
                self.settle_announced(Some(delivery)).await?;
            }
            let Some(table) = table else {
                let changed = self.change_table(delivery, &deliveries[at..]).await;
                changed.map_err(|error| blame(error, Some(delivery)))?;
                continue;
            };
            let routes = match ready {
                Some(routes) => routes,
                None => {
                    self.keeper.turn_to(delivery).await?;
                    let prepared = self.keeper.prepare(table).await;
                    prepared.map_err(|error| blame(error, Some(delivery)))?
                }
            };
            run.extend(routes.iter().filter_map(|(target, state)| {
                let is_exact = strictness(delivery, table, *state)?;
                Some(Routed { delivery, target: target.clone(), is_exact })
            }));
        }
        write_rows(self.keeper.link(), &run).await
    }

    async fn commit(&mut self, progress: &Progress) -> Result<Option<Bytes>> {
        self.settle_announced(None).await?;
        self.keeper.commit(progress).await.map(|()| None)
    }

    async fn jump(&mut self) -> Result<()> {
        self.keeper.jump().await
    }
}

impl<K: Keeper> TableSession<K> {
    pub fn new(keeper: K) -> Self {
        Self { keeper, announced: None }
    }

    async fn change_table(&mut self, delivery: &Delivery, ahead: &[Delivery]) -> Result<()> {
        let keeper = &mut self.keeper;
        keeper.turn_to(delivery).await?;
        keeper.look_ahead(ahead).await?;
        if delivery.change.operation() == Operation::Rewind {
            return keeper.jump().await;
        }
        let Some(table) = &delivery.table else { return keeper.give_up_copies().await };
        match (delivery.change.operation(), &delivery.previous) {
            (Operation::SchemaChange, Some(previous)) => {
                keeper.alter(previous, table, delivery.change.rewrites_rows).await
            }
            (Operation::SchemaChange, None) => {
                self.announced = Some(delivery.clone());
                Ok(())
            }
            (Operation::Truncate, _) => keeper.truncate(table).await,
            (Operation::DropTable, _) => keeper.drop_table(table).await,
            (Operation::CopyBegin, _) => keeper.begin_copy(table).await,
            (Operation::CopyEnd, _) => keeper.end_copy(table).await,
            _ => Ok(()),
        }
    }

    pub fn is_settled(&self) -> bool {
        self.announced.is_none()
    }

    /// A new table is a copy with no rows, unless `next` begins a real one.
    pub async fn settle_announced(&mut self, next: Option<&Delivery>) -> Result<()> {
        let Some(announced) = self.announced.take() else { return Ok(()) };
        let begins_copy = |next: &Delivery| {
            next.change.operation() == Operation::CopyBegin && next.table == announced.table
        };
        let Some(table) = announced.table.as_ref().filter(|_| !next.is_some_and(begins_copy))
        else {
            return Ok(());
        };
        self.keeper.turn_to(&announced).await?;
        self.create(table).await.map_err(|error| blame(error, Some(&announced)))
    }

    async fn create(&mut self, table: &Arc<Table>) -> Result<()> {
        self.keeper.begin_copy(table).await?;
        self.keeper.end_copy(table).await
    }
}
