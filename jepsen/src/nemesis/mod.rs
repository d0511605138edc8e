//! Decides what to break and when, and judges whether the nodes took it as they should.
//!
//! Time passes in *rounds*. A round is one fault, or a few that overlap, each undoing itself; then
//! every node must answer and one must lead, and they get a moment of peace. The seed fixes the
//! rounds and their lengths. Who leads is up to the nodes, so a seed repeats a schedule, not a history.

mod crashes;
mod damage;
mod disks;
mod fault;
mod links;
mod members;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use forebay_client::ClusterStatus;
use futures::future::join_all;
use rand::prelude::*;
use tokio::time::{sleep, timeout};

use self::damage::Damage;
use self::fault::Dealer;
pub use self::fault::{Fault, Faults};
use crate::history::{FaultGuard, Recorder};
use crate::lab::{DEADLINE, Lab, Node, Wholeness, node_name, poll};

/// How long a fault waits to learn who leads, which another fault may keep it from.
const LEADER_PATIENCE: Duration = Duration::from_millis(1500);

/// Injects faults into a lab, and records them.
pub struct Nemesis<'a> {
    lab: &'a Lab,
    recorder: &'a Recorder,
    counts: RefCell<BTreeMap<Fault, u64>>,
    damage: RefCell<Option<Damage>>,
    /// Nodes that an operator removed, and so must add again.
    removed: RefCell<BTreeSet<usize>>,
    replacements: Cell<u64>,
}

impl<'a> Nemesis<'a> {
    /// Takes charge of a lab whose cluster is whole.
    pub fn new(lab: &'a Lab, recorder: &'a Recorder) -> Self {
        Self {
            lab,
            recorder,
            counts: RefCell::default(),
            damage: RefCell::default(),
            removed: RefCell::default(),
            replacements: Cell::default(),
        }
    }

    /// Starts rounds of `faults` for `duration`. An error is a node that misbehaved, or a fault
    /// that could not be injected.
    pub async fn run(&self, faults: &[Fault], seed: u64, duration: Duration) -> Result<()> {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut dealer = Dealer::new(faults, StdRng::from_rng(&mut rng));
        let start = Instant::now();
        loop {
            hold(&mut rng, 500..1500).await;
            if start.elapsed() >= duration {
                return Ok(());
            }
            let round = dealer.deal();
            // Each fault has dice of its own, so that what one meets changes no other's choices.
            let dice: Vec<_> = round.iter().map(|_| StdRng::from_rng(&mut rng)).collect();
            let victim = match round.iter().any(|fault| fault.destroys_data()) {
                true => self.expendable_node(&mut rng).await?,
                false => 0,
            };
            let is_mixed = round.len() > 1;
            let inject = async |(&fault, mut rng): (&Fault, StdRng)| {
                if is_mixed {
                    hold(&mut rng, 0..700).await;
                }
                self.inject(fault, victim, &mut rng).await.with_context(|| format!("in {fault}"))
            };
            // Each must get to undo itself, even if another fails.
            join_all(round.iter().zip(dice).map(inject))
                .await
                .into_iter()
                .collect::<Result<()>>()?;
            self.await_recovery().await?;
        }
    }

    /// Waits until every node is a voter that has caught up, and returns the leader.
    pub async fn settle(&self) -> Result<usize> {
        let mut progress = Wholeness::default();
        let observe = async || {
            if let Err(error) = self.tend_nodes().await {
                return Some(Err(error));
            }
            let leader = progress.observe(self.lab).await;
            if let Some(status) = &progress.last_status {
                self.add_removed_nodes(status).await;
            }
            leader.map(Ok)
        };
        poll(DEADLINE, observe).await.unwrap_or_else(|| Err(progress.into_error()))
    }

    /// Starts the nodes that an error in [`Self::run`] left down or paused.
    pub async fn revive(&self) -> Result<()> {
        for node in self.lab.nodes() {
            if node.is_started() { node.resume()? } else { node.start().await? }
        }
        Ok(())
    }

    /// How often each fault was injected.
    pub fn counts(&self) -> BTreeMap<Fault, u64> {
        self.counts.borrow().clone()
    }

    /// How often a damaged node rightly refused to run, and was wiped.
    pub fn replacements(&self) -> u64 {
        self.replacements.get()
    }

