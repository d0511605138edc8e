//! The PostgreSQL sink: it keeps tables of a target equal to the source's.
//!
//! Rows, changes of shape and the sink's progress commit together, on one connection.
//!
//! - `ledger` fences holders and stores the progress; `mirror` is what it stores of each table.
//! - `session` takes the changes. Those of whole tables go to `tables` and `copies`, and on to
//!   `reshape`, `types` and `enums`. Those of rows go to `rows`, which has `reduce` merge them and
//!   `target` word them.

mod catalog;
mod check;
mod copies;
mod enums;
mod fragments;
mod ledger;
mod link;
mod mirror;
mod reduce;
mod renames;
mod reshape;
mod rounding;
mod rows;
mod session;
mod tables;
mod target;
mod text;
mod types;

use async_trait::async_trait;

use self::ledger::Hold;
use self::link::Link;
use self::session::PostgresSession;
use self::tables::Tables;
use super::connect::Database;
use crate::sink::{Holder, Identity, Progress, Session, Sink};
use crate::v1::{Problem, TableName};
use crate::{Endpoint, Result, Table};

pub(crate) fn new(endpoint: Endpoint, identity: Identity) -> Result<Box<dyn Sink>> {
    let database = Database::parse(&endpoint)?;
    let mut options = endpoint.options;
    let settings = Settings {
        schema: options.take("schema", parse_schema)?,
        replace_rows: options.take("replace_rows", str::parse)?.unwrap_or(false),
    };
    options.finish()?;
    Ok(Box::new(PostgresSink { database, identity, settings }))
}

fn parse_schema(name: &str) -> Result<String, &'static str> {
    if (1..=63).contains(&name.len()) && !name.contains('\0') && name != ledger::SCHEMA {
        return Ok(name.to_owned());
    }
    Err("use a name of 1 to 63 bytes, other than _forebay")
}

#[derive(Clone)]
struct Settings {
    /// The schema for all tables, in place of their own.
    schema: Option<String>,
    /// Rows that the sink did not write may be removed.
    replace_rows: bool,
}

struct PostgresSink {
    database: Database,
    identity: Identity,
    settings: Settings,
}

/// On whose behalf a session works.
struct Owner {
    database: Database,
    application_name: String,
    settings: Settings,
    hold: Hold,
}

impl Owner {
    /// The name that the table should have in the target.
    fn name_of(&self, table: &Table) -> TableName {
        let namespace = self.settings.schema.as_ref().unwrap_or(&table.name().namespace);
        TableName { namespace: namespace.clone(), name: table.name().name.clone() }
    }
}

impl PostgresSink {
    fn application_name(&self) -> String {
        format!("forebay {} {}", self.identity.pipeline, self.identity.sink)
    }

    async fn connect(&self) -> Result<Link> {
        Link::open(&self.database, &self.application_name()).await
    }
}

#[async_trait]
impl Sink for PostgresSink {
    async fn check(&self) -> Result<Vec<Problem>> {
        check::check(&mut self.connect().await?, &self.database, &self.settings).await
    }

    async fn open(&self, holder: Holder) -> Result<(Box<dyn Session>, Option<Progress>)> {
        let mut link = self.connect().await?;
        let (hold, progress) = Hold::take(&mut link, &self.identity, &holder).await?;
        let (database, settings) = (self.database.clone(), self.settings.clone());
        let owner = Owner { database, application_name: self.application_name(), settings, hold };
        Ok((Box::new(PostgresSession::new(Tables::load(link, owner).await?)), progress))
    }

    async fn clean_up(&self) -> Result<()> {
        ledger::clean_up(&mut self.connect().await?, &self.identity.id).await
    }
}
