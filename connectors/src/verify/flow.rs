//! The pipeline between the two databases: how far its source and its sink have got, and which tables
//! it captures.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use forebay_client::proto::pipeline::{SOURCE_TASK, task_prefix};
use tokio::time::sleep;

use super::changes::Changes;
use super::{Halt, Job, Repair};
use crate::source::{Captured, SideStream, State};
use crate::v1::{Errand, ErrandKind, ErrandResult, Pipeline, Problem, TaskState};
use crate::{Error, Result, Selection, Table};

/// A source that is seen not to run at so many looks in a row is given up on.
const LOOKS_AT_SOURCE: u32 = 6;
const LOOK_INTERVAL: Duration = Duration::from_secs(5);

/// The running sink that is being verified.
#[async_trait]
pub(crate) trait SinkTask: Send + Sync {
    /// The target has every change before it. `None` until the sink has reached its target.
    fn offset(&self) -> Option<u64>;

    fn is_stopped(&self) -> bool;

    /// Waits for as long as the sink is on its way there. The error says why it is not.
    async fn reach(&self, offset: u64) -> Result<()>;

    /// Until the verification ends, a change that the target refuses is tried again as during a copy.
    fn tolerate_drift(&self);

    /// Has the sink write it between two transactions, all or none.
    async fn repair(&self, repair: Arc<Repair>) -> Result<()>;
}

pub(super) struct Flow<'a> {
    job: &'a Job<'a>,
    /// Without passwords.
    pipeline: Pipeline,
    state: SideStream,
    /// Where the source's state ended when `tables` were read from it.
    state_end: Option<u64>,
    /// By table id, as of the last catch-up or later.
    tables: HashMap<String, Arc<Table>>,
    gaps: Vec<Problem>,
}

impl<'a> Flow<'a> {
    pub async fn open(job: &'a Job<'a>) -> Result<Self> {
        let pipeline = job.client.pipeline(job.pipeline).await?.pipeline.unwrap_or_default();
        let state = task_prefix(job.pipeline, SOURCE_TASK) + "state";
        let state = SideStream::open(job.client, &state).await?;
        Ok(Self { job, pipeline, state, state_end: None, tables: HashMap::new(), gaps: Vec::new() })
    }

    /// Whatever is read from the target after this has every change before the offset.
    pub async fn sink_offset(&self) -> Result<u64> {
        match self.job.task.offset() {
            Some(offset) => Ok(offset),
            None => Ok(self.job.client.group(self.job.pipeline, self.job.sink_name).await?.offset),
        }
    }

    /// Returns an offset before which the stream has all that was read from either database so far,
    /// and the end of every copy.
    pub async fn catch_up(&mut self) -> Result<u64> {
        let errand = Errand {
            pipeline: Some(self.pipeline.clone()),
            task: SOURCE_TASK.to_owned(),
            kind: ErrandKind::CatchUp.into(),
            ..Errand::default()
        };
        let answer = tokio::select! {
            answer = self.job.client.run_errand(errand) => answer.map_err(Error::from),
            Err(error) = self.watch_source() => Err(error),
        };
        let failed = |error: Error| error.context("the source cannot catch up");
        let ErrandResult { problems, offset, .. } = answer.map_err(failed)?;
        // A source that only lacks some tables still tells its offset.
        if let Some(problem) = problems.iter().find(|it| !it.is_warning).filter(|_| offset == 0) {
            return Err(failed(Error::stop(&problem.message)));
        }
        self.gaps = problems;
        self.read_tables().await?;
        Ok(offset)
    }

    /// Catches up, and fails unless the table still has this schema.
    pub async fn catch_up_on(&mut self, table: &Table) -> Result<u64, Halt> {
        let end = self.catch_up().await?;
        match self.tables.get(table.id()) {
            Some(now) if now.schema_id() == table.schema_id() => Ok(end),
            _ => Err(Halt::Disturbed),
        }
    }

    /// Whatever is read from the source after this has every change of the table that the stream had.
    pub async fn wait_until_visible(&self, table: &Table) -> Result<()> {
        let Job { client, pipeline, source, .. } = self.job;
        match Captured::position(client, pipeline).await? {
            Some(position) => source.wait_until_visible(table, &position).await,
            None => Ok(()),
        }
    }

    pub async fn changes(&self, table: &Arc<Table>, offsets: Range<u64>) -> Result<Changes, Halt> {
        let Job { client, pipeline, sink_id, .. } = self.job;
        Changes::open(client, pipeline, sink_id, table, offsets).await
    }

    /// What the source said that the stream lacks, such as a table that it cannot capture.
    pub fn take_gaps(&mut self) -> Vec<Problem> {
        std::mem::take(&mut self.gaps)
    }

    /// In the order of their names.
    pub fn select(&self, selection: &Selection) -> Vec<Arc<Table>> {
        let selected = self.tables.values().filter(|table| selection.has_table(table.name()));
        let mut tables: Vec<_> = selected.cloned().collect();
        tables.sort_by(|a, b| a.subject().cmp(b.subject()));
        tables
    }

    /// What the table is now, or else the one that has taken its name.
    pub fn successor(&self, table: &Table) -> Option<Arc<Table>> {
        let namesake = || self.tables.values().find(|other| other.name() == table.name());
        self.tables.get(table.id()).or_else(namesake).cloned()
    }

    async fn read_tables(&mut self) -> Result<()> {
        let end = Some(self.state.end_offset().await?);
        if self.state_end != end {
            let state = State::load(self.state.clone()).await?;
            let tables = self.job.source.captured(&state.map)?.into_iter();
            self.tables = tables.map(|table| (table.id().to_owned(), table)).collect();
            self.state_end = end;
        }
        Ok(())
    }

    /// A catch-up waits through any outage.
    async fn watch_source(&self) -> Result<Infallible> {
        let mut looks = 0;
        loop {
            sleep(LOOK_INTERVAL).await;
            let tasks = self.job.client.pipeline(self.job.pipeline).await?.tasks;
            let report = tasks.into_iter().next().and_then(|it| it.report).unwrap_or_default();
            looks = if report.state() == TaskState::Running { 0 } else { looks + 1 };
            if looks == LOOKS_AT_SOURCE {
                return Err(Error::stop(match report.last_error.as_str() {
                    "" => "it is not running; see `forebay pipeline status`",
                    error => error,
                }));
            }
        }
    }
}
