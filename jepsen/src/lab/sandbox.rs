//! Network and mount namespaces that hold one lab, its clients included.
//!
//! A program gets in by running itself again through [`Sandbox::command`]. Every link, rule, mount
//! and disk image that the lab then makes belongs to those namespaces, so the kernel removes them
//! with the last process, however that ends.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::tool;

/// Names the namespaces that the process was started from.
const OUTSIDE: &str = "FOREBAY_JEPSEN_OUTSIDE";
/// Inside, an empty tmpfs covers each of these.
const COVERED: [&str; 2] = ["/run", "/dev/shm"];

/// Proof that this process has namespaces of its own.
#[derive(Debug)]
pub struct Sandbox {
    _checked: (),
}

impl Sandbox {
    /// Whether a sandbox can be made here. The error says why not.
    pub fn probe() -> Result<()> {
        ensure!(rustix::process::geteuid().is_root(), "this user is not root");
        ensure!(Path::new("/dev/loop-control").exists(), "this machine has no loop devices");
        let output = Self::command("true")?.output().context("cannot run setpriv")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "cannot make namespaces: {}", complaint.trim());
        Ok(())
    }

    /// Runs `program` in a new sandbox. It is killed when the thread that starts it ends.
    pub fn command(program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = super::dying_with_parent("unshare");
        command.args(["--net", "--mount", "--propagation", "private", "--"]).arg(program);
        command.env(OUTSIDE, namespaces("self")?.join(" "));
        Ok(command)
    }

    /// The sandbox that this process was started in, if any. There is one to a process.
    pub fn claim() -> Result<Option<Self>> {
        static CLAIMED: AtomicBool = AtomicBool::new(false);
        let Ok(outside) = env::var(OUTSIDE) else { return Ok(None) };
        // The variable alone proves nothing: it may have been inherited, or set by hand.
        let parent = namespaces(&std::os::unix::process::parent_id().to_string())?;
        let is_shared = |own: &String| outside.contains(own) || parent.contains(own);
        ensure!(
            !namespaces("self")?.iter().any(is_shared),
            "{OUTSIDE} is set, but this process has no namespaces of its own; unset it"
        );
        ensure!(!CLAIMED.swap(true, Ordering::Relaxed), "a sandbox holds one lab");
        Ok(Some(Self { _checked: () }))
    }

    /// Refuses a path that cannot be seen from inside.
    pub(super) fn check_visible(&self, path: &Path) -> Result<()> {
        let covered = COVERED.iter().find(|covered| path.starts_with(covered));
        ensure!(covered.is_none(), "{} is hidden from the lab; use another place", path.display());
        Ok(())
    }

    /// Mounts the private file systems, and returns a directory for the lab's files.
    pub(super) async fn furnish(&self) -> Result<PathBuf> {
        for path in COVERED {
            let mut mount = tokio::process::Command::new("mount");
            tool::run(mount.args(["--no-mtab", "--types", "tmpfs", "lab", path])).await?;
        }
        // Loop devices are the machine's, and `mount` may match their files by name.
        let root = Path::new(COVERED[0]).join(format!("lab-{}", std::process::id()));
        fs::create_dir(&root)?;
        Ok(root)
    }
}

fn namespaces(process: &str) -> Result<[String; 2]> {
    let id = |kind| {
        let path = format!("/proc/{process}/ns/{kind}");
        let link = fs::read_link(&path).with_context(|| format!("cannot read {path}"))?;
        anyhow::Ok(link.to_string_lossy().into_owned())
    };
    Ok([id("net")?, id("mnt")?])
}
