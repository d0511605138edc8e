//! Reading the log with the help of peers: a damaged entry is fetched from one that has a good copy.
//!
//! This serves the read at hand. The log notes the damaged segment, and the scrubber mends the file.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use crate::cluster::{Lane, Peers};
use crate::error::Error;
use crate::log::{Entry, Load, Log, ReadError};
use crate::pb::{FetchRequest, FetchResponse, LogId, Part};
use crate::store::Store;

const HEADS_BYTES: usize = 4 * 1024 * 1024;
const FETCH_DEADLINE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Repairer {
    pub log: Log,
    pub store: Arc<Store>,
    pub peers: Arc<Peers>,
    pub own_id: u64,
    /// Other nodes to ask besides the members as of the last entry applied, who may be out of date.
    pub seeds: BTreeSet<String>,
}

/// The best that could be made of an entry.
pub(crate) struct Restored {
    /// It may still have damaged parts.
    pub entry: Option<Entry>,
    /// Every member answered, so asking again would not help.
    pub is_final: bool,
    /// Some peer has the entry, whole or not.
    pub is_shared: bool,
}

impl Repairer {
    /// At least one entry from the start of `indexes`, perhaps without its parts. Raft cannot go on
    /// without a head, so this waits for as long as it takes to get a lost one.
    pub async fn heads(
        &self,
        indexes: Range<u64>,
        committed: bool,
    ) -> Result<Vec<Entry>, ReadError> {
        loop {
            match self
                .log
                .read(indexes.clone().map(|index| (index, Load::NoParts)), HEADS_BYTES)
                .await
            {
                Err(error @ ReadError::Damaged { .. }) => {
                    if let Some(entry) = self.restore(indexes.start, None, committed).await.entry {
                        return Ok(vec![entry]);
                    }
                    tracing::error!(
                        "{error}, and no peer has supplied it yet; only if a majority of the cluster \
                         is up without this node, empty its data directory and start it again"
                    );
                    sleep(RETRY_INTERVAL).await;
                }
                read => return read,
            }
        }
    }

    /// The id of an applied entry whose head is lost, if its neighbours leave no doubt of its term.
    /// Raft's start-up looks up ids all over the log, and need not wait for a peer to get this one.
    pub async fn inferred_id(&self, index: u64) -> Option<LogId> {
        if index >= self.store.applied_end()
            || self.log.read_one(index, Load::NoParts).await.is_ok()
        {
            return None;
        }
        // The first membership is alone in term 0.
        let (least, most) = match index {
            0 => (0, 0),
            _ => (self.log.term_before(index).await?.max(1), self.log.anchor(index).await?.term),
        };
        (least == most).then_some(LogId { term: least, index })
    }

    /// Entries from the start of `indexes`, to send to a follower.
    ///
    /// A part that nobody has goes as a stub, since one lost batch must not stop replication. But an
    /// entry that only this node has must not commit so, for its writer would be told that it is stored.
    pub async fn whole_entries(
        &self,
        indexes: Range<u64>,
        max_bytes: usize,
    ) -> Result<Vec<Entry>, ReadError> {
        match self.log.read(indexes.map(|index| (index, Load::AllParts)), max_bytes).await {
            Err(ReadError::Damaged { index, path, remains }) => {
                let Restored { entry, is_final, is_shared } =
                    self.restore(index, remains.map(|entry| *entry), false).await;
                let is_applied = index < self.store.applied_end();
                if is_final && !is_shared && !is_applied {
                    // It cannot have been committed then, and a leader cannot drop it.
                    return Err(ReadError::Failed(Error::Stopped(format!(
                        "log entry {index} in {} is damaged and no other node has it; start this \
                         node again once the others have elected a leader, who will drop it",
                        path.display()
                    ))));
                }
                let may_go = |entry: &Entry| entry.is_intact() || is_final || is_applied;
                if let Some(entry) = entry.filter(may_go) {
                    return Ok(vec![entry.without_damage()]);
                }
                let error = ReadError::Damaged { index, path, remains: None };
                tracing::error!("cannot replicate: {error}, and no peer has supplied it yet");
                sleep(RETRY_INTERVAL).await;
                Err(error)
            }
            read => read,
        }
    }

    /// Asks the peers for the damaged parts of `found`, or with none for the whole entry.
    pub async fn restore(&self, index: u64, mut found: Option<Entry>, committed: bool) -> Restored {
        let anchor = match &found {
            Some(entry) => Some(entry.id),
            None => self.log.anchor(index).await,
        };
        let committed = committed || index < self.store.applied_end();
        let request = FetchRequest { route: Some(self.peers.route(0)), index, anchor, committed };
        let fetch = |(address, is_member): (String, bool)| async move {
            let call = async { self.peers.client(&address, Lane::Bulk)?.fetch(request).await };
            (timeout(FETCH_DEADLINE, call).await.ok().and_then(Result::ok), is_member)
        };
        let mut answers: FuturesUnordered<_> = self.addresses().into_iter().map(fetch).collect();
        let is_head_lost = found.is_none();
        // Without the head there is no telling which parts had been cleaned away.
        let is_wanted = |part: &Part| !part.is_intact() || (is_head_lost && part.is_stub());
        let (mut is_final, mut is_shared) = (true, false);
        while let Some((answer, is_member)) = answers.next().await {
            is_final &= answer.is_some() || !is_member;
            let copy = answer.and_then(|answer| Entry::from_wire(answer.into_inner().entry?));
            let Some(copy) = copy.filter(|copy| copy.id.index == index) else { continue };
            is_shared = true;
            let entry = found.get_or_insert_with(|| copy.clone());
            if entry.id == copy.id {
                let pairs = entry.parts.iter_mut().zip(copy.parts);
                pairs
                    .filter(|(own, theirs)| is_wanted(own) && !theirs.is_stub())
                    .for_each(|(own, theirs)| *own = theirs);
            }
            if !entry.parts.iter().any(is_wanted) {
                break;
            }
        }
        Restored { entry: found, is_final, is_shared }
    }

    /// Whom to ask, and whether each is a member. The silence of one that is not means nothing.
    fn addresses(&self) -> BTreeMap<String, bool> {
        let machine = self.store.machine();
        let membership = machine.applied.membership.as_ref();
        let seeds = self.seeds.iter().map(|seed| (seed.clone(), membership.is_none()));
        let members = membership.iter().flat_map(|membership| &membership.addresses);
        let others = members.filter(|(id, _)| **id != self.own_id);
        seeds.chain(others.map(|(_, address)| (address.clone(), true))).collect()
    }
}

/// Answers a peer's request for an entry, from what this node has itself.
pub(crate) async fn supply(log: &Log, store: &Store, request: FetchRequest) -> FetchResponse {
    let shares_anchor = async || match request.anchor.filter(|anchor| anchor.index >= request.index)
    {
        Some(anchor) => {
            let head = log.read_one(anchor.index, Load::NoParts).await;
            head.map_or(log.last(), |head| Some(head.id)) == Some(anchor)
        }
        None => false,
    };
    let is_applied = request.committed && request.index < store.applied_end();
    if !is_applied && !shares_anchor().await {
        return FetchResponse::default();
    }
    let entry = match log.read_one(request.index, Load::AllParts).await {
        Ok(entry) => Some(entry),
        Err(ReadError::Damaged { remains, .. }) => remains.map(|entry| entry.without_damage()),
        Err(_) => None,
    };
    // An entry that is not committed can be replaced at any moment, so look again after reading.
    let is_right = is_applied || shares_anchor().await;
    FetchResponse { entry: entry.filter(|_| is_right).map(Entry::into_wire) }
}
