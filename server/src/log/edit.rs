//! Every change to the log but an append. Each is an order to the writer, and is durable on return.

use std::ops::Range;

use tokio::sync::oneshot;

use super::segment::Segment;
use super::writer::{Edit, Order};
use super::{Entry, Load, Log};
use crate::disk::blocking;
use crate::error::{Error, Result};
use crate::pb::{LogId, Part, Vote};

impl Log {
    pub async fn save_vote(&self, vote: Vote) -> Result<()> {
        self.edit(Edit::SaveVote(vote)).await
    }

    /// Durably drops every entry after `last`.
    pub async fn truncate_after(&self, last: Option<LogId>) -> Result<()> {
        let end_index = LogId::next_index(last);
        {
            let mut inner = self.shared.inner.lock();
            if end_index >= inner.indexes().end {
                return Ok(());
            }
            inner.last = last;
            inner.truncations += 1;
            inner.anchored = None;
            while let Some(entry) = inner.tail.pop_back_if(|entry| entry.id.index >= end_index) {
                inner.tail_bytes -= entry.memory_bytes();
            }
        }
        self.edit(Edit::Truncate(last)).await
    }

    /// Durably drops `through` and every entry before it. It may lie past the end of the log.
    pub async fn purge(&self, through: LogId) -> Result<()> {
        {
            let mut inner = self.shared.inner.lock();
            if through.index < inner.indexes().start {
                return Ok(());
            }
            inner.purged = Some(through);
            if through.index + 1 >= inner.indexes().end {
                inner.last = Some(through);
            }
            inner.evict_while(|entry, _| entry.id.index <= through.index);
        }
        self.edit(Edit::Purge(through)).await?;
        let firsts = std::mem::take(&mut self.shared.inner.lock().to_unlink);
        let dir = self.shared.dir.clone();
        // Unlinking gigabytes is slow and nothing depends on it: a restart would finish the job.
        tokio::task::spawn_blocking(move || {
            if let Err(error) =
                firsts.into_iter().try_for_each(|first| Segment::remove(&dir, first))
            {
                tracing::warn!(%error, "cannot remove a purged segment");
            }
        });
        Ok(())
    }

    /// Durably extends the log through `last`, with entries that are lost until they are repaired.
    /// Nothing may be appended meanwhile.
    pub async fn skip_to(&self, last: LogId) -> Result<()> {
        if last.index < self.indexes().end {
            return Ok(());
        }
        self.edit(Edit::Skip(last)).await
    }

    /// Seals the active segment, so that it can be purged or rewritten.
    pub async fn roll(&self) -> Result<()> {
        self.edit(Edit::Roll).await
    }

    /// Replaces a sealed segment by a copy in which `revise` has had its way with each entry. It is
    /// given the entry as found, parts unchecked, or `None` if the head is damaged, and it may block.
    /// Returns the size of the copy.
    ///
    /// A part that fails its checksum is copied as it is. But if a head or a part could not be read
    /// at all, the file stays: the failure may pass, and the copy would lack what is there.
    pub async fn rewrite(
        &self,
        indexes: Range<u64>,
        mut revise: impl FnMut(u64, Option<Entry>) -> Option<Entry> + Send + 'static,
    ) -> Result<u64> {
        let truncations = self.shared.inner.lock().truncations;
        let shared = self.shared.clone();
        let (segment, draft) = blocking(move || {
            let old = match Segment::open_sealed(&shared.dir, indexes.clone()) {
                Err(error) if error.is_not_found() => None,
                opened => Some(opened?),
            };
            let previous_term = old
                .as_ref()
                .and_then(|old| old.previous_term)
                .or_else(|| shared.term_before(indexes.start));
            let (new, draft) =
                Segment::draft(&shared.dir, indexes.start, previous_term.unwrap_or(0))?;
            for index in indexes {
                if shared.closing.is_cancelled() {
                    return Err(Error::Stopped("the log is closed".to_owned()));
                }
                let found = old.as_ref().and_then(|old| old.read(index, Load::AllParts));
                let is_all_there = |entry: &Entry| !entry.parts.contains(&Part::lost());
                match revise(index, found).filter(is_all_there) {
                    Some(entry) => new.append(&[entry], index)?,
                    None if index < shared.inner.lock().indexes().start => {}
                    None => return Err(Error::Unmended { path: new.path, index }),
                }
            }
            draft.sync()?;
            Ok((new, draft))
        })
        .await?;
        let bytes = segment.bytes();
        self.edit(Edit::Replace { segment, draft, truncations }).await.map(|()| bytes)
    }

    async fn edit(&self, edit: Edit) -> Result<()> {
        let (done, finished) = oneshot::channel();
        if self.orders.send(Order::Edit(edit, done)).is_ok() && finished.await.is_ok() {
            return Ok(());
        }
        Err(self.stopped().await)
    }
}
