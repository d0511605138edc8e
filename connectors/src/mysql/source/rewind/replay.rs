//! Writes transactions again, as far as that is sure to end in the right rows.
//!
//! To repeat every change of a table in order leaves each row that they touch as the last of them did,
//! wherever it starts from. That needs a key, the present schema, and no change that is not repeated.
//! Any other table is put in doubt, so the session copies it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;

use crate::mysql::binlog::{RowChange, RowDecoder, Rows, RowsKind, TableMap};
use crate::mysql::schema::Scope;
use crate::mysql::source::log::{Events, Head, Reader, Role, ServerEvents, Step};
use crate::mysql::source::output::Draft;
use crate::mysql::source::position::Position;
use crate::mysql::source::raw::{Kept, RawEvents};
use crate::mysql::source::server::Server;
use crate::mysql::source::stretches::{Bound, Stretches};
use crate::mysql::source::tables::Plan;
use crate::mysql::source::transaction::{Books, operation};
use crate::source::outbox::{Outbox, change};
use crate::v1::{Change, TableName};
use crate::{Error, ErrorKind, Result};

pub(super) const STATE_KEY: &str = "rewind";
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const MAX_PLANS: usize = 1024;

/// This is a stored format. It is in the state only while a rewind is under way.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Progress {
    #[prost(bytes = "bytes", tag = "1")]
    position: Bytes,
    /// The XA transactions whose prepare was read, and whose end was not.
    #[prost(string, repeated, tag = "2")]
    prepared: Vec<String>,
}

impl Progress {
    pub fn new(from: &Position) -> Self {
        Self { position: from.encode(), prepared: Vec::new() }
    }

    pub fn load(state: &BTreeMap<String, Bytes>) -> Result<Option<Self>> {
        let stored = state.get(STATE_KEY).map(|stored| Self::decode(stored.clone())).transpose();
        stored.map_err(|_| Error::stop("cannot read the rewind's progress in the source's state"))
    }

    pub fn store(&self, outbox: &mut Outbox) {
        outbox.edits.push((STATE_KEY.to_owned(), Some(self.encode_to_vec().into())));
    }

    pub fn remove(outbox: &mut Outbox) {
        outbox.edits.push((STATE_KEY.to_owned(), None));
    }
}

/// Why a reading ended before the mark.
enum Halt {
    /// Another reading may get further.
    Unreadable(Error),
    /// Something changed tables, and nobody knows which.
    Unclear(String),
}

pub(super) struct Replay<'a> {
    server: &'a Server,
    scope: &'a Scope,
    books: &'a mut Books,
    stretches: Stretches,
    prepared: Vec<String>,
    position: Position,
    /// Where capture had got to.
    mark: Position,
    /// Those of the last stretch, and `newly_copied`.
    copied: HashSet<TableName>,
    /// They join the last stretch in the commit that stores their doubts.
    newly_copied: Vec<TableName>,
    /// By the address of the map, which each keeps alive.
    plans: HashMap<usize, Arc<Plan>>,
}

impl<'a> Replay<'a> {
    pub fn new(
        server: &'a Server,
        scope: &'a Scope,
        stretches: Stretches,
        Progress { position, prepared }: Progress,
        books: &'a mut Books,
    ) -> Result<Self> {
        let (position, mark) = (Position::decode(&position)?, books.output.position.clone());
        let copied = stretches.list.last().iter().flat_map(|it| it.copied.clone()).collect();
        let (newly_copied, plans) = Default::default();
        Ok(Self {
            server,
            scope,
            books,
            stretches,
            prepared,
            position,
            mark,
            copied,
            newly_copied,
            plans,
        })
    }

