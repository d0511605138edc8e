//! Debezium's numbers and ISO 8601, as the text that the databases read and write.

use std::fmt::Write;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use num_bigint::BigInt;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::debezium::event::object;
use crate::source_text::temporal::{Clock, DAY_US, EARLIEST_US, LATEST_US, Moment};

/// These are PostgreSQL's limits. They bound the work that an event can ask for.
const MAX_SCALE: u64 = 16_383;
const MAX_UNSCALED_BYTES: usize = 64 * 1024;

pub(super) fn string(json: &RawValue) -> Option<String> {
    serde_json::from_str(json.get()).ok()
}

pub(super) fn bytes(json: &RawValue) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(string(json)?).ok()
}

/// Kafka Connect's decimal: a two's-complement integer in Base64, or where so configured a number.
pub(super) fn decimal(json: &RawValue, scale: i64) -> Option<String> {
    let Some(unscaled) = bytes(json) else { return plain_number(json.get()) };
    (unscaled.len() <= MAX_UNSCALED_BYTES).then_some(())?;
    with_point(&BigInt::from_signed_bytes_be(&unscaled).to_string(), scale)
}

/// A decimal that brings its own scale.
pub(super) fn scaled_decimal(json: &RawValue) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Scaled<'a> {
        scale: i64,
        #[serde(borrow)]
        value: &'a RawValue,
    }
    let Scaled { scale, value } = object(json.get())?;
    value.get().starts_with('"').then(|| decimal(value, scale))?
}

