//! Gives records their ids and origins, and commits them with the position.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::position::{Lsn, Position};
use super::snapshot::Xid;
use crate::clock::now_us;
use crate::source::outbox::Outbox;
use crate::source::{Transaction, Writer};
use crate::v1::origin::Engine;
use crate::v1::{Change, ChangeId, Origin, PostgresOrigin};
use crate::{Result, Table};

pub(super) struct Output {
    pub writer: Writer,
    /// All below it has been received. It is committed with the next record, or as a heartbeat.
    position: Position,
    committed: Option<(Lsn, Instant)>,
    /// By the number of the read that each ends with.
    deferred: HashMap<u64, Draft>,
}

/// A transaction of the stream that is being written.
pub(super) struct Draft {
    /// 0 for one that is not the database's.
    pub xid: Xid,
    transaction: Transaction,
    /// Only the last of each key, however much DDL a transaction has.
    edits: BTreeMap<String, Option<Bytes>>,
    position: String,
    commit_time_us: i64,
    /// It counts all the changes that the server sends and no other record, so that a change has the
    /// same id in any capture.
    changes: u64,
    other_records: u64,
}

impl Draft {
    pub fn next_index(&mut self) -> u64 {
        self.changes += 1;
        self.changes - 1
    }

    pub async fn push(
        &mut self,
        table: &Table,
        change: Change,
        index: u64,
        lsn: Lsn,
    ) -> Result<()> {
        let change = self.stamp(change, index, lsn);
        self.transaction.push(Some(table), change).await
    }

    async fn push_other(&mut self, table: Option<&Table>, change: Change) -> Result<()> {
        let change = self.stamp(change, self.changes + self.other_records, Lsn(0));
        self.other_records += 1;
        self.transaction.push(table, change).await
    }

    fn stamp(&self, change: Change, index: u64, lsn: Lsn) -> Change {
        let engine = Some(Engine::Postgres(PostgresOrigin { lsn: lsn.0, xid: self.xid }));
        Change {
            id: Some(ChangeId { position: self.position.clone(), index }),
            origin: Some(Origin { commit_time_us: self.commit_time_us, engine }),
            ..change
        }
    }
}

impl Output {
    pub fn new(writer: Writer, position: Position) -> Self {
        Self { writer, position, committed: None, deferred: HashMap::new() }
    }

    pub fn begin(&self, commit_lsn: Lsn, commit_time_us: i64, xid: Xid) -> Draft {
        let (transaction, position) = (self.writer.begin(), commit_lsn.to_string());
        Draft {
            xid,
            transaction,
            edits: BTreeMap::new(),
            position,
            commit_time_us,
            changes: 0,
            other_records: 0,
        }
    }

    /// Nothing that commits below `lsn` is still to come.
    pub fn pass(&mut self, lsn: Lsn) {
        self.position.lsn = self.position.lsn.max(lsn);
    }

    pub async fn commit(&mut self, mut draft: Draft, end_lsn: Lsn) -> Result<()> {
        draft.edits.into_iter().for_each(|(key, value)| draft.transaction.set_state(key, value));
        self.pass(end_lsn);
        if draft.transaction.is_empty() { Ok(()) } else { self.send(draft.transaction).await }
    }

    /// Commits the position alone, so that the slot can follow it without ever being ahead. It does so
    /// only if it has moved, and nothing was committed within `interval`.
    pub async fn beat(&mut self, interval: Duration) -> Result<()> {
        match self.committed {
            Some((lsn, at)) if lsn == self.position.lsn || at.elapsed() < interval => Ok(()),
            _ => self.send(self.writer.begin()).await,
        }
    }

    /// Empties the outbox into a transaction of the database's.
    pub async fn write_within(&mut self, draft: &mut Draft, outbox: &mut Outbox) -> Result<()> {
        self.defer(outbox).await?;
        for (table, change) in std::mem::take(&mut outbox.changes) {
            draft.push_other(table.as_deref(), change).await?;
        }
        draft.edits.extend(outbox.edits.drain(..));
        Ok(())
    }

    /// Commits the outbox on its own, or after what was deferred until the end of the read `ending`.
    pub async fn write(&mut self, outbox: &mut Outbox, ending: Option<u64>) -> Result<()> {
        self.defer(outbox).await?;
        let deferred = ending.and_then(|read| self.deferred.remove(&read));
        let mut draft = deferred.unwrap_or_else(|| self.begin(self.position.lsn, now_us(), 0));
        self.write_within(&mut draft, outbox).await?;
        self.commit(draft, self.position.lsn).await
    }

    /// Aborts what was deferred for reads that have been given up.
    pub fn keep_deferred(&mut self, is_open: impl Fn(u64) -> bool) {
        self.deferred.retain(|read, _| is_open(*read));
    }

    async fn defer(&mut self, outbox: &mut Outbox) -> Result<()> {
        for (read, table, change) in outbox.deferred.drain(..) {
            let mut draft = match self.deferred.remove(&read) {
                Some(draft) => draft,
                None => self.begin(self.position.lsn, now_us(), 0),
            };
            draft.push_other(Some(&table), change).await?;
            self.deferred.insert(read, draft);
        }
        Ok(())
    }

    async fn send(&mut self, transaction: Transaction) -> Result<()> {
        let lsn = self.position.lsn;
        self.committed = Some((lsn, Instant::now()));
        self.writer.commit(transaction, self.position.encode(), lsn.0).await
    }
}
