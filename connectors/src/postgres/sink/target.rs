//! A table of the target matched to one schema of the source, and the statements for its rows.

use std::sync::Arc;

use super::catalog::{Attribute, Relation};
use super::rounding::may_round;
use crate::postgres::sql;
use crate::reduce::{Action, sent_columns};
use crate::sql_sink::faults::Misfit;
use crate::v1::Column;
use crate::{Result, Table};

pub(in crate::postgres) struct Target {
    pub table: Arc<Table>,
    pub relation: Relation,
    /// One for each column of `table`.
    columns: Vec<Attribute>,
    /// The places of those that are written.
    pub written: Vec<usize>,
}

/// Where a statement's parameter comes from: a place in an item's old row, or in its new one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Input {
    Old(usize),
    New(usize),
}

impl Target {
    pub fn new(table: &Arc<Table>, relation: Relation) -> Result<Self> {
        let columns = table.columns().iter().map(|column| matched(column, &relation).cloned());
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let written =
            sent_columns(table).filter(|&at| columns[at].generation_expression.is_empty());
        Ok(Self { table: table.clone(), relation, written: written.collect(), columns })
    }

    /// Whether the action may set off a foreign key that points at the table.
    pub fn removes_keys(&self, action: &Action) -> bool {
        match action {
            Action::Delete | Action::GiveWay => true,
            Action::Update(places) => places.iter().any(|&at| self.columns[at].is_always_identity),
            Action::Insert | Action::InsertMissing => false,
        }
    }

    pub fn copy_statement(&self) -> String {
        format!("COPY {} {} FROM STDIN", self.relation.name, names(self.written_columns()))
    }

    /// The statement that takes in the rows of a staging table.
    pub fn fill_statement(&self, staging: &Relation) -> String {
        let values = list(self.written_columns().map(|column| {
            let name = sql::name(&column.name);
            match staging.column(&column.name) {
                Some(staged) if staged.declared_type == column.declared_type => name,
                _ => format!("{name}::text::{}", column.bare_type),
            }
        }));
        let (table, names) = (&self.relation.name, names(self.written_columns()));
        format!(
            "INSERT INTO {table} {names} OVERRIDING SYSTEM VALUE SELECT {values} FROM {}",
            staging.name
        )
    }

    /// The statement for an action, whose parameters are single values or arrays of them. In it the
    /// table is `t`, and the parameters are the columns of `u`.
    pub(super) fn statement(&self, action: &Action, takes_arrays: bool) -> (String, Vec<Input>) {
        let mut builder = Builder { target: self, takes_arrays, inputs: Vec::new() };
        let sql = match action {
            Action::Delete if self.table.has_key() => builder.delete(""),
            Action::Delete => builder.delete_equal(),
            Action::GiveWay => {
                let (is_same, is_other) =
                    (builder.key_is("t", Input::New), builder.key_is("o", Input::New));
                let rows = &self.relation.own_rows;
                builder.delete(&format!(
                    "AND NOT ({is_same}) AND EXISTS (SELECT FROM {rows} o WHERE {is_other})"
                ))
            }
            Action::Update(places) => builder.update(places),
            Action::Insert => builder.insert(""),
            Action::InsertMissing => {
                let (rows, is_same) = (&self.relation.own_rows, builder.key_is("o", Input::New));
                builder.insert(&format!("WHERE NOT EXISTS (SELECT FROM {rows} o WHERE {is_same})"))
            }
        };
        (sql, builder.inputs)
    }

    fn written_columns(&self) -> impl Iterator<Item = &Attribute> {
        self.written.iter().map(|&at| &self.columns[at])
    }
}

/// The target's column for the source's, if it can take its values as they are.
fn matched<'a>(column: &Column, relation: &'a Relation) -> Result<&'a Attribute> {
    let source_type = column.r#type.clone().unwrap_or_default();
    let is_generated = !column.generation_expression.is_empty();
    let misfit = match relation.column(&column.name) {
        None => Misfit::Missing,
        Some(found) if is_generated && found.generation_expression.is_empty() => {
            Misfit::NotGenerated
        }
        Some(found) if may_round(&source_type, found) => {
            Misfit::Type { at_source: &source_type.sql, target: &found.declared_type }
        }
        Some(found) => return Ok(found),
    };
    Err(misfit.of(column, &relation.name))
}

struct Builder<'a> {
    target: &'a Target,
    takes_arrays: bool,
    inputs: Vec<Input>,
}