    pub async fn run(mut self) -> Result<()> {
        self.report();
        self.books.reporter.running();
        let mut warning = None;
        if let Some(cause) = self.reach_mark().await? {
            let message = format!("a rewind has every table copied again, since {cause}");
            tracing::warn!("{message}");
            warning = Some(message);
            self.books.tables.catalog.doubt_all();
            self.books.tables.absorb(Vec::new());
            let start = Bound::new(&self.mark, self.books.output.writer.end_offset().await?);
            if let Some(last) = self.stretches.list.last_mut() {
                (last.start, last.copies_all) = (start, true);
            }
            self.stretches.store(&mut self.books.tables.outbox);
        }
        self.stretches.store_copied(&mut self.newly_copied, &mut self.books.tables.outbox);
        Progress::remove(&mut self.books.tables.outbox);
        super::commit(self.books).await?;
        self.books.reporter.warn("rewind", warning);
        Ok(())
    }

    /// Reads the server and the raw stream in turn, while either gets further. Returns why the mark
    /// cannot be reached, if it cannot.
    async fn reach_mark(&mut self) -> Result<Option<String>> {
        let raw = self.books.raw.as_ref().map(|raw| Kept::new(&raw.stream, &self.stretches));
        loop {
            let before = self.position.clone();
            let cause = match self.read(ServerEvents::logged(self.server)).await? {
                None => return Ok(None),
                Some(Halt::Unclear(cause)) => return Ok(Some(cause)),
                Some(Halt::Unreadable(cause)) => cause,
            };
            if let Some(raw) = &raw {
                match self.read(RawEvents::new(raw)).await? {
                    None => return Ok(None),
                    Some(Halt::Unclear(cause)) => return Ok(Some(cause)),
                    Some(Halt::Unreadable(_)) => {}
                }
            }
            if before.covers(&self.position) || before == self.position {
                return Ok(Some(format!("what follows {} cannot be read: {cause}", self.position)));
            }
        }
    }

    async fn read(&mut self, events: impl Events) -> Result<Option<Halt>> {
        match self.repeat(events).await {
            Err(error) if error.kind == ErrorKind::Stop => Ok(Some(Halt::Unreadable(error))),
            unclear => Ok(unclear?.map(Halt::Unclear)),
        }
    }

    /// Returns what may have changed any table, if it meets that.
    async fn repeat(&mut self, events: impl Events) -> Result<Option<String>> {
        self.position = self.position.on(&self.server.identity);
        let mut reader = Reader::open(events, self.position.clone(), self.server.flavor()).await?;
        let mut open: Option<(Arc<Head>, Draft)> = None;
        while !self.position.covers(&self.mark) {
            let step = reader.next().await?.ok_or_else(|| Error::stop("the binlog ends there"))?;
            match (step, &mut open) {
                // After a failover, one that is yet to be captured may come before the mark.
                (Step::Begin(head), _) if !head.is_before(&self.mark) => {}
                (Step::Begin(head), _) => {
                    if matches!(&head.role, Role::CommitsPrepared(id) if !self.prepared.contains(&id.0))
                    {
                        let id = head.id();
                        return Ok(Some(format!(
                            "{id} commits what was prepared before the position"
                        )));
                    }
                    open = Some((head.clone(), self.books.output.begin(&head)));
                }
                (Step::Rows { rows, offset }, Some((head, draft))) => {
                    self.on_rows(&rows, offset, head, draft).await?;
                }
                (Step::Statement { query, flags, .. }, Some((head, _))) => {
                    let Some(names) = self.books.tables.catalog.changed_by(&query, flags).await?
                    else {
                        return Ok(Some(format!(
                            "a statement of {} may have changed any",
                            head.id()
                        )));
                    };
                    for name in names {
                        self.copy_with_children(&name);
                    }
                }
                (Step::End(position), open) => self.end(open.take(), position).await?,
                (Step::Abandon, open) => *open = None,
                (Step::Passed(position), _) => self.position = position,
                (Step::Rows { .. } | Step::Statement { .. } | Step::Raw(_), _) => {}
            }
            tokio::task::consume_budget().await;
        }
        Ok(None)
    }

