//! The value that the server stores for a default. Only forms that leave no doubt have one: for any
//! other, an added column's table is copied again.

use super::columns::{Session, Strings};
use super::definition::{Column, DataType, hexadecimal, quote};
use super::syntax::{DefaultValue, Literal};
use crate::mysql::sql;
use crate::v1::value::Kind;
use crate::v1::{TypeKind, Value};

const ZERO_DATE: &str = "0000-00-00";
const ZERO_TIME: &str = "00:00:00";

/// What the rows hold in a column that is added with some default.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Filling {
    /// NULL, or for a NOT NULL column its type's zero.
    Implicit,
    Known(Kind),
    Unknown,
}

impl Filling {
    /// The column's initial value, if it is known.
    pub fn value(self, column: &Column) -> Option<Option<Value>> {
        let kind = match self {
            _ if column.is_auto_increment || column.is_generated() => return None,
            Self::Unknown => return None,
            Self::Implicit if !column.not_null => return Some(None),
            Self::Implicit => zero(&column.data_type)?,
            Self::Known(kind) => kind,
        };
        Some(Some(Value { kind: Some(kind) }))
    }
}

impl Session<'_> {
    pub fn set_default(&self, column: &mut Column, default: Option<&DefaultValue>) -> Filling {
        let data_type = &column.data_type;
        let is_large = data_type.capacity().is_some() || data_type.name == "json";
        let stored = |literal| self.stored(data_type, literal);
        let filling = |kind: Option<Kind>| kind.map_or(Filling::Unknown, Filling::Known);
        let (text, filling) = match default {
            None | Some(DefaultValue::Literal(Literal::Null)) => (String::new(), Filling::Implicit),
            // Outside strict mode, MySQL takes an empty one and forgets it.
            Some(DefaultValue::Literal(_)) if is_large && !self.dialect.is_mariadb() => {
                (String::new(), Filling::Implicit)
            }
            Some(DefaultValue::Literal(literal)) => {
                let kind = stored(literal);
                let text = kind.as_ref().and_then(|kind| spell(data_type, kind));
                // A moment as it was written is in the session's time zone. A survey brings it in UTC,
                // and until then zero stands in, as MariaDB's invisible columns need some default.
                let is_moment = data_type.kind() == TypeKind::Instant;
                let written = || if is_moment { "0".into() } else { spell_as_written(literal) };
                (text.unwrap_or_else(written), filling(kind))
            }
            Some(DefaultValue::Now) => {
                let text = match (data_type.kind(), data_type.size(0)) {
                    (TypeKind::Timestamp | TypeKind::Instant, 0) => "CURRENT_TIMESTAMP".to_owned(),
                    (TypeKind::Timestamp | TypeKind::Instant, n) => {
                        format!("CURRENT_TIMESTAMP({n})")
                    }
                    _ => "(CURRENT_TIMESTAMP)".to_owned(),
                };
                (text, Filling::Unknown)
            }
            // Unlike a literal, it is not checked against the range of the type.
            Some(DefaultValue::Expression(text, literal)) => {
                let literal = literal.as_ref().filter(|_| is_large || data_type.has_length());
                (text.clone(), filling(literal.and_then(stored)))
            }
        };
        column.default = text;
        filling
    }

    fn stored(&self, data_type: &DataType, literal: &Literal) -> Option<Kind> {
        let is_zero = matches!(literal, Literal::Number(number) if number == "0");
        let text = match literal {
            Literal::Number(number) => Some(number.as_str()),
            Literal::Text { bytes, charset: None } => str::from_utf8(bytes).ok(),
            _ => None,
        };
        let digits = data_type.size(0) as usize;
        match data_type.kind() {
            TypeKind::Integer => self.integer(data_type, literal, text),
            TypeKind::Float32 => Some(Kind::Float32(float(data_type, text?)? as f32)),
            TypeKind::Float64 => float(data_type, text?).map(Kind::Float64),
            TypeKind::Decimal => decimal(text?, data_type.size(1) as usize).map(Kind::Text),
            TypeKind::Date | TypeKind::Time | TypeKind::Timestamp | TypeKind::Instant
                if is_zero =>
            {
                zero(data_type)
            }
            TypeKind::Date => {
                text.filter(|it| has_form(it, ZERO_DATE)).map(|it| Kind::Text(it.into()))
            }
            TypeKind::Time => time(text?, digits).map(Kind::Text),
            TypeKind::Timestamp => datetime(text?, digits).map(Kind::Text),
            TypeKind::Instant => {
                let is_fixed = |it: &String| self.is_utc || it.starts_with(ZERO_DATE);
                datetime(text?, digits).filter(is_fixed).map(Kind::Text)
            }
            TypeKind::Binary => self.binary(data_type, literal),
            TypeKind::Uuid => {
                let uuid = text.filter(|it| it.len() == 36)?.parse::<uuid::Uuid>().ok()?;
                Some(Kind::Text(uuid.to_string()))
            }
            _ if data_type.name == "json" => {
                let text = self.characters("utf8mb4", literal)?;
                ["{}", "[]", "null"].contains(&text.as_str()).then_some(Kind::Text(text))
            }
            _ if data_type.name == "inet4" => {
                Some(Kind::Text(text?.parse::<std::net::Ipv4Addr>().ok()?.to_string()))
            }
            _ if data_type.collation.is_empty() => None,
            // A number would be a label's place.
            _ if !data_type.labels.is_empty() && matches!(literal, Literal::Number(_)) => None,
            _ => self.string(data_type, self.characters(data_type.charset(), literal)?),
        }
    }

    fn integer(&self, data_type: &DataType, literal: &Literal, text: Option<&str>) -> Option<Kind> {
        let from_bytes = |bytes: &[u8]| {
            let add = |sum: i128, &byte: &u8| Some(sum.checked_mul(256)? + i128::from(byte));
            bytes.iter().try_fold(0, add)
        };
        let number = match (data_type.name.as_str(), literal) {
            ("year", _) if !data_type.sizes.is_empty() => return None,
            ("year", Literal::Number(number)) if number == "0" => 0,
            // Two digits would get a century.
            ("year", _) => text
                .filter(|it| has_form(it, "0000") && (*it == "0000" || *it > "19"))?
                .parse()
                .ok()?,
            ("bit", Literal::Bytes(bytes)) => from_bytes(bytes)?,
            ("bit", Literal::Text { bytes, .. }) if bytes.is_ascii() => from_bytes(bytes)?,
            // MariaDB reads x'31' as the digit, and 0x31 as the number.
            (_, Literal::Bytes(bytes))
                if !self.dialect.is_mariadb() || bytes.first() < Some(&9) =>
            {
                from_bytes(bytes)?
            }
            _ => decimal(text?, 0)?.parse().ok()?,
        };
        if number < 0 && (data_type.is_unsigned || data_type.name == "bit") {
            return None;
        }
        let signed = i64::try_from(number).map(Kind::Integer);
        signed.or(u64::try_from(number).map(Kind::LargeInteger)).ok()
    }

    /// Whether a string's bytes are known to the `extent` that is needed of those beyond ASCII.
    fn knows(&self, bytes: &[u8], extent: Strings) -> bool {
        self.strings >= if bytes.is_ascii() { Strings::Ascii } else { extent }
    }

    fn binary(&self, data_type: &DataType, literal: &Literal) -> Option<Kind> {
        let mut bytes = match literal {
            Literal::Bytes(bytes) => bytes.clone(),
            Literal::Text { bytes, charset }
                if !sql::is_wide(charset.as_deref().unwrap_or_default()) =>
            {
                self.knows(bytes, Strings::Bytes).then(|| bytes.clone())?
            }
            Literal::Number(_) => self.characters("ascii", literal)?.into_bytes(),
            _ => return None,
        };
        let length = data_type.has_length().then(|| data_type.size(0).into());
        if bytes.len() as u64 > length.or(data_type.capacity())? {
            return None;
        }
        if data_type.name == "binary" {
            bytes.resize(data_type.size(0) as usize, 0);
        }
        Some(Kind::Binary(bytes.into()))
    }

    /// The literal as a column of the character set gives it back.
    fn characters(&self, set: &str, literal: &Literal) -> Option<String> {
        let (bytes, source) = match literal {
            Literal::Null => return None,
            Literal::Number(number) => {
                let scale = number.split_once('.').map_or(0, |(_, fraction)| fraction.len());
                return decimal(number, scale).filter(|normal| normal == number);
            }
            Literal::Bytes(bytes) => (bytes, set),
            Literal::Text { bytes, charset: None } => {
                (self.knows(bytes, Strings::Characters).then_some(bytes)?, "utf8mb4")
            }
            Literal::Text { bytes, charset: Some(source) } => {
                let source = if source == "binary" { set } else { source };
                (self.knows(bytes, Strings::Bytes).then_some(bytes)?, source)
            }
        };
        let text = str::from_utf8(bytes).ok().filter(|_| !sql::is_wide(source))?;
        let holds = |set: &str, character: char| match set {
            "utf8mb4" | "utf16" | "utf16le" | "utf32" => true,
            "utf8mb3" | "utf8" | "ucs2" => character.len_utf8() < 4,
            "latin1" => character.is_ascii() || ('\u{a0}'..='\u{ff}').contains(&character),
            // Some older sets have letters or a yen sign in the places of these.
            _ => character.is_ascii() && !"@[\\]^`{|}~".contains(character),
        };
        let is_read = text.is_ascii() || source.starts_with("utf8");
        (is_read && text.chars().all(|it| holds(source, it) && holds(set, it))).then(|| text.into())
    }

    fn string(&self, data_type: &DataType, text: String) -> Option<Kind> {
        let place = |wanted: &str| {
            let labels = || data_type.labels.iter();
            let ignores_case = data_type.collation.ends_with("_ci");
            let alike = || labels().position(|it| ignores_case && it.eq_ignore_ascii_case(wanted));
            labels().position(|it| it == wanted).or_else(alike)
        };
        let (trimmed, characters) = (text.trim_end_matches(' '), text.chars().count() as u64);
        let bytes = characters * self.dialect.character_bytes(data_type);
        Some(Kind::Text(match data_type.name.as_str() {
            _ if data_type.collation == "binary" => return None,
            "enum" => data_type.labels[place(trimmed)?].clone(),
            "set" if text.is_empty() => text,
            "set" => {
                let mut places = trimmed.split(',').map(place).collect::<Option<Vec<_>>>()?;
                places.sort_unstable();
                places.dedup();
                places.iter().map(|&at| &*data_type.labels[at]).collect::<Vec<_>>().join(",")
            }
            "char" | "varchar" if characters > data_type.size(0).into() => return None,
            "char" => trimmed.to_owned(),
            _ if data_type.capacity().is_some_and(|most| bytes > most) => return None,
            _ => text,
        }))
    }
}

