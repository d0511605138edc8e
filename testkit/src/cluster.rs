//! A set of nodes that is started together and cleaned up together.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::thread;

use forebay_client::{Client, ClusterStatus, Role};
use tempfile::TempDir;

use crate::turn::Turn;
use crate::{Address, Cli, Node, eventually, secure, until};

const LOG_LINES_SHOWN: usize = 60;

/// Describes a [`Cluster`] to start.
#[derive(Debug)]
#[must_use]
pub struct ClusterBuilder {
    binary: PathBuf,
    node_count: usize,
    flags: Vec<String>,
    alone: bool,
    quiet: bool,
    env: Vec<(String, String)>,
    secure: bool,
}

impl ClusterBuilder {
    /// Adds flags to every node's `forebay serve`.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// Sets a variable in every node's environment.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Gives every node a `--tls-dir`, so that the cluster speaks TLS and asks for tokens.
    pub fn secure(mut self) -> Self {
        self.secure = true;
        self
    }

    /// For heavy work: no other test's cluster runs beside this one.
    ///
    /// Tests start in the order of their names, and all behind this one wait while those before it
    /// end. So it costs least when its name does not follow that of a long test.
    pub fn alone(mut self) -> Self {
        self.alone = true;
        self
    }

    /// For use outside a test harness: prints the nodes' logs only on a panic.
    pub fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// Waits for its turn, starts the nodes, and returns once all of them vote and serve.
    pub async fn start(self) -> Cluster {
        let turn = Turn::take(self.alone).await;
        let directory = TempDir::with_prefix("forebay-").expect("a temporary directory");
        let addresses: Vec<_> = (0..self.node_count).map(|_| Address::reserve()).collect();
        let peers = addresses.iter().map(Address::as_str).collect::<Vec<_>>().join(",");
        let flags: &[&str] = if self.node_count > 1 { &["--peers", &peers] } else { &[] };
        let mut cluster = Cluster { nodes: Vec::new(), options: self, directory, _turn: turn };
        for address in addresses {
            cluster.push_node(address, flags).spawn();
        }
        cluster.settle().await;
        cluster
    }
}

/// Real nodes on loopback. Dropping it kills them and deletes their files.
///
/// The drop also prints the end of each node's log, which the test harness shows only if the test
/// fails, and it fails the test if a node has panicked or ended by itself.
pub struct Cluster {
    // The order is that of dropping: processes, then their files, then the turn.
    nodes: Vec<Node>,
    options: ClusterBuilder,
    directory: TempDir,
    _turn: Turn,
}

impl Cluster {
    /// Starts `node_count` nodes of the `forebay` at `binary`, with the default flags.
    pub async fn start(binary: impl AsRef<Path>, node_count: usize) -> Self {
        Self::builder(binary, node_count).start().await
    }

    /// Like [`start`](Self::start), with options.
    pub fn builder(binary: impl AsRef<Path>, node_count: usize) -> ClusterBuilder {
        let binary = binary.as_ref().into();
        ClusterBuilder {
            binary,
            node_count,
            flags: Vec::new(),
            alone: false,
            quiet: false,
            env: Vec::new(),
            secure: false,
        }
    }

    /// Every node, running or not, in the order of creation.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// One of [`nodes`](Self::nodes).
    pub fn node(&self, index: usize) -> &Node {
        &self.nodes[index]
    }

    /// Every node's `host:port`.
    pub fn addresses(&self) -> Vec<&str> {
        self.nodes.iter().map(Node::address).collect()
    }

    /// A path for a file of the caller's, which is deleted with the cluster.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Starts an empty node with `--join`, and returns its index. It is no member until it is added.
    pub async fn start_spare(&mut self) -> usize {
        self.push_node(Address::reserve(), &["--join"]).start().await;
        self.nodes.len() - 1
    }

    /// Starts a spare, makes it a member, and returns its index once it votes.
    pub async fn add_node(&mut self) -> usize {
        let client = self.client().await;
        let index = self.start_spare().await;
        client.add_member(self.node(index).address()).await.expect("the node is added");
        self.settle().await;
        index
    }

