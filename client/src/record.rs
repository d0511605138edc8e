//! The plain values that callers build: [`Record`] and [`Place`].

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use forebay_proto::v1::{self, Header, place};

/// A record to write. Subject, key, value and headers may total 64 MiB.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Record(pub(crate) v1::Record);

impl Record {
    /// A record with this value and nothing else.
    pub fn new(value: impl Into<Bytes>) -> Self {
        Self(v1::Record { value: value.into(), ..v1::Record::default() })
    }

    /// What the record is about; for a database change, the table. Filters match on it.
    pub fn subject(mut self, subject: impl Into<String>) -> Self {
        self.0.subject = subject.into();
        self
    }

    /// The key, which Forebay stores and does not look at.
    pub fn key(mut self, key: impl Into<Bytes>) -> Self {
        self.0.key = key.into();
        self
    }

    /// Adds a header. Order is kept, and names may repeat.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<Bytes>) -> Self {
        self.0.headers.push(Header { name: name.into(), value: value.into() });
        self
    }

    /// When the event happened at its source. It is kept to the microsecond.
    pub fn event_time(mut self, time: SystemTime) -> Self {
        self.0.event_time_us = Some(to_micros(time));
        self
    }
}

impl From<&str> for Record {
    fn from(value: &str) -> Self {
        Self::new(value.to_owned())
    }
}

impl From<String> for Record {
    fn from(value: String) -> Self {
        Self::new(value)
    }
}

impl From<Vec<u8>> for Record {
    fn from(value: Vec<u8>) -> Self {
        Self::new(value)
    }
}

impl From<Bytes> for Record {
    fn from(value: Bytes) -> Self {
        Self::new(value)
    }
}

/// A place in a stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Place {
    /// The first retained record.
    #[default]
    Start,
    /// This offset, which must lie between the stream's start and end, both included.
    Offset(u64),
    /// The first retained record appended at or after this time, or the end if there is none.
    Time(SystemTime),
    /// The end of the stream: only later records follow.
    End,
}

impl Place {
    pub(crate) fn to_proto(self) -> v1::Place {
        let place = match self {
            Self::Start => None,
            Self::Offset(offset) => Some(place::Place::Offset(offset)),
            Self::Time(time) => Some(place::Place::TimeUs(to_micros(time))),
            Self::End => Some(place::Place::End(true)),
        };
        v1::Place { place }
    }
}

fn to_micros(time: SystemTime) -> i64 {
    let micros = |span: Duration| i64::try_from(span.as_micros()).unwrap_or(i64::MAX);
    time.duration_since(UNIX_EPOCH).map_or_else(|before| -micros(before.duration()), micros)
}

pub(crate) fn from_micros(micros: i64) -> SystemTime {
    let span = Duration::from_micros(micros.unsigned_abs());
    let time = if micros < 0 { UNIX_EPOCH.checked_sub(span) } else { UNIX_EPOCH.checked_add(span) };
    time.unwrap_or(UNIX_EPOCH)
}

/// Rounds up, since the API reads 0 as "the default".
pub(crate) fn to_millis(span: Duration) -> u64 {
    u64::try_from(span.as_millis()).unwrap_or(u64::MAX).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_convert_on_both_sides_of_the_epoch() {
        for micros in [0, 1, -1, 1_700_000_000_123_456, -86_400_000_000] {
            assert_eq!(to_micros(from_micros(micros)), micros);
        }
        assert_eq!(from_micros(-1_000_000), UNIX_EPOCH - Duration::from_secs(1));
    }
}
