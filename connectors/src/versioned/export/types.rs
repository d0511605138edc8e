//! Chooses the Parquet type of a column, from its type in the source alone.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;
use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::Type as Field;
use serde::{Deserialize, Serialize};

use crate::source_text::type_names::is_named;
use crate::translate::parse_type;
use crate::v1::user_type::Definition;
use crate::v1::{ColumnType, TableSchema, TypeKind, UserType};

/// The most that readers take.
const MAX_PRECISION: i64 = 38;
/// It holds any unsigned 64 bits, which not all readers take as an integer.
const UNSIGNED_64: Scalar = Scalar::Decimal { precision: 20, scale: 0 };

/// Which of Parquet's types an export may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Types {
    /// UUIDs and times of day are strings, since Spark refuses a file that has either type.
    #[default]
    Portable,
    All,
}

impl FromStr for Types {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        match text {
            "portable" => Ok(Self::Portable),
            "all" => Ok(Self::All),
            _ => Err("use portable or all"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scalar {
    Boolean,
    Int16,
    Int32,
    Int64,
    Float,
    Double,
    Decimal { precision: u8, scale: u8 },
    Date,
    Time,
    Timestamp { is_utc: bool },
    Uuid,
    Json,
    String,
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Form {
    pub scalar: Scalar,
    pub is_list: bool,
}

impl Form {
    pub const STRING: Self = Self { scalar: Scalar::String, is_list: false };

    pub fn of(column: &ColumnType, table: &TableSchema, types: Types) -> Self {
        let (sql, earlier) = base(&column.sql, &table.types);
        let element = sql.strip_suffix("[]").filter(|_| column.kind() == TypeKind::Array);
        let element = element.and_then(|element| {
            let (sql, earlier) = base(element, earlier);
            Some((element_kind(sql, earlier)?, sql))
        });
        let (kind, sql) = element.unwrap_or((column.kind(), sql));
        let scalar = match scalar(kind, sql) {
            Scalar::Uuid | Scalar::Time if types == Types::Portable => Scalar::String,
            scalar => scalar,
        };
        Self { scalar, is_list: element.is_some() }
    }

    /// Every column may be NULL: one that the source keeps from it may have a value that does not fit.
    pub fn field(self, name: &str) -> Result<Field> {
        if !self.is_list {
            return self.scalar.field(name);
        }
        let group = |name, repetition, inner| {
            Field::group_type_builder(name)
                .with_repetition(repetition)
                .with_fields(vec![Arc::new(inner)])
        };
        let list = group("list", Repetition::REPEATED, self.scalar.field("element")?).build()?;
        group(name, Repetition::OPTIONAL, list).with_logical_type(Some(LogicalType::List)).build()
    }
}

/// The type beneath any domains, and the types that it may need.
fn base<'a>(mut sql: &'a str, mut types: &'a [UserType]) -> (&'a str, &'a [UserType]) {
    while let Some(at) = types.iter().position(|it| is_named(it, sql))
        && let Some(Definition::Domain(domain)) = &types[at].definition
        && let Some(base) = &domain.base
    {
        (sql, types) = (&base.sql, &types[..at]);
    }
    (sql, types)
}

/// `None` for a type whose arrays stay text. Some of those part their items by other than commas.
fn element_kind(sql: &str, types: &[UserType]) -> Option<TypeKind> {
    use TypeKind::*;
    if let Some(own) = types.iter().find(|it| is_named(it, sql)) {
        return matches!(own.definition, Some(Definition::Enumeration(_))).then_some(Enum);
    }
    let is_zoned = sql.ends_with(" with time zone");
    Some(match parse_type(sql).0 {
        _ if sql.ends_with("[]") => return None,
        "boolean" => Boolean,
        "smallint" | "integer" | "bigint" => Integer,
        "real" => Float32,
        "double" => Float64,
        "bytea" => Binary,
        "numeric" => Decimal,
        "text" | "character" | "bpchar" | "name" => Text,
        "date" => Date,
        "time" if !is_zoned => Time,
        "timestamp" if is_zoned => Instant,
        "timestamp" => Timestamp,
        "uuid" => Uuid,
        "json" | "jsonb" => Json,
        _ => return None,
    })
}

fn scalar(kind: TypeKind, sql: &str) -> Scalar {
    let (name, numbers) = parse_type(sql);
    match kind {
        TypeKind::Boolean => Scalar::Boolean,
        TypeKind::Integer => match (name, sql.contains(" unsigned")) {
            ("tinyint" | "year", _) | ("smallint", false) => Scalar::Int16,
            ("smallint" | "mediumint", _) | ("int" | "integer", false) => Scalar::Int32,
            ("bigint", true) => UNSIGNED_64,
            ("bit", _) if numbers == [64] => UNSIGNED_64,
            _ => Scalar::Int64,
        },
        TypeKind::Float32 => Scalar::Float,
        TypeKind::Float64 => Scalar::Double,
        TypeKind::Binary => Scalar::Binary,
        TypeKind::Decimal => decimal(&numbers).unwrap_or(Scalar::String),
        TypeKind::Date => Scalar::Date,
        TypeKind::Time => Scalar::Time,
        TypeKind::Timestamp => Scalar::Timestamp { is_utc: false },
        TypeKind::Instant => Scalar::Timestamp { is_utc: true },
        TypeKind::Uuid => Scalar::Uuid,
        TypeKind::Json => Scalar::Json,
        _ => Scalar::String,
    }
}

/// PostgreSQL's scale may be negative, or above the precision. Parquet's may not.
fn decimal(numbers: &[i64]) -> Option<Scalar> {
    let (precision, scale) = (*numbers.first()?, numbers.get(1).copied().unwrap_or(0));
    let (precision, scale) = (precision.checked_sub(scale.min(0))?.max(scale), scale.max(0));
    let fits = (1..=MAX_PRECISION).contains(&precision);
    fits.then_some(Scalar::Decimal { precision: precision as u8, scale: scale as u8 })
}

impl Scalar {
    pub fn physical(self) -> Physical {
        match self {
            Self::Boolean => Physical::BOOLEAN,
            Self::Int16 | Self::Int32 | Self::Date | Self::Decimal { precision: ..=9, .. } => {
                Physical::INT32
            }
            Self::Int64
            | Self::Time
            | Self::Timestamp { .. }
            | Self::Decimal { precision: ..=18, .. } => Physical::INT64,
            Self::Float => Physical::FLOAT,
            Self::Double => Physical::DOUBLE,
            Self::Decimal { .. } | Self::Uuid => Physical::FIXED_LEN_BYTE_ARRAY,
            Self::Json | Self::String | Self::Binary => Physical::BYTE_ARRAY,
        }
    }

    fn field(self, name: &str) -> Result<Field> {
        let mut field = Field::primitive_type_builder(name, self.physical())
            .with_repetition(Repetition::OPTIONAL);
        if self.physical() == Physical::FIXED_LEN_BYTE_ARRAY {
            field = field.with_length(16);
        }
        let logical = match self {
            Self::Boolean
            | Self::Int32
            | Self::Int64
            | Self::Float
            | Self::Double
            | Self::Binary => {
                return field.build();
            }
            Self::Int16 => LogicalType::integer(16, true),
            Self::Decimal { precision, scale } => {
                field = field.with_precision(precision.into()).with_scale(scale.into());
                LogicalType::decimal(scale.into(), precision.into())
            }
            Self::Date => LogicalType::Date,
            Self::Time => LogicalType::time(false, TimeUnit::MICROS),
            Self::Timestamp { is_utc } => LogicalType::timestamp(is_utc, TimeUnit::MICROS),
            Self::Uuid => LogicalType::Uuid,
            Self::Json => LogicalType::Json,
            Self::String => LogicalType::String,
        };
        field.with_logical_type(Some(logical)).build()
    }
}

/// As the manifest has it.
impl Display for Form {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.is_list {
            return write!(f, "list<{}>", Self { is_list: false, ..*self });
        }
        f.write_str(match self.scalar {
            Scalar::Boolean => "boolean",
            Scalar::Int16 => "int16",
            Scalar::Int32 => "int32",
            Scalar::Int64 => "int64",
            Scalar::Float => "float",
            Scalar::Double => "double",
            Scalar::Decimal { precision, scale } => {
                return write!(f, "decimal({precision},{scale})");
            }
            Scalar::Date => "date",
            Scalar::Time => "time",
            Scalar::Timestamp { is_utc: false } => "timestamp",
            Scalar::Timestamp { is_utc: true } => "timestamp_utc",
            Scalar::Uuid => "uuid",
            Scalar::Json => "json",
            Scalar::String => "string",
            Scalar::Binary => "binary",
        })
    }
}
