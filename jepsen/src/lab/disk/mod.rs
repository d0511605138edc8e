//! A node's disk: an ext4 image that can lose power, fail, stall and fill.

mod own_mount;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::{FallocateFlags, fallocate, fstatvfs, statvfs};
use rustix::io::Errno;
use tokio::process::{Child, Command};

pub(super) use self::own_mount::OwnMount;
use super::{poll, tool};

/// Nothing reaches the image unless the node syncs it.
const MOUNT_OPTIONS: &str = "loop,noatime,commit=300,noauto_da_alloc";
const UNMOUNT_DEADLINE: Duration = Duration::from_secs(10);

/// A sparse image and the place where it is mounted.
#[derive(Debug)]
pub struct Disk {
    image: File,
    image_path: PathBuf,
    mount_point: PathBuf,
}

/// A disk on which no write completes. Dropping this ends the stall too.
#[derive(Debug)]
pub struct Stall(Child);

impl Stall {
    /// Returns once writes go on.
    pub async fn end(mut self) -> Result<()> {
        ensure!(self.0.wait().await?.success(), "cannot thaw the file system");
        Ok(())
    }
}

impl Disk {
    pub(super) async fn create(mount_point: PathBuf, bytes: u64) -> Result<Self> {
        // The image has a file system to itself, so that it can be starved without harm to another.
        let backing = mount_point.with_extension("backing");
        fs::create_dir(&backing)?;
        let mut mount = Command::new("mount");
        mount.args(["--no-mtab", "--types", "tmpfs", "--options", &format!("size={bytes}"), "lab"]);
        tool::run(mount.arg(&backing)).await?;
        let image_path = backing.join("image");
        let image = File::create_new(&image_path)?;
        image.set_len(bytes)?;
        // With no blocks reserved for root, full means the same for every user.
        let mut mkfs = Command::new("mkfs.ext4");
        mkfs.args(["-q", "-b", "4096", "-m", "0", "-E", "lazy_itable_init=0"]);
        tool::run(mkfs.arg(&image_path)).await?;
        fs::create_dir(&mount_point)?;
        let disk = Self { image, image_path, mount_point };
        disk.mount().await?;
        Ok(disk)
    }

    /// Where it is mounted.
    pub fn path(&self) -> &Path {
        &self.mount_point
    }

    pub(super) async fn own_mount(&self) -> Result<OwnMount> {
        OwnMount::open(&self.mount_point, &self.image).await
    }

    /// Makes every write and sync fail, and loses what is not synced, until [`Self::remount`].
    pub async fn fail(&self) -> Result<()> {
        self.own_mount().await?.shut_down()
    }

    /// Leaves the image no room to grow, as with a thin volume whose pool is full. Writes still reach
    /// the page cache, and a sync fails if it needs a block that was never written.
    pub fn fail_syncs(&self) -> Result<()> {
        let space = fstatvfs(&self.image)?;
        let hog = File::create_new(self.hog_path())?;
        fallocate(&hog, FallocateFlags::empty(), 0, space.f_bavail * space.f_frsize)
            .context("cannot take the image's room")
    }

    /// Undoes [`Self::fail_syncs`]. The file system needs a [`Self::remount`] too.
    pub fn allow_syncs(&self) -> Result<()> {
        Ok(fs::remove_file(self.hog_path())?)
    }

    fn hog_path(&self) -> PathBuf {
        self.image_path.with_file_name("hog")
    }

    /// Makes every write wait.
    pub async fn stall(&self) -> Result<Stall> {
        self.own_mount().await?.freeze().await.map(Stall)
    }

    /// Drops the page cache and replays the journal, as a reboot does. The node must be down.
    pub async fn remount(&self) -> Result<()> {
        self.unmount().await?;
        self.mount().await
    }

    /// Leaves the mount point an ordinary directory.
    pub async fn unmount(&self) -> Result<()> {
        // A child that was just forked holds our descriptors for a moment.
        let unmount = async || {
            tool::run(Command::new("umount").arg("--no-mtab").arg(&self.mount_point)).await.ok()
        };
        let unmounted = poll(UNMOUNT_DEADLINE, unmount).await;
        unmounted.map(drop).with_context(|| format!("cannot unmount {}", self.path().display()))
    }

    async fn mount(&self) -> Result<()> {
        let mut mount = Command::new("mount");
        mount.args(["--no-mtab", "--types", "ext4", "--options", MOUNT_OPTIONS]);
        tool::run(mount.arg(&self.image_path).arg(&self.mount_point)).await.map(drop)
    }

    /// Takes all but `spare_bytes` of the free space, as another program might.
    pub async fn fill(&self, spare_bytes: u64) -> Result<()> {
        let _checked = self.own_mount().await?;
        let filler = File::options().create(true).append(true).open(self.filler_path())?;
        let space = statvfs(&self.mount_point)?;
        let wanted = (space.f_bavail * space.f_frsize).saturating_sub(spare_bytes);
        match fallocate(&filler, FallocateFlags::empty(), filler.metadata()?.len(), wanted.max(1)) {
            // The node wrote meanwhile. The filler keeps what there was.
            Ok(()) | Err(Errno::NOSPC) => Ok(()),
            Err(errno) => Err(errno).context("cannot fill the disk"),
        }
    }

    /// Undoes [`Self::fill`].
    pub fn free(&self) -> Result<()> {
        fs::remove_file(self.filler_path())?;
        // ext4 hands out freed blocks only once the change is in its journal.
        Ok(File::open(&self.mount_point)?.sync_all()?)
    }

    fn filler_path(&self) -> PathBuf {
        self.mount_point.join("filler")
    }
}
