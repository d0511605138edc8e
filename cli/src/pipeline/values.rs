//! The values that flags and files have in common: rate limits, lists of patterns, and keys.

use anyhow::{Result, bail};
use forebay_client::proto::Pattern;
use forebay_connectors::unescaped;
use forebay_connectors::v1::{RateLimit, TableKey};

use crate::exit::Usage;

/// `None` for no limit, so that equal definitions are equal messages.
pub fn limit(rows_per_second: Option<u64>, bytes_per_second: Option<u64>) -> Option<RateLimit> {
    let limit = RateLimit {
        rows_per_second: rows_per_second.unwrap_or(0),
        bytes_per_second: bytes_per_second.unwrap_or(0),
    };
    (limit != RateLimit::default()).then_some(limit)
}

/// The patterns in each of a flag's lists. A comma that is part of a name has a backslash.
pub fn patterns(flag: &str, lists: &[String]) -> Result<Vec<String>> {
    let mut patterns = Vec::new();
    for list in lists {
        patterns.extend(list.split(unescaped(',')).map(|pattern| pattern.trim().to_owned()));
    }
    if patterns.iter().any(String::is_empty) {
        bail!(Usage::new(format!(
            "{flag} has an empty pattern; give names such as orders,sales.*"
        )));
    }
    Ok(patterns)
}

/// A backslash makes the next character of a column's name literal, as in a pattern.
pub fn table_key(text: &str) -> Result<TableKey, String> {
    const FORM: &str = "expected TABLE=COLUMN[,COLUMN], such as orders=id or 'sales.*=shop,id'";
    let (table, list) = text.split_once(unescaped('=')).ok_or(FORM)?;
    let literal = |name: &str| Pattern::new(name.trim()).pieces().join("*");
    let columns = list.split(unescaped(',')).filter(|_| !list.trim().is_empty()).map(literal);
    let key = TableKey { table: table.trim().to_owned(), columns: columns.collect() };
    let is_whole = !key.table.is_empty() && !key.columns.iter().any(String::is_empty);
    if is_whole { Ok(key) } else { Err(FORM.to_owned()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_split_at_commas_that_have_no_backslash() {
        let lists = [r"a, b.*,c\,d".to_owned(), r"e\\,f".to_owned()];
        assert_eq!(patterns("", &lists).unwrap(), ["a", "b.*", r"c\,d", r"e\\", "f"]);
        for empty in ["", "a,", " "] {
            assert!(patterns("", &[empty.to_owned()]).is_err(), "{empty}");
        }
    }

    #[test]
    fn a_key_is_a_pattern_and_its_columns() {
        let key = table_key(r"sales.*= shop ,a\,b").unwrap();
        assert_eq!((&*key.table, &*key.columns.join("|")), ("sales.*", "shop|a,b"));
        assert!(table_key("log=").unwrap().columns.is_empty());
        assert!(["id", "=id", "orders=a,"].iter().all(|text| table_key(text).is_err()));
    }
}
