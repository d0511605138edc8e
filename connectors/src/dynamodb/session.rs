//! Commits what the jobs bring, starts the next ones, and serves copy requests and catch-ups.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::api::Api;
use super::clock::SECOND_US;
use super::config::Config;
use super::feed::{Feed, stamp};
use super::jobs::{Finished, Jobs, Outcome};
use super::layout::table_name;
use super::reader::{Failure, Page, Reader};
use super::start::{self, Start};
use crate::source::copy_requests::{self, Audience, needs_restart};
use crate::source::outbox::Outbox;
use crate::source::{Capture, CatchUp};
use crate::v1::{CopyProgress, CopyRequest, DynamodbOrigin};
use crate::{Result, Selection};

/// The shards' places are in the state, so this only names the format of that.
const POSITION: &[u8] = br#"{"dynamodb":1}"#;
const TICK: Duration = Duration::from_millis(100);
const LISTING_INTERVAL: Duration = Duration::from_secs(10);
/// These two are for when somebody waits, or there is more to come.
const HURRIED_LISTING_INTERVAL: Duration = Duration::from_millis(500);
const HURRIED_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Lists often lack a new shard for less than this.
const HOLE_PATIENCE_US: i64 = 300 * SECOND_US;

pub(super) struct Session<'a> {
    config: &'a Config,
    api: &'a Api,
    capture: &'a mut Capture,
    feeds: Vec<Feed<'a>>,
    /// For each feed, when its last listing came. `None` while one is under way.
    listed_at: Vec<Option<Instant>>,
    jobs: Jobs,
    outbox: Outbox,
    audience: Audience,
    last_request: u64,
    /// Each with the time at which it came.
    catch_ups: Vec<(i64, CatchUp)>,
    /// Of the copies that have ended since there last was none.
    copied: CopyProgress,
}

