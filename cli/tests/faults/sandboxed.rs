//! Runs the body of a test in a process and a sandbox of its own.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs, io, thread};

use forebay_jepsen::lab::Sandbox;
use tokio::runtime::Runtime;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

/// It only turns a hang into a failure.
const DEADLINE: Duration = Duration::from_secs(400);
const FINISHED: &str = "finished";

/// Runs `test`, which gets an empty directory that is kept if it fails.
pub fn sandboxed(test: impl AsyncFnOnce(Sandbox, &Path)) {
    sandboxed_with(&[], test);
}

/// [`sandboxed`], with variables that the nodes inherit.
pub fn sandboxed_with(variables: &[(&str, &str)], test: impl AsyncFnOnce(Sandbox, &Path)) {
    run_in_sandbox(variables, 1, test);
}

/// [`sandboxed`], with no other lab running, for a test that must see no election.
pub fn sandboxed_alone(test: impl AsyncFnOnce(Sandbox, &Path)) {
    run_in_sandbox(&[], cores(), test);
}

fn run_in_sandbox(
    variables: &[(&str, &str)],
    turns: usize,
    test: impl AsyncFnOnce(Sandbox, &Path),
) {
    if let Some(sandbox) = Sandbox::claim().unwrap() {
        let dir = test_dir();
        block_on(test(sandbox, &dir));
        fs::write(dir.join(FINISHED), "").unwrap();
    } else if let Some(mut again) = this_test_in_a_sandbox() {
        let (_turn, dir) = (take_turns(turns), empty_test_dir());
        let output = again.envs(variables.iter().copied()).output().unwrap();
        print!("{}", String::from_utf8_lossy(&[output.stderr, output.stdout].concat()));
        // The file shows that the name matched a test: running none is a success too.
        let passed = output.status.success() && dir.join(FINISHED).exists();
        assert!(passed, "failed in its sandbox; the nodes' logs are in {}", dir.display());
        fs::remove_dir_all(dir).unwrap();
    }
}

/// The command that runs the calling test again, unless this machine allows no sandbox.
pub fn this_test_in_a_sandbox() -> Option<Command> {
    Sandbox::probe().map_err(|cause| not_run(&format!("it needs root, and {cause:#}"))).ok()?;
    let mut again = Sandbox::command(env::current_exe().unwrap()).unwrap();
    again.args(["--exact", &test_name(), "--nocapture"]);
    Some(again)
}

/// Says that the calling test cannot run here, past the capture of its output. In CI that fails it.
pub fn not_run(cause: &str) {
    let message = format!("NOT RUN: {}: {cause}\n", test_name());
    assert!(env::var("CI").as_deref() != Ok("true"), "CI must run every test. {message}");
    io::stderr().write_all(message.as_bytes()).unwrap();
}

pub fn block_on(test: impl Future<Output = ()>) {
    let limited = async { timeout(DEADLINE, test).await.expect("the test hangs") };
    Runtime::new().unwrap().block_on(limited);
}

/// One lab to a core, so that they do not starve each other into elections.
pub fn take_turn() -> SemaphorePermit<'static> {
    take_turns(1)
}

fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

fn take_turns(count: usize) -> SemaphorePermit<'static> {
    static TURNS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(cores()));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(TURNS.acquire_many(count as u32)).unwrap()
}

pub fn empty_test_dir() -> PathBuf {
    let dir = test_dir();
    if dir.exists() {
        fs::remove_dir_all(&dir).unwrap();
    }
    fs::create_dir_all(&dir).unwrap();
    dir
}

pub fn test_dir() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("faults").join(test_name().replace("::", "-"))
}

fn test_name() -> String {
    thread::current().name().expect("a test's thread has its name").to_owned()
}
