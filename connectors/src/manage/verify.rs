//! Comparing a pipeline's targets with its source.

use forebay_client::Client;

use super::definition::keeps_tables;
use super::errand::Errands;
use super::stored::Stored;
use super::{Error, Findings, Result};
use crate::registry;
use crate::v1::{Errand, ErrandKind, ErrandResult, Pipeline, Verification, VerifyRequest};

/// What was found about one sink.
#[derive(Clone, Debug)]
pub struct Verified {
    pub sink: String,
    pub verification: Verification,
    /// What could not be compared or repaired, and warnings.
    pub findings: Findings,
}

impl Verified {
    /// Whether everything was compared, and is equal now.
    pub fn matches(&self) -> bool {
        self.verification.different == self.verification.repaired
            && self.findings.problem_count() == 0
    }
}

/// Verifies these sinks, or with none all that keep tables. They take turns, so that the source is
/// read at no more than the request's limit. `progress` is told how far one has got.
pub async fn verify(
    client: &Client,
    name: &str,
    sinks: &[String],
    request: &VerifyRequest,
    mut progress: impl FnMut(&str, &Verification),
) -> Result<Vec<Verified>> {
    let stored = Stored::get(client, name).await?;
    if let Some(why) = registry::why_not_verifiable(&stored.pipeline) {
        return Err(Error::Inapplicable(format!("{why}, so there is nothing to compare with")));
    }
    let (errands, mut verified) = (Errands { client, pipeline: &stored.pipeline }, Vec::new());
    for sink in choose(&stored, sinks)? {
        let errand =
            Errand { verify: Some(request.clone()), ..errands.errand(sink, ErrandKind::Verify) };
        let progress =
            |now: ErrandResult| now.verification.iter().for_each(|it| progress(sink, it));
        let (findings, result) = errands.follow(errand, progress).await?;
        let verification = result.verification.unwrap_or_default();
        verified.push(Verified { sink: sink.to_owned(), verification, findings });
    }
    Ok(verified)
}

fn choose<'a>(stored: &'a Stored, names: &[String]) -> Result<Vec<&'a str>> {
    for name in names {
        if stored.sink(name)?.is_mirror() {
            let message = format!("sink {name:?} is a mirror, and only a database can be verified");
            return Err(Error::Inapplicable(message));
        }
        if !keeps_tables(stored.sink(name)?) {
            let message = format!(
                "sink {name:?} writes files or posts to a webhook, so it has no tables to compare"
            );
            return Err(Error::Inapplicable(message));
        }
    }
    let Pipeline { name, sinks, .. } = &stored.pipeline;
    let chosen = sinks.iter().filter(|sink| names.is_empty() || names.contains(&sink.name));
    let chosen: Vec<_> = chosen.filter(|sink| keeps_tables(sink)).map(|it| &*it.name).collect();
    if chosen.is_empty() {
        return Err(Error::Inapplicable(format!(
            "pipeline {name:?} has no sink that keeps tables in a database, so there is nothing to \
             compare"
        )));
    }
    Ok(chosen)
}
