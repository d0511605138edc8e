//! MySQL makes no update whose only change is to a JSON document that compares equal, as `[1]` and
//! `[1.0]` do. A source logs none either, but several changes of a row can come to one.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::pipeline::Pipeline;
use super::target::Target;
use crate::Result;
use crate::mysql::column::{collation, type_sql};
use crate::reduce::Item;
use crate::sql_sink::Group;
use crate::v1::Row;
use crate::v1::value::Kind;

/// Gives another value to each document that the update of `items` might leave as it is.
pub(super) async fn disturb(
    pipeline: &mut Pipeline<'_>,
    group: &Group<'_, Target>,
    items: &[Item<'_>],
) -> Result<()> {
    let target = group.target;
    for &at in &target.written {
        let column = &target.columns[at].actual.column;
        // MariaDB's JSON is text.
        if type_sql(column) != "json" || !collation(column).is_empty() {
            continue;
        }
        // The spelling of the old documents that are alike, if they have just one.
        let mut spellings = HashMap::new();
        for old in group.changes.iter().filter_map(|it| text(it.before.as_ref()?, at)) {
            spellings.entry(likeness(old)).or_insert(Some(old)).take_if(|it| *it != old);
        }
        for item in items {
            if let Some(new) = text(&item.row, at)
                && spellings.get(&likeness(new)).is_some_and(|old| *old != Some(new))
            {
                pipeline.add(target.wrap_document(item, at)?).await?;
            }
        }
    }
    Ok(())
}

fn text(row: &Row, at: usize) -> Option<&str> {
    match &row.values.get(at)?.kind {
        Some(Kind::Text(text)) => Some(text),
        _ => None,
    }
}

/// The same for documents that differ only in how their numbers are written.
fn likeness(document: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    for word in document.split([' ', ',', '[', ']', '}']) {
        match word.parse::<f64>() {
            // The sum makes the two zeros one.
            Ok(number) => (number + 0.0).to_bits().hash(&mut hasher),
            Err(_) => word.hash(&mut hasher),
        }
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_spelling_of_numbers_is_ignored() {
        let plain = likeness(r#"{"a": [1, 0], "b": 1000000000000000}"#);
        assert_eq!(likeness(r#"{"a": [1.00, -0.0], "b": 1e15}"#), plain);
        assert_ne!(likeness(r#"{"a": [2, 0], "b": 1e15}"#), plain);
        assert_ne!(likeness(r#"{"a": ["1", 0], "b": 1e15}"#), plain);
    }
}
