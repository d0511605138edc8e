//! The events that begin a transaction, and the names of XA transactions.

use std::fmt;

use super::Gtid;
use crate::Result;
use crate::mysql::input::{Input, malformed, name};
use crate::mysql::sql::push_bytes;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Begin {
    /// `None` where MySQL's GTIDs are off.
    pub gtid: Option<Gtid>,
    /// MySQL alone: on the server that first wrote it.
    pub commit_time_us: Option<i64>,
    /// MariaDB alone: one statement follows, with no commit after it.
    pub is_standalone: bool,
    /// MariaDB alone.
    pub xa: Option<Xa>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Xa {
    /// The changes follow, and then the prepare.
    Prepared(Xid),
    /// The commit or the rollback follows.
    Completed(Xid),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Xid {
    pub format: i32,
    pub global: Vec<u8>,
    pub branch: Vec<u8>,
}

impl Begin {
    pub(super) fn mysql(mut input: Input) -> Result<Self> {
        const HAS_ORIGINAL: u64 = 1 << 55;
        input.skip(1)?;
        let gtid = Gtid::Mysql { source: input.array()?, tag: String::new(), number: input.u64()? };
        // Older servers end the event before the logical clock, or after it.
        let commit_time = input.skip(17).and_then(|()| match input.uint(7)? {
            immediate if immediate & HAS_ORIGINAL == 0 => Ok(immediate),
            _ => input.uint(7),
        });
        Ok(Self::of_mysql(gtid, commit_time.unwrap_or(0)))
    }

    /// Its fields are numbered, and some are left out where they repeat another.
    pub(super) fn tagged(mut input: Input) -> Result<Self> {
        let (version, _size) = (input.variable()?, input.variable()?);
        let _last_needed_field = input.variable()?;
        let (mut source, mut tag, mut number, mut commit_time) = ([0; 16], String::new(), 0, 0);
        while !input.is_empty() {
            match input.variable()? {
                1 => {
                    for byte in &mut source {
                        *byte = input.variable()? as u8;
                    }
                }
                // The lowest bit is a sign.
                2 => number = input.variable()? >> 1,
                3 => {
                    let length = input.variable()?;
                    tag = name(input.take(length as usize)?)?;
                }
                // The immediate time, and then the original one.
                6 | 7 => commit_time = input.variable()?,
                0 | 4 | 5 => _ = input.variable()?,
                _ => break,
            }
        }
        if version != 1 || number == 0 {
            return Err(malformed("a tagged GTID has a form that is not known"));
        }
        Ok(Self::of_mysql(Gtid::Mysql { source, tag, number }, commit_time))
    }

    fn of_mysql(gtid: Gtid, commit_time_us: u64) -> Self {
        let commit_time_us = i64::try_from(commit_time_us).ok().filter(|&time| time != 0);
        Self { gtid: Some(gtid), commit_time_us, ..Self::default() }
    }

    pub(super) fn mariadb(mut input: Input, server_id: u32) -> Result<Self> {
        const STANDALONE: u8 = 1;
        const HAS_COMMIT_ID: u8 = 2;
        const PREPARED_XA: u8 = 64;
        const COMPLETED_XA: u8 = 128;
        let (sequence, domain, flags) = (input.u64()?, input.u32()?, input.u8()?);
        if flags & HAS_COMMIT_ID != 0 {
            input.skip(8)?;
        }
        let xa = match flags & (PREPARED_XA | COMPLETED_XA) {
            0 => None,
            PREPARED_XA => Some(Xa::Prepared(Xid::parse(&mut input, 1)?)),
            _ => Some(Xa::Completed(Xid::parse(&mut input, 1)?)),
        };
        Ok(Self {
            gtid: Some(Gtid::Mariadb { domain, server_id, sequence }),
            commit_time_us: None,
            is_standalone: flags & STANDALONE != 0,
            xa,
        })
    }
}

impl Xid {
    pub(super) fn parse(input: &mut Input, length_bytes: u8) -> Result<Self> {
        let format = input.u32()?.cast_signed();
        let (global, branch) = (input.uint(length_bytes)?, input.uint(length_bytes)?);
        let global = input.take(global as usize)?.to_vec();
        Ok(Self { format, global, branch: input.take(branch as usize)?.to_vec() })
    }
}

/// As the server writes it in the XA statements that it logs.
impl fmt::Display for Xid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = String::new();
        for part in [&self.global, &self.branch] {
            push_bytes(&mut parts, part);
            parts.push(',');
        }
        write!(f, "{parts}{}", self.format)
    }
}
