//! What the target has.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::Xxh3;

use super::link::Link;
use crate::mysql::schema::describe_table;
use crate::mysql::sql;
use crate::sql_sink::faults;
use crate::v1::{Column, TableName};
use crate::{Error, Result};

/// A table as it is in the target.
#[derive(Clone, Default)]
pub(super) struct Relation {
    /// Qualified and quoted.
    pub name: String,
    pub columns: Vec<Attribute>,
    /// By the names of the indexes.
    pub unique_indexes: BTreeMap<String, Vec<KeyPart>>,
    /// It gives a row for each of their parts.
    pub unique_indexes_query: String,
    pub has_triggers: bool,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Attribute {
    /// In the spelling of a source's schema.
    pub column: Column,
    pub is_auto_increment: bool,
    /// The server sets it to the time whenever an UPDATE does not set it.
    pub is_set_on_update: bool,
    pub comment: String,
}

/// A column's name in lower case, and the length of its prefix or 0.
pub(super) type KeyPart = (String, u32);

pub(super) fn key_part(column: &Column) -> KeyPart {
    (column.name.to_lowercase(), column.key_prefix_length)
}

/// Picks a table's rows from a view of `information_schema`, by its columns with these names.
fn is_of(table: &TableName, [schema, name]: [&str; 2]) -> String {
    let [namespace, table] = [&table.namespace, &table.name].map(|it| sql::literal(it));
    format!("{schema} = {namespace} AND {name} = {table}")
}

const BY_TABLE: [&str; 2] = ["table_schema", "table_name"];

impl Relation {
    pub async fn find(link: &mut Link, table: &TableName) -> Result<Option<Self>> {
        let (name, is_it) = (sql::qualified(table), is_of(table, BY_TABLE));
        let query = format!(
            "SELECT t.engine, (SELECT transactions FROM information_schema.engines e
                    WHERE CAST(e.engine AS BINARY) = CAST(t.engine AS BINARY)),
                EXISTS (SELECT 1 FROM information_schema.triggers WHERE {})
            FROM information_schema.tables t WHERE {is_it}",
            is_of(table, ["event_object_schema", "event_object_table"])
        );
        let Some(facts) = link.query(&query).await?.pop() else { return Ok(None) };
        match facts.optional(0) {
            None => return Err(Error::stop(format!("the target's {name} is a view; rename it"))),
            Some(engine) if facts.text(1) != "YES" => {
                return Err(Error::stop(format!(
                    "the target's table {name} is in {engine}, which has no transactions; run: \
                     ALTER TABLE {name} ENGINE=InnoDB;"
                )));
            }
            Some(_) => {}
        }
        let dialect = link.dialect.clone();
        let Some(schema) = describe_table(link, &dialect, table).await? else { return Ok(None) };
        let columns =
            schema.columns.into_iter().map(|column| Attribute { column, ..Attribute::default() });
        let unique_indexes_query = format!(
            "SELECT index_name, column_name, COALESCE(sub_part, 0) FROM information_schema.statistics
            WHERE {is_it} AND non_unique = 0 ORDER BY seq_in_index"
        );
        let mut relation = Self {
            unique_indexes_query,
            name,
            columns: columns.collect(),
            unique_indexes: BTreeMap::new(),
            has_triggers: facts.text(2) == "1",
        };

        let query = format!(
            "SELECT column_name, LOWER(extra), column_comment FROM information_schema.columns
            WHERE {is_it}"
        );
        for row in link.query(&query).await? {
            let (name, extra) = (row.text(0), row.text(1));
            if let Some(found) = relation.columns.iter_mut().find(|it| it.column.name == name) {
                found.is_auto_increment = extra.contains("auto_increment");
                found.is_set_on_update = extra.contains("on update");
                found.comment = row.text(2);
            }
        }
        for row in link.query(&relation.unique_indexes_query).await? {
            let part = (row.text(1).to_lowercase(), row.parse(2)?);
            relation.unique_indexes.entry(row.text(0)).or_default().push(part);
        }
        Ok(Some(relation))
    }

    pub async fn get(link: &mut Link, table: &TableName) -> Result<Self> {
        Self::find(link, table).await?.ok_or_else(|| faults::table_is_gone(&sql::qualified(table)))
    }

    pub fn column(&self, name: &str) -> Option<&Attribute> {
        self.place_of(name).map(|at| &self.columns[at])
    }

    /// The server tells no case apart in a column's name.
    pub fn place_of(&self, name: &str) -> Option<usize> {
        let (names, folded) =
            (|| self.columns.iter().map(|it| &it.column.name), name.to_lowercase());
        names()
            .position(|it| it == name)
            .or_else(|| names().position(|it| it.to_lowercase() == folded))
    }

    pub async fn has_rows(&self, link: &mut Link) -> Result<bool> {
        Ok(!link.query(&format!("SELECT 1 FROM {} LIMIT 1", self.name)).await?.is_empty())
    }

    /// Readers go on seeing the rows until the transaction commits.
    pub async fn delete_all(&self, link: &mut Link) -> Result<()> {
        Ok(link.execute(&format!("DELETE FROM {}", self.name)).await.map(drop)?)
    }
}

pub(super) async fn exists(link: &mut Link, table: &TableName) -> Result<bool> {
    let query = format!("SELECT 1 FROM information_schema.tables WHERE {}", is_of(table, BY_TABLE));
    Ok(!link.query(&query).await?.is_empty())
}

/// Whether it has one, or one points at it.
pub(super) async fn has_foreign_keys(link: &mut Link, table: &TableName) -> Result<bool> {
    let query = format!(
        "SELECT 1 FROM information_schema.referential_constraints WHERE ({}) OR ({}) LIMIT 1",
        is_of(table, ["constraint_schema", "table_name"]),
        is_of(table, ["unique_constraint_schema", "referenced_table_name"])
    );
    Ok(!link.query(&query).await?.is_empty())
}

/// A hash of a table's columns and key. A user's new index does not change it.
pub(super) async fn fingerprint(link: &mut Link, table: &TableName) -> Result<u64> {
    let query = format!(
        "SELECT column_name, column_type, collation_name, is_nullable, column_default, extra,
            generation_expression, column_key = 'PRI'
        FROM information_schema.columns WHERE {} ORDER BY ordinal_position",
        is_of(table, BY_TABLE)
    );
    let mut hash = Xxh3::new();
    for row in link.query(&query).await? {
        for field in (0..row.len()).map(|at| row.get(at)) {
            hash.update(&field.map_or(u64::MAX, |it| it.len() as u64).to_le_bytes());
            hash.update(field.unwrap_or_default());
        }
    }
    Ok(hash.digest())
}
