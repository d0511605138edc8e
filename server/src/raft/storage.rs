//! The log and the store, as openraft's storage traits. Any error returned here stops the node.

use std::fmt::Debug;
use std::fs::File;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use futures::{Stream, TryStreamExt, stream};
use openraft::entry::RaftEntry as _;
use openraft::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::type_config::alias::{SnapshotOf, StoredMembershipOf};
use openraft::{LogState, RaftLogReader, RaftSnapshotBuilder, Snapshot};

use super::types::{self, RaftEntry, RaftLogId, RaftVote, SnapshotMeta, Types};
use crate::disk::blocking;
use crate::log::ReadError;
use crate::repair::Repairer;
use crate::store::Store;

/// openraft bounds nothing by bytes, so one replication message is bounded here.
const REPLICATION_BYTES: usize = 2 * 1024 * 1024;

#[derive(Clone)]
pub(super) struct LogStorage(pub Arc<Repairer>);

impl LogStorage {
    fn clamp(&self, range: &impl RangeBounds<u64>) -> Range<u64> {
        let held = self.0.log.indexes();
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => u64::MAX,
        };
        start.max(held.start)..end.min(held.end)
    }

    /// Entries whose parts may be left out, read a page at a time.
    fn heads(
        &self,
        indexes: Range<u64>,
        committed: bool,
    ) -> impl Stream<Item = io::Result<RaftEntry>> + use<> {
        let pages =
            stream::try_unfold((self.0.clone(), indexes), move |(repairer, indexes)| async move {
                if indexes.is_empty() {
                    return io::Result::Ok(None);
                }
                let page =
                    repairer.heads(indexes.clone(), committed).await.map_err(io::Error::other)?;
                let rest = indexes.start + page.len() as u64..indexes.end;
                Ok(Some((stream::iter(page.into_iter().map(types::raft_entry)), (repairer, rest))))
            });
        pages.try_flatten()
    }
}

impl RaftLogReader<Types> for LogStorage {
    /// openraft calls this at start-up alone, for log ids and memberships, so payloads stay on disk.
    /// Only `limited_get_log_entries` feeds replication.
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<RaftEntry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let indexes = self.clamp(&range);
        if indexes.start + 1 == indexes.end
            && let Some(id) = self.0.inferred_id(indexes.start).await
        {
            return Ok(vec![RaftEntry::new_blank(types::raft_log_id(id))]);
        }
        self.heads(indexes, false).try_collect().await
    }

    /// For applying, which needs no payloads either.
    async fn entries_stream<R>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<RaftEntry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.heads(self.clamp(&range), true)
    }

    /// Empty if `start` has been purged or cannot be had just now, and never a later suffix.
    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<RaftEntry>> {
        match self.0.whole_entries(start..end, REPLICATION_BYTES).await {
            Ok(entries) => entries.into_iter().map(types::raft_entry).collect(),
            Err(ReadError::Absent(_) | ReadError::Damaged { .. }) => Ok(Vec::new()),
            Err(ReadError::Failed(error)) => Err(io::Error::other(error)),
        }
    }

    async fn read_vote(&mut self) -> io::Result<Option<RaftVote>> {
        Ok(self.0.log.vote().map(types::raft_vote))
    }
}

impl RaftLogStorage<Types> for LogStorage {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState {
            last_purged_log_id: self.0.log.purged().map(types::raft_log_id),
            last_log_id: self.0.log.last().map(types::raft_log_id),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &RaftVote) -> io::Result<()> {
        self.0.log.save_vote(types::vote(vote)).await.map_err(io::Error::other)
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = RaftEntry> + Send,
    {
        let entries = entries.into_iter().map(types::entry).collect();
        let on_durable = move |outcome: Result<(), String>| {
            callback.io_completed(outcome.map_err(io::Error::other))
        };
        self.0.log.append(entries, Box::new(on_durable)).await.map_err(io::Error::other)
    }

    async fn truncate_after(&mut self, last: Option<RaftLogId>) -> io::Result<()> {
        self.0.log.truncate_after(last.map(types::log_id)).await.map_err(io::Error::other)
    }

    async fn purge(&mut self, through: RaftLogId) -> io::Result<()> {
        self.0.log.purge(types::log_id(through)).await.map_err(io::Error::other)
    }
}

#[derive(Clone)]
pub(super) struct StateMachine(pub Arc<Store>);

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = File;
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<RaftLogId>, StoredMembershipOf<Types>)> {
        let meta = types::snapshot_meta(&self.0.machine().applied)?;
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let outcome = self.0.apply(types::entry(entry)).map_err(io::Error::other)?;
            if let Some(responder) = responder {
                responder.send(outcome);
            }
            self.0.spill_if_needed().await;
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, snapshot: File) -> io::Result<()> {
        let store = self.0.clone();
        blocking(move || store.install(snapshot)).await.map_err(io::Error::other)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, File>>> {
        let store = self.0.clone();
        let published = blocking(move || store.snapshot()).await.map_err(io::Error::other)?;
        published
            .map(|(applied, snapshot)| {
                Ok(Snapshot { meta: types::snapshot_meta(&applied)?, snapshot })
            })
            .transpose()
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = File;

    /// Builds nothing: the node publishes a checkpoint first, and then has openraft take note of it.
    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, File>> {
        self.get_current_snapshot()
            .await?
            .ok_or_else(|| io::Error::other("no checkpoint has been published"))
    }
}
