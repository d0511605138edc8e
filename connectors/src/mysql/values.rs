//! Selects columns so that nothing is rounded or converted, and turns the results into values that
//! equal those from the binlog.

use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;

use super::column::{collation, type_name, type_sql};
use super::input::malformed;
use super::{Charset, Charsets, TextRow, sql};
use crate::Result;
use crate::v1::value::Kind;
use crate::v1::{Column, Row, TypeKind, Value};

/// Reads some columns of a table.
pub(crate) struct RowReader {
    select_list: String,
    readings: Vec<Reading>,
}

enum Reading {
    Integer,
    Float,
    Double,
    Decimal,
    /// MySQL's. MariaDB's is text.
    Json,
    Text(Arc<Charset>),
}

impl RowReader {
    pub fn new<'a>(
        columns: impl IntoIterator<Item = &'a Column>,
        charsets: &'a Charsets,
    ) -> impl Future<Output = Result<Self>> + Send + 'a {
        // An iterator that lived across the waits would keep callers' futures from being `Send`.
        Self::of(columns.into_iter().collect(), charsets)
    }

    async fn of(columns: Vec<&Column>, charsets: &Charsets) -> Result<Self> {
        let (mut expressions, mut readings) = (Vec::new(), Vec::new());
        for column in columns {
            expressions.push(expression(column));
            readings.push(match kind(column) {
                TypeKind::Integer | TypeKind::Boolean => Reading::Integer,
                TypeKind::Float32 => Reading::Float,
                TypeKind::Float64 => Reading::Double,
                TypeKind::Decimal => Reading::Decimal,
                TypeKind::Json if collation(column).is_empty() => Reading::Json,
                _ => Reading::Text(charset(column, charsets).await?),
            });
        }
        Ok(Self { select_list: expressions.join(", "), readings })
    }

    pub fn select_list(&self) -> &str {
        &self.select_list
    }

    /// From a row that begins with the select list.
    pub fn row(&self, row: &TextRow) -> Result<Row> {
        if row.len() < self.readings.len() {
            return Err(malformed("a row has too few fields"));
        }
        let mut values = Vec::with_capacity(self.readings.len());
        for (at, reading) in self.readings.iter().enumerate() {
            values.push(row.get(at).map_or(Ok(Value::default()), |field| reading.value(field))?);
        }
        Ok(Row { values })
    }
}

/// What to select for a column. Only the column itself is good for ORDER BY.
pub(crate) fn expression(column: &Column) -> String {
    let name = sql::name(&column.name);
    match type_name(column) {
        // The column itself is printed with too few digits.
        "float" | "double" => format!("{name} * 1e0"),
        "bit" => format!("{name} + 0"),
        "year" if type_sql(column) == "year(2)" => format!("YEAR({name})"),
        _ => name,
    }
}

impl Reading {
    fn value(&self, field: &[u8]) -> Result<Value> {
        let kind = match self {
            Self::Integer if field.starts_with(b"-") => Kind::Integer(number(field)?),
            Self::Integer => unsigned(number(field)?),
            Self::Float => Kind::Float32(number::<f64>(field)? as f32),
            Self::Double => Kind::Float64(number(field)?),
            Self::Decimal => {
                // ZEROFILL is a way of showing the number, and the binlog knows nothing of it.
                let is_filling = |pair: &&[u8]| pair[0] == b'0' && pair[1].is_ascii_digit();
                let filling = field.windows(2).take_while(is_filling).count();
                Kind::Text(number(&field[filling..])?)
            }
            // Only a long binary value is printed with bare newlines, which JSON does not allow.
            Self::Json => match Charset::Utf8.kind(field) {
                Kind::Text(text) if text.contains('\n') => Kind::Text(text.replace('\n', "\\n")),
                other => other,
            },
            Self::Text(charset) => return Ok(charset.value(field)),
        };
        Ok(Value { kind: Some(kind) })
    }
}

fn number<T: FromStr>(field: &[u8]) -> Result<T> {
    let parsed = str::from_utf8(field).ok().and_then(|text| text.parse().ok());
    parsed.ok_or_else(|| malformed("a number is not valid"))
}

pub(super) fn unsigned(number: u64) -> Kind {
    i64::try_from(number).map_or(Kind::LargeInteger(number), Kind::Integer)
}

/// What the bytes of a column's values are in.
pub(super) async fn charset(column: &Column, charsets: &Charsets) -> Result<Arc<Charset>> {
    match collation(column) {
        _ if kind(column) == TypeKind::Binary => Ok(Arc::new(Charset::Binary)),
        // Dates and the like, and labels that are bytes.
        "" | "binary" => Ok(Arc::new(Charset::Utf8)),
        collation => charsets.by_collation(collation).await,
    }
}

fn kind(column: &Column) -> TypeKind {
    column.r#type.as_ref().map_or(TypeKind::Unspecified, |of| of.kind())
}

/// Of a type such as `enum('a','it''s')`.
pub(crate) fn labels(sql: &str) -> Vec<Bytes> {
    let (mut labels, mut characters) = (Vec::new(), sql.chars().peekable());
    while characters.any(|character| character == '\'') {
        let mut label = String::new();
        while let Some(character) = characters.next() {
            label.push(match character {
                '\'' if characters.next_if_eq(&'\'').is_none() => break,
                '\\' => match characters.next() {
                    Some('0') => '\0',
                    Some('n') => '\n',
                    Some('r') => '\r',
                    Some('Z') => '\x1a',
                    other => other.unwrap_or('\\'),
                },
                _ => character,
            });
        }
        labels.push(label.into());
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_read_from_a_type() {
        assert_eq!(labels(r"set('a,b','it''s','','\\\n')"), ["a,b", "it's", "", "\\\n"]);
    }

    #[test]
    fn filling_zeros_are_not_part_of_a_number() {
        let read = |reading: Reading, field: &str| reading.value(field.as_bytes()).unwrap().kind;
        for (field, number) in
            [("000.50", "0.50"), ("0000", "0"), ("0100", "100"), ("-0.5", "-0.5")]
        {
            assert_eq!(read(Reading::Decimal, field), Some(Kind::Text(number.into())));
        }
        assert_eq!(read(Reading::Integer, "0007"), Some(Kind::Integer(7)));
        let largest = Kind::LargeInteger(u64::MAX);
        assert_eq!(read(Reading::Integer, "18446744073709551615"), Some(largest));
    }
}
