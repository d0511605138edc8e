//! One client of the cluster, and how its calls become operations of the history.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use forebay_client::{
    Ack, Appended, Client, ClientOptions, Error, Producer, ProducerOptions, Reason, Ticket,
};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::payload::{self, Draft};
use super::raw::Node;
use crate::history::{Call, Failure, Outcome, Pending, Recorder, Reply};

/// The result of a call that has been recorded.
pub(super) type Step<T = ()> = Result<T, Failure>;

/// What all the clients share.
pub(super) struct World {
    pub(super) recorder: Recorder,
    pub(super) nodes: Vec<Node>,
    next_write: AtomicU64,
}

impl World {
    pub(super) fn new(addresses: Vec<String>, recorder: Recorder) -> Result<Self> {
        recorder.set_nodes(addresses.clone());
        let nodes = addresses.into_iter().map(Node::new).collect::<Result<_>>()?;
        Ok(Self { recorder, nodes, next_write: AtomicU64::new(0) })
    }
}

/// An error, with what it says of the outcome.
pub(super) struct Setback {
    pub(super) failure: Failure,
    pub(super) in_doubt: bool,
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        let failure = Failure {
            reason: error.reason(),
            message: error.to_string(),
            offsets: error.offsets(),
        };
        Self { failure, in_doubt: error.may_have_written() }
    }
}

pub(super) struct Actor {
    name: Arc<str>,
    pub(super) world: Arc<World>,
    pub(super) client: Client,
    pub(super) rng: StdRng,
}

impl Actor {
    /// Some clients ride out a fault, and others give up with writes in doubt.
    pub(super) async fn new(name: &str, world: &Arc<World>, seeds: &mut StdRng) -> Result<Self> {
        let retry_for = Duration::from_millis([100, 1000, 10_000][seeds.random_range(0..3)]);
        let options =
            ClientOptions::default().retry_for(retry_for).follow_leader(seeds.random_ratio(2, 3));
        Self::connect(name, world, seeds, options).await
    }

    pub(super) async fn patient(
        name: &str,
        world: &Arc<World>,
        seeds: &mut StdRng,
    ) -> Result<Self> {
        Self::connect(name, world, seeds, ClientOptions::default()).await
    }

    async fn connect(
        name: &str,
        world: &Arc<World>,
        seeds: &mut StdRng,
        options: ClientOptions,
    ) -> Result<Self> {
        // The order decides which node it reads through.
        let mut addresses: Vec<_> = world.nodes.iter().map(|node| node.address.clone()).collect();
        addresses.shuffle(seeds);
        let client = Client::connect_with(addresses, options).await;
        let client = client.with_context(|| format!("client {name} cannot connect"))?;
        Ok(Self { name: name.into(), world: world.clone(), client, rng: StdRng::from_rng(seeds) })
    }

    pub(super) async fn pause(&mut self, milliseconds: Range<u64>) {
        tokio::time::sleep(Duration::from_millis(self.rng.random_range(milliseconds))).await;
    }

    pub(super) fn any_node(&mut self) -> usize {
        self.rng.random_range(0..self.world.nodes.len())
    }

    pub(super) fn is_healed(&self) -> bool {
        self.world.recorder.inspect(|history| history.healed.is_some())
    }

    /// An empty transaction with a new id.
    pub(super) fn draft(&self, producer: &str, epoch: u64) -> Draft {
        Draft::new(self.world.next_write.fetch_add(1, Ordering::Relaxed), producer, epoch)
    }

    pub(super) fn invoke(&self, call: Call) -> Pending {
        self.world.recorder.invoke(&self.name, call)
    }

    /// Records `call` around `action`, which must not have started.
    pub(super) async fn perform<T>(
        &self,
        call: Call,
        action: impl Future<Output = Result<T, impl Into<Setback>>>,
        reply: impl FnOnce(&T) -> Reply,
    ) -> Step<T> {
        let pending = self.invoke(call);
        settle(pending, action.await, reply)
    }

    pub(super) async fn open(&self, name: &str, options: ProducerOptions) -> Step<Producer> {
        let reply = |producer: &Producer| Reply::Opened {
            epoch: producer.epoch(),
            position: producer.position().map(|bytes| payload::read_position(bytes)),
        };
        let call = Call::Open { producer: name.into() };
        self.perform(call, self.client.producer(options), reply).await
    }

    /// Queues a transaction, and leaves its answer to be awaited.
    pub(super) async fn submit(&self, producer: &Producer, draft: &Draft) -> Submitted {
        let pending = self.invoke(Call::Write(draft.write.clone()));
        Submitted { pending, ticket: producer.commit(draft.commit()).await }
    }
}

/// A commit that has been handed to the SDK.
pub(super) struct Submitted {
    pub(super) pending: Pending,
    pub(super) ticket: Result<Ticket, Error>,
}

impl Submitted {
    pub(super) async fn answer(self) -> Step {
        let reply = |ack: &Ack| {
            let since_epoch = ack.append_time.duration_since(UNIX_EPOCH).unwrap_or_default();
            written(&ack.appended, since_epoch.as_micros() as i64)
        };
        settle(self.pending, async { self.ticket?.await }.await, reply).map(drop)
    }
}

pub(super) fn written(appended: &[Appended], time_us: i64) -> Reply {
    let range = |part: &Appended| (part.stream.clone(), part.start_offset..part.end_offset);
    Reply::Written { offsets: appended.iter().map(range).collect(), time_us }
}

pub(super) fn is_fenced(failure: &Failure) -> bool {
    failure.reason == Some(Reason::Fenced)
}

fn settle<T>(
    pending: Pending,
    result: Result<T, impl Into<Setback>>,
    reply: impl FnOnce(&T) -> Reply,
) -> Step<T> {
    match result.map_err(Into::into) {
        Ok(value) => {
            pending.complete(Outcome::Ok(reply(&value)));
            Ok(value)
        }
        Err(Setback { failure, in_doubt }) => {
            let outcome = if in_doubt { Outcome::Info } else { Outcome::Fail };
            pending.complete(outcome(failure.clone()));
            Err(failure)
        }
    }
}