/// A number of JSON with every digit, and no exponent.
pub(super) fn plain_number(json: &str) -> Option<String> {
    json.starts_with(|first: char| first == '-' || first.is_ascii_digit()).then_some(())?;
    let (mantissa, exponent) = json.split_once(['e', 'E']).unwrap_or((json, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let scale = (fraction.len() as i64).checked_sub(exponent.parse().ok()?)?;
    with_point(&[whole, fraction].concat(), scale)
}

fn with_point(integer: &str, scale: i64) -> Option<String> {
    let places = Some(scale.unsigned_abs()).filter(|places| *places <= MAX_SCALE)? as usize;
    let (sign, digits) = integer.strip_prefix('-').map_or(("", integer), |digits| ("-", digits));
    let digits = digits.trim_start_matches('0');
    if scale <= 0 {
        let zeros = "0".repeat(places);
        return Some(if digits.is_empty() { "0".into() } else { [sign, digits, &zeros].concat() });
    }
    let padded = "0".repeat((places + 1).saturating_sub(digits.len())) + digits;
    let (whole, fraction) = padded.split_at(padded.len() - places);
    Some(format!("{sign}{whole}.{fraction}"))
}

/// A day by its distance from 1970-01-01.
pub(super) fn date(days: i32) -> Option<String> {
    match days {
        i32::MAX => Some("infinity".to_owned()),
        i32::MIN => Some("-infinity".to_owned()),
        _ => civil(days.into()).map(|(day, era)| day + era),
    }
}

/// A timestamp by its distance from the start of 1970, with `zone` after the time.
pub(super) fn timestamp(microseconds: i128, zone: &str) -> Option<String> {
    match i64::try_from(microseconds) {
        Ok(LATEST_US) => return Some("infinity".to_owned()),
        Ok(EARLIEST_US) => return Some("-infinity".to_owned()),
        _ => {}
    }
    let (day, era) = civil(microseconds.div_euclid(DAY_US.into()).try_into().ok()?)?;
    Some(format!("{day} {}{zone}{era}", Clock(microseconds.rem_euclid(DAY_US.into()) as i64)))
}

/// The calendar repeats every 400 years, which takes it past the years that the library has.
fn civil(days: i64) -> Option<(String, &'static str)> {
    const CYCLE_DAYS: i64 = 146_097;
    let in_cycle = jiff::Timestamp::from_second(days.rem_euclid(CYCLE_DAYS) * 86_400).ok()?;
    let date = jiff::tz::Offset::UTC.to_datetime(in_cycle).date();
    let year = i64::from(date.year()) + 400 * days.div_euclid(CYCLE_DAYS);
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    Some((format!("{year:04}-{:02}-{:02}", date.month(), date.day()), era))
}

/// The microseconds from 1970 in UTC of `[+-]2024-02-29[T13:00:00.5][Z|+05:30]`.
pub(super) fn parse_moment(text: &str) -> Option<i128> {
    match text {
        "infinity" => return Some(LATEST_US.into()),
        "-infinity" => return Some(EARLIEST_US.into()),
        _ => {}
    }
    let (day, time) = text.split_once('T').unwrap_or((text.trim_end_matches('Z'), "00:00"));
    let (year, rest) = day.split_at_checked(day.len().checked_sub("-02-29".len())?)?;
    let day = match year.parse::<i32>().ok()? {
        year @ 1.. => format!("{year}{rest}"),
        year => format!("{}{rest} BC", 1 - i64::from(year)),
    };
    let Moment::At(date, _) = Moment::parse(&day)? else { return None };
    let (clock, offset) = parse_time(time)?;
    Some(date.microseconds(clock) - i128::from(offset.0))
}

/// The time and the offset of `13:00:00.5[Z|+05:30]`. `None` too if it is finer than a microsecond.
pub(super) fn parse_time(text: &str) -> Option<(Clock, Clock)> {
    let (clock, offset) = text.split_at(text.find(['Z', '+', '-']).unwrap_or(text.len()));
    let clock = match clock.split_once('.') {
        Some(_) => clock.trim_end_matches('0').trim_end_matches('.'),
        None => clock,
    };
    let offset = if matches!(offset, "" | "Z") { Clock(0) } else { Clock::parse(offset)? };
    Some((Clock::parse(clock)?, offset))
}

/// From `P1Y2M-3DT4H5M6.7S`, in which Debezium always has every part.
pub(super) fn interval(iso: &str) -> Option<String> {
    if iso.ends_with("infinity") {
        return Some(iso.to_owned());
    }
    let parts = iso.strip_prefix('P')?.replacen("DT", "D", 1);
    let parts: Vec<_> = parts.strip_suffix('S')?.split(['Y', 'M', 'D', 'H']).collect();
    let [years, months, days, hours, minutes, seconds] = parts[..] else { return None };
    let seconds = match seconds.strip_prefix('-') {
        Some(seconds) => -Clock::parse(&format!("0:0:{seconds}"))?.0,
        None => Clock::parse(&format!("0:0:{seconds}"))?.0,
    };
    let minutes = hours.parse::<i64>().ok()?.checked_mul(60)?.checked_add(minutes.parse().ok()?)?;
    let time = minutes.checked_mul(60_000_000)?.checked_add(seconds).filter(|it| *it > i64::MIN)?;

    let (mut text, mut plus) = (String::new(), "");
    for (amount, unit) in [(years, "year"), (months, "mon"), (days, "day")] {
        let amount: i32 = amount.parse().ok()?;
        if amount != 0 {
            let (sign, plural) = (if amount > 0 { plus } else { "" }, ["s", ""]);
            _ = write!(text, "{sign}{amount} {unit}{} ", plural[usize::from(amount == 1)]);
            plus = if amount < 0 { "+" } else { "" };
        }
    }
    if time != 0 || text.is_empty() {
        _ = write!(text, "{}{}", if time > 0 { plus } else { "" }, Clock(time));
    }
    Some(text.trim_end().to_owned())
}

/// From bytes that start with the lowest bits, with zeros in front up to `length`.
pub(super) fn bit_string(bytes: &[u8], length: usize) -> String {
    let bits: String = bytes.iter().rev().map(|byte| format!("{byte:08b}")).collect();
    let bits = bits.trim_start_matches('0');
    "0".repeat(length.saturating_sub(bits.len())) + bits
}

/// PostgreSQL's literal of an array.
pub(super) fn array(elements: impl Iterator<Item = Option<String>>) -> String {
    let quoted = elements.map(|element| {
        let Some(text) = element else { return "NULL".to_owned() };
        let is_special = |it: char| it.is_ascii_whitespace() || "{},\"\\\x0b".contains(it);
        if !text.is_empty() && !text.eq_ignore_ascii_case("null") && !text.contains(is_special) {
            return text;
        }
        format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
    });
    format!("{{{}}}", Vec::from_iter(quoted).join(","))
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_number_keeps_every_digit() {
        let json = |text: &str| RawValue::from_string(text.to_owned()).unwrap();
        for (value, scale, text) in [
            (r#""/w==""#, 2, Some("-0.01")),
            (r#""AIA=""#, 0, Some("128")),
            (r#""DA==""#, -3, Some("12000")),
            (r#""AA==""#, -3, Some("0")),
            ("-1.50E-3", 5, Some("-0.00150")),
            ("123456789012345678901234567890.1e2", 0, Some("12345678901234567890123456789010")),
            ("1e999999999999", 0, None),
            (r#""AA==""#, i64::MIN, None),
            (r#""12.5""#, 1, None),
        ] {
            assert_eq!(decimal(&json(value), scale).as_deref(), text, "{value}");
        }
    }

    #[test]
    fn a_moment_of_any_year_reads_back() {
        let mut random = StdRng::seed_from_u64(7);
        for _ in 0..20_000 {
            let microseconds = i128::from(random.random::<i64>() >> random.random_range(1..20));
            let text = timestamp(microseconds, "+00").unwrap();
            let Some(Moment::At(date, clock)) = Moment::parse(&text) else { panic!("{text}") };
            assert_eq!(date.microseconds(clock), microseconds, "{text}");
            assert_eq!(parse_moment(&format!("{date}T{clock:.6}Z")), Some(microseconds), "{text}");
        }
        assert_eq!(parse_moment("1970-01-01T05:30:00.000001000+05:30"), Some(1));
        assert_eq!(parse_moment("1970-01-01T00:00:00.0000001Z"), None);
        assert_eq!(date(-735_160).unwrap(), "0044-03-15 BC");
    }

    #[test]
    fn intervals_and_arrays_are_written_as_postgres_does() {
        for (iso, text) in [
            ("P1Y2M3DT4H5M6.5S", "1 year 2 mons 3 days 04:05:06.5"),
            ("P-1Y0M3DT-4H-5M-0.5S", "-1 years +3 days -04:05:00.5"),
            ("P0Y0M0DT0H0M0S", "00:00:00"),
        ] {
            assert_eq!(interval(iso).unwrap(), text);
        }
        let elements = [Some("a"), Some(""), Some("null"), None, Some(r#"q"\,"#)];
        let literal = array(elements.into_iter().map(|it| it.map(str::to_owned)));
        assert_eq!(literal, r#"{a,"","null",NULL,"q\"\\,"}"#);
    }
}
