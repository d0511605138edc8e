//! The processes, addresses and files of another system's cluster.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use forebay_testkit::{Address, DEADLINE};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::time::sleep;

pub struct Peer {
    // The order is that of dropping: processes, then their files.
    nodes: Vec<Process>,
    directory: TempDir,
    /// Where each node listens for clients.
    pub(super) public: [Address; 3],
    /// Where each node listens for the others.
    pub(super) internal: [Address; 3],
    /// The driver's program and its first arguments.
    pub(super) driver: (PathBuf, Vec<OsString>),
}

struct Process(Child);

impl Process {
    fn kill(&mut self) {
        // Both fail only if the child is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Peer {
    pub(super) fn new(driver: PathBuf, arguments: Vec<OsString>) -> Result<Self> {
        Ok(Self {
            nodes: Vec::new(),
            directory: TempDir::with_prefix("peer-")?,
            public: std::array::from_fn(|_| Address::reserve()),
            internal: std::array::from_fn(|_| Address::reserve()),
            driver: (driver, arguments),
        })
    }

    /// Starts the next node.
    pub(super) fn spawn(&mut self, command: &mut Command) -> Result<()> {
        let log = File::create(self.log_path(self.nodes.len()))?;
        command.current_dir(self.directory()).stdin(Stdio::null());
        let child = command.stdout(log.try_clone()?).stderr(log).spawn();
        self.nodes.push(Process(child.with_context(|| format!("cannot run {command:?}"))?));
        Ok(())
    }

    pub(super) async fn wait_until_listening(&mut self) -> Result<()> {
        let start = Instant::now();
        for (index, address) in self.public.iter().enumerate() {
            while TcpStream::connect(address.as_str()).await.is_err() {
                if self.nodes[index].0.try_wait()?.is_some() || start.elapsed() > DEADLINE {
                    let log = fs::read_to_string(self.log_path(index))?;
                    bail!("the node at {address} did not start. Its log:\n{log}");
                }
                sleep(Duration::from_millis(50)).await;
            }
        }
        Ok(())
    }

    pub(super) fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub(super) fn addresses(&self) -> Vec<&str> {
        self.public.iter().map(Address::as_str).collect()
    }

    pub(super) fn pids(&self) -> Vec<u32> {
        self.nodes.iter().map(|node| node.0.id()).collect()
    }

    pub(super) fn kill(&mut self, index: usize) {
        self.nodes[index].kill();
    }

    fn log_path(&self, index: usize) -> PathBuf {
        self.directory().join(format!("node-{index}.log"))
    }
}
