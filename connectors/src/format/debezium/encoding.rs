//! Writes a value as Debezium does, by the encoding that `types` chose for its column.

use std::borrow::Cow;
use std::io::Write;

use super::decimal;
use crate::format::json;
use crate::postgres::values::{parse, unhex};
use crate::source_text::literals::{Token, tokens};
use crate::source_text::temporal::{Clock, EARLIEST_US, Interval, LATEST_US, Moment};
use crate::v1::TypeKind;
use crate::v1::value::Kind;

/// What stands for a value that the source did not send.
const UNAVAILABLE: &str = "__debezium_unavailable_value";
/// The UUID that Debezium makes of that name.
const UNAVAILABLE_UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

#[derive(Debug, PartialEq)]
pub(super) enum Encoding {
    /// Booleans, numbers, text and bytes, each as itself.
    Plain,
    Float64,
    /// A number that is captured as text.
    Oid,
    /// MySQL's, which Debezium prints by itself from the binlog and gets from the server in a copy.
    MysqlJson,
    Hstore,
    /// The text of a type that Debezium does not know, as bytes.
    Unknown,
    Bit,
    /// From the lowest byte, with zeros up to this length.
    Bits(usize),
    Decimal(Decimal),
    Money(Decimal),
    Date(Unit),
    Time(Unit),
    Timestamp(Unit),
    ZonedTime,
    /// With at least these digits of a second, in a live change and in a copied row.
    ZonedTimestamp([usize; 2]),
    Interval(Unit),
    Point,
    Geometry,
    Vector,
    /// With the kind of its elements.
    Array(TypeKind, Box<Encoding>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Decimal {
    Scaled(i64),
    /// Each value has its own scale.
    Variable,
    /// With this scale, which a default may be written without.
    Text(usize),
    Double,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unit {
    Days,
    Milliseconds,
    Microseconds,
    Iso,
}

/// Why a value was not written.
#[derive(Debug, PartialEq)]
pub(super) enum Unwritten {
    /// The encoding has no way to say it, and Debezium takes it for NULL.
    Inexpressible,
    /// It is not a value of the column's type.
    Unfit,
}

use Unwritten::{Inexpressible, Unfit};

type Written = Result<(), Unwritten>;

impl Encoding {
    /// After an error `out` may have a part of the value.
    pub fn write(&self, value: &Kind, is_copied: bool, out: &mut Vec<u8>) -> Written {
        match (self, value) {
            (Self::Plain, Kind::Boolean(value)) => json::value(out, value),
            (Self::Plain | Self::Oid, Kind::Integer(value)) => json::value(out, value),
            (Self::Plain, Kind::LargeInteger(value)) => json::value(out, value),
            (Self::Plain, Kind::Float32(value)) => json::float(out, *value),
            (Self::Plain | Self::Float64, Kind::Float64(value)) => json::float(out, *value),
            (Self::Float64, Kind::Float32(value)) => json::float(out, f64::from(*value)),
            (Self::Plain, Kind::Binary(bytes)) => json::base64(out, bytes),
            (Self::Bit, Kind::Integer(bit)) => json::value(out, &(*bit != 0)),
            (Self::Bits(length), Kind::Integer(bits)) => {
                write_bits(&bits.to_le_bytes(), *length, out)
            }
            (Self::Bits(length), Kind::LargeInteger(bits)) => {
                write_bits(&bits.to_le_bytes(), *length, out)
            }
            (Self::Point | Self::Geometry, Kind::Binary(stored)) => {
                let (srid, wkb) = stored.split_first_chunk().ok_or(Unfit)?;
                let srid = Some(i32::from_le_bytes(*srid)).filter(|srid| *srid != 0);
                return self.write_shape(wkb, srid, out);
            }
            (Self::Vector, Kind::Binary(stored)) => {
                let numbers = stored.as_chunks().0.iter().map(|it| f32::from_le_bytes(*it));
                json::value(out, &Vec::from_iter(numbers));
            }
            (_, Kind::Text(text)) => return self.write_text(text, is_copied, out),
            _ => return Err(Unfit),
        }
        Ok(())
    }

    fn write_text(&self, text: &str, is_copied: bool, out: &mut Vec<u8>) -> Written {
        match self {
            Self::Plain => json::value(out, text),
            Self::MysqlJson => match if is_copied { None } else { json::compact(text) } {
                Some(compact) => json::value(out, &String::from_utf8_lossy(&compact)),
                None => json::value(out, text),
            },
            Self::Oid => json::value(out, &text.parse::<u32>().map_err(|_| Unfit)?),
            Self::Hstore => json::value(out, &hstore(text).ok_or(Unfit)?),
            Self::Unknown => json::base64(out, text.as_bytes()),
            Self::Bit => json::value(out, &(text == "1")),
            Self::Bits(length) => {
                let byte = |bits: &[u8]| bits.iter().fold(0, |byte, bit| byte << 1 | bit & 1);
                write_bits(&Vec::from_iter(text.as_bytes().rchunks(8).map(byte)), *length, out);
            }
            Self::Decimal(decimal) => return decimal.write(text, out),
            Self::Money(decimal) => return decimal.write(&text.replace(['$', ','], ""), out),
            Self::Date(_) | Self::Timestamp(_) | Self::ZonedTimestamp(_) => {
                return self.write_moment(text, is_copied, out);
            }
            Self::Time(unit) => match (unit, Clock::parse(text).ok_or(Unfit)?) {
                (Unit::Iso, clock) => _ = write!(out, "\"{clock}Z\""),
                (Unit::Milliseconds, clock) => json::value(out, &(clock.0 / 1000)),
                (_, clock) => json::value(out, &clock.0),
            },
            Self::ZonedTime => _ = write!(out, "\"{}Z\"", Clock::parse_zoned(text).ok_or(Unfit)?),
            Self::Interval(unit) => match (unit, Interval::parse(text)) {
                (Unit::Iso, Some(interval)) => _ = write!(out, "\"{interval}\""),
                (_, Some(interval)) => json::value(out, &interval.microseconds()),
                (Unit::Iso, None) if text.ends_with("infinity") => json::value(out, text),
                (_, None) if text == "infinity" => json::value(out, &i64::MAX),
                (_, None) if text == "-infinity" => json::value(out, &i64::MIN),
                (_, None) => return Err(Unfit),
            },
            Self::Point => {
                let [x, y] = numbers(text).and_then(|it| it.try_into().ok()).ok_or(Unfit)?;
                let wkb = [&[1, 1, 0, 0, 0][..], &f64::to_le_bytes(x), &y.to_le_bytes()].concat();
                return self.write_shape(&wkb, None, out);
            }
            Self::Geometry => {
                let extended = unhex(text.as_bytes()).ok_or(Unfit)?;
                return self.write_shape(&extended, postgis_srid(&extended), out);
            }
            Self::Vector => json::value(out, &numbers(text).ok_or(Unfit)?),
            // PostGIS has colons between the elements.
            Self::Array(kind, element) if **element == Self::Geometry => {
                return element.write_array(*kind, &text.replace(':', ","), out);
            }
            Self::Array(kind, element) => return element.write_array(*kind, text, out),
            Self::Float64 => return Err(Unfit),
        }
        Ok(())
    }

    fn write_moment(&self, text: &str, is_copied: bool, out: &mut Vec<u8>) -> Written {
        use Moment::{At, Infinity, Invalid, MinusInfinity};
        let microseconds = match (self, Moment::parse(text).ok_or(Unfit)?) {
            (_, Invalid) => return Err(Inexpressible),
            (Self::Date(Unit::Iso), At(date, _)) => return quote(out, format_args!("{date}Z")),
            (Self::Timestamp(Unit::Iso), At(date, clock)) => {
                return quote(out, format_args!("{date}T{clock}Z"));
            }
            (Self::ZonedTimestamp(digits), At(date, clock)) => {
                let digits = digits[usize::from(is_copied)];
                return quote(out, format_args!("{date}T{clock:.digits$}Z"));
            }
            (Self::Date(Unit::Iso) | Self::Timestamp(Unit::Iso) | Self::ZonedTimestamp(_), _) => {
                return quote(out, format_args!("{text}"));
            }
            (Self::Date(_), moment) => {
                let days = match moment {
                    At(date, _) => date.days(),
                    Infinity => i32::MAX.into(),
                    _ => i32::MIN.into(),
                };
                json::value(out, &days);
                return Ok(());
            }
            (_, At(date, clock)) => date.microseconds(clock),
            (_, Infinity) => LATEST_US.into(),
            (_, MinusInfinity) => EARLIEST_US.into(),
        };
        let unit = if *self == Self::Timestamp(Unit::Milliseconds) { 1000 } else { 1 };
        json::value(out, &microseconds.div_euclid(unit));
        Ok(())
    }

    fn write_shape(&self, wkb: &[u8], srid: Option<i32>, out: &mut Vec<u8>) -> Written {
        out.push(b'{');
        if *self == Self::Point {
            // Both engines write the low byte first.
            let ([x, y], []) = wkb.get(5..).ok_or(Unfit)?.as_chunks() else { return Err(Unfit) };
            for (key, bytes) in [(b"\"x\":", x), (b"\"y\":", y)] {
                out.extend_from_slice(key);
                json::float(out, f64::from_le_bytes(*bytes));
                out.push(b',');
            }
        }
        out.extend_from_slice(b"\"wkb\":");
        json::base64(out, wkb);
        json::field(out, "srid", &srid);
        out.push(b'}');
        Ok(())
    }

    /// `self` is the encoding of the elements.
    fn write_array(&self, kind: TypeKind, text: &str, out: &mut Vec<u8>) -> Written {
        let (mut depth, start) = (0usize, out.len());
        for (at, token) in tokens(text).enumerate() {
            let token = token.ok_or(Unfit)?;
            if (depth == 0) != (at == 0 && token == Token::Open) {
                return Err(Unfit);
            }
            if depth > 0 && token != Token::Close {
                json::separate(out);
            }
            match token {
                Token::Open => {
                    depth += 1;
                    out.push(b'[');
                }
                Token::Close => {
                    depth -= 1;
                    out.push(b']');
                }
                Token::Item(None) => out.extend_from_slice(b"null"),
                Token::Item(Some(item)) => {
                    let value = parse(kind, &item).and_then(|value| value.kind).ok_or(Unfit)?;
                    match self.write(&value, false, out) {
                        Err(Inexpressible) => out.extend_from_slice(b"null"),
                        other => other?,
                    }
                }
            }
        }
        if depth == 0 && out.len() > start { Ok(()) } else { Err(Unfit) }
    }

    /// The JSON for a large value that an update left alone, if this encoding can hold one.
    pub fn unavailable(&self, kind: TypeKind, is_text: bool) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        match (self, kind) {
            (Self::Hstore, _) => {
                json::value(&mut out, &format!(r#"{{"{UNAVAILABLE}":"{UNAVAILABLE}"}}"#))
            }
            (Self::Unknown, _) | (Self::Plain, TypeKind::Binary) => {
                json::base64(&mut out, UNAVAILABLE.as_bytes());
            }
            (Self::Array(TypeKind::Uuid, _), _) => json::value(&mut out, &[UNAVAILABLE_UUID]),
            (Self::Array(TypeKind::Integer, _), _) => json::value(&mut out, UNAVAILABLE.as_bytes()),
            (Self::Array(_, element), _) if **element == Self::Date(Unit::Days) => {
                json::value(&mut out, UNAVAILABLE.as_bytes());
            }
            (Self::Array(kind, element), _) => {
                let is_text = matches!(kind, TypeKind::Text | TypeKind::Json);
                out = [b"[", &element.unavailable(*kind, is_text)?[..], b"]"].concat();
            }
            _ if is_text => json::value(&mut out, UNAVAILABLE),
            _ => return None,
        }
        Some(out)
    }

    /// What Debezium puts in a NOT NULL column for which it has no value.
    pub fn zero(&self, kind: TypeKind) -> Kind {
        let text = match (self, kind) {
            (Self::Bit | Self::Bits(_), _) | (_, TypeKind::Integer) => return Kind::Integer(0),
            (_, TypeKind::Boolean) => return Kind::Boolean(false),
            (_, TypeKind::Float32 | TypeKind::Float64) => return Kind::Float64(0.0),
            (Self::Plain, TypeKind::Binary) => return Kind::Binary(Default::default()),
            (Self::Decimal(_) | Self::Money(_), _) => "0",
            (Self::Date(_) | Self::Timestamp(_) | Self::ZonedTimestamp(_), _) => "1970-01-01",
            (Self::Time(_) | Self::Interval(_), _) => "00:00:00",
            (Self::ZonedTime, _) => "00:00:00+00",
            (Self::Point, _) => "(0,0)",
            (Self::Geometry, _) => "010700000000000000",
            (Self::Array(..), _) => "{}",
            _ => "",
        };
        Kind::Text(text.to_owned())
    }
}

impl Decimal {
    fn write(self, text: &str, out: &mut Vec<u8>) -> Written {
        let special = match text {
            "NaN" => Some("NAN"),
            "Infinity" => Some("POSITIVE_INFINITY"),
            "-Infinity" => Some("NEGATIVE_INFINITY"),
            _ => None,
        };
        match self {
            Self::Text(scale @ 1..) if special.is_none() => {
                let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
                json::value(out, &format!("{whole}.{fraction:0<scale$}"));
            }
            Self::Text(_) => json::value(out, special.unwrap_or(text)),
            Self::Double => json::float(out, text.parse::<f64>().map_err(|_| Unfit)?),
            _ if special.is_some() => return Err(Inexpressible),
            Self::Scaled(scale) => json::base64(out, &decimal::unscaled(text, scale).ok_or(Unfit)?),
            Self::Variable => {
                let scale = decimal::own_scale(text);
                _ = write!(out, "{{\"scale\":{scale},\"value\":");
                json::base64(out, &decimal::unscaled(text, scale).ok_or(Unfit)?);
                out.push(b'}');
            }
        }
        Ok(())
    }
}

/// For text that needs no escapes.
fn quote(out: &mut Vec<u8>, text: std::fmt::Arguments) -> Written {
    _ = write!(out, "\"{text}\"");
    Ok(())
}

fn write_bits(bytes: &[u8], length: usize, out: &mut Vec<u8>) {
    let used = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    json::base64(out, &bytes[..used.max(length).min(bytes.len())]);
}

/// Of `(1,2)` or `[1,2]`.
fn numbers(text: &str) -> Option<Vec<f64>> {
    let list = text.trim_matches(['(', ')', '[', ']']);
    list.split_terminator(',').map(|number| number.parse().ok()).collect()
}

/// A flag in the shape's type says that one follows.
fn postgis_srid(extended: &[u8]) -> Option<i32> {
    let word = |at: usize| {
        let bytes = *extended.get(at..)?.first_chunk()?;
        Some(if extended[0] == 0 { i32::from_be_bytes(bytes) } else { i32::from_le_bytes(bytes) })
    };
    word(5).filter(|_| word(1).is_some_and(|shape| shape & 0x2000_0000 != 0))
}

/// The text of a JSON object.
fn hstore(text: &str) -> Option<String> {
    let (mut tokens, mut object) = (tokens(text), serde_json::Map::new());
    while let Some(key) = tokens.next() {
        let (Token::Item(key), Token::Item(value)) = (key?, tokens.next()??) else { return None };
        object.insert(key?.into_owned(), value.map(Cow::into_owned).into());
    }
    Some(serde_json::Value::Object(object).to_string())
}
