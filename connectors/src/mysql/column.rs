//! Reads a schema's columns as MySQL and MariaDB spell them.

use crate::v1::Column;

pub(super) fn is_generated(column: &Column) -> bool {
    !column.generation_expression.is_empty()
}

pub(super) fn type_sql(column: &Column) -> &str {
    column.r#type.as_ref().map_or("", |of| &of.sql)
}

pub(super) fn collation(column: &Column) -> &str {
    column.r#type.as_ref().map_or("", |of| &of.collation)
}

/// A type's first word, and the rest.
pub(super) fn split_type(sql: &str) -> (&str, &str) {
    sql.split_at(sql.find(['(', ' ']).unwrap_or(sql.len()))
}

/// The first word of its type.
pub(super) fn type_name(column: &Column) -> &str {
    split_type(type_sql(column)).0
}
