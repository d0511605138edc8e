//! Dates, times and intervals, from the text that sources capture to numbers and ISO 8601.
//!
//! The calendar is worked out here because PostgreSQL's years run far past those of date libraries.

use std::fmt::{self, Display, Formatter};

pub(crate) const DAY_US: i64 = 24 * HOUR_US;
const HOUR_US: i64 = 60 * MINUTE_US;
const MINUTE_US: i64 = 60 * SECOND_US;
const SECOND_US: i64 = 1_000_000;
/// The numbers that PostgreSQL's JDBC driver has for the two infinities.
pub(crate) const LATEST_US: i64 = 9_223_372_036_825_200_000;
pub(crate) const EARLIEST_US: i64 = -9_223_372_036_832_400_000;

/// A date or a timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Moment {
    At(Date, Clock),
    Infinity,
    MinusInfinity,
    /// MySQL's zero date, or another that the calendar lacks.
    Invalid,
}

/// The year before 1 is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Date {
    year: i32,
    month: u8,
    day: u8,
}

/// Microseconds from midnight. MySQL's TIME may be negative, and longer than a day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Clock(pub i64);

impl Moment {
    /// From `2024-02-29[ 13:00:00[.5]][+00][ BC]`.
    pub fn parse(text: &str) -> Option<Self> {
        match text {
            "infinity" => return Some(Self::Infinity),
            "-infinity" => return Some(Self::MinusInfinity),
            _ => {}
        }
        let (text, is_bc) = text.strip_suffix(" BC").map_or((text, false), |text| (text, true));
        let text = text.strip_suffix("+00").unwrap_or(text);
        let (date, clock) = match text.split_once(' ') {
            Some((date, clock)) => (date, Clock::parse(clock)?),
            None => (text, Clock(0)),
        };
        let mut parts = date.splitn(3, '-');
        let year: i32 = parts.next()?.parse().ok()?;
        let (month, day) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let date = Date { year: if is_bc { 1 - year } else { year }, month, day };
        Some(if date.is_real() { Self::At(date, clock) } else { Self::Invalid })
    }
}

impl Date {
    fn is_leap(self) -> bool {
        self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0)
    }

    fn is_real(self) -> bool {
        let length = match self.month {
            2 => 28 + u8::from(self.is_leap()),
            4 | 6 | 9 | 11 => 30,
            1..=12 => 31,
            _ => 0,
        };
        (1..=length).contains(&self.day)
    }

    /// From 1970-01-01.
    pub fn days(self) -> i64 {
        const BEFORE_MONTH: [i64; 12] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334];
        let before_year = |year: i64| {
            let past = year - 1;
            past * 365 + past.div_euclid(4) - past.div_euclid(100) + past.div_euclid(400)
        };
        let leap_day = i64::from(self.month > 2 && self.is_leap());
        let in_year = BEFORE_MONTH[usize::from(self.month) - 1] + leap_day + i64::from(self.day);
        before_year(self.year.into()) - before_year(1970) + in_year - 1
    }

    /// From the start of 1970. PostgreSQL's last years do not fit 64 bits.
    pub fn microseconds(self, clock: Clock) -> i128 {
        i128::from(self.days()) * i128::from(DAY_US) + i128::from(clock.0)
    }
}

impl Display for Date {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let sign = match self.year {
            ..0 => "-",
            0..10_000 => "",
            _ => "+",
        };
        write!(f, "{sign}{:04}-{:02}-{:02}", self.year.unsigned_abs(), self.month, self.day)
    }
}

impl Clock {
    /// From `[-]838:59:59[.5]`, where the minutes and seconds may be missing.
    pub fn parse(text: &str) -> Option<Self> {
        let (sign, text) = match text.strip_prefix('-') {
            Some(text) => (-1, text),
            None => (1, text.strip_prefix('+').unwrap_or(text)),
        };
        let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
        let missing_digits = 6u32.checked_sub(u32::try_from(fraction.len()).ok()?)?;
        let mut total = i64::from(fraction.parse::<u32>().ok()?) * 10i64.pow(missing_digits);
        for (part, unit) in whole.splitn(3, ':').zip([HOUR_US, MINUTE_US, SECOND_US]) {
            let part = i64::from(part.parse::<u32>().ok()?);
            total = total.checked_add(part.checked_mul(unit)?)?;
        }
        Some(Self(sign * total))
    }

    /// The time in UTC of one such as `13:00:00+05:30`.
    pub fn parse_zoned(text: &str) -> Option<Self> {
        let (clock, offset) = text.split_at(text.find(['+', '-'])?);
        Some(Self(Self::parse(clock)?.0.checked_sub(Self::parse(offset)?.0)?.rem_euclid(DAY_US)))
    }
}

/// The fraction has as many digits as the precision asks for, or else as it needs.
impl Display for Clock {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (sign, total) = (if self.0 < 0 { "-" } else { "" }, self.0.abs());
        let (hours, minutes) = (total / HOUR_US, total / MINUTE_US % 60);
        write!(f, "{sign}{hours:02}:{minutes:02}:{:02}", total / SECOND_US % 60)?;
        write_fraction(f, total % SECOND_US)
    }
}

