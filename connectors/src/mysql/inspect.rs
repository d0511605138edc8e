//! Reads a source's or a target's tables for a verification.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};

use super::column::{type_name, type_sql};
use super::keys::{self, Bound};
use super::schema::{Dialect, describe_table};
use super::sink::merging::Reader;
use super::values::{RowReader, labels};
use super::{Charsets, Connection, Failure, sql};
use crate::sink::Merge;
use crate::v1::value::Kind;
use crate::v1::{Column, Value};
use crate::verify::{Inspector, Key, Lack, Part, Rows};
use crate::{Error, Result, Table, merge};

/// A constant is not in the column's character set, or is no date, number or document.
const BAD_VALUE: [u16; 8] = [1267, 1270, 1271, 1292, 1525, 3140, 3854, 3988];

pub(super) async fn open(mut connection: Connection) -> Result<Box<dyn Inspector>> {
    // The server's default may show what is not committed.
    let settings = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY";
    connection.execute(settings).await?;
    let charsets = Charsets::load(&mut connection).await?;
    let dialect = Dialect::of(&mut connection, charsets).await?;
    Ok(Box::new(MysqlInspector { connection, dialect, chosen: None }))
}

struct MysqlInspector {
    connection: Connection,
    dialect: Dialect,
    chosen: Option<Chosen>,
}

struct Chosen {
    /// A statement up to the end of its first condition.
    select: String,
    /// As this database has them.
    key: Vec<Column>,
    reader: RowReader,
}

#[async_trait]
impl Inspector for MysqlInspector {
    async fn choose(&mut self, table: &Arc<Table>, merge: Option<&Merge>) -> Result<Option<Lack>> {
        let Self { connection, dialect, chosen } = self;
        let rows = match merge {
            Some(merge) => {
                let database = connection.database.clone();
                merge::locate(&mut Reader::new(connection, &database), table, merge).await?
            }
            None => Some(merge::Rows::all(table)),
        };
        let Some(rows) = rows else { return Ok(Some(Lack::Table)) };
        let Some(schema) = describe_table(connection, dialect, &rows.table).await? else {
            return Ok(Some(Lack::Table));
        };
        let mut columns = Vec::new();
        for (name, wanted) in rows.columns.iter().zip(table.columns()) {
            let name = name.as_ref().unwrap_or(&wanted.name);
            match schema.columns.iter().find(|it| it.name.to_lowercase() == name.to_lowercase()) {
                Some(column) => columns.push(column.clone()),
                None => return Ok(Some(Lack::Column(name.clone()))),
            }
        }
        let reader = RowReader::new(&columns, &dialect.charsets).await?;
        let (list, from) = (reader.select_list(), sql::qualified(&rows.table));
        let select = format!("SELECT {list} FROM {from} WHERE {}", rows.condition);
        let key = table.key().map(|at| columns[at].clone()).collect();
        *chosen = Some(Chosen { select, key, reader });
        Ok(None)
    }

    async fn read(&mut self, part: Part<'_>) -> Result<Rows<'_>> {
        let Self { connection, chosen, .. } = self;
        let chosen = chosen.as_ref().ok_or_else(|| Error::stop("no table has been chosen"))?;
        let sql = match part {
            Part::Whole => chosen.select.clone(),
            Part::Range { after, through, limit } => chosen.select_range(after, through, limit)?,
            Part::Keys(keys) => chosen.select_keys(connection, keys).await?,
        };
        let rows = stream::try_unfold(connection.stream(&sql).await?, move |mut rows| async move {
            let Some(row) = rows.next().await? else { return Ok(None) };
            Ok(Some((chosen.reader.row(&row)?, rows)))
        });
        Ok(rows.boxed())
    }

    async fn estimate(&mut self, tables: &[Arc<Table>]) -> Result<u64> {
        let mut sum = 0u64;
        for some in tables.chunk_by(|a, b| a.name().namespace == b.name().namespace) {
            for some in some.chunks(500) {
                let names: Vec<_> = some.iter().map(|it| sql::literal(&it.name().name)).collect();
                let query = format!(
                    "SELECT COALESCE(SUM(table_rows), 0) FROM information_schema.tables
                    WHERE table_schema = {} AND table_name IN ({})",
                    sql::literal(&some[0].name().namespace),
                    names.join(", ")
                );
                sum = sum.saturating_add(self.connection.query_row(&query).await?.parse(0)?);
            }
        }
        Ok(sum)
    }
}

impl Chosen {
    fn select_range(
        &self,
        after: Option<&Key>,
        through: Option<&Key>,
        limit: u64,
    ) -> Result<String> {
        let key: Vec<_> = self.key.iter().map(keys::Part::new).collect();
        let within = |values: Option<&Key>, bound| {
            keys::is_within(&key, &numbered(&key, values.map_or(&[], |it| it)), bound)
        };
        let after = within(after, Bound::After)?;
        // The other database's key may have no place in this one's order. A longer range does no harm.
        let through = within(through, Bound::Through).unwrap_or_else(|_| "TRUE".to_owned());
        let (select, order) = (&self.select, keys::order(&key));
        Ok(format!("{select} AND ({after}) AND ({through}) ORDER BY {order} LIMIT {limit}"))
    }

    /// A key from the other database may be no value of this one's type, which fails the statement.
    async fn select_keys(&self, connection: &mut Connection, keys: &[&Key]) -> Result<String> {
        let conditions: Vec<_> =
            keys.iter().filter_map(|key| is_equal(&self.key, key).ok()).collect();
        let select = |conditions: &[String]| {
            let each: String = conditions.iter().map(|it| format!("{it} OR ")).collect();
            format!("{} AND ({each} FALSE)", self.select)
        };
        let all = select(&conditions);
        if is_valid(connection, &all).await? {
            return Ok(all);
        }
        let mut valid = Vec::new();
        for condition in conditions {
            if is_valid(connection, &select(std::slice::from_ref(&condition))).await? {
                valid.push(condition);
            }
        }
        Ok(select(&valid))
    }
}

async fn is_valid(connection: &mut Connection, select: &str) -> Result<bool, Failure> {
    match connection.execute(&format!("{select} LIMIT 0")).await {
        Err(failure) if failure.code().is_some_and(|code| BAD_VALUE.contains(&code)) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

/// With numbers in place of the labels that have one.
fn numbered(key: &[keys::Part], values: &[Value]) -> Vec<Value> {
    let number = |part: &keys::Part, value: &Value| {
        let (keys::Part::Numbered(column), Some(Kind::Text(text))) = (part, &value.kind) else {
            return None;
        };
        let labels = labels(type_sql(column));
        let place = |label: &str| labels.iter().position(|it| it == label).map(|at| at as u32);
        let number = match type_name(column) {
            "enum" => place(text).map(|at| u64::from(at) + 1),
            _ => text.split(',').try_fold(0, |bits, it| Some(bits | 1u64.checked_shl(place(it)?)?)),
        };
        number.or(text.is_empty().then_some(0))
    };
    let numbered = |(part, value)| match number(part, value) {
        Some(number) => Value { kind: Some(Kind::LargeInteger(number)) },
        None => value.clone(),
    };
    key.iter().zip(values).map(numbered).collect()
}

fn is_equal(key: &[Column], values: &Key) -> Result<String> {
    let mut out = String::from("TRUE");
    for (column, value) in key.iter().zip(values) {
        out += &format!(" AND {} = ", sql::name(&column.name));
        sql::push_value(&mut out, value, column)?;
    }
    Ok(out)
}
