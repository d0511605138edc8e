//! Which rows of a merged table are whose, in SQL.
//!
//! A merged table with a key has a *keys table* of origins, keys and a mark for *stale* rows: those
//! that were there when a copy began, and that nothing has written since. With no origin column it has
//! every row's key, each once, and the empty origin for rows that were there first. With one, it has
//! only the keys of stale rows.

use super::layout::{Layout, Member, origin_column};
use super::{Sql, Words, registry};
use crate::sink::Merge;
use crate::sql_sink::Shape;
use crate::v1::{Column, ColumnType, TableName, TypeKind};
use crate::{Result, Table};

/// Where the rows of a source table are in the target.
pub(crate) struct Rows {
    pub table: TableName,
    /// Unquoted, for each column of the source table that the target has.
    pub columns: Vec<Option<String>>,
    /// It names `table` in full, so that may have no alias.
    pub condition: String,
}

impl Rows {
    /// For a table that is not merged.
    pub fn all(table: &Table) -> Self {
        let columns = table.columns().iter().map(|column| Some(column.name.clone())).collect();
        Self { table: table.name().clone(), columns, condition: "TRUE".to_owned() }
    }
}

/// `None` unless the translated table is a member in this very schema.
pub(crate) async fn locate(
    sql: &mut impl Sql,
    table: &Table,
    merge: &Merge,
) -> Result<Option<Rows>> {
    let id = registry::merge_id(table.name());
    let member =
        registry::members(sql, &[("merge_id", &id), ("origin", &merge.origin)]).await?.pop();
    let member = member.filter(|member| member.seating.schema_id == table.schema_id());
    let Some((member, layout)) = member.zip(registry::layout(sql, &id).await?) else {
        return Ok(None);
    };
    Ok(Some(Owners::new(sql, table.name(), &layout).rows(&member, table)))
}

/// The keys table has the origin, these columns and then the mark.
pub(super) fn key_column(place: usize, column: &Column) -> Column {
    Column {
        id: place as u32 + 1,
        name: format!("key{}", place + 1),
        r#type: column.r#type.clone(),
        not_null: true,
        key_prefix_length: column.key_prefix_length,
        ..Column::default()
    }
}

