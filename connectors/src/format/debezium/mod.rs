//! Debezium's change events.
//!
//! An event that was ingested is given back as it came. For a captured change, this module writes the
//! envelope and `fields` the rows, with the `encoding` and the `schema` that `types` chooses for each
//! column.

mod decimal;
mod encoding;
mod fields;
mod schema;
mod settings;
mod types;

use std::io::Write;

use self::fields::{Field, Image};
pub(super) use self::settings::Settings;
use super::{Layouts, json};
use crate::Table;
use crate::debezium::event::Event;
use crate::postgres::source::Lsn;
use crate::sink::Delivery;
use crate::translate::Engine;
use crate::v1::{Change, DynamodbOrigin, MysqlOrigin, Operation, PostgresOrigin, Row, origin};

pub(super) struct Writer {
    settings: Settings,
    topic_prefix: String,
    layouts: Layouts<Layout>,
}

/// All that the events of one schema share.
struct Layout {
    fields: Vec<Field>,
    engine: Engine,
    /// What comes before the payload, if it has a wrapper.
    wrapper: Vec<u8>,
    /// Three runs of the members of `source`.
    connector: Vec<u8>,
    database: Vec<u8>,
    table: Vec<u8>,
}

impl Writer {
    pub fn new(settings: Settings, stream: &str) -> Self {
        let topic_prefix = settings.topic_prefix.clone().unwrap_or_else(|| stream.to_owned());
        Self { settings, topic_prefix, layouts: Layouts::default() }
    }

    pub fn write_ingested(&self, stored: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        let not_json = || "it is marked as an event of Debezium's, but is not JSON".to_owned();
        let whole = str::from_utf8(stored).map_err(|_| not_json())?;
        let event = Event::new(whole);
        let text = if self.settings.has_schemas { whole } else { event.payload };
        // Anyone may set the mark, so only what has just been parsed as a change is trusted.
        match event.fields.op.is_some() && memchr::memchr2(b'\n', b'\r', stored).is_none() {
            true => out.extend_from_slice(text.as_bytes()),
            false => out.extend_from_slice(&json::compact(text).ok_or_else(not_json)?),
        }
        out.push(b'\n');
        Ok(())
    }

    pub fn write(&mut self, delivery: &Delivery, out: &mut Vec<u8>) -> Result<(), String> {
        let Delivery { change, table: Some(table), .. } = delivery else { return Ok(()) };
        if let Some(origin::Engine::Debezium(origin)) = engine_of(change)
            && !origin.event.is_empty()
        {
            return self.write_ingested(&origin.event, out);
        }
        let operation = match change.operation() {
            Operation::Insert => 'c',
            Operation::CopiedRow => 'r',
            Operation::Update => 'u',
            Operation::Delete | Operation::RetractedRow => 'd',
            Operation::Truncate => 't',
            _ => return Ok(()),
        };
        let Self { settings, topic_prefix, layouts } = self;
        if settings.skipped_operations.contains(operation) {
            return Ok(());
        }
        let layout = layouts.get(table, || Layout::new(table, topic_prefix, settings));
        let (before, after) = (change.before.as_ref(), change.after.as_ref());
        if operation == 'u' && changes_key(table, change) {
            // Only the PostgreSQL connector also skips the halves of an update.
            let is_skipped = |half| {
                layout.engine == Engine::Postgres && settings.skipped_operations.contains(half)
            };
            let halves = [('d', before, None), ('c', None, after)].into_iter();
            return halves
                .filter(|half| !is_skipped(half.0))
                .try_for_each(|half| layout.write(delivery, half, out));
        }
        layout.write(delivery, (operation, before, after), out)
    }
}

impl Layout {
    fn new(table: &Table, topic_prefix: &str, settings: &Settings) -> Self {
        let engine = super::engine(table);
        let (fields, schemas) = fields::of(table, engine, settings).into_iter().unzip();
        let [mut wrapper, mut connector, mut database, mut name] = [const { Vec::new() }; 4];
        if settings.has_schemas {
            let topic = format!("{topic_prefix}.{}", table.subject());
            let schema = schema::envelope(&topic, engine, schemas);
            _ = write!(wrapper, "{{\"schema\":{schema},\"payload\":");
        }
        _ = write!(
            connector,
            ",\"source\":{{\"version\":\"forebay-{}\"",
            env!("CARGO_PKG_VERSION")
        );
        json::field(&mut connector, "connector", schema::connector(engine));
        json::field(&mut connector, "name", topic_prefix);
        if engine == Engine::Postgres {
            json::field(&mut database, "db", &table.schema().database);
            json::field(&mut name, "schema", &table.name().namespace);
        } else {
            json::field(&mut database, "db", &table.name().namespace);
        }
        json::field(&mut name, "table", &table.name().name);
        Self { fields, engine, wrapper, connector, database, table: name }
    }

