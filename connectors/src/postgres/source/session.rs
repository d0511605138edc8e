//! Follows the stream, and alone writes records. Whatever else happens is fitted in between two of the
//! stream's transactions.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval};

use super::catalog::trigger::{Notice, Secret};
use super::catalog::{Finding, KeyWatch, Oid};
use super::copy::Event;
use super::duties::Duties;
use super::marker::{Marker, Markers};
use super::output::{Draft, Output};
use super::position::Lsn;
use super::schema::{Effects, Layout, Tracker};
use super::stream::pgoutput::{Message, Relation, Tuple, malformed};
use super::stream::{Batch, Frame, Progress};
use super::surveys::Surveys;
use crate::Result;
use crate::source::{CatchUp, stopping};
use crate::v1::{CopyRequest, Operation};

const TICK: Duration = Duration::from_millis(250);

pub(super) struct Inputs {
    pub batches: mpsc::Receiver<Result<Batch>>,
    pub findings: mpsc::Receiver<Finding>,
    pub events: mpsc::Receiver<Event>,
    pub catch_ups: mpsc::Receiver<CatchUp>,
    pub copy_requests: watch::Receiver<Vec<CopyRequest>>,
    pub key_watch: KeyWatch,
}

pub(super) struct Session {
    tracker: Tracker,
    effects: Effects,
    output: Output,
    duties: Duties,
    inputs: Inputs,
    markers: Markers,
    secret: Option<Secret>,
    progress: Arc<Progress>,
    surveys: Surveys,
    /// The latest Relation message of each leaf, and how it fits the version that it was last used with.
    relations: HashMap<Oid, (Relation, Option<Layout>)>,
    /// The stream's transaction at hand.
    open: Option<Draft>,
    /// A marker in it, which takes effect at its end.
    marker: Option<Marker>,
    /// Whether there may be something to do once it ends.
    is_due: bool,
}

impl Session {
    pub fn new(
        tracker: Tracker,
        effects: Effects,
        output: Output,
        duties: Duties,
        inputs: Inputs,
        (markers, secret): (Markers, Option<Secret>),
        progress: Arc<Progress>,
    ) -> Self {
        Self {
            tracker,
            effects,
            output,
            duties,
            inputs,
            markers,
            secret,
            progress,
            surveys: Surveys::default(),
            relations: HashMap::new(),
            open: None,
            marker: None,
            is_due: true,
        }
    }