    fn push_node(&mut self, address: Address, flags: &[&str]) -> &Node {
        let index = self.nodes.len();
        let own_flags = flags.iter().map(|&flag| flag.to_owned());
        let flags = own_flags.chain(self.options.flags.iter().cloned()).collect();
        let data_dir = self.path(&format!("node-{index}"));
        let issue =
            || secure::issue(&self.options.binary, &self.path("certs"), &format!("node-{index}"));
        let tls_dir = self.options.secure.then(issue);
        let ClusterBuilder { binary, env, .. } = &self.options;
        self.nodes.push(Node::new(binary, data_dir, address, flags, env.clone(), tls_dir));
        &self.nodes[index]
    }

    /// A client that knows every node.
    pub async fn client(&self) -> Client {
        Client::connect_with(self.addresses(), self.node(0).client_options())
            .await
            .unwrap_or_else(|error| panic!("cannot connect to the cluster: {error}"))
    }

    /// A `forebay` command that knows every node, through `FOREBAY_SERVER`.
    pub fn cli(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cli {
        self.node(0).as_admin(self.bare_cli(args))
    }

    pub(crate) fn bare_cli(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cli {
        Cli::new(&self.options.binary, args).env("FOREBAY_SERVER", self.addresses().join(","))
    }

    /// Waits for a node that is up and says that it leads.
    pub async fn leader(&self) -> &Node {
        eventually("a leader", async || Some(self.find_leader().await?.0)).await
    }

    /// Waits for a leader, and returns the other nodes that are up.
    pub async fn followers(&self) -> Vec<&Node> {
        let leader = self.leader().await;
        self.nodes_up().filter(|node| node.address() != leader.address()).collect()
    }

    /// Waits for a leader, and returns the cluster as it reports it.
    pub async fn status(&self) -> ClusterStatus {
        eventually("a leader", async || Some(self.find_leader().await?.1)).await
    }

    /// Waits until every node that is up serves, is the only member at its address, votes, and has
    /// applied all that the leader had when it was first seen.
    pub async fn settle(&self) -> ClusterStatus {
        for node in self.nodes_up() {
            node.wait_ready().await;
        }
        let mut goal = None;
        eventually("every node to vote and catch up", async || {
            let (leader, status) = self.find_leader().await?;
            let goal = *goal.get_or_insert(voter_applied_end(&status, leader)?);
            let settled =
                self.nodes_up().all(|node| voter_applied_end(&status, node) >= Some(goal));
            settled.then_some(status)
        })
        .await
    }

    /// The end of the longest Raft log among the nodes that are up.
    pub async fn log_end_index(&self) -> u64 {
        let reports = self.status().await.members.into_iter().filter_map(|member| member.report);
        reports.map(|report| report.log_end_index).max().expect("the leader has a report")
    }

    /// Waits until every node that is up has dropped the entry at `index` from its Raft log.
    pub async fn await_purge(&self, index: u64) {
        until("a purge", async || {
            let reports = self.status().await.members.into_iter().filter_map(|it| it.report);
            reports.filter(|it| it.log_start_index > index).count() == self.nodes_up().count()
        })
        .await;
    }

    async fn find_leader(&self) -> Option<(&Node, ClusterStatus)> {
        for node in self.nodes_up() {
            node.assert_alive();
            if let Some(status) = node.status().await
                && status.leader == node.address()
            {
                return Some((node, status));
            }
        }
        None
    }

    fn nodes_up(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_up())
    }

    /// Prints the end of each node's log to stderr.
    fn print_logs(&self) {
        for (index, node) in self.nodes.iter().enumerate() {
            let log = node.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("--- node {index} at {}, end of its log ---\n{tail}", node.address());
        }
    }
}

fn voter_applied_end(status: &ClusterStatus, node: &Node) -> Option<u64> {
    let mut there = status.members.iter().filter(|member| member.address == node.address());
    let member = there.next().filter(|member| member.role() != Role::Learner)?;
    there.next().is_none().then_some(member.report.as_ref()?.applied_end_index)
}

fn fault_of(node: &Node) -> Option<String> {
    let log = node.log();
    let fault = match log.find("panicked at") {
        Some(at) => log[at..].lines().take(3).collect::<Vec<_>>().join("\n"),
        None => format!("ended by itself, with {}", node.exit_status()?),
    };
    Some(format!("{} {fault}", node.address()))
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let fault = self.nodes.iter().find_map(fault_of);
        if !self.options.quiet || thread::panicking() || fault.is_some() {
            self.print_logs();
        }
        match fault {
            Some(fault) if thread::panicking() => eprintln!("{fault}"),
            Some(fault) => panic!("{fault}"),
            None => {}
        }
    }
}
