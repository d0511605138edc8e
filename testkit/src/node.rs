//! One `forebay serve` process, with the address, directory and log that outlast its restarts.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use forebay_client::proto::v1::GetStatusRequest;
use forebay_client::proto::v1::cluster_client::ClusterClient;
use forebay_client::{Client, ClusterStatus};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tokio::time::timeout;

use crate::{Address, Cli, eventually, until};

/// How long one probe may take: a node may be paused, or waiting for a peer that is.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// A member of a [`Cluster`](crate::Cluster), running or not. Dropping it kills the process.
#[derive(Debug)]
pub struct Node {
    binary: PathBuf,
    address: Address,
    data_dir: PathBuf,
    log_path: PathBuf,
    flags: Vec<String>,
    env: Vec<(String, String)>,
    pub(crate) tls_dir: Option<PathBuf>,
    process: Mutex<Option<Process>>,
}

#[derive(Debug)]
struct Process {
    child: Child,
    paused: bool,
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the child is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Node {
    pub(crate) fn new(
        binary: &Path,
        data_dir: PathBuf,
        address: Address,
        flags: Vec<String>,
        env: Vec<(String, String)>,
        tls_dir: Option<PathBuf>,
    ) -> Self {
        let log_path = data_dir.with_extension("log");
        Self {
            binary: binary.into(),
            address,
            data_dir,
            log_path,
            flags,
            env,
            tls_dir,
            process: Mutex::default(),
        }
    }

    /// Where it listens, as `host:port`.
    pub fn address(&self) -> &str {
        self.address.as_str()
    }

    /// Where it listens, as a URL.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls_dir.is_some() { "https" } else { "http" }, self.address)
    }

    /// Its `--data-dir`.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// All that it has logged, in every run so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log_path).unwrap_or_default()).into_owned()
    }

    /// Whether it has been started, and not been killed, stopped or paused since.
    pub fn is_up(&self) -> bool {
        self.process().as_ref().is_some_and(|process| !process.paused)
    }

    /// Runs its usual command, and waits until it answers. It may have no leader yet.
    pub async fn start(&self) {
        self.spawn();
        self.wait_for_http(|_| true, "/healthz").await;
    }

    pub(crate) fn spawn(&self) {
        let mut process = self.process();
        assert!(process.is_none(), "{} is running already", self.address);
        let log = File::options().create(true).append(true).open(&self.log_path).expect("a log");
        let mut command = Command::new(&self.binary);
        // Each flag of `serve` is a variable too, and the caller's are not meant for this node.
        let inherited = std::env::vars_os().map(|(name, _)| name);
        for name in inherited.filter(|name| name.as_encoded_bytes().starts_with(b"FOREBAY_")) {
            command.env_remove(name);
        }
        let child = command
            .args(["serve", "--listen", self.address(), "--data-dir"])
            .arg(&self.data_dir)
            .args(&self.flags)
            .args(self.tls_dir.iter().flat_map(|dir| [Path::new("--tls-dir"), dir]))
            .env("NO_COLOR", "1")
            .envs(self.env.iter().cloned())
            .stdin(Stdio::null())
            .stdout(log.try_clone().expect("a second handle to the log"))
            .stderr(log)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {}: {error}", self.binary.display()));
        *process = Some(Process { child, paused: false });
    }

    /// Waits until `/readyz` says that it can serve.
    pub async fn wait_ready(&self) {
        self.wait_for_http(|code| code == 200, "/readyz").await;
    }

    async fn wait_for_http(&self, accept: impl Fn(u16) -> bool, path: &str) {
        until(&format!("{path} on {}", self.address), async || {
            self.assert_alive();
            self.http_status(path).await.is_some_and(&accept)
        })
        .await;
    }

    /// Sends SIGKILL, and returns once the process is gone.
    pub fn kill(&self) {
        self.assert_alive();
        *self.process() = None;
    }

    /// Sends SIGTERM, and waits for a successful exit.
    pub async fn stop(&self) {
        self.signal(Signal::TERM);
        let what = format!("{} to stop", self.address);
        let status = eventually(&what, async || self.exit_status()).await;
        *self.process() = None;
        assert!(status.success(), "{} stopped with {status}", self.address);
    }

    /// Kills it and starts it again.
    pub async fn restart(&self) {
        self.kill();
        self.start().await;
    }

    /// Freezes the process, which to its peers is a partition. Returns once it is frozen.
    pub fn pause(&self) {
        self.signal(Signal::STOP);
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(self.pid()), options).expect("the node is our child");
        self.with_process(|process| process.paused = true);
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self) {
        self.signal(Signal::CONT);
        self.with_process(|process| process.paused = false);
    }

    /// Kills it if it is running, and deletes its data directory.
    pub fn wipe(&self) {
        if self.process().is_some() {
            self.kill();
        }
        fs::remove_dir_all(&self.data_dir).expect("a data directory to delete");
    }

    /// A client that talks to this node alone, also for writes.
    pub async fn client(&self) -> Client {
        Client::connect_with([self.address()], self.client_options().follow_leader(false))
            .await
            .unwrap_or_else(|error| panic!("cannot connect to {}: {error}", self.address))
    }

    /// A `forebay` command whose only server is this node.
    pub fn cli(&self, args: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>) -> Cli {
        self.as_admin(Cli::new(&self.binary, args).env("FOREBAY_SERVER", self.address()))
    }

    /// The cluster as this node reports it, or `None` if it does not. Nothing is retried.
    pub async fn status(&self) -> Option<ClusterStatus> {
        let ask = async {
            let mut cluster = ClusterClient::new(self.channel());
            Some(cluster.get_status(GetStatusRequest {}).await.ok()?.into_inner())
        };
        timeout(PROBE_TIMEOUT, ask).await.ok()?
    }

    /// The status code of an HTTP GET, or `None` if there is no answer.
    pub async fn http_status(&self, path: &str) -> Option<u16> {
        let get = async {
            let response = self.http().get(self.url() + path).send().await;
            Some(response.ok()?.status().as_u16())
        };
        timeout(PROBE_TIMEOUT, get).await.ok()?
    }

    /// The most memory that it has had resident since it last started.
    pub fn peak_rss_bytes(&self) -> u64 {
        let path = format!("/proc/{}/status", self.pid().as_raw_nonzero());
        let status = fs::read_to_string(path).expect("a live process has a status");
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kib = line.and_then(|line| line.trim_end_matches("kB").trim().parse::<u64>().ok());
        kib.expect("a live process has VmHWM") * 1024
    }

    /// How the process ended, if it did so without being asked to.
    pub(crate) fn exit_status(&self) -> Option<ExitStatus> {
        self.process().as_mut()?.child.try_wait().expect("the node is our child")
    }

    pub(crate) fn assert_alive(&self) {
        assert!(self.process().is_some(), "{} is not running", self.address);
        if let Some(status) = self.exit_status() {
            panic!("{} ended by itself, with {status}", self.address);
        }
    }

    fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).expect("the node is our child");
    }

    /// Its process id. The child has not been reaped, so the id cannot have passed to another.
    pub fn pid(&self) -> Pid {
        self.assert_alive();
        self.with_process(|process| Pid::from_child(&process.child))
    }

    fn with_process<T>(&self, action: impl FnOnce(&mut Process) -> T) -> T {
        action(self.process().as_mut().expect("the node is running"))
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
