//! openraft's own storage suite, on the real log and store.
//!
//! Two thin wrappers bridge where the suite assumes more than Raft does. It starts some logs at an
//! index above 0, and it expects a snapshot of the latest state where ours trails.

use std::fs::File;
use std::io;
use std::sync::Arc;

use futures::Stream;
use openraft::entry::RaftEntry as _;
use openraft::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::{SnapshotOf, StoredMembershipOf};
use openraft::{LogState, RaftSnapshotBuilder, Snapshot, StorageError};
use tempfile::TempDir;

use super::storage::{LogStorage, StateMachine};
use super::types::{RaftEntry, RaftLogId, RaftVote, SnapshotMeta, Types, raft_log_id};
use crate::config::Config;
use crate::disk::DataDir;
use crate::host::Host;
use crate::pb::LogId;
use crate::repair::Repairer;

/// Fills the gap before an entry that does not continue the log.
struct Gapless(LogStorage);

impl RaftLogStorage<Types> for Gapless {
    type LogReader = LogStorage;

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = RaftEntry> + Send,
    {
        let mut filled = Vec::new();
        let mut end_index = self.0.0.log.indexes().end;
        for entry in entries {
            let term = entry.log_id.leader_id.term;
            let blank = |index| RaftEntry::new_blank(raft_log_id(LogId { term, index }));
            filled.extend((end_index..entry.log_id.index).map(blank));
            end_index = entry.log_id.index + 1;
            filled.push(entry);
        }
        self.0.append(filled, callback).await
    }

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.0.get_log_state().await
    }

    async fn get_log_reader(&mut self) -> LogStorage {
        self.0.get_log_reader().await
    }

    async fn save_vote(&mut self, vote: &RaftVote) -> io::Result<()> {
        self.0.save_vote(vote).await
    }

    async fn truncate_after(&mut self, last: Option<RaftLogId>) -> io::Result<()> {
        self.0.truncate_after(last).await
    }

    async fn purge(&mut self, through: RaftLogId) -> io::Result<()> {
        self.0.purge(through).await
    }
}

/// Publishes the latest state whenever a snapshot is asked for.
#[derive(Clone)]
struct AtTheTip(StateMachine);

impl RaftSnapshotBuilder<Types> for AtTheTip {
    type SnapshotData = File;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, File>> {
        let store = &self.0.0;
        let machine = store.machine().clone();
        // The suite purges logs of which nothing was applied. A node refuses to start like that.
        if machine.applied.last.is_none() {
            return Ok(Snapshot { meta: SnapshotMeta::default(), snapshot: tempfile::tempfile()? });
        }
        store.checkpoint(&machine).unwrap();
        store.publish(u64::MAX).unwrap();
        self.0.build_snapshot().await
    }
}

impl RaftStateMachine<Types> for AtTheTip {
    type SnapshotData = File;
    type SnapshotBuilder = Self;

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<RaftLogId>, StoredMembershipOf<Types>)> {
        self.0.applied_state().await
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        self.0.apply(entries).await
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, snapshot: File) -> io::Result<()> {
        self.0.install_snapshot(meta, snapshot).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, File>>> {
        self.0.get_current_snapshot().await
    }
}

struct OnDisk;

impl StoreBuilder<Types, Gapless, AtTheTip, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, Gapless, AtTheTip), StorageError<Types>> {
        let dir = tempfile::tempdir().unwrap();
        let host =
            Host::open(Config::default(), DataDir::open_or_create(dir.path()).unwrap()).unwrap();
        let log = LogStorage(Arc::new(Repairer::new(&host, "")));
        Ok((dir, Gapless(log), AtTheTip(StateMachine(host.store))))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn openrafts_storage_suite_passes() {
    Suite::test_all(OnDisk).await.unwrap();
}
