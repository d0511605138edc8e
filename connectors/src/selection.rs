//! Which tables and columns a pipeline takes.

use forebay_client::proto::Pattern;

use crate::v1::{self, TableName};

/// For splitting a text from its start at each `separator` that no backslash makes literal.
pub fn unescaped(separator: char) -> impl FnMut(char) -> bool {
    let mut is_escaped = false;
    move |character| {
        let is_literal = is_escaped;
        is_escaped = !is_literal && character == '\\';
        !is_literal && character == separator
    }
}

#[derive(Clone, Debug, Default)]
pub struct Selection {
    tables: Vec<Pattern>,
    excluded_tables: Vec<Pattern>,
    excluded_columns: Vec<Pattern>,
    written: v1::Source,
}

impl Selection {
    pub fn of_source(source: &v1::Source) -> Self {
        Self {
            tables: compile(&source.tables),
            excluded_tables: compile(&source.exclude_tables),
            excluded_columns: compile(&source.exclude_columns),
            written: v1::Source { endpoint: None, ..source.clone() },
        }
    }

    /// No pattern means every table.
    pub fn of_tables(patterns: &[String]) -> Self {
        Self::of_source(&v1::Source { tables: patterns.to_vec(), ..v1::Source::default() })
    }

    /// The patterns of the tables to take and of those to leave out, as they were written.
    pub fn table_patterns(&self) -> (&[String], &[String]) {
        (&self.written.tables, &self.written.exclude_tables)
    }

    /// For a check: a warning for each pattern, also of a copy request, that matches none of the
    /// selected tables or their columns, and so may be a slip.
    pub fn misses(&self, tables: &[(TableName, Vec<&str>)]) -> Vec<String> {
        let has = |pattern: &str| {
            let pattern = [Pattern::new(pattern)];
            tables.iter().any(|(TableName { namespace, name }, names)| {
                names.iter().any(|it| any_matches(&pattern, &[namespace, name, it]))
            })
        };
        let no_column = self.written.exclude_columns.iter().filter(|it| !has(it));
        let no_column =
            no_column.map(|it| format!("no column matches {it:?} yet, so none is left out"));
        let names = Vec::from_iter(tables.iter().map(|(name, _)| name.clone()));
        self.missed_tables(&names).into_iter().chain(no_column).collect()
    }

    /// Those of the [`misses`](Self::misses) that need no list of columns.
    pub fn missed_tables(&self, tables: &[TableName]) -> Vec<String> {
        let has = |pattern: &str| {
            let pattern = [Pattern::new(pattern)];
            tables.iter().any(|table| any_matches(&pattern, &[&table.namespace, &table.name]))
        };
        let requested = self.written.copy_requests.iter().flat_map(|request| &request.tables);
        let missed = self.written.tables.iter().chain(requested).filter(|it| !has(it));
        missed.map(|pattern| Self::no_table(pattern)).collect()
    }

    /// What [`misses`](Self::misses) says of a pattern of tables.
    pub(crate) fn no_table(pattern: &str) -> String {
        format!("no table matches {pattern:?} yet")
    }

    pub fn has_table(&self, table: &TableName) -> bool {
        let names = |patterns| any_matches(patterns, &[&table.namespace, &table.name]);
        (self.tables.is_empty() || names(&self.tables)) && !names(&self.excluded_tables)
    }

    pub fn has_column(&self, table: &TableName, column: &str) -> bool {
        !any_matches(&self.excluded_columns, &[&table.namespace, &table.name, column])
    }
}

fn compile(patterns: &[String]) -> Vec<Pattern> {
    patterns.iter().map(|pattern| Pattern::new(pattern)).collect()
}

/// Whether a pattern matches the last parts of a name: no more of them than it spells out, or `p*`
/// would take every table of `public`. Fewer are tried too, since a part may hold a dot.
pub(crate) fn any_matches(patterns: &[Pattern], parts: &[&str]) -> bool {
    patterns.iter().any(|pattern| {
        let most = parts.len().min(pattern.count('.') + 1);
        (1..=most).any(|count| pattern.matches(&parts[parts.len() - count..].join(".")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(namespace: &str, name: &str) -> TableName {
        TableName { namespace: namespace.into(), name: name.into() }
    }

    #[test]
    fn patterns_name_tables_with_or_without_their_namespace() {
        let selection = Selection::of_source(&v1::Source {
            tables: vec!["p*".into(), "sales.*".into()],
            exclude_tables: vec!["*_old".into()],
            exclude_columns: vec!["people.ssn".into(), "sales.*.note".into(), "secret".into()],
            ..v1::Source::default()
        });
        let has = |namespace, name| selection.has_table(&table(namespace, name));
        assert!(has("public", "people") && has("sales", "orders") && has("sales", "a.b"));
        assert!(!has("public", "orders") && !has("sales", "orders_old"));

        let has = |namespace, name, column| selection.has_column(&table(namespace, name), column);
        assert!(has("public", "people", "name") && has("public", "orders", "note"));
        assert!(!has("hr", "people", "ssn") && !has("sales", "orders", "note"));
        assert!(!has("public", "people", "secret"));

        let misses = selection.misses(&[(table("public", "people"), vec!["ssn", "secret"])]);
        let no_column = r#"no column matches "sales.*.note" yet, so none is left out"#;
        assert_eq!(misses, [r#"no table matches "sales.*" yet"#, no_column]);
    }
}
