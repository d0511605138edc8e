//! Puts the statements in `sql/` together for one server, and runs those that only read.

use std::collections::HashMap;

use super::{Description, Oid};
use crate::postgres::connect::Connection;
use crate::postgres::source::Config;
use crate::postgres::source::position::Lsn;
use crate::postgres::source::snapshot::Snapshot;
use crate::postgres::sql;
use crate::{Error, Result};

pub(super) const MAY_PUBLISH: &str = include_str!("../sql/may_publish.sql");

/// A connection for reading the catalog.
pub(crate) struct Catalog {
    pub client: Connection,
    /// As in `server_version_num`.
    pub version: i32,
    /// `sql/tables.sql`, complete but for its choice of tables.
    parts: Vec<(&'static str, String)>,
}

/// The state of every table under one snapshot.
pub(super) struct Fingerprints {
    pub snapshot: Snapshot,
    pub lsn: Lsn,
    pub by_table: HashMap<Oid, i64>,
}

impl Catalog {
    pub async fn connect(config: &Config) -> Result<Self> {
        let client = config.connect().await?;
        let row =
            client.query_one("SELECT current_setting('server_version_num')::int4", &[]).await?;
        let version: i32 = row.try_get(0)?;
        if version < 140_000 {
            return Err(Error::stop(format!(
                "the source runs PostgreSQL {}; capture needs 14 or later",
                version / 10_000
            )));
        }
        let (is_unfiltered, is_in_published_schema) = match version {
            ..150_000 => ("true", "false"),
            _ => (
                "r.prqual IS NULL AND r.prattrs IS NULL",
                "EXISTS (SELECT FROM pg_publication_namespace s
                    JOIN pg_class m ON m.relnamespace = s.pnnspid
                    WHERE s.pnpubid = p.oid AND m.oid = ANY (t.lineage))",
            ),
        };
        let parts = vec![
            ("is_unfiltered", is_unfiltered.to_owned()),
            ("is_in_published_schema", is_in_published_schema.to_owned()),
            ("publication", sql::literal(config.publication())),
            ("own_name", sql::literal(&config.name)),
        ];
        Ok(Self { client, version, parts })
    }

    /// The tables with these oids, or all. One that is gone or cannot be captured is left out.
    pub async fn describe(&self, tables: Option<&[Oid]>) -> Result<Vec<Description>> {
        let describe = self.describe_sql("($1::oid[] IS NULL OR c.oid = ANY ($1))");
        let row = self.client.query_one(&format!("SELECT ({describe})::text"), &[&tables]).await?;
        serde_json::from_str(row.try_get(0)?).map_err(|error| {
            Error::transient(format!("the catalog changed while it was being read: {error}"))
        })
    }

    pub(super) async fn fingerprints(&self) -> Result<Fingerprints> {
        let tables = self.tables_sql("true");
        let query = self.fill(include_str!("../sql/fingerprints.sql"), &[("tables", &tables)]);
        let row = self.client.query_one(&query, &[]).await?;
        let (oids, prints): (Vec<Oid>, Vec<i64>) = (row.try_get(2)?, row.try_get(3)?);
        Ok(Fingerprints {
            snapshot: row.try_get::<_, &str>(0)?.parse()?,
            lsn: row.try_get::<_, &str>(1)?.parse()?,
            by_table: oids.into_iter().zip(prints).collect(),
        })
    }

    /// `chosen` is a condition on `pg_class c`.
    pub(super) fn tables_sql(&self, chosen: &str) -> String {
        self.fill(include_str!("../sql/tables.sql"), &[("chosen", chosen)])
    }

    pub(super) fn describe_sql(&self, chosen: &str) -> String {
        let parts = [
            ("tables", &*self.tables_sql(chosen)),
            ("columns", include_str!("../sql/columns.sql")),
            ("may_publish", MAY_PUBLISH),
        ];
        self.fill(include_str!("../sql/describe.sql"), &parts)
    }

    /// Replaces each `<<name>>`. It is one pass, so nothing in a part is taken for a name.
    pub(super) fn fill(&self, template: &str, parts: &[(&str, &str)]) -> String {
        let common = self.parts.iter().map(|(name, part)| (*name, part.as_str()));
        let parts: HashMap<_, _> = common.chain(parts.iter().copied()).collect();
        let mut pieces = template.split("<<");
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            match piece.split_once(">>").and_then(|(name, rest)| Some((parts.get(name)?, rest))) {
                Some((part, rest)) => filled.extend([part, rest]),
                None => filled.extend(["<<", piece]),
            }
        }
        filled
    }
}
