//! One table's capture: it turns pages into changes, and keeps its progress in the source's state.
//!
//! The state has `table/NAME`, `table/NAME/scan` during a copy, and `table/NAME/shard/ID`. A commit
//! writes only the entries that it changes, so its size does not grow with the number of shards.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::api::{Description, Listing, Record};
use super::clock::SECOND_US;
use super::config::Config;
use super::copy::Scan;
use super::document::Item;
use super::layout::{Identity, Layout};
use super::reader::Page;
use super::shards::{Shards, is_worth_saving, may_be_trimmed};
use crate::source::copy_requests::{Audience, needs_restart};
use crate::source::outbox::{Outbox, change};
use crate::v1::{Change, ChangeId, DynamodbOrigin, Operation, Origin, origin};
use crate::{Error, Result};

pub(super) const PREFIX: &str = "table/";
/// Capture starts this much early, since the clock may be ahead.
const START_MARGIN_US: i64 = 2 * SECOND_US;

/// This is a stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    pub identity: Identity,
    stream_arn: String,
    /// Records from before this are not captured.
    since_us: i64,
    /// Every shard that had a record before this is known.
    listed_us: i64,
    /// The last copy was ended in the belief that no record from before this was still to come.
    copied_us: Option<i64>,
}

pub(super) struct Feed<'a> {
    config: &'a Config,
    pub name: Arc<str>,
    layout: Layout,
    stored: Stored,
    saved_listed_us: i64,
    pub shards: Shards,
    pub scan: Option<Scan>,
    /// Rises when a copy begins, so that the pages of an earlier one can be told.
    pub scan_number: u64,
    pub estimated_items: u64,
}

pub(super) fn no_table(name: &str) -> String {
    format!("there is no table {name:?}; check its name, and the worker's AWS account and region")
}

impl Stored {
    pub fn load(name: &str, state: &BTreeMap<String, Bytes>) -> Result<Option<Self>> {
        state.get(&format!("{PREFIX}{name}")).map(|value| decode(value)).transpose()
    }

    /// Fails unless the table still has the stream that was being read.
    pub fn check(&self, config: &Config, name: &str, now: Option<&Description>) -> Result<()> {
        let cause = match now.map(|description| &description.stream) {
            Some(Ok(arn)) if *arn == self.stream_arn => return Ok(()),
            Some(Ok(arn)) => format!(
                "the stream of table {name:?} was replaced by {arn}, which lacks the changes made \
                 before it"
            ),
            Some(Err(fault)) => fault.clone(),
            None => format!("table {name:?} is gone; take it out of the URL, or create it again"),
        };
        Err(needs_restart(&config.settings, cause))
    }
}

impl<'a> Feed<'a> {
    /// Captures from now on. The listing is of the stream `arn`.
    pub fn start(
        config: &'a Config,
        (name, arn): (&str, String),
        identity: Identity,
        listing: &Listing,
        outbox: &mut Outbox,
    ) -> Result<Self> {
        let since_us = listing.asked_us - START_MARGIN_US;
        let stored =
            Stored { identity, stream_arn: arn, since_us, listed_us: since_us, copied_us: None };
        let mut feed = Self::new(config, name, stored, Shards::start(listing, since_us), None)?;
        feed.save(outbox);
        Ok(feed)
    }

    pub fn resume(
        config: &'a Config,
        name: &str,
        stored: Stored,
        state: &BTreeMap<String, Bytes>,
    ) -> Result<Self> {
        let prefix = format!("{PREFIX}{name}/shard/");
        let entries = state.range(prefix.clone()..);
        let entries = entries.map_while(|(key, value)| Some((key.strip_prefix(&prefix)?, value)));
        let shards = entries.map(|(id, value)| Ok((id.to_owned(), decode(value)?)));
        let shards = Shards::load(shards.collect::<Result<_>>()?);
        let scan = state.get(&format!("{PREFIX}{name}/scan")).map(|value| decode(value));
        Self::new(config, name, stored, shards, scan.transpose()?)
    }

