//! Runs a source's audits, one at a time, and keeps what they find through restarts.
//!
//! The findings are the position of a producer that writes nothing else.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use forebay_client::{Client, Commit, Producer, ProducerOptions, Reason};
use prost::Message;
use tokio::time::sleep;

use super::errand::Progress;
use super::task::{Context, catch_panic, last_rewind};
use super::{Reporter, unless};
use crate::source::{Captured, History, Source};
use crate::v1::{Audit, ErrandResult, Pipeline, Problem};
use crate::{Endpoint, Error, Result, registry};

const PRODUCER: &str = "auditor";
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
const MAX_LISTED: usize = 10;

/// This is a stored format.
#[derive(Clone, PartialEq, Message)]
struct Kept {
    #[prost(message, required, tag = "1")]
    audit: Audit,
    /// Where the next audit starts, in the source's own terms.
    #[prost(bytes = "bytes", tag = "2")]
    place: Bytes,
    /// The first of those that stand.
    #[prost(string, repeated, tag = "3")]
    mismatches: Vec<String>,
    /// The parts of the log that could not be compared, until an errand has failed for them.
    #[prost(string, repeated, tag = "4")]
    gaps: Vec<String>,
    #[prost(string, optional, tag = "7")]
    latest_gap: Option<String>,
    /// The file that capture was in, and the last rewind, as of the last audit that ended.
    #[prost(string, tag = "5")]
    file: String,
    #[prost(uint64, tag = "6")]
    rewind: u64,
}

impl Kept {
    fn parse(position: Option<&Bytes>) -> Result<Self> {
        Self::decode(position.cloned().unwrap_or_default())
            .map_err(|error| Error::stop(format!("cannot read what earlier audits found: {error}")))
    }

    fn remedy(&self, pipeline: &str) -> String {
        // A position has no quote, but a file's name may.
        let position = self.audit.rewind_to.replace('\'', r"'\''");
        format!("to mend that, run `forebay pipeline rewind {pipeline} --to '{position}'`")
    }

    fn show(&self, pipeline: &str, reporter: &Reporter) {
        let alert = self.mismatches.first().map(|first| {
            let more = match self.audit.mismatches.saturating_sub(1) {
                0 => String::new(),
                more => format!(" (and {more} more)"),
            };
            format!("the audit found that {first}{more}; {}", self.remedy(pipeline))
        });
        let gap =
            || Some(format!("{}; see `forebay pipeline audit {pipeline}`", self.gaps.first()?));
        reporter.audited(self.audit.clone(), alert.or_else(gap));
    }
}

/// Takes down what one audit finds.
pub struct Ledger {
    kept: Kept,
    has_news: bool,
    pipeline: String,
    producer: Producer,
    reporter: Reporter,
    progress: Progress,
}

impl Ledger {
    /// As last saved; empty before the first audit.
    pub fn place(&self) -> &Bytes {
        &self.kept.place
    }

    pub fn count_transaction(&mut self) {
        self.kept.audit.transactions += 1;
    }

    /// `rewind_to` must mend the earlier ones too.
    pub fn note_mismatch(&mut self, what: String, rewind_to: String) {
        let Kept { audit, mismatches, .. } = &mut self.kept;
        (audit.mismatches, audit.rewind_to) = (audit.mismatches + 1, rewind_to);
        if mismatches.len() < MAX_LISTED {
            mismatches.push(what);
        }
        self.has_news = true;
    }

    pub fn note_mended(&mut self) {
        let Kept { audit, mismatches, .. } = &mut self.kept;
        (audit.mismatches, audit.rewind_to) = (0, String::new());
        mismatches.clear();
    }

    /// `what` follows "not audited:".
    pub fn note_gap(&mut self, what: &str) {
        let Kept { gaps, latest_gap, .. } = &mut self.kept;
        let gap = latest_gap.insert(format!("not audited: {what}"));
        if gaps.len() < MAX_LISTED && !gaps.contains(gap) {
            tracing::warn!("{gap}");
            gaps.push(gap.clone());
        }
    }

    /// Stores all that was noted, with the place to go on from and its position for people.
    pub async fn save(&mut self, place: Bytes, position: String) -> Result<()> {
        (self.kept.place, self.kept.audit.position) = (place, position);
        self.store().await
    }

    async fn store(&mut self) -> Result<()> {
        let Self { kept, pipeline, .. } = self;
        self.producer.commit(Commit::new().position(kept.encode_to_vec())).await?.await?;
        if let (true, Some(first)) = (std::mem::take(&mut self.has_news), kept.mismatches.first()) {
            let mismatches = kept.audit.mismatches;
            tracing::error!(mismatches, "the audit found that {first}; {}", kept.remedy(pipeline));
        }
        kept.show(pipeline, &self.reporter);
        let audit = Some(kept.audit.clone());
        self.progress.send_replace(Some(ErrandResult { audit, ..ErrandResult::default() }));
        Ok(())
    }

