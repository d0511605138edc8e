//! The operations of the `postgres` workload.

use std::fmt::{Display, Formatter, Result};

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum MirrorCall {
    /// Runs half of a capture case on the source.
    Script { case: String },
    /// Waits until a sink holds all that the source has committed.
    CatchUp { sink: String },
    /// Reads pgbench's tables in the target, which has its copy. It fails if the target refuses the
    /// query, and is in doubt if the target is down.
    Snapshot,
    /// Looks at the slot while one sink is down. The source's log reached `goal` at the healing.
    Slot { goal: u64 },
    /// Compares a sink's target with the source, which stands still, once the sink has caught up.
    Compare { sink: String },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum MirrorReply {
    /// The sums are of the accounts, the tellers, the branches and the history.
    Bank {
        accounts: i64,
        transactions: i64,
        sums: [i64; 4],
    },
    /// From where the source keeps its log for the slot.
    Slot {
        kept_from: u64,
    },
    Compared {
        differences: Vec<String>,
    },
}

impl MirrorCall {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Script { .. } => "script",
            Self::CatchUp { .. } => "catch-up",
            Self::Snapshot => "snapshot",
            Self::Slot { .. } => "slot",
            Self::Compare { .. } => "compare",
        }
    }
}

/// What follows the call's name.
impl Display for MirrorCall {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Script { case } => f.write_str(case),
            Self::CatchUp { sink } | Self::Compare { sink } => f.write_str(sink),
            Self::Snapshot => f.write_str("of the target"),
            Self::Slot { goal } => write!(f, "against {}", lsn(*goal)),
        }
    }
}

impl Display for MirrorReply {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Bank { accounts, transactions, sums } => {
                write!(f, "{accounts} accounts, {transactions} transactions, sums {sums:?}")
            }
            Self::Slot { kept_from } => write!(f, "keeps the log from {}", lsn(*kept_from)),
            Self::Compared { differences } => write!(f, "{} tables differ", differences.len()),
        }
    }
}

fn lsn(position: u64) -> String {
    format!("{:X}/{:X}", position >> 32, position as u32)
}
