//! Producers that use the SDK.

use std::time::Duration;

use forebay_client::{Compression, Error, Producer, ProducerOptions};
use rand::RngExt;

use super::actor::{Actor, Step, Submitted};
use super::payload::{Draft, filler};
use crate::history::{Call, Reply};

pub(super) const IDLE_PRODUCER: &str = "idle";

/// Small, so that a transaction of a few kilobytes is staged in several chunks.
const BATCH_BYTES: usize = 4096;
const MOST_IN_FLIGHT: usize = 5;
/// Short enough for some faults to outlast it.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) enum Shape {
    /// One record.
    Single,
    /// A few records in one request, for any of the streams.
    Small,
    Staged,
    /// Staged, and then aborted.
    Aborted,
}

#[derive(Clone)]
pub(super) struct Writer {
    /// Writers with the same producer are rivals.
    pub(super) producer: String,
    pub(super) streams: &'static [&'static str],
    pub(super) shapes: &'static [Shape],
}

impl Writer {
    /// Ends by itself after a while, so that positions are read back even without faults.
    pub(super) async fn session(&self, actor: &mut Actor) -> Step {
        let compressions = [Compression::None, Compression::Lz4, Compression::Zstd];
        let options = ProducerOptions::named(&self.producer)
            .batch_bytes(BATCH_BYTES)
            .transaction_timeout(TRANSACTION_TIMEOUT)
            .compression(compressions[actor.rng.random_range(0..compressions.len())]);
        let producer = actor.open(&self.producer, options).await?;
        for _ in 0..actor.rng.random_range(10..80) {
            match self.shapes[actor.rng.random_range(0..self.shapes.len())] {
                Shape::Single => self.pipeline(actor, &producer, 1).await?,
                Shape::Small => self.pipeline(actor, &producer, 4).await?,
                Shape::Staged => self.stage(actor, &producer, true).await?,
                Shape::Aborted => self.stage(actor, &producer, false).await?,
            }
            actor.pause(40..120).await;
        }
        Ok(())
    }

    /// Sends several transactions before it waits for any.
    async fn pipeline(&self, actor: &mut Actor, producer: &Producer, most_records: usize) -> Step {
        let mut in_flight = Vec::new();
        for _ in 0..actor.rng.random_range(1..=MOST_IN_FLIGHT) {
            let count = actor.rng.random_range(1..=most_records);
            let draft = self.draft(actor, producer, count);
            let submitted = actor.submit(producer, &draft).await;
            let is_queued = submitted.ticket.is_ok();
            in_flight.push(submitted);
            if !is_queued {
                break;
            }
            // Without a pause they share one request.
            if actor.rng.random() {
                actor.pause(0..2).await;
            }
        }
        let mut outcome = Ok(());
        for submitted in in_flight {
            outcome = outcome.and(submitted.answer().await);
        }
        outcome
    }

    async fn stage(&self, actor: &mut Actor, producer: &Producer, commits: bool) -> Step {
        let count = actor.rng.random_range(15..40);
        let draft = self.draft(actor, producer, count);
        let mut transaction = producer.begin();
        let staging = async {
            for (stream, record) in draft.records() {
                transaction.send(stream, record).await?;
            }
            producer.flush().await?;
            Ok::<_, Error>(())
        };
        actor.perform(Call::Stage(draft.write.clone()), staging, |()| Reply::Done).await?;

        // While it is open, readers must not see it and later writes must get past it.
        actor.pause(20..150).await;
        if actor.rng.random() {
            self.pipeline(actor, producer, 1).await?;
        }
        if commits {
            let pending = actor.invoke(Call::Write(draft.write.clone()));
            let ticket = transaction.commit_with(draft.attachments()).await;
            Submitted { pending, ticket }.answer().await
        } else {
            let call = Call::Abort { write: draft.write.id };
            actor.perform(call, transaction.abort(), |()| Reply::Done).await
        }
    }

    fn draft(&self, actor: &mut Actor, producer: &Producer, record_count: usize) -> Draft {
        let mut draft = actor.draft(&self.producer, producer.epoch());
        for _ in 0..record_count {
            let stream = self.streams[actor.rng.random_range(0..self.streams.len())];
            draft.add(stream, filler(&mut actor.rng, 16, 900), None);
        }
        draft
    }
}

/// Writes once, and then nothing until the faults are over.
pub(super) async fn idle_session(actor: &mut Actor, stream: &'static str) -> Step {
    let producer = actor.open(IDLE_PRODUCER, ProducerOptions::named(IDLE_PRODUCER)).await?;
    loop {
        let mut draft = actor.draft(IDLE_PRODUCER, producer.epoch());
        draft.add(stream, filler(&mut actor.rng, 100, 2000), None);
        actor.submit(&producer, &draft).await.answer().await?;
        actor.pause(400..600).await;
        while !actor.is_healed() {
            actor.pause(100..200).await;
        }
    }
}