    async fn on_rows(
        &mut self,
        rows: &Rows,
        offset: u64,
        head: &Head,
        draft: &mut Draft,
    ) -> Result<()> {
        let (plan, name) =
            (self.plan(&rows.map).await?, self.books.tables.catalog.name_of(&rows.map));
        let can_repeat =
            head.role == Role::Commits && rows.is_full() && !self.copied.contains(&name);
        match plan.decoding.as_ref().filter(|(table, _)| can_repeat && table.has_key()) {
            Some((table, decoder)) => {
                for (row, number) in decoder.rows(rows).zip(0..) {
                    let row = row?;
                    plan.cascaded(rows, Some(&row)).for_each(|child| self.copy(child.name()));
                    let RowChange { before, after } = row;
                    let change = Change { before, after, ..change(operation(rows.kind), &[]) };
                    draft.push(table, change, (offset, number)).await?;
                }
            }
            None => {
                // A key may have had other columns, so any change but an insert may have cascaded.
                match rows.kind {
                    RowsKind::Insert => self.copy(&name),
                    _ => self.copy_with_children(&name),
                }
                if self.copied.contains(&name) && rows.is_full() {
                    let counter =
                        RowDecoder::new(&rows.map, &[], &[], &self.scope.dialect.charsets);
                    if let Ok(counter) = counter.await {
                        draft.pass_over(counter.rows(rows).count());
                    }
                }
            }
        }
        Ok(())
    }

    async fn plan(&mut self, map: &Arc<TableMap>) -> Result<Arc<Plan>> {
        let key = Arc::as_ptr(map).addr();
        if let Some(plan) = self.plans.get(&key) {
            return Ok(plan.clone());
        }
        if self.plans.len() >= MAX_PLANS {
            self.plans.clear();
        }
        let tables = &self.books.tables;
        let layout = tables.catalog.present_layout(map).await?;
        // Whatever the option says: a repeat would bring back a row that a cascade has deleted.
        let plan =
            tables.plan_by(map, layout.as_ref(), tables.catalog.cascades(&map.table)).await?;
        self.plans.insert(key, plan.clone());
        Ok(plan)
    }

    async fn end(&mut self, open: Option<(Arc<Head>, Draft)>, position: Position) -> Result<()> {
        self.position = position;
        let Some((head, mut draft)) = open else { return Ok(()) };
        match &head.role {
            Role::Commits => {}
            Role::Prepares(id) => self.prepared.push(id.0.clone()),
            Role::CommitsPrepared(id) | Role::RollsBackPrepared(id) => {
                self.prepared.retain(|it| *it != id.0);
            }
        }
        let Books { tables, output, .. } = &mut *self.books;
        let progress =
            Progress { position: self.position.encode(), prepared: self.prepared.clone() };
        progress.store(&mut tables.outbox);
        self.stretches.store_copied(&mut self.newly_copied, &mut tables.outbox);
        output.write_within(&mut draft, &mut tables.outbox).await?;
        output.commit(draft).await?;
        output.beat(HEARTBEAT_INTERVAL).await?;
        self.report();
        Ok(())
    }

    fn copy_with_children(&mut self, name: &TableName) {
        self.copy(name);
        for cascade in self.books.tables.catalog.cascades(name) {
            self.copy(cascade.child.name());
        }
    }

    fn copy(&mut self, name: &TableName) {
        let tables = &mut self.books.tables;
        if self.copied.contains(name)
            || !self.scope.has_table(name)
            || tables.catalog.leaves_out(name)
        {
            return;
        }
        self.copied.insert(name.clone());
        tables.catalog.doubt(name);
        tables.absorb(Vec::new());
        self.newly_copied.push(name.clone());
    }

    fn report(&self) {
        let (position, mark) = (&self.position, &self.mark);
        let note = format!("a rewind is under way: it is at {position}, and ends at {mark}");
        self.books.reporter.warn("rewind", Some(note));
    }
}