pub(super) fn keys_shape(layout: &Layout, words: Words) -> Shape {
    let mut columns = vec![origin_column("origin", words)];
    columns.extend(layout.key_slots().enumerate().map(|(at, slot)| key_column(at, &slot.column)));
    let key_ids = columns.iter().skip(usize::from(!layout.has_origin())).map(|it| it.id).collect();
    let r#type =
        ColumnType { kind: TypeKind::Integer.into(), sql: "smallint".into(), ..<_>::default() };
    let (id, name) = (columns.len() as u32, "is_stale".to_owned());
    columns.push(Column { id, name, r#type: Some(r#type), not_null: true, ..Column::default() });
    Shape { columns, key_ids, ..Shape::default() }
}

pub(super) struct Owners<'a> {
    name: &'a TableName,
    layout: &'a Layout,
    words: Words,
    /// Quoted, as is `keys`.
    table: String,
    keys: String,
}

impl<'a> Owners<'a> {
    pub fn new(sql: &impl Sql, name: &'a TableName, layout: &'a Layout) -> Self {
        let words = Words(sql.engine());
        let keys = words.table(&registry::keys_name(sql, &registry::merge_id(name)));
        Self { name, layout, words, table: words.table(name), keys }
    }

    pub fn rows(&self, member: &Member, table: &Table) -> Rows {
        let name = |column: &Column| {
            Some(self.layout.slot(member.seating.seat_of(column.id)?.slot)?.column.name.clone())
        };
        let columns = table.columns().iter().map(name).collect();
        Rows { table: self.name.clone(), columns, condition: self.is_from(&member.origin) }
    }

    /// A condition on the merged table.
    pub fn is_from(&self, origin: &str) -> String {
        if !self.layout.has_origin() {
            return self.is_listed(origin, "");
        }
        let column = self.words.name(&self.layout.origin_column);
        format!("{}.{column} = {}", self.table, self.words.text(origin))
    }

    pub fn delete(&self, origin: &str) -> Vec<String> {
        let mut statements = vec![self.delete_where(&self.is_from(origin))];
        statements.extend(self.unlist(origin, ""));
        statements
    }

    /// The last statement finds as many rows as are stale then. With no key, none can be marked.
    pub fn mark_stale(&self, origin: &str) -> Vec<String> {
        if self.layout.has_origin() {
            let list = self.list(origin, 1, &self.is_from(origin));
            return self.unlist(origin, "").into_iter().chain([list]).collect();
        }
        let origin = self.words.text(origin);
        vec![format!("UPDATE {} SET is_stale = 1 WHERE origin = {origin}", self.keys)]
    }

    pub fn delete_stale(&self, origin: &str) -> Vec<String> {
        let mut condition = self.is_listed(origin, "AND is_stale = 1");
        if self.layout.has_origin() {
            condition = format!("{} AND {condition}", self.is_from(origin));
        }
        let mut statements = vec![self.delete_where(&condition)];
        statements.extend(self.unlist(origin, "AND is_stale = 1"));
        statements
    }

    /// `kept` goes before the merged table's assignment.
    pub fn relabel(&self, from: &str, to: &str, kept: &str) -> Vec<String> {
        let (from, to) = (self.words.text(from), self.words.text(to));
        let own = Some((&self.table, kept, self.words.name(&self.layout.origin_column)));
        let keys =
            Some((&self.keys, "", "origin".to_owned())).filter(|_| !self.layout.key.is_empty());
        let update = |(table, kept, column)| {
            format!("UPDATE {table} SET {kept}{column} = {to} WHERE {column} = {from}")
        };
        own.filter(|_| self.layout.has_origin()).into_iter().chain(keys).map(update).collect()
    }

    /// Keeps members from the keys of the rows that are there first.
    pub fn list_foreign(&self) -> String {
        self.list("", 0, "TRUE")
    }

    /// Frees those of them whose rows the user has removed since, or all.
    pub fn free_foreign(&self, frees_all: bool) -> Option<String> {
        let is_gone =
            format!("AND NOT EXISTS (SELECT 1 FROM {} WHERE {})", self.table, self.is_same_key());
        self.unlist("", if frees_all { "" } else { &is_gone })
    }

    /// Makes the rows that are elsewhere the member's.
    pub fn take_in(&self, member: &Member, table: &Table, from: &Rows) -> Vec<String> {
        let (words, origin) = (self.words, self.words.text(&member.origin));
        let source = format!("FROM {} WHERE {}", words.table(&from.table), from.condition);
        let quoted = |name: &Option<String>| name.as_ref().map(|name| words.name(name));
        let own = self.rows(member, table).columns;
        let pairs =
            own.iter().zip(&from.columns).filter_map(|(to, from)| quoted(to).zip(quoted(from)));
        let (mut names, mut values): (Vec<_>, Vec<_>) = pairs.unzip();
        let mut statements = Vec::new();
        if self.layout.has_origin() {
            names.push(words.name(&self.layout.origin_column));
            values.push(origin);
        } else {
            let key =
                Vec::from_iter(table.key().filter_map(|at| quoted(&from.columns[at]))).join(", ");
            statements
                .push(format!("INSERT INTO {} SELECT {origin}, {key}, 0 {source}", self.keys));
        }
        let (names, values) = (names.join(", "), values.join(", "));
        statements.push(format!("INSERT INTO {} ({names}) SELECT {values} {source}", self.table));
        statements
    }

    fn list(&self, origin: &str, is_stale: u8, condition: &str) -> String {
        let key = self.layout.key_slots().map(|slot| self.words.name(&slot.column.name));
        let (key, origin) = (Vec::from_iter(key).join(", "), self.words.text(origin));
        let Self { keys, table, .. } = self;
        format!(
            "INSERT INTO {keys} SELECT {origin}, {key}, {is_stale} FROM {table} WHERE {condition}"
        )
    }

    fn unlist(&self, origin: &str, more: &str) -> Option<String> {
        let delete =
            format!("DELETE FROM {} WHERE origin = {} {more}", self.keys, self.words.text(origin));
        Some(delete).filter(|_| !self.layout.key.is_empty())
    }

    fn is_listed(&self, origin: &str, more: &str) -> String {
        let (keys, origin, is_same) = (&self.keys, self.words.text(origin), self.is_same_key());
        format!("EXISTS (SELECT 1 FROM {keys} WHERE origin = {origin} AND {is_same} {more})")
    }

    fn is_same_key(&self) -> String {
        let equalities = (1..).zip(self.layout.key_slots()).map(|(number, slot)| {
            format!(
                "{}.key{number} = {}.{}",
                self.keys,
                self.table,
                self.words.name(&slot.column.name)
            )
        });
        Vec::from_iter(equalities).join(" AND ")
    }

    /// MariaDB makes a join of a subquery only in the form that is for several tables.
    fn delete_where(&self, condition: &str) -> String {
        let deleted = if self.words.is_postgres() { "" } else { &self.table };
        format!("DELETE {deleted} FROM {} WHERE {condition}", self.table)
    }
}
