//! Words tables and columns. A schema's types and expressions are SQL by nature, so each is checked
//! to keep to its place in a statement.

use super::catalog::Attribute;
use crate::mysql::column::{is_generated, split_type, type_sql};
use crate::mysql::sql;
use crate::sql_sink::Shape;
use crate::translate::Engine;
use crate::v1::{Column, TableName};
use crate::{Error, Result};

pub(super) fn create_table(name: &TableName, shape: &Shape, engine: Engine) -> Result<String> {
    let mut clauses = Vec::new();
    for column in &shape.columns {
        let not_null = column.not_null || shape.key_ids.contains(&column.id);
        clauses.push(definition(&Column { not_null, ..column.clone() }, engine)?);
    }
    clauses.extend(primary_key(shape));
    Ok(format!("CREATE TABLE {} ({}) ENGINE=InnoDB", sql::qualified(name), clauses.join(", ")))
}

pub(super) fn primary_key(shape: &Shape) -> Option<String> {
    let parts = shape.key().map(|column| match column.key_prefix_length {
        0 => sql::name(&column.name),
        length => format!("{}({length})", sql::name(&column.name)),
    });
    let parts = Vec::from_iter(parts);
    (!parts.is_empty()).then(|| format!("PRIMARY KEY ({})", parts.join(", ")))
}

/// With its name in front.
pub(super) fn definition(column: &Column, engine: Engine) -> Result<String> {
    let Some(of) = &column.r#type else {
        return Err(Error::stop("the schema has a column with no type"));
    };
    let mut text = format!("{} {}", sql::name(&column.name), enclosed(&of.sql)?);
    if !of.collation.is_empty() {
        let [charset, collation] = [sql::charset_of(&of.collation), &of.collation].map(sql::name);
        text += &format!(" CHARACTER SET {charset} COLLATE {collation}");
    }
    if is_generated(column) {
        let kind = if column.is_virtual { "VIRTUAL" } else { "STORED" };
        text += &format!(" AS ({}) {kind}", enclosed(&column.generation_expression)?);
    }
    // MariaDB lets a generated column say neither.
    if !(is_generated(column) && engine == Engine::Mariadb) {
        text += if column.not_null { " NOT NULL" } else { " NULL" };
    }
    if !column.default_expression.is_empty() && !is_generated(column) {
        text += &format!(" DEFAULT {}", enclosed(&column.default_expression)?);
    }
    Ok(if column.invisible { text + " INVISIBLE" } else { text })
}

/// A CHANGE COLUMN loses whatever it does not say, so this has what the user has added too.
pub(super) fn redefinition(attribute: &Attribute, engine: Engine) -> Result<String> {
    let mut text = definition(&attribute.column, engine)?;
    if attribute.is_auto_increment {
        text += " AUTO_INCREMENT";
    }
    let (name, rest) = split_type(type_sql(&attribute.column));
    if attribute.is_set_on_update && matches!(name, "datetime" | "timestamp") {
        text += &format!(" ON UPDATE CURRENT_TIMESTAMP{rest}");
    }
    if !attribute.comment.is_empty() {
        text += &format!(" COMMENT {}", sql::literal(&attribute.comment));
    }
    Ok(text)
}

fn enclosed(text: &str) -> Result<&str> {
    if is_enclosed(text) {
        return Ok(text);
    }
    Err(Error::stop(format!("the schema holds {text:?}, which is not one type or expression")))
}

/// Whether it closes its own quotes and brackets and no others, and has no comment, and nothing that
/// would start another clause or statement.
fn is_enclosed(text: &str) -> bool {
    let (mut depth, mut quote, mut characters) = (0_usize, None, text.chars());
    while let Some(character) = characters.next() {
        let rest = characters.as_str();
        let ends_dashes = |it: char| it.is_whitespace() || it.is_control();
        match (quote, character) {
            (Some('\'' | '"'), '\\') => _ = characters.next(),
            (Some(open), _) => quote = Some(open).filter(|open| *open != character),
            (None, '\'' | '"' | '`') => quote = Some(character),
            (None, ';' | '#') => return false,
            (None, '/') if rest.starts_with('*') => return false,
            (None, '-') if rest == "-" => return false,
            (None, '-') if rest.strip_prefix('-').is_some_and(|it| it.starts_with(ends_dashes)) => {
                return false;
            }
            (None, ',' | ')') if depth == 0 => return false,
            (None, '(') => depth += 1,
            (None, ')') => depth -= 1,
            _ => {}
        }
    }
    depth == 0 && quote.is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fragment_cannot_leave_its_place() {
        for text in [r"'it''s; \' -- (#'", r"(`a)\` * --1)", "enum('a','b')", "_utf8mb4'/*'"] {
            assert!(is_enclosed(text), "{text}");
        }
        for text in
            ["1, DROP b", "1) , (2", "1; DO 1", "1 --", "1 -- a", "1 #", "/*! 1 */", r"'\'", "(1"]
        {
            assert!(!is_enclosed(text), "{text}");
        }
    }
}
