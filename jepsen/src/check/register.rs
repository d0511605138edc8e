//! Linearizability, by Porcupine, of a compare-and-set register whose value only rises.
//!
//! Only operations known to have taken effect are given to it. Those in doubt could each have
//! happened or not, and the search would double with every one. Instead, wherever the known values
//! leave a gap, an operation that never returns bridges it. The other checks see to it that such a
//! gap has a cause.
//!
//! So any part of a linearizable history is linearizable. That lets a long history be checked in
//! pieces, and a bad one be shrunk until every operation left in it is needed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use porcupine_rs::{CheckResult, Model};

use crate::history::Operation;

/// The memory of a search grows with the square of its length.
const PIECE_LENGTH: usize = 256;
/// Caps the memory of a single search that runs away.
const LONGEST_SEARCH: Duration = Duration::from_secs(10);

/// An epoch or generation, and an offset. Neither ever falls.
pub(super) type Value = (u64, u64);

/// Finds `from` and leaves `to`, after `began` is invoked and before `proof` completes.
#[derive(Clone, Copy)]
pub(super) struct Access<'h> {
    pub(super) from: Value,
    pub(super) to: Value,
    pub(super) began: &'h Operation,
    pub(super) proof: &'h Operation,
}

pub(super) enum Judgement<'h> {
    Linearizable,
    /// With a few accesses that are impossible by themselves.
    Impossible(Vec<Access<'h>>),
    Undecided,
}

impl<'h> Access<'h> {
    pub(super) fn read(value: Value, by: &'h Operation) -> Self {
        Self { from: value, to: value, began: by, proof: by }
    }

    /// Raises the epoch or generation, and keeps the offset.
    pub(super) fn take_over(to: Value, by: &'h Operation) -> Self {
        Self { from: (to.0.saturating_sub(1), to.1), to, began: by, proof: by }
    }

    fn called(&self) -> Duration {
        self.began.invoked
    }

    /// A proof that comes too early is an uncommitted read, which is reported as that.
    fn returned(&self) -> Duration {
        self.proof.completed.max(self.called())
    }
}

/// Cuts the history where nothing is in progress. Each piece starts with the access that left the
/// highest value in the piece before.
pub(super) fn judge(mut accesses: Vec<Access>, deadline: Instant) -> Judgement {
    accesses.sort_by_key(Access::called);
    let mut piece = Vec::new();
    let mut busy_until = Duration::ZERO;
    for (index, access) in accesses.iter().enumerate() {
        piece.push(*access);
        busy_until = busy_until.max(access.returned());
        let may_cut = |next: &Access| piece.len() >= PIECE_LENGTH && next.called() > busy_until;
        if accesses.get(index + 1).is_none_or(may_cut) {
            match search(&piece, deadline) {
                CheckResult::Ok => {}
                CheckResult::Illegal => return Judgement::Impossible(shrink(piece, deadline)),
                CheckResult::Unknown => return Judgement::Undecided,
            }
            piece = piece.into_iter().max_by_key(|access| access.to).into_iter().collect();
        }
    }
    Judgement::Linearizable
}

/// Drops ever shorter runs of accesses, as long as the rest stays impossible.
fn shrink(mut accesses: Vec<Access>, deadline: Instant) -> Vec<Access> {
    let mut run = accesses.len();
    while run > 1 {
        run = run.div_ceil(2);
        let mut start = 0;
        while start < accesses.len() {
            let rest = [&accesses[..start], &accesses[accesses.len().min(start + run)..]].concat();
            if search(&rest, deadline) == CheckResult::Illegal {
                accesses = rest;
            } else {
                start += run;
            }
        }
    }
    accesses
}

fn search(accesses: &[Access], deadline: Instant) -> CheckResult {
    let time_left = deadline.saturating_duration_since(Instant::now());
    if time_left.is_zero() {
        return CheckResult::Unknown;
    }
    let known = accesses.iter().map(|a| step(a.from, a.to, a.called(), a.returned()));
    let steps: Vec<_> = known.chain(bridges(accesses)).collect();
    porcupine_rs::check_operations_timeout(&steps, time_left.min(LONGEST_SEARCH))
}

fn bridges(accesses: &[Access]) -> Vec<Step> {
    // A bridge from a value follows every access that leaves that value. Calling it no sooner than
    // the last of them rules out no order, and spares the search many dead ends.
    let mut values = BTreeMap::from([(Register::init(), Duration::ZERO)]);
    let mut left = BTreeSet::new();
    for access in accesses {
        values.entry(access.from).or_default();
        let last_call = values.entry(access.to).or_default();
        *last_call = access.called().max(*last_call);
        left.extend((access.from != access.to).then_some(access.from));
    }
    let gaps = values.iter().zip(values.keys().skip(1));
    gaps.filter(|((from, _), to)| !left.contains(from) && to.1 >= from.1)
        .map(|((&from, &called), &to)| step(from, to, called, Duration::MAX))
        .collect()
}

type Step = porcupine_rs::Operation<Register>;

fn step(from: Value, to: Value, called: Duration, returned: Duration) -> Step {
    let nanos = |time: Duration| i64::try_from(time.as_nanos()).unwrap_or(i64::MAX);
    let (call_time, return_time) = (nanos(called), nanos(returned));
    Step { client_id: None, call_time, return_time, op: (from, to), metadata: None }
}

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = Value;
    type Op = (Value, Value);
    type Metadata = ();

    fn init() -> Value {
        (0, 0)
    }

    fn step(value: &Value, &(from, to): &(Value, Value)) -> (bool, Value) {
        (*value == from && to >= from, to)
    }
}
