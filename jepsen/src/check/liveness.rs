//! A cluster that does nothing breaks no other promise. So it must have worked during the run, work
//! again once healed, and never give an error for which these clients give no cause.

use std::collections::BTreeMap;

use forebay_client::Reason;

use super::facts::{Facts, Fate};
use super::{Anomaly, Verdict};
use crate::history::{Call, Failure, GroupCommit, History, Operation};

/// The fewest writes that must have been acknowledged before the healing.
const LEAST_WRITES: usize = 20;

pub(super) fn check(facts: &Facts, verdict: &mut Verdict) {
    let history = facts.history;
    for (name, last) in stalled(history) {
        verdict.report(Anomaly::NoProgress, format!("{name} made no progress"), last);
    }
    check_final_reads(facts, verdict);
    check_enough(facts, verdict);
    for operation in &history.operations {
        if operation.failure().is_some_and(is_impossible) {
            let explanation = "nothing that the clients did explains this error".into();
            verdict.report(Anomaly::ImpossibleError, explanation, [operation]);
        }
    }
}

/// The producers and groups that have not written or committed since the healing, each with the
/// last error of those that it got.
pub(crate) fn stalled(history: &History) -> Vec<(String, Option<&Operation>)> {
    #[derive(PartialEq, Eq, PartialOrd, Ord, Clone, Copy)]
    enum Party<'h> {
        Producer(&'h str),
        Group(&'h str, &'h str),
    }
    fn mover(commit: &GroupCommit) -> Party<'_> {
        Party::Group(&commit.stream, &commit.group)
    }

    let mut parties = BTreeMap::<Party, (bool, Option<&Operation>)>::new();
    for operation in &history.operations {
        let (involved, is_work) = match &operation.call {
            Call::Open { producer } => ([Some(Party::Producer(producer)), None], false),
            Call::Acquire { stream, group } => ([Some(Party::Group(stream, group)), None], false),
            Call::Commit(commit) => ([Some(mover(commit)), None], true),
            Call::Write(write) => {
                ([Some(Party::Producer(&write.producer)), write.commit.as_ref().map(mover)], true)
            }
            _ => continue,
        };
        let is_late = history.healed.is_some_and(|healed| operation.invoked >= healed);
        for party in involved.into_iter().flatten() {
            let (has_progressed, last_error) = parties.entry(party).or_default();
            *has_progressed |= is_work && is_late && operation.reply().is_some();
            *last_error = operation.failure().map(|_| operation).or(*last_error);
        }
    }
    let name = |party| match party {
        Party::Producer(name) => format!("producer {name}"),
        Party::Group(stream, name) => format!("group {stream}/{name}"),
    };
    let idle = parties.into_iter().filter(|(_, (has_progressed, _))| !has_progressed);
    idle.map(|(party, (_, last_error))| (name(party), last_error)).collect()
}

fn check_final_reads(facts: &Facts, verdict: &mut Verdict) {
    for stream in facts.logs.keys() {
        for node in &facts.history.nodes {
            let last = facts.history.operations.iter().rfind(|operation| {
                matches!(&operation.call, Call::Read { stream: of, node: through, is_final: true, .. }
                    if of == stream && through == node)
            });
            if last.and_then(Operation::reply).is_none() {
                let explanation = format!("there is no final read of {stream} through {node}");
                verdict.report(Anomaly::NoProgress, explanation, last);
            }
        }
    }
}

fn check_enough(facts: &Facts, verdict: &mut Verdict) {
    let healed = facts.history.healed.unwrap_or(facts.history.length);
    let answers = facts.writes.values().filter_map(Fate::answer);
    let writes = answers.filter(|(attempt, _)| attempt.completed < healed).count();
    if writes < LEAST_WRITES {
        let explanation = format!(
            "{writes} writes were acknowledged before the healing; {LEAST_WRITES} are needed"
        );
        verdict.report(Anomaly::TooLittleHappened, explanation, []);
    }
    if verdict.totals.records_compared == 0 {
        let explanation = "the final reads had no record to compare".into();
        verdict.report(Anomaly::TooLittleHappened, explanation, []);
    }
}

/// The clients remove nothing, send nothing malformed, and only name offsets and sequence numbers
/// that the cluster has confirmed. Some node always has a good copy of the data. So each of these
/// means that the cluster forgot or garbled something.
fn is_impossible(failure: &Failure) -> bool {
    use Reason::*;
    match failure.reason {
        Some(reason) => matches!(
            reason,
            InvalidRequest
                | MalformedBatch
                | StreamNotFound
                | GroupNotFound
                | ProducerNotFound
                | StreamReplaced
                | SequenceGap
                | SequenceTooOld
                | CommitConflict
                | OffsetPastEnd
                | DataDamaged
        ),
        // The SDK stops a read that skips or goes back, and has only these words to say so.
        None => failure.message.contains("broke the protocol"),
    }
}
