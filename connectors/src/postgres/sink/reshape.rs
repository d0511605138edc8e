//! Creates tables, and changes their columns and keys. It compares the source's schemas with each
//! other, by the columns' ids, so whatever the user has added or chosen in the target stays.

use super::catalog::{Attribute, Relation, ensure_namespace};
use super::fragments::{computation, expression, type_clause};
use super::link::Link;
use super::text::Parameter;
use crate::postgres::sql;
use crate::sql_sink::renames::{self, ASIDE};
use crate::sql_sink::{Basis, Shape, with_id};
use crate::v1::TypeKind::{Boolean, Decimal, Float64, Integer, Json, Text};
use crate::v1::{Column, TableName};
use crate::{Result, Table};

fn primary_key(shape: &Shape) -> Option<String> {
    let names: Vec<_> = shape.key_names().into_iter().map(sql::name).collect();
    (!names.is_empty()).then(|| format!("PRIMARY KEY ({})", names.join(", ")))
}

pub(super) async fn create(link: &mut Link, name: &TableName, shape: &Shape) -> Result<()> {
    ensure_namespace(link, &name.namespace).await?;
    let mut clauses = Vec::new();
    for column in &shape.columns {
        let (name, r#type) = (sql::name(&column.name), type_clause(link, &column.r#type).await?);
        let not_null = if column.not_null { "NOT NULL" } else { "" };
        clauses.push(format!("{name} {type} {not_null} {}", computation(column)?));
    }
    clauses.extend(primary_key(shape));
    link.run(&format!("CREATE TABLE {} ({})", sql::qualified(name), clauses.join(", "))).await
}

pub(super) struct Reshape<'a> {
    pub link: &'a mut Link,
    pub name: &'a TableName,
    pub basis: Basis<'a>,
    /// It may have rows that the source has not, which need not meet a new NOT NULL.
    pub is_tolerant: bool,
}

