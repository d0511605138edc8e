//! One transaction of the binlog, on its way into the stream or, if it is only prepared, into a spool.

use std::collections::HashMap;
use std::sync::Arc;

use super::log::{Head, Role};
use super::output::{Draft, Output};
use super::position::Position;
use super::prepared::{Prepared, Spool, stale_note};
use super::raw::RawLog;
use super::tables::Tables;
use crate::mysql::binlog::{Query, RowChange, Rows, RowsKind};
use crate::mysql::schema::Effect;
use crate::source::Reporter;
use crate::source::outbox::change;
use crate::v1::origin::Engine;
use crate::v1::{Change, MysqlOrigin, Operation, Origin, TableName};
use crate::{Result, Table};

/// All that transactions work on.
pub(super) struct Books {
    pub tables: Tables,
    pub output: Output,
    pub prepared: Prepared,
    pub raw: Option<RawLog>,
    pub reporter: Reporter,
}

pub(super) struct Open {
    pub head: Arc<Head>,
    /// Begun with its first record, since many transactions have none.
    draft: Option<Draft>,
    spool: Spool,
    /// Should it be abandoned: its records other than live changes, which still hold, and the tables
    /// whose copies took note of its changes.
    others: Vec<(Option<Arc<Table>>, Change)>,
    observed: HashMap<String, Arc<Table>>,
    is_eventful: bool,
}

pub(super) fn operation(kind: RowsKind) -> Operation {
    match kind {
        RowsKind::Insert => Operation::Insert,
        RowsKind::Update => Operation::Update,
        RowsKind::Delete => Operation::Delete,
    }
}

impl Open {
    pub async fn begin(head: Arc<Head>, books: &mut Books) -> Result<Self> {
        let (draft, spool, others, observed, is_eventful) = Default::default();
        let mut open = Self { head: head.clone(), draft, spool, others, observed, is_eventful };
        if let Some(raw) = &mut books.raw {
            let to = &mut open.draft.insert(books.output.begin(&head)).transaction;
            Box::pin(raw.begin(&books.output.position, &head.place, to)).await?;
        }
        match &head.role {
            Role::Commits | Role::Prepares(_) => {}
            Role::RollsBackPrepared(id) => _ = books.prepared.take(id, &mut books.tables.outbox),
            Role::CommitsPrepared(id) => match books.prepared.take(id, &mut books.tables.outbox) {
                Some(spool) => Box::pin(open.unspool(spool, books)).await?,
                None => {
                    let Tables { catalog, copies, outbox, .. } = &mut books.tables;
                    catalog.tables().for_each(|table| copies.begin(table, &[], outbox));
                    let warning = format!(
                        "the XA transaction {} was prepared before capture began, so its commit made \
                         every table be copied again",
                        id.0
                    );
                    books.reporter.warn("xa", Some(warning));
                }
            },
        }
        Ok(open)
    }

    pub async fn on_rows(&mut self, rows: &Rows, offset: u64, books: &mut Books) -> Result<()> {
        let plan = match books.tables.known_plan(&rows.map) {
            Some(plan) => plan,
            None => Box::pin(books.tables.plan(&rows.map)).await?,
        };
        let mut stale: Vec<Arc<Table>> = Vec::new();
        match &plan.decoding {
            Some((table, decoder)) if rows.is_full() => {
                let operation = operation(rows.kind);
                for (row, number) in decoder.rows(rows).zip(0..) {
                    let row = row.map_err(|error| error.context(table.subject()))?;
                    for child in plan.cascaded(rows, Some(&row)) {
                        // A table that is its own child is stale before its next row.
                        if !stale.iter().any(|it| Arc::ptr_eq(it, &child)) {
                            self.mark_stale(child.name(), books).await?;
                            stale.push(child);
                        }
                    }
                    let RowChange { before, after } = row;
                    let change = Change { before, after, ..change(operation, &[]) };
                    self.push(table, change, (offset, number), books).await?;
                }
                return Ok(());
            }
            Some((table, _)) => {
                let warning = format!(
                    "a session logged partial rows of {}, so the table is copied again; keep \
                     binlog_row_image = FULL in every session",
                    table.subject()
                );
                books.reporter.warn("row image", Some(warning));
                stale.push(table.clone());
            }
            None => {}
        }
        stale.extend(plan.cascaded(rows, None));
        for table in stale {
            self.mark_stale(table.name(), books).await?;
        }
        Ok(())
    }

    pub async fn on_raw(&mut self, event: &[u8], books: &mut Books) -> Result<()> {
        match (&mut books.raw, &mut self.draft) {
            (Some(raw), Some(draft)) => raw.push(event, &mut draft.transaction).await,
            _ => Ok(()),
        }
    }

