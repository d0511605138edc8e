//! Errands, and the noticing that no worker is there to run one.

use std::time::Duration;

use forebay_client::Client;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::running::paused_finding;
use super::stored::{Stored, no_worker};
use super::{Finding, Findings, Result};
use crate::v1::{Errand, ErrandKind, ErrandResult, Pipeline, RunErrandResponse};

/// A worker may be starting, or have yet to find a new leader.
const SECONDS_TO_FIND_A_WORKER: u32 = 6;

#[derive(Clone, Copy)]
pub(super) struct Errands<'a> {
    pub client: &'a Client,
    pub pipeline: &'a Pipeline,
}

impl Errands<'_> {
    /// Waits without limit. Returns what went wrong, and the offset of the result.
    pub async fn run(self, task: &str, kind: ErrandKind, offset: u64) -> Result<(Findings, u64)> {
        let (findings, result) =
            self.watch(Errand { offset, ..self.errand(task, kind) }, |_| {}).await?;
        Ok((findings, result.offset))
    }

    /// Runs a long one, unless its task is paused or has no worker, and tells `progress` how far it
    /// has got. Returns what went wrong, and the rest of the result.
    pub async fn follow(
        self,
        errand: Errand,
        mut progress: impl FnMut(ErrandResult),
    ) -> Result<(Findings, ErrandResult)> {
        let (task, mut result) = (errand.task.clone(), ErrandResult::default());
        let paused = paused_finding(self.pipeline, &task);
        if !paused.is_empty() {
            return Ok((paused, result));
        }
        let watch = |now: RunErrandResponse| now.progress.into_iter().for_each(&mut progress);
        let run = async {
            let findings;
            (findings, result) = self.watch(errand, watch).await?;
            Ok(findings)
        };
        let findings = self.if_attended(&task, run).await?;
        Ok((findings, result))
    }

    pub fn errand(self, task: &str, kind: ErrandKind) -> Errand {
        let (pipeline, kind) = (Some(self.pipeline.clone()), kind.into());
        Errand { pipeline, task: task.to_owned(), kind, ..Errand::default() }
    }

    /// Runs a check or a clean-up. That it got no answer is one more finding.
    pub async fn visit(self, task: &str, kind: ErrandKind, patience: Duration) -> Result<Findings> {
        let (count, mut unattended) = watch::channel(0);
        let note = |now: RunErrandResponse| {
            count
                .send_modify(|seconds| *seconds = if now.is_unattended { *seconds + 1 } else { 0 });
        };
        let visit = async {
            tokio::select! {
                ended = self.watch(self.errand(task, kind), note) => Ok(ended?.0),
                _ = unattended.wait_for(|seconds| *seconds >= SECONDS_TO_FIND_A_WORKER) => {
                    Ok(Finding::new(task, no_worker(self.pipeline, task)).into())
                }
            }
        };
        timeout(patience, visit).await.unwrap_or_else(|_| {
            let patience = humantime::format_duration(patience);
            let message = format!(
                "no answer within {patience}; see that a worker has its tags and can reach its URL"
            );
            Ok(Finding::new(task, message).into())
        })
    }

    /// Waits for `work`, unless it turns out that no worker may run this task of a stored pipeline.
    pub async fn if_attended(
        self,
        task: &str,
        work: impl Future<Output = Result<Findings>>,
    ) -> Result<Findings> {
        tokio::select! {
            biased;
            findings = work => findings,
            Ok(false) = self.has_worker(task) => {
                Ok(Finding::new(task, no_worker(self.pipeline, task)).into())
            }
        }
    }

    async fn watch(
        self,
        errand: Errand,
        watch: impl FnMut(RunErrandResponse),
    ) -> Result<(Findings, ErrandResult)> {
        let task = errand.task.clone();
        let mut result = self.client.watch_errand(errand, watch).await?;
        let findings =
            result.problems.drain(..).map(|problem| Finding::of(&task, problem)).collect();
        Ok((Findings(findings), result))
    }

    /// Only the leader answers, so time without one does not count.
    async fn has_worker(self, task: &str) -> Result<bool> {
        for _ in 0..SECONDS_TO_FIND_A_WORKER {
            sleep(Duration::from_secs(1)).await;
            let Stored { tasks, .. } = Stored::get(self.client, &self.pipeline.name).await?;
            let mut statuses = tasks.iter().filter(|status| status.task == task);
            if statuses.any(|status| !status.worker.is_empty() || !status.standbys.is_empty()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
