//! Chooses, for a column's type, the encoding of its values and the schema that describes them.

use serde_json::{Value as Json, json};

use super::encoding::{Decimal, Encoding, Unit};
use super::schema::{self, named, plain};
use super::settings::{DecimalMode, Settings, TimeMode};
use crate::mysql::schema::GEOMETRY_TYPES;
use crate::mysql::values::labels;
use crate::source_text::type_names::is_named;
use crate::translate::parse_type;
use crate::v1::user_type::Definition;
use crate::v1::{ColumnType, TypeKind, UserType};

pub(super) struct Type {
    /// Of the values that come in.
    pub kind: TypeKind,
    pub encoding: Encoding,
    /// Kafka Connect's, for a value that is required.
    pub schema: Json,
}

type Choice = (Encoding, Json);

/// `None` if Debezium leaves the column out.
pub(super) fn postgres(sql: &str, types: &[UserType], settings: &Settings) -> Option<Type> {
    let unknown =
        || Type { kind: TypeKind::Other, encoding: Encoding::Unknown, schema: plain("bytes") };
    known_postgres(sql, types, settings).or_else(|| settings.includes_unknown.then(unknown))
}

fn known_postgres(sql: &str, types: &[UserType], settings: &Settings) -> Option<Type> {
    use TypeKind::*;
    if let Some(element) = sql.strip_suffix("[]") {
        let lacks_arrays = ["money", "name", "interval", "bit", "xml", "point"];
        let element = known_postgres(element, types, settings)
            .filter(|it| it.kind != Array && !lacks_arrays.contains(&parse_type(element).0))?;
        let schema = schema::array(element.schema, element.kind != Enum);
        let encoding = Encoding::Array(element.kind, Box::new(element.encoding));
        return Some(Type { kind: Array, encoding, schema });
    }
    // A type comes after those that it needs, so this ends whatever the schema says.
    if let Some(at) = types.iter().position(|it| is_named(it, sql)) {
        return user_type(&types[at], &types[..at], settings);
    }
    let (name, numbers) = parse_type(sql);
    let digits = numbers.first().map_or(6, |digits| (*digits).clamp(0, 6) as usize);
    let is_zoned = sql.ends_with(" with time zone");
    let same = |schema| (Encoding::Plain, schema);
    let (kind, (encoding, schema)) = match name {
        "boolean" => (Boolean, same(plain("boolean"))),
        "smallint" => (Integer, same(plain("int16"))),
        "integer" => (Integer, same(plain("int32"))),
        "bigint" => (Integer, same(plain("int64"))),
        "oid" => (Integer, (Encoding::Oid, plain("int64"))),
        "real" => (Float32, same(plain("float"))),
        "double" => (Float64, same(plain("double"))),
        "bytea" => (Binary, same(plain("bytes"))),
        "text" | "character" | "bpchar" | "name" | "\"char\"" => (Text, same(plain("string"))),
        "inet" | "cidr" | "macaddr" | "macaddr8" | "int4range" | "int8range" | "numrange"
        | "daterange" | "tsrange" | "tstzrange" => (Other, same(plain("string"))),
        "json" | "jsonb" => (Json, same(named("string", "data.Json"))),
        "uuid" => (Uuid, same(named("string", "data.Uuid"))),
        "xml" => (Other, same(named("string", "data.Xml"))),
        "tsvector" => (Other, same(named("string", "data.Tsvector"))),
        "numeric" => {
            (Decimal, decimal(numbers.first().copied(), numbers.get(1).copied(), settings))
        }
        "money" => (Other, money(settings)),
        "bit" => (Other, bits(numbers.first().copied().unwrap_or(i32::MAX.into()), false)),
        "date" => (Date, date(settings)),
        "time" if is_zoned => (Time, (Encoding::ZonedTime, named("string", "time.ZonedTime"))),
        "time" => (Time, time(digits, settings)),
        "timestamp" if is_zoned => (Instant, zoned_timestamp([digits; 2])),
        "timestamp" => (Timestamp, timestamp(digits, settings)),
        "interval" if settings.has_text_intervals => {
            (Other, (Encoding::Interval(Unit::Iso), named("string", "time.Interval")))
        }
        "interval" => {
            (Other, (Encoding::Interval(Unit::Microseconds), named("int64", "time.MicroDuration")))
        }
        "point" => (Other, (Encoding::Point, schema::point())),
        _ => return None,
    };
    Some(Type { kind, encoding, schema })
}

