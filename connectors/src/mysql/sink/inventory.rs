//! Stores what the sink knows of each table that it keeps. That commits with the rows, or by an intent.

use super::ledger::{Hold, decode, encode};
use super::link::Link;
use crate::Result;
use crate::mysql::sql;
use crate::sql_sink::faults::Rival;
use crate::sql_sink::{KeptTable, Staging, State};
use crate::v1::TableName;

pub(super) async fn load(link: &mut Link) -> Result<Vec<KeptTable>> {
    let query = format!(
        "SELECT table_id, namespace, name, state, has_foreign_rows, shape, staging, staged
        FROM {} WHERE sink_id = {}",
        link.own_table("tables"),
        sql::literal(&link.hold.sink_id)
    );
    let mut tables = Vec::new();
    for row in link.query(&query).await? {
        let shape = |at| decode(row.get(at).unwrap_or_default());
        let namespace = link.hold.ledger.database.clone();
        let staging = match row.optional(6) {
            Some(name) => Some(Staging { name: TableName { namespace, name }, shape: shape(7)? }),
            None => None,
        };
        tables.push(KeptTable {
            table_id: row.text(0),
            name: TableName { namespace: row.text(1), name: row.text(2) },
            state: State::parse(&row.text(3)),
            has_foreign_rows: row.text(4) == "1",
            shape: shape(5)?,
            staging,
        });
    }
    Ok(tables)
}

pub(super) fn save_statement(hold: &Hold, kept: &KeptTable) -> String {
    let texts = [&hold.sink_id, &kept.table_id, &kept.name.namespace, &kept.name.name];
    let staging = kept.staging.as_ref().map_or_else(
        || "NULL, NULL".to_owned(),
        |it| format!("{}, {}", sql::literal(&it.name.name), encode(&it.shape)),
    );
    format!(
        "REPLACE INTO {} VALUES ({}, '{}', {}, {}, {staging})",
        hold.ledger.table("tables"),
        texts.map(|text| sql::literal(text)).join(", "),
        kept.state.name(),
        kept.has_foreign_rows,
        encode(&kept.shape)
    )
}

pub(super) fn erase_statement(hold: &Hold, kept: &KeptTable) -> String {
    let [sink_id, table_id] = [&hold.sink_id, &kept.table_id].map(|it| sql::literal(it));
    let tables = hold.ledger.table("tables");
    format!("DELETE FROM {tables} WHERE sink_id = {sink_id} AND table_id = {table_id}")
}

pub(super) async fn rival(link: &mut Link, table: &TableName) -> Result<Option<Rival>> {
    let [namespace, name, sink_id] =
        [&table.namespace, &table.name, &link.hold.sink_id].map(|it| sql::literal(it));
    let query = format!(
        "SELECT pipeline, sink FROM {} JOIN {} USING (sink_id)
        WHERE namespace = {namespace} AND name = {name} AND sink_id <> {sink_id} LIMIT 1",
        link.own_table("tables"),
        link.own_table("sinks")
    );
    Ok(link
        .query(&query)
        .await?
        .pop()
        .map(|row| Rival { pipeline: row.text(0), sink: row.text(1) }))
}
