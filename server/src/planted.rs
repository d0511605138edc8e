//! Bugs planted on purpose, to show that the fault harness catches them.
//!
//! They exist only under the `planted-bugs` feature, which no release has. Without it, [`is_on`] is
//! constantly false and the compiler removes every one.

use std::time::Duration;

use prost::Message;

use crate::node::Node;
use crate::pb::Command;
use crate::raft::Proposal;
use crate::state::Outcome;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bug {
    NoFsync,
    AckBeforeQuorum,
    NoDedup,
    NoFence,
    PartialTransaction,
    TrimPastGroup,
    StaleRead,
}

#[cfg(not(feature = "planted-bugs"))]
pub(crate) const fn is_on(_: Bug) -> bool {
    false
}

/// `FOREBAY_PLANTED_BUG` names the one that is on.
#[cfg(feature = "planted-bugs")]
pub(crate) fn is_on(bug: Bug) -> bool {
    static CHOSEN: std::sync::LazyLock<Option<Bug>> = std::sync::LazyLock::new(|| {
        let name = std::env::var("FOREBAY_PLANTED_BUG").ok().filter(|name| !name.is_empty())?;
        tracing::error!("this node runs with the planted bug {name}");
        Some(match name.as_str() {
            "no-fsync" => Bug::NoFsync,
            "ack-before-quorum" => Bug::AckBeforeQuorum,
            "no-dedup" => Bug::NoDedup,
            "no-fence" => Bug::NoFence,
            "partial-transaction" => Bug::PartialTransaction,
            "trim-past-group" => Bug::TrimPastGroup,
            "stale-read" => Bug::StaleRead,
            _ => panic!("there is no planted bug named {name}"),
        })
    });
    *CHOSEN == Some(bug)
}

/// What a proposal's outcome would be if it were applied next.
pub(crate) fn guess_outcome(node: &Node, proposal: &Proposal) -> Outcome {
    let command = Command::decode(proposal.body.clone()).unwrap_or_default();
    node.host.store.state().clone().apply(node.host.log.indexes().end, command, &mut Vec::new())
}

/// Answers with a successful guess if the quorum is slow.
pub(crate) async fn impatiently(outcome: impl Future<Output = Outcome>, guess: Outcome) -> Outcome {
    tokio::select! {
        outcome = outcome => outcome,
        () = tokio::time::sleep(Duration::from_millis(50)), if guess.is_ok() => guess,
    }
}
