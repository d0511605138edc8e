//! Skips the changes that DDL has committed ahead of the progress, and passes the rest on.

use async_trait::async_trait;
use bytes::Bytes;

use super::ledger::Stored;
use super::link::{Reach, replay_again};
use super::tables::MysqlKeeper;
use crate::merge::MergingSession;
use crate::sink::{Delivery, Progress, Session};
use crate::{Error, Result};

pub(super) struct MysqlSession {
    inner: MergingSession<MysqlKeeper>,
    /// An earlier session has applied the changes before it.
    skips_below: u64,
    /// With no progress stored, the runtime cannot tell that there has been a seek. So the ledger has
    /// the offset of the first change, and one that differs shows it.
    expected_first: Option<u64>,
    progress: Option<Progress>,
    has_jumped: bool,
}

impl MysqlSession {
    pub fn new(keeper: MysqlKeeper, stored: &Stored) -> Self {
        Self {
            inner: MergingSession::new(keeper),
            skips_below: stored.applied_offset,
            expected_first: stored.first_offset,
            progress: stored.progress.clone(),
            has_jumped: false,
        }
    }

    fn reach(&mut self) -> &mut Reach {
        &mut self.inner.plain.keeper.link.reach
    }

    fn skip_nothing(&mut self) {
        (self.skips_below, self.expected_first) = (0, None);
        *self.reach() = Reach::default();
    }

    async fn write_in_order(&mut self, deliveries: &[Delivery]) -> Result<()> {
        let (Some(first), Some(last)) = (deliveries.first(), deliveries.last()) else {
            return Ok(());
        };
        if self.expected_first.take().is_some_and(|expected| expected != first.offset) {
            self.skip_nothing();
            self.inner.jump().await?;
        }
        let (has_progress, reach) = (self.progress.is_some(), self.reach());
        reach.first_offset = reach.first_offset.or(Some(first.offset)).filter(|_| !has_progress);
        reach.has_ordered = true;
        let applied = deliveries.partition_point(|it| it.offset < self.skips_below);
        self.inner.write(&deliveries[applied..]).await?;
        self.reach().applied_offset = self.skips_below.max(last.offset + 1);
        Ok(())
    }

    async fn replay(&mut self, delivery: &Delivery) -> Result<()> {
        // The replay knows the changes of tables only as far as the progress.
        if self.reach().applied_offset > self.reach().committed_offset && !self.reach().has_ordered
        {
            return Err(Error::stop(
                "the target has a part of a source transaction that changes a table; let the sink \
                 get past it first",
            ));
        }
        self.inner.write(std::slice::from_ref(delivery)).await?;
        if self.reach().has_lost_replays {
            return Err(replay_again());
        }
        self.reach().has_keyless_replays |= delivery.table.as_ref().is_some_and(|it| !it.has_key());
        Ok(())
    }
}

#[async_trait]
impl Session for MysqlSession {
    async fn write(&mut self, mut deliveries: &[Delivery]) -> Result<()> {
        while let Some(at) = deliveries.iter().position(|it| self.reach().is_behind(it)) {
            self.write_in_order(&deliveries[..at]).await?;
            self.replay(&deliveries[at]).await?;
            deliveries = &deliveries[at + 1..];
        }
        self.write_in_order(deliveries).await
    }

    async fn commit(&mut self, progress: &Progress) -> Result<Option<Bytes>> {
        let place = |it: &Progress| (it.stream_id.clone(), it.offset);
        let has_jumped = std::mem::take(&mut self.has_jumped);
        // Before a rewind the stream goes on where it was.
        if has_jumped && self.progress.as_ref().map(place) != Some(place(progress)) {
            self.skip_nothing();
        } else if self.expected_first.is_some_and(|expected| expected < progress.offset) {
            self.skip_nothing();
            self.inner.jump().await?;
        }
        self.inner.commit(progress).await?;
        self.progress = Some(progress.clone());
        Ok(None)
    }

    async fn jump(&mut self) -> Result<()> {
        self.has_jumped = true;
        self.inner.jump().await
    }
}
