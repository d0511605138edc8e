//! Errands, and the noticing that no worker is there to run one.

use std::pin::pin;
use std::time::Duration;

use forebay_client::Client;
use forebay_client::proto::pipeline::SOURCE_TASK;
use tokio::time::{sleep, timeout};

use super::stored::{Stored, no_worker};
use super::{Finding, Findings, Result};
use crate::v1::{Endpoint, Errand, ErrandKind, Pipeline, Source};

/// A worker that has been silent for 5 seconds counts as gone.
const SECONDS_TO_FIND_A_WORKER: u32 = 6;

#[derive(Clone, Copy)]
pub(super) struct Errands<'a> {
    pub client: &'a Client,
    pub pipeline: &'a Pipeline,
}

impl Errands<'_> {
    /// Waits without limit. Returns what went wrong, and the offset of the result.
    pub async fn run(self, task: &str, kind: ErrandKind, offset: u64) -> Result<(Findings, u64)> {
        let pipeline = Some(self.pipeline.clone());
        let errand = Errand {
            pipeline,
            task: task.to_owned(),
            kind: kind.into(),
            offset,
            id: String::new(),
        };
        let result = self.client.run_errand(errand).await?;
        let findings = result.problems.into_iter().map(|problem| Finding::of(task, problem));
        Ok((Findings(findings.collect()), result.offset))
    }

    /// Runs a check or a clean-up. That it got no answer is one more finding.
    pub async fn visit(self, task: &str, kind: ErrandKind, patience: Duration) -> Result<Findings> {
        let visit = async { Ok(self.run(task, kind, 0).await?.0) };
        timeout(patience, self.if_attended(task, visit)).await.unwrap_or_else(|_| {
            let patience = humantime::format_duration(patience);
            let message = format!(
                "no answer within {patience}; see that a worker has its tags and can reach its URL"
            );
            Ok(Finding::new(task, message).into())
        })
    }

    /// Waits for `work`, unless it turns out that no worker may run the task.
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

    /// Tells a missing worker from a slow database, by a check that needs the same tags and that any
    /// worker answers at once, since no connector has its scheme.
    async fn has_worker(self, task: &str) -> Result<bool> {
        sleep(Duration::from_secs(1)).await;
        let tags = self.pipeline.endpoint(task).map(|it| it.tags.clone()).unwrap_or_default();
        let endpoint = Endpoint { url: "none://".to_owned(), tags, ..Endpoint::default() };
        let source = Some(Source { endpoint: Some(endpoint), ..Source::default() });
        let pipeline = Pipeline { name: self.pipeline.name.clone(), source, ..Pipeline::default() };
        let probe = Errands { client: self.client, pipeline: &pipeline };
        let mut answer = pin!(probe.run(SOURCE_TASK, ErrandKind::Check, 0));
        for _ in 0..SECONDS_TO_FIND_A_WORKER {
            if timeout(Duration::from_secs(1), &mut answer).await.is_ok() {
                return Ok(true);
            }
            // Only the leader answers this, so time without one does not count.
            Stored::find(self.client, &pipeline.name).await?;
        }
        Ok(false)
    }
}
