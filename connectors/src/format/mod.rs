//! Changes as lines of JSON, for `forebay read`, the file sink and the webhook. `docs/formats.md`
//! describes them.
//!
//! A [`Format`] is what the user chose, and its [`Writer`] turns each change into lines: in Forebay's
//! own form (`changes`), in `debezium`'s or in `maxwell`'s.

mod changes;
mod debezium;
mod json;
mod maxwell;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use forebay_client::StoredRecord;

pub use self::changes::write_row;
use crate::debezium::event;
use crate::error::shorten;
use crate::sink::Delivery;
use crate::translate::Engine;
use crate::v1::Value;
use crate::v1::value::Kind;
use crate::{Error, Options, Result, Table, Tables};

/// A format with its settings. The default is `changes`.
#[derive(Clone, Debug, Default)]
pub struct Format(Choice);

#[derive(Clone, Debug, Default)]
enum Choice {
    #[default]
    Changes,
    Debezium(debezium::Settings),
    Maxwell,
}

impl Format {
    /// Takes `format` and the options that go with it.
    pub(crate) fn from_options(options: &mut Options) -> Result<Self> {
        let names = ["changes", "debezium", "maxwell"].map(|name| (name, name));
        Ok(Self(match options.one_of("format", &names)? {
            "debezium" => Choice::Debezium(debezium::Settings::take(options)?),
            "maxwell" => Choice::Maxwell,
            _ => Choice::Changes,
        }))
    }

    /// From `format` and the options that go with it, and no other.
    pub fn parse(options: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let mut options = Options::new(options);
        let format = Self::from_options(&mut options)?;
        options.finish().map(|()| format)
    }

    /// `stream` is the name of the pipeline, which some formats show.
    pub fn writer(&self, stream: &str) -> Writer {
        Writer(match &self.0 {
            Choice::Changes => Lines::Changes,
            Choice::Debezium(settings) => {
                Lines::Debezium(debezium::Writer::new(settings.clone(), stream))
            }
            Choice::Maxwell => Lines::Maxwell(maxwell::Writer::default()),
        })
    }
}

/// It remembers only what it has worked out about schemas, so a change gives the same bytes whenever
/// it is written. Keep one for many changes.
pub struct Writer(Lines);

enum Lines {
    Changes,
    Debezium(debezium::Writer),
    Maxwell(maxwell::Writer),
}

impl Writer {
    /// Appends no line, one or two, each a JSON object with its line feed. An error is a
    /// [`Delivery::refused`], and leaves `out` as it was.
    pub fn write(&mut self, delivery: &Delivery, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        let written = match &mut self.0 {
            Lines::Changes => {
                changes::write_change(out, delivery);
                Ok(())
            }
            Lines::Debezium(writer) => writer.write(delivery, out),
            Lines::Maxwell(writer) => writer.write(delivery, out),
        };
        written.map_err(|cause| {
            out.truncate(start);
            delivery.refused(cause)
        })
    }

    /// Like [`write`](Self::write), for a reader that is no sink. The record is a pipeline's, whose
    /// schemas `tables` fetches, or an ingested event.
    pub async fn write_record(
        &mut self,
        record: &StoredRecord,
        ends_transaction: bool,
        tables: &mut Tables,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if event::is_marked(&record.headers) {
            let written = match &self.0 {
                Lines::Debezium(writer) => writer.write_ingested(&record.value, out),
                _ => Err(
                    "it is an event of Debezium's; use the format debezium, or read a pipeline \
                     that takes this stream with --from debezium://STREAM"
                        .to_owned(),
                ),
            };
            let offset = record.offset;
            return written
                .map_err(|cause| Error::stop(format!("the record at offset {offset}: {cause}")));
        }
        let mut delivery = Delivery::decode(record.clone(), tables).await?;
        delivery.ends_transaction = ends_transaction;
        // Only `changes` can tell its reader that a copy was made for some sink alone.
        if delivery.change.only_for.is_empty() || matches!(self.0, Lines::Changes) {
            self.write(&delivery, out)?;
        }
        Ok(())
    }
}

/// What a format has worked out about each schema.
struct Layouts<L>(HashMap<String, L>);

impl<L> Default for Layouts<L> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<L> Layouts<L> {
    const MAX_CACHED: usize = 20_000;

    fn get(&mut self, table: &Table, make: impl FnOnce() -> L) -> &L {
        let id = table.schema_id();
        if !self.0.contains_key(id) {
            if self.0.len() == Self::MAX_CACHED {
                self.0.clear();
            }
            self.0.insert(id.to_owned(), make());
        }
        &self.0[id]
    }
}

/// Another engine's values are written by their kinds, as MySQL's are.
fn engine(table: &Table) -> Engine {
    Engine::of(table).unwrap_or(Engine::Mysql)
}

/// Whether an update is not known to have changed a value.
fn is_same(old: &Value, new: &Value) -> bool {
    match (&old.kind, &new.kind) {
        (Some(Kind::Unchanged(_)), _) | (_, Some(Kind::Unchanged(_))) => true,
        (Some(Kind::Float32(old)), Some(Kind::Float32(new))) => old.to_bits() == new.to_bits(),
        (Some(Kind::Float64(old)), Some(Kind::Float64(new))) => old.to_bits() == new.to_bits(),
        (old, new) => old == new,
    }
}

fn unfit(column: &str, value: &Kind) -> String {
    let what = match value {
        Kind::Binary(_) => "bytes that are neither Unicode nor of its type".to_owned(),
        Kind::Text(text) => format!("{:?}, which is not of its type", shorten(text, 60)),
        _ => "a value that is not of its type".to_owned(),
    };
    format!("column {column:?} has {what}; leave the column out, or use the format changes")
}
