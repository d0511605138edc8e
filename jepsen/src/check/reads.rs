//! What readers saw: the right bytes, once, in order, up to date, and the same on every node.

use std::collections::HashSet;

use super::facts::{Facts, HighWater, Log, Sighting, View};
use super::{Anomaly, Verdict};

pub(super) fn check(facts: &Facts, verdict: &mut Verdict) {
    for (stream, log) in &facts.logs {
        // Many readers see each record. One complaint about it is enough.
        let mut checked = HashSet::new();
        for view in &log.views {
            check_order(stream, view, verdict);
            for sighting in view.sightings() {
                let seen = sighting.seen;
                if checked.insert((seen.offset, seen.id, seen.digest)) {
                    check_payload(facts, stream, sighting, verdict);
                    check_uniqueness(stream, log, sighting, verdict);
                }
            }
        }
        check_freshness(facts, stream, log, verdict);
        check_replicas(stream, log, verdict);
    }
}

fn check_order(stream: &str, view: &View, verdict: &mut Verdict) {
    let mut due = view.from;
    let end = view.end.filter(|_| view.is_final);
    for offset in view.records.iter().map(|seen| seen.offset).chain(end) {
        if offset != due {
            let anomaly =
                if offset > due { Anomaly::ReaderSkipped } else { Anomaly::ReaderWentBack };
            let explanation = format!("a reader of {stream} was due {due} and went to {offset}");
            verdict.report(anomaly, explanation, [view.by]);
        }
        due = offset.saturating_add(1);
    }
}

fn check_payload(
    facts: &Facts,
    stream: &str,
    Sighting { seen, by }: Sighting,
    verdict: &mut Verdict,
) {
    let found = || format!("{stream} has {seen} at {}", seen.offset);
    match seen.id.and_then(|id| facts.sent(stream, id)) {
        None => {
            let explanation = format!("{}, which nobody sent to it", found());
            verdict.report(Anomaly::PayloadNeverSent, explanation, [by]);
        }
        Some((fate, sent)) if sent.digest != seen.digest => {
            let explanation =
                format!("{}, which was sent with digest {:08x}", found(), sent.digest);
            verdict.report(Anomaly::DamagedPayload, explanation, [fate.first, by]);
        }
        Some(_) => {}
    }
}

fn check_uniqueness(
    stream: &str,
    log: &Log,
    Sighting { seen, by }: Sighting,
    verdict: &mut Verdict,
) {
    let offset = seen.offset;
    if let Some(first) = log.entries.get(&offset).filter(|first| first.seen.id != seen.id) {
        let explanation = format!("{stream} has both {} and {seen} at {offset}", first.seen);
        verdict.report(Anomaly::TwoValuesAtOneOffset, explanation, [first.by, by]);
    }
    let first = seen.id.and_then(|id| log.records.get(&id));
    if let Some(first) = first.filter(|first| first.seen.offset != offset) {
        let explanation = format!("{stream} has {seen} at both {} and {offset}", first.seen.offset);
        verdict.report(Anomaly::Duplicate, explanation, [first.by, by]);
    }
}

/// A read must reach as far as any answer or read that was over before it began.
fn check_freshness(facts: &Facts, stream: &str, log: &Log, verdict: &mut Verdict) {
    let answered = facts.writes.values().filter_map(|fate| {
        let (attempt, offsets) = fate.answer()?;
        Some((offsets.get(stream)?.end, attempt))
    });
    let read = log.views.iter().filter_map(|view| {
        let past_records = view.records.last().map(|last| last.offset.saturating_add(1));
        Some((view.end.max(past_records)?, view.by))
    });
    let reached = HighWater::shown(answered.chain(read));
    for view in &log.views {
        if let Some(end) = view.end
            && let Some((known, by)) = reached.above(end, view.by)
        {
            let explanation = format!("{stream} ends at {end} after it had reached {known}");
            verdict.report(Anomaly::StaleRead, explanation, [by, view.by]);
        }
    }
}

/// Retention goes on between the final reads, so they are compared from their ends backwards.
fn check_replicas(stream: &str, log: &Log, verdict: &mut Verdict) {
    let Some(longest) = log.finals().max_by_key(|view| view.records.len()) else { return };
    for other in log.finals() {
        let mut pairs = longest.records.iter().rev().zip(other.records.iter().rev());
        let explanation = if other.end != longest.end {
            format!("{stream} has different ends on two nodes")
        } else if let Some((one, another)) = pairs.find(|(one, another)| one != another) {
            format!("at {} of {stream}, one node has {one} and another {another}", one.offset)
        } else {
            continue;
        };
        verdict.report(Anomaly::ReplicasDiffer, explanation, [longest.by, other.by]);
    }
}
