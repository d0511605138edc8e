//! Each group: moved only forward, only by its holder's commits, and never overtaken by retention.

use std::collections::{BTreeMap, HashMap};

use forebay_client::Reason;

use super::facts::{Facts, HighWater, Log};
use super::{Anomaly, Verdict};
use crate::history::{Call, GroupCommit, Operation, Reply};

#[derive(Default)]
pub(super) struct Group<'h> {
    /// Acquisitions and queries that succeeded.
    pub(super) looks: Vec<Look<'h>>,
    /// The commits that took effect, alone or in a transaction.
    pub(super) moves: Vec<Move<'h>>,
    /// Every commit that was not refused.
    chances: Vec<(&'h GroupCommit, &'h Operation)>,
}

pub(super) struct Look<'h> {
    pub(super) by: &'h Operation,
    pub(super) generation: u64,
    pub(super) offset: u64,
}

/// A commit that took effect after `began` was invoked and before `proof` completed.
pub(super) struct Move<'h> {
    pub(super) commit: &'h GroupCommit,
    pub(super) began: &'h Operation,
    pub(super) proof: &'h Operation,
    /// It succeeded because an equal commit had.
    pub(super) is_repeat: bool,
}

/// By stream and name.
pub(super) fn gather<'h>(facts: &Facts<'h>) -> BTreeMap<(&'h str, &'h str), Group<'h>> {
    let mut groups = BTreeMap::<(&str, &str), Group>::new();
    let key = |commit: &'h GroupCommit| (commit.stream.as_str(), commit.group.as_str());
    // For each distinct commit, its first attempt that was not refused and whether one succeeded.
    let mut tried = BTreeMap::new();
    for by in facts.history.operations.iter().filter(|operation| !operation.is_refused()) {
        match &by.call {
            Call::Create { stream, groups: names } => {
                names.iter().for_each(|name| _ = groups.entry((stream, name)).or_default());
            }
            Call::Acquire { stream, group } | Call::Group { stream, group } => {
                if let Some(&Reply::Group { generation, offset }) = by.reply() {
                    let look = Look { by, generation, offset };
                    groups.entry((stream, group)).or_default().looks.push(look);
                }
            }
            Call::Commit(commit) => {
                let group = groups.entry(key(commit)).or_default();
                group.chances.push((commit, by));
                let (first, has_succeeded) = tried.entry(commit).or_insert((by, false));
                if by.reply().is_some() {
                    let is_repeat = std::mem::replace(has_succeeded, true);
                    let began = if is_repeat { by } else { *first };
                    group.moves.push(Move { commit, began, proof: by, is_repeat });
                }
            }
            Call::Write(write) => {
                if let Some(commit) = &write.commit {
                    groups.entry(key(commit)).or_default().chances.push((commit, by));
                }
            }
            _ => {}
        }
    }
    for effect in facts.effects() {
        if let Some(commit) = &effect.write.commit {
            let carried =
                Move { commit, began: effect.began, proof: effect.proof, is_repeat: false };
            groups.entry(key(commit)).or_default().moves.push(carried);
        }
    }
    groups
}

pub(super) fn check(facts: &Facts, verdict: &mut Verdict) {
    for ((stream, name), group) in gather(facts) {
        let name = format!("{stream}/{name}");
        check_fence(&name, &group, verdict);
        check_offsets(&name, &group, verdict);
        if let Some(log) = facts.logs.get(stream) {
            check_retention(&name, &group, starts(facts, stream, log), verdict);
        }
    }
}

impl<'h> Group<'h> {
    /// Every offset that the group is known to have had.
    pub(super) fn offsets(&self) -> impl Iterator<Item = (u64, &'h Operation)> {
        let looked = self.looks.iter().map(|look| (look.offset, look.by));
        looked.chain(self.moves.iter().map(|moved| (moved.commit.to, moved.proof)))
    }
}

fn check_fence(name: &str, group: &Group, verdict: &mut Verdict) {
    let generations = HighWater::shown(group.looks.iter().map(|look| (look.generation, look.by)));
    for Move { commit, began, proof, .. } in &group.moves {
        if let Some((later, by)) = generations.above(commit.generation, began) {
            let explanation = format!(
                "generation {} committed after {name} had reached generation {later}",
                commit.generation
            );
            verdict.report(Anomaly::FencedCommit, explanation, [by, began, proof]);
        }
    }
}

fn check_offsets(name: &str, group: &Group, verdict: &mut Verdict) {
    let reached = HighWater::shown(group.offsets());
    let mut first_asked = HashMap::new();
    for (commit, by) in &group.chances {
        first_asked.entry(commit.to).or_insert(by.invoked);
    }
    for &Look { by, offset, .. } in &group.looks {
        if let Some((higher, earlier)) = reached.above(offset, by) {
            let explanation = format!("{name} is at {offset} after it had reached {higher}");
            verdict.report(Anomaly::GroupOffsetFell, explanation, [earlier, by]);
        }
        if offset > 0 && first_asked.get(&offset).is_none_or(|&asked| asked > by.completed) {
            let explanation = format!("{name} is at {offset}, where no accepted commit had put it");
            verdict.report(Anomaly::GroupOffsetNeverCommitted, explanation, [by]);
        }
    }
}

/// Every start offset that the stream is known to have had.
fn starts<'h>(facts: &Facts<'h>, stream: &str, log: &Log<'h>) -> Vec<(u64, &'h Operation)> {
    let refused = facts.history.operations.iter().filter_map(|by| {
        let failure =
            by.failure().filter(|failure| failure.reason == Some(Reason::OffsetTrimmed))?;
        match &by.call {
            Call::Read { stream: of, .. }
            | Call::Poll { stream: of, .. }
            | Call::Acquire { stream: of, .. }
                if of == stream =>
            {
                Some((failure.offsets.as_ref()?.start, by))
            }
            _ => None,
        }
    });
    log.views.iter().filter_map(|view| Some((view.start()?, view.by))).chain(refused).collect()
}

/// Gives the server the benefit of every commit that had been sent and was not refused.
fn check_retention(
    name: &str,
    group: &Group,
    starts: Vec<(u64, &Operation)>,
    verdict: &mut Verdict,
) {
    let asked =
        HighWater::new(group.chances.iter().map(|&(commit, by)| (by.invoked, commit.to, by)));
    for (start, by) in starts {
        let (furthest, commit) = asked.before(by.completed).unzip();
        let furthest = furthest.unwrap_or(0);
        if start > furthest {
            let explanation =
                format!("the stream starts at {start} while {name} is at {furthest} at most");
            verdict.report(Anomaly::TrimPastGroup, explanation, commit.into_iter().chain([by]));
        }
    }
}
