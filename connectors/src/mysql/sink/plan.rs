//! Works out the next ALTER TABLE, with no I/O. It compares the source's schemas with each other, by
//! the columns' ids, so whatever the user has added or chosen in the target stays.

use std::collections::BTreeSet;

use super::catalog::{Attribute, Relation, key_part};
use super::fit::{is_same_type, is_shown_as};
use super::wording::{self, redefinition};
use crate::mysql::column::{is_generated, type_name, type_sql};
use crate::mysql::sql;
use crate::sql_sink::renames::aside;
use crate::sql_sink::{Basis, Shape, with_id};
use crate::translate::Engine;
use crate::v1::{Column, ColumnType};
use crate::{Result, Table};

/// The id of a shape that lacks nothing of `table` but the defaults of its new columns.
pub(super) fn unsettled(table: &Table) -> String {
    format!("{} without defaults", table.schema_id())
}

/// One ALTER TABLE.
pub(super) struct Plan<'a> {
    engine: Engine,
    relation: &'a Relation,
    basis: Basis<'a>,
    is_tolerant: bool,
    pub clauses: Vec<String>,
    /// Statements that give the rows their values in new columns, afterwards.
    pub fills: Vec<String>,
    has_stand_in_defaults: bool,
    /// Of the key that the table is to have.
    key_ids: Vec<u32>,
}

impl<'a> Plan<'a> {
    pub fn new(
        engine: Engine,
        relation: &'a Relation,
        basis: Basis<'a>,
        is_tolerant: bool,
    ) -> Self {
        let (clauses, fills, key_ids, has_stand_in_defaults) = Default::default();
        Self {
            engine,
            relation,
            basis,
            is_tolerant,
            clauses,
            fills,
            key_ids,
            has_stand_in_defaults,
        }
    }

    /// Also gives the shape after it.
    pub fn make(mut self, old: &Shape, table: &Table) -> Result<(Self, Shape)> {
        let (relation, mut new) = (self.relation, Shape::of(table));
        if let Some(at) = self.hidden_rename(old, table) {
            let mut next = old.clone();
            self.move_aside(&mut next.columns[at]);
            return Ok((self, next));
        }
        if let Some(next) = self.pass_through_bytes(old, table)? {
            return Ok((self, next));
        }
        if matches!(self.basis, Basis::Unannounced) {
            new.key_ids.clone_from(&old.key_ids);
            for column in &mut new.columns {
                let applied = with_id(&old.columns, column.id);
                column.key_prefix_length = applied.map_or(0, |it| it.key_prefix_length);
            }
        }
        self.key_ids.clone_from(&new.key_ids);
        let left = self.drop_columns(old, table);

        // The order is the source's, unless the user has chosen another.
        let places = old.columns.iter().filter(|it| with_id(table.columns(), it.id).is_some());
        let follows_order = places.filter_map(|it| relation.place_of(&it.name)).is_sorted();
        let (mut position, mut last_in_place) = (" FIRST".to_owned(), None);
        for column in &mut new.columns {
            column.not_null |= new.key_ids.contains(&column.id);
            let applied = with_id(&old.columns, column.id);
            let place = match applied {
                Some(applied) => relation.place_of(&applied.name),
                None => relation.place_of(&column.name).filter(|at| !self.is_in(old, *at)),
            };
            let at = if follows_order { position.as_str() } else { "" };
            *column = match (applied, place.map(|place| &relation.columns[place])) {
                (Some(applied), Some(actual)) => {
                    last_in_place = last_in_place.max(place);
                    self.change(applied, column, actual, at, place < last_in_place)?
                }
                (None, Some(_)) => self.adopt(column)?,
                (Some(applied), None) if !matches!(self.basis, Basis::Empty) => {
                    column.clone_from(applied);
                    continue;
                }
                (_, None) => self.add(column, at)?,
            };
            position = format!(" AFTER {}", sql::name(&column.name));
        }
        for column in left {
            new.columns.push(self.leave(column, table)?);
        }
        self.rekey(old, &new);
        self.finish_fills(old, &new);
        if self.has_stand_in_defaults {
            new.schema_id = unsettled(table);
        }
        Ok((self, new))
    }

    fn is_in(&self, shape: &Shape, place: usize) -> bool {
        shape.columns.iter().any(|it| self.relation.place_of(&it.name) == Some(place))
    }

    /// Renames that leave the table with the names that it has might not show after a crash, and must
    /// not be made twice. One of the columns then gets a passing name first, and this is its place.
    fn hidden_rename(&self, old: &Shape, table: &Table) -> Option<usize> {
        let is_there = |column: &Column| self.relation.column(&column.name).is_some();
        let stays =
            |it: &&Column| with_id(table.columns(), it.id).is_none() && !self.basis.drops(it);
        let before = old.columns.iter().map(|it| &it.name);
        let after = table.columns().iter().chain(old.columns.iter().filter(stays));
        let is_renamed = |column: &Column| {
            is_there(column)
                && with_id(table.columns(), column.id).is_some_and(|it| it.name != column.name)
        };
        let keeps_names = BTreeSet::from_iter(before) == after.map(|it| &it.name).collect();
        old.columns.iter().position(is_renamed).filter(|_| keeps_names)
    }

