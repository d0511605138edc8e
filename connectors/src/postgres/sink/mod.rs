//! The PostgreSQL sink: it keeps tables of a target equal to the source's.
//!
//! Rows, changes of shape and the sink's progress commit together, on one connection.
//!
//! - `ledger` fences holders and stores the progress; `inventory` stores what the sink keeps.
//! - [`crate::sql_sink`] takes the changes. Those of whole tables go to `tables` and `copies`, and on to
//!   `reshape`, `types` and `enums`. `catalog` reads what the target has.
//! - Those of rows go to `rows`, which has `reduce` merge them and `target` word them.
//! - `merging` serves [`crate::merge`].

pub(super) mod catalog;
mod check;
mod copies;
mod enums;
mod fragments;
mod inventory;
mod ledger;
pub(super) mod link;
mod merging;
mod renames;
mod reshape;
mod rounding;
mod rows;
mod tables;
mod target;
mod text;
mod types;

use async_trait::async_trait;

use self::ledger::Hold;
use self::link::Link;
use self::tables::PostgresKeeper;
use super::connect::Database;
use crate::merge::MergingSession;
use crate::sink::{Holder, Identity, Progress, Session, Sink};
use crate::translate::{self, Engine, Rules};
use crate::v1::Problem;
use crate::{Endpoint, Result, verify};

pub(crate) fn new(endpoint: Endpoint, identity: Identity) -> Result<Box<dyn Sink>> {
    let database = Database::parse(&endpoint)?;
    let mut options = endpoint.options;
    let settings = Settings {
        schema: options.take("schema", parse_schema)?,
        replace_rows: options.take("replace_rows", str::parse)?.unwrap_or(false),
    };
    let rules = Rules::new(&identity, &mut options, settings.schema.clone())?;
    options.finish()?;
    Ok(Box::new(PostgresSink { database, identity, settings, rules }))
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
    rules: Rules,
}

/// On whose behalf a session works.
struct Owner {
    database: Database,
    application_name: String,
    settings: Settings,
    hold: Hold,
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
        match self.connect().await {
            Ok(mut link) => check::check(&mut link, &self.database, &self.settings).await,
            Err(error) => Ok(vec![check::missing_database(error, &self.database)?]),
        }
    }

    async fn open(&self, holder: Holder) -> Result<(Box<dyn Session>, Option<Progress>)> {
        let mut link = self.connect().await?;
        let (hold, progress) = Hold::take(&mut link, &self.identity, &holder).await?;
        let (database, settings) = (self.database.clone(), self.settings.clone());
        let owner = Owner { database, application_name: self.application_name(), settings, hold };
        let session = Box::new(MergingSession::new(PostgresKeeper::load(link, owner).await?));
        Ok((translate::session(session, Engine::Postgres, &self.rules), progress))
    }

    async fn inspect(&self) -> Result<verify::Target> {
        let inspector = super::inspect::open(&self.database, &self.application_name()).await?;
        Ok(verify::Target::new(inspector, Engine::Postgres, &self.rules))
    }

    async fn clean_up(&self) -> Result<()> {
        ledger::clean_up(&mut self.connect().await?, &self.identity.id).await
    }
}
