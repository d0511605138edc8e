//! The MySQL and MariaDB source: the row binlog, read as a replica does. It writes nothing there.
//! `docs/mysql-source.md` has the reasoning.
//!
//! - `start` holds the position against the server, by `history`, and starts the tasks.
//! - `log` reads events into transactions, and `feed` does so ahead of `session`, which alone writes to
//!   the stream: `transaction` within one of the binlog's, and `duties` between them.
//! - `tables` follows the schemas, with `surveys`, and `copy` copies the rows. `prepared` keeps XA.
//! - `scout` watches the server.
//! - `audit` compares the binlog with the stream's `stretches`. `rewind` captures a part of it again,
//!   from the server or from what `raw` has kept.

mod audit;
mod check;
mod copy;
mod duties;
mod feed;
mod history;
mod log;
mod output;
mod position;
mod prepared;
mod raw;
mod rewind;
mod scout;
mod server;
mod session;
mod start;
mod stretches;
mod surveys;
mod tables;
mod transaction;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use self::copy::Seen;
use self::position::{Given, Position};
use self::server::Server;
use super::schema::{Dialect, Scope};
use super::{Charsets, Connection, Database};
use crate::source::{Capture, History, Settings, Source, copying};
use crate::v1::Problem;
use crate::verify::Inspector;
use crate::{Endpoint, Result, Table};

/// Each has a few chunks waiting in memory.
const MAX_COPY_CONNECTIONS: usize = 8;

struct Config {
    database: Database,
    settings: Settings,
    /// Of the connections.
    name: String,
    start_at: Option<Given>,
    copy_connections: usize,
    copies_cascades: bool,
    audits_files: bool,
    keep_binlog: Option<Duration>,
}

struct MysqlSource(Arc<Config>);

pub(crate) fn new(endpoint: Endpoint, settings: Settings) -> Result<Box<dyn Source>> {
    let database = Database::parse(&endpoint)?;
    let mut options = endpoint.options;
    let copy_connections = copying::connections(&mut options, MAX_COPY_CONNECTIONS)?;
    let copies_cascades = options.take("cascades", |choice| match choice {
        "copy" => Ok(true),
        "warn" => Ok(false),
        _ => Err("use copy or warn"),
    })?;
    let audits_files = options.take("audit", str::parse)?.unwrap_or(false);
    let keep_binlog = options.take("keep_binlog", humantime::parse_duration)?;
    options.finish()?;
    Ok(Box::new(MysqlSource(Arc::new(Config {
        database,
        name: format!("forebay {} source", settings.pipeline),
        start_at: settings.start_at.as_deref().map(str::parse).transpose()?,
        settings,
        copy_connections,
        copies_cascades: copies_cascades.unwrap_or(true),
        audits_files,
        keep_binlog: keep_binlog.filter(|keep| !keep.is_zero()),
    }))))
}

impl Config {
    async fn scope(&self, connection: &mut Connection) -> Result<Scope> {
        let charsets = Charsets::load(connection).await?;
        Ok(Scope {
            selection: self.settings.selection.clone(),
            database: self.database.name.clone(),
            id_prefix: self.settings.pipeline_id.chars().take(16).collect(),
            copies_cascades: self.copies_cascades,
            dialect: Dialect::of(connection, charsets).await?,
        })
    }
}

#[async_trait]
impl Source for MysqlSource {
    async fn check(&self, _: &forebay_client::Client) -> Result<Vec<Problem>> {
        check::check(&self.0).await
    }

    async fn run(&self, capture: Capture) -> Result<Infallible> {
        start::run(&self.0, capture).await
    }

    fn captured(&self, state: &BTreeMap<String, Bytes>) -> Result<Vec<Arc<Table>>> {
        tables::captured(state)
    }

    async fn wait_until_visible(&self, _: &Table, position: &[u8]) -> Result<()> {
        let (server, mut connection) = Server::find(&self.0).await?;
        let Position { gtids, place, .. } = Position::decode(position)?.on(&server.identity);
        let seen = Seen { gtids, place, ..Seen::default() };
        // MySQL with no GTIDs cannot tell, nor MariaDB of an XA COMMIT, and the repair goes ahead.
        copy::catch_up(&server, &mut connection, &seen).await?;
        Ok(())
    }

    fn history(&self) -> Option<&dyn History> {
        Some(self)
    }

    async fn inspect(&self) -> Result<Box<dyn Inspector>> {
        let name = format!("forebay {} verify", self.0.settings.pipeline);
        super::inspect::open(self.0.database.connect_primary(&name).await?).await
    }
}
