//! What the sink knows of each table that it keeps. It changes in the same transactions as the rows.

use std::collections::HashMap;

use prost::Message;

use super::ledger::decode;
use super::link::Link;
use crate::Result;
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
    pub staged: Option<Shape>,
}

impl Mirror {
    /// All of a sink's, by table id.
    pub async fn load(link: &Link, sink_id: &str) -> Result<HashMap<String, Self>> {
        const SQL: &str = "SELECT table_id, namespace, name, state, has_foreign_rows, shape, staged
            FROM _forebay.tables WHERE sink_id = $1";
        let mut mirrors = HashMap::new();
        for row in link.query(SQL, &[&sink_id]).await? {
            let mirror = Self {
                table_id: row.get(0),
                name: TableName { namespace: row.get(1), name: row.get(2) },
                state: State::parse(row.get(3)),
                has_foreign_rows: row.get(4),
                shape: decode(row.get(5))?,
                staged: row.get::<_, Option<&[u8]>>(6).map(decode).transpose()?,
            };
            mirrors.insert(mirror.table_id.clone(), mirror);
        }
        Ok(mirrors)
    }

    pub async fn save(&self, link: &mut Link, sink_id: &str) -> Result<()> {
        const SQL: &str = "INSERT INTO _forebay.tables VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
            ON CONFLICT (sink_id, table_id) DO UPDATE
            SET (namespace, name, state, has_foreign_rows, shape, staged) = ($3, $4, $5, $6, $7, $8)";
        let Self { table_id, name: TableName { namespace, name }, has_foreign_rows, .. } = self;
        let state = self.state.name();
        let (shape, staged) =
            (self.shape.encode_to_vec(), self.staged.as_ref().map(Shape::encode_to_vec));
        link.ask(
            SQL,
            &[&sink_id, table_id, namespace, name, &state, has_foreign_rows, &shape, &staged],
        )
        .await?;
        Ok(())
    }

    pub async fn erase(&self, link: &mut Link, sink_id: &str) -> Result<()> {
        const SQL: &str = "DELETE FROM _forebay.tables WHERE sink_id = $1 AND table_id = $2";
        link.ask(SQL, &[&sink_id, &self.table_id]).await?;
        Ok(())
    }

    /// Describes another sink that writes to the same table, if there is one.
    pub async fn rival(&self, link: &mut Link, sink_id: &str) -> Result<Option<String>> {
        const SQL: &str = "SELECT format('the sink %s of the pipeline %s', sink, pipeline)
            FROM _forebay.tables JOIN _forebay.sinks USING (sink_id)
            WHERE namespace = $1 AND name = $2 AND sink_id <> $3 LIMIT 1";
        let rows = link.ask(SQL, &[&self.name.namespace, &self.name.name, &sink_id]).await?;
        Ok(rows.first().map(|row| row.get(0)))
    }
}
