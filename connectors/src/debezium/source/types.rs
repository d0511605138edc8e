//! The types that events can tell, which of them holds the values of another, and their SQL.

use serde::{Deserialize, Serialize};

use crate::translate::{self, Engine};
use crate::v1::value::Kind;
use crate::v1::{ColumnType, TypeKind};

/// Its JSON is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Type {
    /// Bare payloads have had nothing but nulls.
    Unknown,
    Boolean,
    /// Of so many bytes.
    Integer(u8),
    Float32,
    Float64,
    /// With the digits before the point, and after it.
    Decimal(u16, u16),
    /// A decimal of any size.
    Numeric,
    Text,
    Binary,
    Json,
    Date,
    /// These three have the digits of a second's fraction.
    Time(u8),
    Timestamp(u8),
    Instant(u8),
    // MySQL's alone.
    Year,
    Bits(u8),
    Enum(Vec<String>),
    Set(Vec<String>),
    Geometry,
    // PostgreSQL's alone.
    Jsonb,
    Uuid,
    ZonedTime,
    Interval,
    BitString,
    Point,
    Xml,
    Array(Box<Type>),
}

/// MySQL's limits on the digits of a decimal: in all, and after the point.
pub(super) const MYSQL_DIGITS: (u16, u16) = (65, 30);
const POSTGRES_DIGITS: u16 = 1000;

impl Type {
    /// `None` if the engine has no such decimal.
    pub fn decimal(whole: u16, scale: u16, engine: Engine) -> Option<Self> {
        let precision = whole.checked_add(scale).filter(|precision| *precision > 0)?;
        let fits = match engine {
            Engine::Postgres => precision <= POSTGRES_DIGITS,
            _ => precision <= MYSQL_DIGITS.0 && scale <= MYSQL_DIGITS.1,
        };
        fits.then_some(Self::Decimal(whole, scale))
    }

    /// One that holds the values of both, and to which any target can convert a column of `self`.
    pub fn join(&self, new: &Self, engine: Engine) -> Self {
        if new.holds(self, engine) {
            return new.clone();
        }
        if self.holds(new, engine) {
            return self.clone();
        }
        let joined = self
            .digits(engine)
            .zip(new.digits(engine))
            .and_then(|(old, new)| Self::decimal(old.0.max(new.0), old.1.max(new.1), engine));
        joined.unwrap_or(Self::Text)
    }

    fn holds(&self, other: &Self, engine: Engine) -> bool {
        use Type::*;
        match (self, other) {
            (Text, _) | (_, Unknown) | (Float64, Float32) | (Timestamp(_), Date) => true,
            (Json, Jsonb) | (Jsonb, Json) => true,
            (Float64, Integer(bytes)) => *bytes <= 4,
            (Integer(wide), Integer(narrow))
            | (Bits(wide), Bits(narrow))
            | (Time(wide), Time(narrow))
            | (Timestamp(wide), Timestamp(narrow))
            | (Instant(wide), Instant(narrow)) => wide >= narrow,
            (Decimal(..) | Numeric, _) if self != other => {
                let both = self.digits(engine).zip(other.digits(engine));
                both.is_some_and(|(wide, narrow)| wide.0 >= narrow.0 && wide.1 >= narrow.1)
            }
            (Enum(all), Enum(some)) => some.iter().all(|label| all.contains(label)),
            // A set is printed in the order of its labels.
            (Set(all), Set(some)) => all.starts_with(some),
            (Array(wide), Array(narrow)) => wide.holds(narrow, engine),
            _ => self == other,
        }
    }

    /// Before the point and after it, for an exact number.
    pub fn digits(&self, engine: Engine) -> Option<(u16, u16)> {
        match *self {
            Self::Integer(bytes) => Some(([3, 5, 10, 19][bytes.ilog2() as usize % 4], 0)),
            Self::Decimal(whole, scale) => Some((whole, scale)),
            Self::Numeric if engine == Engine::Postgres => Some((u16::MAX, u16::MAX)),
            Self::Numeric => Some((MYSQL_DIGITS.0 - MYSQL_DIGITS.1, MYSQL_DIGITS.1)),
            _ => None,
        }
    }

    /// Whether a column might go from one to the other while it keeps its meaning.
    pub fn resembles(&self, other: &Self, engine: Engine) -> bool {
        let is_text = |it: &Self| *it == Self::Text;
        [self, other].contains(&&Self::Unknown)
            || is_text(&self.join(other, engine)) == (is_text(self) && is_text(other))
    }

    /// A value of a type that this one holds, as a column of this one has it.
    pub fn adopt(&self, value: Kind) -> Kind {
        match (self, value) {
            (_, value @ Kind::Unchanged(_)) => value,
            (Self::Float64, Kind::Float32(value)) => Kind::Float64(value.into()),
            (Self::Float64, Kind::Integer(value)) => Kind::Float64(value as f64),
            (Self::Text | Self::Decimal(..) | Self::Numeric, value) => Kind::Text(text(value)),
            (_, value) => value,
        }
    }

