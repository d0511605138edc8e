//! Merges many source tables, of any number of sinks, into one table of a target. Each is a *member*,
//! and each column of the merged table is a *slot*. `docs/shards.md` has what users are promised.
//!
//! A member's rows have its values in the slots where its columns are seated, and NULL in the others.
//! Members with the same columns have the same seats. So the table depends on what its members are
//! now, and not on the order in which they got there.
//!
//! - `layout` is what is stored of a table and its members, and `registry` stores it.
//! - `seating` finds the slots for a member's schema, by the rules of `types`, and `tidy` finds what
//!   all members agree on. They do no I/O.
//! - `locked` carries that out in the target, and `members` is the life of a member.
//! - `rows` writes changes of rows, and `owners` says in SQL which rows are whose.
//! - `session` stands in front of a sink's own, and takes the changes of merged tables.

mod layout;
mod locked;
mod members;
mod owners;
mod registry;
mod rows;
mod seating;
mod session;
#[cfg(test)]
mod tests;
mod tidy;
mod types;

use async_trait::async_trait;

pub(crate) use self::owners::{Rows, locate};
pub(crate) use self::registry::{check_is_not_merged, clean_up};
pub(crate) use self::session::MergingSession;
use crate::sql_sink::{Keeper, Shape};
use crate::translate::Engine;
use crate::v1::{Column, TableName, Value};
use crate::{Result, Table, mysql, postgres};

/// A connection to a target, on which each statement sees all that has been committed.
#[async_trait]
pub(crate) trait Sql: Send {
    fn engine(&self) -> Engine;

    /// Where the table of ours that is called so stands, beside the ledger.
    fn own_name(&self, name: &str) -> TableName;

    /// The rows of a query, as text.
    async fn texts(&mut self, sql: &str) -> Result<Vec<Vec<String>>>;

    /// Keeps other sinks from the registry's entries for a table. It may commit.
    async fn lock(&mut self, merge_id: &str) -> Result<()>;

    /// Other sinks get the lock no sooner than they can see what was done under it. It may commit.
    async fn unlock(&mut self, merge_id: &str) -> Result<()>;
}

/// A sink's connection, in its transaction. Where DDL is not transactional, any method that is said
/// to *define* commits what came before it. The change in hand then comes again after a crash.
#[async_trait]
pub(crate) trait Dialect: Sql {
    /// Returns how many rows it found.
    async fn change_rows(&mut self, sql: &str) -> Result<u64>;

    /// Defines.
    async fn define(&mut self, table: &TableName, sql: &str) -> Result<()>;

    /// Defines.
    async fn create_table(&mut self, name: &TableName, shape: &Shape) -> Result<()>;

    /// Defines a column with its type, as one that may be NULL and has no default.
    async fn add_column(&mut self, table: &TableName, column: &Column) -> Result<()>;

    /// Defines a column's type, default and NOT NULL. It may have been done already.
    async fn change_column(&mut self, table: &TableName, from: &Column, to: &Column) -> Result<()>;

    /// With their names, types and NOT NULL. `None` if there is no such table.
    async fn columns(&mut self, table: &TableName) -> Result<Option<Vec<Column>>>;

    /// Assignments, each followed by a comma, that keep an UPDATE from changing any column by itself.
    async fn keep_unassigned(&mut self, _table: &TableName) -> Result<String> {
        Ok(String::new())
    }

    /// Keeps others from altering the table until the transaction ends.
    async fn pin(&mut self, table: &TableName) -> Result<()>;

    /// A constant to assign to the column.
    fn constant(&self, value: &Value, column: &Column) -> Result<String>;
}

/// What a merge needs of a sink's keeper.
#[async_trait]
pub(crate) trait Host: Keeper<Link: Dialect> {
    fn sink_id(&self) -> &str;

    /// Whether rows that no sink wrote may be overwritten.
    fn replaces_rows(&self) -> bool;

    /// Sees to what the table's columns need, and checks that its name is not the source's own table.
    async fn make_way(&mut self, table: &Table) -> Result<()>;
}

/// An engine's quoting.
#[derive(Clone, Copy)]
struct Words(Engine);

impl Words {
    fn name(self, name: &str) -> String {
        if self.is_postgres() { postgres::sql::name(name) } else { mysql::sql::name(name) }
    }

    fn table(self, name: &TableName) -> String {
        format!("{}.{}", self.name(&name.namespace), self.name(&name.name))
    }

    fn text(self, text: &str) -> String {
        if self.is_postgres() { postgres::sql::literal(text) } else { mysql::sql::literal(text) }
    }

    /// Whether the engine takes them for the same column.
    fn is_same(self, one: &str, other: &str) -> bool {
        one == other || (!self.is_postgres() && one.to_lowercase() == other.to_lowercase())
    }

    fn is_postgres(self) -> bool {
        self.0 == Engine::Postgres
    }
}
