//! Holds the catalog against what the server says: surveys, and the table map before each table's rows.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use super::catalog::{Rows, Standing, sorted};
use super::definition::Definition;
use super::mapping::Mapped;
use super::{Catalog, Effect, Layout, Survey, Wanted};
use crate::mysql::binlog::TableMap;
use crate::table::subject;
use crate::v1::TableName;
use crate::{Error, Result};

/// Past this, describing and copying a table again would go on for ever.
const MAX_CONTRADICTIONS: u8 = 3;

impl Catalog {
    /// Takes in a survey, when the stream is at its position. New tables are copied if `copy` is set.
    pub fn adopt(&mut self, survey: &Survey, copy: bool) -> Result<Vec<Effect>> {
        let mut effects = Vec::new();
        for (name, collation) in &survey.found.databases {
            self.set_database(name, Some(collation.clone()));
        }
        let found = survey.found.tables.keys().chain(&survey.unsettled);
        let names: HashSet<_> = match &survey.wanted {
            Wanted::All => found.chain(self.entries.keys()).collect(),
            Wanted::Tables(names) => names.iter().collect(),
        };
        for name in sorted(names) {
            match survey.found.tables.get(&name) {
                _ if survey.unsettled.contains(&name) => self.doubt_if_unknown(&name),
                Some(definition) => {
                    self.adopt_table(name, Definition::clone(definition), copy, &mut effects)?
                }
                // A list also leaves out what the user may not see, so it is asked for by name.
                None if survey.wanted == Wanted::All && self.scope.has_table(&name) => {
                    self.doubt(&name)
                }
                None => self.drop_table(&name, &mut effects),
            }
        }
        self.summary.wants_full_survey &= survey.wanted != Wanted::All;
        Ok(effects)
    }

    fn doubt_if_unknown(&mut self, name: &TableName) {
        if !self.entries.contains_key(name) {
            self.doubt(name);
        }
    }

    fn adopt_table(
        &mut self,
        name: TableName,
        mut definition: Definition,
        copy: bool,
        effects: &mut Vec<Effect>,
    ) -> Result<()> {
        if let Some(old) = self.entries.get(&name) {
            definition.inherit(&old.definition);
            definition.exclude_columns(&name, &self.scope.selection);
            if old.standing == Standing::Described && *old.definition == definition {
                return Ok(());
            }
        }
        let old = self.remove(&name);
        let rows = if copy || old.is_some() { Rows::Described } else { Rows::Unwanted };
        self.put(name, old, definition, (Standing::Described, rows), effects)
    }

    /// How to decode the rows that follow, or `None` if they are not captured. The effects come first.
    pub async fn resolve(
        &mut self,
        map: &Arc<TableMap>,
        effects: &mut Vec<Effect>,
    ) -> Result<Option<Arc<Layout>>> {
        let name = match self.scope.dialect.folds_names {
            true => Cow::Owned(self.scope.dialect.fold_table(&map.table)),
            false => Cow::Borrowed(&map.table),
        };
        let checked = self.entries.get(&name).and_then(|entry| entry.checked.as_ref());
        if let Some((_, layout)) = checked.filter(|(checked, _)| Arc::ptr_eq(checked, map)) {
            return Ok(layout.clone());
        }
        let mut layout = None;
        if self.scope.has_table(&name) {
            let checked = Box::pin(self.check(&name, map, effects)).await;
            layout = checked.map_err(|it| it.context(format!("table {}", subject(&name))))?;
        }
        if let Some(entry) = self.entries.get_mut(&name) {
            entry.checked = Some((map.clone(), layout.clone()));
        }
        Ok(layout)
    }

    async fn check(
        &mut self,
        name: &TableName,
        map: &TableMap,
        effects: &mut Vec<Effect>,
    ) -> Result<Option<Arc<Layout>>> {
        let known = self.entries.get(name).cloned().unwrap_or_default();
        if known.definition.obstacle().is_some() {
            return Ok(None);
        }
        let mapped = Mapped::of(map, &known.definition, &self.scope.dialect).await?;
        if known.definition.is_sequence && mapped.definition.is_sequence {
            return Ok(None);
        }
        let difference = mapped.difference(&known.definition, &self.scope.dialect);
        let mut contradictions = known.contradictions;
        if let Some(difference) = difference.as_ref().filter(|_| known.standing != Standing::Lost) {
            contradictions += u8::from(known.standing == Standing::Described);
            if contradictions >= MAX_CONTRADICTIONS {
                return Err(Error::stop(format!(
                    "the binlog keeps differing from SHOW CREATE TABLE, as {difference}; run no DDL \
                     with sql_log_bin off, or exclude the table"
                )));
            }
            let (database, table) = (&name.namespace, &name.name);
            tracing::warn!(%database, %table, %difference, "the binlog differs from a table's known schema");
        } else if known.standing == Standing::Described {
            contradictions = 0;
        }
        if difference.is_some() || known.standing == Standing::Lost {
            let definition = match difference {
                Some(_) => mapped.succeed(&known.definition),
                None => Definition::clone(&known.definition),
            };
            let old = self.remove(name);
            self.put(
                name.clone(),
                old,
                definition,
                (Standing::Unconfirmed, Rows::Unknown),
                effects,
            )?;
        }
        let Some(entry) = self.entries.get_mut(name) else { return Ok(None) };
        entry.contradictions = contradictions;
        let sent =
            entry.definition.columns.iter().zip(mapped.places).filter(|it| !it.0.is_excluded);
        let places = sent.map(|(_, place)| place).collect();
        Ok(entry.table.clone().map(|table| Arc::new(Layout { table, places })))
    }
}
