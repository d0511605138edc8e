//! Writes rows: in bulk, and when that fails, in ever smaller parts and at last in source order.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures::SinkExt;
use futures::future::maybe_done;
use tokio_postgres::Statement;
use tokio_postgres::types::{ToSql, Type};

use super::link::Link;
use super::reduce::{Action, Item, Step, reduce};
use super::target::{Input, Target};
use super::text::{Parameter, put_copy_row};
use crate::sink::Delivery;
use crate::v1::Change;
use crate::{Error, ErrorKind, Result};

/// Up to so many rows go one at a time through a prepared statement, which is cheaper than planning
/// one over arrays. That one is never prepared: its best plan depends on its size and the table's.
const MAX_SINGLES: usize = 6;
const MIN_COPIED: usize = 64;
const COPY_MESSAGE_BYTES: usize = 64 * 1024;
/// Statements that are sent before their answers are read.
const MAX_IN_FLIGHT: usize = 512;
/// A failed run of up to so many changes is not split again.
const MAX_IN_ORDER: usize = 64;
const PARTS: usize = 8;

/// A change of a row, and where it goes.
pub(super) struct Routed<'a> {
    pub delivery: &'a Delivery,
    pub target: Arc<Target>,
    pub is_exact: bool,
}

/// All changes for one target must have the same `is_exact`.
pub(super) async fn write(link: &mut Link, run: &[Routed<'_>]) -> Result<()> {
    let mut parts = Vec::from_iter(Some(run).filter(|run| !run.is_empty()));
    while let Some(part) = parts.pop() {
        link.mark().await?;
        let error = match write_in_bulk(link, part).await {
            Err(error) if error.kind != ErrorKind::Transient && !link.is_spoiled => error,
            Err(error) => return Err(error),
            Ok(()) => continue,
        };
        tracing::debug!(changes = part.len(), %error, "a bulk write failed");
        link.undo().await.map_err(|lost| lost.context(error))?;
        if part.len() <= MAX_IN_ORDER {
            write_in_order(link, part).await?;
        } else {
            parts.extend(part.chunks(part.len().div_ceil(PARTS)).rev());
        }
    }
    Ok(())
}

async fn write_in_bulk(link: &mut Link, run: &[Routed<'_>]) -> Result<()> {
    let mut tables: Vec<(&Routed, Vec<&Change>)> = Vec::new();
    let mut places = HashMap::new();
    for routed in run {
        let at = *places.entry(Arc::as_ptr(&routed.target).addr()).or_insert(tables.len());
        if at == tables.len() {
            tables.push((routed, Vec::new()));
        }
        tables[at].1.push(&routed.delivery.change);
    }
    let mut pipeline = Pipeline { link, queued: Vec::new() };
    for (Routed { target, is_exact, .. }, changes) in tables {
        for step in reduce(&target.table, *is_exact, &changes).map_err(Error::stop)? {
            pipeline.add(target, &step, None).await?;
        }
    }
    pipeline.flush().await
}

async fn write_in_order(link: &mut Link, run: &[Routed<'_>]) -> Result<()> {
    let mut pipeline = Pipeline { link, queued: Vec::new() };
    for Routed { delivery, target, is_exact } in run {
        let steps = match reduce(&target.table, *is_exact, &[&delivery.change]) {
            Ok(steps) => steps,
            Err(fault) => return pipeline.flush().await.and(Err(delivery.refused(fault))),
        };
        for step in steps {
            pipeline.add(target, &step, Some(delivery)).await?;
        }
    }
    pipeline.flush().await
}

struct Pipeline<'a> {
    link: &'a mut Link,
    queued: Vec<Queued<'a>>,
}

struct Queued<'a> {
    text: Text,
    parameters: Vec<Parameter>,
    finds: Option<u64>,
    /// Set if the statement is for one change alone.
    delivery: Option<&'a Delivery>,
}

enum Text {
    Prepared(Statement),
    /// With the type of every parameter.
    Unprepared(String, Type),
}

impl<'a> Pipeline<'a> {
    async fn add(
        &mut self,
        target: &Target,
        step: &Step<'_>,
        delivery: Option<&'a Delivery>,
    ) -> Result<()> {
        let Step { action, items, finds } = step;
        if target.relation.cascades && !self.link.is_replica && target.removes_keys(action) {
            return self
                .flush()
                .await
                .and(Err(blame(target.relation.would_cascade(self.link), delivery)));
        }
        if *action == Action::Insert && items.len() >= MIN_COPIED {
            self.flush().await?;
            return copy(self.link, target, items).await;
        }
        // Without a key, each statement may have to read the whole table.
        let is_scan = *action == Action::Delete && !target.table.has_key();
        let takes_arrays = items.len() > if is_scan { 1 } else { MAX_SINGLES };
        if takes_arrays && !target.written.is_empty() {
            let (sql, inputs) = target.statement(action, true);
            let array = |&input| Parameter::array(items.iter().map(|item| value(item, input)));
            self.queued.push(Queued {
                text: Text::Unprepared(sql, Type::TEXT_ARRAY),
                parameters: inputs.iter().map(array).collect(),
                finds: finds.map(|each| each * items.len() as u64),
                delivery,
            });
        } else {
            let (sql, inputs) = target.statement(action, false);
            let prepared = match self.link.prepared(&sql, inputs.len()).await {
                Ok(prepared) => prepared,
                Err(error) => return Err(blame(error.into(), delivery)),
            };
            self.queued.extend(items.iter().map(|item| {
                Queued {
                    text: prepared
                        .clone()
                        .map_or_else(|| Text::Unprepared(sql.clone(), Type::TEXT), Text::Prepared),
                    parameters: inputs
                        .iter()
                        .map(|&input| Parameter::one(value(item, input)))
                        .collect(),
                    finds: *finds,
                    delivery,
                }
            }));
        }
        if self.queued.len() >= MAX_IN_FLIGHT {
            self.flush().await?;
        }
        Ok(())
    }

    /// Each statement is sent when its future is first polled, so all go out before any answer is due.
    async fn flush(&mut self) -> Result<()> {
        let queued = std::mem::take(&mut self.queued);
        let mut running = Vec::with_capacity(queued.len());
        for queued in &queued {
            let mut statement = Box::pin(maybe_done(queued.run(self.link)));
            _ = futures::poll!(statement.as_mut());
            running.push(statement);
        }
        for mut statement in running {
            statement.as_mut().await;
            statement.as_mut().take_output().transpose()?;
        }
        Ok(())
    }
}

impl Queued<'_> {
    async fn run(&self, link: &Link) -> Result<()> {
        let parameters = self.parameters.iter().map(|parameter| parameter as &(dyn ToSql + Sync));
        let found = match &self.text {
            Text::Prepared(statement) => link.execute(statement, &Vec::from_iter(parameters)).await,
            Text::Unprepared(sql, each) => {
                let typed = Vec::from_iter(parameters.map(|parameter| (parameter, each.clone())));
                link.execute_typed(sql, &typed).await
            }
        };
        let error = match found {
            Ok(found) if self.finds.is_none_or(|expected| expected == found) => return Ok(()),
            Ok(0) => Error::stop("the target has no such row; put it back, or park the change"),
            Ok(found) => Error::stop(format!("the target has {found} such rows; keep one of them")),
            Err(error) => link.explain(error),
        };
        Err(blame(error, self.delivery))
    }
}

