//! The kinds of fault, and the order in which a seed deals them.

use std::fmt;
use std::str::FromStr;

use clap::ValueEnum;
use rand::prelude::*;

/// Something that the nemesis can do to a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    /// SIGKILL to one, several or all nodes
    Kill,
    /// SIGSTOP to one or several nodes
    Pause,
    /// The leader is cut off from every other node
    PartitionLeader,
    /// The largest possible minority is cut off
    PartitionMinority,
    /// Two halves are cut off from each other, and one node reaches both
    PartitionBridge,
    /// One node's calls or packets are dropped in one direction
    PartitionOneWay,
    /// The links to some nodes hold their bytes back
    Delay,
    /// Some nodes' wall clocks jump, forwards or backwards
    ClockJump,
    /// One node loses all that it has not synced
    PowerLoss,
    /// Every node loses all that it has not synced, at once
    PowerLossAll,
    /// Every write and sync on one node fails
    IoError,
    /// No write on one node completes
    DiskStall,
    /// Another program fills one or all disks
    DiskFull,
    /// One bit flips in one of a node's files
    BitFlip,
    /// One of a node's files loses its end
    Truncation,
    /// A node comes back with an empty data directory
    Wipe,
    /// A node is removed from the cluster, and added again
    Membership,
    /// The leader is asked to hand over
    TransferLeader,
}

impl Fault {
    /// Whether it needs a namespace or a disk for each node.
    pub fn needs_sandbox(self) -> bool {
        use Fault::*;
        let on_disk = matches!(self, PowerLoss | PowerLossAll | IoError | DiskStall | DiskFull);
        on_disk || self.is_partition()
    }

    /// Whether it is a power cut, of one node or of all.
    pub fn cuts_power(self) -> bool {
        matches!(self, Self::PowerLoss | Self::PowerLossAll)
    }

    fn is_partition(self) -> bool {
        use Fault::*;
        matches!(self, PartitionLeader | PartitionMinority | PartitionBridge | PartitionOneWay)
    }

    /// Whether it may take a copy of acknowledged data out of the cluster.
    pub(super) fn destroys_data(self) -> bool {
        matches!(self, Self::BitFlip | Self::Truncation | Self::Wipe | Self::Membership)
    }

    /// Two faults with the same target would undo each other, so they never overlap.
    fn target(self) -> Target {
        match self {
            Self::Delay => Target::Links,
            Self::ClockJump => Target::Clocks,
            Self::TransferLeader => Target::Leadership,
            _ if self.is_partition() => Target::Network,
            _ => Target::Processes,
        }
    }
}

#[derive(PartialEq)]
enum Target {
    Processes,
    Network,
    Links,
    Clocks,
    Leadership,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}

/// A choice of faults, written `all`, `none` or as a list.
#[derive(Clone, Debug, PartialEq)]
pub struct Faults(pub Vec<Fault>);

impl FromStr for Faults {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let all = Fault::value_variants();
        let mut faults = Vec::new();
        for name in text.split(',').map(str::trim) {
            match name {
                "none" => {}
                "all" => faults.extend(all),
                "partition" => faults.extend(all.iter().filter(|fault| fault.is_partition())),
                _ => faults.push(Fault::from_str(name, false).map_err(|_| {
                    format!(
                        "{name:?} is no fault; use all, none, partition, or some of {}",
                        list(all)
                    )
                })?),
            }
        }
        faults.sort();
        faults.dedup();
        Ok(Self(faults))
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0[..] {
            [] => f.write_str("none"),
            faults if faults == Fault::value_variants() => f.write_str("all"),
            faults => f.write_str(&list(faults)),
        }
    }
}

fn list(faults: &[Fault]) -> String {
    faults.iter().map(Fault::to_string).collect::<Vec<_>>().join(",")
}

/// Deals faults from shuffled decks, so that none comes twice before each has come once.
pub(super) struct Dealer {
    power_cuts: Deck,
    others: Deck,
    rounds: usize,
    rng: StdRng,
}

impl Dealer {
    pub fn new(faults: &[Fault], rng: StdRng) -> Self {
        let (power_cuts, others) = faults.iter().partition(|fault| fault.cuts_power());
        Self { power_cuts: Deck::new(power_cuts), others: Deck::new(others), rounds: 0, rng }
    }

    /// The faults of the next round, which overlap. Empty only if there are none to deal.
    pub fn deal(&mut self) -> Vec<Fault> {
        // Only a power cut tests that an acknowledgement means a sync, so they come often.
        let (first, second) = match self.rounds % 3 {
            0 => (&mut self.power_cuts, &mut self.others),
            _ => (&mut self.others, &mut self.power_cuts),
        };
        self.rounds += 1;
        let lead = first.draw(&mut self.rng).or_else(|| second.draw(&mut self.rng));
        let mut round = Vec::from_iter(lead);
        while self.rng.random_bool(0.45) {
            let fits = |new: &&Fault| {
                !new.destroys_data() && round.iter().all(|old| old.target() != new.target())
            };
            let fitting = self.others.all.iter().filter(fits);
            let Some(&extra) = fitting.choose(&mut self.rng) else { break };
            round.push(extra);
        }
        round
    }
}

struct Deck {
    all: Vec<Fault>,
    left: Vec<Fault>,
}

impl Deck {
    fn new(all: Vec<Fault>) -> Self {
        Self { all, left: Vec::new() }
    }

    fn draw(&mut self, rng: &mut StdRng) -> Option<Fault> {
        if self.left.is_empty() {
            self.left = self.all.clone();
            self.left.shuffle(rng);
        }
        self.left.pop()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounds(seed: u64) -> Vec<Vec<Fault>> {
        let mut dealer = Dealer::new(Fault::value_variants(), StdRng::seed_from_u64(seed));
        (0..24).map(|_| dealer.deal()).collect()
    }

    #[test]
    fn a_seed_fixes_the_rounds() {
        assert_eq!(rounds(1), rounds(1));
        assert_ne!(rounds(1), rounds(2));
    }

    #[test]
    fn every_fault_is_dealt_and_no_round_touches_the_processes_twice() {
        for rounds in (0..100).map(rounds) {
            for fault in Fault::value_variants() {
                assert!(rounds.iter().any(|round| round[0] == *fault), "{fault} is missing");
            }
            for round in rounds {
                let on_processes = round.iter().filter(|fault| fault.target() == Target::Processes);
                assert!(on_processes.count() <= 1, "{round:?}");
            }
        }
    }

    #[test]
    fn a_choice_of_faults_reads_back_as_it_is_written() {
        for text in ["all", "none", "kill,power-loss-all"] {
            assert_eq!(text.parse::<Faults>().unwrap().to_string(), text);
        }
        assert_eq!("partition".parse::<Faults>().unwrap().0.len(), 4);
        assert!("kil".parse::<Faults>().unwrap_err().contains("kill,pause"));
    }
}
