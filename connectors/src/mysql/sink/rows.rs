//! Turns the steps for a table's rows into few statements, each within the server's limit.

use async_trait::async_trait;
use prost::Message;

use super::link::Link;
use super::pipeline::{Expect, Pipeline, Statement};
use super::target::{Target, Upserts, Values, variable};
use super::{keyless, respelled};
use crate::mysql::{SQL_MODE, sql};
use crate::reduce::{Action, Item, Step, is_whole};
use crate::sql_sink::{Group, RowWriter, blame};
use crate::v1::value::Kind;
use crate::v1::{Operation, Row};
use crate::{Error, Result};

/// Of the rows in one statement, by [`text_bytes`].
const CHUNK_BYTES: usize = 256 * 1024;
/// With many more, the server gives up looking for each key by its index.
const MAX_KEYS: usize = 500;

#[async_trait]
impl RowWriter for Link {
    type Target = Target;

    async fn mark(&mut self) -> Result<()> {
        self.needs_mark = true;
        Ok(())
    }

    async fn undo(&mut self, error: Error) -> Result<()> {
        let undone = self.execute(&format!("ROLLBACK TO mark; SET sql_mode = '{SQL_MODE}'")).await;
        undone.map(drop).map_err(|lost| Error::transient(lost).context(error))
    }