fn zero(data_type: &DataType) -> Option<Kind> {
    let digits = data_type.size(0) as usize;
    let text = |text: &str| Some(Kind::Text(text.to_owned()));
    match (data_type.kind(), data_type.name.as_str()) {
        (TypeKind::Integer, "year") if !data_type.sizes.is_empty() => None,
        (TypeKind::Integer, _) => Some(Kind::Integer(0)),
        (TypeKind::Float32, _) => Some(Kind::Float32(0.0)),
        (TypeKind::Float64, _) => Some(Kind::Float64(0.0)),
        (TypeKind::Decimal, _) => text(&decimal("0", data_type.size(1) as usize)?),
        (TypeKind::Date, _) => text(ZERO_DATE),
        (TypeKind::Time, _) => text(&time(ZERO_TIME, digits)?),
        (TypeKind::Timestamp | TypeKind::Instant, _) => text(&datetime(ZERO_DATE, digits)?),
        (TypeKind::Uuid, _) => text(&uuid::Uuid::nil().to_string()),
        _ if data_type.collation == "binary" => None,
        (TypeKind::Enum, _) => text(data_type.labels.first()?),
        (TypeKind::Text, _) | (_, "set") => text(""),
        (_, "inet4") => text("0.0.0.0"),
        (_, "inet6") => text("::"),
        (_, "binary") => Some(Kind::Binary(vec![0; digits.min(255)].into())),
        (TypeKind::Binary, name) if name == "varbinary" || data_type.capacity().is_some() => {
            Some(Kind::Binary(Vec::new().into()))
        }
        _ => None,
    }
}

