//! Goes through one stretch of the stream and its part of the binlog, side by side.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::logged::{Decoders, Logged};
use super::written::Stream;
use super::{Bookmark, Expectation};
use crate::mysql::source::log::{Head, Reader, Role, ServerEvents, Step, XaId};
use crate::mysql::source::position::{FIRST_OFFSET, Place, Position};
use crate::mysql::source::server::{self, Server};
use crate::source::Ledger;
use crate::table::subject;
use crate::{Error, Result};

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// For the events of all XA transactions that are prepared at one time.
const MAX_HELD_BYTES: usize = 16 << 20;

/// An XA transaction, whose schemas are known only at its commit.
struct Held {
    id: XaId,
    before: Position,
    /// `None` if there was no room for them.
    steps: Option<Vec<Step>>,
    bytes: usize,
}

struct Open {
    head: Arc<Head>,
    id: String,
    /// An earlier audit has compared it, and it is read for its prepare alone.
    is_compared: bool,
    logged: Logged,
    held: Option<Held>,
}

pub(super) struct Pass<'a> {
    server: &'a Server,
    stream: Stream<'a>,
    decoders: Decoders<'a>,
    bookmark: &'a mut Bookmark,
    ledger: &'a mut Ledger,
    /// From the oldest.
    prepared: Vec<Held>,
}

impl<'a> Pass<'a> {
    pub fn new(
        (server, stream): (&'a Server, Stream<'a>),
        expectation: &'a Expectation<'a>,
        bookmark: &'a mut Bookmark,
        ledger: &'a mut Ledger,
    ) -> Self {
        let decoders = Decoders::new(expectation);
        Self { server, stream, decoders, bookmark, ledger, prepared: Vec::new() }
    }

    pub async fn run(mut self, end: &Position) -> Result<()> {
        if !self.bookmark.compared.covers(end) {
            self.skip_purged(end).await?;
        }
        if !self.bookmark.compared.covers(end) {
            self.compare_until(end).await?;
        }
        self.note_repeats().await?;
        // What was trimmed before this audit began was captured before `end`.
        (self.bookmark.is_adrift, self.bookmark.offset) = (false, self.stream.offset());
        Ok(())
    }

    async fn skip_purged(&mut self, end: &Position) -> Result<()> {
        let (oldest, identity) = (oldest(self.server).await?, &self.server.identity);
        let Bookmark { compared, reread_from, .. } = &mut *self.bookmark;
        (*compared, *reread_from) = (compared.on(identity), reread_from.on(identity));
        if !compared.compares_with(&oldest) {
            return Err(Error::stop("it was captured from another server, and has no GTIDs"));
        }
        if reread_from.covers(&oldest) {
            return Ok(());
        }
        reread_from.clone_from(&oldest);
        if compared.covers(&oldest) {
            return Ok(());
        }
        let next = if oldest.covers(compared) && end.covers(&oldest) { &oldest } else { end };
        self.ledger.note_gap(&format!("from {compared} to {next}, which the source has purged"));
        compared.clone_from(next);
        reread_from.clone_from(compared);
        while self.stream.head.as_ref().is_some_and(|it| self.bookmark.compared.follows(&it.id)) {
            self.stream.advance().await?;
        }
        Ok(())
    }

