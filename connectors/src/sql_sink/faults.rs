//! The errors that read the same in every engine. A `table` is as the engine quotes it.

use crate::Error;
use crate::v1::Column;

pub(crate) fn replaced() -> Error {
    Error::transient("a later run of this sink has taken over the target")
}

pub(crate) fn table_is_gone(table: &str) -> Error {
    Error::stop(format!(
        "the table {table} is gone from the target; restore it, or move the sink on with \
         `forebay group seek` and then run `forebay pipeline recopy`"
    ))
}

/// Another sink that writes to the same table.
pub(crate) struct Rival {
    pub pipeline: String,
    pub sink: String,
}

/// `remedy` is what would give this sink a table of its own.
pub(crate) fn table_is_shared(table: &str, rival: &Rival, remedy: &str) -> Error {
    let Rival { pipeline, sink } = rival;
    let rival = format!("the sink {sink} of the pipeline {pipeline}");
    may_not_remove_rows(table, &format!("is also written by {rival}; give this sink {remedy}"))
}

pub(crate) fn foreign_rows(table: &str) -> Error {
    may_not_remove_rows(table, "has rows that this sink did not write; empty it")
}

fn may_not_remove_rows(table: &str, fault: &str) -> Error {
    Error::stop(format!(
        "the target's table {table} {fault}, or let the sink remove its rows with the option \
         replace_rows=true"
    ))
}

/// Why a column of the target cannot take the values of the source's as they are.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Misfit<'a> {
    #[error("is missing from the target; add it again")]
    Missing,
    #[error("is generated at the source and not in the target; make it generated")]
    NotGenerated,
    #[error(
        "is {target} in the target, which may round or change values of {at_source}; give it the \
         source's type"
    )]
    Type { at_source: &'a str, target: &'a str },
    #[error(
        "has the collation {target} in the target, which may take two keys for one; give it \
         {at_source}"
    )]
    Collation { at_source: &'a str, target: &'a str },
}

impl Misfit<'_> {
    pub fn of(self, column: &Column, table: &str) -> Error {
        Error::stop(format!("column {:?} of {table} {self}", column.name))
    }
}