fn user_type(user_type: &UserType, earlier: &[UserType], settings: &Settings) -> Option<Type> {
    let (kind, (encoding, schema)) = match user_type.definition.as_ref()? {
        Definition::Domain(domain) => {
            return known_postgres(&domain.base.as_ref()?.sql, earlier, settings);
        }
        Definition::Enumeration(enumeration) => {
            let labels = Vec::from_iter(enumeration.labels.iter().map(|it| it.text.as_str()));
            (TypeKind::Enum, (Encoding::Plain, schema::labelled("data.Enum", &labels.join(","))))
        }
        Definition::Extension(_) => (TypeKind::Other, extension(&user_type.name.as_ref()?.name)?),
        Definition::Composite(_) | Definition::Range(_) => return None,
    };
    Some(Type { kind, encoding, schema })
}

fn extension(name: &str) -> Option<Choice> {
    Some(match name {
        "citext" | "isbn" => (Encoding::Plain, plain("string")),
        "ltree" => (Encoding::Plain, named("string", "data.Ltree")),
        "hstore" => (Encoding::Hstore, named("string", "data.Json")),
        "geometry" => (Encoding::Geometry, schema::shape("Geometry")),
        "geography" => (Encoding::Geometry, schema::shape("Geography")),
        "vector" => (Encoding::Vector, schema::vector("double", "data.DoubleVector")),
        "halfvec" => (Encoding::Vector, schema::vector("float", "data.FloatVector")),
        _ => return None,
    })
}

/// For MariaDB too.
pub(super) fn mysql(column: &ColumnType, settings: &Settings) -> Type {
    let (name, numbers) = parse_type(&column.sql);
    let size = numbers.first().copied();
    let digits = size.unwrap_or(0).clamp(0, 6) as usize;
    let same = |schema| (Encoding::Plain, schema);
    let labelled = |logical| {
        let labels = labels(&column.sql);
        let escaped = labels.iter().map(|it| String::from_utf8_lossy(it).replace(',', "\\,"));
        same(schema::labelled(logical, &Vec::from_iter(escaped).join(",")))
    };
    let (encoding, schema) = match (column.kind(), name) {
        (_, "bit") => bits(size.unwrap_or(1), true),
        (_, "year") => same(named("int32", "time.Year")),
        (TypeKind::Integer, _) => same(plain(match (name, column.sql.contains(" unsigned")) {
            ("tinyint", _) | ("smallint", false) => "int16",
            ("smallint" | "mediumint", _) | ("int", false) => "int32",
            _ => "int64",
        })),
        (TypeKind::Float32, _) if size.is_none() => same(plain("float")),
        (TypeKind::Float32 | TypeKind::Float64, _) => (Encoding::Float64, plain("double")),
        (TypeKind::Decimal, _) => decimal(size.or(Some(10)), numbers.get(1).copied(), settings),
        (TypeKind::Date, _) => date(settings),
        (TypeKind::Time, _) => time(6, settings),
        (TypeKind::Timestamp, _) => timestamp(digits, settings),
        (TypeKind::Instant, _) => zoned_timestamp([digits, 0]),
        (_, "json") => (Encoding::MysqlJson, named("string", "data.Json")),
        (_, "enum") => labelled("data.Enum"),
        (_, "set") => labelled("data.EnumSet"),
        (_, "point") => (Encoding::Point, schema::point()),
        (_, "vector") => (Encoding::Vector, schema::vector("float", "data.FloatVector")),
        _ if GEOMETRY_TYPES.contains(&name) => (Encoding::Geometry, schema::shape("Geometry")),
        (TypeKind::Binary, _) => same(plain("bytes")),
        _ => same(plain("string")),
    };
    Type { kind: column.kind(), encoding, schema }
}

