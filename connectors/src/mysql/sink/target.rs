//! A table of the target matched to one schema of the source, and the constants for its columns.

use std::fmt::Write;
use std::sync::Arc;

use super::catalog::{Attribute, Relation, key_part};
use super::fit::{is_same_type, keeps_keys_apart, keeps_values, labels};
use super::link::Link;
use crate::mysql::column::{collation, is_generated, type_name, type_sql};
use crate::mysql::{json_constant, sql};
use crate::sql_sink::faults::Misfit;
use crate::translate::Engine;
use crate::v1::value::Kind;
use crate::v1::{Column, Row};
use crate::{Error, Result, Table};

pub(super) struct Target {
    pub table: Arc<Table>,
    /// Qualified and quoted.
    pub name: String,
    /// One for each column of `table`.
    pub columns: Vec<Place>,
    /// The places of those that are written.
    pub written: Vec<usize>,
    pub upserts: Upserts,
    /// What makes an INSERT update the row that has its key.
    pub upsert_clause: String,
    pub unique_indexes_query: String,
    /// A generated column may round or clip its own values, as it did at the source, and the server
    /// then warns. That is let pass where no other column could be the cause.
    pub computes: Computes,
}

pub(super) struct Place {
    /// Quoted.
    pub name: String,
    pub actual: Attribute,
    /// An empty text is the value that a lenient source stores for a label that it lacks.
    is_enum_without_empty: bool,
    /// Of the numbers that a FLOAT takes.
    largest: f64,
}

/// Where an INSERT that updates on a duplicate key does just what an UPDATE would.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Upserts {
    /// The key is the only unique index, and the user has added no column or trigger.
    Always,
    /// The primary key is tried first, but a missing row could meet another by some other index.
    RowsThatAreThere,
    Never,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Computes {
    Nothing,
    /// No text could be cut, so every other fault is an error.
    WithWarnings,
    /// The table is just as the source's, so no value could be at fault.
    WithErrors,
}

/// A row, some of whose values may be in variables of the session.
#[derive(Clone, Copy)]
pub(super) struct Values<'a> {
    pub row: &'a Row,
    pub spilled: &'a [usize],
}

impl<'a> From<&'a Row> for Values<'a> {
    fn from(row: &'a Row) -> Self {
        Self { row, spilled: &[] }
    }
}

/// The one that holds the bytes of the value at this place.
pub(super) fn variable(at: usize) -> String {
    format!("@_forebay_{at}")
}

impl Target {
    pub fn new(link: &Link, table: &Arc<Table>, relation: Relation) -> Result<Self> {
        let mut columns = Vec::new();
        for (at, column) in table.columns().iter().enumerate() {
            let actual = matched(column, table.key().any(|key| key == at), &relation)?.clone();
            let is_enum = type_name(&actual.column) == "enum";
            let is_enum_without_empty = is_enum && !labels(type_sql(&actual.column)).contains(&"");
            let (name, largest) = (sql::name(&column.name), largest_float(&actual.column));
            columns.push(Place { name, actual, is_enum_without_empty, largest });
        }
        let written = (0..columns.len()).filter(|&at| !is_generated(&columns[at].actual.column));
        let written: Vec<_> = written.collect();

        let pairs = || table.columns().iter().zip(columns.iter().map(|it| &it.actual.column));
        let has_own_columns = relation.columns.len() > columns.len();
        let is_alike = |(a, b): (&Column, &Column)| {
            is_same_type(a, b) && (a.not_null, is_generated(a)) == (b.not_null, is_generated(b))
        };
        let computes = if !relation.columns.iter().any(|it| is_generated(&it.column))
            || pairs().any(|(a, b)| !collation(b).is_empty() && !is_same_type(a, b))
        {
            Computes::Nothing
        } else if pairs().all(is_alike) && !has_own_columns && !relation.has_triggers {
            Computes::WithErrors
        } else {
            Computes::WithWarnings
        };

        let key = Vec::from_iter(table.key().map(|at| key_part(&table.columns()[at])));
        let mut own =
            relation.columns.iter().filter(|it| columns.iter().all(|place| place.actual != **it));
        let is_optional = |Attribute { column, is_auto_increment, .. }: &Attribute| {
            !is_auto_increment && (!column.not_null || !column.default_expression.is_empty())
        };
        let upserts = if relation.has_triggers || written.is_empty() {
            Upserts::Never
        } else if relation.unique_indexes.values().eq([&key]) && !has_own_columns {
            Upserts::Always
        } else if relation.unique_indexes.get("PRIMARY") == Some(&key) && own.all(is_optional) {
            Upserts::RowsThatAreThere
        } else {
            Upserts::Never
        };
        let upsert_clause = upsert_clause(link, written.iter().map(|&at| &*columns[at].name));
        let (table, Relation { name, unique_indexes_query, .. }) = (table.clone(), relation);
        Ok(Self {
            table,
            name,
            columns,
            written,
            upserts,
            upsert_clause,
            unique_indexes_query,
            computes,
        })
    }

