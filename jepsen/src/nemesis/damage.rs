//! Corruption, and the rule that keeps every fault within what Forebay promises to survive.
//!
//! An acknowledged write may be on no more than a bare majority, which is two nodes of three. So
//! only one node at a time may lack data: a copy is destroyed only in a whole cluster, and while
//! one node is damaged, whatever destroys data is aimed at that node again. It counts as sound once
//! it is replaced, or `forebay doctor` finds nothing wrong.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rand::prelude::*;

use super::{Fault, Nemesis, hold, names};
use crate::lab::Exit;

/// No peer can supply what these hold.
const UNMENDABLE_FILES: [&str; 2] = ["identity", "vote"];
const FORGETFUL_FOLLOWER: &str = "lost entries that it acknowledged";

/// The one node that may have damaged files.
pub(super) struct Damage {
    node: usize,
    /// Whether the damage may be such that the node cannot safely run.
    may_be_unmendable: bool,
}

impl Nemesis<'_> {
    /// Waits until a node can lose its data, and returns it.
    pub(super) async fn expendable_node(&self, rng: &mut StdRng) -> Result<usize> {
        let mut dice = StdRng::from_rng(rng);
        self.settle().await?;
        if let Some(index) = self.damaged_node() {
            let node = &self.lab.nodes()[index];
            let span = self.recorder.fault("doctor", node.to_string());
            self.stop_node(index).await?;
            if node.data_dir().exists() && node.diagnose().await?.is_none() {
                self.damage.take();
            }
            node.start().await?;
            drop(span);
            self.settle().await?;
        }
        match self.damaged_node() {
            Some(node) => Ok(node),
            None => Ok(self.pick_one(&mut dice).await),
        }
    }

    pub(super) async fn corrupt(
        &self,
        fault: Fault,
        victim: usize,
        rng: &mut StdRng,
    ) -> Result<()> {
        let node = &self.lab.nodes()[victim];
        // Bits also rot under a running node. Only segments are sure to be read again.
        let is_live = fault == Fault::BitFlip && rng.random_bool(0.3);
        if is_live {
            node.pause().await?;
        } else {
            self.stop_node(victim).await?;
            if !node.data_dir().exists() {
                return node.start().await;
            }
        }
        let only_segments = is_live || rng.random_bool(0.5);
        let path = choose_file(node.data_dir(), only_segments, rng)?;
        let what = match fault {
            Fault::BitFlip => flip_bit(&path, rng)?,
            _ => truncate(&path, rng)?,
        };
        // Neither the damage, nor what the node wrote before it, may be undone by a power cut.
        if node.disk().is_ok() {
            rustix::fs::syncfs(File::open(node.data_dir())?)?;
        }

        let is_vital = UNMENDABLE_FILES.iter().any(|name| path.ends_with(name));
        let may_be_unmendable = is_vital || self.has_unmendable_damage();
        self.damage.replace(Some(Damage { node: victim, may_be_unmendable }));

        let file = path.strip_prefix(node.data_dir())?.display();
        let state = if is_live { "running" } else { "stopped" };
        let _span = self.begin(fault, format!("{} ({state}): {file}, {what}", names(&[victim])));
        if is_live {
            node.resume()?
        } else {
            node.start().await?
        }
        hold(rng, 500..1000).await;
        Ok(())
    }

    /// Kills a node. If it had ended for a good reason, it is left empty instead.
    pub(super) async fn stop_node(&self, index: usize) -> Result<()> {
        let node = &self.lab.nodes()[index];
        let Some(exit) = node.stop().await? else { return Ok(()) };
        if self.damaged_node() != Some(index) || !self.explains(&exit) {
            bail!("{node} ended by itself, with {exit}");
        }
        eprintln!("{:7.2}s replacing {node}: {exit}", self.recorder.now().as_secs_f64());
        self.replacements.set(self.replacements.get() + 1);
        self.damage.take();
        node.wipe()
    }

    /// Replaces a node that cannot run with its damage. Any other that has ended is an error.
    pub async fn tend_nodes(&self) -> Result<()> {
        for (index, node) in self.lab.nodes().iter().enumerate().filter(|(_, it)| it.has_ended()) {
            self.stop_node(index).await?;
            node.start().await?;
        }
        Ok(())
    }

    /// Starts a stopped node with no data.
    pub(super) async fn restart_empty(&self, index: usize) -> Result<()> {
        let node = &self.lab.nodes()[index];
        if node.data_dir().exists() {
            node.wipe()?;
        }
        self.damage.borrow_mut().take_if(|damage| damage.node == index);
        node.start().await
    }

    /// Stops every node. Fails if one has damaged files even after time to repair them, or was seen
    /// to forget what it had acknowledged, which the leader would otherwise mend unnoticed.
    pub async fn examine_nodes(&self) -> Result<()> {
        let examined = self.damaged_node();
        self.await_repair().await?;
        for index in self.lab.others(examined.as_slice()) {
            self.stop_node(index).await?;
        }
        for node in self.lab.nodes() {
            if let Some(line) = node.log()?.lines().find(|line| line.contains(FORGETFUL_FOLLOWER)) {
                bail!("{node} reported: {line}");
            }
            if node.data_dir().exists()
                && let Some(finding) = node.diagnose().await?
            {
                bail!("{node} has damage that it should not: {}", finding.trim());
            }
        }
        Ok(())
    }

    /// Stops the damaged node once it is sound, or has had its time. Only a stopped node can be
    /// checked, and its scrub starts over each time, so the waits grow.
    async fn await_repair(&self) -> Result<()> {
        let Some(index) = self.damaged_node() else { return Ok(()) };
        let node = &self.lab.nodes()[index];
        for seconds in [2, 6, 18, 54] {
            self.stop_node(index).await?;
            if !node.data_dir().exists() || node.diagnose().await?.is_none() {
                return Ok(());
            }
            node.start().await?;
            tokio::time::sleep(std::time::Duration::from_secs(seconds)).await;
        }
        self.stop_node(index).await
    }

    pub(super) fn has_unmendable_damage(&self) -> bool {
        self.damage.borrow().as_ref().is_some_and(|damage| damage.may_be_unmendable)
    }

    fn damaged_node(&self) -> Option<usize> {
        self.damage.borrow().as_ref().map(|damage| damage.node)
    }

    fn explains(&self, exit: &Exit) -> bool {
        let names_the_cause = exit.last_words().contains("is damaged");
        self.has_unmendable_damage() && exit.is_orderly() && names_the_cause
    }
}

