//! Quoting, so that names and values stay text in a statement.

use crate::v1::TableName;

/// A name, always in double quotes.
pub(crate) fn name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// `"namespace"."name"`.
pub(crate) fn qualified(table: &TableName) -> String {
    format!("{}.{}", name(&table.namespace), name(&table.name))
}

/// A string constant, for statements that take no parameters. It means the same whatever
/// `standard_conforming_strings` is. Replication commands do not know the form that it has for text
/// with a backslash.
pub(crate) fn literal(text: &str) -> String {
    let quoted = text.replace('\'', "''");
    if text.contains('\\') {
        format!("E'{}'", quoted.replace('\\', "\\\\"))
    } else {
        format!("'{quoted}'")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_backslashes_cannot_end_the_text() {
        assert_eq!(name(r#"a"; b\"#), r#""a""; b\""#);
        assert_eq!(literal("it's"), "'it''s'");
        assert_eq!(literal(r"\'; b"), r"E'\\''; b'");
    }
}
