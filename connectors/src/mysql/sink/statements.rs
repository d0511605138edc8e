//! The statements for the rows of a [`Target`], each with what it must find and may warn of.

use std::fmt::Write;

use super::link::Link;
use super::pipeline::{self, Expect, Statement};
use super::target::{Computes, Place, Target, Values};
use crate::Result;
use crate::mysql::column::collation;
use crate::mysql::sql;
use crate::reduce::Item;
use crate::v1::value::Kind;
use crate::v1::{Row, TableName};

impl Target {
    /// It follows upserts of rows that may be missing: by a unique index that the user has added
    /// since, they could have written over other rows. None can be added before the commit.
    pub fn check_key_is_only_index(&self) -> Statement {
        let expects = Expect::IndexParts(self.table.key().len() as u64);
        let query = Statement::strict(self.unique_indexes_query.clone());
        Statement { expects, most_warnings: u32::MAX, ..query }
    }

    /// Takes in the rows of a staging table.
    pub async fn fill_from(&self, link: &mut Link, staging: &TableName) -> Result<()> {
        let (name, names, staging) = (&self.name, self.written_names(), sql::qualified(staging));
        let sql = format!("INSERT INTO {name} ({names}) SELECT {names} FROM {staging}");
        pipeline::run_alone(link, self.statement(sql, Expect::Anything, 0)).await
    }

    /// With `upserts`, a row that has the key of one of them is updated.
    pub fn insert(&self, rows: &[Values], upserts: bool, expects: Expect) -> Result<Statement> {
        let mut sql = format!("INSERT INTO {} ({}) VALUES ", self.name, self.written_names());
        for (number, &row) in rows.iter().enumerate() {
            sql.push_str(if number == 0 { "(" } else { ",(" });
            self.push_written(&mut sql, row)?;
            sql.push(')');
        }
        sql.push_str(if upserts { &self.upsert_clause } else { "" });
        Ok(self.statement(sql, expects, rows.iter().map(|it| self.error_values(it.row)).sum()))
    }

    pub fn insert_missing(&self, row: Values) -> Result<Statement> {
        let mut sql = format!("INSERT INTO {} ({}) SELECT ", self.name, self.written_names());
        self.push_written(&mut sql, row)?;
        _ = write!(sql, " FROM DUAL WHERE NOT EXISTS (SELECT 1 FROM {} WHERE ", self.name);
        self.push_key_is(&mut sql, row.row)?;
        let statement = self.statement(sql + ")", Expect::Anything, self.error_values(row.row));
        Ok(self.finding([row.row], statement))
    }

    pub fn update(&self, item: &Item, new: Values, expects: Expect) -> Result<Statement> {
        let (mut sql, mut separator) = (format!("UPDATE {} SET ", self.name), "");
        for &at in &self.written {
            let Place { name, actual, .. } = &self.columns[at];
            // A text may be the same key in another spelling.
            let is_same_key = item.moved_from.is_none()
                && collation(&actual.column).is_empty()
                && self.table.key().any(|key| key == at);
            let stays = is_same_key || matches!(new.row.values[at].kind, Some(Kind::Unchanged(_)));
            let is_last_chance = separator.is_empty() && self.written.last() == Some(&at);
            if !stays {
                _ = write!(sql, "{separator}{name} = ");
                self.push_stored(&mut sql, new, at)?;
            } else if actual.is_set_on_update || is_last_chance {
                _ = write!(sql, "{separator}{name} = {name}");
            } else {
                continue;
            }
            separator = ", ";
        }
        sql.push_str(" WHERE ");
        self.push_key_is(&mut sql, item.old())?;
        Ok(self.finding([item.old()], self.statement(sql, expects, self.error_values(new.row))))
    }

    /// Puts the item's stored JSON document in an array, so that it equals none that it did.
    pub fn wrap_document(&self, item: &Item, at: usize) -> Result<Statement> {
        let (table, column) = (&self.name, &self.columns[at].name);
        let mut sql = format!("UPDATE {table} SET {column} = JSON_ARRAY({column}) WHERE ");
        self.push_key_is(&mut sql, item.old())?;
        Ok(self.finding([item.old()], self.statement(sql, Expect::Anything, 0)))
    }

