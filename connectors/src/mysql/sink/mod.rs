//! The sink for MySQL and MariaDB: it keeps tables of a target equal to the source's.
//!
//! Rows and the sink's progress commit together. DDL commits by itself, so `link` guards each such
//! statement, and after a crash the change that needed it comes again. Whatever is done for one
//! change must therefore be repeatable from each of its commits.
//!
//! - `ledger` fences holders and stores the progress; `inventory` stores what the sink keeps.
//! - `session` skips what is applied already, and passes the rest to [`crate::sql_sink`].
//! - Changes of whole tables go to `tables`, `copies` and `renames`, and on to `reshape`. That runs what
//!   `plan` works out and `wording` words. `catalog` reads what the target has.
//! - Those of rows go to `rows`, which sends `statements` and those of `keyless` through `pipeline`.
//!   `target` matches a table to a schema, by what `fit` says of the user's columns.
//! - `merging` serves [`crate::merge`].

mod catalog;
mod check;
mod copies;
mod fit;
mod inventory;
mod keyless;
mod ledger;
mod link;
pub(super) mod merging;
mod pipeline;
mod plan;
mod renames;
mod reshape;
mod respelled;
mod rows;
mod session;
mod statements;
mod tables;
mod target;
#[cfg(test)]
mod tests;
mod wording;

use async_trait::async_trait;

use self::ledger::Ledger;
use self::link::Link;
use self::session::MysqlSession;
use self::tables::MysqlKeeper;
use super::{Connection, Database};
use crate::sink::{Holder, Identity, Progress, Session, Sink};
use crate::translate::{self, Rules};
use crate::v1::Problem;
use crate::{Endpoint, Result, verify};

pub(crate) fn new(endpoint: Endpoint, identity: Identity) -> Result<Box<dyn Sink>> {
    let database = Database::parse(&endpoint)?;
    let mut options = endpoint.options;
    let replace_rows = options.take("replace_rows", str::parse)?.unwrap_or(false);
    let rules = Rules::new(&identity, &mut options, database.name.clone())?;
    options.finish()?;
    Ok(Box::new(MysqlSink { database, identity, replace_rows, rules }))
}

/// The user lock that a pipeline's capture holds in its source, by which a sink knows that server.
/// `id` is the pipeline's or one of its tables', which start alike.
pub(crate) fn capture_lock(id: &str) -> String {
    format!("_forebay_capture_{id:.16}")
}

struct MysqlSink {
    database: Database,
    identity: Identity,
    /// Rows that the sink did not write may be removed.
    replace_rows: bool,
    rules: Rules,
}

fn application_name(identity: &Identity) -> String {
    format!("forebay {} {}", identity.pipeline, identity.sink)
}

impl MysqlSink {
    async fn connect(&self) -> Result<Connection> {
        self.database.connect_primary(&application_name(&self.identity)).await
    }
}

#[async_trait]
impl Sink for MysqlSink {
    async fn check(&self) -> Result<Vec<Problem>> {
        check::check(&mut self.connect().await?, &self.database).await
    }

    async fn open(&self, holder: Holder) -> Result<(Box<dyn Session>, Option<Progress>)> {
        let connection = self.connect().await?;
        let engine = connection.engine;
        let (link, stored) =
            Link::open(connection, &self.database, &self.identity, &holder).await?;
        let keeper = MysqlKeeper::load(link, self.replace_rows).await?;
        let session = Box::new(MysqlSession::new(keeper, &stored));
        let mut progress = stored.progress;
        if let Some(progress) = progress.as_mut().filter(|it| it.stream_id != holder.stream_id) {
            progress.touched_end = stored.applied_offset + u64::from(stored.intent.is_some());
        }
        Ok((translate::session(session, engine, &self.rules), progress))
    }

    async fn inspect(&self) -> Result<verify::Target> {
        let connection = self.connect().await?;
        let engine = connection.engine;
        Ok(verify::Target::new(super::inspect::open(connection).await?, engine, &self.rules))
    }

    async fn clean_up(&self) -> Result<()> {
        let ledger = Ledger::of(&self.database);
        ledger.clean_up(&mut self.connect().await?, &self.identity.id).await
    }
}
