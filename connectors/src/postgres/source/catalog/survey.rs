//! Polls the catalog, keeps the publication in step with it, and watches the copy's barriers.
//!
//! It never waits for the stream: a table that has lost its identity must leave the publication even
//! while the buffer is full.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, timeout_at};

use super::barrier::{Barrier, Barriers, Passed};
use super::{Catalog, Description, Leaf, Oid, publication};
use crate::postgres::source::Config;
use crate::postgres::source::marker::{Marker, Markers};
use crate::postgres::source::schema::{self, Obstacle};
use crate::postgres::source::snapshot::Snapshot;
use crate::postgres::source::stream::Progress;
use crate::source::Reporter;
use crate::{ErrorKind, Result};

const POLL_INTERVAL: Duration = Duration::from_secs(2);
const BARRIER_INTERVAL: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const PAUSE: Duration = Duration::from_millis(10);

/// Ends a long read of ours that DDL waits for, since all the table's users wait behind that DDL.
const GIVE_WAY: &str = "
    SELECT pg_terminate_backend(a.pid) FROM pg_stat_activity a
    WHERE CASE WHEN a.application_name = $1 AND a.usename = session_user
            AND a.backend_type = 'client backend' AND a.xact_start < now() - interval '1 s'
        THEN EXISTS (SELECT FROM pg_locks l
            WHERE NOT l.granted AND l.locktype = 'relation' AND a.pid = ANY (pg_blocking_pids(l.pid)))
    END";

/// Every table of the database, as a snapshot saw it.
#[derive(Debug)]
pub(crate) struct Survey {
    /// Its [`Marker::Survey`].
    pub number: u64,
    /// It was begun after the request with this number.
    pub request: u64,
    pub snapshot: Snapshot,
    pub tables: Vec<Arc<Description>>,
    /// Tables that exist, and changed while they were being described.
    pub unsettled: HashSet<Oid>,
}

#[derive(Debug)]
pub(crate) enum Finding {
    /// It is sent before its marker is written.
    Survey(Survey),
    /// No table had changed under this snapshot.
    Quiet(Snapshot),
    Passed(Vec<Passed>),
}

/// What the session wants of the surveyor.
#[derive(Default)]
pub(crate) struct Requests {
    /// The number of the last request for a survey, and the barriers that were not yet taken.
    wanted: Mutex<(u64, HashMap<Oid, Barrier>)>,
    is_retry: AtomicBool,
    wake: Notify,
}

impl Requests {
    /// Asks for a survey with a marker, even if nothing has changed. Returns the request's number.
    pub fn survey(&self) -> u64 {
        let request = &mut self.wanted.lock().0;
        *request += 1;
        self.wake.notify_one();
        *request
    }

    /// The same, but after a pause, for what the last survey could not settle.
    pub fn survey_soon(&self) {
        self.is_retry.store(true, Relaxed);
        self.survey();
    }

    pub fn barrier(&self, table: Oid, barrier: Barrier) {
        self.wanted.lock().1.insert(table, barrier);
        self.wake.notify_one();
    }
}

pub(crate) struct Surveyor {
    pub catalog: Catalog,
    config: Arc<Config>,
    known: HashMap<Oid, (i64, Arc<Description>)>,
    /// Whether `known` has changed since a survey was last sent.
    has_news: bool,
    surveys: u64,
    progress: Arc<Progress>,
}

impl Surveyor {
    pub fn new(catalog: Catalog, config: Arc<Config>, progress: Arc<Progress>) -> Self {
        Self { catalog, config, known: HashMap::new(), has_news: true, surveys: 0, progress }
    }

    pub async fn run(
        mut self,
        requests: Arc<Requests>,
        findings: mpsc::Sender<Finding>,
        markers: Markers,
        reporter: Reporter,
    ) -> Result<Infallible> {
        let (mut barriers, mut served, mut next_poll) = (Barriers::default(), 0, Instant::now());
        loop {
            if requests.is_retry.swap(false, Relaxed) {
                sleep(RETRY_PAUSE).await;
            }
            let request = {
                let (request, new) = &mut *requests.wanted.lock();
                new.drain().for_each(|(table, barrier)| barriers.add(table, barrier));
                *request
            };
            let is_wanted = request > served && findings.capacity() > 0;
            if is_wanted || Instant::now() >= next_poll {
                let started = Instant::now();
                self.catalog.client.execute(GIVE_WAY, &[&self.config.name]).await?;
                let survey = self.survey(request).await?;
                // However many tables there are, polling takes little of the server's time.
                let rest = (started.elapsed() * 20).clamp(POLL_INTERVAL, 5 * POLL_INTERVAL);
                next_poll = Instant::now() + rest;
                let marker = Marker::Survey(survey.number);
                if !self.has_news && request == served {
                    _ = findings.try_send(Finding::Quiet(survey.snapshot));
                } else if findings.try_send(Finding::Survey(survey)).is_ok() {
                    self.catalog.client.batch_execute(&markers.emit_sql(marker)).await?;
                    (self.has_news, served) = (false, request);
                }
            }
            if let Some(room) = findings.try_reserve().ok().filter(|_| !barriers.is_empty()) {
                let passed = barriers.take_passed(&self.catalog.client).await?;
                if !passed.is_empty() {
                    publication::refresh(&self.catalog, &self.config).await?;
                    room.send(Finding::Passed(passed));
                }
                reporter.warn("barrier", barriers.warning());
            }
            sleep(PAUSE).await;
            let is_idle = barriers.is_empty() && request == served;
            let wake_at = if is_idle { next_poll } else { Instant::now() + BARRIER_INTERVAL };
            _ = timeout_at(wake_at, requests.wake.notified()).await;
        }
    }