impl<'a> Session<'a> {
    /// Returns when capture is to be restarted, which the next session does.
    pub async fn run(config: &'a Config, api: &'a Api, capture: &'a mut Capture) -> Result<()> {
        let mut session = Self::open(config, api, capture).await?;
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    let requests = session.capture.copy_requests.borrow().clone();
                    if copy_requests::restart(&requests, session.last_request).is_some() {
                        return Ok(());
                    }
                    session.take_requests(&requests).await?;
                    session.tick().await?;
                    // However long that took, the jobs get their turn.
                    ticks.reset();
                }
                Some(request) = session.capture.catch_ups.recv() => {
                    session.catch_ups.push((api.clock.now_us(), request));
                }
                Some(finished) = session.jobs.next() => session.take(finished?).await?,
            }
        }
    }

    async fn open(config: &'a Config, api: &'a Api, capture: &'a mut Capture) -> Result<Self> {
        let (state, requests) = (capture.writer.state(), capture.copy_requests.borrow().clone());
        let last_request = copy_requests::last_taken(&state)?;
        let start = match &capture.position {
            _ if copy_requests::restart(&requests, last_request).is_some() => Start::Restart,
            None => Start::First,
            Some(position) if position == POSITION => Start::Resume,
            Some(_) => {
                let cause = "the position is that of another kind of source, or of a later version";
                return Err(needs_restart(&config.settings, cause));
            }
        };
        let (mut audience, mut outbox) = (Audience::load(&state)?, Outbox::default());
        let feeds = start::feeds(config, api, (start, &state), &mut audience, &mut outbox).await?;
        let mut session = Self {
            config,
            api,
            jobs: Jobs::new(api.clone(), capture.copy_gate.clone(), config.scan_segments),
            capture,
            listed_at: vec![Some(Instant::now()); feeds.len()],
            feeds,
            outbox,
            audience,
            last_request,
            catch_ups: Vec::new(),
            copied: CopyProgress::default(),
        };
        session.take_requests(&requests).await?;
        session.commit().await?;
        session.capture.writer.flush().await?;
        session.capture.reporter.took_copy_request(session.last_request);
        session.capture.reporter.running();
        (0..session.feeds.len()).for_each(|at| session.read_ready_shards(at));
        Ok(session)
    }

    /// Writes the outbox as one transaction.
    async fn commit(&mut self) -> Result<()> {
        if self.outbox.is_empty() {
            return Ok(());
        }
        let Outbox { changes, edits, .. } = std::mem::take(&mut self.outbox);
        let (mut transaction, now_us) = (self.capture.writer.begin(), self.api.clock.now_us());
        for (table, mut change) in changes {
            change.origin.get_or_insert_with(|| stamp(now_us, DynamodbOrigin::default()));
            transaction.push(table.as_deref(), change).await?;
        }
        edits.into_iter().for_each(|(key, value)| transaction.set_state(key, value));
        self.capture.position = Some(Bytes::from_static(POSITION));
        self.capture.writer.commit(transaction, Bytes::from_static(POSITION), 0).await
    }

    async fn take_requests(&mut self, requests: &[CopyRequest]) -> Result<()> {
        let taken = self.last_request;
        for request in requests.iter().filter(|request| request.id > taken) {
            let wanted = Selection::of_tables(&request.tables);
            for feed in self.feeds.iter_mut().filter(|it| wanted.has_table(&table_name(&it.name))) {
                feed.begin_copy(&request.sinks, &mut self.audience, &mut self.outbox);
            }
            self.audience.owe(&request.sinks, &mut self.outbox);
            copy_requests::note_taken(request, &mut self.outbox);
            self.last_request = request.id;
        }
        if self.last_request > taken {
            self.commit().await?;
            self.capture.writer.flush().await?;
            self.capture.reporter.took_copy_request(self.last_request);
        }
        Ok(())
    }

    async fn take(&mut self, finished: Finished) -> Result<()> {
        let Finished { feed: at, outcome, permit } = finished;
        let feed = &mut self.feeds[at];
        match outcome {
            Outcome::Listed(description, listing) => {
                feed.check(description?.as_ref())?;
                feed.take_listing(&listing?, &mut self.outbox)?;
                self.listed_at[at] = Some(Instant::now());
                self.read_ready_shards(at);
            }
            Outcome::Read(reader, Ok(page)) => self.take_page(at, reader, page).await?,
            Outcome::Read(_, Err(Failure::Other(error))) => return Err(error),
            Outcome::Read(reader, Err(Failure::Lost)) => {
                return Err(feed.lost(format_args!("shard {}", reader.shard_id)));
            }
            Outcome::Turn { scan_number, .. } | Outcome::Scanned { scan_number, .. }
                if scan_number != feed.scan_number => {}
            Outcome::Turn { request, limit, .. } => {
                feed.scan.iter_mut().for_each(|scan| scan.begin_read(request.segment.0));
                self.jobs.scan(at, feed, request, limit?, permit);
            }
            Outcome::Scanned { segment, page, .. } => {
                let now_us = self.api.clock.now_us();
                let (rows, bytes) = feed.take_items(segment, page?, now_us, &mut self.outbox)?;
                self.capture.copy_gate.charge(rows, bytes);
                self.scan(at);
            }
        }
        self.commit().await
    }

    async fn take_page(&mut self, at: usize, reader: Reader, mut page: Page) -> Result<()> {
        let (id, records) = (&reader.shard_id, std::mem::take(&mut page.records));
        let lag_us = records.last().map(|last| self.api.clock.now_us() - last.time_us);
        // Each is a transaction, so that a versioned mirror has every version of an item.
        for record in records {
            self.feeds[at].take_record(id, record, &mut self.audience, &mut self.outbox)?;
            self.commit().await?;
        }
        self.feeds[at].end_page(id, &page, lag_us.unwrap_or(0), &mut self.outbox);
        let Some(shard) = self.feeds[at].shards.get(id).filter(|shard| !shard.is_done) else {
            self.read_ready_shards(at);
            return Ok(());
        };
        let reached_us = shard.through_us.max(shard.seen.quiet_us - self.config.stream_delay_us);
        let is_awaited = self.awaited_us(at).is_some_and(|time_us| time_us > reached_us);
        let pause = match lag_us {
            Some(_) => Duration::ZERO,
            None if is_awaited || !reader.is_near || shard.seen.is_closed => HURRIED_POLL_INTERVAL,
            None => self.config.poll_interval,
        };
        self.jobs.read(at, reader, shard.clone(), pause);
        Ok(())
    }

    fn read_ready_shards(&mut self, at: usize) {
        let feed = &mut self.feeds[at];
        for id in feed.shards.take_ready() {
            let Some(shard) = feed.shards.get(&id).cloned() else { continue };
            let reader =
                Reader::new(feed.name.clone(), feed.arn().into(), id, self.config.empty_pages);
            self.jobs.read(at, reader, shard, Duration::ZERO);
        }
    }

    /// Reads on in the segments that are idle.
    fn scan(&mut self, at: usize) {
        let feed = &mut self.feeds[at];
        for request in feed.scan.as_mut().map(|scan| scan.take_requests()).unwrap_or_default() {
            self.jobs.await_turn(at, feed, request);
        }
    }

    /// The latest time that somebody wants a table to be through, and whose records are all due.
    fn awaited_us(&self, at: usize) -> Option<i64> {
        let due_us = self.api.clock.now_us() - self.config.stream_delay_us;
        let scanned_us = self.feeds[at].scan.as_ref().and_then(|scan| scan.ended_us);
        let times = self.catch_ups.iter().map(|(time_us, _)| *time_us).chain(scanned_us);
        times.filter(|time_us| *time_us <= due_us).max()
    }

    async fn tick(&mut self) -> Result<()> {
        self.catch_ups.retain(|(_, request)| !request.is_abandoned());
        for at in 0..self.feeds.len() {
            if let Some(rows) = self.feeds[at].try_end_copy(&mut self.outbox) {
                self.copied.tables_done += 1;
                self.copied.rows_done += rows;
            }
            self.scan(at);
            self.list_if_due(at);
        }
        let is_copying = self.feeds.iter().any(|feed| feed.scan.is_some());
        if !is_copying {
            self.audience.complete(&mut self.outbox);
            self.copied = CopyProgress::default();
        }
        self.commit().await?;
        self.report(is_copying);

        let has_request =
            self.capture.copy_requests.borrow().last().is_some_and(|it| it.id > self.last_request);
        if !self.catch_ups.is_empty() && !is_copying && !has_request {
            let through_us = self.feeds.iter().map(Feed::through_us).min().unwrap_or(i64::MAX);
            let met = Vec::from_iter(self.catch_ups.extract_if(.., |it| it.0 <= through_us));
            for (_, request) in met {
                self.capture.writer.caught_up(request, Vec::new()).await?;
            }
        }
        Ok(())
    }

    fn list_if_due(&mut self, at: usize) {
        let (feed, Some(listed_at)) = (&self.feeds[at], self.listed_at[at]) else { return };
        let is_wanted = || {
            feed.hole().is_some() || self.awaited_us(at).is_some_and(|it| it > feed.through_us())
        };
        let age = listed_at.elapsed();
        if age >= LISTING_INTERVAL || (age >= HURRIED_LISTING_INTERVAL && is_wanted()) {
            let is_lasting = |hole: &(_, i64)| self.api.clock.now_us() - hole.1 > HOLE_PATIENCE_US;
            let warning = feed.hole().filter(is_lasting).map(|(id, _)| {
                format!("table {:?} waits for DynamoDB to list a shard next to {id}", feed.name)
            });
            self.capture.reporter.warn(&format!("hole {}", feed.name), warning);
            self.listed_at[at] = None;
            self.jobs.list(at, feed);
        }
    }

    fn report(&self, is_copying: bool) {
        let shards = || self.feeds.iter().flat_map(|feed| feed.shards.unfinished());
        let lag_us = shards().map(|shard| shard.seen.lag_us).max().unwrap_or(0);
        let lag = Duration::from_micros(lag_us.try_into().unwrap_or(0));
        let position = match shards().count() {
            1 => "1 open shard".to_owned(),
            count => format!("{count} open shards"),
        };
        self.capture.reporter.position(position, lag, 0);

        let CopyProgress { tables_done, rows_done, .. } = self.copied;
        let mut progress = CopyProgress { tables: tables_done, rows: rows_done, ..self.copied };
        for feed in &self.feeds {
            let Some(scan) = &feed.scan else { continue };
            progress.tables += 1;
            progress.rows_done += scan.rows;
            progress.rows += feed.estimated_items.max(scan.rows);
        }
        self.capture.reporter.copy(is_copying.then_some(progress));
    }
}
