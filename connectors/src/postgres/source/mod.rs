//! The PostgreSQL source: one slot, one publication and pgoutput. `docs/postgres-source.md` has the
//! reasoning.
//!
//! - `start` checks the slot against the position, or makes both, and starts the tasks.
//! - `stream` is the replication connection. `session` reads it, and alone writes to the stream.
//! - `catalog` describes tables, from an event trigger and by polling, and keeps the publication.
//! - `schema` follows the tables' versions and decodes their rows, and `copy` copies them. Their state
//!   machines do no I/O: they fill an `outbox`.

mod catalog;
mod check;
mod copy;
mod duties;
mod marker;
mod output;
mod position;
mod schema;
mod session;
mod slot;
mod snapshot;
mod start;
mod stream;
mod surveys;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

pub(crate) use self::position::Lsn;
use self::schema::{Scope, Tracker};
use super::connect::{Connection, Database};
use super::sql;
use crate::source::{Capture, Settings, Source, copying};
use crate::v1::Problem;
use crate::verify::Inspector;
use crate::{Endpoint, Error, Result, Table};

/// With the replication connection, the surveyor's and the key watch's, that makes eight.
const MAX_COPY_CONNECTIONS: usize = 5;
const MAX_VISIBILITY_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Config {
    database: Database,
    settings: Settings,
    /// Of the slot, the publication, the trigger's schema and the connections.
    name: String,
    adopted_slot: Option<String>,
    adopted_publication: Option<String>,
    start_at: Option<Lsn>,
    copy_connections: usize,
    uses_trigger: bool,
}

struct PostgresSource(Arc<Config>);

pub(crate) fn new(endpoint: Endpoint, settings: Settings) -> Result<Box<dyn Source>> {
    let database = Database::parse(&endpoint)?;
    let mut options = endpoint.options;
    let adopted_slot = options.take("slot", |name| match name.len() {
        1..64 if name.chars().all(is_plain) => Ok(name.to_owned()),
        _ => Err("a slot's name is up to 63 lower-case letters, digits and `_`"),
    })?;
    let adopted_publication = options.take("publication", |name| match name.len() {
        1..64 if !name.contains('\0') => Ok(name.to_owned()),
        _ => Err("a publication's name is 1 to 63 bytes"),
    })?;
    let copy_connections = copying::connections(&mut options, MAX_COPY_CONNECTIONS)?;
    let uses_trigger = options.take("event_trigger", str::parse)?;
    options.finish()?;

    let start_at = settings.start_at.as_deref().map(str::parse).transpose()?;
    if start_at.is_some() && adopted_slot.is_none() {
        return Err(Error::stop(
            "a new slot starts now, so an LSN to start at needs a slot that has kept the log since; \
             name it with the option `slot`",
        ));
    }
    if adopted_slot.is_some() && adopted_publication.is_none() {
        return Err(Error::stop(
            "a slot can be read only with a publication that is older than its changes; name the \
             one that it was used with in the option `publication`",
        ));
    }
    let name = own_name(&settings);
    let adopted_publication = adopted_publication.filter(|adopted| *adopted != name);
    Ok(Box::new(PostgresSource(Arc::new(Config {
        database,
        name,
        settings,
        adopted_slot,
        adopted_publication,
        start_at,
        copy_connections,
        uses_trigger: uses_trigger.unwrap_or(true),
    }))))
}

fn is_plain(character: char) -> bool {
    matches!(character, 'a'..='z' | '0'..='9' | '_')
}

/// It leaves room for a suffix within PostgreSQL's 63 bytes.
fn own_name(settings: &Settings) -> String {
    let plain = |text: &str, length| -> String {
        let lower = text.chars().take(length).map(|character| character.to_ascii_lowercase());
        lower.map(|character| if is_plain(character) { character } else { '_' }).collect()
    };
    format!("_forebay_{}_{}", plain(&settings.pipeline, 24), plain(&settings.pipeline_id, 16))
}

impl Config {
    fn slot(&self) -> &str {
        self.adopted_slot.as_ref().unwrap_or(&self.name)
    }

    fn publication(&self) -> &str {
        self.adopted_publication.as_ref().unwrap_or(&self.name)
    }

    async fn connect(&self) -> Result<Connection> {
        let connection = self.database.connect(&self.name).await?;
        // A marker is sent once it is flushed, and has no need to wait for a standby.
        let settings = "SET synchronous_commit = local; SET default_transaction_read_only = off";
        connection.batch_execute(settings).await?;
        Ok(connection)
    }
}

#[async_trait]
impl Source for PostgresSource {
    async fn check(&self, _: &forebay_client::Client) -> Result<Vec<Problem>> {
        check::check(&self.0).await
    }

    async fn run(&self, capture: Capture) -> Result<Infallible> {
        start::run(&self.0, capture).await
    }

    async fn clean_up(&self, _: &forebay_client::Client) -> Result<()> {
        let (config, client) = (&self.0, self.0.connect().await?);
        slot::remove_own(&client, config).await?;
        catalog::trigger::remove(&client, config).await?;
        let drop = format!("DROP PUBLICATION IF EXISTS {}", sql::name(&config.name));
        Ok(client.batch_execute(&drop).await?)
    }

    fn captured(&self, state: &BTreeMap<String, Bytes>) -> Result<Vec<Arc<Table>>> {
        let tracker = Tracker::load(Scope::default(), state)?;
        Ok(tracker.captured().map(|(version, _)| version.table.clone()).collect())
    }

    async fn inspect(&self) -> Result<Box<dyn Inspector>> {
        let name = format!("forebay {} verify", self.0.settings.pipeline);
        super::inspect::open(&self.0.database, &name).await
    }

    async fn wait_until_visible(&self, table: &Table, _: &[u8]) -> Result<()> {
        let connection = self.0.connect().await?;
        catalog::wait_for_hidden_commits(&connection, table, MAX_VISIBILITY_WAIT).await
    }

    fn leftovers(&self) -> Problem {
        let (name, quoted) = (sql::literal(&self.0.name), sql::name(&self.0.name));
        let mut message = "its publication and event triggers".to_owned();
        let triggers = catalog::trigger::removal_sql(&self.0);
        let mut fix_sql = format!("{triggers} DROP PUBLICATION IF EXISTS {quoted};");
        if self.0.adopted_slot.is_none() {
            message += ", and its replication slot, which keeps WAL until the disk is full";
            fix_sql += &format!("\nSELECT pg_drop_replication_slot({name});");
        }
        Problem { message, fix_sql, is_warning: false }
    }
}