impl Reshape<'_> {
    /// Makes the table take the rows of `table`, and returns the shape that it then has.
    pub async fn run(mut self, mut old: Shape, table: &Table) -> Result<Shape> {
        self.link.settle_constraints().await?;
        let mut new = Shape::of(table);
        let mut relation = Relation::get(self.link, self.name).await?;
        if matches!(self.basis, Basis::Unannounced) {
            new.key_ids.clone_from(&old.key_ids);
        }
        let is_rekeyed = old.key_ids != new.key_ids;
        if let Some((constraint, names)) = relation.primary_key.as_ref().filter(|_| is_rekeyed) {
            let key = old.key_names();
            if names.len() == key.len() && names.iter().all(|name| key.contains(&name.as_str())) {
                self.alter(format!("DROP CONSTRAINT {}", sql::name(constraint))).await?;
            }
        }
        self.drop_columns(&mut old, table, &relation).await?;
        self.rename_columns(&mut old, table, &relation).await?;

        relation = Relation::get(self.link, self.name).await?;
        for column in &mut new.columns {
            *column = match (with_id(&old.columns, column.id), relation.column(&column.name)) {
                (Some(applied), Some(actual)) => {
                    self.change(applied, column, actual, &relation).await?
                }
                (None, Some(_)) => self.adopt(column, &relation).await?,
                (Some(applied), None) if !matches!(self.basis, Basis::Empty) => applied.clone(),
                (_, None) => self.add(column).await?,
            };
        }
        for mut left in
            old.columns.into_iter().filter(|it| with_id(table.columns(), it.id).is_none())
        {
            if left.not_null
                && !new.key_ids.contains(&left.id)
                && relation.column(&left.name).is_some()
            {
                self.alter_column(&left, "DROP NOT NULL").await?;
                left.not_null = false;
            }
            new.columns.push(left);
        }
        if let Some(key) =
            primary_key(&new).filter(|_| is_rekeyed && relation.primary_key.is_none())
        {
            self.alter(format!("ADD {key}")).await?;
        }
        Ok(new)
    }

    async fn drop_columns(
        &mut self,
        old: &mut Shape,
        table: &Table,
        relation: &Relation,
    ) -> Result<()> {
        let is_dropped = |column: &mut Column| {
            with_id(table.columns(), column.id).is_none() && self.basis.drops(column)
        };
        let mut dropped: Vec<_> = old.columns.extract_if(.., is_dropped).collect();
        // A generated column goes before those that it needs.
        dropped.sort_by_key(|column| column.generation_expression.is_empty());
        for column in dropped.iter().filter(|column| relation.column(&column.name).is_some()) {
            self.alter(format!("DROP COLUMN {}", sql::name(&column.name))).await?;
        }
        Ok(())
    }

    async fn rename_columns(
        &mut self,
        old: &mut Shape,
        table: &Table,
        relation: &Relation,
    ) -> Result<()> {
        let present = old.columns.iter().filter(|column| relation.column(&column.name).is_some());
        let mut held = present.map(|column| (column.id, column.name.clone())).collect();
        let wanted = table.columns().iter().map(|column| (column.id, &column.name));
        for (from, to) in renames::plan(&mut held, wanted) {
            self.alter(format!("RENAME COLUMN {} TO {}", sql::name(&from), sql::name(&to))).await?;
        }
        for column in &mut old.columns {
            if let Some(name) = held.remove(&column.id) {
                column.name = name;
            }
        }
        Ok(())
    }

    /// The rows that are there get the initial value as a default, which costs no rewrite.
    async fn add(&mut self, column: &Column) -> Result<Column> {
        let (name, r#type) =
            (sql::name(&column.name), type_clause(self.link, &column.r#type).await?);
        let initial = self.initial_value(column).await?;
        let clause = match &initial {
            _ if !column.generation_expression.is_empty() => computation(column)?,
            Some(value) => format!("DEFAULT {value}"),
            None => String::new(),
        };
        self.alter(format!("ADD COLUMN {name} {type} {clause}")).await?;
        if initial.is_some() || !column.default_expression.is_empty() {
            self.set_default(column).await?;
        }
        Ok(Column { not_null: self.set_not_null(column, false).await?, ..column.clone() })
    }

    /// The user has added the column ahead of the source.
    async fn adopt(&mut self, column: &Column, relation: &Relation) -> Result<Column> {
        if let Some(value) = self.initial_value(column).await? {
            let (name, rows) = (sql::name(&column.name), &relation.own_rows);
            self.link
                .run(&format!("UPDATE {rows} SET {name} = {value} WHERE {name} IS NULL"))
                .await?;
        }
        Ok(column.clone())
    }

    async fn change(
        &mut self,
        applied: &Column,
        wanted: &Column,
        actual: &Attribute,
        relation: &Relation,
    ) -> Result<Column> {
        let mut now = wanted.clone();
        let previous = self.basis.previous(applied);
        let is_added_again = previous.is_none() && matches!(self.basis, Basis::Announced(_));
        // After a seek back, the column is added for a second time, and starts as it did then.
        if is_added_again && actual.generation_expression.is_empty() {
            let value = self.initial_value(wanted).await?.unwrap_or_else(|| "NULL".to_owned());
            let (rows, name) = (&relation.own_rows, sql::name(&wanted.name));
            self.link.run(&format!("UPDATE {rows} SET {name} = {value}")).await?;
        }

        // The text of an expression also changes when a column in it is renamed.
        let generation = &wanted.generation_expression;
        if applied.generation_expression != *generation
            && actual.generation_expression != *generation
        {
            if generation.is_empty() {
                self.alter_column(wanted, "DROP EXPRESSION").await?;
            } else if previous.is_none() {
                now.generation_expression.clone_from(&applied.generation_expression);
            } else if self.link.version >= 17_0000 && !actual.generation_expression.is_empty() {
                self.alter_column(
                    wanted,
                    &format!("SET EXPRESSION AS {}", expression(generation)?),
                )
                .await?;
            } else {
                self.alter(format!("DROP COLUMN {}", sql::name(&wanted.name))).await?;
                return self.add(wanted).await;
            }
        }

        let mut has_default = applied.default_expression == wanted.default_expression;
        if needs_retype(applied, wanted, actual) {
            if previous.is_some_and(|previous| previous.r#type == applied.r#type) {
                self.retype(applied, wanted).await?;
                has_default = wanted.default_expression.is_empty();
            } else {
                now.r#type.clone_from(&applied.r#type);
            }
        }
        if !has_default {
            self.set_default(wanted).await?;
        }
        now.not_null = self.set_not_null(wanted, applied.not_null).await?;
        Ok(now)
    }

    /// With rows, the source has converted no value, or else it would copy the table again.
    async fn retype(&mut self, applied: &Column, wanted: &Column) -> Result<()> {
        if !applied.default_expression.is_empty() {
            self.alter_column(wanted, "DROP DEFAULT").await?;
        }
        let needs_no_cast =
            matches!(self.basis, Basis::Empty) && wanted.generation_expression.is_empty();
        let r#type = type_clause(self.link, &wanted.r#type).await?;
        let [from, to] = [applied, wanted].map(|it| it.r#type.clone().unwrap_or_default().kind());
        let using = match (from, to) {
            _ if needs_no_cast => "USING NULL".to_owned(),
            // A source that infers types calls a column text until it has seen a value.
            (Text, Boolean | Integer | Float64 | Decimal | Json) => {
                format!("USING {}::{type}", sql::name(&wanted.name))
            }
            _ => String::new(),
        };
        self.alter_column(wanted, &format!("TYPE {type} {using}")).await
    }

    async fn set_default(&mut self, column: &Column) -> Result<()> {
        match column.default_expression.as_str() {
            "" => self.alter_column(column, "DROP DEFAULT").await,
            text => self.alter_column(column, &format!("SET DEFAULT {}", expression(text)?)).await,
        }
    }

    /// Returns whether it is NOT NULL now.
    async fn set_not_null(&mut self, column: &Column, is_set: bool) -> Result<bool> {
        let may_have_nulls = self.basis.may_have_nulls(self.is_tolerant);
        match (is_set, column.not_null) {
            (false, true) if may_have_nulls => return Ok(false),
            (false, true) => self.alter_column(column, "SET NOT NULL").await?,
            (true, false) => self.alter_column(column, "DROP NOT NULL").await?,
            _ => {}
        }
        Ok(column.not_null)
    }

    /// An expression for it. DDL takes no parameters, so the value goes by way of a setting.
    async fn initial_value(&mut self, column: &Column) -> Result<Option<String>> {
        let value = column.initial_value.as_ref().filter(|value| value.kind.is_some());
        let Some(value) = value.filter(|_| column.generation_expression.is_empty()) else {
            return Ok(None);
        };
        self.link
            .ask("SELECT FROM set_config('forebay.value', $1, true)", &[&Parameter::one(value)])
            .await?;
        let r#type = type_clause(self.link, &column.r#type).await?;
        Ok(Some(format!("(current_setting('forebay.value')::{type})")))
    }

    async fn alter_column(&mut self, column: &Column, action: &str) -> Result<()> {
        self.alter(format!("ALTER COLUMN {} {action}", sql::name(&column.name))).await
    }

    async fn alter(&mut self, action: String) -> Result<()> {
        self.link.run(&format!("ALTER TABLE {} {action}", sql::qualified(self.name))).await
    }
}

/// A type's name changes when it is renamed, and stays when another type takes it over.
fn needs_retype(applied: &Column, wanted: &Column, actual: &Attribute) -> bool {
    let [old, new] = [applied, wanted].map(|column| column.r#type.clone().unwrap_or_default());
    let declared = &actual.declared_type;
    if *declared == new.sql {
        return old.collation != new.collation;
    }
    let is_users_choice = *declared != old.sql && !declared.contains('.');
    declared.contains(ASIDE) || (old.sql != new.sql && !is_users_choice)
}