pub(super) fn dynamodb(kind: TypeKind, settings: &Settings) -> Type {
    let (encoding, schema) = match kind {
        TypeKind::Decimal => decimal(None, None, settings),
        TypeKind::Binary => (Encoding::Plain, plain("bytes")),
        TypeKind::Json => (Encoding::Plain, named("string", "data.Json")),
        _ => (Encoding::Plain, plain("string")),
    };
    Type { kind, encoding, schema }
}

fn decimal(precision: Option<i64>, scale: Option<i64>, settings: &Settings) -> Choice {
    let (decimal, schema) = match (settings.decimals, precision) {
        (DecimalMode::Text, _) => {
            (Decimal::Text(scale.unwrap_or(0).clamp(0, 1000) as usize), plain("string"))
        }
        (DecimalMode::Double, _) => (Decimal::Double, plain("double")),
        (DecimalMode::Precise, None) => (Decimal::Variable, schema::variable_decimal()),
        (DecimalMode::Precise, Some(precision)) => {
            let scale = scale.unwrap_or(0);
            let mut schema = schema::of_connect("bytes", "Decimal");
            schema["parameters"] = json!({
                "scale": scale.to_string(), "connect.decimal.precision": precision.to_string(),
            });
            (Decimal::Scaled(scale), schema)
        }
    };
    (Encoding::Decimal(decimal), schema)
}

fn money(settings: &Settings) -> Choice {
    match settings.decimals {
        DecimalMode::Text => (Encoding::Money(Decimal::Text(2)), plain("string")),
        DecimalMode::Double => (Encoding::Money(Decimal::Double), plain("double")),
        DecimalMode::Precise => {
            let mut schema = schema::of_connect("bytes", "Decimal");
            schema["parameters"] = json!({ "scale": "2" });
            (Encoding::Money(Decimal::Scaled(2)), schema)
        }
    }
}

fn bits(length: i64, is_padded: bool) -> Choice {
    if length <= 1 {
        return (Encoding::Bit, plain("boolean"));
    }
    let mut schema = named("bytes", "data.Bits");
    schema["parameters"] = json!({ "length": length.to_string() });
    (Encoding::Bits(if is_padded { (length as usize).div_ceil(8) } else { 0 }), schema)
}

fn date(settings: &Settings) -> Choice {
    match settings.times {
        TimeMode::Adaptive => (Encoding::Date(Unit::Days), named("int32", "time.Date")),
        TimeMode::Connect => (Encoding::Date(Unit::Days), schema::of_connect("int32", "Date")),
        TimeMode::Iso => (Encoding::Date(Unit::Iso), named("string", "time.IsoDate")),
    }
}

fn time(digits: usize, settings: &Settings) -> Choice {
    let (unit, schema) = match settings.times {
        TimeMode::Adaptive if digits <= 3 => (Unit::Milliseconds, named("int32", "time.Time")),
        TimeMode::Adaptive => (Unit::Microseconds, named("int64", "time.MicroTime")),
        TimeMode::Connect => (Unit::Milliseconds, schema::of_connect("int32", "Time")),
        TimeMode::Iso => (Unit::Iso, named("string", "time.IsoTime")),
    };
    (Encoding::Time(unit), schema)
}

fn timestamp(digits: usize, settings: &Settings) -> Choice {
    let (unit, schema) = match settings.times {
        TimeMode::Adaptive if digits <= 3 => (Unit::Milliseconds, named("int64", "time.Timestamp")),
        TimeMode::Adaptive => (Unit::Microseconds, named("int64", "time.MicroTimestamp")),
        TimeMode::Connect => (Unit::Milliseconds, schema::of_connect("int64", "Timestamp")),
        TimeMode::Iso => (Unit::Iso, named("string", "time.IsoTimestamp")),
    };
    (Encoding::Timestamp(unit), schema)
}

fn zoned_timestamp(digits: [usize; 2]) -> Choice {
    (Encoding::ZonedTimestamp(digits), named("string", "time.ZonedTimestamp"))
}
