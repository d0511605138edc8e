//! What came of a run, in the form that campaigns and tests read.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

const FILE_NAME: &str = "summary.json";

/// The outcome of one run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// The command that runs the same schedule again.
    pub repeat_command: String,
    /// The kinds of anomaly in the history.
    pub anomalies: Vec<String>,
    /// What else went wrong: a node that crashed, a cluster that did not heal, too few faults.
    pub problems: Vec<String>,
    /// For how long rounds of faults were started, the moments of peace between them included.
    pub fault_seconds: f64,
    /// How many operations the clients began.
    pub operations: u64,
    /// How many of them succeeded.
    pub successful_operations: u64,
    /// How often each fault was injected.
    pub faults: BTreeMap<String, u64>,
    /// The faults that were asked for, and are not possible on this machine.
    pub left_out: Vec<String>,
}

impl Summary {
    /// Whether nothing went wrong, and enough happened.
    pub fn passed(&self) -> bool {
        self.anomalies.is_empty() && self.problems.is_empty()
    }

    /// Reads the summary that a run left in its directory.
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE_NAME);
        let json = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(serde_json::from_slice(&json)?)
    }

    pub(super) fn write(&self, dir: &Path) -> Result<()> {
        Ok(fs::write(dir.join(FILE_NAME), serde_json::to_vec_pretty(self)?)?)
    }

    /// An earlier run's summary must not pass for that of one which breaks off.
    pub(super) fn remove(dir: &Path) -> Result<()> {
        match fs::remove_file(dir.join(FILE_NAME)) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}