    pub fn delete(&self, items: &[Item], expects: Expect) -> Result<Statement> {
        self.with_keys(format!("DELETE FROM {} WHERE ", self.name), items, expects)
    }

    /// Locks the items' rows, and fails unless all are there.
    pub fn claim(&self, items: &[Item]) -> Result<Statement> {
        let any = self.written.last().map_or("", |&at| &self.columns[at].name);
        let start = format!("UPDATE {} SET {any} = {any} WHERE ", self.name);
        self.with_keys(start, items, Expect::Found(items.len() as u64))
    }

    fn with_keys(&self, mut sql: String, items: &[Item], expects: Expect) -> Result<Statement> {
        let single = self.table.key().next().filter(|_| self.table.key().len() == 1);
        if let Some(at) = single {
            _ = write!(sql, "{} IN ", self.columns[at].name);
        }
        for (number, item) in items.iter().enumerate() {
            sql.push_str(if number == 0 { "(" } else { single.map_or(") OR (", |_| ",") });
            match single {
                Some(at) => self.push_value(&mut sql, item.old().into(), at)?,
                None => self.push_key_is(&mut sql, item.old())?,
            }
        }
        Ok(self.finding(items.iter().map(Item::old), self.statement(sql + ")", expects, 0)))
    }

    /// Removes the row with the item's old key, if another has its new one.
    pub fn give_way(&self, item: &Item) -> Result<[Statement; 2]> {
        let (name, [mut is_old, mut is_new]) = (&self.name, <[String; 2]>::default());
        self.push_key_is(&mut is_old, item.old())?;
        self.push_key_is(&mut is_new, &item.row)?;
        let count = format!("SELECT COUNT(*) FROM {name} WHERE {is_new} AND NOT ({is_old})");
        let delete = format!("DELETE FROM {name} WHERE {is_old} AND @_forebay_taken > 0");
        let statements = [format!("SET @_forebay_taken = ({count})"), delete];
        let rows = [item.old(), &*item.row];
        Ok(statements.map(|sql| self.finding(rows, self.statement(sql, Expect::Anything, 0))))
    }

    /// Each of the `error_values` needs a lenient server, and costs a warning.
    pub fn statement(&self, sql: String, expects: Expect, error_values: u32) -> Statement {
        let is_lenient = error_values > 0 || self.computes == Computes::WithErrors;
        let is_sure = self.computes == Computes::WithErrors
            || (self.computes == Computes::WithWarnings && !is_lenient);
        Statement {
            sql,
            expects,
            is_lenient,
            most_warnings: if is_sure { u32::MAX } else { error_values },
        }
    }

    /// For a statement that looks for `rows` by their key. MySQL warns each time that it compares with
    /// a byte which has no character in its set, though a column may hold one.
    fn finding<'a>(
        &self,
        rows: impl IntoIterator<Item = &'a Row>,
        statement: Statement,
    ) -> Statement {
        match rows.into_iter().any(|row| self.table.key().any(|at| self.is_raw_text(row, at))) {
            true => Statement { most_warnings: u32::MAX, ..statement },
            false => statement,
        }
    }

    fn push_written(&self, sql: &mut String, row: Values) -> Result<()> {
        for (number, &at) in self.written.iter().enumerate() {
            sql.push_str(if number == 0 { "" } else { "," });
            self.push_stored(sql, row, at)?;
        }
        Ok(())
    }

    fn push_key_is(&self, sql: &mut String, row: &Row) -> Result<()> {
        for (number, at) in self.table.key().enumerate() {
            _ = write!(
                sql,
                "{}{} = ",
                if number == 0 { "" } else { " AND " },
                self.columns[at].name
            );
            self.push_value(sql, row.into(), at)?;
        }
        Ok(())
    }

    fn written_names(&self) -> String {
        Vec::from_iter(self.written.iter().map(|&at| &*self.columns[at].name)).join(",")
    }
}
