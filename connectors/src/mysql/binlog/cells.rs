//! Reads one value of a row image, as a SELECT of it would give it.

use std::sync::Arc;

use bytes::Bytes;

use super::payload::inflate_value;
use super::{MappedColumn, Storage, addresses, decimal, json, temporal};
use crate::mysql::column::{type_name, type_sql};
use crate::mysql::input::{Input, malformed};
use crate::mysql::values::{self, labels, unsigned};
use crate::mysql::{Charset, Charsets};
use crate::v1::Column;
use crate::v1::value::Kind;
use crate::{Error, Result};

/// How to read one column. All that does not depend on the value is settled when it is made.
pub(super) struct Cell {
    pub storage: Storage,
    meaning: Meaning,
}

enum Meaning {
    /// The storage says it all.
    Plain,
    Unsigned,
    /// Of the fraction of an old temporal type.
    Digits(u8),
    Text(Arc<Charset>),
    /// CHAR, whose spaces at the end are not part of it.
    Padded(Arc<Charset>, Vec<u8>),
    Uuid,
    Inet4,
    Inet6,
    Labels(Arc<Charset>, Vec<Bytes>),
    /// The value is not needed.
    Unread,
}

impl Cell {
    pub async fn new(
        mapped: &MappedColumn,
        column: Option<&Column>,
        charsets: &Charsets,
    ) -> Result<Self> {
        let storage = mapped.storage;
        if column.is_none() && storage.hides_digits() {
            return Err(Error::stop(
                "a date or time that is not captured has an old format, whose size the binlog does \
                 not tell; rebuild the table with ALTER TABLE ... FORCE",
            ));
        }
        let Some(column) = column else { return Ok(Self { storage, meaning: Meaning::Unread }) };
        let is_unsigned = mapped.is_unsigned.unwrap_or(type_sql(column).contains(" unsigned"));
        let meaning = match (storage, type_name(column)) {
            (Storage::Integer { .. }, _) if is_unsigned => Meaning::Unsigned,
            _ if storage.hides_digits() => Meaning::Digits(digits(type_sql(column))),
            (Storage::Char { max_bytes: 16 }, "uuid") => Meaning::Uuid,
            (Storage::Char { max_bytes: 4 }, "inet4") => Meaning::Inet4,
            (Storage::Char { max_bytes: 16 }, "inet6") => Meaning::Inet6,
            (Storage::Char { .. } | Storage::Varchar { .. } | Storage::Blob { .. }, _) => {
                let charset = charset(mapped, column, charsets).await?;
                match (storage, &*charset) {
                    (_, Charset::Binary) => Meaning::Plain,
                    (Storage::Char { .. }, of) => {
                        Meaning::Padded(charset.clone(), of.punctuation(b' '))
                    }
                    _ => Meaning::Text(charset),
                }
            }
            (Storage::Enum { .. } | Storage::Set { .. }, _) => match &mapped.labels {
                Some(labels) => match charset(mapped, column, charsets).await? {
                    of if matches!(*of, Charset::Binary) => {
                        Meaning::Labels(Arc::new(Charset::Utf8), labels.clone())
                    }
                    of => Meaning::Labels(of, labels.clone()),
                },
                None => Meaning::Labels(Arc::new(Charset::Utf8), labels(type_sql(column))),
            },
            _ => Meaning::Plain,
        };
        Ok(Self { storage, meaning })
    }

    /// If it is a column of MySQL's JSON.
    pub fn json_length_bytes(&self) -> Option<u8> {
        match self.storage {
            Storage::Json { length_bytes } => Some(length_bytes),
            _ => None,
        }
    }