    /// Even in an empty table, MariaDB turns some types only into strings and back. If a column needs
    /// that step, this gives the shape after it.
    fn pass_through_bytes(&mut self, old: &Shape, table: &Table) -> Result<Option<Shape>> {
        const BYTES: &str = "varbinary(255)";
        const PARTICULAR: [&str; 8] =
            ["uuid", "inet4", "inet6", "geometry", "point", "string", "polygon", "collection"];
        if self.engine != Engine::Mariadb || !matches!(self.basis, Basis::Empty) {
            return Ok(None);
        }
        for (at, applied) in old.columns.iter().enumerate() {
            let Some(wanted) = with_id(table.columns(), applied.id) else { continue };
            let types = [applied, wanted].map(type_sql);
            let is_particular = |sql: &&str| PARTICULAR.iter().any(|end| sql.ends_with(end));
            if types[0] != types[1]
                && types.iter().any(is_particular)
                && !types.contains(&BYTES)
                && let Some(actual) = self.relation.column(&applied.name)
                && is_same_type(applied, &actual.column)
            {
                let (mut next, mut passing) = (old.clone(), actual.clone());
                for column in [&mut next.columns[at], &mut passing.column] {
                    column.r#type = Some(ColumnType { sql: BYTES.into(), ..Default::default() });
                    column.default_expression.clear();
                }
                self.redefine(actual, &passing, "")?;
                return Ok(Some(next));
            }
        }
        Ok(None)
    }

    fn move_aside(&mut self, column: &mut Column) {
        let to = aside(&column.name, &column.id.to_string());
        self.rename(&column.name, &to);
        column.name = to;
    }

    fn rename(&mut self, from: &str, to: &str) {
        self.clauses.push(format!("RENAME COLUMN {} TO {}", sql::name(from), sql::name(to)));
    }

    /// Returns those that the source no longer has and that may not be dropped.
    fn drop_columns(&mut self, old: &Shape, table: &Table) -> Vec<Column> {
        let gone = old.columns.iter().filter(|it| with_id(table.columns(), it.id).is_none());
        let (dropped, left): (Vec<_>, _) = gone.cloned().partition(|it| self.basis.drops(it));
        for column in dropped.iter().filter(|it| self.relation.column(&it.name).is_some()) {
            self.clauses.push(format!("DROP COLUMN {}", sql::name(&column.name)));
        }
        left
    }

    /// No row has a value for it from now on, and another may want its name.
    fn leave(&mut self, mut column: Column, table: &Table) -> Result<Column> {
        let Some(actual) = self.relation.column(&column.name) else { return Ok(column) };
        let mut changed = as_declared(actual, &column);
        let folded = column.name.to_lowercase();
        if table.columns().iter().any(|it| it.name.to_lowercase() == folded) {
            column.name = aside(&column.name, &column.id.to_string());
            changed.column.name.clone_from(&column.name);
        }
        if column.not_null && !self.key_ids.contains(&column.id) {
            (column.not_null, changed.column.not_null) = (false, false);
        }
        self.redefine(&as_declared(actual, &column), &changed, "")?;
        Ok(column)
    }

    /// The rows that are there get the initial value by a default, which costs no rewrite.
    fn add(&mut self, wanted: &Column, position: &str) -> Result<Column> {
        let mut now = wanted.clone();
        if !matches!(self.basis, Basis::Empty) && !is_generated(wanted) {
            let initial = initial_value(wanted)?;
            now.not_null &= initial.is_some() || !self.may_have_nulls(wanted);
            let default = &wanted.default_expression;
            match initial {
                Some(value) if !takes_constant_default(wanted) => self.fill(wanted, &value, "TRUE"),
                Some(value) if *default == value || *default == format!("'{value}'") => {}
                initial => now.default_expression = initial.unwrap_or_default(),
            }
            self.has_stand_in_defaults |= now.default_expression != wanted.default_expression;
        }
        let definition = wording::definition(&now, self.engine)?;
        self.clauses.push(format!("ADD COLUMN {definition}{position}"));
        Ok(now)
    }

    /// The user has added the column ahead of the source.
    fn adopt(&mut self, column: &Column) -> Result<Column> {
        if let Some(value) = initial_value(column)? {
            self.fill(column, &value, &format!("{} IS NULL", sql::name(&column.name)));
        }
        Ok(column.clone())
    }