    /// `key_columns` is how many columns the key has, if this is one of them.
    pub fn column_type(&self, engine: Engine, key_columns: Option<usize>) -> ColumnType {
        let postgres = self.in_postgres();
        if engine == Engine::Postgres {
            return postgres;
        }
        let labelled = |kind: TypeKind, name: &str, labels: &[String]| ColumnType {
            kind: kind.into(),
            sql: format!("{name}('{}')", labels.join("','")),
            ..translate::mysql_type(&Self::Text.in_postgres(), None)
        };
        match self {
            Self::Integer(1) => translate::column_type(TypeKind::Integer, "tinyint"),
            Self::Year => translate::column_type(TypeKind::Integer, "year"),
            Self::Bits(count) => translate::column_type(TypeKind::Integer, format!("bit({count})")),
            Self::Instant(digits) => {
                translate::column_type(TypeKind::Instant, format!("timestamp({digits})"))
            }
            Self::Geometry => translate::column_type(TypeKind::Binary, "geometry"),
            Self::Enum(labels) => labelled(TypeKind::Enum, "enum", labels),
            Self::Set(labels) => labelled(TypeKind::Other, "set", labels),
            Self::Json => translate::mysql_type(&Self::Jsonb.in_postgres(), key_columns),
            _ => translate::mysql_type(&postgres, key_columns),
        }
    }

    /// Spelt as PostgreSQL prints it.
    fn in_postgres(&self) -> ColumnType {
        use TypeKind as K;
        let (kind, sql): (_, &str) = match self {
            Self::Boolean => (K::Boolean, "boolean"),
            Self::Integer(..=2) | Self::Year => (K::Integer, "smallint"),
            Self::Integer(..=4) => (K::Integer, "integer"),
            Self::Integer(_) | Self::Bits(_) => (K::Integer, "bigint"),
            Self::Float32 => (K::Float32, "real"),
            Self::Float64 => (K::Float64, "double precision"),
            Self::Decimal(whole, scale) => {
                (K::Decimal, &format!("numeric({},{scale})", whole + scale))
            }
            Self::Numeric => (K::Decimal, "numeric"),
            Self::Unknown | Self::Text | Self::Enum(_) | Self::Set(_) => (K::Text, "text"),
            Self::Binary | Self::Geometry => (K::Binary, "bytea"),
            Self::Json => (K::Json, "json"),
            Self::Jsonb => (K::Json, "jsonb"),
            Self::Date => (K::Date, "date"),
            Self::Time(digits) => (K::Time, &format!("time({digits}) without time zone")),
            Self::Timestamp(digits) => {
                (K::Timestamp, &format!("timestamp({digits}) without time zone"))
            }
            Self::Instant(digits) => (K::Instant, &format!("timestamp({digits}) with time zone")),
            Self::Uuid => (K::Uuid, "uuid"),
            Self::ZonedTime => (K::Time, "time with time zone"),
            Self::Interval => (K::Other, "interval"),
            Self::BitString => (K::Other, "bit varying"),
            Self::Point => (K::Other, "point"),
            Self::Xml => (K::Other, "xml"),
            Self::Array(element) => (K::Array, &format!("{}[]", element.in_postgres().sql)),
        };
        translate::column_type(kind, sql)
    }
}

/// As PostgreSQL reads it.
pub(super) fn text(value: Kind) -> String {
    let float = |text: String| match text.as_str() {
        "inf" => "Infinity".to_owned(),
        "-inf" => "-Infinity".to_owned(),
        _ => text.trim_end_matches(".0").to_owned(),
    };
    match value {
        Kind::Text(text) => text,
        Kind::Boolean(value) | Kind::Unchanged(value) => value.to_string(),
        Kind::Integer(value) => value.to_string(),
        Kind::LargeInteger(value) => value.to_string(),
        Kind::Float32(value) => float(format!("{value:?}")),
        Kind::Float64(value) => float(format!("{value:?}")),
        Kind::Binary(bytes) => format!("\\x{bytes:x}"),
    }
}

#[cfg(test)]
mod tests {
    use super::Type::*;
    use super::*;

    #[test]
    fn a_join_loses_nothing_of_either() {
        let labels = |list: &str| Vec::from_iter(list.split(',').map(str::to_owned));
        for (one, other, in_postgres, in_mysql) in [
            (Integer(4), Integer(8), Integer(8), Integer(8)),
            (Unknown, Boolean, Boolean, Boolean),
            (Integer(4), Float64, Float64, Float64),
            (Integer(8), Float64, Text, Text),
            (Integer(4), Decimal(3, 2), Decimal(10, 2), Decimal(10, 2)),
            (Decimal(60, 0), Decimal(2, 10), Decimal(60, 10), Text),
            (Decimal(40, 0), Numeric, Numeric, Text),
            (Date, Timestamp(3), Timestamp(3), Timestamp(3)),
            (Timestamp(6), Instant(6), Text, Text),
            (Set(labels("a,b")), Set(labels("b,a")), Text, Text),
        ] {
            for (engine, joined) in [(Engine::Postgres, in_postgres), (Engine::Mysql, in_mysql)] {
                assert_eq!(one.join(&other, engine), joined, "{one:?} and {other:?}");
                assert_eq!(other.join(&one, engine), joined, "{other:?} and {one:?}");
            }
        }
    }

    #[test]
    fn what_the_first_release_stored_is_read_whole() {
        crate::frozen::assert_reads_whole::<Vec<Type>>(
            r#"["Unknown", "Boolean", {"Integer": 4}, "Float32", "Float64", {"Decimal": [7, 2]},
            "Numeric", "Text", "Binary", "Json", "Date", {"Time": 3}, {"Timestamp": 6},
            {"Instant": 0}, "Year", {"Bits": 9}, {"Enum": ["a"]}, {"Set": ["b"]}, "Geometry",
            "Jsonb", "Uuid", "ZonedTime", "Interval", "BitString", "Point", "Xml",
            {"Array": "Text"}]"#,
        );
    }
}
