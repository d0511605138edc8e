//! A place in a server's log.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lsn(pub u64);

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 & 0xffff_ffff)
    }
}

impl FromStr for Lsn {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let half = |half| u32::from_str_radix(half, 16).ok().map(u64::from);
        let lsn = text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
        lsn.map(Self)
            .ok_or_else(|| Error::stop(format!("{text:?} is not an LSN, such as 0/16B3748")))
    }
}

/// The stream has every transaction whose commit record starts below `lsn`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position {
    pub system: u64,
    pub timeline: u32,
    pub lsn: Lsn,
}

impl Position {
    /// As text, for people to read in `producer info`.
    pub fn encode(self) -> Bytes {
        format!("{} {} {}", self.system, self.timeline, self.lsn).into()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let decode = || {
            let (system, rest) = str::from_utf8(bytes).ok()?.split_once(' ')?;
            let (timeline, lsn) = rest.split_once(' ')?;
            let (system, timeline) = (system.parse().ok()?, timeline.parse().ok()?);
            Some(Self { system, timeline, lsn: lsn.parse().ok()? })
        };
        decode().ok_or_else(|| Error::stop("the stored position is not one of PostgreSQL's"))
    }

    /// Whether a server has all that was captured. `history` is the history file of its timeline,
    /// in which each line has an earlier timeline and the LSN at which the server left it.
    pub fn is_in_past_of(self, server: Self, history: &str) -> bool {
        let left_at = history.lines().find_map(|line| {
            let mut fields = line.split_whitespace();
            (fields.next()?.parse() == Ok(self.timeline)).then(|| fields.next()?.parse().ok())?
        });
        let end = if server.timeline == self.timeline { Some(server.lsn) } else { left_at };
        server.system == self.system && end.is_some_and(|end| self.lsn <= end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(timeline: u32, lsn: &str) -> Position {
        Position { system: 7, timeline, lsn: lsn.parse().unwrap() }
    }

    #[test]
    fn a_position_survives_its_encoding() {
        assert_eq!(at(2, "1F/a0").encode(), "7 2 1F/A0");
        assert_eq!(Position::decode(b"7 2 1F/A0"), Ok(at(2, "1F/A0")));
        assert!(Position::decode(b"7 2 100000000/0").is_err());
    }

    #[test]
    fn a_server_that_branched_off_earlier_lacks_what_was_captured() {
        let (server, history) = (at(4, "0/90"), "1\t0/30\tpromoted\n\n2\t0/60\tpromoted\n");
        let has = |position: Position| position.is_in_past_of(server, history);
        assert!(has(at(1, "0/30")) && has(at(2, "0/40")) && has(at(4, "0/90")));
        assert!(!has(at(1, "0/31")) && !has(at(3, "0/10")) && !has(at(4, "0/91")));
        assert!(!has(Position { system: 8, ..at(4, "0/10") }));
    }
}
