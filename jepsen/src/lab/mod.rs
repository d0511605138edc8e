//! The machines: real `forebay serve` processes, and the means to hurt them.
//!
//! In a [`Sandbox`] each node has a network namespace and a disk image of its own. Without one the
//! nodes share the loopback interface and a temporary directory, and [`Lab::network`] and
//! [`Node::disk`] fail. The lab only acts: what to break, and when, is up to its user.

mod clock;
mod disk;
mod network;
mod node;
mod proxy;
mod sandbox;
mod tool;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use forebay_client::{Client, ClientOptions, ClusterStatus, Member, Role};
use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::time::sleep;

pub use self::clock::Clock;
pub use self::disk::{Disk, Stall};
use self::network::Addresses;
pub use self::network::{Cut, Network};
pub use self::node::{Exit, Node};
pub use self::proxy::Link;
pub use self::sandbox::Sandbox;

/// How long a cluster without faults may take to do anything. It only turns a hang into a failure.
pub const DEADLINE: Duration = Duration::from_secs(60);
const MAX_NODES: usize = 16;

/// What a [`Lab`] is made of.
#[derive(Clone, Debug)]
pub struct LabOptions {
    /// The `forebay` binary.
    pub binary: PathBuf,
    /// How many nodes found the cluster.
    pub node_count: usize,
    /// Where each node's log goes, as `n1.log` and so on.
    pub log_dir: PathBuf,
    /// The size of each disk. Images are held in memory, as far as they are written.
    pub disk_bytes: u64,
    /// The nodes' `--segment-size`.
    pub segment_bytes: u64,
    /// Whether the nodes' clocks can be set, which slows every look at them.
    pub clocks: bool,
}

impl LabOptions {
    /// Small disks, and segments so small that the log is purged all the time.
    pub fn new(binary: &Path, node_count: usize, log_dir: &Path) -> Self {
        Self {
            binary: binary.into(),
            node_count,
            log_dir: log_dir.into(),
            disk_bytes: 512 << 20,
            segment_bytes: 256 << 10,
            clocks: false,
        }
    }
}

/// A cluster and the machines that it runs on. Dropping it kills the nodes.
#[derive(Debug)]
pub struct Lab {
    nodes: Vec<Node>,
    network: Option<Network>,
    /// After `nodes`, so that they are dead before their files go.
    _scratch: Option<TempDir>,
}

impl Lab {
    /// Starts the nodes, and waits until they are a cluster.
    pub async fn start(options: &LabOptions, sandbox: Option<Sandbox>) -> Result<Self> {
        let count = options.node_count;
        ensure!((1..=MAX_NODES).contains(&count), "a lab has 1 to {MAX_NODES} nodes");
        let binary = fs::canonicalize(&options.binary)
            .with_context(|| format!("cannot find the binary {}", options.binary.display()))?;
        let log_dir = fs::canonicalize(&options.log_dir)?;
        let (root, scratch, network) = if let Some(sandbox) = &sandbox {
            sandbox.check_visible(&binary)?;
            sandbox.check_visible(&log_dir)?;
            (sandbox.furnish().await?, None, Some(Network::build(sandbox, count).await?))
        } else {
            let scratch = TempDir::with_prefix("forebay-jepsen-")?;
            (scratch.path().to_owned(), Some(scratch), None)
        };

        let place = if sandbox.is_some() { Addresses::in_sandbox } else { Addresses::on_loopback };
        let peers: Vec<_> = (0..count).map(|index| place(index).front.to_string()).collect();
        let flags = [
            format!("--peers={}", peers.join(",")),
            format!("--segment-size={}", options.segment_bytes),
        ];
        let mut nodes = Vec::new();
        let lab_start = Instant::now();
        for index in 0..count {
            let home = root.join(node_name(index));
            let disk = match sandbox {
                Some(_) => Some(Disk::create(home.clone(), options.disk_bytes).await?),
                None => None,
            };
            let clock = options.clocks.then(|| Clock::new(home.with_extension("clock")));
            let log_path = log_dir.join(node_name(index)).with_extension("log");
            fs::write(&log_path, "")?;
            nodes.push(Node {
                index,
                addresses: place(index),
                binary: binary.clone(),
                flags: flags.to_vec(),
                data_dir: home.join("data"),
                log_path,
                disk,
                clock: clock.transpose()?,
                link: watch::Sender::default(),
                lab_start,
                running: None.into(),
            });
        }
        let lab = Self { nodes, network, _scratch: scratch };
        lab.start_nodes(&lab.everyone()).await?;
        lab.await_whole().await?;
        Ok(lab)
    }

    /// Every node. Elsewhere a node is named by its place in this list.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The place of every node.
    pub fn everyone(&self) -> Vec<usize> {
        (0..self.nodes.len()).collect()
    }

    /// The places of the nodes that are not among `these`.
    pub fn others(&self, these: &[usize]) -> Vec<usize> {
        (0..self.nodes.len()).filter(|node| !these.contains(node)).collect()
    }

