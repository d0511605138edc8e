//! Writes batches to a session, commits where transactions end, and answers those who wait.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::Ended;
use super::feed::{Batch, Feed};
use super::parking::Parking;
use super::replay::replay;
use super::resume::Recorded;
use crate::runtime::task::{Context, Goal, Request};
use crate::sink::{Delivery, Progress, Session};
use crate::verify::Repair;
use crate::{Error, ErrorKind, Result};

/// How far the group may trail a target that stores its own progress. It saves most of the writes
/// to the log, and costs only that the stream keeps those records a moment longer.
const RECORD_DELAY: Duration = Duration::from_millis(200);

pub(super) struct Applier<'a> {
    task: &'a Context,
    session: Box<dyn Session>,
    feed: Feed,
    parking: Parking<'a>,
    /// What the target has committed.
    progress: Progress,
    group_offset: u64,
    record_at: Option<Instant>,
    /// Whole transactions that are written and not committed.
    gathered: Option<Gathered>,
    /// A part of a transaction, or of the session's open batch, is written, so nothing can be committed.
    is_mid_transaction: bool,
}

struct Gathered {
    end_offset: u64,
    bytes: u64,
    commit_at: Instant,
}

impl<'a> Applier<'a> {
    pub fn new(
        task: &'a Context,
        session: Box<dyn Session>,
        feed: Feed,
        parking: Parking<'a>,
        progress: Progress,
        group_offset: u64,
    ) -> Self {
        *task.verifying.offset.lock() = Some(progress.offset);
        let record_at = (progress.offset > group_offset).then(Instant::now);
        let (gathered, is_mid_transaction) = (None, false);
        Self {
            task,
            session,
            feed,
            parking,
            progress,
            group_offset,
            record_at,
            gathered,
            is_mid_transaction,
        }
    }

