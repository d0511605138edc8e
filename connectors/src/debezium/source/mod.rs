//! The source `debezium://STREAM`: it turns a stream of ingested events into a pipeline's changes.
//!
//! - `session` reads the events and commits the changes, with its place, in their transactions.
//! - `converter` makes the changes of one event. It has `envelope` take that apart, `rows` read its
//!   values, and `evolution` fit the table to it.
//! - With the schema wrapper, `wrapper` tells the types, and `encoding` and `literals` the values.
//!   Without it `bare` tells both. `types` says how they widen.
//!
//! No table is ever announced as new or as copied, so sinks keep each as a tolerant one. That lets them
//! take repeated events, and changes of rows that they never had.

mod bare;
mod converter;
mod encoding;
mod envelope;
mod evolution;
mod literals;
mod rows;
mod session;
mod settings;
#[cfg(test)]
mod tests;
mod types;
mod wrapper;

use std::convert::Infallible;

use async_trait::async_trait;
use forebay_client::proto::pipeline::check_name;
use forebay_client::{Client, Reason};

use self::session::Session;
use self::settings::Config;
use crate::runtime::unless;
use crate::source::problems::Problems;
use crate::source::{Capture, Settings, Source};
use crate::v1::Problem;
use crate::{Endpoint, Result};

pub(crate) fn new(endpoint: Endpoint, settings: Settings) -> Result<Box<dyn Source>> {
    Ok(Box::new(DebeziumSource(Config::parse(endpoint, settings)?)))
}

struct DebeziumSource(Config);

#[async_trait]
impl Source for DebeziumSource {
    async fn check(&self, client: &Client) -> Result<Vec<Problem>> {
        let (Config { stream: name, group, start_at, .. }, mut problems) =
            (&self.0, Problems::default());
        let stream = unless(Reason::StreamNotFound, client.stream(name).await)?;
        let kept = stream.as_ref().map_or(0..=0, |it| it.start_offset..=it.end_offset);
        let is_new = stream.is_none()
            || unless(Reason::GroupNotFound, client.group(name, group).await)?.is_none();
        if stream.is_none() {
            problems.warning(format!(
                "there is no stream {name:?} yet; have Debezium post to /v1/debezium/{name}"
            ));
        }
        if check_name("pipeline", name).is_ok()
            && unless(Reason::PipelineNotFound, client.pipeline(name).await)?.is_some()
        {
            let fault = format!(
                "stream {name:?} is a pipeline's, and has no events of Debezium's; add a sink to that \
                 pipeline, or name the stream that Debezium posts to"
            );
            problems.error(fault, "");
        }
        match start_at {
            Some(offset) if is_new && !kept.contains(offset) => {
                let (start, end) = kept.into_inner();
                let fault = format!("{name:?} has no offset {offset}; start at {start} to {end}");
                problems.error(fault, "");
            }
            None if is_new && *kept.start() > 0 => problems.warning(format!(
                "{name:?} no longer has its events before offset {}; for the rows that they brought, \
                 have Debezium take a new snapshot",
                kept.start()
            )),
            _ => {}
        }
        if !self.0.has_keys() {
            problems.warning(
                "no key is given, so the source will stop at the first row; add --key TABLE=COLUMN",
            );
        }
        Ok(problems.0)
    }

    async fn run(&self, capture: Capture) -> Result<Infallible> {
        Session::open(&self.0, capture).await?.run().await
    }

    /// The stream stays, since Debezium may go on posting to it.
    async fn clean_up(&self, client: &Client) -> Result<()> {
        match client.delete_group(&self.0.stream, &self.0.group).await {
            Err(error) if error.reason() == Some(Reason::StreamNotFound) => Ok(()),
            deleted => Ok(unless(Reason::GroupNotFound, deleted).map(drop)?),
        }
    }

    fn leftovers(&self) -> Problem {
        let Config { stream, group, .. } = &self.0;
        let message = format!(
            "a group that keeps its events; remove it with `forebay group rm {stream} {group}`"
        );
        Problem { message, ..Problem::default() }
    }
}
