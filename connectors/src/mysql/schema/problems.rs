//! What keeps a selected table from being captured, and what the binlog does not tell of one.

use super::definition::{Column, Definition};
use super::{Catalog, Scope, Survey};
use crate::mysql::sql;
use crate::table::subject;
use crate::v1::{Problem, TableName};

impl Definition {
    pub fn obstacle(&self) -> Option<String> {
        Some(if !self.unreadable.is_empty() {
            format!("{}; mend that, or exclude the table", self.unreadable)
        } else if self.is_versioned {
            "it is system-versioned, so the binlog mixes its history with its rows; exclude it"
                .into()
        } else if !self.columns.is_empty() && self.sent_columns().next().is_none() {
            "it has no column to capture; exclude the table".into()
        } else {
            return None;
        })
    }

    fn problems(&self, name: &TableName, scope: &Scope) -> Vec<Problem> {
        let table = subject(name);
        if let Some(cause) = self.obstacle() {
            let message = format!("table {table} is not captured: {cause}");
            return vec![Problem { message, ..Problem::default() }];
        }
        let warning = |message| Problem { message, is_warning: true, ..Problem::default() };
        let outcome = match scope.copies_cascades {
            true => "the table is copied again after each change that may cascade",
            false => "sinks will differ once a change cascades",
        };
        let mut problems = Vec::new();
        for key in &self.foreign_keys {
            let key = if key.name.is_empty() { key.columns.join(", ") } else { key.name.clone() };
            problems.push(warning(format!(
                "foreign key {key} of {table} cascades or sets NULL, which the binlog does not show, \
                 so {outcome}"
            )));
        }
        if !matches!(self.engine.as_str(), "" | "innodb" | "rocksdb") {
            let message = format!(
                "table {table} has the engine {}, which has no transactions: its copy blocks writers \
                 for moments, and after a crash it may differ from the binlog",
                self.engine
            );
            let fix_sql = format!("ALTER TABLE {} ENGINE = InnoDB;", sql::qualified(name));
            problems.push(Problem { fix_sql, ..warning(message) });
        }
        // A number that an expression turns into text gets the table's character set.
        if sql::is_wide(sql::charset_of(&self.collation)) {
            for Column { name, .. } in self.sent_columns().filter(|it| it.is_generated()) {
                problems.push(warning(format!(
                    "a MySQL target may compute other values for {table}.{name}, since it does not \
                     get the table's default collation {}; `forebay verify` tells",
                    self.collation
                )));
            }
        }
        let may_hide_characters = |Column { data_type, .. }: &&Column| {
            data_type.charset() == "utf8mb4" && data_type.labels.iter().any(|it| it.contains('?'))
        };
        for Column { name, .. } in self.sent_columns().filter(may_hide_characters) {
            problems.push(warning(format!(
                "a label of {table}.{name} has a question mark, which is also how the server describes \
                 an emoji; if it is one, sinks will refuse the rows that have it"
            )));
        }
        problems
    }
}

fn problems<'a>(
    scope: &Scope,
    tables: impl Iterator<Item = (&'a TableName, &'a Definition)>,
) -> Vec<Problem> {
    let selected = tables.filter(|(name, it)| !it.is_sequence && scope.has_table(name));
    let mut problems: Vec<_> = selected.flat_map(|(name, it)| it.problems(name, scope)).collect();
    problems.sort_by(|a, b| a.message.cmp(&b.message));
    problems
}

impl Catalog {
    /// Those that are not warnings are tables that the stream lacks.
    pub fn problems(&self) -> Vec<Problem> {
        problems(&self.scope, self.entries.iter().map(|(name, entry)| (name, &*entry.definition)))
    }
}

impl Survey {
    pub fn problems(&self) -> Vec<Problem> {
        problems(&self.scope, self.found.tables.iter().map(|(name, it)| (name, &**it)))
    }
}
