//! Exactly-once processing: each transfer that the tellers' group is past was posted once, no money
//! appeared or vanished, and no account was overdrawn.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::facts::Facts;
use super::{Anomaly, Verdict, groups};
use crate::history::{OPENING_BALANCE, Operation, Posting};

/// A posting that is in the log.
struct Entry<'h> {
    stream: &'h str,
    posting: Posting,
    writer: &'h Operation,
}

/// By the offset of their transfer, and then by stream.
type Ledger<'h> = BTreeMap<u64, Vec<Entry<'h>>>;

pub(super) fn check(facts: &Facts, verdict: &mut Verdict) {
    let ledger = gather(facts);
    for (input, entries) in &ledger {
        if let Some([one, again]) = entries.windows(2).find(|pair| pair[0].stream == pair[1].stream)
        {
            let explanation = format!("{} has two postings for transfer {input}", one.stream);
            verdict.report(Anomaly::ProcessedTwice, explanation, [one.writer, again.writer]);
        }
    }
    if facts.is_complete {
        check_coverage(facts, &ledger, verdict);
        check_balances(&ledger, verdict);
    }
}

fn gather<'h>(facts: &Facts<'h>) -> Ledger<'h> {
    let mut ledger = Ledger::new();
    for (&stream, log) in &facts.logs {
        for id in log.entries.values().filter_map(|sighting| sighting.seen.id) {
            if let Some((fate, sent)) = facts.sent(stream, id)
                && let Some(posting) = sent.posting
            {
                let entry = Entry { stream, posting, writer: fate.first };
                ledger.entry(posting.input).or_default().push(entry);
            }
        }
    }
    ledger
}

fn check_coverage(facts: &Facts, ledger: &Ledger, verdict: &mut Verdict) {
    let carried = facts.writes.values().filter_map(|fate| fate.write.commit.as_ref());
    let tellers: BTreeSet<_> = carried.map(|commit| (&*commit.stream, &*commit.group)).collect();
    for (key @ (stream, name), group) in groups::gather(facts) {
        let Some(inputs) = facts.logs.get(stream).filter(|_| tellers.contains(&key)) else {
            continue;
        };
        for input in inputs.entries.keys().filter(|input| !ledger.contains_key(input)) {
            let past = group.offsets().filter(|(offset, _)| offset > input);
            // Inputs that the group has not reached are the last, and are merely waiting.
            let Some((offset, by)) = past.min_by_key(|&(offset, _)| offset) else { break };
            let explanation =
                format!("{stream}/{name} reached {offset}, but transfer {input} has no posting");
            verdict.report(Anomaly::NeverProcessed, explanation, [by]);
        }
    }
}

fn check_balances(ledger: &Ledger, verdict: &mut Verdict) {
    let mut accounts = HashMap::new();
    for (input, entries) in ledger {
        let created: i64 = entries.iter().map(|entry| entry.posting.change).sum();
        if created != 0 {
            let explanation = format!("transfer {input} changes the bank's total by {created}");
            verdict.report(Anomaly::BankUnbalanced, explanation, entries.iter().map(|e| e.writer));
        }
        for Entry { posting: Posting { account, change, balance, .. }, writer, .. } in entries {
            let (before, previous) = accounts.insert(account, (*balance, *writer)).unzip();
            let before = before.unwrap_or(OPENING_BALANCE);
            if *balance != before + change || *balance < 0 {
                let explanation = format!(
                    "transfer {input} changes account {account} by {change}, from {before} to {balance}"
                );
                let operations = previous.into_iter().chain([*writer]);
                verdict.report(Anomaly::BankUnbalanced, explanation, operations);
            }
        }
    }
}
