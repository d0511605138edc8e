//! What the present catalog says of events from before its position, which do not move it.

use std::sync::Arc;

use super::catalog::Standing;
use super::logged::Logged;
use super::mapping::Mapped;
use super::syntax::Statement;
use super::{Catalog, Layout};
use crate::mysql::binlog::{Query, TableMap};
use crate::v1::TableName;
use crate::{Result, Table};

impl Catalog {
    /// The name that a map's table has in the stream.
    pub fn name_of(&self, map: &TableMap) -> TableName {
        self.scope.dialect.fold_table(&map.table)
    }

    /// Whether the table is selected, and yet known not to be captured, as a sequence is.
    pub fn leaves_out(&self, name: &TableName) -> bool {
        let entry = self.entries.get(name).filter(|_| self.scope.has_table(name));
        entry.is_some_and(|it| it.definition.is_sequence || it.definition.obstacle().is_some())
    }

    /// How to decode the rows under a map, if it is of a captured table as that is now.
    pub async fn present_layout(&self, map: &TableMap) -> Result<Option<Layout>> {
        let entry = self.entries.get(&self.name_of(map)).filter(|it| it.standing != Standing::Lost);
        let Some((entry, table)) = entry.and_then(|it| Some((it, it.table.clone()?))) else {
            return Ok(None);
        };
        if !map.has_full_metadata() {
            return Ok(None);
        }
        let (known, dialect) = (&entry.definition, &self.scope.dialect);
        let fits = Mapped::of(map, known, dialect).await?.difference(known, dialect).is_none();
        Ok(Layout::by_names(map, table).filter(|_| fits))
    }

    /// The tables whose schema or rows a statement may have changed. `None` if it may be any.
    pub async fn changed_by(&self, query: &Query, flags: u16) -> Result<Option<Vec<TableName>>> {
        let logged = Logged::read(query, flags, &self.scope.dialect).await?;
        let Ok(statement) = logged.statement() else { return Ok(None) };
        let names = match statement {
            Statement::Harmless
            | Statement::Grant
            | Statement::CreateTrigger(_)
            | Statement::CreateDatabase { or_replace: false, .. }
            | Statement::AlterDatabase { .. } => Vec::new(),
            Statement::CreateTable { name, .. } | Statement::Truncate(name) => vec![name],
            Statement::AlterTable { name, alteration } => {
                let partner = alteration.partner.map(|(name, _)| name);
                [name].into_iter().chain(alteration.new_name).chain(partner).collect()
            }
            Statement::RenameTables(pairs) => pairs.into_iter().flat_map(<[_; 2]>::from).collect(),
            Statement::DropTables(names) | Statement::Repair(names) => names,
            Statement::CreateDatabase { name, .. } | Statement::DropDatabase(name) => {
                let database = logged.database(&name);
                self.entries.keys().filter(|it| it.namespace == database).cloned().collect()
            }
            Statement::Writes(_) | Statement::Calls => return Ok(None),
        };
        Ok(Some(names.iter().map(|name| logged.table(name)).collect()))
    }

    /// The table of a statement that capture takes for a TRUNCATE.
    pub async fn truncated_by(&self, query: &Query, flags: u16) -> Result<Option<TableName>> {
        let logged = Logged::read(query, flags, &self.scope.dialect).await?;
        Ok(match logged.statement() {
            Ok(Statement::Truncate(name)) if !logged.may_mean_temporary => {
                Some(logged.table(&name))
            }
            _ => None,
        })
    }
}

impl Layout {
    /// `None` if the map lacks one of the table's columns.
    pub fn by_names(map: &TableMap, table: Arc<Table>) -> Option<Self> {
        let place = |name| map.columns.iter().position(|it| it.name.as_ref() == Some(name));
        let places = table.columns().iter().map(|it| place(&it.name)).collect::<Option<_>>()?;
        Some(Self { table, places })
    }
}