    fn write(
        &self,
        delivery: &Delivery,
        (operation, before, after): (char, Option<&Row>, Option<&Row>),
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let is_copied =
            matches!(delivery.change.operation(), Operation::CopiedRow | Operation::RetractedRow);
        out.extend_from_slice(&self.wrapper);
        for (key, row, image) in
            [("{\"before\":", before, Image::Before), (",\"after\":", after, Image::After)]
        {
            out.extend_from_slice(key.as_bytes());
            match row {
                Some(row) => fields::write_row(
                    &self.fields,
                    row,
                    if is_copied { Image::Copied } else { image },
                    out,
                )?,
                None => out.extend_from_slice(b"null"),
            }
        }
        self.write_source(&delivery.change, is_copied, out);
        out.extend_from_slice(b",\"transaction\":null");
        json::field(out, "op", &operation);
        json::field(out, "ts_ms", &delivery.append_time_us.div_euclid(1000));
        write_fine_times(delivery.append_time_us, out);
        out.extend_from_slice(if self.wrapper.is_empty() { b"}\n" } else { b"}}\n" });
        Ok(())
    }

    fn write_source(&self, change: &Change, is_copied: bool, out: &mut Vec<u8>) {
        let time_us = change.origin.as_ref().map_or(0, |origin| origin.commit_time_us);
        out.extend_from_slice(&self.connector);
        json::field(out, "ts_ms", &time_us.div_euclid(1000));
        json::field(out, "snapshot", if is_copied { "true" } else { "false" });
        out.extend_from_slice(&self.database);
        if self.engine == Engine::Postgres {
            let PostgresOrigin { lsn, xid } = match engine_of(change) {
                Some(origin::Engine::Postgres(origin)) => *origin,
                _ => PostgresOrigin::default(),
            };
            let commit = change.id.as_ref().and_then(|id| id.position.parse().ok());
            let Lsn(commit) = commit.unwrap_or_default();
            // A copied row has no record of its own in the log.
            let lsn = if lsn == 0 { commit } else { lsn };
            _ = write!(out, r#","sequence":"[\"{commit}\",\"{lsn}\"]""#);
            write_fine_times(time_us, out);
            out.extend_from_slice(&self.table);
            json::field(out, "txId", &Some(xid).filter(|xid| *xid != 0));
            json::field(out, "lsn", &lsn);
            out.extend_from_slice(br#","xmin":null,"origin":null,"origin_lsn":null}"#);
        } else if self.engine == Engine::Dynamodb {
            let DynamodbOrigin { shard_id, sequence_number, expired } = match engine_of(change) {
                Some(origin::Engine::Dynamodb(origin)) => origin,
                _ => &DynamodbOrigin::default(),
            };
            out.extend_from_slice(b",\"sequence\":null");
            write_fine_times(time_us, out);
            out.extend_from_slice(&self.table);
            for (key, text) in [("shard_id", shard_id), ("sequence_number", sequence_number)] {
                json::field(out, key, &Some(text).filter(|text| !text.is_empty()));
            }
            json::field(out, "expired", expired);
            out.push(b'}');
        } else {
            let MysqlOrigin { server_id, gtid, file, offset, row } = match engine_of(change) {
                Some(origin::Engine::Mysql(origin)) => origin,
                _ => &MysqlOrigin::default(),
            };
            out.extend_from_slice(b",\"sequence\":null");
            write_fine_times(time_us, out);
            out.extend_from_slice(&self.table);
            json::field(out, "server_id", server_id);
            json::field(out, "gtid", &Some(gtid).filter(|gtid| !gtid.is_empty()));
            json::field(out, "file", file);
            json::field(out, "pos", offset);
            json::field(out, "row", row);
            out.extend_from_slice(br#","thread":null,"query":null}"#);
        }
    }
}

fn write_fine_times(time_us: i64, out: &mut Vec<u8>) {
    json::field(out, "ts_us", &time_us);
    json::field(out, "ts_ns", &time_us.saturating_mul(1000));
}

fn engine_of(change: &Change) -> Option<&origin::Engine> {
    change.origin.as_ref()?.engine.as_ref()
}

fn changes_key(table: &Table, change: &Change) -> bool {
    let (Some(before), Some(after)) = (&change.before, &change.after) else { return false };
    let values = |at| before.values.get(at).zip(after.values.get(at));
    table.key().filter_map(values).any(|(old, new)| !super::is_same(old, new))
}
