//! A mirror shows only states that its source has had, in their order, and ends equal to it. It
//! makes no statement of the source's fail, and holds none of its log for a sink that is down.

use std::collections::BTreeSet;

use forebay_testkit::Bank;

use super::{Anomaly, Verdict};
use crate::history::{Call, History, MirrorCall, MirrorReply, Operation, Reply};

pub(crate) const LEAST_SNAPSHOTS: usize = 10;
const LEAST_TRANSACTIONS: i64 = 20;
const SINK_COUNT: usize = 2;

pub(super) fn is_about_a_mirror(history: &History) -> bool {
    calls(history).next().is_some()
}

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    check_snapshots(history, verdict);
    check_slot(history, verdict);
    check_comparisons(history, verdict);
    for (call, operation) in calls(history).filter(|(_, operation)| operation.is_refused()) {
        let (anomaly, explanation) = match call {
            MirrorCall::Script { case } => {
                (Anomaly::SourceStatementFailed, format!("a statement of {case} failed"))
            }
            MirrorCall::Snapshot => {
                (Anomaly::UnbalancedSnapshot, "the target's tables could not be read".into())
            }
            _ => continue,
        };
        verdict.report(anomaly, explanation, [operation]);
    }
}

/// Those that succeeded. One client takes them, one after another.
pub(crate) fn snapshots(history: &History) -> impl Iterator<Item = (Bank, &Operation)> {
    history.operations.iter().filter_map(|operation| match *reply(operation)? {
        MirrorReply::Bank { accounts, transactions, sums } => {
            Some((Bank { accounts, transactions, sums }, operation))
        }
        _ => None,
    })
}

fn check_snapshots(history: &History, verdict: &mut Verdict) {
    let snapshots: Vec<_> = snapshots(history).collect();
    verdict.totals.snapshots = Some(snapshots.len());
    for (_, operation) in snapshots.iter().filter(|(bank, _)| !bank.is_balanced()) {
        let explanation = "the source never had these accounts and sums".into();
        verdict.report(Anomaly::UnbalancedSnapshot, explanation, [*operation]);
    }
    for ((earlier, first), (later, second)) in snapshots.iter().zip(snapshots.iter().skip(1)) {
        if later.transactions < earlier.transactions {
            let explanation = "the target lost transactions that it had shown".into();
            verdict.report(Anomaly::MirrorWentBack, explanation, [*first, *second]);
        }
    }
    let transactions = snapshots.last().map_or(0, |(bank, _)| bank.transactions);
    if snapshots.len() < LEAST_SNAPSHOTS || transactions < LEAST_TRANSACTIONS {
        let explanation = format!(
            "{} snapshots saw {transactions} transactions; {LEAST_SNAPSHOTS} must see \
             {LEAST_TRANSACTIONS}",
            snapshots.len()
        );
        verdict.report(Anomaly::TooLittleHappened, explanation, []);
    }
}

fn check_slot(history: &History, verdict: &mut Verdict) {
    let looks = || calls(history).filter(|(call, _)| matches!(call, MirrorCall::Slot { .. }));
    let has_passed = looks().any(|(call, operation)| match (call, reply(operation)) {
        (MirrorCall::Slot { goal }, Some(MirrorReply::Slot { kept_from })) => kept_from >= goal,
        _ => false,
    });
    if !has_passed {
        let explanation =
            "with one sink down, the source still keeps its log from before the healing";
        let last = looks().last().map(|(_, operation)| operation);
        verdict.report(Anomaly::SlotDidNotAdvance, explanation.into(), last);
    }
}

fn check_comparisons(history: &History, verdict: &mut Verdict) {
    let mut compared = BTreeSet::new();
    for (call, operation) in calls(history) {
        if let (MirrorCall::Compare { sink }, Some(MirrorReply::Compared { differences })) =
            (call, reply(operation))
        {
            compared.insert(sink);
            for difference in differences {
                verdict.report(
                    Anomaly::MirrorDiffers,
                    format!("{sink}: {difference}"),
                    [operation],
                );
            }
        }
    }
    if compared.len() < SINK_COUNT {
        let explanation =
            format!("only {} of {SINK_COUNT} targets could be compared", compared.len());
        let last_refusal = history.operations.iter().rfind(|operation| operation.is_refused());
        verdict.report(Anomaly::NoProgress, explanation, last_refusal);
    }
}

fn calls(history: &History) -> impl Iterator<Item = (&MirrorCall, &Operation)> {
    history.operations.iter().filter_map(|operation| match &operation.call {
        Call::Mirror(call) => Some((call, operation)),
        _ => None,
    })
}

fn reply(operation: &Operation) -> Option<&MirrorReply> {
    match operation.reply()? {
        Reply::Mirror(reply) => Some(reply),
        _ => None,
    }
}
