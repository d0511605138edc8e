//! A column of the user's may have another type than the source's. Most types refuse a value that
//! they cannot hold, but some round it without a word.

use super::catalog::Attribute;
use crate::v1::ColumnType;

pub(super) fn may_round(source: &ColumnType, target: &Attribute) -> bool {
    source.sql != target.declared_type && rounds(&source.sql, &target.base_type)
}

fn rounds(source: &str, target: &str) -> bool {
    const FRACTION_DIGITS: i32 = 6;
    let ((source, from), (target, to)) = (split(source), split(target));
    let is_integer = matches!(source.as_str(), "smallint" | "integer" | "bigint");
    let scale = |modifiers: &[i32]| modifiers.get(1).copied().unwrap_or(0);
    let digits = |modifiers: &[i32]| modifiers.first().copied().unwrap_or(FRACTION_DIGITS);
    match target.as_str() {
        "numeric" if to.is_empty() => false,
        "numeric" if is_integer => scale(&to) < 0,
        "numeric" => source != target || from.is_empty() || scale(&to) < scale(&from),
        "double precision" => {
            !matches!(&*source, "double precision" | "real" | "smallint" | "integer")
        }
        "real" | "date" | "money" | "name" | "\"char\"" => source != target,
        "timestamp with time zone" | "timestamp without time zone" if source == "date" => false,
        // Times are written and read in UTC.
        _ if target.starts_with("timestamp") => {
            !source.starts_with("timestamp") || digits(&to) < digits(&from)
        }
        "interval" => !source.starts_with("interval") || digits(&to) < digits(&from),
        _ if target.starts_with("time ") || target.starts_with("interval ") => {
            source != target || digits(&to) < digits(&from)
        }
        _ => false,
    }
}

/// The name of a type or of its elements, and the numbers in its brackets.
fn split(sql: &str) -> (String, Vec<i32>) {
    let sql = sql.trim_end_matches("[]");
    let parts = sql.split_once('(').and_then(|(start, rest)| Some((start, rest.split_once(')')?)));
    let Some((start, (numbers, end))) = parts else { return (sql.to_owned(), Vec::new()) };
    (format!("{start}{end}"), numbers.split(',').filter_map(|number| number.parse().ok()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_type_that_loses_digits_rounds() {
        for (source, target, expected) in [
            ("numeric(9,3)", "numeric(5,3)", false),
            ("numeric(9,3)", "numeric(9,2)", true),
            ("numeric[]", "numeric(9,2)[]", true),
            ("double precision", "numeric", false),
            ("bigint", "numeric(20,0)", false),
            ("bigint", "double precision", true),
            ("double precision", "real", true),
            ("timestamp(3) with time zone", "timestamp without time zone", false),
            ("timestamp with time zone", "timestamp(0) with time zone", true),
            ("timestamp without time zone", "date", true),
            ("time with time zone", "time without time zone", true),
            ("interval", "interval day", true),
            ("text", "name", true),
            ("text", "character varying(3)", false),
            ("bigint", "integer", false),
        ] {
            assert_eq!(rounds(source, target), expected, "{source} to {target}");
        }
    }
}
