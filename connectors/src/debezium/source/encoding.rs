//! Decodes a value whose encoding the schema wrapper has told.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::literals::{self, bytes, string};
use super::types::text;
use crate::debezium::event::{object, parse};
use crate::source_text::temporal::{Clock, DAY_US};
use crate::translate::Engine;
use crate::v1::value::Kind;

/// A few bytes of JSON can stand for a long run of zeros. These keep an event from filling the memory.
const MAX_PADDING_BITS: usize = 16 * 1024;
const FREE_ARRAY_BYTES: usize = 64 * 1024;
const MAX_ARRAY_GROWTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unit {
    Milliseconds,
    Microseconds,
    Nanoseconds,
    Iso,
}

#[derive(Debug, PartialEq)]
pub(super) enum Encoding {
    Boolean,
    BooleanNumber,
    Integer,
    /// An unsigned integer of 64 bits in a signed one.
    WrappedUnsigned,
    Year,
    Float32,
    Float64,
    String,
    Bytes,
    /// With its scale.
    Decimal(i64),
    ScaledDecimal,
    Days,
    IsoDate,
    /// Also a duration.
    Time(Unit),
    Timestamp(Unit),
    Instant(Engine),
    ZonedTime,
    IsoInterval,
    BitNumber,
    /// Of at least this length.
    BitString(usize),
    Point,
    Geometry,
    MysqlGeometry,
    Array(Box<Encoding>),
    /// Any JSON, as it is.
    Document,
}

#[derive(Deserialize)]
struct Shape<'a> {
    #[serde(borrow)]
    x: Option<&'a RawValue>,
    y: Option<&'a RawValue>,
    wkb: Option<&'a RawValue>,
    srid: Option<u32>,
}

impl Encoding {
    /// `None` if the value, which is not null, is not of this encoding or would have to be rounded.
    pub fn decode(&self, json: &RawValue) -> Option<Kind> {
        let integer = || json.get().parse::<i64>().ok();
        Some(match self {
            Self::Boolean => Kind::Boolean(parse(Some(json))?),
            Self::BooleanNumber => Kind::Integer(parse::<bool>(Some(json))?.into()),
            Self::Integer => Kind::Integer(integer()?),
            // MySQL has no year 1900: it is how the binlog's zero comes out.
            Self::Year => Kind::Integer(integer().map(|year| if year == 1900 { 0 } else { year })?),
            Self::Float32 => Kind::Float32(float(json)?),
            Self::Float64 => Kind::Float64(float(json)?),
            Self::Bytes => Kind::Binary(bytes(json)?.into()),
            Self::BitNumber => {
                let mut bits = [0; 8];
                let given = bytes(json)?;
                bits.get_mut(..given.len())?.copy_from_slice(&given);
                let number = u64::from_le_bytes(bits);
                i64::try_from(number).map_or(Kind::LargeInteger(number), Kind::Integer)
            }
            Self::Geometry => Kind::Binary(bytes(object::<Shape>(json.get())?.wkb?)?.into()),
            Self::MysqlGeometry => {
                let Shape { wkb, srid, .. } = object(json.get())?;
                Kind::Binary([&srid.unwrap_or(0).to_le_bytes()[..], &bytes(wkb?)?].concat().into())
            }
            _ => Kind::Text(self.text(json)?),
        })
    }

