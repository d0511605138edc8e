//! Quoting, so that names and values stay text in a statement. It counts on the settings of a
//! [`Connection`](super::Connection): UTF-8, and backslashes as escapes.

use std::fmt::Write;

use crate::v1::value::Kind;
use crate::v1::{Column, TableName, TypeKind, Value};
use crate::{Error, Result};

/// A name, always in backticks.
pub(crate) fn name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// `` `database`.`name` ``.
pub(crate) fn qualified(table: &TableName) -> String {
    format!("{}.{}", name(&table.namespace), name(&table.name))
}

/// A string constant.
pub(crate) fn literal(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 2);
    push_text(&mut out, text);
    out
}

/// A quote is doubled, so that the constant would end in the same place under any `sql_mode`.
pub(crate) fn push_text(out: &mut String, text: &str) {
    out.push('\'');
    let mut from = 0;
    for at in memchr::memchr3_iter(b'\'', b'\\', 0, text.as_bytes()) {
        out.push_str(&text[from..at]);
        out.push_str(match text.as_bytes()[at] {
            b'\'' => "''",
            b'\\' => "\\\\",
            _ => "\\0",
        });
        from = at + 1;
    }
    out.push_str(&text[from..]);
    out.push('\'');
}

pub(crate) fn push_bytes(out: &mut String, bytes: &[u8]) {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    out.reserve(2 * bytes.len() + 3);
    out.push_str("X'");
    for byte in bytes {
        out.push(DIGITS[usize::from(byte >> 4)].into());
        out.push(DIGITS[usize::from(byte & 15)].into());
    }
    out.push('\'');
}

/// A constant that is good both to store in the column and to compare with it.
pub(crate) fn constant(value: &Value, column: &Column) -> Result<String> {
    let mut out = String::new();
    push_value(&mut out, value, column).map(|()| out)
}

/// Appends the [`constant`].
pub(crate) fn push_value(out: &mut String, value: &Value, column: &Column) -> Result<()> {
    let of_type = column.r#type.as_ref();
    let unfit = |what: &str| Error::stop(format!("column {:?} cannot hold {what}", column.name));
    let mut push_float = |number: f64| {
        // With an exponent it is read as a DOUBLE, which every FLOAT is exactly.
        let _ = write!(out, "{number:e}");
        if number.is_finite() { Ok(()) } else { Err(unfit(&number.to_string())) }
    };
    match &value.kind {
        Some(Kind::Float32(number)) => return push_float(f64::from(*number)),
        Some(Kind::Float64(number)) => return push_float(*number),
        None => out.push_str("NULL"),
        Some(Kind::Unchanged(_)) => out.push_str("DEFAULT"),
        Some(Kind::Boolean(truth)) => out.push(if *truth { '1' } else { '0' }),
        Some(Kind::Integer(number)) => _ = write!(out, "{number}"),
        Some(Kind::LargeInteger(number)) => _ = write!(out, "{number}"),
        Some(Kind::Text(text)) => match of_type {
            // In quotes it would be compared as a DOUBLE.
            Some(of) if of.kind() == TypeKind::Decimal && is_decimal(text) => out.push_str(text),
            // MariaDB's JSON is text, and so has a collation.
            Some(of) if of.sql == "json" && of.collation.is_empty() => {
                return super::json_constant::push(out, text);
            }
            _ => push_text(out, text),
        },
        Some(Kind::Binary(bytes)) => {
            let charset = of_type.map_or("", |of| charset_of(&of.collation));
            if !charset.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
                return Err(unfit(&format!("text in {charset:?}")));
            }
            // Without it, MariaDB may take the bytes for a number. MySQL refuses to compare a column
            // of text with binary bytes that have no character in its set.
            let _ = write!(out, "_{} ", if charset.is_empty() { "binary" } else { charset });
            push_bytes(out, bytes);
        }
    }
    Ok(())
}

/// A collation's name begins with that of its character set.
pub(crate) fn charset_of(collation: &str) -> &str {
    collation.split_once('_').map_or(collation, |(charset, _)| charset)
}

/// Whether even an ASCII character takes several bytes in it.
pub(crate) fn is_wide(charset: &str) -> bool {
    matches!(charset, "ucs2" | "utf16" | "utf16le" | "utf32")
}

fn is_decimal(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    [whole, fraction]
        .iter()
        .all(|part| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::ColumnType;

    fn written(kind: Kind, of: TypeKind, collation: &str) -> Result<String> {
        let of = ColumnType { kind: of.into(), sql: String::new(), collation: collation.into() };
        let (mut out, column) = (String::new(), Column { r#type: Some(of), ..Column::default() });
        push_value(&mut out, &Value { kind: Some(kind) }, &column).map(|()| out)
    }

    #[test]
    fn quotes_and_backslashes_cannot_end_the_text() {
        assert_eq!(name("a`; b\\"), "`a``; b\\`");
        assert_eq!(literal("\\'; é\0"), r"'\\''; é\0'");
        let decimal = |text: &str| written(Kind::Text(text.into()), TypeKind::Decimal, "").unwrap();
        assert_eq!(decimal("-1.50"), "-1.50");
        assert_eq!(decimal("1); DO (1"), "'1); DO (1'");
        assert!(written(Kind::Binary("a".into()), TypeKind::Text, "x'; DO 1").is_err());
    }

    #[test]
    fn floats_and_bytes_are_exact() {
        let float = |number| written(Kind::Float32(number), TypeKind::Float32, "");
        assert_eq!(float(0.1).unwrap(), "1.0000000149011612e-1");
        assert!(float(f32::NAN).is_err());
        let bytes = Kind::Binary(b"\x87\x90"[..].into());
        assert_eq!(written(bytes, TypeKind::Text, "cp932_bin").unwrap(), "_cp932 X'8790'");
    }
}
