//! Frees the middle of the log.
//!
//! Purging removes only a prefix, so one idle stream would pin every later byte of every other. The
//! cleaner rewrites a segment that is mostly dead, with each dead batch reduced to a stub. The heads
//! stay, so the entries replicate and replay like any others.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::disk::blocking;
use crate::error::{Error, Result};
use crate::log::{Entry, SegmentInfo};
use crate::node::Node;
use crate::pb::Part;
use crate::store::Health;

/// Leaves time for a purge, which frees a segment at no cost, to get there first.
const PASS_INTERVAL: Duration = Duration::from_secs(3);
/// The least that a rewrite should free, as a share of the segment: one in this many bytes.
const WORTHWHILE: u64 = 3;

#[derive(Default)]
pub(super) struct Cleaner {
    passed: Option<Instant>,
    /// The bytes that the log held beyond the live ones after the last pass.
    slack_bytes: u64,
    /// What a segment is known to hold besides batches, by first index: heads cannot be freed.
    overhead_bytes: HashMap<u64, u64>,
}

impl Cleaner {
    pub async fn run(&mut self, node: &Node) -> Result<()> {
        let is_short = node.host.disk.space().room_bytes < node.host.log.segment_bytes();
        // Only the index tells what is dead.
        if self.passed.is_some_and(|at| at.elapsed() < PASS_INTERVAL)
            || node.host.store.index.health() != Health::Sound
        {
            return Ok(());
        }
        // A pass reads the whole index, so it waits until enough has died since the last.
        let slack_now = slack_bytes(node);
        self.slack_bytes = self.slack_bytes.min(slack_now);
        let threshold = if is_short {
            1024 * 1024
        } else {
            (node.host.log.segment_bytes() / 2).max(node.host.log.bytes() / 100)
        };
        if slack_now - self.slack_bytes >= threshold {
            if is_short {
                node.host.log.roll().await?;
            }
            self.pass(node).await?;
        }
        self.passed = Some(Instant::now());
        Ok(())
    }

    async fn pass(&mut self, node: &Node) -> Result<()> {
        // The active segment cannot be cleaned, so what is dead in it is left for a later pass to see.
        let mut left_bytes = slack_bytes(node).saturating_sub(node.host.log.active_bytes());
        let segments = node.host.log.sealed_segments();
        let first_index = segments.first().map_or(u64::MAX, |segment| segment.indexes.start);
        self.overhead_bytes.retain(|first, _| *first >= first_index);
        for segment in segments {
            let started = Instant::now();
            let Some(freed_bytes) = self.clean(node, &segment).await? else { return Ok(()) };
            left_bytes = left_bytes.saturating_sub(freed_bytes);
            // At most half of the disk's time.
            sleep(started.elapsed()).await;
        }
        self.slack_bytes = left_bytes;
        Ok(())
    }

    /// Returns the bytes freed, or `None` if it is too early, as when this node cannot tell yet what is dead.
    async fn clean(&mut self, node: &Node, segment: &SegmentInfo) -> Result<Option<u64>> {
        let (log, indexes) = (&node.host.log, segment.indexes.clone());
        if indexes.end <= log.indexes().start {
            return Ok(Some(segment.bytes));
        }
        let store = node.host.store.clone();
        let Some(live) = blocking(move || store.live_parts(&indexes)).await? else {
            return Ok(None);
        };
        if segment.indexes.end > node.backups.first_index(node.host.disk.space()) {
            return Ok(None);
        }
        let overhead = self.overhead_bytes.get(&segment.indexes.start).copied();
        let kept_bytes = live.bytes + overhead.unwrap_or(0);
        if segment.bytes.saturating_sub(kept_bytes) <= segment.bytes / WORTHWHILE {
            return Ok(Some(0));
        }
        let disk = node.host.disk.clone();
        if !blocking(move || disk.make_room(kept_bytes)).await? {
            return Ok(None);
        }
        let live_bytes = live.bytes;
        let stub_dead = move |index, entry: Option<Entry>| {
            let mut entry = entry?;
            let dead =
                (0..).zip(&mut entry.parts).filter(|(number, _)| !live.contains(index, *number));
            dead.for_each(|(_, part)| *part = Part::stub());
            Some(entry)
        };
        let new_bytes = match log.rewrite(segment.indexes.clone(), stub_dead).await {
            Err(Error::Unmended { index, .. }) => {
                log.report_damage(index);
                return Ok(Some(0));
            }
            rewritten => rewritten?,
        };
        self.overhead_bytes.insert(segment.indexes.start, new_bytes.saturating_sub(live_bytes));
        Ok(Some(segment.bytes.saturating_sub(new_bytes)))
    }
}

/// What the log holds besides retained and staged batches: dead ones, and heads.
fn slack_bytes(node: &Node) -> u64 {
    let live_bytes = node
        .host
        .store
        .state()
        .streams
        .values()
        .map(|stream| stream.retained_bytes() + stream.staged_bytes())
        .sum();
    node.host.log.bytes().saturating_sub(live_bytes)
}
