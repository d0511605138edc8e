//! What snapshots, folders and columns are called. Readers rely on all of it.

use std::collections::HashSet;
use std::fmt::Write;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use xxhash_rust::xxh3::xxh3_64;

use crate::v1::TableName;

/// Readers make a column of each.
const PARTITION_KEYS: [&str; 2] = ["snapshot", "table"];
/// A file system takes 255.
const MAX_FOLDER_BYTES: usize = 220;

/// The snapshot as of a time: `20260301T170000Z`, with a fraction if that has one.
pub(super) fn time(time_us: i64) -> String {
    match Timestamp::from_microsecond(time_us) {
        Ok(time) => time.strftime("%Y%m%dT%H%M%S%.fZ").to_string(),
        Err(_) => time_us.to_string(),
    }
}

/// The snapshot as of an offset. The time in front sorts it among the others.
pub(super) fn offset(offset: u64, commit_time_us: i64) -> String {
    format!("{}-{offset}", time(commit_time_us - commit_time_us.rem_euclid(1_000_000)))
}

pub(super) fn snapshot_folder(snapshot: &str) -> String {
    format!("snapshot={snapshot}")
}

/// For the folder of a snapshot as of a whole second.
pub(super) fn time_of_folder(folder: &str) -> Option<i64> {
    let civil = DateTime::strptime("snapshot=%Y%m%dT%H%M%SZ", folder).ok()?;
    let time_us = Offset::UTC.to_timestamp(civil).ok()?.as_microsecond();
    (snapshot_folder(&time(time_us)) == folder).then_some(time_us)
}

/// No two tables have the same.
pub(super) fn table_folder(table: &TableName) -> String {
    let folder = format!("table={}.{}", escape(&table.namespace), escape(&table.name));
    if folder.len() <= MAX_FOLDER_BYTES {
        return folder;
    }
    // Cutting at a `%` leaves no half of an escape, and the bytes of one character stay together.
    let is_cut = |at: &usize| {
        let is_in_escape = folder.as_bytes()[at - 2..*at].contains(&b'%');
        let continues = matches!(folder.as_bytes()[*at..], [b'%', b'8' | b'9' | b'A' | b'B', ..]);
        folder.is_char_boundary(*at) && !is_in_escape && !continues
    };
    let end = (2..MAX_FOLDER_BYTES - 17).rfind(is_cut).unwrap_or(0);
    format!("{}~{:016x}", &folder[..end], xxh3_64(folder.as_bytes()))
}

/// A table's file, from the snapshot's folder. Every table has the first.
pub(super) fn part(table: &TableName, number: usize) -> String {
    format!("{}/part-{number:05}.parquet", table_folder(table))
}

/// Whether [`part`] may have given this path.
pub(super) fn is_part(path: &str) -> bool {
    let number = || {
        let (_, file) = path.strip_prefix("table=")?.split_once('/')?;
        file.strip_prefix("part-")?.strip_suffix(".parquet")
    };
    number().is_some_and(|it| it.len() >= 5 && it.bytes().all(|it| it.is_ascii_digit()))
}

fn escape(name: &str) -> String {
    let mut escaped = String::new();
    for character in name.chars() {
        if character.is_alphanumeric() || matches!(character, '_' | '-') {
            escaped.push(character);
        } else {
            for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                _ = write!(escaped, "%{byte:02X}");
            }
        }
    }
    escaped
}

/// Gives out names of columns that differ by more than case, as readers need.
pub(super) struct Columns {
    /// In lower case, as are the next.
    taken: HashSet<String>,
    /// The table's own, which no other column gets.
    reserved: HashSet<String>,
}

impl Columns {
    pub fn new<'a>(own: impl Iterator<Item = &'a str>) -> Self {
        let taken = PARTITION_KEYS.map(str::to_owned).into();
        Self { taken, reserved: own.map(str::to_lowercase).collect() }
    }

    /// For one of the table's own.
    pub fn own(&mut self, name: &str) -> String {
        if self.taken.insert(name.to_lowercase()) { name.to_owned() } else { self.added(name) }
    }

    pub fn added(&mut self, wanted: &str) -> String {
        let (mut name, mut number) = (wanted.to_owned(), 1);
        while self.reserved.contains(&name.to_lowercase())
            || !self.taken.insert(name.to_lowercase())
        {
            number += 1;
            name = format!("{wanted}_{number}");
        }
        name
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::percent_decode_str;

    use super::*;

    fn folder(namespace: &str, name: &str) -> String {
        table_folder(&TableName { namespace: namespace.into(), name: name.into() })
    }

    #[test]
    fn a_table_has_one_folder_of_its_own_whatever_its_name() {
        assert_eq!(folder("public", "Заказ_1"), "table=public.Заказ_1");
        assert_eq!(folder("a.b", "../c=%*\n"), "table=a%2Eb.%2E%2E%2Fc%3D%25%2A%0A");
        assert_ne!(folder("a.b", "c"), folder("a", "b.c"));
        for filler in ["表", "🙂", "%", "é."] {
            for lead in ["", "a", "aa", "aaa"] {
                let long = |end| folder(lead, &(filler.repeat(90) + end));
                assert!(long("1").len() <= MAX_FOLDER_BYTES && long("1") != long("2"));
                let decoded = percent_decode_str(&long("1")).decode_utf8().unwrap().into_owned();
                let kept = decoded.rsplit_once('~').unwrap().0;
                assert!(format!("table={lead}.{}", filler.repeat(90)).starts_with(kept), "{kept}");
            }
        }
    }

    #[test]
    fn a_column_keeps_its_name_unless_a_reader_would_confuse_it() {
        let own = ["a", "A", "a_2", "Table", "b__text"];
        let mut columns = Columns::new(own.into_iter());
        assert_eq!(own.map(|it| columns.own(it)), ["a", "A_3", "a_2", "Table_2", "b__text"]);
        assert_eq!(columns.added("B__text"), "B__text_2");
    }

    #[test]
    fn only_a_whole_second_is_read_back_from_a_folder() {
        let second = 1_772_384_400_000_000;
        assert_eq!(time(second), "20260301T170000Z");
        assert_eq!(time(second + 500), "20260301T170000.0005Z");
        assert_eq!(offset(7, second + 500), "20260301T170000Z-7");
        let read = |name: String| time_of_folder(&snapshot_folder(&name));
        let times = [time(second), time(second + 500), offset(7, second)].map(read);
        assert_eq!(times, [Some(second), None, None]);
    }
}
