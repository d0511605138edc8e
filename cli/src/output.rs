//! What goes to stdout: tables for people and JSON for scripts.

use std::borrow::Cow;
use std::io::{self, Write};
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytesize::ByteSize;
use clap::Args;
use comfy_table::{Table, presets};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::exit::StdoutClosed;
use crate::terminal::printable;

#[derive(Args)]
pub struct Style {
    /// Print JSON, whose fields scripts can rely on
    #[arg(long)]
    pub json: bool,
}

impl Style {
    /// What every `ls` prints: an array, or a table.
    pub fn print_list<T, const N: usize>(
        &self,
        items: Vec<T>,
        to_json: impl Fn(&T) -> Value,
        header: [&str; N],
        to_row: impl Fn(T) -> [String; N],
    ) -> Result<()> {
        match self.json {
            true => print_json(&items.iter().map(to_json).collect()),
            false => print_table(header, items.into_iter().map(to_row)),
        }
    }
}

pub fn print_json(value: &Value) -> Result<()> {
    print(&format!("{value:#}"))
}

pub fn print_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    print(&align([header.map(str::to_owned)].into_iter().chain(rows)))
}

/// Prints one labelled value on each line.
pub fn print_fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> Result<()> {
    print(&align(fields.into_iter().map(|(label, value)| [format!("{label}:"), value])))
}

/// Prints text that others may have written, or nothing if it is empty.
pub fn print_lines(text: &str) -> Result<()> {
    text.lines().try_for_each(|line| print(&printable(line)))
}

fn align<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.map(|row| row.map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Prints our own text as it is.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    writeln!(stdout, "{text}").and_then(|()| stdout.flush()).map_err(write_error)
}

pub fn write_error(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => StdoutClosed.into(),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    }
}

/// The JSON field for opaque bytes: `name` if they are UTF-8, else `name_base64`.
pub fn bytes_field<'a>(name: &'a str, bytes: &'a [u8]) -> (Cow<'a, str>, Cow<'a, str>) {
    match str::from_utf8(bytes) {
        Ok(text) => (name.into(), text.into()),
        Err(_) => (format!("{name}_base64").into(), BASE64_STANDARD.encode(bytes).into()),
    }
}

/// Opaque bytes for a table: short text as it is, and otherwise only their size.
pub fn opaque(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok("") => "none".to_owned(),
        Ok(text) if text.len() <= 512 => text.to_owned(),
        _ => format!("{} (see --json)", size(bytes.len() as u64)),
    }
}

/// RFC 3339 in UTC with microseconds, for the times that it can express.
pub fn exact_time(micros: i64) -> Option<String> {
    const YEAR_ZERO_MICROS: i64 = -62_167_219_200_000_000;
    let time = Timestamp::from_microsecond(micros).ok().filter(|_| micros >= YEAR_ZERO_MICROS)?;
    Some(format!("{time:.6}"))
}

pub fn time(micros: i64) -> String {
    Timestamp::from_microsecond(micros).map_or_else(|_| micros.to_string(), |t| format!("{t:.0}"))
}

pub fn duration(millis: u64) -> String {
    humantime::format_duration(Duration::from_millis(millis)).to_string()
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// Shows a limit for which 0 means none.
pub fn limit(value: u64, show: impl FnOnce(u64) -> String) -> String {
    if value == 0 { "unlimited".to_owned() } else { show(value) }
}

pub fn offsets_text(stream: &str, offsets: &Range<u64>) -> String {
    format!("offsets [{}, {}) of stream {stream:?}", offsets.start, offsets.end)
}

pub fn offsets_json(stream: &str, offsets: &Range<u64>) -> Value {
    json!({ "stream": stream, "start_offset": offsets.start, "end_offset": offsets.end })
}

/// "1 record", "2 records".
pub fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_are_aligned_and_cannot_break_out_of_their_row() {
        let rows = [["NAME", "END"], ["a\nb\x1b", "7"]].map(|row| row.map(str::to_owned));
        assert_eq!(align(rows.into_iter()), "NAME        END\na\\nb\\u{1b}  7");
    }

    #[test]
    fn exact_times_keep_microseconds_or_decline() {
        assert_eq!(exact_time(1_000_010).unwrap(), "1970-01-01T00:00:01.000010Z");
        assert_eq!(exact_time(-62_167_219_200_000_000).unwrap(), "0000-01-01T00:00:00.000000Z");
        assert_eq!(exact_time(-62_167_219_200_000_001), None);
        assert_eq!(exact_time(i64::MAX), None);
    }
}
