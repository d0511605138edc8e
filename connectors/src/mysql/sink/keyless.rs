//! Removes rows from a table with no key: for each item, one that has exactly its values.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::pipeline::{Expect, Pipeline, Statement};
use super::rows::{chunks, spill};
use super::target::{Target, Values};
use crate::Result;
use crate::mysql::column::{collation, type_name, type_sql};
use crate::mysql::sql;
use crate::reduce::Item;
use crate::translate::Engine;
use crate::v1::TypeKind;
use crate::v1::value::Kind;

const MAX_IMAGES: usize = 256;
/// From so many different rows on, two readings of the whole table cost less than one for each.
const MIN_COUNTED: usize = 4;

pub(super) async fn delete(
    pipeline: &mut Pipeline<'_>,
    target: &Target,
    items: &[Item<'_>],
    finds: Option<u64>,
) -> Result<()> {
    let name = &target.name;
    // It stores nothing, and MySQL warns of the mere name of a character set that is deprecated.
    let statement =
        |sql, expects| Statement { most_warnings: u32::MAX, ..target.statement(sql, expects, 0) };
    for chunk in chunks(pipeline.link, items, MAX_IMAGES) {
        let spilled = match chunk {
            [item] => spill(pipeline, target, &item.row).await?,
            _ => Vec::new(),
        };
        // From the condition for a row to the number of its copies that are to go.
        let mut images = BTreeMap::<String, usize>::new();
        for Item { row, .. } in chunk {
            let values = Values { row, spilled: &spilled };
            *images.entry(is_equal(target, values, pipeline.link.engine)?).or_default() += 1;
        }
        let near = narrowing(target, chunk)?;
        if images.len() >= MIN_COUNTED {
            let counts = count(pipeline, target, &near, &images).await?;
            let mut places = 0..;
            let has_no_more = |_: &String, copies: &mut usize| {
                places.next().and_then(|at| counts.get(&at)) == Some(&*copies)
            };
            let (whole, copies): (Vec<_>, Vec<_>) = images.extract_if(.., has_no_more).unzip();
            if !whole.is_empty() {
                let sql = format!("DELETE FROM {name} WHERE {near} AND ({})", whole.join(" OR "));
                let expects = Expect::found(finds, copies.iter().sum());
                pipeline.add(statement(sql, expects)).await?;
            }
        }
        for (condition, copies) in images {
            let sql = format!("DELETE FROM {name} WHERE {condition} LIMIT {copies}");
            pipeline.add(statement(sql, Expect::found(finds, copies))).await?;
        }
    }
    Ok(())
}

/// How many rows the table has of each image, by its place.
async fn count(
    pipeline: &mut Pipeline<'_>,
    target: &Target,
    near: &str,
    images: &BTreeMap<String, usize>,
) -> Result<BTreeMap<usize, usize>> {
    let mut query = "SELECT CASE".to_owned();
    for (at, condition) in images.keys().enumerate() {
        _ = write!(query, " WHEN {condition} THEN {at}");
    }
    _ = write!(
        query,
        " ELSE {} END, COUNT(*) FROM {} WHERE {near} GROUP BY 1",
        images.len(),
        target.name
    );
    pipeline.flush().await?;
    let rows = pipeline.link.query(&query).await?;
    rows.iter().map(|row| Ok((row.parse(0)?, row.parse(1)?))).collect()
}

/// A condition that all the items meet and that is quick to test: on the column where they differ most.
fn narrowing(target: &Target, items: &[Item<'_>]) -> Result<String> {
    let mut best = (0, "TRUE".to_owned());
    for &at in target.written.iter().filter(|_| items.len() >= MIN_COUNTED) {
        let mut constants = BTreeSet::new();
        if !items.iter().all(|item| has_plain_equality(target, (&*item.row).into(), at)) {
            continue;
        }
        for item in items {
            let mut constant = String::new();
            target.push_value(&mut constant, (&*item.row).into(), at)?;
            constants.insert(constant);
        }
        if constants.len() > best.0 {
            let (name, distinct) = (&target.columns[at].name, constants.len());
            best = (distinct, format!("{name} IN ({})", Vec::from_iter(constants).join(",")));
        }
    }
    Ok(best.1)
}

/// Whether `=` is true of the same value, and so lets the user's index find the row.
fn has_plain_equality(target: &Target, values: Values, at: usize) -> bool {
    const LONGEST_TEXT: usize = 255;
    let column = &target.columns[at].actual.column;
    match &values.row.values[at].kind {
        _ if values.spilled.contains(&at) => false,
        Some(Kind::Text(text)) => type_sql(column) != "json" && text.len() <= LONGEST_TEXT,
        Some(Kind::Binary(_)) => type_name(column).ends_with("binary"),
        // MySQL would then put the constant in the column's place, in the test of its sign.
        kind => kind.is_some() && !is_zero(kind),
    }
}

fn is_zero(kind: &Option<Kind>) -> bool {
    matches!(kind, Some(Kind::Float32(0.0) | Kind::Float64(0.0)))
}

/// Collations take some texts for equal, JSON some documents, and numbers the two zeros.
fn is_equal(target: &Target, values: Values, engine: Engine) -> Result<String> {
    let mut conditions = Vec::new();
    for &at in &target.written {
        let (name, column) = (&target.columns[at].name, &target.columns[at].actual.column);
        let (kind, mut constant) = (&values.row.values[at].kind, String::new());
        target.push_value(&mut constant, values, at)?;
        let is_plain = has_plain_equality(target, values, at);
        if is_plain {
            conditions.push(format!("{name} = {constant}"));
        }
        let is_binary = column.r#type.as_ref().is_some_and(|of| of.kind() == TypeKind::Binary);
        conditions.push(match sql::charset_of(collation(column)) {
            _ if kind.is_none() => format!("{name} IS NULL"),
            // It stores a negative zero that it is given as zero, and prints any so.
            _ if is_zero(kind) && engine == Engine::Mariadb => format!("{name} = 0"),
            _ if is_zero(kind) => format!("ABS({name}) = 0 AND ATAN2({name}, -1) = ATAN2({constant}, -1)"),
            "" if type_sql(column) == "json" => {
                format!("CAST(CAST({name} AS CHAR) AS BINARY) = CAST(CAST({constant} AS CHAR) AS BINARY)")
            }
            "" if is_plain => continue,
            "" if is_binary && !type_sql(column).ends_with("blob") => format!("HEX({name}) = HEX({constant})"),
            "" => format!("{name} = {constant}"),
            charset => format!(
                "CAST({name} AS BINARY) = CAST(CONVERT({constant} USING {}) AS BINARY)",
                sql::name(charset)
            ),
        });
    }
    Ok(if conditions.is_empty() { "TRUE".to_owned() } else { conditions.join(" AND ") })
}
