//! A producer that numbers its own requests and sends each attempt to any node. It repeats
//! requests that were answered, reuses sequence numbers, and writes under epochs that are over.

use std::collections::VecDeque;
use std::time::Duration;

use forebay_client::proto::v1::AppendResponse;
use forebay_client::{ProducerOptions, Reason};
use futures::future::join_all;
use rand::RngExt;
use tokio::time::timeout;
use tonic::Response;

use super::actor::{Actor, Step, written};
use super::payload::{Draft, filler};
use super::{prober, raw};
use crate::history::{Call, Failure, Origin};

pub(super) const PRODUCER: &str = "retrier";

/// How far back it repeats requests. The server's window is larger.
const REMEMBERED: usize = 4;
/// Short, so that a node that is cut off does not hold up the writes.
const READ_BACK_TIMEOUT: Duration = Duration::from_millis(300);

pub(super) async fn session(actor: &mut Actor, stream: &'static str) -> Step {
    let mut epoch = open(actor).await?;
    loop {
        let count = actor.rng.random_range(5..30);
        write_in_sequence(actor, stream, epoch, count).await?;
        let stale_epoch = std::mem::replace(&mut epoch, open(actor).await?);
        // One would be next in the old epoch and the other in the new, so only the fence stops them.
        for sequence in [count, 0] {
            let stale = draft(actor, stream, stale_epoch, sequence);
            _ = attempt(actor, &stale).await;
        }
    }
}

async fn open(actor: &Actor) -> Step<u64> {
    Ok(actor.open(PRODUCER, ProducerOptions::named(PRODUCER)).await?.epoch())
}

async fn write_in_sequence(
    actor: &mut Actor,
    stream: &'static str,
    epoch: u64,
    count: u64,
) -> Step {
    let mut answered = VecDeque::new();
    for sequence in 0..count {
        let new = draft(actor, stream, epoch, sequence);
        while let Err(failure) = attempt(actor, &new).await {
            if !may_pass(&failure) {
                return Err(failure);
            }
            actor.pause(20..100).await;
        }
        answered.push_front(new);
        answered.truncate(REMEMBERED);

        // The failures of these are for the checker alone.
        match actor.rng.random_range(0..8) {
            0..3 => {
                let earlier = &answered[actor.rng.random_range(0..answered.len())];
                _ = attempt(actor, earlier).await;
            }
            3 => {
                let impostor = draft(actor, stream, epoch, sequence);
                _ = attempt(actor, &impostor).await;
            }
            _ => read_back(actor, stream).await,
        }
        actor.pause(30..90).await;
    }
    Ok(())
}

/// Right after an answer, a follower is at its most stale.
async fn read_back(actor: &Actor, stream: &str) {
    let read = |node| prober::read(actor, node, stream, Origin::End, false);
    _ = timeout(READ_BACK_TIMEOUT, join_all((0..actor.world.nodes.len()).map(read))).await;
}

fn may_pass(failure: &Failure) -> bool {
    matches!(failure.reason, None | Some(Reason::Unavailable | Reason::Internal | Reason::DiskFull))
}

fn draft(actor: &mut Actor, stream: &'static str, epoch: u64, sequence: u64) -> Draft {
    let mut draft = actor.draft(PRODUCER, epoch);
    draft.write.sequence = Some(sequence);
    for _ in 0..actor.rng.random_range(1..=3) {
        draft.add(stream, filler(&mut actor.rng, 16, 2000), None);
    }
    draft
}

async fn attempt(actor: &mut Actor, draft: &Draft) -> Step {
    let node = actor.any_node();
    let mut producers = actor.world.nodes[node].producers();
    let append = raw::change(producers.append(draft.request()));
    let reply = |response: &Response<AppendResponse>| {
        written(&response.get_ref().appended, response.get_ref().append_time_us)
    };
    actor.perform(Call::Write(draft.write.clone()), append, reply).await.map(drop)
}
