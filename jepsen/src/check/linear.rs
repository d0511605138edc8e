//! Casts end offsets, epochs and groups as registers, and has each checked for linearizability.

use std::time::{Duration, Instant};

use super::facts::Facts;
use super::register::{self, Access, Judgement};
use super::{Anomaly, Verdict, groups, producers};
use crate::history::Call;

pub(super) fn check(facts: &Facts, search_time: Duration, verdict: &mut Verdict) {
    let deadline = Instant::now() + search_time;
    for (name, accesses) in end_offsets(facts).chain(epochs(facts)).chain(cursors(facts)) {
        match register::judge(accesses, deadline) {
            Judgement::Linearizable => {}
            Judgement::Undecided => {
                let explanation = format!("the search for an order of {name} ran out of time");
                verdict.report(Anomaly::Undecided, explanation, []);
            }
            Judgement::Impossible(accesses) => {
                let explanation = format!("no order of these operations explains {name}");
                let operations = accesses.iter().flat_map(|access| [access.began, access.proof]);
                verdict.report(Anomaly::NotLinearizable, explanation, operations);
            }
        }
    }
}

type Register<'h> = (String, Vec<Access<'h>>);

fn end_offsets<'h>(facts: &Facts<'h>) -> impl Iterator<Item = Register<'h>> {
    facts.logs.iter().map(|(stream, log)| {
        let appends = facts.effects().filter_map(|effect| {
            let offsets = facts.offsets(effect.write, stream)?;
            let (from, to) = ((0, offsets.start), (0, offsets.end));
            Some(Access { from, to, began: effect.began, proof: effect.proof })
        });
        let reads = log.views.iter().filter_map(|view| Some(Access::read((0, view.end?), view.by)));
        (format!("the end offset of {stream}"), appends.chain(reads).collect())
    })
}

fn epochs<'h>(facts: &Facts<'h>) -> impl Iterator<Item = Register<'h>> {
    producers::gather(facts).into_iter().map(|(name, producer)| {
        let opens = producer.opens.iter().map(|open| Access::take_over((open.epoch, 0), open.by));
        let writes = producer.writes.iter().filter_map(|fate| fate.effect()).map(|effect| Access {
            proof: effect.proof,
            ..Access::read((effect.write.epoch, 0), effect.began)
        });
        (format!("the epoch of {name}"), opens.chain(writes).collect())
    })
}

fn cursors<'h>(facts: &Facts<'h>) -> impl Iterator<Item = Register<'h>> {
    groups::gather(facts).into_iter().map(|((stream, name), group)| {
        let looks = group.looks.iter().map(|look| match look.by.call {
            Call::Acquire { .. } => Access::take_over((look.generation, look.offset), look.by),
            _ => Access::read((look.generation, look.offset), look.by),
        });
        let commits = group.moves.iter().map(|moved| {
            let commit = moved.commit;
            let from = if moved.is_repeat { commit.to } else { commit.from };
            let (from, to) = ((commit.generation, from), (commit.generation, commit.to));
            Access { from, to, began: moved.began, proof: moved.proof }
        });
        (format!("the generation and offset of {stream}/{name}"), looks.chain(commits).collect())
    })
}