impl Builder<'_> {
    fn insert(&mut self, condition: &str) -> String {
        let target = self.target;
        let values = list(target.written.iter().map(|&at| self.value(Input::New(at))));
        let (table, names, source) =
            (&target.relation.name, names(target.written_columns()), self.source());
        format!(
            "INSERT INTO {table} {names} OVERRIDING SYSTEM VALUE SELECT {values} FROM {source} {condition}"
        )
    }

    fn delete(&mut self, rest: &str) -> String {
        let condition = self.key_is("t", Input::Old);
        format!(
            "DELETE FROM {} t USING {} WHERE {condition} {rest}",
            self.target.relation.own_rows,
            self.source()
        )
    }

    fn update(&mut self, places: &[usize]) -> String {
        let Target { columns, relation, written, .. } = self.target;
        let places: Vec<_> = places.iter().copied().filter(|at| written.contains(at)).collect();
        if places.iter().any(|&at| columns[at].is_always_identity) {
            return self.reinsert(&places);
        }
        let condition = self.key_is("t", Input::Old);
        if places.is_empty() {
            return format!(
                "SELECT FROM {} t, {} WHERE {condition}",
                relation.own_rows,
                self.source()
            );
        }
        let set = |&at: &usize| {
            format!("{} = {}", sql::name(&columns[at].name), self.value(Input::New(at)))
        };
        let assignments = list(places.iter().map(set));
        format!(
            "UPDATE {} t SET {assignments} FROM {} WHERE {condition}",
            relation.own_rows,
            self.source()
        )
    }

    /// No UPDATE can set a column that is GENERATED ALWAYS AS IDENTITY.
    fn reinsert(&mut self, places: &[usize]) -> String {
        let Target { columns, relation, .. } = self.target;
        let stored =
            || relation.columns.iter().filter(|column| column.generation_expression.is_empty());
        let values = list(stored().map(|column| {
            match places.iter().find(|&&at| columns[at].name == column.name) {
                Some(&at) => self.value(Input::New(at)),
                None => format!("t.{}", sql::name(&column.name)),
            }
        }));
        let (delete, names) = (self.delete(&format!("RETURNING {values}")), names(stored()));
        format!(
            "WITH gone AS ({delete}) INSERT INTO {} {names} OVERRIDING SYSTEM VALUE SELECT * FROM gone",
            relation.name
        )
    }

    /// Rows are compared as text, since some types have no `=` and others take 1.0 for 1.00.
    fn delete_equal(&mut self) -> String {
        let Target { columns, relation, written, .. } = self.target;
        let (mut stored, mut sent) = (Vec::new(), Vec::new());
        // These let the user's index find the row, and are quicker to compare than its text.
        let (mut hints, mut hint_conditions) = (String::new(), String::new());
        for &at in written {
            let Attribute { name, base_type, is_not_null, .. } = &columns[at];
            let (name, value) = (sql::name(name), self.value(Input::Old(at)));
            if *is_not_null && matches!(base_type.as_str(), "integer" | "bigint" | "uuid") {
                hints += &format!(", {value} AS hint{at}");
                hint_conditions += &format!(" AND t.{name} = w.hint{at}");
            }
            stored.push(format!("t.{name}"));
            sent.push(format!("{value}::{base_type}"));
        }
        let (stored, sent, rows, source) =
            (stored.join(", "), sent.join(", "), &relation.own_rows, self.source());
        let (place, limit) = if self.takes_arrays {
            ("row_number() OVER (PARTITION BY w.id)", "")
        } else {
            ("1", "LIMIT 1")
        };
        format!(
            "WITH sent AS (SELECT ROW({sent})::text AS image {hints} FROM {source}),
            wanted AS MATERIALIZED (
                SELECT DISTINCT ON (image) *, count(*) OVER (PARTITION BY image) AS copies,
                    row_number() OVER () AS id
                FROM sent),
            found AS MATERIALIZED (
                SELECT t.tableoid AS part, t.ctid AS address, w.copies, {place} AS place
                FROM {rows} t JOIN wanted w ON ROW({stored})::text = w.image {hint_conditions} {limit})
            DELETE FROM {rows} t USING found f
            WHERE f.place <= f.copies AND t.tableoid = f.part AND t.ctid = f.address"
        )
    }

    fn key_is(&mut self, alias: &str, side: fn(usize) -> Input) -> String {
        let target = self.target;
        let equality = |at: usize| {
            let Attribute { name, bare_type, equality_schema, .. } = &target.columns[at];
            let (name, value) = (sql::name(name), self.value(side(at)));
            format!("{alias}.{name}::{bare_type} OPERATOR({equality_schema}.=) {value}")
        };
        target.table.key().map(equality).collect::<Vec<_>>().join(" AND ")
    }

    fn value(&mut self, input: Input) -> String {
        let (Input::Old(at) | Input::New(at)) = input;
        self.inputs.push(input);
        format!("u.v{}::{}", self.inputs.len(), self.target.columns[at].bare_type)
    }

    /// It must come after the last `value`.
    fn source(&self) -> String {
        let numbers = 1..=self.inputs.len();
        if !self.takes_arrays {
            return format!("(SELECT {}) u", list(numbers.map(|n| format!("${n} AS v{n}"))));
        }
        let arrays = list(numbers.clone().map(|n| format!("${n}")));
        format!("unnest({arrays}) u ({})", list(numbers.map(|n| format!("v{n}"))))
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

/// A list of columns in brackets, or nothing for a table that has none.
fn names<'a>(columns: impl Iterator<Item = &'a Attribute>) -> String {
    let names = list(columns.map(|column| sql::name(&column.name)));
    if names.is_empty() { names } else { format!("({names})") }
}
