//! Each producer's writes: in order, fenced by the next epoch, told apart from retries, and summed
//! up by its position.

use std::collections::{BTreeMap, HashMap};

use forebay_client::Reason;

use super::facts::{Facts, Fate, HighWater};
use super::witness::position_name;
use super::{Anomaly, Verdict};
use crate::history::{Call, Operation, Reply};

#[derive(Default)]
pub(super) struct Producer<'f, 'h> {
    pub(super) opens: Vec<Open<'h>>,
    /// The writes that it tried to commit, in the order in which they must take effect.
    pub(super) writes: Vec<&'f Fate<'h>>,
}

pub(super) struct Open<'h> {
    pub(super) by: &'h Operation,
    pub(super) epoch: u64,
    position: Option<u64>,
}

pub(super) fn gather<'f, 'h>(facts: &'f Facts<'h>) -> BTreeMap<&'h str, Producer<'f, 'h>> {
    let mut producers = BTreeMap::<_, Producer>::new();
    for by in &facts.history.operations {
        if let (Call::Open { producer }, Some(&Reply::Opened { epoch, position })) =
            (&by.call, by.reply())
        {
            producers.entry(producer.as_str()).or_default().opens.push(Open {
                by,
                epoch,
                position,
            });
        }
    }
    let mut tried: Vec<_> =
        facts.writes.values().filter(|fate| !fate.attempts.is_empty()).collect();
    tried.sort_by_key(|fate| (fate.write.epoch, fate.attempts[0].index));
    for fate in tried {
        producers.entry(&fate.write.producer).or_default().writes.push(fate);
    }
    producers
}

pub(super) fn check(facts: &Facts, verdict: &mut Verdict) {
    for (name, producer) in gather(facts) {
        check_fence(name, &producer, verdict);
        check_order(facts, &producer, verdict);
        check_new_content(&producer, verdict);
        producer.writes.iter().for_each(|fate| check_retries(fate, verdict));
        if facts.is_complete {
            check_no_gap(&producer, verdict);
            check_positions(name, &producer, verdict);
        }
    }
}

fn check_fence(name: &str, producer: &Producer, verdict: &mut Verdict) {
    let epochs = HighWater::shown(producer.opens.iter().map(|open| (open.epoch, open.by)));
    for effect in producer.writes.iter().filter_map(|fate| fate.effect()) {
        let (id, epoch) = (effect.write.id, effect.write.epoch);
        if let Some((later, open)) = epochs.above(epoch, effect.began) {
            let explanation = format!(
                "w{id} of epoch {epoch} took effect after {name} had reached epoch {later}"
            );
            verdict.report(Anomaly::FencedWrite, explanation, [open, effect.began, effect.proof]);
        }
    }
}

fn check_order(facts: &Facts, producer: &Producer, verdict: &mut Verdict) {
    let mut latest = HashMap::new();
    for effect in producer.writes.iter().filter_map(|fate| fate.effect()) {
        for stream in effect.write.records.keys() {
            let Some(offsets) = facts.offsets(effect.write, stream) else { continue };
            let Some((previous, start)) = latest.insert(stream, (effect, offsets.start)) else {
                continue;
            };
            if offsets.start < start {
                let is_one_epoch = previous.write.epoch == effect.write.epoch;
                let anomaly =
                    if is_one_epoch { Anomaly::SendsOutOfOrder } else { Anomaly::FencedWrite };
                let explanation = format!(
                    "w{} must precede w{}, but {stream} has them at {start} and {}",
                    previous.write.id, effect.write.id, offsets.start
                );
                verdict.report(anomaly, explanation, [previous.began, effect.began]);
            }
        }
    }
}

/// The SDK fails all that follows a failed write, so what took effect in an epoch is a prefix.
fn check_no_gap(producer: &Producer, verdict: &mut Verdict) {
    for pair in producer.writes.windows(2) {
        let (one, next) = (pair[0], pair[1]);
        if one.write.epoch == next.write.epoch
            && one.write.sequence.is_none()
            && one.effect().is_none()
            && let Some(effect) = next.effect()
        {
            let explanation =
                format!("w{} took effect without w{} before it", next.write.id, one.write.id);
            verdict.report(Anomaly::SendsOutOfOrder, explanation, [one.attempts[0], effect.began]);
        }
    }
}

fn check_positions(name: &str, producer: &Producer, verdict: &mut Verdict) {
    let effects = producer.writes.iter().filter_map(|fate| fate.effect());
    let moves: Vec<_> = effects.filter(|effect| effect.write.sets_position).collect();
    for open in &producer.opens {
        let last = moves[..moves.partition_point(|effect| effect.write.epoch < open.epoch)].last();
        let expected = last.map(|effect| effect.write.id);
        if open.position != expected {
            let explanation = format!(
                "{name} opened at position {}, but by the records it is {}",
                position_name(open.position),
                position_name(expected)
            );
            let claimed = producer.writes.iter().find(|fate| Some(fate.write.id) == open.position);
            let writes = [last.map(|effect| effect.began), claimed.map(|fate| fate.attempts[0])];
            let operations = writes.into_iter().flatten().chain([open.by]);
            verdict.report(Anomaly::WrongPosition, explanation, operations);
        }
    }
}

/// A write that nobody saw must not have been given another write's answer.
fn check_new_content(producer: &Producer, verdict: &mut Verdict) {
    let mut answers = HashMap::new();
    for fate in &producer.writes {
        let Some((attempt, offsets)) = fate.answer() else { continue };
        let Some(Reply::Written { time_us, .. }) = attempt.reply() else { continue };
        let (id, original) = *answers.entry((offsets, time_us)).or_insert((fate.write.id, attempt));
        if id != fate.write.id && fate.sighting.is_none() {
            let explanation =
                format!("w{} got the answer of w{id}, and was not written", fate.write.id);
            verdict.report(Anomaly::DroppedAsRetry, explanation, [original, attempt]);
        }
    }
}

fn check_retries(fate: &Fate, verdict: &mut Verdict) {
    let Some((first, _)) = fate.answer() else { return };
    let differs = |retry: &Operation| match retry.failure() {
        None => retry.reply() != first.reply(),
        Some(failure) => failure.reason == Some(Reason::SequenceReused),
    };
    if let Some(&retry) = fate.attempts.iter().find(|retry| differs(retry)) {
        let explanation = format!("w{} was sent twice and got two answers", fate.write.id);
        verdict.report(Anomaly::RetryAnsweredDifferently, explanation, [first, retry]);
    }
}
