//! A node's wall clock, which libfaketime shifts. Its monotonic clock stays true, as on a real
//! machine whose time is set.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const LIBRARY: &str = "faketime/libfaketimeMT.so.1";

/// The file from which a node reads how far its clock is off.
#[derive(Debug)]
pub struct Clock {
    library: PathBuf,
    offset_path: PathBuf,
}

impl Clock {
    /// Where libfaketime is installed.
    pub fn library() -> Result<PathBuf> {
        let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        let places = [multiarch.as_str(), "/usr/lib64", "/usr/lib", "/usr/local/lib"];
        let found = places.iter().map(|dir| Path::new(dir).join(LIBRARY)).find(|it| it.exists());
        found.context("faketime is not installed")
    }

    pub(super) fn new(offset_path: PathBuf) -> Result<Self> {
        let clock = Self { library: Self::library()?, offset_path };
        clock.set_offset(0)?;
        Ok(clock)
    }

    /// Makes the clock jump to this far from the true time. It stays so through restarts.
    pub fn set_offset(&self, seconds: i64) -> Result<()> {
        // The node reads the file at every look at the clock, so it must never be half-written.
        let draft = self.offset_path.with_extension("draft");
        fs::write(&draft, format!("{seconds:+}\n"))?;
        Ok(fs::rename(draft, &self.offset_path)?)
    }

    /// Arguments for `env`.
    pub(super) fn variables(&self) -> [OsString; 5] {
        let set = |name: &str, path: &Path| [name.as_ref(), path.as_os_str()].join("=".as_ref());
        [
            set("LD_PRELOAD", &self.library),
            set("FAKETIME_TIMESTAMP_FILE", &self.offset_path),
            "FAKETIME_NO_CACHE=1".into(),
            "FAKETIME_DONT_FAKE_MONOTONIC=1".into(),
            // This workaround makes every timed wait on the monotonic clock return at once.
            "FAKETIME_FORCE_MONOTONIC_FIX=0".into(),
        ]
    }

    /// Removes the shared memory that libfaketime leaves behind when its process is killed.
    pub(super) fn clean_up_after(&self, process_id: i32) {
        for name in ["faketime_shm", "sem.faketime_sem"] {
            let _ = fs::remove_file(format!("/dev/shm/{name}_{process_id}"));
        }
    }
}
