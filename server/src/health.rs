//! Whether the node is alive and whether it is ready: `/healthz`, `/readyz` and gRPC health.
//!
//! A probe only looks at what [`Health::watch`] has found. So it is answered at once, whatever is
//! stuck, and those who need no token cause no work for the cluster.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::host::Host;
use crate::node::{ELECTION_PATIENCE, Node, NodeSlot};
use crate::store;
use crate::upkeep::STALL;

/// How often the leader is asked whether this node has caught up.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const PULSE_INTERVAL: Duration = Duration::from_secs(1);
/// Long enough that no load explains it, since the answer gets the node restarted.
const WEDGED: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Health {
    pub host: Arc<Host>,
    node: NodeSlot,
    /// When Raft last answered, and had either applied all that is committed or got further.
    pulse: Arc<Mutex<Instant>>,
}

/// All that the two verdicts go by.
#[derive(Clone, Copy, Debug)]
struct Vitals {
    is_draining: bool,
    /// How long the log has been at one write.
    write_time: Duration,
    is_disk_full: bool,
    pulse_age: Duration,
    has_leader: bool,
    is_current: bool,
    is_voter: bool,
    is_index_sound: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Draining,
    DiskFull,
    DiskStalled,
    Wedged,
    NoLeader,
    Behind,
    Learner,
    Reindexing,
}

impl Vitals {
    /// What a restart might cure. It does nothing for a full disk or a lost majority.
    fn fatal(&self) -> Option<Fault> {
        match self.disk_fault() {
            Some(Fault::DiskFull) => None,
            Some(stalled) => (self.write_time > WEDGED).then_some(stalled),
            None => (self.pulse_age > WEDGED).then_some(Fault::Wedged),
        }
    }

    /// What keeps the node from serving and from counting toward a majority.
    fn hindrance(&self) -> Option<Fault> {
        let unless = |is_well: bool, fault| (!is_well).then_some(fault);
        unless(!self.is_draining, Fault::Draining)
            .or(self.disk_fault())
            .or(self.fatal())
            .or(unless(self.has_leader, Fault::NoLeader))
            .or(unless(self.is_current, Fault::Behind))
            .or(unless(self.is_voter, Fault::Learner))
            .or(unless(self.is_index_sound, Fault::Reindexing))
    }

    fn disk_fault(&self) -> Option<Fault> {
        let fault = if self.is_disk_full { Fault::DiskFull } else { Fault::DiskStalled };
        (self.write_time > STALL).then_some(fault)
    }
}

impl Health {
    pub fn new(host: Arc<Host>, node: NodeSlot) -> Self {
        Self { host, node, pulse: Arc::new(Mutex::new(Instant::now())) }
    }

    /// `None` while Raft is not running.
    pub fn node(&self) -> Option<Arc<Node>> {
        self.node.borrow().clone()
    }

    pub fn liveness(&self) -> Result<(), String> {
        self.explain(self.vitals().fatal())
    }

    pub fn readiness(&self) -> Result<(), String> {
        self.explain(self.vitals().hindrance())
    }