    /// The address of every node.
    pub fn addresses(&self) -> Vec<String> {
        self.nodes.iter().map(Node::address).collect()
    }

    /// The links between the nodes, which can be cut only in a sandbox.
    pub fn network(&self) -> Result<&Network> {
        self.network.as_ref().context("the network can be cut only as root")
    }

    /// A client of all the nodes.
    pub async fn client(&self, options: ClientOptions) -> forebay_client::Result<Client> {
        Client::connect_with(self.addresses(), options).await
    }

    /// Starts these nodes, which are down.
    pub async fn start_nodes(&self, nodes: &[usize]) -> Result<()> {
        try_join_all(nodes.iter().map(|&node| self.nodes[node].start())).await.map(drop)
    }

    /// Cuts the power of these nodes: they lose all that they have not synced, and stay down.
    pub async fn cut_power(&self, nodes: &[usize]) -> Result<()> {
        let nodes = || nodes.iter().map(|&node| &self.nodes[node]);
        // Stopped first, a node cannot see its disk go, and react as no real one could.
        try_join_all(nodes().map(Node::pause)).await?;
        for mount in try_join_all(nodes().map(async |node| node.disk()?.own_mount().await)).await? {
            mount.shut_down()?;
        }
        let reboot = async |node: &Node| {
            node.note("power cut")?;
            let killed = node.kill().await;
            node.disk()?.remount().await.and(killed)
        };
        futures::future::join_all(nodes().map(reboot)).await.into_iter().collect()
    }

    /// The first status to arrive from a node that takes itself for the leader.
    pub async fn leader_status(&self) -> Option<(usize, ClusterStatus)> {
        let ask = async |node: &Node| {
            let status = node.status().await.filter(|status| status.leader == node.address())?;
            Some((node.index, status))
        };
        let mut answers: FuturesUnordered<_> = self.nodes.iter().map(ask).collect();
        while let Some(answer) = answers.next().await {
            if answer.is_some() {
                return answer;
            }
        }
        None
    }

    /// Waits for a leader.
    pub async fn await_leader(&self) -> Result<usize> {
        let found = poll(DEADLINE, async || self.leader_status().await).await;
        Ok(found.with_context(|| format!("no leader was elected in {DEADLINE:?}"))?.0)
    }

    /// Waits until the voters are exactly the lab's nodes, and each has applied what the leader
    /// had at the call. Returns the leader. Fails at once if a node ends.
    pub async fn await_whole(&self) -> Result<usize> {
        let mut progress = Wholeness::default();
        let found =
            poll(DEADLINE, async || match self.nodes.iter().find(|node| node.has_ended()) {
                Some(node) => node.kill().await.err().map(Err),
                None => progress.observe(self).await.map(Ok),
            });
        found.await.unwrap_or_else(|| Err(progress.into_error()))
    }
}

/// Follows a cluster on its way to having every node as a voter that has caught up.
#[derive(Debug, Default)]
pub(crate) struct Wholeness {
    goal_index: Option<u64>,
    pub last_status: Option<ClusterStatus>,
}

impl Wholeness {
    /// Looks once. Returns the leader if the cluster is whole.
    pub async fn observe(&mut self, lab: &Lab) -> Option<usize> {
        self.last_status = None;
        let (leader, status) = lab.leader_status().await?;
        let members = &self.last_status.insert(status).members;
        let applied = |member: &Member| Some(member.report.as_ref()?.applied_end_index);
        let goal_index = *self.goal_index.get_or_insert(members.iter().filter_map(applied).max()?);
        let is_ready = |it: &Member| it.role() != Role::Learner && applied(it) >= Some(goal_index);
        (members.len() == lab.nodes.len() && members.iter().all(is_ready)).then_some(leader)
    }

    pub fn into_error(self) -> anyhow::Error {
        let describe = |member: &Member| match &member.report {
            Some(it) => {
                format!("{} {:?} at {}", member.address, member.role(), it.applied_end_index)
            }
            None => format!("{} silent", member.address),
        };
        let seen = self.last_status.map_or("no leader".to_owned(), |status| {
            status.members.iter().map(describe).collect::<Vec<_>>().join(", ")
        });
        anyhow::anyhow!("the cluster is not whole after {DEADLINE:?} without faults: {seen}")
    }
}

/// Asks `probe` until it gives a value or the time is up.
pub async fn poll<T>(deadline: Duration, mut probe: impl AsyncFnMut() -> Option<T>) -> Option<T> {
    let (start, mut interval) = (Instant::now(), Duration::from_millis(1));
    loop {
        let found = probe().await;
        if found.is_some() || start.elapsed() >= deadline {
            return found;
        }
        sleep(interval).await;
        interval = (2 * interval).min(Duration::from_millis(100));
    }
}

/// Runs `program` so that it is killed when the thread that starts it ends, even by SIGKILL.
pub(crate) fn dying_with_parent(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "--"]).arg(program);
    command
}

pub(crate) fn node_name(index: usize) -> String {
    format!("n{}", index + 1)
}