/// Whether it has digits where `form` has zeros, and is otherwise the same.
fn has_form(text: &str, form: &str) -> bool {
    let fits =
        |(byte, form): (u8, u8)| if form == b'0' { byte.is_ascii_digit() } else { byte == form };
    text.len() == form.len() && text.bytes().zip(form.bytes()).all(fits)
}

/// Splits off a fraction, and gives it with its point and so many digits. It never rounds.
fn split_fraction(text: &str, digits: usize) -> Option<(&str, String)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    let fits =
        fraction.len() <= digits && digits < 100 && fraction.bytes().all(|it| it.is_ascii_digit());
    fits.then(|| {
        (whole, if digits == 0 { String::new() } else { format!(".{fraction:0<digits$}") })
    })
}

fn decimal(text: &str, scale: usize) -> Option<String> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = split_fraction(unsigned, scale)?;
    if !whole.bytes().all(|it| it.is_ascii_digit()) || matches!(unsigned, "" | ".") {
        return None;
    }
    let is_negative = text.starts_with('-') && unsigned.bytes().any(|it| it > b'0');
    let sign = if is_negative { "-" } else { "" };
    Some(format!("{sign}{:0>1}{fraction}", whole.trim_start_matches('0')))
}

fn float(data_type: &DataType, text: &str) -> Option<f64> {
    let number: f64 = text.parse().ok()?;
    if !number.is_finite() || (number == 0.0 && number.is_sign_negative()) {
        return None;
    }
    let [_, digits] = data_type.sizes[..] else { return Some(number) };
    // The server's own steps, so that the last bit is the same.
    let (whole, unit) = (number.floor(), format!("1e{digits}").parse::<f64>().ok()?);
    Some(whole + ((number - whole) * unit).round_ties_even() / unit)
}

