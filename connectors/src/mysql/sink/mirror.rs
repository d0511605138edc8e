//! What the sink knows of each table that it keeps. It is stored with the rows, or by an intent.

use std::collections::HashMap;

use super::ledger::{Hold, decode, encode};
use super::link::Link;
use crate::Result;
use crate::mysql::sql;
use crate::sql_sink::{Shape, State};
use crate::v1::TableName;

#[derive(Clone)]
pub(super) struct Mirror {
    pub table_id: String,
    /// In the target.
    pub name: TableName,
    pub state: State,
    /// It had rows when the sink first met it.
    pub has_foreign_rows: bool,
    pub shape: Shape,
    /// Set while a copy goes to a staging table.
    pub staging: Option<Staging>,
}

#[derive(Clone)]
pub(super) struct Staging {
    pub name: TableName,
    pub shape: Shape,
}

impl Mirror {
    /// All of a sink's, by table id.
    pub async fn load(link: &mut Link) -> Result<HashMap<String, Self>> {
        let query = format!(
            "SELECT table_id, namespace, name, state, has_foreign_rows, shape, staging, staged
            FROM {} WHERE sink_id = {}",
            link.own_table("tables"),
            sql::literal(&link.hold.sink_id)
        );
        let mut mirrors = HashMap::new();
        for row in link.query(&query).await? {
            let shape = |at| decode(row.get(at).unwrap_or_default());
            let namespace = link.hold.ledger.database.clone();
            let staging = match row.optional(6) {
                Some(name) => {
                    Some(Staging { name: TableName { namespace, name }, shape: shape(7)? })
                }
                None => None,
            };
            let mirror = Self {
                table_id: row.text(0),
                name: TableName { namespace: row.text(1), name: row.text(2) },
                state: State::parse(&row.text(3)),
                has_foreign_rows: row.text(4) == "1",
                shape: shape(5)?,
                staging,
            };
            mirrors.insert(mirror.table_id.clone(), mirror);
        }
        Ok(mirrors)
    }

    /// The tables that rows go to, each with the state whose rules it follows.
    pub fn written(&self) -> Vec<(TableName, State)> {
        let own = self.name.clone();
        match (self.state, &self.staging) {
            (state, None) => vec![(own, state)],
            (State::Interrupted, Some(staging)) => {
                vec![(staging.name.clone(), State::Interrupted), (own, State::Tolerant)]
            }
            (state, Some(staging)) => vec![(staging.name.clone(), state)],
        }
    }

    /// That of the table itself, or of its staging table.
    pub fn shape_of(&mut self, name: &TableName) -> &mut Shape {
        match &mut self.staging {
            Some(staging) if staging.name == *name => &mut staging.shape,
            _ => &mut self.shape,
        }
    }

    /// What the source last called it.
    pub fn source(&self) -> &str {
        &self.staging.as_ref().map_or(&self.shape, |staging| &staging.shape).source
    }

    pub fn save_statement(&self, hold: &Hold) -> String {
        let texts = [&hold.sink_id, &self.table_id, &self.name.namespace, &self.name.name];
        let staging = self.staging.as_ref().map_or_else(
            || "NULL, NULL".to_owned(),
            |it| format!("{}, {}", sql::literal(&it.name.name), encode(&it.shape)),
        );
        format!(
            "REPLACE INTO {} VALUES ({}, '{}', {}, {}, {staging})",
            hold.ledger.table("tables"),
            texts.map(|text| sql::literal(text)).join(", "),
            self.state.name(),
            self.has_foreign_rows,
            encode(&self.shape)
        )
    }

    pub fn erase_statement(&self, hold: &Hold) -> String {
        let [sink_id, table_id] = [&hold.sink_id, &self.table_id].map(|it| sql::literal(it));
        let tables = hold.ledger.table("tables");
        format!("DELETE FROM {tables} WHERE sink_id = {sink_id} AND table_id = {table_id}")
    }

    /// Describes another sink that writes to the same table, if there is one.
    pub async fn rival(&self, link: &mut Link) -> Result<Option<String>> {
        let [namespace, name, sink_id] =
            [&self.name.namespace, &self.name.name, &link.hold.sink_id].map(|it| sql::literal(it));
        let query = format!(
            "SELECT sink, pipeline FROM {} JOIN {} USING (sink_id)
            WHERE namespace = {namespace} AND name = {name} AND sink_id <> {sink_id} LIMIT 1",
            link.own_table("tables"),
            link.own_table("sinks")
        );
        let rival = link.query(&query).await?.pop();
        Ok(rival.map(|row| format!("the sink {} of the pipeline {}", row.text(0), row.text(1))))
    }
}
