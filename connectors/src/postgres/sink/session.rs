//! Sorts changes into runs of rows, and the changes of whole tables that end a run.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::mirror::State;
use super::reduce::is_whole;
use super::rows::{self, Routed, blame};
use super::tables::Tables;
use crate::sink::{Delivery, Progress, Session};
use crate::v1::Operation;
use crate::{Result, Table};

pub(super) struct PostgresSession {
    tables: Tables,
    /// The change that announced a new table. It waits for the next, since the table is not to be
    /// emptied if a copy follows: the target may have an earlier copy, which serves meanwhile.
    announced: Option<Delivery>,
}

#[async_trait]
impl Session for PostgresSession {
    async fn write(&mut self, deliveries: &[Delivery]) -> Result<()> {
        let mut run: Vec<Routed> = Vec::with_capacity(deliveries.len());
        for delivery in deliveries {
            let table = delivery.table.as_ref().filter(|_| is_row(delivery));
            let ready = table
                .and_then(|table| self.tables.ready(table))
                .filter(|_| self.announced.is_none());
            let follows_replay = run.last().is_some_and(|last| last.delivery.is_replay);
            if ready.is_none() || delivery.is_replay || follows_replay {
                rows::write(&mut self.tables.link, &run).await?;
                run.clear();
                self.settle_announced(Some(delivery)).await?;
            }
            let Some(table) = table else {
                self.change_table(delivery).await.map_err(|error| blame(error, Some(delivery)))?;
                continue;
            };
            let routes = match ready {
                Some(routes) => routes,
                None => {
                    self.tables.link.begin().await?;
                    self.tables
                        .prepare(table)
                        .await
                        .map_err(|error| blame(error, Some(delivery)))?
                }
            };
            run.extend(routes.iter().filter_map(|(target, state)| {
                let is_exact = strictness(delivery, table, *state)?;
                Some(Routed { delivery, target: target.clone(), is_exact })
            }));
        }
        rows::write(&mut self.tables.link, &run).await
    }

    async fn commit(&mut self, progress: &Progress) -> Result<Option<Bytes>> {
        self.settle_announced(None).await?;
        self.tables.link.begin().await?;
        self.tables.owner.hold.commit(&mut self.tables.link, progress).await.map(|()| None)
    }

    async fn jump(&mut self) -> Result<()> {
        self.tables.link.begin().await?;
        self.tables.jump().await
    }
}

impl PostgresSession {
    pub fn new(tables: Tables) -> Self {
        Self { tables, announced: None }
    }

    async fn change_table(&mut self, delivery: &Delivery) -> Result<()> {
        let tables = &mut self.tables;
        tables.link.begin().await?;
        let Some(table) = &delivery.table else { return tables.give_up_copies().await };
        match (delivery.change.operation(), &delivery.previous) {
            (Operation::SchemaChange, Some(previous)) => {
                tables.alter(previous, table, delivery.change.rewrites_rows).await
            }
            (Operation::SchemaChange, None) => {
                self.announced = Some(delivery.clone());
                Ok(())
            }
            (Operation::Truncate, _) => tables.truncate(table).await,
            (Operation::DropTable, _) => tables.drop_table(table).await,
            (Operation::CopyBegin, _) => tables.begin_copy(table).await,
            (Operation::CopyEnd, _) => tables.end_copy(table).await,
            _ => Ok(()),
        }
    }

    /// A new table is a copy with no rows, unless `next` begins a real one.
    async fn settle_announced(&mut self, next: Option<&Delivery>) -> Result<()> {
        let Some(announced) = self.announced.take() else { return Ok(()) };
        let begins_copy = |next: &Delivery| {
            next.change.operation() == Operation::CopyBegin && next.table == announced.table
        };
        let Some(table) = announced.table.as_ref().filter(|_| !next.is_some_and(begins_copy))
        else {
            return Ok(());
        };
        self.create(table).await.map_err(|error| blame(error, Some(&announced)))
    }

    async fn create(&mut self, table: &Arc<Table>) -> Result<()> {
        self.tables.begin_copy(table).await?;
        self.tables.end_copy(table).await
    }
}

fn is_row(delivery: &Delivery) -> bool {
    use Operation::{CopiedRow, Delete, Insert, RetractedRow, Update};
    matches!(delivery.change.operation(), Insert | Update | Delete | CopiedRow | RetractedRow)
}

/// Whether a row's change must fit the table exactly. `None` if it is to be skipped.
fn strictness(delivery: &Delivery, table: &Table, state: State) -> Option<bool> {
    let Delivery { change, is_replay, .. } = delivery;
    if table.has_key() {
        // A replay may insert a missing row, but no copy will bring one of which it has only a part.
        let is_partial = || change.after.as_ref().is_some_and(|after| !is_whole(table, after));
        return Some(state == State::Exact && (!is_replay || is_partial()));
    }
    // With no key, a row that came both ways would be there twice.
    let is_of_copy = matches!(change.operation(), Operation::CopiedRow | Operation::RetractedRow);
    (is_of_copy == state.is_copying()).then_some(!state.is_tolerant() && !is_replay)
}