fn value<'a>(item: &'a Item, input: Input) -> &'a crate::v1::Value {
    match input {
        Input::Old(at) => &item.old().values[at],
        Input::New(at) => &item.row.values[at],
    }
}

/// Lays an error that will not pass at the change, if it is known.
pub(super) fn blame(error: Error, delivery: Option<&Delivery>) -> Error {
    match delivery {
        Some(delivery) if error.kind == ErrorKind::Stop => delivery.refused(error),
        _ => error,
    }
}

async fn copy(link: &mut Link, target: &Target, items: &[Item<'_>]) -> Result<()> {
    let started = link.copy_in::<_, Bytes>(&target.copy_statement()).await;
    link.is_spoiled = started.is_err();
    let of_table =
        |error| Error::from(error).context(format_args!("table {}", target.table.subject()));
    let mut sink = pin!(started.map_err(of_table)?);
    let mut message = BytesMut::with_capacity(2 * COPY_MESSAGE_BYTES);
    for item in items {
        put_copy_row(&mut message, &item.row, &target.written);
        if message.len() >= COPY_MESSAGE_BYTES {
            sink.send(message.split().freeze()).await?;
            message.reserve(2 * COPY_MESSAGE_BYTES);
        }
    }
    sink.send(message.freeze()).await?;
    sink.finish().await?;
    Ok(())
}
