//! What [`crate::merge`] asks of MySQL and MariaDB. Each DDL statement commits, as does the taking
//! and the giving up of a table's lock: no sink waits for one while it has rows locked.

use async_trait::async_trait;

use super::catalog::{Attribute, Relation};
use super::ledger::{Ledger, PREFIX};
use super::link::Link;
use super::tables::MysqlKeeper;
use super::wording;
use crate::merge::{Dialect, Host, Sql};
use crate::mysql::{Connection, Database, sql};
use crate::sql_sink::Shape;
use crate::translate::Engine;
use crate::v1::{Column, TableName, Value};
use crate::{Error, Result, Table};

const LOCK_WAIT_SECONDS: u32 = 30;

/// A connection that is no holder's, and commits each statement.
pub(crate) struct Reader<'a> {
    connection: &'a mut Connection,
    /// The database that has the ledger.
    home: String,
}

impl<'a> Reader<'a> {
    /// `database` is the sink's.
    pub fn new(connection: &'a mut Connection, database: &Database) -> Self {
        Self::beside(connection, &Ledger::of(database))
    }

    pub(super) fn beside(connection: &'a mut Connection, ledger: &Ledger) -> Self {
        Self { connection, home: ledger.database.clone() }
    }
}

#[async_trait]
impl Sql for Reader<'_> {
    fn engine(&self) -> Engine {
        self.connection.engine
    }

    fn own_name(&self, name: &str) -> TableName {
        own_name(&self.home, name)
    }

    async fn texts(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let rows = self.connection.query(sql).await?;
        Ok(rows.iter().map(|row| (0..row.len()).map(|at| row.text(at)).collect()).collect())
    }

    async fn lock(&mut self, merge_id: &str) -> Result<()> {
        let query = format!("SELECT GET_LOCK({}, {LOCK_WAIT_SECONDS})", lock_name(merge_id));
        if self.connection.query_row(&query).await?.text(0) == "1" {
            return Ok(());
        }
        Err(Error::transient("another sink is still changing the merged table"))
    }

    async fn unlock(&mut self, merge_id: &str) -> Result<()> {
        self.connection.execute(&format!("DO RELEASE_LOCK({})", lock_name(merge_id))).await?;
        Ok(())
    }
}

fn own_name(home: &str, name: &str) -> TableName {
    TableName { namespace: home.to_owned(), name: format!("{PREFIX}_{name}") }
}

fn lock_name(merge_id: &str) -> String {
    sql::literal(&format!("{PREFIX}_merge_{merge_id}"))
}

impl Link {
    fn reader(&mut self) -> Reader<'_> {
        Reader { home: self.hold.ledger.database.clone(), connection: self }
    }
}

#[async_trait]
impl Sql for Link {
    fn engine(&self) -> Engine {
        self.engine
    }

    fn own_name(&self, name: &str) -> TableName {
        own_name(&self.hold.ledger.database, name)
    }

    async fn texts(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.reader().texts(sql).await
    }

    async fn lock(&mut self, merge_id: &str) -> Result<()> {
        self.checkpoint().await?;
        self.reader().lock(merge_id).await
    }

    async fn unlock(&mut self, merge_id: &str) -> Result<()> {
        self.checkpoint().await?;
        self.reader().unlock(merge_id).await
    }
}

#[async_trait]
impl Dialect for Link {
    async fn change_rows(&mut self, sql: &str) -> Result<u64> {
        self.run(sql).await
    }

    async fn define(&mut self, table: &TableName, sql: &str) -> Result<()> {
        self.ddl(sql, table, &[]).await
    }

    async fn create_table(&mut self, name: &TableName, shape: &Shape) -> Result<()> {
        let statement = wording::create_table(name, shape, self.engine)?;
        self.create(name, &statement).await
    }

    async fn add_column(&mut self, table: &TableName, column: &Column) -> Result<()> {
        let (name, column) = (sql::qualified(table), wording::definition(column, self.engine)?);
        self.define(table, &format!("ALTER TABLE {name} ADD COLUMN {column}")).await
    }

    async fn change_column(&mut self, table: &TableName, _: &Column, to: &Column) -> Result<()> {
        let relation = Relation::get(self, table).await?;
        let actual = relation.column(&to.name).cloned().unwrap_or_default();
        let column =
            wording::redefinition(&Attribute { column: to.clone(), ..actual }, self.engine)?;
        self.define(table, &format!("ALTER TABLE {} MODIFY COLUMN {column}", relation.name)).await
    }

    async fn columns(&mut self, table: &TableName) -> Result<Option<Vec<Column>>> {
        let relation = Relation::find(self, table).await?;
        Ok(relation.map(|found| found.columns.into_iter().map(|it| it.column).collect()))
    }

    async fn keep_unassigned(&mut self, table: &TableName) -> Result<String> {
        let columns = Relation::get(self, table).await?.columns;
        let stamps = columns.iter().filter(|it| it.is_set_on_update);
        Ok(stamps.map(|it| format!("{0} = {0}, ", sql::name(&it.column.name))).collect())
    }

    async fn pin(&mut self, table: &TableName) -> Result<()> {
        self.query(&format!("SELECT 1 FROM {} LIMIT 0 FOR UPDATE", sql::qualified(table))).await?;
        Ok(())
    }

    fn constant(&self, value: &Value, column: &Column) -> Result<String> {
        sql::constant(value, column)
    }
}

#[async_trait]
impl Host for MysqlKeeper {
    fn sink_id(&self) -> &str {
        &self.link.hold.sink_id
    }

    fn replaces_rows(&self) -> bool {
        self.replace_rows
    }

    async fn make_way(&mut self, table: &Table) -> Result<()> {
        self.check_may_write(table).await
    }
}
