//! Stores what the sink knows of each table that it keeps. That commits with the rows.

use prost::Message;

use super::ledger::{Hold, decode};
use super::link::Link;
use crate::Result;
use crate::sql_sink::faults::Rival;
use crate::sql_sink::{KeptTable, Shape, Staging, State};
use crate::v1::TableName;

/// A staging table's name follows from the table's id, and so is not stored.
pub(super) fn staging(hold: &Hold, table_id: &str, shape: Shape) -> Staging {
    Staging { name: hold.scratch_name("copy", table_id), shape }
}

pub(super) async fn load(link: &Link, hold: &Hold) -> Result<Vec<KeptTable>> {
    const SQL: &str = "SELECT table_id, namespace, name, state, has_foreign_rows, shape, staged
        FROM _forebay.tables WHERE sink_id = $1";
    let mut tables = Vec::new();
    for row in link.query(SQL, &[&hold.sink_id]).await? {
        let staged = row.get::<_, Option<&[u8]>>(6).map(decode).transpose()?;
        tables.push(KeptTable {
            table_id: row.get(0),
            name: TableName { namespace: row.get(1), name: row.get(2) },
            state: State::parse(row.get(3)),
            has_foreign_rows: row.get(4),
            shape: decode(row.get(5))?,
            staging: staged.map(|shape| staging(hold, row.get(0), shape)),
        });
    }
    Ok(tables)
}

pub(super) async fn save(link: &mut Link, hold: &Hold, kept: &KeptTable) -> Result<()> {
    const SQL: &str = "INSERT INTO _forebay.tables VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
        ON CONFLICT (sink_id, table_id) DO UPDATE
        SET (namespace, name, state, has_foreign_rows, shape, staged) = ($3, $4, $5, $6, $7, $8)";
    let KeptTable { table_id, name: TableName { namespace, name }, has_foreign_rows, .. } = kept;
    let (sink_id, state, shape) = (&hold.sink_id, kept.state.name(), kept.shape.encode_to_vec());
    let staged = kept.staging.as_ref().map(|staging| staging.shape.encode_to_vec());
    link.ask(SQL, &[sink_id, table_id, namespace, name, &state, has_foreign_rows, &shape, &staged])
        .await?;
    Ok(())
}

pub(super) async fn erase(link: &mut Link, hold: &Hold, kept: &KeptTable) -> Result<()> {
    const SQL: &str = "DELETE FROM _forebay.tables WHERE sink_id = $1 AND table_id = $2";
    link.ask(SQL, &[&hold.sink_id, &kept.table_id]).await?;
    Ok(())
}

pub(super) async fn rival(
    link: &mut Link,
    hold: &Hold,
    table: &TableName,
) -> Result<Option<Rival>> {
    const SQL: &str =
        "SELECT pipeline, sink FROM _forebay.tables JOIN _forebay.sinks USING (sink_id)
        WHERE namespace = $1 AND name = $2 AND sink_id <> $3 LIMIT 1";
    let rows = link.ask(SQL, &[&table.namespace, &table.name, &hold.sink_id]).await?;
    Ok(rows.first().map(|row| Rival { pipeline: row.get(0), sink: row.get(1) }))
}
