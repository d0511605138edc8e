//! A column of the user's may have another type than the source's. The server refuses a value that is
//! too large for it, but makes many others fit without a word. So only types that are known to keep
//! each value are allowed.

use crate::mysql::column::{collation, split_type, type_name, type_sql};
use crate::v1::Column;

const INTEGERS: [&str; 5] = ["tinyint", "smallint", "mediumint", "int", "bigint"];

/// Whether the target's column has the type that `source` declares.
pub(super) fn is_same_type(source: &Column, target: &Column) -> bool {
    collation(source) == collation(target) && is_shown_as(type_sql(source), type_sql(target))
}

/// The server describes each character of four bytes as a question mark.
pub(super) fn is_shown_as(declared: &str, shown: &str) -> bool {
    let described = |character: char| if character.len_utf8() == 4 { '?' } else { character };
    declared == shown || declared.chars().map(described).eq(shown.chars())
}

pub(super) fn keeps_values(source: &Column, target: &Column) -> bool {
    is_shown_as(type_sql(source), type_sql(target)) || keeps(type_sql(source), type_sql(target))
}

/// Whether two keys that differ in `source` do so in `target`.
pub(super) fn keeps_keys_apart(source: &Column, target: &Column) -> bool {
    let (from, to) = (collation(source), collation(target));
    let pads = |collation: &str| !collation.contains("_0900_") && !collation.contains("_nopad_");
    let has_labels = matches!(type_name(target), "enum" | "set");
    from == to
        || from.is_empty()
        || has_labels
        || (to.ends_with("_bin") && (pads(from) || !pads(to)))
}

/// Those of an ENUM or a SET, as they are spelled between their quotes.
pub(super) fn labels(sql: &str) -> Vec<&str> {
    let (mut labels, mut rest) = (Vec::new(), split_type(sql).1);
    while let Some((_, open)) = rest.split_once('\'') {
        let (bytes, mut end) = (open.as_bytes(), 0);
        while let Some(&byte) = bytes.get(end) {
            match byte {
                b'\'' if bytes.get(end + 1) != Some(&b'\'') => break,
                b'\'' | b'\\' => end += 2,
                _ => end += 1,
            }
        }
        labels.extend(open.get(..end));
        rest = open.get(end + 1..).unwrap_or_default();
    }
    labels
}

fn keeps(source: &str, target: &str) -> bool {
    let ((from, from_rest), (to, to_rest)) = (split_type(source), split_type(target));
    let size = |rest: &str, at| {
        let list = rest.strip_prefix('(').and_then(|it| it.split_once(')')).map_or("", |it| it.0);
        list.split(',').nth(at).and_then(|it| it.parse().ok()).unwrap_or(0_u32)
    };
    let is_integer = INTEGERS.contains(&from);
    let is_text = |name: &str| name == "varchar" || name.ends_with("text");
    let is_bytes = |name: &str| name == "varbinary" || name.ends_with("blob");
    match to {
        _ if INTEGERS.contains(&to) => is_integer || matches!(from, "bit" | "year"),
        "decimal" => is_integer || (from == to && size(to_rest, 1) >= size(from_rest, 1)),
        "float" | "double" if to_rest.starts_with('(') => false,
        "float" => from == to,
        "double" => matches!(from, "float" | "double") || (is_integer && from != "bigint"),
        "bit" => from == to,
        "datetime" | "timestamp" => {
            matches!(from, "date" | "datetime" | "timestamp")
                && size(to_rest, 0) >= size(from_rest, 0)
        }
        "time" => from == to && size(to_rest, 0) >= size(from_rest, 0),
        // It drops spaces at the end.
        "char" => from == to,
        _ if is_text(to) => {
            is_text(from)
                || matches!(from, "char" | "enum" | "set" | "json" | "uuid" | "inet4" | "inet6")
        }
        _ if is_bytes(to) => is_bytes(from) || from == "binary",
        // A label that it lacks could be taken for one in another case, or for a number.
        "enum" => from == to && labels(source).iter().all(|it| labels(target).contains(it)),
        "set" => from == to && labels(target).starts_with(&labels(source)),
        "geometry" => {
            ["point", "linestring", "polygon", "collection"].iter().any(|it| from.ends_with(it))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::ColumnType;

    #[test]
    fn only_a_type_that_changes_no_value_keeps_them() {
        for (source, target, expected) in [
            ("bigint unsigned", "int", true),
            ("decimal(9,3)", "decimal(5,3)", true),
            ("decimal(9,3)", "decimal(9,2)", false),
            ("decimal(9,0)", "double", false),
            ("bigint", "double", false),
            ("float", "double", true),
            ("double", "float", false),
            ("double", "double(9,2)", false),
            ("int", "year", false),
            ("datetime(3)", "timestamp(6)", true),
            ("datetime(3)", "datetime", false),
            ("datetime", "date", false),
            ("text", "varchar(3)", true),
            ("varchar(3)", "char(3)", false),
            ("varchar(3)", "int", false),
            ("longtext", "json", false),
            ("varbinary(4)", "binary(4)", false),
            ("enum('a','it''s')", "enum('it''s','b','a')", true),
            ("enum('a','B')", "enum('a','b')", false),
            ("set('a','b')", "set('b','a')", false),
        ] {
            assert_eq!(keeps(source, target), expected, "{source} to {target}");
        }
    }

    #[test]
    fn a_key_needs_its_own_collation_or_a_binary_one() {
        let column = |collation: &str| {
            let of = ColumnType { collation: collation.into(), ..ColumnType::default() };
            Column { r#type: Some(of), ..Column::default() }
        };
        for (source, target, expected) in [
            ("latin1_swedish_ci", "utf8mb4_bin", true),
            ("utf8mb4_bin", "utf8mb4_general_ci", false),
            ("utf8mb4_0900_ai_ci", "utf8mb4_bin", false),
            ("utf8mb4_0900_ai_ci", "utf8mb4_0900_bin", true),
        ] {
            assert_eq!(keeps_keys_apart(&column(source), &column(target)), expected, "{target}");
        }
    }

    #[test]
    fn a_label_may_hold_quotes_and_commas() {
        assert_eq!(labels(r"enum('','a'',''b','\\','é')"), ["", "a'',''b", r"\\", "é"]);
    }
}