    /// `waiting` outlasts the session, for the next to answer.
    pub async fn run(
        &mut self,
        requests: &mut mpsc::Receiver<Request>,
        waiting: &mut Vec<Request>,
    ) -> Result<Infallible, Ended> {
        loop {
            // A replay or a repair goes before the next change, which the target may be refusing.
            waiting.extend(std::iter::from_fn(|| requests.try_recv().ok()));
            self.settle(waiting).await?;
            let commit_at = self.gathered.as_ref().filter(|_| !self.is_mid_transaction);
            let due = commit_at.map(|it| it.commit_at).into_iter().chain(self.record_at).min();
            tokio::select! {
                batch = self.feed.next() => self.apply(batch?, waiting).await?,
                Some(request) = requests.recv() => waiting.push(request),
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }

    /// The group's, when this session took it.
    pub fn seek_count(&self) -> u64 {
        self.progress.seek_count
    }

    /// Whether the next session would park what this one was refused.
    pub fn has_batch_to_park(&self) -> bool {
        let batch = self.session.open_batch();
        batch.is_some_and(|batch| batch.is_to_be_parked && !self.parking.is_parking(&batch))
    }

    /// Whether a commit at this offset would fall inside the session's open batch.
    fn splits_batch(&self, end_offset: u64) -> bool {
        let offsets = self.session.open_batch().map(|batch| batch.offsets);
        offsets.is_some_and(|offsets| offsets.start < end_offset && end_offset < offsets.end)
    }

    async fn apply(&mut self, mut batch: Batch, waiting: &mut Vec<Request>) -> Result<(), Ended> {
        let ends = std::mem::take(&mut batch.ends);
        let applied = self.write_batch(batch, ends.last().copied(), waiting).await;
        let Err(Ended::Failed(Error { kind: ErrorKind::Refused { offset }, .. })) = applied else {
            return applied;
        };
        // The transactions before the refused one are rolled back with it. They get their own commit.
        let gathered = self.gathered.as_ref().map(|gathered| gathered.end_offset);
        let is_sound = |end: &u64| *end <= offset && !self.splits_batch(*end);
        let sound = ends.into_iter().chain(gathered).filter(is_sound).max();
        match sound.filter(|end| *end > self.progress.offset) {
            Some(end) => Err(Ended::Again { commit_at: Some(end) }),
            None => {
                self.record(None).await?;
                applied
            }
        }
    }

    async fn write_batch(
        &mut self,
        Batch { mut deliveries, bytes, must_commit, failure, .. }: Batch,
        last_end: Option<u64>,
        waiting: &mut Vec<Request>,
    ) -> Result<(), Ended> {
        let whole = deliveries.partition_point(|it| last_end.is_some_and(|end| it.offset < end));
        let unfinished = deliveries.split_off(whole);
        if let Some(end_offset) = last_end {
            self.write(deliveries).await?;
            if !self.parking.is_for_batches() {
                self.task.reporter.running();
            }
            let (now, gathering) = (Instant::now(), self.session.gathering());
            let commit_at = now.checked_add(gathering.time).unwrap_or(now);
            let gathered =
                self.gathered.get_or_insert(Gathered { end_offset, bytes: 0, commit_at });
            (gathered.end_offset, gathered.bytes) = (end_offset, gathered.bytes + bytes);
            if must_commit || failure.is_some() || gathered.bytes >= gathering.bytes {
                gathered.commit_at = now;
            }
            self.is_mid_transaction = self.splits_batch(end_offset);
            self.settle(waiting).await?;
        } else if let Some(gathered) = &mut self.gathered {
            gathered.bytes += bytes;
        }
        if let Some(failure) = failure {
            return Err(failure.into());
        }
        self.is_mid_transaction |= !unfinished.is_empty();
        Ok(self.write(unfinished).await?)
    }

    async fn write(&mut self, deliveries: Vec<Delivery>) -> Result<()> {
        let deliveries = self.parking.divert(deliveries).await?;
        if self.parking.is_for_batches() {
            // Such a session moves past them as soon as it sends what follows.
            self.parking.commit().await?;
        }
        if deliveries.is_empty() { Ok(()) } else { self.session.write(&deliveries).await }
    }

    /// Does all that is due, or that someone waits for.
    async fn settle(&mut self, waiting: &mut Vec<Request>) -> Result<(), Ended> {
        let now = Instant::now();
        if self.record_at.is_some_and(|at| at <= now) {
            self.record(None).await?;
        }
        if self.is_mid_transaction {
            return Ok(());
        }
        waiting.retain(|(_, request)| !request.is_abandoned());
        let is_met = |goal: &Goal, reached: u64| match goal {
            Goal::CatchUp { offset } => *offset <= reached,
            Goal::Replay | Goal::Repair(_) => true,
        };
        if let Some(Gathered { end_offset, commit_at, .. }) = self.gathered
            && (commit_at <= now || waiting.iter().any(|(goal, _)| is_met(goal, end_offset)))
        {
            self.commit(Progress { offset: end_offset, ..self.progress.clone() }).await?;
            if self.parking.is_spent() {
                self.replay().await?;
            }
        }
        while let Some(at) = waiting.iter().position(|(goal, _)| is_met(goal, self.progress.offset))
        {
            self.record(None).await?;
            let outcome = match &waiting[at].0 {
                Goal::Replay => self.replay().await,
                Goal::Repair(repair) => self.repair(repair).await,
                Goal::CatchUp { .. } => Ok(()),
            };
            match outcome {
                Ok(()) => waiting.swap_remove(at).1.answer(Vec::new()),
                Err(error) if error.kind == ErrorKind::Transient => return Err(error.into()),
                Err(error) => {
                    waiting.swap_remove(at).1.answer(vec![error.into()]);
                    return Err(Ended::Again { commit_at: None });
                }
            }
        }
        Ok(())
    }

    async fn commit(&mut self, progress: Progress) -> Result<()> {
        // Parked changes must be safe before the target moves past them.
        self.parking.commit().await?;
        let progress = Progress { parked_end: self.parking.end_offset(), ..progress };
        let handle = self.session.commit(&progress).await?;
        *self.task.verifying.offset.lock() = Some(progress.offset);
        (self.progress, self.gathered) = (progress, None);
        self.record_at.get_or_insert_with(|| Instant::now() + RECORD_DELAY);
        if handle.is_some() {
            self.record(handle).await?;
            self.session.publish().await?;
        }
        Ok(())
    }

    /// Brings the group up to the target.
    async fn record(&mut self, handle: Option<Bytes>) -> Result<()> {
        if self.progress.offset > self.group_offset {
            self.feed.commit(Recorded { progress: Some(self.progress.clone()), handle }).await?;
        } else if handle.is_some() {
            return Err(Error::stop("a sink that commits in two phases cannot replay changes"));
        }
        (self.group_offset, self.record_at) = (self.group_offset.max(self.progress.offset), None);
        Ok(())
    }

    async fn repair(&mut self, repair: &Repair) -> Result<()> {
        let Context { pipeline, name, .. } = self.task;
        let sink = (pipeline.name.as_str(), pipeline.task_id(name).unwrap_or_default());
        let deliveries = repair.deliveries(self.task.client(), sink, self.progress.offset).await?;
        if deliveries.is_empty() {
            return Ok(());
        }
        self.session.write(&deliveries).await?;
        self.commit(self.progress.clone()).await
    }

    async fn replay(&mut self) -> Result<()> {
        if self.parking.is_empty() {
            return Ok(());
        }
        let replayed = replay(&mut self.parking, &mut *self.session, &self.progress).await?;
        self.commit(Progress { replayed, ..self.progress.clone() }).await?;
        self.parking.forget_before(replayed).await
    }
}
