//! The statements for rows: many in flight at once, and COPY for many inserts.

use std::pin::pin;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use futures::SinkExt;
use futures::future::maybe_done;
use tokio_postgres::Statement;
use tokio_postgres::types::{ToSql, Type};

use super::link::Link;
use super::target::{Input, Target};
use super::text::{Parameter, put_copy_row};
use crate::reduce::{Action, Item, Step};
use crate::sink::Delivery;
use crate::sql_sink::{Group, RowWriter, blame};
use crate::{Error, Result};

/// Up to so many rows go one at a time through a prepared statement, which is cheaper than planning
/// one over arrays. That one is never prepared: its best plan depends on its size and the table's.
const MAX_SINGLES: usize = 6;
const MIN_COPIED: usize = 64;
const COPY_MESSAGE_BYTES: usize = 64 * 1024;
/// Statements that are sent before their answers are read.
const MAX_IN_FLIGHT: usize = 512;

#[async_trait]
impl RowWriter for Link {
    type Target = Target;

    async fn mark(&mut self) -> Result<()> {
        Link::mark(self).await
    }

    async fn undo(&mut self, error: Error) -> Result<()> {
        if self.is_spoiled {
            return Err(error);
        }
        Link::undo(self).await.map_err(|lost| lost.context(error))
    }

    async fn write_groups(&mut self, groups: &[Group<'_, Target>]) -> Result<()> {
        let mut pipeline = Pipeline { link: self, queued: Vec::new() };
        for group in groups {
            let steps = match group.steps(&group.target.table) {
                Ok(steps) => steps,
                Err(fault) => return pipeline.flush().await.and(Err(fault)),
            };
            for step in steps {
                pipeline.add(group.target, &step, group.delivery).await?;
            }
        }
        pipeline.flush().await
    }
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
            Ok(0) => Error::stop(
                "the target has no such row; run `forebay verify --repair`, or park the change",
            ),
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