    pub async fn on_statement(
        &mut self,
        (query, flags): (&Query, u16),
        offset: u64,
        books: &mut Books,
    ) -> Result<()> {
        self.is_eventful = true;
        let mut effects = books.tables.catalog.apply(query, flags).await?;
        let written = |effect: &Effect| match effect {
            Effect::Copy(table) => Some(table.name().clone()),
            _ => None,
        };
        // If it changed nothing but rows, it may be one of many, or only prepared.
        let mut stale: Vec<_> =
            effects.iter().map(written).collect::<Option<_>>().unwrap_or_default();
        if let Some(TableName { namespace, name }) = stale.first() {
            let warning = format!(
                "a statement changed rows of {namespace}.{name} that are not in the binlog, so the \
                 table is copied again; unless it was DDL, keep binlog_format = ROW in every session"
            );
            books.reporter.warn("statement", Some(warning));
            effects.clear();
        }
        for table in books.tables.absorb(effects) {
            self.push(&table, change(Operation::Truncate, &[]), (offset, 0), books).await?;
        }
        if let Role::Prepares(_) = self.head.role {
            // The copies that their doubts cause now would not see it.
            stale.extend(books.tables.held());
        }
        for table in stale {
            self.mark_stale(&table, books).await?;
        }
        Ok(())
    }

    /// Returns whether it did more than change rows.
    pub async fn end(mut self, position: Position, books: &mut Books) -> Result<bool> {
        if let Role::Prepares(id) = &self.head.role {
            let spool = std::mem::take(&mut self.spool);
            books.prepared.keep(id.clone(), spool, &mut books.tables.outbox);
        }
        if !books.tables.outbox.is_empty() {
            Box::pin(self.write_outbox(books)).await?;
        }
        if let (Some(raw), Some(draft)) = (&mut books.raw, &mut self.draft) {
            Box::pin(raw.end(&position, &mut draft.transaction)).await?;
        }
        books.output.pass(position);
        if let Some(draft) = self.draft {
            books.output.commit(draft).await?;
        }
        Ok(self.is_eventful)
    }

    pub fn abandon(self, books: &mut Books) {
        let Tables { copies, outbox, .. } = &mut books.tables;
        outbox.changes.splice(..0, self.others);
        self.observed.values().for_each(|table| copies.interrupt(table, outbox));
    }

    async fn push(
        &mut self,
        table: &Arc<Table>,
        mut change: Change,
        (offset, row): (u64, u32),
        books: &mut Books,
    ) -> Result<()> {
        if let Role::Prepares(_) = self.head.role {
            let (server_id, file) = (self.head.server_id, self.head.place.file.to_string());
            let origin = MysqlOrigin { server_id, file, offset, row, gtid: String::new() };
            change.origin = Some(Origin { commit_time_us: 0, engine: Some(Engine::Mysql(origin)) });
            (change.table, change.schema_id) =
                (Some(table.name().clone()), table.schema_id().into());
            return Box::pin(self.spool(&change, books)).await;
        }
        self.observe(table, &change, books).await?.push(table, change, (offset, row)).await
    }

    /// Does all that comes before a live change is written.
    async fn observe(
        &mut self,
        table: &Arc<Table>,
        change: &Change,
        books: &mut Books,
    ) -> Result<&mut Draft> {
        let Tables { copies, outbox, .. } = &mut books.tables;
        let id = table.id();
        if copies.observe(table, &self.head, change, outbox) && !self.observed.contains_key(id) {
            self.observed.insert(id.to_owned(), table.clone());
        }
        if !outbox.is_empty() {
            Box::pin(self.write_outbox(books)).await?;
        }
        Ok(self.draft.get_or_insert_with(|| books.output.begin(&self.head)))
    }

    async fn mark_stale(&mut self, name: &TableName, books: &mut Books) -> Result<()> {
        if let Role::Prepares(_) = self.head.role {
            return Box::pin(self.spool(&stale_note(name), books)).await;
        }
        let Tables { catalog, copies, outbox, .. } = &mut books.tables;
        if let Some(table) = catalog.table(name) {
            copies.mark_stale(table, outbox);
        }
        Ok(())
    }

    async fn spool(&mut self, change: &Change, books: &mut Books) -> Result<()> {
        let draft = self.draft.get_or_insert_with(|| books.output.begin(&self.head));
        let to = (&books.output.writer, &mut draft.transaction);
        books.prepared.push(&mut self.spool, change, to).await
    }

    async fn unspool(&mut self, spool: Spool, books: &mut Books) -> Result<()> {
        let mut changes = books.prepared.unspool(spool, &books.output.writer).await?;
        while let Some(mut change) = changes.next().await? {
            let name = change.table.take().unwrap_or_default();
            match books.tables.catalog.table(&name).cloned() {
                Some(table) if table.schema_id() == change.schema_id => {
                    self.observe(&table, &change, books)
                        .await?
                        .push_prepared(&table, change)
                        .await?
                }
                _ => self.mark_stale(&name, books).await?,
            }
        }
        Ok(())
    }

    async fn write_outbox(&mut self, books: &mut Books) -> Result<()> {
        let outbox = &mut books.tables.outbox;
        self.is_eventful |= !outbox.changes.is_empty();
        self.others.extend(outbox.changes.iter().cloned());
        let draft = self.draft.get_or_insert_with(|| books.output.begin(&self.head));
        books.output.write_within(draft, outbox).await
    }
}