    pub async fn survey(&mut self, request: u64) -> Result<Survey> {
        let (mut snapshot, mut unsettled) = self.look().await?;
        if self.config.adopted_publication.is_none() && self.mend_publication().await? {
            (snapshot, unsettled) = self.look().await?;
        }
        let mut tables: Vec<_> = self.known.values().map(|(_, table)| table.clone()).collect();
        tables.sort_unstable_by_key(|table| table.oid);
        self.surveys += 1;
        Ok(Survey { number: self.surveys, request, snapshot, tables, unsettled })
    }

    /// Describes what has changed. Names are looked up outside any snapshot, so a description counts
    /// only if the table's fingerprint is the same before and after it.
    async fn look(&mut self) -> Result<(Snapshot, HashSet<Oid>)> {
        let mut prints = self.catalog.fingerprints().await?;
        let is_new =
            |(oid, print): &(&Oid, &i64)| self.known.get(oid).is_none_or(|it| it.0 != **print);
        let changed: Vec<Oid> =
            prints.by_table.iter().filter(is_new).map(|(oid, _)| *oid).collect();
        if !changed.is_empty() {
            for table in self.describe(&changed).await? {
                if let Some(&print) = prints.by_table.get(&table.oid) {
                    self.known.insert(table.oid, (print, Arc::new(table)));
                }
            }
            prints = self.catalog.fingerprints().await?;
        }
        let count = self.known.len();
        self.known.retain(|oid, (print, _)| prints.by_table.get(oid) == Some(print));
        self.has_news |= !changed.is_empty() || self.known.len() < count;
        self.progress.saw_server_at(prints.lsn);
        let unsettled = prints.by_table.into_keys().filter(|oid| !self.known.contains_key(oid));
        Ok((prints.snapshot, unsettled.collect()))
    }

    /// A generation expression is read under a lock on its table. One that is locked is left out.
    async fn describe(&self, tables: &[Oid]) -> Result<Vec<Description>> {
        self.catalog.client.batch_execute("SET lock_timeout = '5ms'").await?;
        let (mut described, mut parts) = (Vec::new(), vec![tables]);
        while let Some(part) = parts.pop() {
            match self.catalog.describe(Some(part)).await {
                Ok(tables) => described.extend(tables),
                Err(error) if error.kind == ErrorKind::Stop || self.catalog.client.is_closed() => {
                    return Err(error.context("cannot read the catalog"));
                }
                Err(_) if part.len() == 1 => {}
                Err(_) => parts.extend(part.chunks(part.len().div_ceil(2))),
            }
        }
        self.catalog.client.batch_execute("SET lock_timeout = 0").await?;
        Ok(described)
    }

    /// Returns whether there was anything to mend.
    async fn mend_publication(&self) -> Result<bool> {
        let selection = &self.config.settings.selection;
        let (mut add, mut drop) = (Vec::<&Leaf>::new(), Vec::new());
        for (_, table) in self.known.values() {
            let is_selected = selection.has_table(&table.table_name());
            let (listed, unlisted): (Vec<_>, Vec<_>) =
                table.leaves.iter().partition(|leaf| leaf.entry.is_some());
            drop.extend(listed.into_iter().filter(|leaf| !is_selected || !leaf.may_publish));
            if is_selected
                && !unlisted.is_empty()
                && schema::choose_key(table, selection) == Err(Obstacle::Unpublished)
            {
                add.extend(unlisted.into_iter().filter(|leaf| leaf.is_owned));
            }
        }
        publication::alter(&self.catalog, &self.config, false, &drop).await?;
        publication::alter(&self.catalog, &self.config, true, &add).await?;
        Ok(!add.is_empty() || !drop.is_empty())
    }
}
