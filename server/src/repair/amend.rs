//! Gets a node past a lost head that no peer supplies, because the cluster has moved on without it.
//!
//! The leader would bring an intact log into line, by a snapshot or by overwriting its end. Raft
//! cannot run on this one, so the node does the same itself while Raft is stopped. It goes by what
//! one peer has applied, which is committed whoever leads:
//!
//! - **Purged.** The peer's snapshot covers the lost entry. The node takes that snapshot, and purges
//!   through it.
//! - **Superseded.** The next entry whose id the node knows is [dead](Fate::Dead). The node drops it
//!   and all after it. The lost entries before it may have been committed, with this node's
//!   acknowledgement. So their places are kept, as far as the peer has applied, and from then on they
//!   stand for the committed entries. Ordinary repair fetches those.
//!
//! Both can hold at once. If neither is proven, the node waits.
//!
//! # Why it is safe
//!
//! Raft needs a node to keep each entry that it acknowledged and that is or may yet be committed, and
//! needs two logs that share an id to share all before it.
//!
//! 1. A snapshot is committed history, so each entry up to its index is either in it or dead.
//! 2. An entry is committed only with all before it, so whatever follows a dead entry is dead.
//! 3. A lost entry before a dead one is given up only if it follows another dead entry, or lies past
//!    all that the peer has applied. There it is dead too: its term is at most that of the dead entry,
//!    which is below the term that the peer has applied. Any other keeps its place, so the node still
//!    refuses its vote to a candidate that lacks it.
//! 4. Places are kept only directly after a committed entry, so the log is then committed history to
//!    its end. Entries after a snapshot stay only if the first known id among them is committed, which
//!    shows that they follow from that snapshot.
//! 5. The node's term is raised to that of the ids that it takes on, with a vote for nobody. That term
//!    has had its leader, so the vote costs nothing.
//! 6. The steps are written down before the first is taken, each can be taken twice, and Raft does not
//!    start before the last. Storing the snapshot decides: if a crash comes sooner, nothing has changed.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::timeout;

use super::{FETCH_DEADLINE, Repairer};
use crate::cluster::{Lane, transfer};
use crate::disk::blocking;
use crate::disk::file::{self, Magic};
use crate::error::Result;
use crate::host::Host;
use crate::log::{Load, ReadError};
use crate::pb::{Amendment, Cut, History, HistoryRequest, LogId, SnapshotRequest, Vote};

const MAGIC: Magic = Magic(b"FBAYAMND");
const SNAPSHOT_DEADLINE: Duration = Duration::from_secs(120);

/// An amendment that a peer's history justifies, with the snapshot that it calls for.
pub(crate) struct Remedy {
    amendment: Amendment,
    snapshot: Option<File>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Committed,
    /// It is not committed, and never can be.
    Dead,
    Unknown,
}

impl History {
    fn id_at(&self, index: u64) -> Option<LogId> {
        self.ids.iter().chain(&self.applied).copied().find(|id| id.index == index)
    }

    fn fate(&self, id: LogId) -> Fate {
        // Terms never fall along a log, so nothing of an earlier term can follow what is applied.
        let is_overtaken = |applied: LogId| id.index > applied.index && id.term < applied.term;
        match self.id_at(id.index) {
            Some(committed) if committed == id => Fate::Committed,
            Some(_) => Fate::Dead,
            None if self.applied.is_some_and(is_overtaken) => Fate::Dead,
            None => Fate::Unknown,
        }
    }

    /// The cut for a log that has the committed entry `kept`, then only lost heads, and then `dead`.
    fn cut_between(&self, kept: Option<LogId>, dead: LogId) -> Option<Cut> {
        let end_index = dead.index.min(LogId::next_index(self.applied));
        let has_places = end_index > LogId::next_index(kept);
        let last = if has_places { Some(self.id_at(end_index - 1)?) } else { kept };
        Some(Cut { kept, last })
    }
}

impl Repairer {
    /// Waits until repair has failed for a head that an amendment would get past, and returns its index.
    pub async fn passed_by(&self) -> u64 {
        let mut unsupplied = self.unsupplied.subscribe();
        loop {
            // `self` has the sender, so this does not fail.
            let _ = unsupplied.changed().await;
            let index = *unsupplied.borrow_and_update();
            if self.remedy(index).await.is_some() {
                return index;
            }
        }
    }

    /// What would get the log past the lost head at `index`. It holds only while the log is unchanged.
    pub async fn remedy(&self, index: u64) -> Option<Remedy> {
        let Err(ReadError::Damaged { .. }) = self.log.read_one(index, Load::NoParts).await else {
            return None;
        };
        let store = self.store.clone();
        let own_snapshot = blocking(move || store.snapshot_id()).await;
        if index < LogId::next_index(own_snapshot) {
            let amendment = Amendment { snapshot: own_snapshot, cut: None };
            return Some(Remedy { amendment, snapshot: None });
        }

        let before = self.known_before(index).await;
        let first_lost = index.min(LogId::next_index(before));
        let ask = |address: String| async move {
            match self.snapshot_from(&address, first_lost).await {
                Some((id, snapshot)) => {
                    let amendment = self.after_snapshot(&address, id).await?;
                    Some(Remedy { amendment, snapshot: Some(snapshot) })
                }
                None => {
                    let cut = self.cut_after(&address, before, index).await?;
                    let amendment = Amendment { snapshot: None, cut: Some(cut) };
                    Some(Remedy { amendment, snapshot: None })
                }
            }
        };
        let mut answers: FuturesUnordered<_> = self.addresses().into_keys().map(ask).collect();
        while let Some(answer) = answers.next().await {
            if answer.is_some() {
                return answer;
            }
        }
        None
    }

