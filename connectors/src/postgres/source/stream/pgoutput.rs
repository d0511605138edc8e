//! Reads the messages of pgoutput's protocol version 1, in place.

use crate::postgres::source::catalog::Oid;
use crate::postgres::source::position::Lsn;
use crate::postgres::source::snapshot::Xid;
use crate::v1::Operation;
use crate::{Error, Result};

/// PostgreSQL counts time from the year 2000.
pub(super) const EPOCH_US: i64 = 946_684_800_000_000;

#[derive(Debug, PartialEq)]
pub(crate) enum Message<'a> {
    Begin {
        commit_lsn: Lsn,
        commit_time_us: i64,
        xid: Xid,
    },
    Commit {
        end_lsn: Lsn,
    },
    /// It comes before a leaf's first change, and again after anything that may have altered it.
    Relation(Relation),
    Row {
        operation: Operation,
        leaf: Oid,
        old: Option<Tuple<'a>>,
        new: Option<Tuple<'a>>,
    },
    Truncate(Vec<Oid>),
    /// A transactional logical message.
    Logical {
        prefix: &'a [u8],
        content: &'a [u8],
    },
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Relation {
    pub oid: Oid,
    pub logs_whole_rows: bool,
    pub columns: Vec<RelationColumn>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RelationColumn {
    pub name: String,
    pub is_identity: bool,
    pub type_oid: Oid,
    pub modifier: i32,
}

/// An iterator over a row's values, whose bounds have been checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Tuple<'a> {
    /// The columns outside the replica identity are sent as NULL, whatever they were.
    pub is_identity_only: bool,
    pub width: usize,
    data: Input<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Datum<'a> {
    Null,
    Unchanged,
    Text(&'a [u8]),
}

impl<'a> Iterator for Tuple<'a> {
    type Item = Datum<'a>;

    fn next(&mut self) -> Option<Datum<'a>> {
        if self.data.0.is_empty() { None } else { self.data.datum().ok() }
    }
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut input = Input(bytes);
        Ok(match input.u8()? {
            b'B' => Self::Begin {
                commit_lsn: Lsn(input.u64()?),
                commit_time_us: input.u64()?.cast_signed().saturating_add(EPOCH_US),
                xid: input.u32()?,
            },
            b'C' => {
                input.take(9)?;
                Self::Commit { end_lsn: Lsn(input.u64()?) }
            }
            b'R' => Self::Relation(input.relation()?),
            b'I' => Self::Row {
                operation: Operation::Insert,
                leaf: input.u32()?,
                old: None,
                new: Some(input.tuple()?),
            },
            b'D' => Self::Row {
                operation: Operation::Delete,
                leaf: input.u32()?,
                old: Some(input.tuple()?),
                new: None,
            },
            b'U' => {
                let leaf = input.u32()?;
                let old = if input.0.starts_with(b"N") { None } else { Some(input.tuple()?) };
                Self::Row { operation: Operation::Update, leaf, old, new: Some(input.tuple()?) }
            }
            b'T' => {
                let count = input.u32()?;
                input.u8()?;
                Self::Truncate((0..count).map(|_| input.u32()).collect::<Result<_>>()?)
            }
            b'M' if input.u8()? & 1 == 0 => Self::Other,
            b'M' => {
                input.u64()?;
                Self::Logical { prefix: input.terminated()?, content: input.counted()? }
            }
            // Origins and the names of types.
            b'O' | b'Y' => Self::Other,
            _ => return Err(malformed()),
        })
    }
}

pub(crate) fn malformed() -> Error {
    Error::stop("the server sent a message that is not of PostgreSQL's replication protocol")
}

/// What is left to read of a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(malformed)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| malformed())
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    fn terminated(&mut self) -> Result<&'a [u8]> {
        let text = self.take(memchr::memchr(0, self.0).ok_or_else(malformed)?)?;
        self.u8()?;
        Ok(text)
    }

    fn counted(&mut self) -> Result<&'a [u8]> {
        let length = self.u32()?;
        self.take(length as usize)
    }

    fn datum(&mut self) -> Result<Datum<'a>> {
        match self.u8()? {
            b'n' => Ok(Datum::Null),
            b'u' => Ok(Datum::Unchanged),
            b't' => self.counted().map(Datum::Text),
            _ => Err(malformed()),
        }
    }

    fn tuple(&mut self) -> Result<Tuple<'a>> {
        let (is_identity_only, width) = (self.u8()? == b'K', self.u16()?.into());
        let start = self.0;
        for _ in 0..width {
            self.datum()?;
        }
        Ok(Tuple { is_identity_only, width, data: Input(&start[..start.len() - self.0.len()]) })
    }

    fn relation(&mut self) -> Result<Relation> {
        let oid = self.u32()?;
        let (_namespace, _name) = (self.terminated()?, self.terminated()?);
        let logs_whole_rows = self.u8()? == b'f';
        let count = self.u16()?;
        let column = |_| {
            Ok(RelationColumn {
                is_identity: self.u8()? & 1 != 0,
                name: String::from_utf8_lossy(self.terminated()?).into_owned(),
                type_oid: self.u32()?,
                modifier: self.u32()?.cast_signed(),
            })
        };
        Ok(Relation {
            oid,
            logs_whole_rows,
            columns: (0..count).map(column).collect::<Result<_>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UPDATE: &[u8] = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x0222u";

    #[test]
    fn an_update_of_a_key_has_both_rows() {
        let Ok(Message::Row { leaf: 7, old: Some(old), new: Some(new), .. }) =
            Message::parse(UPDATE)
        else {
            panic!("not an update");
        };
        assert!(old.is_identity_only && !new.is_identity_only);
        assert_eq!(old.collect::<Vec<_>>(), [Datum::Text(b"1"), Datum::Null]);
        assert_eq!(new.collect::<Vec<_>>(), [Datum::Text(b"22"), Datum::Unchanged]);
    }

    #[test]
    fn a_message_that_is_cut_short_is_an_error() {
        let relation = b"R\0\0\0\x07public\0t\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff";
        for whole in [UPDATE, relation] {
            assert!(Message::parse(whole).is_ok());
            assert!((0..whole.len()).all(|length| Message::parse(&whole[..length]).is_err()));
        }
    }
}
