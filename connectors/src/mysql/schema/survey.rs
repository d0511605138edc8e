//! Describes tables as of a place in the binlog, with no lock.
//!
//! DDL holds its table's metadata lock until it is logged, and SHOW CREATE TABLE waits for that lock. So
//! a table that is the same before and after a position is read was like that at the position.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::catalog::sorted;
use super::columns::Session;
use super::definition::Definition;
use super::shared::SharedDefinitions;
use super::syntax::{Body, Mode, Statement, Unclear, Understood, parse};
use super::{Dialect, SYSTEM_DATABASES, Scope};
use crate::mysql::grants::Grants;
use crate::mysql::{Charsets, Connection, sql};
use crate::table::subject;
use crate::v1::{TableName, TableSchema};
use crate::{Error, ErrorKind, Result};

const MAX_ROUNDS: u8 = 3;
/// No such table, and no such database.
const ABSENT: [u16; 2] = [1146, 1049];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Wanted {
    All,
    Tables(Vec<TableName>),
}

pub(crate) struct Survey {
    pub(super) scope: Scope,
    pub(super) wanted: Wanted,
    pub(super) found: Found,
    /// The tables that differed between the last two looks.
    pub(super) unsettled: HashSet<TableName>,
    pub(super) rounds: u8,
}

#[derive(Default)]
pub(super) struct Found {
    /// The default collation of each.
    pub databases: BTreeMap<String, String>,
    pub tables: HashMap<TableName, Arc<Definition>>,
    pub shared: SharedDefinitions,
}

impl Survey {
    /// Then read the binlog's position and [`confirm`](Self::confirm), until that says yes.
    pub async fn take(connection: &mut Connection, scope: &Scope, wanted: Wanted) -> Result<Self> {
        let (found, unsettled) = (Found::default(), HashSet::new());
        let mut survey = Self { scope: scope.clone(), wanted, found, unsettled, rounds: 0 };
        survey.look(connection).await?;
        Ok(survey)
    }

    /// Whether the survey holds for any position that was read since the last look. After a few tries
    /// it does, as it then says nothing of the tables that keep changing.
    pub async fn confirm(&mut self, connection: &mut Connection) -> Result<bool> {
        let databases = self.found.databases.clone();
        self.look(connection).await?;
        self.rounds = self.rounds.saturating_add(1);
        let is_settled = self.unsettled.is_empty() && databases == self.found.databases;
        Ok(is_settled || self.rounds >= MAX_ROUNDS)
    }

    /// The selected tables with the names of their columns.
    pub fn selected(&self) -> Vec<(TableName, Vec<&str>)> {
        let selected = sorted(self.found.tables.keys().filter(|name| self.scope.has_table(name)));
        let with_columns = |name: TableName| {
            let columns = self.found.tables.get(&name)?.columns.iter().map(|it| it.name.as_str());
            Some((name, columns.collect()))
        };
        selected.into_iter().filter_map(with_columns).collect()
    }

    /// Each description replaces the last one at once, as two of every table would be a lot to hold.
    async fn look(&mut self, connection: &mut Connection) -> Result<()> {
        let Self { scope, wanted, found, unsettled, .. } = self;
        let (scope, wanted) = (&*scope, &*wanted);
        let dialect = &scope.dialect;
        let list =
            |names: &[&str]| names.iter().map(|it| sql::literal(it)).collect::<Vec<_>>().join(", ");
        let is_captured = match (&scope.database, wanted) {
            (Some(name), _) => format!("= {}", sql::literal(&dialect.fold(name))),
            (None, Wanted::Tables(names)) if !names.is_empty() => {
                let mut databases: Vec<_> = names.iter().map(|it| it.namespace.as_str()).collect();
                databases.dedup();
                format!("IN ({})", list(&databases))
            }
            (None, _) => format!("NOT IN ({})", list(&SYSTEM_DATABASES)),
        };
        found.databases.clear();
        let databases = format!(
            "SELECT SCHEMA_NAME, DEFAULT_COLLATION_NAME FROM information_schema.SCHEMATA \
         WHERE SCHEMA_NAME {is_captured}"
        );
        for row in connection.query(&databases).await? {
            let collation =
                dialect.charsets.collation_named(&row.text(1)).map(|it| it.name.clone());
            found.databases.extend(collation.map(|it| (dialect.fold(&row.text(0)), it)));
        }
        let mut triggers = format!(
            "SELECT EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE FROM information_schema.TRIGGERS \
             WHERE EVENT_OBJECT_SCHEMA {is_captured}"
        );
        let tables = match wanted {
            Wanted::Tables(tables) => {
                let bare: Vec<_> = tables.iter().map(|it| it.name.as_str()).collect();
                if !bare.is_empty() {
                    triggers += &format!(" AND EVENT_OBJECT_TABLE IN ({})", list(&bare));
                }
                tables.iter().cloned().collect()
            }
            Wanted::All => {
                let tables = format!(
                    "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES \
                     WHERE TABLE_SCHEMA {is_captured} AND TABLE_TYPE NOT LIKE '%VIEW'"
                );
                names(connection, scope, &tables).await?
            }
        };
        let with_triggers = names(connection, scope, &triggers).await?;
        let grants = Grants::of(connection).await?;
        let mut before = std::mem::take(&mut found.tables);
        unsettled.clear();
        for name in sorted(&tables) {
            let Some(mut definition) = describe(connection, dialect, &name).await? else {
                continue;
            };
            // Without the privilege the server lists none, so any table may have some.
            definition.has_triggers =
                with_triggers.contains(&name) || !grants.allows("TRIGGER", Some(&name.namespace));
            definition.exclude_columns(&name, &scope.selection);
            let definition = found.shared.share(definition);
            if before.remove(&name).as_ref() != Some(&definition) {
                unsettled.insert(name.clone());
            }
            found.tables.insert(name, definition);
        }
        unsettled.extend(before.into_keys());
        Ok(())
    }
}