fn write_fraction(f: &mut Formatter<'_>, microseconds: i64) -> fmt::Result {
    let is_enough = |digits: &usize| microseconds % 10i64.pow(6 - *digits as u32) == 0;
    match (f.precision().unwrap_or(0).min(6)..6).find(is_enough).unwrap_or(6) {
        0 => Ok(()),
        digits => write!(f, ".{:0digits$}", microseconds / 10i64.pow(6 - digits as u32)),
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Interval {
    years: i32,
    months: i32,
    days: i32,
    microseconds: i64,
}

impl Interval {
    /// From PostgreSQL's own style: `1 year 2 mons -3 days +04:05:06.7`.
    pub fn parse(text: &str) -> Option<Self> {
        let (mut interval, mut words) = (Self::default(), text.split(' '));
        while let Some(amount) = words.next() {
            match words.next().map(|unit| unit.trim_end_matches('s')) {
                Some("year") => interval.years = amount.parse().ok()?,
                Some("mon") => interval.months = amount.parse().ok()?,
                Some("day") => interval.days = amount.parse().ok()?,
                Some(_) => return None,
                None => interval.microseconds = Clock::parse(amount)?.0,
            }
        }
        Some(interval)
    }

    /// A month is a twelfth of 365.25 days. The longest intervals give the largest number.
    pub fn microseconds(self) -> i64 {
        const MONTH_US: i64 = DAY_US * 1461 / 48;
        let months = i128::from(self.years) * 12 + i128::from(self.months);
        let total = months * i128::from(MONTH_US)
            + i128::from(self.days) * i128::from(DAY_US)
            + i128::from(self.microseconds);
        total.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }
}

/// `P1Y2M-3DT4H5M6.7S`.
impl Display for Interval {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { years, months, days, microseconds } = *self;
        let (hours, minutes) = (microseconds / HOUR_US, microseconds / MINUTE_US % 60);
        let rest = microseconds % MINUTE_US;
        let (sign, seconds) = (if rest < 0 { "-" } else { "" }, rest.abs() / SECOND_US);
        write!(f, "P{years}Y{months}M{days}DT{hours}H{minutes}M{sign}{seconds}")?;
        write_fraction(f, rest.abs() % SECOND_US)?;
        f.write_str("S")
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_calendar_agrees_with_a_library_in_all_its_years() {
        let mut random = StdRng::seed_from_u64(2);
        let [first, last] =
            [jiff::Timestamp::MIN, jiff::Timestamp::MAX].map(|it| it.as_microsecond());
        for _ in 0..20_000 {
            let microseconds = random.random_range(first..last);
            let moment = jiff::Timestamp::from_microsecond(microseconds).unwrap();
            let civil = jiff::tz::Offset::UTC.to_datetime(moment);
            let (year, era) =
                if civil.year() > 0 { (civil.year(), "") } else { (1 - civil.year(), " BC") };
            let (month, day, time) = (civil.month(), civil.day(), civil.time());
            let text = format!("{year:04}-{month:02}-{day:02} {time}+00{era}");
            let Some(Moment::At(date, clock)) = Moment::parse(&text) else { panic!("{text}") };
            assert_eq!(date.microseconds(clock), i128::from(microseconds), "{text}");
            assert_eq!(clock.to_string(), time.to_string());
        }
    }

    #[test]
    fn a_day_that_the_calendar_lacks_is_told_from_what_is_no_date() {
        for text in ["0000-00-00", "2024-00-10 00:00:00", "2023-02-29", "2024-13-01"] {
            assert_eq!(Moment::parse(text), Some(Moment::Invalid), "{text}");
        }
        for text in ["", "now", "2024-01", "2024-01-01 4294967295:00:00", "1-1-1 1:1:1.1234567"] {
            assert_eq!(Moment::parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_clock_keeps_its_sign_and_its_length() {
        for text in ["-838:59:59", "-00:00:00.000001", "24:00:00", "01:02:03.4"] {
            assert_eq!(Clock::parse(text).unwrap().to_string(), text);
        }
        assert_eq!(format!("{:.3}", Clock(1_500_000)), "00:00:01.500");
        assert_eq!(Clock::parse_zoned("01:00:00+05:30").unwrap().to_string(), "19:30:00");
    }

    #[test]
    fn an_interval_has_a_sign_for_each_part() {
        let interval = Interval::parse("-1 years +2 mons 3 days -04:05:00.5").unwrap();
        assert_eq!(interval.to_string(), "P-1Y2M3DT-4H-5M-0.5S");
        assert_eq!(Interval::parse("1 year").unwrap().microseconds(), 31_557_600 * SECOND_US);
        assert_eq!(Interval::parse("178000000 years").unwrap().microseconds(), i64::MAX);
    }
}