    /// The last id known before `index`, or the last entry applied if that is later.
    async fn known_before(&self, index: u64) -> Option<LogId> {
        let applied = self.store.machine().applied.last;
        for earlier in (LogId::next_index(applied)..index).rev() {
            if let Ok(entry) = self.log.read_one(earlier, Load::NoParts).await {
                return Some(entry.id);
            }
        }
        applied
    }

    /// What becomes of the entries after a snapshot that ends in `id`, if the peer can tell.
    async fn after_snapshot(&self, address: &str, id: LogId) -> Option<Amendment> {
        let amendment = |cut| Amendment { snapshot: Some(id), cut };
        if id.index < self.store.applied_end() || id.index + 1 >= self.log.indexes().end {
            return Some(amendment(None));
        }
        let next = self.log.anchor(id.index).await?;
        let mut history = self.history_from(address, None, next).await?;
        history.ids.push(id);
        match history.fate(next) {
            Fate::Committed => Some(amendment(None)),
            Fate::Dead => Some(amendment(Some(history.cut_between(Some(id), next)?))),
            Fate::Unknown => None,
        }
    }

    /// The cut that the peer's history calls for, if any. `before` is the last id known before `index`.
    async fn cut_after(&self, address: &str, before: Option<LogId>, index: u64) -> Option<Cut> {
        let applied_end = self.store.applied_end();
        if index < applied_end {
            return None;
        }
        let next = self.log.anchor(index).await?;
        let unapplied = before.filter(|id| id.index >= applied_end);
        let history = self.history_from(address, unapplied, next).await?;
        match (unapplied.map_or(Fate::Committed, |id| history.fate(id)), history.fate(next)) {
            // The leader overwrites the rest, once Raft runs.
            (Fate::Dead, _) => Some(Cut { kept: before, last: before }),
            (Fate::Committed, Fate::Dead) => history.cut_between(before, next),
            _ => None,
        }
    }

    async fn history_from(
        &self,
        address: &str,
        before: Option<LogId>,
        next: LogId,
    ) -> Option<History> {
        let indexes = [before.map(|id| id.index), next.index.checked_sub(1), Some(next.index)];
        let indexes = indexes.into_iter().flatten().collect();
        let request = HistoryRequest { route: Some(self.peers.route(0)), indexes };
        let mut peer = self.peers.client(address, Lane::Control).ok()?;
        Some(timeout(FETCH_DEADLINE, peer.recall(request)).await.ok()?.ok()?.into_inner())
    }

    /// The peer's snapshot and the id of its last entry, if it covers `index`.
    async fn snapshot_from(&self, address: &str, index: u64) -> Option<(LogId, File)> {
        let request = SnapshotRequest { route: Some(self.peers.route(0)), index };
        let mut peer = self.peers.client(address, Lane::Bulk).ok()?;
        let answer = timeout(FETCH_DEADLINE, peer.fetch_snapshot(request)).await.ok()?.ok()?;
        let received = transfer::receive(self.store.clone(), answer.into_inner());
        let (applied, file) = timeout(SNAPSHOT_DEADLINE, received).await.ok()?.ok()?;
        Some((applied.last.filter(|last| last.index >= index)?, file))
    }
}

/// The file that holds an amendment from before its first step until after its last.
pub(crate) fn path(log_dir: &Path) -> PathBuf {
    log_dir.join("amendment")
}

/// Carries out a remedy. Raft must have been stopped since before it was found.
pub(crate) async fn carry_out(host: &Host, remedy: Remedy) -> Result<()> {
    let Remedy { amendment, snapshot } = remedy;
    let (path, store, disk) = (path(&host.dir.log_dir()), host.store.clone(), host.disk.clone());
    blocking(move || {
        disk.make_room(0)?;
        file::write_vital(&path, MAGIC, &amendment)?;
        snapshot.map_or(Ok(()), |snapshot| store.adopt(snapshot))
    })
    .await?;
    finish(host).await
}