    pub fn read(&self, input: &mut Input) -> Result<Kind> {
        let old_digits = if let Meaning::Digits(digits) = self.meaning { digits } else { 0 };
        Ok(match self.storage {
            Storage::Integer { bytes } if matches!(self.meaning, Meaning::Unsigned) => {
                unsigned(input.uint(bytes)?)
            }
            Storage::Integer { bytes } => {
                let spare_bits = 64 - 8 * bytes;
                Kind::Integer((input.uint(bytes)? << spare_bits).cast_signed() >> spare_bits)
            }
            Storage::Float => Kind::Float32(f32::from_le_bytes(input.array()?)),
            Storage::Double => Kind::Float64(f64::from_le_bytes(input.array()?)),
            Storage::Decimal { precision, scale } => {
                Kind::Text(decimal::read(input, precision, scale)?)
            }
            Storage::Bit { bits } => unsigned(input.big_endian(bits.div_ceil(8) as u8)?),
            Storage::Year => Kind::Integer(match input.u8()? {
                0 => 0,
                year => 1900 + i64::from(year),
            }),
            Storage::Date => Kind::Text(temporal::date(input)?),
            Storage::Time { digits } => Kind::Text(temporal::time(input, digits)?),
            Storage::Datetime { digits } => Kind::Text(temporal::datetime(input, digits)?),
            Storage::Timestamp { digits } => Kind::Text(temporal::timestamp(input, digits)?),
            Storage::OldTime => Kind::Text(temporal::old_time(input, old_digits)?),
            Storage::OldDatetime => Kind::Text(temporal::old_datetime(input, old_digits)?),
            Storage::OldTimestamp => Kind::Text(temporal::old_timestamp(input, old_digits)?),
            Storage::Enum { bytes } | Storage::Set { bytes } => {
                self.labelled(input.uint(bytes)?)?
            }
            counted => self.string(input.counted(counted.length_bytes().unwrap_or(0))?)?,
        })
    }

    fn string(&self, bytes: &[u8]) -> Result<Kind> {
        use Storage::{Blob, Char, Json, Varchar};
        let inflated;
        let mut bytes = bytes;
        if let Varchar { is_compressed: true, .. } | Blob { is_compressed: true, .. } = self.storage
        {
            inflated = inflate_value(bytes)?;
            bytes = &inflated;
        }
        Ok(match (&self.meaning, self.storage) {
            (Meaning::Unread, _) => Kind::Unchanged(true),
            (Meaning::Text(charset), _) => charset.kind(bytes),
            (Meaning::Padded(charset, space), _) => {
                while let Some(shorter) = bytes.strip_suffix(&space[..]) {
                    bytes = shorter;
                }
                charset.kind(bytes)
            }
            (Meaning::Uuid, _) => Kind::Text(uuid::Uuid::from_bytes(filled(bytes)?).to_string()),
            (Meaning::Inet4, _) => Kind::Text(addresses::inet4(filled(bytes)?)),
            (Meaning::Inet6, _) => Kind::Text(addresses::inet6(filled(bytes)?)),
            (_, Json { .. }) => Kind::Text(json::print(bytes)?),
            (_, Char { max_bytes }) => {
                let mut whole = bytes.to_vec();
                whole.resize(bytes.len().max(max_bytes as usize), 0);
                Kind::Binary(whole.into())
            }
            // A slice would keep the whole buffer of the socket alive.
            _ => Kind::Binary(Bytes::copy_from_slice(bytes)),
        })
    }

    fn labelled(&self, mut number: u64) -> Result<Kind> {
        let Meaning::Labels(charset, labels) = &self.meaning else {
            return Ok(Kind::Unchanged(true));
        };
        let label = |at: u64| {
            let missing = || Error::stop(format!("an ENUM or SET has no label number {}", at + 1));
            labels.get(at as usize).ok_or_else(missing)
        };
        if let Storage::Enum { .. } = self.storage {
            // 0 stands for a value that was not in the list.
            return Ok(charset.kind(if number == 0 { b"" } else { label(number - 1)? }));
        }
        let mut joined = Vec::new();
        while number != 0 {
            if !joined.is_empty() {
                joined.extend(charset.punctuation(b','));
            }
            joined.extend_from_slice(label(number.trailing_zeros().into())?);
            number &= number - 1;
        }
        Ok(charset.kind(&joined))
    }
}

async fn charset(mapped: &MappedColumn, column: &Column, all: &Charsets) -> Result<Arc<Charset>> {
    match mapped.collation {
        Some(id) => all.by_id(id).await,
        None => values::charset(column, all).await,
    }
}

/// The log leaves out the zeros at the end.
fn filled<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    let mut whole = [0; N];
    let start = whole.get_mut(..bytes.len()).ok_or_else(|| malformed("a value is too long"))?;
    start.copy_from_slice(bytes);
    Ok(whole)
}

/// Of a type such as `time(3)`.
fn digits(sql: &str) -> u8 {
    let digits = sql.split(['(', ')']).nth(1).and_then(|digits| digits.parse().ok());
    digits.filter(|&digits| digits <= 6).unwrap_or(0)
}