    fn new(
        config: &'a Config,
        name: &str,
        stored: Stored,
        shards: Shards,
        scan: Option<Scan>,
    ) -> Result<Self> {
        Ok(Self {
            config,
            name: name.into(),
            layout: Layout::new(name, &stored.identity, &config.settings.selection)?,
            saved_listed_us: stored.listed_us,
            stored,
            shards,
            scan,
            scan_number: 0,
            estimated_items: 0,
        })
    }

    pub fn arn(&self) -> &str {
        &self.stored.stream_arn
    }

    pub fn check(&self, now: Option<&Description>) -> Result<()> {
        self.stored.check(self.config, &self.name, now)
    }

    /// All the table's records from before this time are taken.
    pub fn through_us(&self) -> i64 {
        self.shards.through_us().min(self.stored.listed_us)
    }

    /// As [`Shards::hole`].
    pub fn hole(&self) -> Option<(&str, i64)> {
        self.shards.hole(self.stored.listed_us)
    }

    pub fn lost(&self, what: impl Display) -> Error {
        let cause = format!(
            "changes of table {:?} that were not captured may have been trimmed from {what}, as \
             DynamoDB keeps them for only 24 hours",
            self.name
        );
        needs_restart(&self.config.settings, cause)
    }

    pub fn take_listing(&mut self, listing: &Listing, outbox: &mut Outbox) -> Result<()> {
        let delay_us = self.config.stream_delay_us;
        self.shards.update(listing, self.stored.listed_us, delay_us);
        if let Some((id, _)) = self.hole().filter(|it| may_be_trimmed(it.1, listing.asked_us)) {
            return Err(self.lost(format_args!("a shard that is missing next to {id}")));
        }
        if !self.shards.has_orphan() {
            self.stored.listed_us = self.stored.listed_us.max(listing.asked_us - delay_us);
        }
        if is_worth_saving(self.stored.listed_us, self.saved_listed_us) {
            self.save(outbox);
        }
        self.save_shards(outbox);
        Ok(())
    }

    /// Fills the outbox with one transaction, unless the record is from before capture.
    pub fn take_record(
        &mut self,
        shard_id: &str,
        record: Record,
        audience: &mut Audience,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let Record { sequence_number, time_us, operation, key, old, new, is_expiry } = record;
        let Some(shard) = self.shards.edit(shard_id) else { return Ok(()) };
        (shard.after, shard.place_us) = (Some(sequence_number.clone()), time_us);
        shard.through_us = shard.through_us.max(time_us - self.config.stream_delay_us);
        shard.is_skipping &= time_us + SECOND_US <= self.stored.since_us;
        if shard.is_skipping {
            return Ok(());
        }
        // The sinks would take it for a change of the copied item, which may be the later of the two.
        if self.stored.copied_us.is_some_and(|copied_us| time_us < copied_us) {
            let table = &*self.name;
            tracing::warn!(
                table,
                "a record came after the end of a copy that is newer; copying again"
            );
            self.stored.copied_us = None;
            self.save(outbox);
            self.begin_copy(&[], audience, outbox);
        }
        let before = match old {
            Some(old) => Some(self.layout.row(old)?),
            None if operation == Operation::Delete => Some(self.layout.key_row(&key)?),
            None => None,
        };
        let after = new.map(|new| self.layout.row(new)).transpose()?;
        if let (Some(scan), Some(row)) = (&mut self.scan, after.as_ref().or(before.as_ref())) {
            scan.note_change(&self.layout.table.encode_key(row));
        }
        let id = Some(ChangeId { position: format!("{shard_id}:{sequence_number}"), index: 0 });
        let own =
            DynamodbOrigin { shard_id: shard_id.to_owned(), sequence_number, expired: is_expiry };
        let origin = Some(stamp(time_us, own));
        outbox.push(
            &self.layout.table,
            Change { id, before, after, origin, ..change(operation, &[]) },
        );
        self.save_shards(outbox);
        Ok(())
    }

