//! The two operations that would take a machine down if aimed at the wrong file system, and the
//! check that stands before them.
//!
//! A path proves nothing: if a mount fails or is undone, the same path leads to the file system
//! beneath. So the mount point is opened once, that descriptor is traced to the lab's own image, and
//! the operation goes through that same descriptor. The field is private to this file, so there is
//! no way to an [`OwnMount`] around the check.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rustix::fs::{major, minor};
use rustix::ioctl::{Opcode, Setter, ioctl, opcode};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use crate::lab::tool;

const LOOP_MAJOR: u32 = 7;
const EXT4_IOC_SHUTDOWN: Opcode = opcode::read::<u32>(b'X', 125);
/// Neither data nor the journal is flushed.
const EXT4_GOING_FLAGS_NOLOGFLUSH: u32 = 2;

/// An open directory of a file system that lives in one of the lab's images.
#[derive(Debug)]
pub(in crate::lab) struct OwnMount(File);

impl OwnMount {
    /// Opens `mount_point`, and fails unless it is on a loop device that `image` backs.
    pub(super) async fn open(mount_point: &Path, image: &File) -> Result<Self> {
        let directory = File::open(mount_point)?;
        check_backed_by(&directory, image).await.with_context(|| {
            format!("{} is not this disk's own file system", mount_point.display())
        })?;
        Ok(Self(directory))
    }

    /// Cuts the file system off from its device: what is not synced is lost, and I/O fails.
    #[allow(unsafe_code)]
    pub(in crate::lab) fn shut_down(self) -> Result<()> {
        // SAFETY: this request reads one u32 through its pointer, and touches no other memory.
        unsafe {
            ioctl(&self.0, Setter::<EXT4_IOC_SHUTDOWN, u32>::new(EXT4_GOING_FLAGS_NOLOGFLUSH))
        }
        .context("cannot shut the file system down")
    }

    /// Blocks every write until the child's input closes.
    ///
    /// A process that waits on a frozen file system cannot even be killed. So the thaw is left to
    /// a child, which outlives a harness that is killed or interrupted.
    pub(super) async fn freeze(self) -> Result<Child> {
        let script = "trap '' PIPE; fsfreeze -f . && { echo; read -r _; fsfreeze -u .; }";
        let mut keeper = Command::new("sh")
            .args(["-c", script])
            .current_dir(format!("/proc/self/fd/{}", self.0.as_raw_fd()))
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot run fsfreeze")?;
        let mut frozen = keeper.stdout.take().context("no pipe from fsfreeze")?;
        frozen.read_u8().await.context("fsfreeze failed")?;
        Ok(keeper)
    }
}

/// The open directory keeps its loop device bound, and the open image keeps its inode number, so
/// the answer stays true. Files are compared by identity: a path means nothing across namespaces.
async fn check_backed_by(directory: &File, image: &File) -> Result<()> {
    let device = directory.metadata()?.dev();
    ensure!(major(device) == LOOP_MAJOR, "it is on device {}, no loop device", numbers(device));

    let in_sysfs = fs::read_link(format!("/sys/dev/block/{}", numbers(device)))?;
    let name = in_sysfs.file_name().context("its device has no name")?;
    let mut losetup = Command::new("losetup");
    losetup.args(["--list", "--noheadings", "--output", "MAJ:MIN,BACK-MAJ:MIN,BACK-INO"]);
    let found = tool::run(losetup.arg(Path::new("/dev").join(name))).await?;

    let image = image.metadata()?;
    let expected = [numbers(device), numbers(image.dev()), image.ino().to_string()];
    let found: Vec<&str> = found.split_whitespace().collect();
    ensure!(found == expected, "another file backs its loop device: {found:?}, not {expected:?}");
    Ok(())
}

fn numbers(device: u64) -> String {
    format!("{}:{}", major(device), minor(device))
}
