//! The leases of group holders.
//!
//! They live in the leader's memory, on its monotonic clock, so renewing writes nothing and a jump of
//! the wall clock changes nothing. A new leader starts them all afresh. Safety never rests on a
//! lease, only on the generation: a lease just tells a standby when to stop waiting.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::pb::Group;

pub(crate) const MAX_LEASE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct Leases(Mutex<Term>);

#[derive(Default)]
struct Term {
    number: u64,
    began: Option<Instant>,
    /// By stream number and group name.
    renewed: HashMap<(u64, String), Instant>,
}

impl Leases {
    fn in_term(&self, number: u64) -> MutexGuard<'_, Term> {
        let mut term = self.0.lock();
        if term.number < number {
            *term = Term { number, began: Some(Instant::now()), renewed: HashMap::new() };
        }
        term
    }

    pub fn renew(&self, term: u64, stream_number: u64, group: &str) {
        self.in_term(term).renewed.insert((stream_number, group.to_owned()), Instant::now());
    }

    /// Whether the group has a holder whose lease is running.
    pub fn is_held(&self, term: u64, stream_number: u64, name: &str, group: &Group) -> bool {
        let term = self.in_term(term);
        let renewed = term.renewed.get(&(stream_number, name.to_owned())).copied().or(term.began);
        group.holder.is_some()
            && renewed.is_none_or(|at| at.elapsed() < Duration::from_millis(group.lease_ms))
    }

    /// Notes the term, and forgets leases that must have lapsed.
    pub fn tidy(&self, term: u64) {
        self.in_term(term).renewed.retain(|_, renewed| renewed.elapsed() < MAX_LEASE);
    }
}
