//! Faults that stop processes: kills, pauses and power cuts.

use anyhow::Result;
use rand::prelude::*;

use super::{Fault, Nemesis, hold, names};

impl Nemesis<'_> {
    pub(super) async fn kill(&self, rng: &mut StdRng) -> Result<()> {
        let victims = self.pick_some(rng).await;
        let _span = self.begin(Fault::Kill, names(&victims));
        for &victim in &victims {
            self.stop_node(victim).await?;
        }
        hold(rng, 0..2000).await;
        self.lab.start_nodes(&victims).await
    }

    pub(super) async fn pause(&self, rng: &mut StdRng) -> Result<()> {
        let victims = self.pick_some(rng).await;
        let _span = self.begin(Fault::Pause, names(&victims));
        for &victim in &victims {
            self.lab.nodes()[victim].pause().await?;
        }
        hold(rng, 300..3000).await;
        victims.iter().try_for_each(|&victim| self.lab.nodes()[victim].resume())
    }

    pub(super) async fn cut_power(&self, fault: Fault, rng: &mut StdRng) -> Result<()> {
        let victims = match fault {
            Fault::PowerLossAll => self.lab.everyone(),
            _ => vec![self.pick_one(rng).await],
        };
        loop {
            self.tend_nodes().await?;
            let span = self.begin(fault, names(&victims));
            self.lab.cut_power(&victims).await?;
            hold(rng, 0..1000).await;
            // Nodes come back one by one, so that any majority may be the first to meet.
            for &victim in victims.sample(rng, victims.len()) {
                self.lab.nodes()[victim].start().await?;
                hold(rng, 0..150).await;
            }
            drop(span);
            // Power often fails again while a node is still recovering.
            if !rng.random_bool(0.25) || self.has_unmendable_damage() {
                return Ok(());
            }
            hold(rng, 0..500).await;
        }
    }
}
