//! Disks that fail, stall or fill, and lose nothing that was synced.

use std::time::Duration;

use anyhow::{Result, ensure};
use rand::prelude::*;

use super::{Fault, Nemesis, hold, names};
use crate::lab::poll;

/// A node that is cut off may have nothing to write, and so never learn that its disk is gone.
const EXIT_PATIENCE: Duration = Duration::from_secs(3);

impl Nemesis<'_> {
    pub(super) async fn fail_disk(&self, rng: &mut StdRng) -> Result<()> {
        let victim = self.pick_one(rng).await;
        let node = &self.lab.nodes()[victim];
        self.tend_nodes().await?;
        let _span = self.begin(Fault::IoError, names(&[victim]));
        node.disk()?.fail().await?;
        poll(EXIT_PATIENCE, async || node.has_ended().then_some(())).await;
        let exit = node.stop().await?;
        node.disk()?.remount().await?;
        hold(rng, 0..500).await;
        node.start().await?;
        if let Some(exit) = exit {
            ensure!(exit.is_orderly(), "{node} met an I/O error and crashed, with {exit}");
        }
        Ok(())
    }

    pub(super) async fn stall_disk(&self, rng: &mut StdRng) -> Result<()> {
        let victim = self.pick_one(rng).await;
        let _span = self.begin(Fault::DiskStall, names(&[victim]));
        let stall = self.lab.nodes()[victim].disk()?.stall().await?;
        hold(rng, 500..5000).await;
        stall.end().await
    }

    pub(super) async fn fill_disks(&self, rng: &mut StdRng) -> Result<()> {
        let victims =
            if rng.random() { self.lab.everyone() } else { vec![self.pick_one(rng).await] };
        let spare_mib = if rng.random() { 0 } else { rng.random_range(1..8) };
        let restarts = rng.random_bool(0.4);
        let how = if restarts { ", with a restart" } else { "" };
        let detail = format!("{} down to {spare_mib} MiB{how}", names(&victims));
        let _span = self.begin(Fault::DiskFull, detail);
        for &victim in &victims {
            self.lab.nodes()[victim].disk()?.fill(spare_mib << 20).await?;
        }
        hold(rng, 500..1500).await;
        if restarts {
            let victim = victims[rng.random_range(..victims.len())];
            self.stop_node(victim).await?;
            self.lab.nodes()[victim].start().await?;
        }
        hold(rng, 500..1500).await;
        victims.iter().try_for_each(|&victim| self.lab.nodes()[victim].disk()?.free())
    }
}
