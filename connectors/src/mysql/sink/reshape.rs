//! Changes a table's columns and key.
//!
//! Most changes are one ALTER TABLE. Each statement is planned from the shape that the one before has
//! stored, so a crash between two of them loses nothing.

use super::catalog::Relation;
use super::ledger::Hold;
use super::link::Link;
use super::plan::{Plan, unsettled};
use crate::sql_sink::{Basis, Shape};
use crate::v1::TableName;
use crate::{Result, Table};

pub(super) struct Reshape<'a> {
    pub link: &'a mut Link,
    pub name: &'a TableName,
    pub basis: Basis<'a>,
    /// It may have rows that the source has not, which need not meet a new NOT NULL.
    pub is_tolerant: bool,
}

impl Reshape<'_> {
    /// Makes the table take the rows of `table`, and returns the shape that it then has. `store` gives
    /// the statements that record a shape.
    pub async fn run(
        self,
        mut shape: Shape,
        table: &Table,
        store: impl Fn(&Hold, &Shape) -> Vec<String> + Send,
    ) -> Result<Shape> {
        let Self { link, name, basis, is_tolerant } = self;
        loop {
            let relation = Relation::get(link, name).await?;
            let basis =
                if shape.schema_id == unsettled(table) { Basis::Unannounced } else { basis };
            let plan = Plan::new(link.engine, &relation, basis, is_tolerant);
            let (Plan { clauses, mut fills, .. }, next) = plan.make(&shape, table)?;
            fills.extend(store(&link.hold, &next));
            if !clauses.is_empty() {
                let alter = format!("ALTER TABLE {} {}", relation.name, clauses.join(", "));
                link.ddl(&alter, name, &fills).await?;
            } else if !fills.is_empty() {
                link.execute(&fills.join(";")).await?;
            }
            if next.schema_id == table.schema_id() {
                return Ok(next);
            }
            shape = next;
        }
    }
}

/// Whether the table, were it empty, would need DDL to get the shape of `table`.
pub(super) fn needs_ddl(
    link: &Link,
    shape: &Shape,
    relation: &Relation,
    table: &Table,
) -> Result<bool> {
    let (plan, _) = Plan::new(link.engine, relation, Basis::Empty, false).make(shape, table)?;
    Ok(!plan.clauses.is_empty())
}