    fn change(
        &mut self,
        applied: &Column,
        wanted: &Column,
        actual: &Attribute,
        position: &str,
        moves: bool,
    ) -> Result<Column> {
        let previous = self.basis.previous(applied);
        let is_added_again = previous.is_none() && matches!(self.basis, Basis::Announced(_));
        // After a seek back, the column is added for a second time, and starts as it did then.
        if is_added_again && !is_generated(&actual.column) {
            self.fill(wanted, initial_value(wanted)?.as_deref().unwrap_or("NULL"), "TRUE");
        }

        let mut now = wanted.clone();
        if !previous.is_some_and(|it| it.r#type == applied.r#type)
            && !is_same_type(wanted, &actual.column)
        {
            now.r#type.clone_from(&applied.r#type);
        }
        if now.r#type != wanted.r#type {
            now.default_expression.clone_from(&applied.default_expression);
        }
        if previous.is_none() && is_generated(wanted) {
            now.generation_expression.clone_from(&applied.generation_expression);
            now.is_virtual = applied.is_virtual;
        }
        now.not_null &= applied.not_null || actual.column.not_null || !self.may_have_nulls(wanted);

        let before = as_declared(actual, applied);
        let mut changed = before.clone();
        let column = &mut changed.column;
        if is_same_type(applied, &actual.column) {
            column.r#type.clone_from(&now.r#type);
        }
        follow(&mut column.name, &applied.name, &now.name);
        follow(&mut column.not_null, &applied.not_null, &now.not_null);
        follow(&mut column.invisible, &applied.invisible, &now.invisible);
        follow(
            &mut column.default_expression,
            &applied.default_expression,
            &now.default_expression,
        );
        let generation = &mut column.generation_expression;
        follow(generation, &applied.generation_expression, &now.generation_expression);
        follow(&mut column.is_virtual, &applied.is_virtual, &now.is_virtual);

        if before.column.is_virtual == changed.column.is_virtual {
            self.redefine(&before, &changed, if moves { position } else { "" })?;
        } else {
            // No statement turns one kind into the other.
            self.clauses.push(format!("DROP COLUMN {}", sql::name(&applied.name)));
            return self.add(wanted, position);
        }
        Ok(now)
    }

    fn redefine(&mut self, before: &Attribute, after: &Attribute, position: &str) -> Result<()> {
        let (from, mut renamed) = (&before.column.name, before.clone());
        renamed.column.name.clone_from(&after.column.name);
        let definition = redefinition(after, self.engine)?;
        if !position.is_empty() || definition != redefinition(&renamed, self.engine)? {
            self.clauses.push(format!("CHANGE COLUMN {} {definition}{position}", sql::name(from)));
        } else if *from != after.column.name {
            self.rename(from, &after.column.name);
        }
        Ok(())
    }

    fn rekey(&mut self, old: &Shape, new: &Shape) {
        let identity =
            |shape: &Shape| Vec::from_iter(shape.key().map(|it| (it.id, it.key_prefix_length)));
        if identity(old) == identity(new) {
            return;
        }
        let actual = self.relation.unique_indexes.get("PRIMARY");
        let is_own = actual.is_some_and(|parts| old.key().map(key_part).eq(parts.iter().cloned()));
        if is_own {
            self.clauses.push("DROP PRIMARY KEY".to_owned());
        }
        if is_own || actual.is_none() {
            self.clauses.extend(wording::primary_key(new).map(|key| format!("ADD {key}")));
        }
    }

    fn fill(&mut self, column: &Column, value: &str, condition: &str) {
        self.fills.push(format!("{} = {value} WHERE {condition}", sql::name(&column.name)));
    }

    /// Makes statements of the fills, which leave the columns that have an ON UPDATE as they are.
    fn finish_fills(&mut self, old: &Shape, new: &Shape) {
        let stamps = self.relation.columns.iter().filter(|it| it.is_set_on_update);
        let names = stamps.filter_map(|Attribute { column, .. }| {
            match old.columns.iter().find(|it| it.name == column.name) {
                Some(applied) => with_id(&new.columns, applied.id),
                None => Some(column),
            }
        });
        let kept: String = names.map(|it| format!("{0} = {0}, ", sql::name(&it.name))).collect();
        for fill in &mut self.fills {
            *fill = format!("UPDATE {} SET {kept}{fill}", self.relation.name);
        }
    }

    fn may_have_nulls(&self, column: &Column) -> bool {
        !self.key_ids.contains(&column.id) && self.basis.may_have_nulls(self.is_tolerant)
    }
}

/// Takes the source's change of one property, and otherwise leaves what the target has.
fn follow<T: Clone + PartialEq>(actual: &mut T, applied: &T, wanted: &T) {
    if applied != wanted {
        actual.clone_from(wanted);
    }
}

/// With the characters that the server's description has lost.
fn as_declared(actual: &Attribute, declared: &Column) -> Attribute {
    let mut attribute = actual.clone();
    if is_same_type(declared, &actual.column) {
        attribute.column.r#type.clone_from(&declared.r#type);
    }
    if is_shown_as(&declared.default_expression, &actual.column.default_expression) {
        attribute.column.default_expression.clone_from(&declared.default_expression);
    }
    attribute
}

/// As a constant, unless it is NULL.
fn initial_value(column: &Column) -> Result<Option<String>> {
    let value = column.initial_value.as_ref().filter(|value| value.kind.is_some());
    let Some(value) = value.filter(|_| !is_generated(column)) else { return Ok(None) };
    sql::constant(value, column).map(Some)
}

/// MySQL lets large types have only expressions for defaults.
fn takes_constant_default(column: &Column) -> bool {
    let name = type_name(column);
    let large =
        ["text", "blob", "json", "vector", "geometry", "point", "string", "polygon", "collection"];
    !large.iter().any(|end| name.ends_with(end))
}
