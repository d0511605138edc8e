//! Each transaction is in the log as its writer was told: whole and contiguous, or not at all.

use std::ops::Range;

use super::facts::{Facts, Fate, Log, Sighting};
use super::{Anomaly, Verdict};
use crate::history::{Operation, RecordId};

pub(super) fn check(facts: &Facts, verdict: &mut Verdict) {
    for fate in facts.writes.values() {
        check_visibility(fate, verdict);
        for (stream, sent) in &fate.write.records {
            let part = Part { stream, log: &facts.logs[stream.as_str()], fate, count: sent.len() };
            part.check_answer(verdict);
            part.check_wholeness(facts.is_complete, verdict);
        }
    }
    for (stream, log) in &facts.logs {
        check_boundaries(facts, stream, log, verdict);
        for hole in log.holes() {
            let explanation = format!("nobody read the offsets {hole:?} of {stream}");
            let holds = |fate: &Fate| {
                facts.offsets(fate.write, stream).is_some_and(|own| own.contains(&hole.start))
            };
            let writer =
                facts.writes.values().find(|fate| holds(fate)).and_then(Fate::first_chance);
            let reader = log.finals().next().map(|view| view.by);
            verdict.report(Anomaly::UnseenWrite, explanation, writer.into_iter().chain(reader));
        }
    }
}

fn check_visibility(fate: &Fate, verdict: &mut Verdict) {
    let Some(reader) = fate.sighting else { return };
    let id = fate.write.id;
    match fate.first_chance() {
        None => {
            let cause = if fate.attempts.is_empty() { "never committed" } else { "refused" };
            let writer = fate.attempts.last().copied().unwrap_or(fate.first);
            let explanation = format!("w{id} was read, though it was {cause}");
            verdict.report(Anomaly::AbortedRead, explanation, [writer, reader]);
        }
        Some(commit) if reader.completed < commit.invoked => {
            let explanation = format!("w{id} was read before its commit was sent");
            verdict.report(Anomaly::UncommittedRead, explanation, [reader, commit]);
        }
        Some(_) => {}
    }
}

/// Every reader must be told of a transaction's end after its last record, and nowhere else.
fn check_boundaries(facts: &Facts, stream: &str, log: &Log, verdict: &mut Verdict) {
    for Sighting { seen, by } in log.views.iter().flat_map(|view| view.sightings()) {
        let Some(id) = seen.id else { continue };
        let Some((fate, _)) = facts.sent(stream, id) else { continue };
        let is_last = id.place + 1 == fate.write.records[stream].len();
        if seen.ends_transaction != is_last {
            let fault = if is_last { "no end after its last record" } else { "an early end after" };
            let explanation =
                format!("a transaction has {fault} {id}, at {} of {stream}", seen.offset);
            verdict.report(Anomaly::TornTransaction, explanation, [fate.first, by]);
        }
    }
}

/// A transaction's records for one stream.
struct Part<'f, 'h> {
    stream: &'f str,
    log: &'f Log<'h>,
    fate: &'f Fate<'h>,
    count: usize,
}

impl<'h> Part<'_, 'h> {
    fn ids(&self) -> impl Iterator<Item = RecordId> {
        (0..self.count).map(|place| RecordId { write: self.fate.write.id, place })
    }

    fn check_answer(&self, verdict: &mut Verdict) {
        let Some((attempt, offsets)) = self.fate.answer() else { return };
        let Self { stream, count, .. } = self;
        let given = offsets.get(*stream).cloned().unwrap_or_default();
        let claim = format!("w{} was acknowledged at {given:?} of {stream}", self.fate.write.id);
        if given.end.checked_sub(given.start) != Some(*count as u64) {
            let explanation = format!("{claim}, but has {count} records for it");
            verdict.report(Anomaly::TornTransaction, explanation, [attempt]);
        } else if let Some((fault, reader)) = self.contradiction(&given) {
            verdict.report(Anomaly::LostWrite, format!("{claim}, but {fault}"), [attempt, reader]);
        } else if let Some(denial) = self.log.denial.filter(|it| it.invoked > attempt.completed) {
            let explanation = format!("{claim}, but the stream is gone");
            verdict.report(Anomaly::LostWrite, explanation, [attempt, denial]);
        }
    }

    fn contradiction(&self, given: &Range<u64>) -> Option<(String, &'h Operation)> {
        let replaced = given.clone().zip(self.ids()).find_map(|(offset, id)| {
            let found = self.log.entries.get(&offset).filter(|found| found.seen.id != Some(id))?;
            Some((format!("{offset} holds {}", found.seen), found.by))
        });
        replaced.or_else(|| {
            let short = self.log.finals().find(|view| view.end < Some(given.end))?;
            Some((format!("the stream finally ends at {}", short.end?), short.by))
        })
    }

    fn check_wholeness(&self, is_complete: bool, verdict: &mut Verdict) {
        let Some(reader) = self.fate.sighting else { return };
        let Self { stream, log, fate, .. } = self;
        if is_complete && let Some(missing) = self.ids().find(|id| !log.records.contains_key(id)) {
            let explanation =
                format!("{stream} lacks {missing}, though some of that write was read");
            verdict.report(Anomaly::TornTransaction, explanation, [fate.first, reader]);
        }
        let sightings: Vec<_> = self.ids().map(|id| log.records.get(&id)).collect();
        let mut neighbours = sightings.windows(2).filter_map(|pair| pair[0].zip(pair[1]));
        if let Some((one, next)) =
            neighbours.find(|(one, next)| one.seen.offset.checked_add(1) != Some(next.seen.offset))
        {
            let explanation = format!(
                "{stream} has {} at {}, and the next record of that write at {}",
                one.seen, one.seen.offset, next.seen.offset
            );
            let operations = [fate.first, one.by, next.by];
            verdict.report(Anomaly::InterleavedTransaction, explanation, operations);
        }
    }
}