    async fn inject(&self, fault: Fault, expendable: usize, rng: &mut StdRng) -> Result<()> {
        match fault {
            Fault::Kill => self.kill(rng).await,
            Fault::Pause => self.pause(rng).await,
            Fault::PowerLoss | Fault::PowerLossAll => self.cut_power(fault, rng).await,
            Fault::PartitionLeader => self.isolate_leader(rng).await,
            Fault::PartitionMinority => self.isolate_minority(rng).await,
            Fault::PartitionBridge => self.bridge(rng).await,
            Fault::PartitionOneWay => self.cut_one_way(rng).await,
            Fault::Delay => self.delay(rng).await,
            Fault::ClockJump => self.jump_clocks(rng).await,
            Fault::IoError => self.fail_disk(rng).await,
            Fault::DiskStall => self.stall_disk(rng).await,
            Fault::DiskFull => self.fill_disks(rng).await,
            Fault::BitFlip | Fault::Truncation => self.corrupt(fault, expendable, rng).await,
            Fault::Wipe => self.wipe(expendable, rng).await,
            Fault::Membership => self.remove_and_add(expendable, rng).await,
            Fault::TransferLeader => self.transfer_leader(rng).await,
        }
    }

    /// Waits until every node answers and one leads. Otherwise the next kill could hide a hung node.
    async fn await_recovery(&self) -> Result<()> {
        let mut missing = String::new();
        let observe = async || {
            if let Err(error) = self.tend_nodes().await {
                return Some(Err(error));
            }
            let nodes = self.lab.nodes();
            let statuses = join_all(nodes.iter().map(Node::status)).await;
            let silent: Vec<_> = (0..nodes.len()).filter(|&it| statuses[it].is_none()).collect();
            let leads = |(node, status): (&Node, &Option<ClusterStatus>)| {
                status.as_ref().is_some_and(|status| status.leader == node.address())
            };
            missing = if !silent.is_empty() {
                format!("no answer from {}", names(&silent))
            } else if !nodes.iter().zip(&statuses).any(leads) {
                "no leader".to_owned()
            } else {
                return Some(Ok(()));
            };
            None
        };
        let recovered = poll(DEADLINE, observe).await;
        recovered.with_context(|| format!("{missing} after {DEADLINE:?} without faults"))?
    }

    /// Counts and records a fault, which lasts until the guard is dropped.
    fn begin(&self, fault: Fault, detail: String) -> FaultGuard {
        *self.counts.borrow_mut().entry(fault).or_default() += 1;
        eprintln!("{:7.2}s {fault}: {detail}", self.recorder.now().as_secs_f64());
        for node in self.lab.nodes() {
            // The line only helps a reader of the log.
            let _ = node.note(&format!("{fault}: {detail}"));
        }
        self.recorder.fault(fault.to_string(), detail)
    }

    /// Every node in a random order, but with this chance the leader first.
    async fn line_up(&self, rng: &mut StdRng, leader_chance: f64) -> Vec<usize> {
        let mut nodes = self.lab.everyone();
        nodes.shuffle(rng);
        if rng.random_bool(leader_chance)
            && let Ok(Some((leader, _))) = timeout(LEADER_PATIENCE, self.lab.leader_status()).await
        {
            nodes.sort_by_key(|node| *node != leader);
        }
        nodes
    }

    /// The leader, as often as not.
    async fn pick_one(&self, rng: &mut StdRng) -> usize {
        self.line_up(rng, 0.5).await[0]
    }

    /// Most often one node, else any number of them.
    async fn pick_some(&self, rng: &mut StdRng) -> Vec<usize> {
        let mut nodes = self.line_up(rng, 0.5).await;
        nodes.truncate(if rng.random_bool(0.5) { 1 } else { rng.random_range(1..=nodes.len()) });
        nodes
    }
}

async fn hold(rng: &mut StdRng, milliseconds: Range<u64>) {
    sleep(Duration::from_millis(rng.random_range(milliseconds))).await;
}

fn names(nodes: &[usize]) -> String {
    let sorted: BTreeSet<_> = nodes.iter().copied().map(node_name).collect();
    Vec::from_iter(sorted).join(" ")
}
