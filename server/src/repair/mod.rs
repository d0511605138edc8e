//! Reading the log with the help of peers: a damaged entry is fetched from one that has a good copy.
//!
//! This serves the read at hand. The log notes the damaged segment, and the scrubber mends the file.
//! If the peers have no copy because they have moved past the entry, [`amend`] takes over.

pub(crate) mod amend;
pub(crate) mod supply;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use forebay_proto::ApiError;
use forebay_proto::v1::Reason;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::cluster::{Lane, Peers};
use crate::error::Error;
use crate::host::Host;
use crate::log::{Entry, Load, Log, ReadError};
use crate::pb::{FetchRequest, LogId, Part};
use crate::store::Store;

const HEADS_BYTES: usize = 4 * 1024 * 1024;
const FETCH_DEADLINE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// Serves one run of Raft.
#[derive(Clone)]
pub(crate) struct Repairer {
    pub log: Log,
    pub store: Arc<Store>,
    pub peers: Arc<Peers>,
    /// Ends the waits for a head, so that Raft can stop.
    pub retired: CancellationToken,
    own_id: u64,
    /// Other nodes to ask besides the members as of the last entry applied, who may be out of date.
    seeds: BTreeSet<String>,
    /// The index of the latest lost head that no peer supplied.
    unsupplied: watch::Sender<u64>,
}

/// The best that could be made of an entry.
pub(crate) struct Restored {
    /// It may still have damaged parts.
    pub entry: Option<Entry>,
    /// Every member answered, so asking again would not help.
    pub is_final: bool,
    /// Some peer has the entry, whole or not, or has purged its index.
    pub is_shared: bool,
}

impl Repairer {
    pub fn new(host: &Host, own_address: &str) -> Self {
        let founders = host.dir.identity().founders;
        // Once a membership has been applied it names the founders that still matter.
        let founders = founders.filter(|_| host.store.machine().applied.membership.is_none());
        let founders = founders.unwrap_or_default().addresses.into_values();
        let seeds = host.config.peers.iter().cloned().chain(founders);
        Self {
            log: host.log.clone(),
            store: host.store.clone(),
            peers: host.peers.clone(),
            retired: CancellationToken::new(),
            own_id: host.id,
            seeds: seeds.filter(|seed| seed != own_address).collect(),
            unsupplied: watch::Sender::default(),
        }
    }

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
                    let attempt = async {
                        let entry = self.restore(indexes.start, None, committed).await.entry;
                        if entry.is_none() {
                            sleep(RETRY_INTERVAL).await;
                        }
                        entry
                    };
                    match self.retired.run_until_cancelled(attempt).await {
                        Some(Some(entry)) => return Ok(vec![entry]),
                        Some(None) => tracing::error!(
                            "{error}, and no peer has supplied it yet; start the other nodes; if \
                             none has a good copy, stop this one and see `forebay doctor` for what \
                             `forebay cluster recover` would give up"
                        ),
                        None => return Err(error),
                    }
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
        Some(LogId { term: self.log.inferred_term(index).await?, index })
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
            let answer = answer.map(tonic::Response::into_inner).unwrap_or_default();
            is_shared |= answer.is_purged;
            let copy = answer.entry.and_then(Entry::from_wire);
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
        if found.is_none() {
            self.unsupplied.send_replace(index);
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

/// The error for `what`, which is damaged and was not restored. `is_final` is [`Restored::is_final`].
pub(crate) fn no_good_copy(what: String, is_final: bool, advice: &str) -> ApiError {
    if is_final {
        let message = format!("{what}, and no other node has a good copy; {advice}");
        ApiError::new(Reason::DataDamaged, message)
    } else {
        ApiError::unavailable(format!(
            "{what}, and a node that may have a good copy does not answer; start it"
        ))
    }
}
