//! Answers to a peer that is repairing its log, from what this node has itself.

use crate::disk::blocking;
use crate::host::Host;
use crate::log::{Entry, Load, ReadError};
use crate::pb::{FetchRequest, FetchResponse, History, LogId};

/// More than a peer has cause to ask for.
const MAX_HISTORY_IDS: usize = 8;

pub(crate) async fn entry(host: &Host, request: FetchRequest) -> FetchResponse {
    let Host { log, store, .. } = host;
    let shares_anchor = async || match request.anchor.filter(|anchor| anchor.index >= request.index)
    {
        Some(anchor) => {
            let head = log.read_one(anchor.index, Load::NoParts).await;
            head.map_or(log.last(), |head| Some(head.id)) == Some(anchor)
        }
        None => false,
    };
    let is_applied = request.committed && request.index < store.applied_end();
    let is_purged = request.index < LogId::next_index(snapshot_id(host).await);
    let is_applied = is_applied && !is_purged;
    if !is_applied && !shares_anchor().await {
        return FetchResponse { entry: None, is_purged };
    }
    let entry = match log.read_one(request.index, Load::AllParts).await {
        Ok(entry) => Some(entry),
        Err(ReadError::Damaged { remains, .. }) => remains.map(|entry| entry.without_damage()),
        Err(_) => None,
    };
    // An entry that is not committed can be replaced at any moment, so look again after reading.
    let is_right = is_applied || shares_anchor().await;
    let is_purged = is_purged || request.index < log.indexes().start;
    FetchResponse { entry: entry.filter(|_| is_right).map(Entry::into_wire), is_purged }
}

pub(crate) async fn history(host: &Host, indexes: Vec<u64>) -> History {
    let applied = host.store.machine().applied.last;
    let snapshot = snapshot_id(host).await;
    let mut ids = Vec::from_iter(snapshot);
    for index in indexes.into_iter().take(MAX_HISTORY_IDS) {
        if (LogId::next_index(snapshot)..LogId::next_index(applied)).contains(&index) {
            ids.extend(host.log.read_one(index, Load::NoParts).await.ok().map(|entry| entry.id));
        }
    }
    History { applied, ids }
}

/// Up to here an entry in the log need not be the one that was applied: a snapshot from a peer is
/// stored before the log that it replaces is purged. Ask after looking at how far the state is.
async fn snapshot_id(host: &Host) -> Option<LogId> {
    let store = host.store.clone();
    blocking(move || store.snapshot_id()).await
}