    async fn compare_until(&mut self, end: &Position) -> Result<()> {
        let (events, flavor) = (ServerEvents::logged(self.server), self.server.flavor());
        let mut position = self.bookmark.reread_from.clone();
        let mut reader = Reader::open(events, position.clone(), flavor).await?;
        let (mut open, mut saved_at) = (None, Instant::now());
        while !self.bookmark.compared.covers(end) {
            let step = reader.next().await?;
            match step.ok_or_else(|| Error::stop(format!("the binlog ends before {end}")))? {
                Step::Begin(head) if !head.is_before(end) => {
                    return Err(Error::stop("this server has the transactions in another order"));
                }
                Step::Begin(head) => open = Some(self.begin(head, &position).await?),
                Step::Abandon => open = None,
                Step::End(after) | Step::Passed(after) => {
                    if let Some(open) = open.take() {
                        self.end(open, &position).await?;
                    }
                    position = after;
                    if position.covers(&self.bookmark.compared) {
                        self.bookmark.compared.clone_from(&position);
                    }
                    self.bookmark.reread_from =
                        self.prepared.first().map_or(&position, |it| &it.before).clone();
                    self.bookmark.offset = self.stream.offset();
                    if saved_at.elapsed() >= SAVE_INTERVAL {
                        self.bookmark.save(self.ledger).await?;
                        saved_at = Instant::now();
                    }
                }
                step => {
                    if let Some(open) = &mut open {
                        self.add(step, open).await?;
                    }
                }
            }
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    async fn begin(&mut self, head: Arc<Head>, before: &Position) -> Result<Open> {
        self.note_repeats().await?;
        let held = match &head.role {
            Role::Prepares(id) => Some(Held {
                id: id.clone(),
                before: before.clone(),
                steps: Some(Vec::new()),
                bytes: 0,
            }),
            _ => None,
        };
        let (id, is_compared) = (head.id(), head.is_before(&self.bookmark.compared));
        Ok(Open { head, id, is_compared, logged: Logged::default(), held })
    }

    async fn add(&mut self, step: Step, open: &mut Open) -> Result<()> {
        match (&mut open.held, &step) {
            (Some(held), Step::Rows { rows, .. }) => {
                held.bytes += rows.size() + size_of::<Step>();
                let others: usize = self.prepared.iter().map(|it| it.bytes).sum();
                match &mut held.steps {
                    Some(steps) if others + held.bytes <= MAX_HELD_BYTES => steps.push(step),
                    _ => (held.steps, held.bytes) = (None, 0),
                }
                Ok(())
            }
            (None, _) if !open.is_compared => {
                let written = self.stream.head.as_ref().filter(|it| it.id == open.id);
                self.decoders.add(&step, (&open.id, written), &mut open.logged).await
            }
            _ => Ok(()),
        }
    }

    async fn end(&mut self, mut open: Open, before: &Position) -> Result<()> {
        // A rewind must see the prepare of whatever commits after it.
        let rewind_to = self.prepared.first().map_or(before, |oldest| &oldest.before).clone();
        let mut steps = Some(Vec::new());
        match &open.head.role {
            Role::Commits => {}
            Role::Prepares(_) => self.prepared.extend(open.held.take()),
            Role::RollsBackPrepared(id) => self.prepared.retain(|it| it.id != *id),
            Role::CommitsPrepared(id) => {
                let at = self.prepared.iter().position(|it| it.id == *id);
                steps = at.and_then(|at| self.prepared.remove(at).steps);
            }
        }
        if open.is_compared {
            return Ok(());
        }
        let is_known = steps.is_some();
        for step in steps.into_iter().flatten() {
            self.add(step, &mut open).await?;
        }
        let Open { id, logged: Logged { digest, lacking }, .. } = open;
        let written = self.stream.head.as_ref().filter(|written| written.id == id);
        let mut mismatch = None;
        match (written, lacking) {
            _ if !is_known => self.ledger.note_gap(&format!(
                "the XA transaction {id}, whose prepare is too large or too far back"
            )),
            (None, None) => {}
            (None, Some(_)) if self.bookmark.is_adrift => {
                self.ledger.note_gap("transactions whose records the stream no longer retains");
            }
            (None, Some(table)) => {
                self.ledger.count_transaction();
                let table = subject(&table);
                mismatch =
                    Some(format!("the stream lacks transaction {id}, which changes {table}"));
            }
            (Some(written), lacking) => {
                self.ledger.count_transaction();
                mismatch = (lacking.is_some() || written.digest != digest).then(|| {
                    let offset = written.offset;
                    format!("the stream has transaction {id} with other rows, at offset {offset}")
                });
            }
        }
        if written.is_some() {
            self.bookmark.is_adrift = false;
            self.stream.advance().await?;
        }
        if let Some(mismatch) = mismatch {
            self.bookmark.note_mismatch(mismatch, rewind_to, self.ledger);
        }
        Ok(())
    }

    /// Passes over the stream's next transactions, as long as the binlog has had them already.
    async fn note_repeats(&mut self) -> Result<()> {
        while let Some(written) = &self.stream.head
            && self.bookmark.compared.follows(&written.id)
        {
            let (id, offset) = (&written.id, written.offset);
            let what = format!(
                "the stream has transaction {id} again or out of order, at offset {offset}"
            );
            let rewind_to = self.bookmark.compared.back_before(id);
            self.bookmark.note_mismatch(what, rewind_to, self.ledger);
            self.stream.advance().await?;
            self.bookmark.offset = self.stream.offset();
        }
        Ok(())
    }
}

/// The position at the start of the server's oldest file.
async fn oldest(server: &Server) -> Result<Position> {
    let mut connection = server.connect().await?;
    let files = server::files(&mut connection).await?;
    let first = files.first().ok_or_else(|| Error::stop("the server has no binlog"))?;
    let place = Place::new(&first.file, FIRST_OFFSET);
    let start = Position { gtids: None, server: server.identity.clone(), place };
    if server.has_gtids && !server.is_mariadb() {
        // Unlike the file, this also lists those that the server got with a backup.
        let gtids = Some(server::gtids(&mut connection, "gtid_purged").await?);
        return Ok(Position { gtids, ..start });
    }
    if server.has_gtids {
        let events = ServerEvents::logged(server);
        let mut reader = Reader::open(events, start.clone(), server.flavor()).await?;
        while let Some(Step::Passed(position)) = reader.next().await? {
            if position.gtids.is_some() {
                return Ok(Position { gtids: position.gtids, ..start });
            }
        }
    }
    Ok(start)
}