fn time(text: &str, digits: usize) -> Option<String> {
    let (whole, fraction) = split_fraction(text, digits)?;
    let unsigned = whole.strip_prefix('-').unwrap_or(whole);
    let is_plain =
        has_form(unsigned, ZERO_TIME) || (has_form(unsigned, "000:00:00") && unsigned > "1");
    let is_negative_zero = whole != unsigned && !text.bytes().any(|it| matches!(it, b'1'..=b'9'));
    (is_plain && !is_negative_zero).then(|| format!("{whole}{fraction}"))
}

fn datetime(text: &str, digits: usize) -> Option<String> {
    let (date, clock) = text.split_once([' ', 'T']).unwrap_or((text, ZERO_TIME));
    let (clock, fraction) = split_fraction(clock, digits)?;
    (has_form(date, ZERO_DATE) && has_form(clock, ZERO_TIME))
        .then(|| format!("{date} {clock}{fraction}"))
}

fn spell(data_type: &DataType, kind: &Kind) -> Option<String> {
    Some(match kind {
        Kind::Integer(number) if data_type.name == "bit" => format!("b'{number:b}'"),
        Kind::LargeInteger(number) if data_type.name == "bit" => format!("b'{number:b}'"),
        Kind::Integer(number) => number.to_string(),
        Kind::LargeInteger(number) => number.to_string(),
        Kind::Float32(number) => format!("{number:?}"),
        Kind::Float64(number) => format!("{number:?}"),
        Kind::Text(text) => quote(text),
        Kind::Binary(bytes) => hexadecimal(bytes),
        Kind::Unchanged(_) | Kind::Boolean(_) => return None,
    })
}

fn spell_as_written(literal: &Literal) -> String {
    match literal {
        Literal::Null => String::new(),
        Literal::Number(number) => number.clone(),
        Literal::Bytes(bytes) => hexadecimal(bytes),
        Literal::Text { bytes, charset: Some(charset) } => {
            format!("_{charset} {}", hexadecimal(bytes))
        }
        Literal::Text { bytes, .. } => {
            str::from_utf8(bytes).map_or_else(|_| hexadecimal(bytes), quote)
        }
    }
}
