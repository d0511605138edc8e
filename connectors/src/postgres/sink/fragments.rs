//! A schema's types, collations and expressions are SQL by nature. These checks keep each to its
//! place in a statement.

use super::link::Link;
use crate::v1::{Column, ColumnType};
use crate::{Error, Result};

/// A type with its collation, once the target has read each as exactly that.
pub(super) async fn type_clause(
    link: &mut Link,
    column_type: &Option<ColumnType>,
) -> Result<String> {
    let (name, collation) = checked_type(link, column_type).await?;
    Ok(collation.map_or_else(|| name.to_owned(), |collation| format!("{name} COLLATE {collation}")))
}

pub(super) async fn checked_type<'a>(
    link: &mut Link,
    column_type: &'a Option<ColumnType>,
) -> Result<(&'a str, Option<&'a str>)> {
    let Some(ColumnType { sql, collation, .. }) = column_type else {
        return Err(Error::stop("the schema has a column with no type"));
    };
    let name = enclosed(sql)?;
    let collation = Some(enclosed(collation)?).filter(|collation| !collation.is_empty());
    if collation.is_some() || !name.bytes().all(|byte| byte.is_ascii_lowercase()) {
        link.ask(
            "SELECT $1::text::regtype::oid, $2::text::regcollation::oid",
            &[&name, &collation],
        )
        .await?;
    }
    Ok((name, collation))
}

/// In brackets.
pub(super) fn expression(text: &str) -> Result<String> {
    Ok(format!("({})", enclosed(text)?))
}

/// What follows a column's type to make it generated, or to give it its default.
pub(super) fn computation(column: &Column) -> Result<String> {
    Ok(match (column.generation_expression.as_str(), column.default_expression.as_str()) {
        ("", "") => String::new(),
        ("", default) => format!("DEFAULT {}", expression(default)?),
        (generation, _) => format!("GENERATED ALWAYS AS {} STORED", expression(generation)?),
    })
}

fn enclosed(text: &str) -> Result<&str> {
    if is_enclosed(text) {
        return Ok(text);
    }
    Err(Error::stop(format!("the schema holds {text:?}, which is not one type or expression")))
}

/// Whether it closes its own quotes and brackets and no others, and has none of the forms that could
/// hide one: comments, dollar quotes and escape strings. PostgreSQL writes none of those.
fn is_enclosed(text: &str) -> bool {
    let (mut depth, mut quote, mut last) = (0_usize, None, ' ');
    for character in text.chars() {
        match (quote, last, character) {
            (Some(open), _, _) => quote = Some(open).filter(|open| *open != character),
            (None, 'e' | 'E', '\'')
            | (None, '-', '-')
            | (None, '/', '*')
            | (None, _, ';' | '$') => return false,
            (None, _, '\'' | '"') => quote = Some(character),
            (None, _, '(') => depth += 1,
            (None, _, ')') if depth == 0 => return false,
            (None, _, ')') => depth -= 1,
            _ => {}
        }
        last = character;
    }
    depth == 0 && quote.is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fragment_cannot_leave_its_place() {
        for text in [r"'it''s; \ -- (:'::text", r#"("a)""b" * (- 1))"#, "numeric(9,-3)[]", "'e'''"]
        {
            assert!(is_enclosed(text), "{text}");
        }
        for text in
            ["1), b int DEFAULT (2", "1; SELECT", "1 --", "/* 1", "'a", r"E'\''", "$$'$$'", "(1"]
        {
            assert!(!is_enclosed(text), "{text}");
        }
    }
}
