//! Fits what the state has to the tables of the URL, as they are now.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;

use super::api::Api;
use super::config::Config;
use super::feed::{Feed, PREFIX, Stored, no_table};
use crate::source::copy_requests::Audience;
use crate::source::outbox::{Outbox, change};
use crate::v1::Operation;
use crate::{Error, Result};

/// How the state is to be taken.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Start {
    First,
    Resume,
    /// Its positions are given up. The request for that has every table copied.
    Restart,
}

/// Fills the outbox with one transaction.
pub(super) async fn feeds<'a>(
    config: &'a Config,
    api: &Api,
    (start, state): (Start, &BTreeMap<String, Bytes>),
    audience: &mut Audience,
    outbox: &mut Outbox,
) -> Result<Vec<Feed<'a>>> {
    // A table that has left the URL stays in the sinks as it is. A copy of it gets no COPY_END, which
    // would pass a part off as the whole. The COPY_COMPLETE that is owed tells that it is given up.
    let kept = HashSet::<&str>::from_iter(config.tables.iter().map(String::as_str));
    for key in state.keys() {
        let name = key.strip_prefix(PREFIX).and_then(|rest| rest.split('/').next());
        if name.is_some_and(|name| start == Start::Restart || !kept.contains(name)) {
            outbox.edits.push((key.clone(), None));
        }
    }
    let mut feeds = Vec::new();
    for name in &config.tables {
        let description = api.describe(name).await?;
        let estimated_items = description.as_ref().map_or(0, |it| it.items);
        let (mut feed, listing) = match Stored::load(name, state) {
            Err(error) if start == Start::Resume => return Err(error),
            Ok(Some(stored)) if start == Start::Resume => {
                stored.check(config, name, description.as_ref())?;
                let feed = Feed::resume(config, name, stored, state)?;
                let listing = api.shards(name, feed.arn()).await?;
                (feed, listing)
            }
            earlier => {
                let description = description.ok_or_else(|| Error::stop(no_table(name)))?;
                let (identity, arn) = (description.identity, description.stream);
                let arn = arn.map_err(Error::stop)?;
                if let Some(gone) = earlier.ok().flatten().filter(|it| it.identity != identity) {
                    outbox.push(&gone.identity.table(name)?, change(Operation::DropTable, &[]));
                }
                let listing = api.shards(name, &arn).await?;
                let mut feed = Feed::start(config, (name, arn), identity, &listing, outbox)?;
                if start == Start::Resume || (start == Start::First && config.settings.copy) {
                    feed.begin_copy(&[], audience, outbox);
                }
                (feed, listing)
            }
        };
        feed.estimated_items = estimated_items;
        feed.take_listing(&listing, outbox)?;
        feeds.push(feed);
    }
    Ok(feeds)
}
