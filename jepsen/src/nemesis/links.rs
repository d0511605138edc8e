//! Faults that change what nodes learn from outside: partitions, delay and the time of day.

use std::time::Duration;

use anyhow::Result;
use rand::prelude::*;

use super::{Fault, Nemesis, hold, names};
use crate::lab::{Cut, Link};

const CLOCK_JUMPS_SECONDS: [i64; 5] = [2, 60, 3600, 2 * 86_400, 400 * 86_400];

impl Nemesis<'_> {
    pub(super) async fn isolate_leader(&self, rng: &mut StdRng) -> Result<()> {
        let nodes = self.line_up(rng, 1.0).await;
        self.split(Fault::PartitionLeader, nodes.split_at(1), rng).await
    }

    pub(super) async fn isolate_minority(&self, rng: &mut StdRng) -> Result<()> {
        let nodes = self.line_up(rng, 0.3).await;
        self.split(Fault::PartitionMinority, nodes.split_at(nodes.len() / 2), rng).await
    }

    pub(super) async fn bridge(&self, rng: &mut StdRng) -> Result<()> {
        let mut nodes = self.line_up(rng, 0.7).await;
        nodes.pop();
        self.split(Fault::PartitionBridge, nodes.split_at(nodes.len() / 2), rng).await
    }

    pub(super) async fn cut_one_way(&self, rng: &mut StdRng) -> Result<()> {
        let victim = self.pick_one(rng).await;
        let (is_outbound, is_calls) = (rng.random(), rng.random());
        let cut = |other| {
            let (from, to) = if is_outbound { (victim, other) } else { (other, victim) };
            if is_calls { Cut::Calls { from, to } } else { Cut::Packets { from, to } }
        };
        let cuts: Vec<_> = self.lab.others(&[victim]).into_iter().map(cut).collect();
        let what = if is_calls { "calls" } else { "packets" };
        let way = if is_outbound { "from" } else { "to" };
        let detail = format!("{what} {way} {}", names(&[victim]));
        self.partition(Fault::PartitionOneWay, detail, &cuts, rng).await
    }

    async fn split(
        &self,
        fault: Fault,
        sides: (&[usize], &[usize]),
        rng: &mut StdRng,
    ) -> Result<()> {
        let detail = format!("{} | {}", names(sides.0), names(sides.1));
        self.partition(fault, detail, &Cut::between(sides.0, sides.1), rng).await
    }

    async fn partition(
        &self,
        fault: Fault,
        detail: String,
        cuts: &[Cut],
        rng: &mut StdRng,
    ) -> Result<()> {
        let network = self.lab.network()?;
        let _span = self.begin(fault, detail);
        network.cut(cuts).await?;
        hold(rng, 1200..3500).await;
        network.heal().await
    }

    pub(super) async fn delay(&self, rng: &mut StdRng) -> Result<()> {
        let victims = self.pick_some(rng).await;
        let delay = Duration::from_millis(1 << rng.random_range(4..=10));
        let _span = self.begin(Fault::Delay, format!("{} by {delay:?}", names(&victims)));
        let set = |link| victims.iter().for_each(|&victim| self.lab.nodes()[victim].set_link(link));
        set(Link { delay, ..Link::default() });
        hold(rng, 1000..3000).await;
        set(Link::default());
        Ok(())
    }

    pub(super) async fn jump_clocks(&self, rng: &mut StdRng) -> Result<()> {
        let victims = self.pick_some(rng).await;
        let size = CLOCK_JUMPS_SECONDS[rng.random_range(..CLOCK_JUMPS_SECONDS.len())];
        let seconds = if rng.random() { size } else { -size };
        let _span = self.begin(Fault::ClockJump, format!("{} by {seconds:+}s", names(&victims)));
        let set = |offset| {
            victims.iter().try_for_each(|&node| self.lab.nodes()[node].clock()?.set_offset(offset))
        };
        set(seconds)?;
        hold(rng, 500..2000).await;
        set(0)
    }
}
