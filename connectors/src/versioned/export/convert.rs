//! From a source's value to what a Parquet type stores. A value is converted exactly, or not at all.

use std::ops::Range;

use serde::de::IgnoredAny;

use super::types::Scalar;
use crate::source_text::temporal::{Clock, DAY_US, Moment};
use crate::v1::value::Kind;

/// The years 1 to 9999, from 1970. Many readers fail on others.
const DAYS: Range<i64> = -719_162..2_932_897;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stored<'a> {
    Boolean(bool),
    /// In the range of its type. A UUID is one too.
    Number(i128),
    Float(f32),
    Double(f64),
    Bytes(&'a [u8]),
}

/// `None` if the type cannot hold it.
pub(super) fn convert(scalar: Scalar, value: &Kind) -> Option<Stored<'_>> {
    let number = match (scalar, value) {
        (Scalar::Boolean, Kind::Boolean(value)) => return Some(Stored::Boolean(*value)),
        (Scalar::Float, Kind::Float32(value)) => return Some(Stored::Float(*value)),
        (Scalar::Double, Kind::Float64(value)) => return Some(Stored::Double(*value)),
        (Scalar::Double, Kind::Float32(value)) => return Some(Stored::Double((*value).into())),
        (Scalar::Binary, Kind::Binary(bytes)) => return Some(Stored::Bytes(bytes)),
        (Scalar::String, Kind::Text(text)) => return Some(Stored::Bytes(text.as_bytes())),
        (Scalar::Json, Kind::Text(text)) => {
            return is_strict_json(text).then_some(Stored::Bytes(text.as_bytes()));
        }
        (_, Kind::Integer(value)) => from_integer(scalar, (*value).into())?,
        (_, Kind::LargeInteger(value)) => from_integer(scalar, (*value).into())?,
        (_, Kind::Text(text)) => from_text(scalar, text)?,
        _ => return None,
    };
    Some(Stored::Number(number))
}

/// For one value that is not, DuckDB refuses the whole column. PostgreSQL's `json` takes half of a
/// surrogate pair, which serde passes over too.
fn is_strict_json(text: &str) -> bool {
    let mut rest = text;
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    while let Some(at) = rest.find('\\') {
        let escape = &rest[at..];
        let length = match unit(escape) {
            Some(0xD800..0xDC00) if matches!(unit(&escape[6..]), Some(0xDC00..0xE000)) => 12,
            Some(0xD800..0xE000) => return false,
            _ => 2,
        };
        rest = escape.get(length..).unwrap_or_default();
    }
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

fn from_integer(scalar: Scalar, value: i128) -> Option<i128> {
    match scalar {
        Scalar::Int16 => i16::try_from(value).ok().map(i128::from),
        Scalar::Int32 => i32::try_from(value).ok().map(i128::from),
        Scalar::Int64 => i64::try_from(value).ok().map(i128::from),
        Scalar::Decimal { precision, scale } => shift(value, scale.into(), precision),
        _ => None,
    }
}

fn from_text(scalar: Scalar, text: &str) -> Option<i128> {
    let is_in_day = |clock: &Clock| (0..DAY_US).contains(&clock.0);
    let moment = || match Moment::parse(text)? {
        Moment::At(date, clock) if is_in_day(&clock) => {
            Some((date.days(), clock.0)).filter(|(days, _)| DAYS.contains(days))
        }
        _ => None,
    };
    match scalar {
        Scalar::Decimal { precision, scale } => unscaled(text, precision, scale),
        Scalar::Date => moment().filter(|(_, clock)| *clock == 0).map(|(days, _)| days.into()),
        Scalar::Timestamp { .. } => moment().map(|(days, clock)| (days * DAY_US + clock).into()),
        Scalar::Time => Clock::parse(text).filter(is_in_day).map(|clock| clock.0.into()),
        Scalar::Uuid => uuid::Uuid::try_parse(text).ok().map(|it| it.as_u128().cast_signed()),
        _ => None,
    }
}

fn unscaled(text: &str, precision: u8, scale: u8) -> Option<i128> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let fraction = fraction.trim_end_matches('0');
    let places = u32::from(scale).checked_sub(u32::try_from(fraction.len()).ok()?)?;
    let number = whole.bytes().chain(fraction.bytes()).try_fold(0i128, |number, digit| {
        number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())
    })?;
    shift(sign * number, places, precision).filter(|_| !whole.is_empty())
}

fn shift(number: i128, places: u32, precision: u8) -> Option<i128> {
    let shifted = number.checked_mul(10i128.pow(places))?;
    (shifted.unsigned_abs() < 10u128.pow(precision.into())).then_some(shifted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_what_a_strict_reader_takes() {
        let deep = "[".repeat(999) + &"]".repeat(999);
        for text in [r#"["\ud83d\ude42", "\\ud800", "\u0000"]"#, " 1e999999 ", &deep] {
            assert!(is_strict_json(text), "{text}");
        }
        for text in [r#""\ud800""#, r#""\\\uDC00""#, r#""\ud800\ud800""#, r#""\é""#, "\\", "", "{"]
        {
            assert!(!is_strict_json(text), "{text}");
        }
    }

    #[test]
    fn a_value_is_converted_up_to_the_edge_of_its_type_and_no_further() {
        let decimal = |precision, scale| Scalar::Decimal { precision, scale };
        let (nines, timestamp) = ("9".repeat(38), Scalar::Timestamp { is_utc: true });
        for (scalar, text, expected) in [
            (decimal(4, 2), "-99.990", Some(-9999)),
            (decimal(4, 2), "0.5", Some(50)),
            (decimal(4, 2), "100", None),
            (decimal(4, 2), "0.001", None),
            (decimal(4, 2), "NaN", None),
            (decimal(4, 2), "", None),
            (decimal(38, 0), &nines, Some(10i128.pow(38) - 1)),
            (decimal(38, 38), &format!("0.{nines}"), Some(10i128.pow(38) - 1)),
            (decimal(38, 0), &format!("{nines}9"), None),
            (Scalar::Date, "0001-01-01", Some(-719_162)),
            (Scalar::Date, "0001-12-31 BC", None),
            (Scalar::Date, "9999-12-31", Some(2_932_896)),
            (Scalar::Date, "10000-01-01", None),
            (Scalar::Date, "0000-00-00", None),
            (timestamp, "1969-12-31 23:59:59.999999+00", Some(-1)),
            (timestamp, "1970-01-01 00:00:00.0000001", None),
            (timestamp, "-infinity", None),
            (Scalar::Time, "23:59:59.999999", Some(86_399_999_999)),
            (Scalar::Time, "24:00:00", None),
            (Scalar::Time, "-00:00:00.5", None),
            (Scalar::Uuid, "ffffffff-ffff-ffff-ffff-fffffffffffe", Some(-2)),
        ] {
            assert_eq!(from_text(scalar, text), expected, "{text}");
        }
        assert_eq!(from_integer(Scalar::Int16, 32_768), None);
        assert_eq!(from_integer(decimal(20, 0), u64::MAX.into()), Some(u64::MAX.into()));
    }
}
