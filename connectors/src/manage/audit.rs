//! Comparing a source's log with the stream.

use forebay_client::Client;
use forebay_client::proto::pipeline::SOURCE_TASK;

use super::errand::Errands;
use super::stored::Stored;
use super::{Error, Findings, Result};
use crate::v1::{Audit, ErrandKind, ErrandResult, Pipeline};
use crate::{Endpoint, registry};

#[derive(Clone, Debug)]
pub struct Audited {
    /// Of all audits so far.
    pub audit: Audit,
    /// The first mismatches, what could not be compared, and warnings.
    pub findings: Findings,
}

/// Audits all that was captured since the last audit. `progress` is told how far it has got.
pub async fn audit(
    client: &Client,
    name: &str,
    mut progress: impl FnMut(&Audit),
) -> Result<Audited> {
    let Stored { pipeline, .. } = Stored::get(client, name).await?;
    check_has_history(&pipeline)?;
    let errands = Errands { client, pipeline: &pipeline };
    let progress = |now: ErrandResult| now.audit.iter().for_each(&mut progress);
    let errand = errands.errand(SOURCE_TASK, ErrandKind::Audit);
    let (findings, result) = errands.follow(errand, progress).await?;
    match result.audit {
        Some(audit) => Ok(Audited { audit, findings }),
        None => Err(Error::Failed { what: "the audit could not be made", findings }),
    }
}

pub(super) fn check_has_history(pipeline: &Pipeline) -> Result<()> {
    let endpoint = pipeline.endpoint(SOURCE_TASK).cloned().unwrap_or_default();
    let source = registry::source(pipeline, Endpoint::without_password(&endpoint));
    let history = source.and_then(|source| registry::history(pipeline, &*source).map(drop));
    history.map_err(|error| Error::Inapplicable(error.to_string()))
}