/// Chooses a kind of file first, or the many segments would hide the few others.
fn choose_file(data_dir: &Path, only_segments: bool, rng: &mut StdRng) -> Result<PathBuf> {
    let mut files = Vec::new();
    list_files(data_dir, &mut files)?;
    // Nothing reads the ballast or RocksDB's own log.
    files.retain(|path| !path.ends_with("ballast") && !path.ends_with("LOG"));
    files.sort();
    let kind_of = |path: &PathBuf| path.extension().or(path.file_name()).map(ToOwned::to_owned);
    let mut kinds: Vec<_> = files.iter().filter_map(kind_of).collect();
    kinds.sort();
    kinds.dedup();
    let has_segments = kinds.iter().any(|kind| kind == "segment");
    let kind = match only_segments && has_segments {
        true => Some("segment".into()),
        false => kinds.choose(rng).cloned(),
    };
    files.retain(|path| kind_of(path) == kind);
    // The end of the log is where damage is hardest to tell from a torn write.
    let file = if rng.random_bool(0.4) { files.last() } else { files.choose(rng) };
    file.cloned().with_context(|| format!("{} has no file to damage", data_dir.display()))
}

fn list_files(dir: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        match entry.metadata()? {
            metadata if metadata.is_dir() => list_files(&entry.path(), files)?,
            metadata if metadata.len() > 0 => files.push(entry.path()),
            _ => {}
        }
    }
    Ok(())
}

/// A segment is allocated ahead of its writes, and damage to that padding would test nothing.
fn written_bytes(content: &[u8]) -> usize {
    content.iter().rposition(|byte| *byte != 0).map_or(content.len(), |last| last + 1)
}

fn flip_bit(path: &Path, rng: &mut StdRng) -> Result<String> {
    let content = fs::read(path)?;
    let (position, bit) = (rng.random_range(..written_bytes(&content)), rng.random_range(0..8));
    let file = File::options().write(true).open(path)?;
    file.write_all_at(&[content[position] ^ (1 << bit)], position as u64)?;
    Ok(format!("bit {bit} of byte {position}"))
}

fn truncate(path: &Path, rng: &mut StdRng) -> Result<String> {
    let before = written_bytes(&fs::read(path)?) as u64;
    let after = match rng.random_range(0..5) {
        0 => 0,
        1 | 2 => before.saturating_sub(rng.random_range(1..200)),
        _ => rng.random_range(..before),
    };
    File::options().write(true).open(path)?.set_len(after)?;
    Ok(format!("from {before} to {after} bytes"))
}