    async fn into_result(mut self) -> Result<ErrandResult> {
        let gaps = std::mem::take(&mut self.kept.gaps);
        self.store().await?;
        let Self { kept, pipeline, .. } = self;
        let problem = |message: &String| Problem::from(Error::stop(message));
        let mut problems: Vec<_> = kept.mismatches.iter().map(problem).collect();
        if let Some(first) = problems.first_mut() {
            first.message = format!("{}; {}", first.message, kept.remedy(&pipeline));
        }
        problems.extend(gaps.iter().map(problem));
        if let Some(gap) = kept.latest_gap.filter(|_| gaps.is_empty()) {
            problems.push(Problem { is_warning: true, ..problem(&gap) });
        }
        Ok(ErrandResult { problems, audit: Some(kept.audit), ..ErrandResult::default() })
    }
}

pub(super) async fn run(task: &Context, progress: &Progress) -> Result<ErrandResult> {
    if task.pipeline.sink(&task.name).is_some() {
        return Err(Error::stop("only a source can be audited"));
    }
    let _turn = task.auditing.lock().await;
    audit(task, progress).await?.into_result().await
}

/// The caller must have the turn.
async fn audit(task: &Context, progress: &Progress) -> Result<Ledger> {
    let endpoint = task.pipeline.endpoint(&task.name).cloned().unwrap_or_default();
    let source = registry::source(&task.pipeline, Endpoint::resolve(&endpoint).await?)?;
    let history = registry::history(&task.pipeline, &*source)?;
    let (client, pipeline) = (task.client(), task.pipeline.name.clone());
    let options = ProducerOptions::named(task.own_name(PRODUCER));
    let producer = task.take_over(async { Ok(client.producer(options).await?) }).await?;
    let captured = Captured::read(client, &pipeline).await?;
    let (rewind, is_under_way) = history.last_rewind(&captured.state)?;
    // The repeats of one that is about to begin would pass for a fault.
    if is_under_way || rewind < last_rewind(&task.pipeline) {
        return Err(Error::transient(format!(
            "a rewind is under way; run `forebay pipeline wait {pipeline}` first"
        )));
    }
    let kept = Kept::parse(producer.position())?;
    let (reporter, progress) = (task.reporter.clone(), progress.clone());
    let mut ledger = Ledger { kept, has_news: false, pipeline, producer, reporter, progress };
    history.audit(&captured, &mut ledger).await?;
    let file = captured.position.and_then(|position| history.file_of(&position));
    (ledger.kept.file, ledger.kept.rewind) = (file.unwrap_or_default(), rewind);
    ledger.store().await?;
    Ok(ledger)
}

/// Shows what earlier audits found, and runs one after each file of the log if the source asks for
/// that. One also follows a rewind while a mismatch stands, to end the alert.
pub(super) async fn keep(task: &Context) -> Infallible {
    let endpoint =
        task.pipeline.endpoint(&task.name).filter(|_| task.pipeline.sink(&task.name).is_none());
    let source =
        endpoint.map(|it| registry::source(&task.pipeline, Endpoint::without_password(it)));
    let Some(history) = source.iter().flatten().find_map(|source| source.history()) else {
        return std::future::pending().await;
    };
    loop {
        let Err(error) = catch_panic(follow(task, history)).await;
        tracing::warn!("the audit failed, and will try again: {error}");
        task.reporter.warn(PRODUCER, Some(format!("the audit has failed: {error}")));
        sleep(RETRY_INTERVAL).await;
    }
}

async fn follow(task: &Context, history: &dyn History) -> Result<Infallible> {
    let (client, pipeline) = (task.client(), task.pipeline.name.as_str());
    let wanted_rewind = last_rewind(&task.pipeline);
    loop {
        let turn = task.auditing.lock().await;
        let stored = client.producer_info(&task.own_name(PRODUCER)).await;
        let stored = unless(Reason::ProducerNotFound, stored)?.and_then(|it| it.position);
        let kept = Kept::parse(stored.as_ref())?;
        if stored.is_some() {
            kept.show(pipeline, &task.reporter);
        }
        let awaits_rewind = kept.audit.mismatches > 0 && kept.rewind < wanted_rewind;
        if !awaits_rewind && !history.audits_files() {
            drop(turn);
            task.reporter.warn(PRODUCER, None);
            return std::future::pending().await;
        }
        let file = Captured::position(client, pipeline).await?.and_then(|it| history.file_of(&it));
        if awaits_rewind || file.is_some_and(|file| file != kept.file) {
            let state = Captured::read(client, pipeline).await?.state;
            if history.last_rewind(&state)? == (wanted_rewind, false) {
                Box::pin(audit(task, &Progress::default())).await?;
            }
        }
        drop(turn);
        task.reporter.warn(PRODUCER, None);
        sleep(POLL_INTERVAL).await;
    }
}

pub(super) async fn check_rewind(
    client: &Client,
    pipeline: &Pipeline,
    source: &dyn Source,
) -> Result<()> {
    let rewind = pipeline.source.as_ref().and_then(|it| it.rewind.as_ref());
    let rewind = rewind.ok_or_else(|| Error::stop("the definition has no rewind to check"))?;
    let history = registry::history(pipeline, source)?;
    let captured = Captured::read(client, &pipeline.name).await?;
    history.check_rewind(&captured, &rewind.position).await
}