    /// Whether the value is text as bytes, in the character set that the target's column has.
    pub fn is_raw_text(&self, row: &Row, at: usize) -> bool {
        let charset = |column| sql::charset_of(collation(column));
        let own = || charset(&self.table.columns()[at]);
        matches!(row.values[at].kind, Some(Kind::Binary(_)))
            && !own().is_empty()
            && own() == charset(&self.columns[at].actual.column)
    }

    /// How many of its ENUMs have the value that stands for an error.
    pub fn error_values(&self, row: &Row) -> u32 {
        let is_error = |&&at: &&usize| {
            self.columns[at].is_enum_without_empty
                && matches!(&row.values[at].kind, Some(Kind::Text(text)) if text.is_empty())
        };
        self.written.iter().filter(is_error).count() as u32
    }

    pub fn push_value(&self, sql: &mut String, values: Values, at: usize) -> Result<()> {
        let (value, column) = (&values.row.values[at], &self.table.columns()[at]);
        let actual = &self.columns[at].actual.column;
        let (is_json, is_spilled) = (type_sql(actual) == "json", values.spilled.contains(&at));
        let charset = |column| sql::charset_of(collation(column));
        let as_text = || format!("CONVERT({} USING utf8mb4)", variable(at));
        match &value.kind {
            Some(Kind::Binary(_)) if !["", charset(actual)].contains(&charset(column)) => {
                return Err(Error::stop(format!(
                    "column {:?} has text that only {} can hold; give it that character set",
                    column.name,
                    charset(column)
                )));
            }
            Some(Kind::Text(text)) if is_spilled && is_json => {
                json_constant::push_from(sql, &as_text(), text)?
            }
            Some(Kind::Text(_)) if is_spilled => sql.push_str(&as_text()),
            _ if is_spilled => sql.push_str(&variable(at)),
            // As JSON it would be read and printed again on its way into a text.
            Some(Kind::Text(text)) if !is_json && type_sql(column) == "json" => {
                sql::push_text(sql, text)
            }
            // MySQL does not look for a constant that is out of the column's range.
            &Some(Kind::Float32(number)) if f64::from(number.abs()) > self.columns[at].largest => {
                _ = write!(sql, "({:e} + 0 * RAND())", f64::from(number));
            }
            _ => sql::push_value(sql, value, column)?,
        }
        Ok(())
    }

    /// For a value that is assigned, and not compared.
    pub fn push_stored(&self, sql: &mut String, values: Values, at: usize) -> Result<()> {
        let largest = self.columns[at].largest;
        match &values.row.values[at].kind {
            // Under the name of its character set, the server would check it and might warn.
            Some(Kind::Binary(bytes))
                if self.is_raw_text(values.row, at) && !values.spilled.contains(&at) =>
            {
                sql.push_str("_binary ");
                sql::push_bytes(sql, bytes);
            }
            // The largest number of a FLOAT(M,D) may be stored as one that is out of its range.
            Some(Kind::Float32(number)) if number.abs() == largest as f32 => {
                _ = write!(sql, "{:e}", largest.copysign(f64::from(*number)));
            }
            _ => self.push_value(sql, values, at)?,
        }
        Ok(())
    }
}

/// The target's column for the source's, if it can take its values as they are.
fn matched<'a>(column: &Column, is_key: bool, relation: &'a Relation) -> Result<&'a Attribute> {
    let misfit = match relation.column(&column.name) {
        None => Misfit::Missing,
        Some(found) if is_generated(column) && !is_generated(&found.column) => Misfit::NotGenerated,
        Some(found) if !keeps_values(column, &found.column) => {
            Misfit::Type { at_source: type_sql(column), target: type_sql(&found.column) }
        }
        Some(found) if is_key && !keeps_keys_apart(column, &found.column) => {
            Misfit::Collation { at_source: collation(column), target: collation(&found.column) }
        }
        Some(found) => return Ok(found),
    };
    Err(misfit.of(column, &relation.name))
}

fn largest_float(column: &Column) -> f64 {
    let limit = || {
        let (sizes, _) = type_sql(column).strip_prefix("float(")?.split_once(')')?;
        let (digits, scale) = sizes.split_once(',')?;
        let (digits, scale) = (digits.parse::<u8>().ok()?, scale.parse::<u8>().ok()?);
        Some(10_f64.powi(i32::from(digits) - i32::from(scale)) - 10_f64.powi(scale.into()).recip())
    };
    limit().unwrap_or(f64::MAX).min(f32::MAX.into())
}

fn upsert_clause<'a>(link: &Link, names: impl Iterator<Item = &'a str>) -> String {
    // From the version that has an alias for the new row, MySQL warns of `VALUES()`.
    let has_alias = link.engine == Engine::Mysql && link.version >= (8, 0, 19);
    let assign = |name| match has_alias {
        true => format!("{name}=_forebay.{name}"),
        false => format!("{name}=VALUES({name})"),
    };
    let alias = if has_alias { " AS _forebay" } else { "" };
    format!("{alias} ON DUPLICATE KEY UPDATE {}", Vec::from_iter(names.map(assign)).join(","))
}
