//! Conditions on a table's key, which agree with its order and can use its index.

use super::column::type_name;
use super::sql;
use crate::v1::value::Kind;
use crate::v1::{Column, Value};
use crate::{Error, Result};

/// A key column, as it is sorted. A comparison must agree with that, or rows would be passed over.
pub(super) enum Part<'a> {
    Plain(&'a Column),
    /// It is sorted by the number of its label, and compared with text by the label itself. So a bound
    /// has that number, as a `large_integer`.
    Numbered(&'a Column),
    /// The server sorts by only so much of a long value.
    Prefix(&'a Column),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bound {
    After,
    Through,
}

impl<'a> Part<'a> {
    pub fn new(column: &'a Column) -> Self {
        match type_name(column) {
            "enum" | "set" => Self::Numbered(column),
            _ if column.key_prefix_length > 0 => Self::Prefix(column),
            _ => Self::Plain(column),
        }
    }

    pub fn sorted(&self) -> String {
        match self {
            Self::Plain(column) | Self::Numbered(column) => sql::name(&column.name),
            Self::Prefix(it) => format!("LEFT({}, {})", sql::name(&it.name), it.key_prefix_length),
        }
    }

    /// The conditions of being equal to `value`, and of being strictly on the bound's side of it.
    fn compare(&self, value: &Value, bound: Bound) -> Result<(String, String)> {
        let (mut left, mut right) = (self.sorted(), String::new());
        match (self, &value.kind) {
            (Self::Plain(column), _) => sql::push_value(&mut right, value, column)?,
            (Self::Prefix(column), _) => {
                sql::push_value(&mut right, value, column)?;
                right = format!("LEFT({right}, {})", column.key_prefix_length);
            }
            (Self::Numbered(column), &Some(Kind::LargeInteger(number))) => {
                if type_name(column) == "enum" {
                    // An index is used for equal numbers alone. There are no more labels than this.
                    let commas = column.r#type.iter().flat_map(|it| it.sql.matches(',')).count();
                    let others = match bound {
                        Bound::After => number.saturating_add(1)..commas as u64 + 2,
                        Bound::Through => 0..number,
                    };
                    let beyond = match Vec::from_iter(others.map(|it| it.to_string())).join(", ") {
                        none if none.is_empty() => "FALSE".to_owned(),
                        others => format!("{left} IN ({others})"),
                    };
                    return Ok((format!("{left} = {number}"), beyond));
                }
                (left, right) = (format!("CAST({left} AS UNSIGNED)"), number.to_string());
            }
            (Self::Numbered(_), _) => return Err(Error::stop("its cursor does not fit its key")),
        }
        let operator = if bound == Bound::After { '>' } else { '<' };
        Ok((format!("{left} = {right}"), format!("{left} {operator} {right}")))
    }
}

/// With no values, every row is within it. MariaDB uses no index for a comparison of rows.
pub(super) fn is_within(key: &[Part], values: &[Value], bound: Bound) -> Result<String> {
    let mut condition = None;
    for (part, value) in key.iter().zip(values).rev() {
        let (equal, beyond) = part.compare(value, bound)?;
        condition = Some(match (condition, bound) {
            (Some(rest), _) => format!("{beyond} OR {equal} AND ({rest})"),
            (None, Bound::Through) => format!("{beyond} OR {equal}"),
            (None, Bound::After) => beyond,
        });
    }
    Ok(condition.unwrap_or_else(|| "TRUE".to_owned()))
}

pub(super) fn order(key: &[Part]) -> String {
    key.iter().map(Part::sorted).collect::<Vec<_>>().join(", ")
}