/// Takes the remaining steps of an amendment, if one was begun. Call it before Raft starts.
pub(crate) async fn finish(host: &Host) -> Result<()> {
    let (path, store) = (path(&host.dir.log_dir()), host.store.clone());
    let (read, stored, path) =
        blocking(move || (file::read_vital(&path, MAGIC), store.snapshot_id(), path)).await;
    let Amendment { snapshot, cut } = match read {
        Err(error) if error.is_not_found() => return Ok(()),
        read => read?,
    };
    if LogId::next_index(snapshot) <= LogId::next_index(stored) {
        let log = &host.log;
        let ids = snapshot.into_iter().chain(cut.and_then(|cut| cut.last));
        let term = ids.map(|id| id.term).max().unwrap_or(0);
        if log.vote().is_none_or(|vote| vote.term < term) {
            log.save_vote(Vote { term, node_id: 0, committed: false }).await?;
        }
        if let Some(id) = snapshot {
            tracing::warn!(through = id.index, "a snapshot takes the place of a lost log entry");
            log.purge(id).await?;
        }
        if let Some(Cut { kept, last }) = cut {
            let from = LogId::next_index(last);
            tracing::warn!(from, "dropping damaged log entries that were never committed");
            log.truncate_after(kept).await?;
            if let Some(last) = last {
                log.skip_to(last).await?;
            }
        }
    }
    blocking(move || file::remove(&path).and_then(|()| file::sync_parent(&path))).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::disk::DataDir;
    use crate::log::{Entry, Kind};
    use crate::pb::{Applied, State};
    use crate::store::checkpoint;

    fn id(term: u64, index: u64) -> LogId {
        LogId { term, index }
    }

    #[test]
    fn an_entry_is_dead_only_if_committed_history_rules_it_out() {
        let history = History { applied: Some(id(3, 10)), ids: vec![id(2, 7)] };
        let fates = [
            (id(2, 7), Fate::Committed),
            (id(3, 10), Fate::Committed),
            (id(1, 7), Fate::Dead),
            (id(4, 10), Fate::Dead),
            (id(2, 11), Fate::Dead),
            (id(3, 11), Fate::Unknown),
            (id(4, 11), Fate::Unknown),
            (id(1, 8), Fate::Unknown),
        ];
        for (id, fate) in fates {
            assert_eq!(history.fate(id), fate, "{id:?}");
            assert_eq!(History::default().fate(id), Fate::Unknown);
        }
    }

    #[test]
    fn a_cut_keeps_the_place_of_every_lost_entry_that_may_be_committed() {
        let history = History { applied: Some(id(3, 10)), ids: vec![id(2, 7)] };
        let last = |dead| history.cut_between(Some(id(1, 4)), dead).map(|cut| cut.last.unwrap());
        assert_eq!(last(id(1, 5)), Some(id(1, 4)));
        assert_eq!(last(id(1, 8)), Some(id(2, 7)));
        assert_eq!(last(id(1, 20)), Some(id(3, 10)));
        assert_eq!(last(id(1, 10)), None, "the peer did not say what entry 9 is");
    }

    const SNAPSHOT: LogId = LogId { term: 2, index: 4 };
    const LAST: LogId = LogId { term: 3, index: 6 };

    /// Stops a log of ten entries after some steps of an amendment, and starts it again.
    async fn restart_after(steps: usize, dir: &Path) -> Host {
        let open = || Host::open(Config::default(), DataDir::open_or_create(dir).unwrap()).unwrap();
        let host = open();
        let blank = |index| Entry {
            id: id(1, index),
            kind: Kind::Blank,
            body: Default::default(),
            parts: Vec::new(),
        };
        host.log.append((0..10).map(blank).collect(), Box::new(drop)).await.unwrap();
        let offered = dir.join("offered");
        let applied = Applied { last: Some(SNAPSHOT), ..Applied::default() };
        checkpoint::write(&offered, &applied, &State::default(), &host.store.index).unwrap();

        let cut = Some(Cut { kept: Some(SNAPSHOT), last: Some(LAST) });
        let amendment = Amendment { snapshot: Some(SNAPSHOT), cut };
        file::write_vital(&path(&host.dir.log_dir()), MAGIC, &amendment).unwrap();
        for step in 0..steps {
            match step {
                0 => host.store.adopt(File::open(&offered).unwrap()),
                1 => host.log.purge(SNAPSHOT).await,
                2 => host.log.truncate_after(Some(SNAPSHOT)).await,
                _ => host.log.skip_to(LAST).await,
            }
            .unwrap();
        }
        host.log.close().await;
        drop(host);

        let host = open();
        finish(&host).await.unwrap();
        assert!(!path(&host.dir.log_dir()).exists());
        host.log.close().await;
        drop(host);
        open()
    }

    #[tokio::test]
    async fn an_amendment_that_is_interrupted_happens_wholly_or_not_at_all() {
        for steps in 0..=4 {
            let dir = tempfile::tempdir().unwrap();
            let Host { log, store, .. } = restart_after(steps, dir.path()).await;
            let found = (log.purged(), log.last(), store.applied_end());
            if steps == 0 {
                assert_eq!(found, (None, Some(id(1, 9)), 0));
                continue;
            }
            assert_eq!(found, (Some(SNAPSHOT), Some(LAST), 5), "after {steps} steps");
            assert_eq!(log.vote().unwrap().term, LAST.term);
            for index in [5, 6] {
                let read = log.read_one(index, Load::NoParts).await;
                assert!(matches!(read, Err(ReadError::Damaged { .. })), "{read:?}");
            }
        }
    }
}
