//! Each table's schema as of any place in the binlog. Only `survey` queries the server, though reading
//! a statement or a table map may have [`Charsets`] fetch a character set over a connection of its own.
//!
//! A [`Catalog`] starts from a survey, follows the logged statements, and checks each table map.
//! Every call that moves it gives [`Effect`]s, which go into the stream in their order, in one
//! transaction with [`Catalog::take_edits`].
//!
//! A table that the catalog could not follow is copied again, and its rows are decoded by their table
//! maps until a survey of it is adopted. What it did follow is confirmed by a survey too.
//!
//! - `syntax` reads SQL, and `definition` is a table as the server has it.
//! - `follow` carries statements out. `alter` and `columns` build definitions, and `defaults` works out
//!   what added columns hold.
//! - `version` is a definition as the stream has it, and `evolution` says when a change needs a copy.
//! - `reconcile` takes in surveys and table maps, and `mapping` makes a definition of a map.
//! - `past` reads earlier events by the present catalog, for an audit or a rewind.

mod alter;
mod cascades;
mod catalog;
mod columns;
mod defaults;
mod definition;
mod evolution;
mod follow;
mod logged;
mod mapping;
mod past;
mod problems;
mod reconcile;
mod shared;
mod stored;
mod survey;
mod syntax;
#[cfg(test)]
mod tests;
mod version;

use std::sync::Arc;

pub(crate) use self::cascades::Cascade;
pub(crate) use self::catalog::Catalog;
pub(crate) use self::definition::GEOMETRY_TYPES;
pub(crate) use self::survey::{Survey, Wanted, describe_table};
use super::Charsets;
use crate::translate::Engine;
use crate::v1::TableName;
use crate::{Selection, Table};

const SYSTEM_DATABASES: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];

/// What is captured, and how the server reads SQL.
#[derive(Clone)]
pub(crate) struct Scope {
    pub selection: Selection,
    /// The URL's. With none, every database but the server's own.
    pub database: Option<String>,
    /// It starts each `table_id`, so that two pipelines never share one.
    pub id_prefix: String,
    /// Whether the source copies a table again when a foreign key may have changed it.
    pub copies_cascades: bool,
    pub dialect: Dialect,
}

/// Get it from [`Dialect::of`].
#[derive(Clone)]
pub(crate) struct Dialect {
    pub engine: Engine,
    /// As versioned comments have it: 80402, or 101106.
    pub version: u32,
    /// `lower_case_table_names` is not 0. The names of tables and databases are then lower case.
    pub folds_names: bool,
    pub charsets: Charsets,
}

/// What happened to a captured table.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Effect {
    /// A SCHEMA_CHANGE; with no `previous` the table is new. With `needs_copy` a COPY_BEGIN must
    /// follow, and `rewrites_rows` is set unless the table is new.
    Changed {
        table: Arc<Table>,
        previous: Option<Arc<Table>>,
        needs_copy: bool,
    },
    /// The schema is the same, and the table must be copied again.
    Copy(Arc<Table>),
    Truncated(Arc<Table>),
    /// It was dropped, or renamed out of the selection.
    Dropped(Arc<Table>),
    /// It is no longer captured, and sinks keep it. There is no record for this.
    Forgotten(Arc<Table>),
}

/// How to decode the rows that follow a table map.
#[derive(Debug, PartialEq)]
pub(crate) struct Layout {
    pub table: Arc<Table>,
    /// For each column of `table`, its place in the row image. They rise.
    pub places: Vec<usize>,
}

impl Scope {
    pub fn has_database(&self, name: &str) -> bool {
        match &self.database {
            Some(only) => self.dialect.fold(only) == name,
            None => !SYSTEM_DATABASES.contains(&name) && !name.starts_with("_forebay"),
        }
    }

    pub fn has_table(&self, table: &TableName) -> bool {
        self.has_database(&table.namespace)
            && !table.name.starts_with("_forebay")
            && self.selection.has_table(table)
    }
}

impl Dialect {
    fn is_mariadb(&self) -> bool {
        self.engine == Engine::Mariadb
    }

    fn fold_table(&self, table: &TableName) -> TableName {
        TableName { namespace: self.fold(&table.namespace), name: self.fold(&table.name) }
    }

    /// A table's or a database's name as the server keeps it.
    fn fold(&self, name: &str) -> String {
        if self.folds_names { name.to_lowercase() } else { name.to_owned() }
    }
}
