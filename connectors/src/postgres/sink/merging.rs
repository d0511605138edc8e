//! What [`crate::merge`] asks of PostgreSQL. DDL and the registry commit with the rows.

use async_trait::async_trait;
use tokio_postgres::SimpleQueryMessage;

use super::catalog::{Relation, take_turn};
use super::fragments::{expression, type_clause};
use super::link::Link;
use super::tables::PostgresKeeper;
use super::text::constant;
use super::{ledger, reshape};
use crate::merge::{Dialect, Host, Sql};
use crate::postgres::sql;
use crate::sql_sink::{Basis, Shape};
use crate::translate::Engine;
use crate::v1::{Column, ColumnType, TableName, Value};
use crate::{Result, Table};

#[async_trait]
impl Sql for Link {
    fn engine(&self) -> Engine {
        Engine::Postgres
    }

    fn own_name(&self, name: &str) -> TableName {
        TableName { namespace: ledger::SCHEMA.to_owned(), name: name.to_owned() }
    }

    async fn texts(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let rows = self.simple_query(sql).await?.into_iter().filter_map(|message| {
            let SimpleQueryMessage::Row(row) = message else { return None };
            Some((0..row.len()).map(|at| row.get(at).unwrap_or_default().to_owned()).collect())
        });
        Ok(rows.collect())
    }

    async fn lock(&mut self, merge_id: &str) -> Result<()> {
        take_turn(self, merge_id).await
    }

    async fn unlock(&mut self, _: &str) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Dialect for Link {
    async fn change_rows(&mut self, sql: &str) -> Result<u64> {
        self.execute_typed(sql, &[]).await.map_err(|error| self.explain(error))
    }

    async fn define(&mut self, _: &TableName, sql: &str) -> Result<()> {
        self.settle_constraints().await?;
        self.run(sql).await
    }

    async fn create_table(&mut self, name: &TableName, shape: &Shape) -> Result<()> {
        reshape::create(self, name, shape).await
    }

    async fn add_column(&mut self, table: &TableName, column: &Column) -> Result<()> {
        let (name, r#type) = (sql::name(&column.name), type_clause(self, &column.r#type).await?);
        let statement = format!("ALTER TABLE {} ADD COLUMN {name} {type}", sql::qualified(table));
        self.define(table, &statement).await
    }

    async fn change_column(&mut self, table: &TableName, from: &Column, to: &Column) -> Result<()> {
        let mut actions = Vec::new();
        if from.default_expression != to.default_expression {
            actions.push(match to.default_expression.as_str() {
                "" => "DROP DEFAULT".to_owned(),
                default => format!("SET DEFAULT {}", expression(default)?),
            });
        }
        if from.r#type != to.r#type {
            actions.push(format!("TYPE {}", type_clause(self, &to.r#type).await?));
        }
        if from.not_null != to.not_null {
            actions.push(format!("{} NOT NULL", if to.not_null { "SET" } else { "DROP" }));
        }
        let (quoted, name) = (sql::qualified(table), sql::name(&to.name));
        for action in actions {
            self.define(table, &format!("ALTER TABLE {quoted} ALTER {name} {action}")).await?;
        }
        Ok(())
    }

    async fn columns(&mut self, table: &TableName) -> Result<Option<Vec<Column>>> {
        let Some(relation) = Relation::find(self, table).await? else { return Ok(None) };
        let columns = relation.columns.into_iter().map(|attribute| Column {
            name: attribute.name,
            r#type: Some(ColumnType { sql: attribute.declared_type, ..ColumnType::default() }),
            not_null: attribute.is_not_null,
            ..Column::default()
        });
        Ok(Some(columns.collect()))
    }

    async fn pin(&mut self, table: &TableName) -> Result<()> {
        self.run(&format!("LOCK {} IN ROW EXCLUSIVE MODE", sql::qualified(table))).await
    }

    fn constant(&self, value: &Value, _: &Column) -> Result<String> {
        Ok(constant(value))
    }
}

#[async_trait]
impl Host for PostgresKeeper {
    fn sink_id(&self) -> &str {
        &self.owner.hold.sink_id
    }

    fn replaces_rows(&self) -> bool {
        self.owner.settings.replace_rows
    }

    async fn make_way(&mut self, table: &Table) -> Result<()> {
        self.ensure_types(table, Basis::Unannounced).await?;
        match Relation::find(&mut self.link, table.name()).await? {
            Some(relation) => relation.check_is_not_source(&mut self.link, table).await,
            None => Ok(()),
        }
    }
}
