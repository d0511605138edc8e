//! What a run does between two transactions of the stream: it takes copy requests, hands out reads,
//! commits heartbeats, answers catch-ups and reports.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::Config;
use super::catalog::{Oid, Requests, Survey};
use super::copy::{Copies, Offer};
use super::output::Output;
use super::schema::{Effects, Tracker};
use crate::Result;
use crate::source::outbox::change;
use crate::source::problems::Warnings;
use crate::source::{CatchUp, Reporter, copy_requests};
use crate::v1::{CopyRequest, Operation, Problem};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const MAX_PROBLEMS: usize = 100;

pub(super) struct Duties {
    config: Arc<Config>,
    reporter: Reporter,
    requests: Arc<Requests>,
    has_copies: watch::Sender<bool>,
    last_copy_request: u64,
    /// The request to restart capture that this run began with.
    pub restart: Option<u64>,
    pub offers: Vec<Offer>,
    /// Each with the request for a survey that was made for it.
    catch_ups: Vec<(u64, CatchUp)>,
    /// The tables that no survey has settled since each request. See [`surveyed`](Self::surveyed).
    pending: Option<(u64, HashSet<Oid>)>,
    /// Every table has been settled by a survey that was begun after this request.
    settled: u64,
    warnings: Warnings,
}

impl Duties {
    pub fn new(
        config: Arc<Config>,
        reporter: Reporter,
        requests: Arc<Requests>,
        has_copies: watch::Sender<bool>,
        last_copy_request: u64,
    ) -> Self {
        Self {
            config,
            reporter,
            requests,
            has_copies,
            last_copy_request,
            restart: None,
            offers: Vec::new(),
            catch_ups: Vec::new(),
            pending: None,
            settled: 0,
            warnings: Warnings::default(),
        }
    }

    /// Makes the run's first commit, which has all that was decided at its start.
    pub async fn start(
        &mut self,
        requests: &[CopyRequest],
        tracker: &Tracker,
        effects: &mut Effects,
        output: &mut Output,
    ) -> Result<()> {
        self.ask_for_survey();
        self.attend(requests, tracker, effects, output).await?;
        output.writer.flush().await?;
        self.reporter.took_copy_request(self.last_copy_request);
        self.report(tracker, &effects.copies);
        self.reporter.running();
        Ok(())
    }

    pub fn ask_for_survey(&self) {
        self.requests.survey();
    }

    pub fn add_catch_up(&mut self, request: CatchUp, copies: &mut Copies) {
        copies.retry_now();
        self.catch_ups.push((self.requests.survey(), request));
    }

    /// Takes note of a survey that was applied but for the tables in `skipped`. Under steady DDL every
    /// survey skips some, so it is enough that each table is settled by one of them.
    pub fn surveyed(&mut self, survey: &Survey, skipped: &HashSet<Oid>, tracker: &Tracker) {
        let adopted = self.config.adopted_publication.as_deref();
        let unpublished =
            tracker.left_out().filter(|(obstacle, table)| obstacle.will_pass(table, adopted));
        let mut open: HashSet<_> = unpublished.map(|(_, table)| table.oid).collect();
        open.extend(skipped);
        let (request, pending) = self.pending.get_or_insert_with(|| (survey.request, open.clone()));
        pending.retain(|table| open.contains(table));
        if open.is_empty() || pending.is_empty() {
            self.settled = if open.is_empty() { survey.request } else { *request };
            self.pending = None;
        }
        if !open.is_empty() || tracker.captured().any(|(_, is_in_doubt)| is_in_doubt) {
            self.requests.survey_soon();
        }
    }

    pub async fn attend(
        &mut self,
        requests: &[CopyRequest],
        tracker: &Tracker,
        effects: &mut Effects,
        output: &mut Output,
    ) -> Result<()> {
        let last_before = self.last_copy_request;
        for request in requests.iter().filter(|request| request.id > last_before) {
            self.take(request, tracker, effects)?;
        }
        let Effects { outbox, copies } = effects;
        copies.write_whole_rows(outbox);
        let has_doubt = tracker.captured().any(|(_, is_in_doubt)| is_in_doubt);
        if !has_doubt {
            copies.complete(outbox);
        }
        output.write(outbox, None).await?;
        output.keep_deferred(|read| copies.is_finished(read).is_some());
        output.beat(HEARTBEAT_INTERVAL).await?;
        self.hand_out(copies);
        if self.last_copy_request > last_before {
            output.writer.flush().await?;
            self.report(tracker, copies);
            self.reporter.took_copy_request(self.last_copy_request);
        }

        self.catch_ups.retain(|(_, request)| !request.is_abandoned());
        if !self.catch_ups.is_empty() && !has_doubt && copies.has_only_stuck() {
            let due: Vec<_> =
                self.catch_ups.extract_if(.., |(asked, _)| *asked <= self.settled).collect();
            for (_, request) in due {
                self.report(tracker, copies);
                output.beat(Duration::ZERO).await?;
                output.writer.caught_up(request, self.problems(tracker, copies, false)).await?;
            }
        }
        Ok(())
    }

    pub fn report(&mut self, tracker: &Tracker, copies: &Copies) {
        self.reporter.copy(copies.progress());
        let problems = self.problems(tracker, copies, true);
        self.warnings.show(&problems, &self.reporter);
    }

    fn take(
        &mut self,
        request: &CopyRequest,
        tracker: &Tracker,
        effects: &mut Effects,
    ) -> Result<()> {
        let Effects { outbox, copies } = effects;
        copy_requests::take(
            request,
            self.restart,
            !copies.is_empty(),
            outbox,
            |wanted, outbox| {
                let (sinks, mut has_begun) = (&request.sinks, false);
                let tables = tracker.captured().filter(|(it, _)| wanted.has_table(it.table.name()));
                for (version, is_in_doubt) in tables {
                    if !is_in_doubt {
                        copies.begin(version, sinks, outbox);
                    } else if !sinks.is_empty() {
                        // Its rows come with the copy for all that ends the doubt.
                        outbox.push(&version.table, change(Operation::CopyBegin, sinks));
                    }
                    has_begun = true;
                }
                has_begun
            },
        )?;
        self.last_copy_request = request.id;
        Ok(())
    }

    fn hand_out(&mut self, copies: &mut Copies) {
        let has_copies = !copies.is_empty();
        self.has_copies.send_if_modified(|had| std::mem::replace(had, has_copies) != has_copies);
        if !has_copies {
            self.offers.clear();
        }
        for (table, barrier) in copies.take_barriers() {
            self.requests.barrier(table, barrier);
        }
        while let Some(job) = self.offers.last().and_then(|offer| copies.next_job(offer)) {
            // A worker lets go of its offer only when the whole run ends.
            _ = self.offers.pop().map(|offer| offer.job.send(job));
        }
    }

    /// What the stream lacks. `passing` takes in what the source will get past by itself.
    fn problems(&self, tracker: &Tracker, copies: &Copies, passing: bool) -> Vec<Problem> {
        let adopted = self.config.adopted_publication.as_deref();
        let left_out = (tracker.left_out())
            .filter(|(obstacle, table)| passing || !obstacle.will_pass(table, adopted))
            .map(|(obstacle, table)| obstacle.problem(table, adopted));
        left_out.chain(copies.failures().cloned().map(Problem::from)).take(MAX_PROBLEMS).collect()
    }
}