async fn names(
    connection: &mut Connection,
    scope: &Scope,
    query: &str,
) -> Result<HashSet<TableName>> {
    let rows = connection.query(query).await?;
    let names = rows.iter().map(|row| TableName { namespace: row.text(0), name: row.text(1) });
    let names = names.map(|name| scope.dialect.fold_table(&name));
    Ok(names.filter(|name| scope.has_database(&name.namespace)).collect())
}

/// `None` if there is no such table. One that cannot be described says why, and spoils no other.
async fn describe(
    connection: &mut Connection,
    dialect: &Dialect,
    name: &TableName,
) -> Result<Option<Definition>> {
    let unreadable = |unreadable| Some(Definition { unreadable, ..Definition::default() });
    let show = format!("SHOW CREATE TABLE {}", sql::qualified(name));
    let failure = match connection.query_row(&show).await {
        Ok(row) => {
            let definition = read_description(dialect, name, row.get(1).unwrap_or_default());
            let unclear = |cause| unreadable(format!("its definition is not understood: {cause}"));
            return Ok(definition.unwrap_or_else(unclear));
        }
        Err(failure) => failure,
    };
    let Some((code, message)) = failure.server().map(|it| (it.code, it.message.clone())) else {
        return Err(failure.into());
    };
    if ABSENT.contains(&code) {
        return Ok(None);
    }
    let error = Error::from(failure);
    if error.kind == ErrorKind::Transient {
        return Err(error);
    }
    // A view needs another privilege, and may be broken.
    let views = format!(
        "SELECT 1 FROM information_schema.TABLES \
         WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {} AND TABLE_TYPE = 'VIEW'",
        sql::literal(&name.namespace),
        sql::literal(&name.name)
    );
    let is_view = !connection.query(&views).await?.is_empty();
    Ok(unreadable(format!("the server does not describe it: {message}")).filter(|_| !is_view))
}

/// `None` for a view.
pub(super) fn read_description(
    dialect: &Dialect,
    name: &TableName,
    text: &[u8],
) -> Understood<Option<Definition>> {
    match parse(text, dialect.mode(0))? {
        Statement::Harmless => Ok(None),
        Statement::CreateTable { body, .. } => match body? {
            Body::Elements(table) if table.is_sequence == Some(true) => {
                Ok(Some(Definition::sequence()))
            }
            Body::Elements(table) => Session::describing(dialect).create(name, *table).map(Some),
            _ => Err(Unclear("it lists no columns")),
        },
        _ => Err(Unclear("it is no CREATE TABLE")),
    }
}

/// A table as it is now, with all its columns and no `table_id`.
pub(crate) async fn describe_table(
    connection: &mut Connection,
    dialect: &Dialect,
    name: &TableName,
) -> Result<Option<TableSchema>> {
    match describe(connection, dialect, name).await? {
        Some(Definition { unreadable, .. }) if !unreadable.is_empty() => {
            Err(Error::stop(format!("table {}: {unreadable}", subject(name))))
        }
        definition => Ok(definition.map(|it| it.schema(name, dialect))),
    }
}

impl Dialect {
    pub async fn of(connection: &mut Connection, charsets: Charsets) -> Result<Self> {
        let row = connection.query_row("SELECT @@lower_case_table_names").await?;
        let (major, minor, patch) = connection.version;
        Ok(Self {
            engine: connection.engine,
            version: u32::from(major) * 10_000 + u32::from(minor) * 100 + u32::from(patch),
            folds_names: row.text(0) != "0",
            charsets,
        })
    }

    pub(super) fn mode(&self, sql_mode: u64) -> Mode {
        Mode { is_mariadb: self.is_mariadb(), version: self.version, sql_mode }
    }
}
