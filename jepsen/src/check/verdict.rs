//! What the checker found, and how it reads.

use std::collections::BTreeMap;
use std::fmt;

use crate::history::Operation;

/// One fault often breaks a promise a thousand times. The rest are only counted.
const WITNESSES_KEPT: usize = 3;

/// A way in which a history can be invalid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Anomaly {
    LostWrite,
    UnseenWrite,
    Duplicate,
    TwoValuesAtOneOffset,
    AbortedRead,
    UncommittedRead,
    ReaderSkipped,
    ReaderWentBack,
    SendsOutOfOrder,
    TornTransaction,
    InterleavedTransaction,
    WrongPosition,
    FencedWrite,
    FencedCommit,
    DroppedAsRetry,
    RetryAnsweredDifferently,
    GroupOffsetFell,
    GroupOffsetNeverCommitted,
    ProcessedTwice,
    NeverProcessed,
    BankUnbalanced,
    StaleRead,
    ReplicasDiffer,
    TrimPastGroup,
    PayloadNeverSent,
    DamagedPayload,
    ImpossibleError,
    NotLinearizable,
    Undecided,
    UnbalancedSnapshot,
    MirrorWentBack,
    MirrorDiffers,
    SlotDidNotAdvance,
    SourceStatementFailed,
    NoProgress,
    TooLittleHappened,
}

impl fmt::Display for Anomaly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LostWrite => "lost write",
            Self::UnseenWrite => "unseen write",
            Self::Duplicate => "duplicate",
            Self::TwoValuesAtOneOffset => "two values at one offset",
            Self::AbortedRead => "aborted read",
            Self::UncommittedRead => "uncommitted read",
            Self::ReaderSkipped => "reader skipped",
            Self::ReaderWentBack => "reader went back",
            Self::SendsOutOfOrder => "sends out of order",
            Self::TornTransaction => "torn transaction",
            Self::InterleavedTransaction => "interleaved transaction",
            Self::WrongPosition => "position disagrees with the records",
            Self::FencedWrite => "write by a fenced producer",
            Self::FencedCommit => "commit by a fenced holder",
            Self::DroppedAsRetry => "new content dropped as a retry",
            Self::RetryAnsweredDifferently => "retry with a different answer",
            Self::GroupOffsetFell => "group offset fell",
            Self::GroupOffsetNeverCommitted => "group offset never committed",
            Self::ProcessedTwice => "input processed twice",
            Self::NeverProcessed => "input never processed",
            Self::BankUnbalanced => "bank out of balance",
            Self::StaleRead => "stale read",
            Self::ReplicasDiffer => "replicas differ",
            Self::TrimPastGroup => "trim past a group",
            Self::PayloadNeverSent => "payload never sent",
            Self::DamagedPayload => "damaged payload",
            Self::ImpossibleError => "impossible error",
            Self::NotLinearizable => "not linearizable",
            Self::Undecided => "linearizability undecided",
            Self::UnbalancedSnapshot => "unbalanced snapshot",
            Self::MirrorWentBack => "mirror went back",
            Self::MirrorDiffers => "mirror differs",
            Self::SlotDidNotAdvance => "slot did not advance",
            Self::SourceStatementFailed => "statement failed on the source",
            Self::NoProgress => "no progress after healing",
            Self::TooLittleHappened => "too little happened",
        })
    }
}

/// One case of an anomaly, and the few operations that show it.
#[derive(Clone, Debug)]
pub struct Witness {
    pub explanation: String,
    /// In the order of their invocation.
    pub operations: Vec<Operation>,
}

/// All the cases of one anomaly.
#[derive(Clone, Debug, Default)]
pub struct Finding {
    pub count: usize,
    /// The first few.
    pub witnesses: Vec<Witness>,
}

/// How much happened.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub ok: usize,
    pub failed: usize,
    pub in_doubt: usize,
    pub faults: usize,
    pub acknowledged_writes: usize,
    /// Offsets that at least one reader saw.
    pub records_read: usize,
    pub records_trimmed: u64,
    /// Records that the final read through every node returned.
    pub records_compared: u64,
    /// Of the target, if the workload was a mirror.
    pub snapshots: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub findings: BTreeMap<Anomaly, Finding>,
    pub totals: Totals,
}

impl Verdict {
    pub fn is_valid(&self) -> bool {
        self.findings.is_empty()
    }

    pub(super) fn new(totals: Totals) -> Self {
        Self { findings: BTreeMap::new(), totals }
    }

    pub(super) fn report<'h>(
        &mut self,
        anomaly: Anomaly,
        explanation: String,
        operations: impl IntoIterator<Item = &'h Operation>,
    ) {
        let finding = self.findings.entry(anomaly).or_default();
        finding.count += 1;
        if finding.witnesses.len() < WITNESSES_KEPT {
            let mut operations: Vec<_> = operations.into_iter().cloned().collect();
            operations.sort_by_key(|operation| operation.index);
            operations.dedup_by_key(|operation| operation.index);
            finding.witnesses.push(Witness { explanation, operations });
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ok, failed, in_doubt, faults, acknowledged_writes, .. } = self;
        let Self { records_read, records_trimmed, records_compared, .. } = self;
        write!(
            f,
            "{ok} operations ok, {failed} failed and {in_doubt} in doubt under {faults} faults; "
        )?;
        if let Some(snapshots) = self.snapshots {
            return write!(f, "{snapshots} snapshots of the target checked");
        }
        write!(
            f,
            "{acknowledged_writes} writes acknowledged; {records_read} records read, \
             {records_trimmed} trimmed and {records_compared} compared on every node"
        )
    }
}

impl fmt::Display for Witness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "  {}", self.explanation)?;
        self.operations.iter().try_for_each(|operation| write!(f, "\n    {operation}"))
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", if self.is_valid() { "valid" } else { "INVALID" }, self.totals)?;
        for (anomaly, finding) in &self.findings {
            write!(f, "\n{anomaly} ({})", finding.count)?;
            finding.witnesses.iter().try_for_each(|witness| write!(f, "\n{witness}"))?;
        }
        Ok(())
    }
}