    async fn write_groups(&mut self, groups: &[Group<'_, Target>]) -> Result<()> {
        let needs_mark = std::mem::take(&mut self.needs_mark);
        let mut pipeline = Pipeline::new(self);
        if needs_mark {
            pipeline.add_plain("SAVEPOINT mark");
        }
        for group in groups {
            pipeline.is_careful = group.delivery.is_some();
            let written = match group.steps(&group.target.table) {
                Ok(steps) => {
                    let written = write_steps(&mut pipeline, group, &steps).await;
                    written.map_err(|error| blame(error, group.delivery))
                }
                Err(fault) => Err(fault),
            };
            if written.is_err() {
                return pipeline.flush().await.and(written);
            }
        }
        pipeline.end().await
    }
}

async fn write_steps(
    pipeline: &mut Pipeline<'_>,
    group: &Group<'_, Target>,
    steps: &[Step<'_>],
) -> Result<()> {
    let target = group.target;
    // An upsert replaces a row whole, so it needs no statement before it.
    let upserts = target.upserts == Upserts::Always;
    let only_replaces = upserts
        && !group.is_exact
        && group.changes.iter().all(|it| it.operation() == Operation::CopiedRow);
    for Step { action, items, finds } in steps {
        let is_plain =
            |item: &Item| item.moved_from.is_none() && is_whole(&target.table, &item.row);
        if matches!(action, Action::Update(_)) {
            respelled::disturb(pipeline, group, items).await?;
        }
        let mut writer = Writer { pipeline: &mut *pipeline, target, finds: *finds };
        match action {
            Action::Delete if only_replaces => {}
            Action::Delete if !target.table.has_key() => {
                keyless::delete(pipeline, target, items, *finds).await?;
            }
            Action::Delete => writer.delete(items).await?,
            Action::GiveWay => writer.give_way(items).await?,
            Action::Update(_) => match (target.upserts, group.is_exact) {
                _ if !items.iter().all(is_plain) => writer.update(items).await?,
                (Upserts::Always | Upserts::RowsThatAreThere, true) => {
                    writer.update_by_upsert(items).await?
                }
                // The same rows follow, as missing ones.
                (Upserts::Always, false) => {}
                _ => writer.update(items).await?,
            },
            Action::Insert => writer.insert(items, upserts && !group.is_exact).await?,
            Action::InsertMissing if upserts => writer.insert(items, true).await?,
            Action::InsertMissing => writer.insert_missing(items).await?,
        }
    }
    if upserts && !group.is_exact {
        pipeline.add(target.check_key_is_only_index()).await?;
    }
    Ok(())
}

struct Writer<'a, 'p> {
    pipeline: &'a mut Pipeline<'p>,
    target: &'a Target,
    finds: Option<u64>,
}

impl Writer<'_, '_> {
    /// Each row is compared with every key in a statement, unless they are of one column.
    fn most_keys(&self) -> usize {
        if self.target.table.key().len() == 1 { MAX_KEYS } else { MAX_KEYS / 5 }
    }

    async fn delete(&mut self, items: &[Item<'_>]) -> Result<()> {
        for chunk in chunks(self.pipeline.link, items, self.most_keys()) {
            let expects = Expect::found(self.finds, chunk.len());
            self.pipeline.add(self.target.delete(chunk, expects)?).await?;
        }
        Ok(())
    }

    async fn give_way(&mut self, items: &[Item<'_>]) -> Result<()> {
        for item in items {
            for statement in self.target.give_way(item)? {
                self.pipeline.add(statement).await?;
            }
        }
        Ok(())
    }

    async fn update(&mut self, items: &[Item<'_>]) -> Result<()> {
        for item in items {
            let spilled = spill(self.pipeline, self.target, &item.row).await?;
            let new = Values { row: &item.row, spilled: &spilled };
            self.pipeline.add(self.target.update(item, new, Expect::found(self.finds, 1))?).await?;
        }
        Ok(())
    }

    /// The server counts the duplicates only in an INSERT of several rows.
    async fn update_by_upsert(&mut self, items: &[Item<'_>]) -> Result<()> {
        let claims = self.target.upserts != Upserts::Always;
        let most = if claims { self.most_keys() } else { usize::MAX };
        for chunk in chunks(self.pipeline.link, items, most) {
            if chunk.len() == 1 {
                self.update(chunk).await?;
                continue;
            }
            if claims {
                self.pipeline.add(self.target.claim(chunk)?).await?;
            }
            let rows = Vec::from_iter(chunk.iter().map(|item| Values::from(&*item.row)));
            let expects = Expect::Duplicates(chunk.len() as u64);
            self.pipeline.add(self.target.insert(&rows, true, expects)?).await?;
        }
        Ok(())
    }

    async fn insert(&mut self, items: &[Item<'_>], upserts: bool) -> Result<()> {
        for chunk in chunks(self.pipeline.link, items, usize::MAX) {
            let spilled = match chunk {
                [item] => spill(self.pipeline, self.target, &item.row).await?,
                _ => Vec::new(),
            };
            let rows =
                Vec::from_iter(chunk.iter().map(|it| Values { row: &it.row, spilled: &spilled }));
            self.pipeline.add(self.target.insert(&rows, upserts, Expect::Anything)?).await?;
        }
        Ok(())
    }

    async fn insert_missing(&mut self, items: &[Item<'_>]) -> Result<()> {
        for Item { row, .. } in items {
            let spilled = spill(self.pipeline, self.target, row).await?;
            self.pipeline
                .add(self.target.insert_missing(Values { row, spilled: &spilled })?)
                .await?;
        }
        Ok(())
    }
}

/// At least as long as the row's constants, but for a JSON document's.
fn text_bytes(row: &Row) -> usize {
    2 * row.encoded_len() + 16 * row.values.len()
}

/// Each has at most `most` items, and a large row is alone in its own.
pub(super) fn chunks<'a, 'i>(
    link: &Link,
    mut items: &'a [Item<'i>],
    most: usize,
) -> Vec<&'a [Item<'i>]> {
    let (budget, mut chunks) = (CHUNK_BYTES.min(link.max_statement_bytes / 4), Vec::new());
    while !items.is_empty() {
        let mut bytes = 0;
        let fitting = items.iter().take(most).take_while(|item| {
            bytes += text_bytes(&item.row);
            bytes <= budget
        });
        let (chunk, rest) = items.split_at(fitting.count().max(1));
        chunks.push(chunk);
        items = rest;
    }
    chunks
}

/// If a row is too long for a statement, puts its long values into variables, piece by piece, and
/// returns their places.
pub(super) async fn spill(
    pipeline: &mut Pipeline<'_>,
    target: &Target,
    row: &Row,
) -> Result<Vec<usize>> {
    let (limit, mut spilled) = (pipeline.link.max_statement_bytes, Vec::new());
    if text_bytes(row) < limit / 2 {
        return Ok(spilled);
    }
    for &at in &target.written {
        let bytes = match &row.values[at].kind {
            Some(Kind::Text(text)) => text.as_bytes(),
            Some(Kind::Binary(bytes)) => &bytes[..],
            _ => continue,
        };
        if bytes.len() > limit + 2 {
            return Err(Error::stop(format!(
                "column {} has {} bytes, which is more than the target's max_allowed_packet; raise that",
                target.columns[at].name,
                bytes.len()
            )));
        }
        if bytes.len() <= limit / (8 * target.written.len()) {
            continue;
        }
        let name = variable(at);
        pipeline.add_plain(&format!("SET {name} = _binary ''"));
        for piece in bytes.chunks((limit / 4).max(1)) {
            let mut sql = format!("SET {name} = CONCAT({name}, ");
            sql::push_bytes(&mut sql, piece);
            pipeline.add(Statement::strict(sql + ")")).await?;
        }
        spilled.push(at);
    }
    Ok(spilled)
}
