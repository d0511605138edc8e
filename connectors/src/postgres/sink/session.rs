//! Sorts changes into runs of rows, and the changes of whole tables that end a run.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::mirror::State;
use super::rows::{self, Routed};
use super::tables::Tables;
use super::target::Target;
use crate::sink::{Delivery, Progress, Session};
use crate::v1::Operation;
use crate::{Error, Result, Table};

pub(super) struct PostgresSession(pub Tables);

#[async_trait]
impl Session for PostgresSession {
    async fn write(&mut self, deliveries: &[Delivery]) -> Result<()> {
        let mut run: Vec<Routed> = Vec::with_capacity(deliveries.len());
        for delivery in deliveries {
            let Some(table) = &delivery.table else { continue };
            let ready = self.0.ready(table).filter(|_| is_row(delivery));
            if ready.is_none()
                || run.last().is_some_and(|last| last.delivery.is_replay != delivery.is_replay)
            {
                rows::write(&mut self.0.link, &run).await?;
                run.clear();
            }
            let ready = match ready {
                None => self
                    .change_table(delivery, table)
                    .await
                    .map_err(|error| of_table(delivery, error))?,
                ready => ready,
            };
            if let Some((target, state)) = ready
                && let Some(is_exact) = strictness(delivery, table, state)
            {
                run.push(Routed { delivery, target, is_exact });
            }
        }
        rows::write(&mut self.0.link, &run).await
    }

    async fn commit(&mut self, progress: &Progress) -> Result<Option<Bytes>> {
        self.0.link.begin().await?;
        self.0.owner.hold.commit(&mut self.0.link, progress).await.map(|()| None)
    }

    async fn jump(&mut self) -> Result<()> {
        self.0.link.begin().await?;
        self.0.jump().await
    }
}

impl PostgresSession {
    /// For a row, makes its table ready and returns where it goes.
    async fn change_table(
        &mut self,
        delivery: &Delivery,
        table: &Arc<Table>,
    ) -> Result<Option<(Arc<Target>, State)>> {
        let tables = &mut self.0;
        tables.link.begin().await?;
        match (delivery.change.operation(), &delivery.previous) {
            (Operation::SchemaChange, Some(previous)) => {
                tables.alter(previous, table, delivery.change.rewrites_rows).await?
            }
            (Operation::SchemaChange, None) => tables.create(table).await?,
            (Operation::Truncate, _) => tables.truncate(table).await?,
            (Operation::DropTable, _) => tables.drop_table(table).await?,
            (Operation::CopyBegin, _) => tables.begin_copy(table).await?,
            (Operation::CopyEnd, _) => tables.end_copy(table).await?,
            _ => return tables.prepare(table).await.map(Some),
        }
        Ok(None)
    }
}

fn is_row(delivery: &Delivery) -> bool {
    use Operation::{CopiedRow, Delete, Insert, RetractedRow, Update};
    matches!(delivery.change.operation(), Insert | Update | Delete | CopiedRow | RetractedRow)
}

/// Whether a row's change must fit the table exactly. `None` if it is to be skipped.
fn strictness(delivery: &Delivery, table: &Table, state: State) -> Option<bool> {
    let is_of_copy =
        matches!(delivery.change.operation(), Operation::CopiedRow | Operation::RetractedRow);
    if table.has_key() {
        return Some(state == State::Exact && !delivery.is_replay);
    }
    // With no key, a row that came both ways would be there twice.
    (is_of_copy == (state == State::Copying))
        .then_some(state != State::Tolerant && !delivery.is_replay)
}

/// Names the change, and keeps the kind: parking a row would not mend its table.
fn of_table(delivery: &Delivery, cause: Error) -> Error {
    let mut error = delivery.refused(&cause);
    error.kind = cause.kind;
    error
}
