//! The values that flags take: names, sizes, durations and places in a stream.

use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use forebay_client::Place;
use forebay_client::proto::{ApiError, access, limits, pipeline};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

pub const PLACE: &str = "earliest|now|OFFSET|TIME";

/// A parser for the name of a `kind` of thing, such as "stream".
pub fn name(kind: &'static str) -> impl Fn(&str) -> Result<String, String> + Clone {
    move |text| checked(text, limits::check_name(kind, text))
}

/// A parser for the name of a "pipeline" or a "sink".
pub fn task_name(kind: &'static str) -> impl Fn(&str) -> Result<String, String> + Clone {
    move |text| checked(text, pipeline::check_name(kind, text))
}

/// A parser for the name of a "token" or an "owner".
pub fn token_name(kind: &'static str) -> impl Fn(&str) -> Result<String, String> + Clone {
    move |text| checked(text, access::check_name(kind, text))
}

pub fn subject(text: &str) -> Result<String, String> {
    let limit = limits::MAX_SUBJECT_BYTES;
    checked(text, limits::check("bytes in a subject", text.len(), limit, "shorten it"))
}

/// The text, if it has passed one of the API's own checks.
fn checked(text: &str, check: Result<(), ApiError>) -> Result<String, String> {
    check.map(|()| text.to_owned()).map_err(|error| error.message)
}

pub fn count_from_one(text: &str) -> Result<u64, &'static str> {
    text.parse().ok().filter(|count| *count > 0).ok_or("expected a whole number from 1 up")
}

pub fn tag(text: &str) -> Result<String, String> {
    let tag = text.trim();
    let is_plain = |character: char| character.is_alphanumeric() || "_-.=/".contains(character);
    if (1..=100).contains(&tag.len()) && tag.chars().all(is_plain) {
        return Ok(tag.to_owned());
    }
    Err("a tag is 1 to 100 bytes of letters, digits and _-.=/".to_owned())
}

pub fn size(text: &str) -> Result<u64, String> {
    match text.trim().parse() {
        // The library saturates instead of failing.
        Ok(ByteSize(u64::MAX)) => Err("the size is too large".to_owned()),
        Ok(ByteSize(0)) if text.contains(|c| matches!(c, '1'..='9')) => {
            Err("the size is less than one byte".to_owned())
        }
        Ok(ByteSize(bytes)) => Ok(bytes),
        Err(_) => Err("expected a size such as 4096, 512KiB, 10MiB or 2GB".to_owned()),
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text.trim()) {
        Ok(duration) if u64::try_from(duration.as_millis()).is_ok() => Ok(duration),
        Ok(_) | Err(humantime::DurationError::NumberOverflow) => {
            Err("the duration is too long".to_owned())
        }
        Err(_) => Err("expected a duration with a unit, such as 500ms, 30s, 15m, 24h or 7d".into()),
    }
}

pub fn place(text: &str) -> Result<Place, String> {
    match text.trim() {
        "earliest" => Ok(Place::Start),
        "now" => Ok(Place::End),
        digits if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            digits.parse().map(Place::Offset).map_err(|_| "the offset is too large".to_owned())
        }
        text => SystemTime::try_from(time(text, Timestamp::now())?)
            .map(Place::Time)
            .map_err(|error| error.to_string()),
    }
}

fn time(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    if let Ok(time) = text.parse() {
        return Ok(time);
    }
    if let Ok(date) = Date::strptime("%Y-%m-%d", text)
        && text.len() == "YYYY-MM-DD".len()
        && let Ok(midnight) = TimeZone::UTC.to_timestamp(date.into())
    {
        return Ok(midnight);
    }
    if text.parse::<DateTime>().is_ok() {
        return Err("the time has no zone; end it with Z for UTC, or an offset like +02:00".into());
    }
    if let Ok(ago) = duration(text.strip_suffix("ago").unwrap_or(text)) {
        return now.checked_sub(ago).map_err(|_| "that is too long ago; use `earliest`".to_owned());
    }
    Err("expected `earliest`, `now`, an offset, a time such as 2026-01-31T09:00:00Z, a date such \
         as 2026-01-31, or a duration ago such as 15m"
        .to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        assert_eq!(size("0"), Ok(0));
        assert_eq!(size("10MiB"), Ok(10 << 20));
        assert_eq!(size("1.5 kb"), Ok(1500));
        for bad in ["", "-1", "ten", "1,000", "0.1B", "99999999999999PiB"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn durations_need_a_unit_and_fit_the_api() {
        assert_eq!(duration("1h 30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(duration("0"), Ok(Duration::ZERO));
        assert!(duration("24").unwrap_err().contains("unit"));
        assert!(duration("18446744073709551615s").unwrap_err().contains("too long"));
    }

    #[test]
    fn a_number_is_always_an_offset() {
        assert!(matches!(place("0"), Ok(Place::Offset(0))));
        assert!(matches!(place("20260131"), Ok(Place::Offset(20260131))));
        assert!(matches!(place("earliest"), Ok(Place::Start)));
        assert!(matches!(place("now"), Ok(Place::End)));
        assert!(place("99999999999999999999").is_err());
    }

    #[test]
    fn times() {
        let now = "2026-01-31T12:00:00Z".parse().unwrap();
        let parsed = |text| time(text, now).map(|time| time.to_string());
        assert_eq!(parsed("2026-01-30T09:00:00+02:00").unwrap(), "2026-01-30T07:00:00Z");
        assert_eq!(parsed("2026-01-30 09:00:00.5Z").unwrap(), "2026-01-30T09:00:00.5Z");
        assert_eq!(parsed("2026-01-30").unwrap(), "2026-01-30T00:00:00Z");
        assert_eq!(parsed("15m").unwrap(), "2026-01-31T11:45:00Z");
        assert_eq!(parsed("2 hours ago").unwrap(), "2026-01-31T10:00:00Z");
        assert!(parsed("2026-01-30T09:00:00").unwrap_err().contains("no zone"));
        for bad in ["", "-1", "01/02/2026", "26-01-30", "2026-02-30", "99999years"] {
            assert!(parsed(bad).is_err(), "{bad}");
        }
    }
}
