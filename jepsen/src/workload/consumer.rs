//! Holders of groups that use the SDK.

use std::collections::VecDeque;
use std::time::Duration;

use forebay_client::{Consumer, ConsumerOptions, Error, Event, GroupInfo, StoredRecord};
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout};

use super::actor::{Actor, Step};
use super::payload::Transcript;
use crate::history::{Call, GroupCommit, Reply};

pub(super) const AUDIT_GROUP: &str = "audit";
pub(super) const RIVALS_GROUP: &str = "rivals";

const POLL_TIMEOUT: Duration = Duration::from_millis(500);
/// A poll ends at the first transaction end past this.
const POLL_RECORDS: usize = 500;

/// Reads everything, and commits it `lag` later.
pub(super) async fn audit(actor: &mut Actor, stream: &str, lag: Duration) -> Step {
    let mut holder = Holder::acquire(actor, stream, AUDIT_GROUP).await?;
    let mut uncommitted = VecDeque::new();
    loop {
        uncommitted.extend(holder.poll(actor).await?.ends.iter().map(|&end| (Instant::now(), end)));
        // After the faults it only creeps, so that the final reads find what was written under them.
        let due = if actor.is_healed() {
            uncommitted.len().min(1)
        } else {
            uncommitted.partition_point(|(read_at, _)| read_at.elapsed() >= lag)
        };
        if let Some((_, offset)) = uncommitted.drain(..due).next_back() {
            holder.commit(actor, offset).await?;
        }
        actor.pause(80..200).await;
    }
}

/// Reads and commits until its rival takes the group.
pub(super) async fn compete(actor: &mut Actor, stream: &str) -> Step {
    let mut holder = Holder::acquire(actor, stream, RIVALS_GROUP).await?;
    loop {
        let polled = holder.poll(actor).await?;
        // A takeover during this pause makes the commit a stale one.
        actor.pause(40..160).await;
        if let Some(&offset) = polled.ends.last() {
            holder.commit(actor, offset).await?;
        }
    }
}

pub(super) fn position_of(group: &GroupInfo) -> Reply {
    Reply::Group { generation: group.generation, offset: group.offset }
}

pub(super) struct Holder {
    pub(super) consumer: Consumer,
    /// Kept apart from the SDK's own count, which is under test.
    due_offset: u64,
}

#[derive(Default)]
pub(super) struct Polled {
    pub(super) records: Vec<StoredRecord>,
    /// The offset after each transaction.
    pub(super) ends: Vec<u64>,
    transcript: Transcript,
}

impl Holder {
    pub(super) async fn acquire(actor: &Actor, stream: &str, group: &str) -> Step<Self> {
        let call = Call::Acquire { stream: stream.into(), group: group.into() };
        let acquire =
            actor.client.consumer(stream, group, ConsumerOptions::default().create(false));
        let consumer = actor.perform(call, acquire, |held| position_of(held.info())).await?;
        Ok(Self { due_offset: consumer.info().offset, consumer })
    }

    pub(super) async fn poll(&mut self, actor: &Actor) -> Step<Polled> {
        let call =
            Call::Poll { stream: self.consumer.info().stream.clone(), from: self.due_offset };
        let reply = |polled: &Polled| Reply::Polled { records: polled.transcript.records.clone() };
        let polled = actor.perform(call, self.gather(), reply).await?;
        self.due_offset = polled.records.last().map_or(self.due_offset, |last| last.offset + 1);
        Ok(polled)
    }

    pub(super) async fn commit(&mut self, actor: &Actor, to: u64) -> Step {
        let group = self.consumer.info();
        let call = Call::Commit(GroupCommit {
            stream: group.stream.clone(),
            group: group.name.clone(),
            generation: group.generation,
            from: self.consumer.committed_offset(),
            to,
        });
        actor.perform(call, self.consumer.commit(to), |()| Reply::Done).await
    }

    /// Waits for one transaction, and takes as many more as have arrived.
    async fn gather(&mut self) -> Result<Polled, Error> {
        let mut polled = Polled::default();
        let mut is_whole = false;
        while !is_whole || polled.records.len() < POLL_RECORDS {
            let next = self.consumer.next();
            let event =
                if is_whole { next.now_or_never() } else { timeout(POLL_TIMEOUT, next).await.ok() };
            let Some(event) = event.flatten().transpose()? else { break };
            is_whole = matches!(event, Event::TransactionEnd { .. });
            match event {
                Event::Record(record) => {
                    polled.transcript.record(&record);
                    polled.records.push(record);
                }
                Event::TransactionEnd { next_offset } => {
                    polled.transcript.transaction_end(next_offset);
                    polled.ends.push(next_offset);
                }
            }
        }
        Ok(polled)
    }
}