    pub async fn run(mut self) -> Result<Infallible> {
        let requests = self.inputs.copy_requests.borrow_and_update().clone();
        self.duties.start(&requests, &self.tracker, &mut self.effects, &mut self.output).await?;
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            if self.is_due && self.open.is_none() {
                self.between().await?;
            }
            tokio::select! {
                Some(batch) = self.inputs.batches.recv() => {
                    self.on_batch(batch?).await?;
                    continue;
                }
                Some(finding) = self.inputs.findings.recv() => self.on_finding(finding),
                Some(event) = self.inputs.events.recv() => self.on_event(event),
                Some(request) = self.inputs.catch_ups.recv() => {
                    self.duties.add_catch_up(request, &mut self.effects.copies);
                }
                Ok(()) = self.inputs.copy_requests.changed() => {}
                _ = ticks.tick() => self.duties.report(&self.tracker, &self.effects.copies),
            }
            self.is_due = true;
        }
    }

    async fn on_batch(&mut self, batch: Batch) -> Result<()> {
        for frame in batch.frames() {
            match frame? {
                Frame::Data { lsn, message } => {
                    self.on_message(lsn, Message::parse(message)?).await?
                }
                Frame::Keepalive { lsn, wants_reply } if self.open.is_none() => {
                    self.output.pass(lsn);
                    // A server that is shutting down waits until its whole log is confirmed.
                    if wants_reply {
                        self.output.beat(Duration::ZERO).await?;
                    }
                }
                Frame::Keepalive { .. } => {}
            }
        }
        if self.open.is_none() && self.inputs.batches.is_empty() {
            self.progress.working_on(None);
        }
        Ok(())
    }

    async fn on_message(&mut self, lsn: Lsn, message: Message<'_>) -> Result<()> {
        match message {
            Message::Row { operation, leaf, old, new } => {
                self.on_row(lsn, operation, leaf, old, new).await?
            }
            Message::Begin { commit_lsn, commit_time_us, xid } => {
                self.progress.working_on(Some(commit_time_us));
                self.open = Some(self.output.begin(commit_lsn, commit_time_us, xid));
            }
            Message::Commit { end_lsn } => return self.on_commit(end_lsn).await,
            Message::Relation(relation) => Box::pin(self.on_relation(relation)).await?,
            Message::Truncate(leaves) => Box::pin(self.on_truncate(lsn, &leaves)).await?,
            Message::Logical { prefix, content } => {
                self.marker = self.markers.parse(prefix, content).or(self.marker);
                if let Some(notice) = self.secret.as_ref().and_then(|secret| secret.open(content)) {
                    self.on_notice(notice)?;
                }
            }
            Message::Other => {}
        }
        if let Some(open) = self.open.as_mut().filter(|_| !self.effects.outbox.is_empty()) {
            Box::pin(self.output.write_within(open, &mut self.effects.outbox)).await?;
        }
        Ok(())
    }

    async fn on_relation(&mut self, relation: Relation) -> Result<()> {
        let xid = self.open.as_ref().ok_or_else(malformed)?.xid;
        let table = self.tracker.table_of(relation.oid);
        self.surveys.touch(xid, table);
        if let Some(version) = table.and_then(|table| self.tracker.live(table))
            && relation.logs_whole_rows
            && version.table.has_key()
            && (self.secret.is_none() || version.description.watch.is_none())
            && !self.inputs.key_watch.kept_keys(&version.description, xid).await?
        {
            self.tracker.doubt(version.description.oid, &mut self.effects);
            self.is_due = true;
        }
        self.relations.insert(relation.oid, (relation, None));
        Ok(())
    }

    async fn on_row(
        &mut self,
        lsn: Lsn,
        operation: Operation,
        leaf: Oid,
        old: Option<Tuple<'_>>,
        new: Option<Tuple<'_>>,
    ) -> Result<()> {
        let open = self.open.as_mut().ok_or_else(malformed)?;
        let index = open.next_index();
        let Some(table) = self.tracker.table_of(leaf) else {
            return Ok(());
        };
        let Some(version) = self.tracker.live(table) else {
            return Ok(());
        };
        let (relation, layout) = self.relations.get_mut(&leaf).ok_or_else(malformed)?;
        if layout.as_ref().is_none_or(|layout| !Arc::ptr_eq(&layout.version, version)) {
            *layout = Layout::new(version.clone(), relation);
        }
        let Some(change) = layout.as_ref().and_then(|layout| layout.change(operation, old, new))
        else {
            self.tracker.doubt(table, &mut self.effects);
            self.is_due = true;
            return Ok(());
        };
        self.effects.copies.observe(table, open.xid, &change, &mut self.effects.outbox);
        open.push(&version.table, change, index, lsn).await
    }

    async fn on_truncate(&mut self, lsn: Lsn, leaves: &[Oid]) -> Result<()> {
        let open = self.open.as_mut().ok_or_else(malformed)?;
        let (Effects { outbox, copies }, mut done) = (&mut self.effects, Vec::new());
        for &leaf in leaves {
            let index = open.next_index();
            let table = self.tracker.table_of(leaf).filter(|table| !done.contains(table));
            let Some(version) = table.and_then(|table| self.tracker.live(table)) else {
                continue;
            };
            let table = &version.description;
            done.push(table.oid);
            if table.leaves.iter().all(|leaf| leaves.contains(&leaf.oid)) {
                let truncate = crate::source::outbox::change(Operation::Truncate, &[]);
                copies.observe(table.oid, open.xid, &truncate, outbox);
                open.push(&version.table, truncate, index, lsn).await?;
            } else {
                copies.begin(version, &[], outbox);
            }
        }
        self.is_due = true;
        Ok(())
    }

    fn on_notice(&mut self, notice: Notice) -> Result<()> {
        let xid = self.open.as_ref().ok_or_else(malformed)?.xid;
        let owners = notice.dropped.iter().filter_map(|&leaf| self.tracker.table_of(leaf));
        self.surveys.touch(xid, owners.chain(notice.dropped.iter().copied()));
        self.tracker.dropped(&notice.dropped, &mut self.effects);
        notice.dropped.iter().for_each(|leaf| _ = self.relations.remove(leaf));
        if let Some(table) = notice.rewritten.and_then(|leaf| self.tracker.table_of(leaf)) {
            self.surveys.touch(xid, [table]);
            self.tracker.doubt(table, &mut self.effects);
        }
        if notice.failed {
            self.tracker.note_gap(&mut self.effects);
        }
        for table in notice.tables {
            self.surveys.touch(xid, table.leaves.iter().map(|leaf| leaf.oid).chain([table.oid]));
            self.tracker.apply(Arc::new(table), Some(&notice.empty), true, &mut self.effects)?;
        }
        self.is_due = true;
        Ok(())
    }

    async fn on_commit(&mut self, end_lsn: Lsn) -> Result<()> {
        let open = self.open.take().ok_or_else(malformed)?;
        self.output.commit(open, end_lsn).await?;
        if let Some(marker) = self.marker.take() {
            Box::pin(self.on_marker(marker)).await?;
            self.is_due = true;
        }
        if self.is_due {
            Box::pin(self.between()).await?;
        }
        Ok(())
    }

    async fn on_marker(&mut self, marker: Marker) -> Result<()> {
        match marker {
            Marker::Survey(number) => {
                while let Ok(finding) = self.inputs.findings.try_recv() {
                    self.on_finding(finding);
                }
                let Some((survey, skipped)) = self.surveys.take(number) else {
                    return Ok(());
                };
                self.tracker.survey(&survey.tables, &skipped, true, &mut self.effects)?;
                self.duties.surveyed(&survey, &skipped, &self.tracker);
                Ok(())
            }
            Marker::Read(read) => {
                // The marker can be here before its worker has heard that it committed.
                while self.effects.copies.is_finished(read) == Some(false) {
                    let event = self.inputs.events.recv().await;
                    self.on_event(event.ok_or_else(stopping)?);
                }
                let Effects { outbox, copies } = &mut self.effects;
                // A row of a table with no key must be there before it is retracted.
                copies.write_whole_rows(outbox);
                self.output.write(outbox, None).await?;
                let ending = copies.is_finished(read).map(|_| read);
                copies.close_read(read, outbox);
                self.output.write(outbox, ending).await
            }
        }
    }

    fn on_finding(&mut self, finding: Finding) {
        let copies = &mut self.effects.copies;
        match finding {
            Finding::Survey(survey) => {
                copies.saw(&survey.snapshot);
                self.surveys.add(survey);
            }
            Finding::Quiet(snapshot) => {
                copies.saw(&snapshot);
                self.surveys.saw(&snapshot);
            }
            Finding::Passed(passed) => passed.iter().for_each(|passed| copies.passed(passed)),
        }
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Free(offer) => self.duties.offers.push(offer),
            Event::Read(read, outcome) => {
                if self.effects.copies.on_outcome(read, outcome, &mut self.effects.outbox) {
                    self.duties.ask_for_survey();
                }
            }
        }
    }

    async fn between(&mut self) -> Result<()> {
        self.is_due = false;
        if self.tracker.take_wish_for_survey() {
            self.duties.ask_for_survey();
        }
        let requests = self.inputs.copy_requests.borrow_and_update().clone();
        self.duties.attend(&requests, &self.tracker, &mut self.effects, &mut self.output).await
    }
}