    /// Follows the page's records.
    pub fn end_page(&mut self, shard_id: &str, page: &Page, lag_us: i64, outbox: &mut Outbox) {
        if let Some(seen) = self.shards.seen(shard_id) {
            (seen.lag_us, seen.quiet_us) = (lag_us, page.quiet_us.unwrap_or(seen.quiet_us));
        }
        if !page.is_last {
            self.shards.advance(shard_id, self.config.stream_delay_us);
        } else if let Some(shard) = self.shards.edit(shard_id) {
            shard.is_done = true;
        }
        self.save_shards(outbox);
    }

    /// It replaces one that is running. No sinks means all.
    pub fn begin_copy(&mut self, sinks: &[String], audience: &mut Audience, outbox: &mut Outbox) {
        let earlier = self.scan.as_ref().map(|scan| &scan.only_for[..]);
        let only_for = audience.join(&self.layout.table, earlier, sinks, outbox);
        outbox.push(&self.layout.table, change(Operation::CopyBegin, &only_for));
        self.scan = Some(Scan::new(self.config.scan_segments, only_for));
        self.scan_number += 1;
        self.save_scan(outbox);
    }

    /// Returns the rows and the bytes that are to be paid for.
    pub fn take_items(
        &mut self,
        segment: usize,
        (items, after): (Vec<Item>, Option<Item>),
        now_us: i64,
        outbox: &mut Outbox,
    ) -> Result<(u64, u64)> {
        let Self { scan: Some(scan), layout, .. } = self else { return Ok((0, 0)) };
        let Some(changed) = scan.end_read(segment) else { return Ok((0, 0)) };
        let (rows, mut bytes) = (items.len() as u64, 0);
        for item in items {
            let row = layout.row(item)?;
            bytes += row.encoded_len() as u64;
            if !changed.has(&layout.table.encode_key(&row)) {
                let copied = change(Operation::CopiedRow, &scan.only_for);
                outbox.push(&layout.table, Change { after: Some(row), ..copied });
            }
        }
        if scan.advance(segment, after, (rows, bytes)) {
            scan.ended_us = Some((now_us / SECOND_US + 1) * SECOND_US);
        }
        self.save_scan(outbox);
        Ok((rows, bytes))
    }

    /// Ends the copy if the stream has passed the scan, and then returns its number of rows.
    pub fn try_end_copy(&mut self, outbox: &mut Outbox) -> Option<u64> {
        let ended_us = self.scan.as_ref()?.ended_us.filter(|it| *it <= self.through_us())?;
        let scan = self.scan.take()?;
        outbox.push(&self.layout.table, change(Operation::CopyEnd, &scan.only_for));
        self.stored.copied_us = Some(ended_us);
        self.save(outbox);
        self.save_scan(outbox);
        Some(scan.rows)
    }

    fn save(&mut self, outbox: &mut Outbox) {
        self.saved_listed_us = self.stored.listed_us;
        outbox.edits.push((format!("{PREFIX}{}", self.name), Some(encode(&self.stored))));
    }

    fn save_scan(&self, outbox: &mut Outbox) {
        outbox.edits.push((format!("{PREFIX}{}/scan", self.name), self.scan.as_ref().map(encode)));
    }

    fn save_shards(&mut self, outbox: &mut Outbox) {
        for (id, shard) in self.shards.take_edits() {
            let key = format!("{PREFIX}{}/shard/{id}", self.name);
            outbox.edits.push((key, shard.as_ref().map(encode)));
        }
    }
}

pub(super) fn stamp(commit_time_us: i64, own: DynamodbOrigin) -> Origin {
    Origin { commit_time_us, engine: Some(origin::Engine::Dynamodb(own)) }
}

fn encode(entry: &impl Serialize) -> Bytes {
    serde_json::to_vec(entry).expect("an entry's maps have text for keys").into()
}

fn decode<T: DeserializeOwned>(entry: &[u8]) -> Result<T> {
    serde_json::from_slice(entry).map_err(|error| {
        Error::stop(format!("cannot read the source's state: {error}; upgrade the worker"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_first_release_stored_is_read_whole() {
        crate::frozen::assert_reads_whole::<Stored>(
            r#"{"identity": {"table_id": "t", "key": [["a", "S"], ["b", "N"], ["c", "B"]]},
            "stream_arn": "arn", "since_us": 1, "listed_us": 2, "copied_us": 3}"#,
        );
    }
}
