//! Running a command as a user would, with a deadline and its output captured.

use std::ffi::OsStr;
use std::fmt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::DEADLINE;

/// A failure message shows this much of the end of each output.
const BYTES_SHOWN: usize = 2000;

/// A command to run. [`Cluster::cli`](crate::Cluster::cli) makes one that knows its servers.
#[derive(Debug)]
#[must_use]
pub struct Cli {
    command: Command,
    description: String,
    stdin: Vec<u8>,
    deadline: Duration,
}

impl Cli {
    /// Any program, with none of the caller's own Forebay settings in its environment.
    pub fn new(
        program: impl AsRef<OsStr>,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Self {
        let mut command = Command::new(program);
        command.args(args).kill_on_drop(true);
        let description = format!("{:?}", command.as_std());
        for name in ["FOREBAY_SERVER", "FOREBAY_TOKEN", "FOREBAY_TLS_CA", "FOREBAY_TLS_DIR"] {
            command.env_remove(name);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self { command, description, stdin: Vec::new(), deadline: DEADLINE }
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Removes an environment variable.
    pub fn without_env(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    /// The whole input for [`run`](Self::run). The default is none.
    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.stdin = input.into();
        self
    }

    /// How long each wait for the command may take. The default is [`DEADLINE`].
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Runs it to its end, whatever its exit status.
    pub async fn run(mut self) -> Output {
        let input = std::mem::take(&mut self.stdin);
        let mut running = self.spawn();
        let mut stdin = running.stdin.take().expect("stdin is piped");
        // A command may end without reading all its input. Its exit status tells whether it should.
        tokio::spawn(async move { stdin.write_all(&input).await });
        running.wait().await
    }

    /// Runs it, and panics unless it succeeds.
    pub async fn succeeds(self) -> Output {
        let output = self.run().await;
        assert!(output.status.success(), "expected success from {output}");
        output
    }

    /// Runs it, and panics unless it exits with an error of its own: no signal, and no panic.
    pub async fn fails(self) -> Output {
        let output = self.run().await;
        let refused = !matches!(output.status.code(), None | Some(0 | 101));
        assert!(refused, "expected an error from {output}");
        output
    }

    /// Starts it in the background, with its stdin open.
    pub fn spawn(mut self) -> Running {
        assert!(self.stdin.is_empty(), "give a background command its input with `write`");
        let Self { description, deadline, .. } = self;
        let spawned = self.command.spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot run {description}: {error}"));
        let stdout = capture(child.stdout.take().expect("stdout is piped"));
        let stderr = capture(child.stderr.take().expect("stderr is piped"));
        Running { stdin: child.stdin.take(), child, stdout, stderr, description, deadline }
    }

    /// The command itself, with all three pipes set up, for a caller that works them by hand.
    pub fn into_command(self) -> Command {
        self.command
    }
}

/// Collects a pipe. The channel closes at the pipe's end.
fn capture(mut pipe: impl AsyncRead + Send + Unpin + 'static) -> watch::Receiver<Vec<u8>> {
    let (sender, receiver) = watch::channel(Vec::new());
    tokio::spawn(async move {
        let mut chunk = vec![0; 64 * 1024];
        while let Ok(count @ 1..) = pipe.read(&mut chunk).await {
            sender.send_modify(|all| all.extend_from_slice(&chunk[..count]));
        }
    });
    receiver
}

/// A command in the background. Dropping it kills the process.
#[derive(Debug)]
pub struct Running {
    child: Child,
    stdin: Option<ChildStdin>,
    stdout: watch::Receiver<Vec<u8>>,
    stderr: watch::Receiver<Vec<u8>>,
    description: String,
    deadline: Duration,
}

impl Running {
    /// Writes to its stdin.
    pub async fn write(&mut self, input: impl AsRef<[u8]>) {
        let stdin = self.stdin.as_mut().expect("stdin is open");
        match timeout(self.deadline, stdin.write_all(input.as_ref())).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => panic!("cannot write ({error}) to {self}"),
            Err(_) => panic!("gave up writing to {self}"),
        }
    }

    /// Ends its input.
    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.stdout.borrow()).into_owned()
    }

    /// What it has printed to stderr so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.stderr.borrow()).into_owned()
    }

    /// Whether it has yet to exit.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("the command is our child").is_none()
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        let pid = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let pid = pid.unwrap_or_else(|| panic!("too late to signal {self}"));
        kill_process(pid, signal).expect("the command is our child");
    }

    /// Kills it, and panics if it had ended before: then the kill would have tested nothing.
    pub async fn kill(self) -> Output {
        self.signal(Signal::KILL);
        let output = self.wait().await;
        assert_eq!(output.status.code(), None, "too late to kill {output}");
        output
    }

    /// Ends its input, and waits for it to exit.
    pub async fn wait(mut self) -> Output {
        self.close_stdin();
        let deadline = self.deadline;
        let exit = async {
            while self.stdout.changed().await.is_ok() {}
            while self.stderr.changed().await.is_ok() {}
            self.child.wait().await.expect("the command is our child")
        };
        let Ok(status) = timeout(deadline, exit).await else {
            panic!("gave up after {deadline:?} on {self}");
        };
        let (stdout, stderr) = (self.stdout.borrow().clone(), self.stderr());
        Output { status, stdout, stderr, description: self.description }
    }
}

impl fmt::Display for Running {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.description)?;
        show_outputs(formatter, &self.stdout.borrow(), &self.stderr.borrow())
    }
}

/// How a command ended. `Display` gives all of it, for failure messages.
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
    description: String,
}

impl Output {
    /// Its stdout, which must be UTF-8.
    pub fn text(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self}"))
    }

    /// Its stdout, which must be one JSON value.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self}"))
    }

    /// Its stdout, which must have a JSON value on each line.
    pub fn json_lines(&self) -> Vec<Value> {
        let parse = |line: &str| line.parse().unwrap_or_else(|error| panic!("{error} in {line}"));
        self.text().lines().map(parse).collect()
    }
}

impl fmt::Display for Output {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}, which ended with {}", self.description, self.status)?;
        show_outputs(formatter, &self.stdout, self.stderr.as_bytes())
    }
}

fn show_outputs(formatter: &mut fmt::Formatter<'_>, stdout: &[u8], stderr: &[u8]) -> fmt::Result {
    [("stdout", stdout), ("stderr", stderr)].into_iter().try_for_each(|(name, bytes)| {
        let tail = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(BYTES_SHOWN)..]);
        write!(formatter, "\n--- {name}, {} bytes ---\n{tail}", bytes.len())
    })
}

/// Panics unless `text` has each of the `phrases`.
#[track_caller]
pub fn assert_has(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}
