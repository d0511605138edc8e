//! Which streams and clients a workload has. Together they make a few hundred operations a second.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;

use super::writer::{Shape, Writer};
use super::{Kind, bank, consumer, retrier, usurper, writer};

const ORDERS: &str = "orders";
const ITEMS: &str = "items";
const IDLE: &str = "idle";

pub(super) struct Plan {
    pub(super) streams: Vec<Stream>,
    pub(super) roles: Vec<Role>,
}

pub(super) struct Stream {
    pub(super) name: &'static str,
    pub(super) groups: Vec<&'static str>,
}

#[derive(Clone)]
pub(super) enum Role {
    Writer(Writer),
    IdleWriter { stream: &'static str },
    Retrier { stream: &'static str },
    Auditor { stream: &'static str, lag: Duration },
    RivalConsumer { stream: &'static str },
    Usurper { stream: &'static str },
    Prober { node: usize, streams: Vec<&'static str> },
    Customer,
    Teller { producer: &'static str },
}

impl Plan {
    pub(super) fn new(kind: Kind, node_count: usize, rng: &mut StdRng) -> Self {
        let has = |part| kind == part || kind == Kind::Mixed;
        let mut plan = Self { streams: Vec::new(), roles: Vec::new() };

        // Well behind both `keep` and the stream's other groups, to tempt retention.
        plan.add_audited(ORDERS, &[usurper::GROUP], rng.random_range(2000..4000));
        plan.roles.extend([Role::Retrier { stream: ORDERS }, Role::Usurper { stream: ORDERS }]);
        if kind != Kind::Bank {
            let groups: &[_] = if has(Kind::Rivals) { &[consumer::RIVALS_GROUP] } else { &[] };
            plan.add_audited(ITEMS, groups, rng.random_range(0..1500));
        }

        let writers = if kind == Kind::Mixed { 1 } else { 3 };
        let writer = |producer: String, shapes| {
            Role::Writer(Writer { producer, streams: &[ORDERS, ITEMS], shapes })
        };
        if has(Kind::Append) {
            plan.roles
                .extend((0..writers).map(|n| writer(format!("append-{n}"), &[Shape::Single])));
        }
        if has(Kind::Transactions) {
            let shapes = &[Shape::Small, Shape::Small, Shape::Staged, Shape::Aborted];
            plan.roles.extend((0..writers).map(|n| writer(format!("transact-{n}"), shapes)));
        }
        if has(Kind::Rivals) {
            let shapes = &[Shape::Single, Shape::Single, Shape::Small, Shape::Staged];
            plan.roles.extend((0..2 * writers).map(|n| writer(format!("rival-{}", n / 2), shapes)));
            plan.roles.extend((0..2).map(|_| Role::RivalConsumer { stream: ITEMS }));
        }
        if has(Kind::Bank) {
            plan.add_audited(bank::TRANSFERS, &[bank::GROUP], 0);
            plan.add_audited(bank::DEBITS, &[], rng.random_range(0..1500));
            plan.add_audited(bank::CREDITS, &[], rng.random_range(0..1500));
            plan.roles.push(Role::Customer);
            plan.roles.extend(["teller-0", "teller-1"].map(|producer| Role::Teller { producer }));
        }

        let streams: Vec<_> = plan.streams.iter().map(|stream| stream.name).collect();
        plan.roles
            .extend((0..node_count).map(|node| Role::Prober { node, streams: streams.clone() }));
        // An idle stream pins the log's head, which exercises the cleaner. Without one the head is
        // purged, which exercises snapshots.
        if rng.random_ratio(1, 3) {
            plan.streams.push(Stream { name: IDLE, groups: Vec::new() });
            plan.roles.push(Role::IdleWriter { stream: IDLE });
        }
        plan
    }

    pub(super) fn producers(&self) -> BTreeSet<&str> {
        self.roles.iter().filter_map(Role::producer).collect()
    }

    fn add_audited(&mut self, name: &'static str, other_groups: &[&'static str], lag_ms: u64) {
        let groups = [&[consumer::AUDIT_GROUP], other_groups].concat();
        self.streams.push(Stream { name, groups });
        self.roles.push(Role::Auditor { stream: name, lag: Duration::from_millis(lag_ms) });
    }
}

impl Role {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Writer(_) | Self::IdleWriter { .. } => "writer",
            Self::Retrier { .. } => "retrier",
            Self::Auditor { .. } => "auditor",
            Self::RivalConsumer { .. } => "consumer",
            Self::Usurper { .. } => "usurper",
            Self::Prober { .. } => "prober",
            Self::Customer => "customer",
            Self::Teller { .. } => "teller",
        }
    }

    fn producer(&self) -> Option<&str> {
        match self {
            Self::Writer(writer) => Some(&writer.producer),
            Self::IdleWriter { .. } => Some(writer::IDLE_PRODUCER),
            Self::Retrier { .. } => Some(retrier::PRODUCER),
            Self::Customer => Some(bank::CUSTOMER),
            Self::Teller { producer } => Some(producer),
            Self::Auditor { .. }
            | Self::RivalConsumer { .. }
            | Self::Usurper { .. }
            | Self::Prober { .. } => None,
        }
    }
}