    fn text(&self, json: &RawValue) -> Option<String> {
        match self {
            Self::WrappedUnsigned => {
                Some(json.get().parse::<i64>().ok()?.cast_unsigned().to_string())
            }
            Self::Decimal(scale) => literals::decimal(json, *scale),
            Self::ScaledDecimal => literals::scaled_decimal(json),
            Self::Days => literals::date(json.get().parse().ok()?),
            Self::IsoDate => match string(json)? {
                text if text.ends_with("infinity") => Some(text),
                text => {
                    let days = literals::parse_moment(&text)?.div_euclid(DAY_US.into());
                    literals::date(days.try_into().ok()?)
                }
            },
            Self::Time(Unit::Iso) => Some(literals::parse_time(&string(json)?)?.0.to_string()),
            Self::Time(unit) => {
                let time = i64::try_from(unit.microseconds(json)?).ok();
                Some(Clock(time.filter(|time| *time > i64::MIN)?).to_string())
            }
            Self::Timestamp(unit) => literals::timestamp(unit.microseconds(json)?, ""),
            Self::Instant(engine) => match (engine, Unit::Iso.microseconds(json)?) {
                (Engine::Postgres, microseconds) => literals::timestamp(microseconds, "+00"),
                // MySQL's TIMESTAMP starts a second later, and keeps this one for its zero value.
                (_, 0) => Some("0000-00-00 00:00:00".to_owned()),
                (_, microseconds) => literals::timestamp(microseconds, ""),
            },
            Self::ZonedTime => {
                let (time, offset) = literals::parse_time(&string(json)?)?;
                let sign = if offset.0 < 0 { "" } else { "+" };
                Some(format!("{time}{sign}{}", offset.to_string().trim_end_matches(":00")))
            }
            Self::IsoInterval => literals::interval(&string(json)?),
            Self::BitString(length) => {
                let bytes = bytes(json).filter(|it| *length <= 8 * it.len() + MAX_PADDING_BITS)?;
                Some(literals::bit_string(&bytes, *length))
            }
            Self::Point => {
                let Shape { x, y, .. } = object(json.get())?;
                let [x, y] = [x?, y?].map(|it| Self::Float64.decode(it).map(text));
                Some(format!("({},{})", x?, y?))
            }
            Self::Array(encoding) => {
                let mut room = FREE_ARRAY_BYTES + MAX_ARRAY_GROWTH * json.get().len();
                let element = |json: Option<&RawValue>| match json.map(|it| encoding.decode(it)) {
                    None => Some(None),
                    Some(Some(Kind::Boolean(value))) => {
                        Some(Some(if value { "t" } else { "f" }.into()))
                    }
                    Some(decoded) => {
                        let text = text(decoded?);
                        room = room.checked_sub(text.len())?;
                        Some(Some(text))
                    }
                };
                let elements = parse::<Vec<_>>(Some(json))?.into_iter().map(element);
                Some(literals::array(elements.collect::<Option<Vec<_>>>()?.into_iter()))
            }
            Self::Document => Some(json.get().to_owned()),
            _ => string(json),
        }
    }

    /// Whether a default is what Debezium puts in the place of a function, such as `now()`.
    pub fn is_stand_in(&self, default: &RawValue) -> bool {
        match self {
            Self::Days | Self::Time(_) | Self::Timestamp(_) if default.get() == "0" => true,
            Self::IsoDate | Self::Timestamp(_) | Self::Instant(_) => {
                Unit::Iso.microseconds(default) == Some(0)
            }
            _ => default.get() == r#""00000000-0000-0000-0000-000000000000""#,
        }
    }
}

impl Unit {
    fn microseconds(self, json: &RawValue) -> Option<i128> {
        let number = || json.get().parse::<i64>().ok().map(i128::from);
        match self {
            Self::Milliseconds => Some(number()? * 1000),
            Self::Microseconds => number(),
            Self::Nanoseconds => number().filter(|it| it % 1000 == 0).map(|it| it / 1000),
            Self::Iso => literals::parse_moment(&string(json)?),
        }
    }
}

/// What is not finite comes as a string.
pub(super) fn float<F: std::str::FromStr + Into<f64> + Copy>(json: &RawValue) -> Option<F> {
    match json.get() {
        name @ (r#""NaN""# | r#""Infinity""# | r#""-Infinity""#) => {
            name.trim_matches('"').parse().ok()
        }
        number => number.parse().ok().filter(|number: &F| (*number).into().is_finite()),
    }
}