    pub fn routes(&self) -> Router {
        let probe = |verdict: fn(&Self) -> Result<(), String>, well: &'static str| {
            let health = self.clone();
            get(async move || match verdict(&health) {
                Ok(()) => (StatusCode::OK, format!("{well}\n")),
                Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
            })
        };
        Router::new()
            .route("/healthz", probe(Self::liveness, "ok"))
            .route("/readyz", probe(Self::readiness, "ready"))
    }

    /// Keeps the verdicts up to date, for ever.
    pub async fn watch(&self) {
        tokio::join!(self.follow_leader(), self.take_pulse());
    }

    async fn follow_leader(&self) {
        let mut term = 0;
        loop {
            if let Some(node) = self.node()
                && let Some(leader) = node.raft.leader()
            {
                if std::mem::replace(&mut term, leader.term) != leader.term {
                    self.host.meters.elections.inc();
                }
                // A failure shows as the age of the last success.
                let _ = node.check_current(CHECK_INTERVAL).await;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn take_pulse(&self) {
        let mut applied_before = 0;
        loop {
            let committed_end = match self.node() {
                Some(node) => node.raft.ask_committed_end().await,
                None => 0,
            };
            let applied_end = self.host.store.applied_end();
            if applied_end >= committed_end || applied_end != applied_before {
                *self.pulse.lock() = Instant::now();
            }
            applied_before = applied_end;
            sleep(PULSE_INTERVAL).await;
        }
    }

    fn vitals(&self) -> Vitals {
        let (host, node) = (&self.host, self.node());
        let is = |holds: fn(&Node) -> bool| node.as_deref().is_some_and(holds);
        Vitals {
            is_draining: host.draining.is_cancelled(),
            write_time: host.log.busy_for(),
            is_disk_full: host.disk.space().room_bytes == 0,
            pulse_age: self.pulse.lock().elapsed(),
            has_leader: is(|node| node.raft.leader().is_some()),
            is_current: is(|node| node.is_current(CHECK_INTERVAL + ELECTION_PATIENCE)),
            is_voter: is(|node| {
                let sets = node.raft.membership().voter_sets;
                sets.iter().all(|set| set.node_ids.contains(&node.host.id))
            }),
            is_index_sound: host.store.index.health() == store::Health::Sound,
        }
    }

    fn explain(&self, fault: Option<Fault>) -> Result<(), String> {
        let cause = match fault {
            None => return Ok(()),
            Some(Fault::Draining | Fault::NoLeader) => return Err(self.host.not_ready().message),
            Some(Fault::DiskFull) => "the disk is full, and the log is waiting; free some space",
            Some(Fault::DiskStalled) => "the disk has stalled in a write; check or replace it",
            Some(Fault::Wedged) => {
                "this node has stopped applying the log; see its log, and restart it"
            }
            Some(Fault::Behind) => "this node has not caught up with the leader",
            Some(Fault::Learner) => "this node does not vote; a learner does once it has caught up",
            Some(Fault::Reindexing) => "this node is rebuilding its index from the log",
        };
        Err(cause.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::Fault::*;
    use super::*;

    #[test]
    fn a_node_is_dead_only_when_stuck_and_ready_only_when_all_is_well() {
        let [second, ten, long] = [1, 10, 61].map(Duration::from_secs);
        let well = Vitals {
            is_draining: false,
            write_time: second,
            is_disk_full: false,
            pulse_age: second,
            has_leader: true,
            is_current: true,
            is_voter: true,
            is_index_sound: true,
        };
        let starting = Vitals { has_leader: false, is_current: false, is_voter: false, ..well };
        let waiting = Vitals { write_time: long, pulse_age: long, ..well };
        for (vitals, fatal, hindrance) in [
            (well, None, None),
            (starting, None, Some(NoLeader)),
            (Vitals { is_current: false, pulse_age: ten, ..well }, None, Some(Behind)),
            (Vitals { is_voter: false, ..well }, None, Some(Learner)),
            (Vitals { is_draining: true, ..well }, None, Some(Draining)),
            (Vitals { is_index_sound: false, ..well }, None, Some(Reindexing)),
            // Down to its reserve it still serves the reads and commits that make room.
            (Vitals { is_disk_full: true, ..well }, None, None),
            (Vitals { is_disk_full: true, ..waiting }, None, Some(DiskFull)),
            (Vitals { write_time: ten, ..well }, None, Some(DiskStalled)),
            (waiting, Some(DiskStalled), Some(DiskStalled)),
            (Vitals { pulse_age: long, ..well }, Some(Wedged), Some(Wedged)),
        ] {
            assert_eq!((vitals.fatal(), vitals.hindrance()), (fatal, hindrance), "{vitals:?}");
        }
    }
}
