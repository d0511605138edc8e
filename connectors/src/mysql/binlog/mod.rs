//! Reads binlog events from their bytes. It skips nothing: an event that it does not know is an error.
//! Its only I/O is in [`RowDecoder::new`], which may have a character set fetched from the server.
//!
//! - `parser` checks each event and finds its kind. `begin`, `query`, `table_map` and `payload` read
//!   the larger kinds.
//! - `rows` splits a rows event into images, and `cells` reads their values, with `decimal`,
//!   `temporal`, `addresses` and `json`.
//! - `gtid` has the positions of both engines.

mod addresses;
mod begin;
mod cells;
mod decimal;
mod gtid;
mod json;
mod parser;
mod payload;
mod query;
mod rows;
mod storage;
mod table_map;
mod temporal;
#[cfg(test)]
mod tests;

pub(crate) use self::begin::{Begin, Xa, Xid};
pub(crate) use self::gtid::{Gtid, GtidSet};
pub(crate) use self::parser::Parser;
pub(crate) use self::payload::Payload;
pub(crate) use self::query::{AlterPhase, Query};
pub(crate) use self::rows::{RowChange, RowDecoder, Rows, RowsKind};
pub(crate) use self::storage::Storage;
pub(crate) use self::table_map::{MappedColumn, TableMap};
use super::input::Input;
use crate::Result;

#[derive(Debug)]
pub(crate) struct Event {
    pub header: Header,
    pub body: Body,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Header {
    /// When its statement began, in seconds since the Unix epoch.
    pub timestamp: u32,
    pub kind: u8,
    /// Of the server that first wrote it.
    pub server_id: u32,
    /// With the header and the checksum.
    pub size: u32,
    /// Where it ends in its file. It wraps at 4 GiB. It is 0 inside a [`Payload`], and from MariaDB
    /// 11.4 on inside any transaction.
    pub next_offset: u32,
    pub flags: u16,
}

impl Header {
    const BYTES: usize = 19;
    /// The server made it up for this dump.
    const ARTIFICIAL: u16 = 0x20;

    pub fn parse(event: &[u8]) -> Result<Self> {
        let mut input = Input(event);
        Ok(Self {
            timestamp: input.u32()?,
            kind: input.u8()?,
            server_id: input.u32()?,
            size: input.u32()?,
            next_offset: input.u32()?,
            flags: input.u16()?,
        })
    }

    /// Where it starts in its file, which wraps at 4 GiB. `None` if it has no place there.
    pub fn offset(&self) -> Option<u64> {
        let is_heartbeat = matches!(self.kind, parser::HEARTBEAT | parser::HEARTBEAT_V2);
        let is_in_file =
            self.next_offset != 0 && self.flags & Self::ARTIFICIAL == 0 && !is_heartbeat;
        is_in_file.then(|| self.next_offset.wrapping_sub(self.size).into())
    }
}

#[derive(Debug)]
pub(crate) enum Body {
    /// The description at the start of each file.
    Format,
    /// What follows is from this place.
    Rotate {
        file: String,
        offset: u64,
    },
    /// The server has sent or passed over everything before this place.
    Heartbeat {
        file: String,
        offset: u64,
    },
    /// A GTID event of any kind.
    Begin(Begin),
    /// What was logged before this place.
    PreviousGtids(GtidSet),
    /// Also a LOAD DATA that was logged as a statement.
    Query(Query),
    Commit,
    XaPrepare {
        is_one_phase: bool,
        xid: Xid,
    },
    /// The rows that follow come with it.
    TableMap,
    Rows(Rows),
    /// A compressed transaction, for [`Parser::next_in`].
    Payload(Payload),
    /// The server says that changes are missing from its log.
    Incident {
        message: String,
    },
    /// It only goes with a change that is logged as a statement.
    StatementData,
    /// The server shut down.
    Stop,
    /// It changes no table and no position.
    Harmless,
}
