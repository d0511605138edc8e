//! The record of a run: what each client asked, what it was told and when, and the faults.
//!
//! An operation is invoked before its request leaves and completed after its answer arrives, so
//! whatever it did happened between those two times, or at any later time if it is in doubt.

mod mirror;
mod recorder;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use forebay_client::Reason;
use serde::Serialize;

pub use self::mirror::{MirrorCall, MirrorReply};
pub(crate) use self::recorder::Pending;
pub use self::recorder::{FaultGuard, Recorder};

/// What every account of the bank holds at first.
pub const OPENING_BALANCE: i64 = 100;

/// Everything that a run recorded. Times count from its start.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The addresses of the nodes.
    pub nodes: Vec<String>,
    /// In the order of their invocation.
    pub operations: Vec<Operation>,
    pub faults: Vec<Fault>,
    /// Since when the cluster has been whole, and owes progress.
    pub healed: Option<Duration>,
    pub length: Duration,
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub name: String,
    pub detail: String,
    pub span: Range<Duration>,
}

#[derive(Clone, Debug)]
pub struct Operation {
    /// Its place in [`History::operations`].
    pub index: usize,
    pub client: Arc<str>,
    pub invoked: Duration,
    pub completed: Duration,
    pub call: Call,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "kebab-case", tag = "f", content = "value")]
pub enum Call {
    /// Creates an empty stream with groups at offset 0.
    Create {
        stream: String,
        groups: Vec<String>,
    },
    Open {
        producer: String,
    },
    /// Sends a transaction's records without committing them.
    Stage(Write),
    Abort {
        write: u64,
    },
    /// Commits a transaction. A deliberate retry is another operation with an equal `Write`.
    Write(Write),
    Acquire {
        stream: String,
        group: String,
    },
    Commit(GroupCommit),
    /// Asks where a group is.
    Group {
        stream: String,
        group: String,
    },
    /// Starts a read through one node. A final one is of the whole stream, after all writing.
    Read {
        stream: String,
        node: String,
        from: Origin,
        is_final: bool,
    },
    /// Takes the next records of a consumer, which is due the one at `from`.
    Poll {
        stream: String,
        from: u64,
    },
    Mirror(MirrorCall),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Start,
    End,
}

/// One transaction.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Write {
    /// Unique in the run.
    pub id: u64,
    pub producer: String,
    pub epoch: u64,
    /// `None` where the SDK numbers the requests.
    pub sequence: Option<u64>,
    /// For each stream, at least one record.
    pub records: BTreeMap<String, Vec<Sent>>,
    /// Whether it makes `id` the producer's position.
    pub sets_position: bool,
    pub commit: Option<GroupCommit>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Sent {
    pub digest: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub posting: Option<Posting>,
}

/// One side of a bank transfer.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Posting {
    /// The offset of the transfer in the stream of the write's group commit.
    pub input: u64,
    pub account: usize,
    pub change: i64,
    /// What the teller believes that the account holds afterwards.
    pub balance: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct GroupCommit {
    pub stream: String,
    pub group: String,
    pub generation: u64,
    pub from: u64,
    pub to: u64,
}

/// A record as a reader got it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Seen {
    pub offset: u64,
    /// What its key says, if that can be read.
    pub id: Option<RecordId>,
    pub digest: u32,
    pub ends_transaction: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct RecordId {
    pub write: u64,
    /// Its place among the write's records for its stream.
    pub place: usize,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Ok(Reply),
    /// It had no effect and never will.
    Fail(Failure),
    /// It may have had its effect, or may still have it.
    Info(Failure),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Reply {
    Done,
    Opened {
        epoch: u64,
        position: Option<u64>,
    },
    Written {
        offsets: BTreeMap<String, Range<u64>>,
        time_us: i64,
    },
    Group {
        generation: u64,
        offset: u64,
    },
    /// Where the read began, the stream's end as of then, and the records that followed.
    Read {
        start: u64,
        end: u64,
        records: Vec<Seen>,
    },
    Polled {
        records: Vec<Seen>,
    },
    Mirror(MirrorReply),
}

#[derive(Clone, Debug, Default)]
pub struct Failure {
    pub reason: Option<Reason>,
    pub message: String,
    /// The offsets that the error names.
    pub offsets: Option<Range<u64>>,
}

impl Call {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Create { .. } => "create",
            Self::Open { .. } => "open",
            Self::Stage(_) => "stage",
            Self::Abort { .. } => "abort",
            Self::Write(_) => "write",
            Self::Acquire { .. } => "acquire",
            Self::Commit(_) => "commit",
            Self::Group { .. } => "group",
            Self::Read { .. } => "read",
            Self::Poll { .. } => "poll",
            Self::Mirror(call) => call.name(),
        }
    }
}

impl Outcome {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ok(_) => "ok",
            Self::Fail(_) => "fail",
            Self::Info(_) => "info",
        }
    }
}

impl Operation {
    pub fn reply(&self) -> Option<&Reply> {
        match &self.outcome {
            Outcome::Ok(reply) => Some(reply),
            Outcome::Fail(_) | Outcome::Info(_) => None,
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match &self.outcome {
            Outcome::Ok(_) => None,
            Outcome::Fail(failure) | Outcome::Info(failure) => Some(failure),
        }
    }

    pub fn is_refused(&self) -> bool {
        matches!(self.outcome, Outcome::Fail(_))
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "w{}.{}", self.write, self.place)
    }
}
