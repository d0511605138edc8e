//! Whether one database mirrors another: the same tables, with the same columns and rows.
//!
//! PostgreSQL itself renders each type and row as text, so `1.0` differs from `1.00`, and JSON is
//! compared byte for byte. A partitioned table counts as one table. What Forebay keeps for itself,
//! under names that start with `_forebay`, is left out.

use std::collections::BTreeMap;
use std::fmt;

use tokio_postgres::{Client, Error};

use super::connect;

const ROWS_SHOWN: usize = 3;

const SESSION: &str = "
    SET search_path = ''; SET TimeZone = 'UTC'; SET DateStyle = 'ISO, YMD';
    SET IntervalStyle = 'postgres'; SET extra_float_digits = 3; SET bytea_output = 'hex';
    SET lc_monetary = 'C'; BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

const TABLES: &str = "
    SELECT format('%I.%I', n.nspname, c.relname), c.relkind = 'p', ARRAY(
        SELECT format('%I %s', a.attname, format_type(a.atttypid, a.atttypmod)) || coalesce((
            SELECT ' ' || array_agg(e.enumlabel ORDER BY e.enumsortorder)::text
            FROM pg_enum e WHERE e.enumtypid IN (t.oid, t.typelem, t.typbasetype)), '')
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition
      AND n.nspname <> 'information_schema' AND n.nspname !~ '^(pg_|_forebay)'
      AND c.relname !~ '^_forebay'";

/// One way in which a target is no mirror of its source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// As in SQL: `public.orders`, `public."Order Lines"`.
    pub table: String,
    pub detail: String,
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.table, self.detail)
    }
}

/// Panics unless the databases at the two URLs have the same tables, columns and rows.
pub async fn assert_mirrored(source_url: &str, target_url: &str) {
    let found = differences(source_url, target_url).await.expect("both databases can be read");
    let found: Vec<_> = found.iter().map(Difference::to_string).collect();
    assert!(found.is_empty(), "{target_url} is no mirror of {source_url}:\n{}", found.join("\n"));
}

/// Compares a snapshot of each database, and gives at most one difference a table.
pub async fn differences(source_url: &str, target_url: &str) -> Result<Vec<Difference>, Error> {
    let (source, target) = tokio::try_join!(Side::open(source_url), Side::open(target_url))?;
    let mut found = Vec::new();
    for (name, table) in &source.tables {
        let detail = match target.tables.get(name) {
            None => Some("the target lacks the table".to_owned()),
            Some(other) if other.columns != table.columns => Some(format!(
                "the source has the columns ({}), and the target ({})",
                table.columns.join(", "),
                other.columns.join(", ")
            )),
            Some(_) => differing_rows(&source, &target, name).await?,
        };
        found.extend(detail.map(|detail| Difference { table: name.clone(), detail }));
    }
    for name in target.tables.keys().filter(|name| !source.tables.contains_key(*name)) {
        found.push(Difference {
            table: name.clone(),
            detail: "only the target has the table".into(),
        });
    }
    Ok(found)
}

async fn differing_rows(
    source: &Side,
    target: &Side,
    table: &str,
) -> Result<Option<String>, Error> {
    let (ours, theirs) = tokio::try_join!(source.digest(table), target.digest(table))?;
    if ours == theirs {
        return Ok(None);
    }
    let mut surplus = BTreeMap::<String, i64>::new();
    for (side, sign) in [(source, 1), (target, -1)] {
        for row in side.client.query(&side.tables[table].rows_query, &[]).await? {
            *surplus.entry(row.get(0)).or_default() += sign;
        }
    }
    let parts = [("the target lacks", 1), ("only the target has", -1)].map(|(what, sign)| {
        let rows = surplus.iter().filter(|(_, count)| count.signum() == sign);
        let count: i64 = rows.clone().map(|(_, count)| count.abs()).sum();
        let shown: Vec<_> = rows.take(ROWS_SHOWN).map(|(row, _)| format!("{row:.300}")).collect();
        (count > 0).then(|| format!("{what} {count} rows, such as {}", shown.join(" ")))
    });
    // The digests also differ when the two databases have different encodings.
    Ok(parts.into_iter().flatten().reduce(|first, second| format!("{first}; {second}")))
}

struct Side {
    client: Client,
    tables: BTreeMap<String, Table>,
}

struct Table {
    columns: Vec<String>,
    rows_query: String,
}

impl Side {
    async fn open(url: &str) -> Result<Self, Error> {
        let client = connect(url).await?;
        client.batch_execute(SESSION).await?;
        let tables = client.query(TABLES, &[]).await?.into_iter().map(|row| {
            let name: String = row.get(0);
            // The children of an ordinary table are tables of their own.
            let only = if row.get(1) { "" } else { "ONLY" };
            let rows_query = format!("SELECT ROW(t.*)::text COLLATE \"C\" FROM {only} {name} t");
            (name, Table { columns: row.get(2), rows_query })
        });
        Ok(Self { tables: tables.collect(), client })
    }

    /// The number of rows and the sum of their hashes, which spares fetching equal tables.
    async fn digest(&self, table: &str) -> Result<(i64, Option<String>), Error> {
        let rows = &self.tables[table].rows_query;
        let query =
            format!("SELECT count(*), sum(hashtextextended(r, 0))::text FROM ({rows}) q(r)");
        let row = self.client.query_one(&query, &[]).await?;
        Ok((row.get(0), row.get(1)))
    }
}
