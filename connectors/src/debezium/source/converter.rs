//! Turns events into changes, one at a time, and keeps what is known of each table. It does no I/O.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::envelope::{Image, Provenance};
use super::evolution::{Known, Sight};
use super::rows::{Reader, Side};
use super::settings::Config;
use super::wrapper::{self, Field};
use crate::debezium::event::{Event, Shape, parse};
use crate::table::subject;
use crate::v1::origin::Engine;
use crate::v1::value::Kind;
use crate::v1::{Change, DebeziumOrigin, Operation, Origin, Row, TableName, Value};
use crate::{Error, Result, Table};

/// What one event comes to.
#[derive(Default)]
pub(super) struct Converted {
    /// They lack their ids.
    pub changes: Vec<(Arc<Table>, Change)>,
    /// Edits of the source's state, by table.
    pub state: Vec<(String, Option<Bytes>)>,
    pub warnings: Vec<String>,
    /// It is no event of Debezium's about a table, a transaction or a schema.
    pub is_unknown: bool,
    /// For a change of PostgreSQL's, which record of its log it is from.
    pub lsn: Option<u64>,
}

pub(super) struct Converter<'a> {
    config: &'a Config,
    /// By `namespace.name`.
    tables: HashMap<String, Tracked>,
}

struct Tracked {
    known: Known,
    /// The latest wrapper's schema, and what it says. Most events repeat it.
    wrapper: Option<(String, Arc<[Field]>)>,
    /// Since the task started, which may have brought other keys and other columns to leave out.
    is_checked: bool,
}

/// An event of a table, taken apart.
struct Envelope<'a> {
    offset: u64,
    schema: Option<&'a RawValue>,
    source: Provenance,
    name: TableName,
    before: Option<Image<'a>>,
    after: Option<(Image<'a>, Side)>,
    operation: Operation,
}

impl<'a> Converter<'a> {
    pub fn new(config: &'a Config, state: BTreeMap<String, Bytes>) -> Result<Self> {
        let tracked = |(subject, stored)| {
            let known = Known::decode(stored)?;
            Ok((subject, Tracked { known, wrapper: None, is_checked: false }))
        };
        Ok(Self { config, tables: state.into_iter().map(tracked).collect::<Result<_>>()? })
    }

    pub fn convert(&mut self, offset: u64, value: &Bytes) -> Result<Converted> {
        let mut converted = Converted::default();
        let event = Event::from_bytes(value).unwrap_or_else(|| Event::new("?"));
        match event.shape() {
            Shape::Change => match Envelope::of(offset, &event) {
                Some(envelope) => {
                    let subject = subject(&envelope.name);
                    let taken = self.take_change(&subject, &envelope, value, &mut converted);
                    taken.map_err(|error| error.context(format_args!("table {subject}")))?;
                }
                None => converted.is_unknown = true,
            },
            Shape::SchemaChange => self.take_ddl(offset, &event, &mut converted),
            Shape::Begin | Shape::End | Shape::Heartbeat | Shape::Message => {}
            // A tombstone, as a dump of a Kafka topic has after each delete.
            Shape::Unknown => converted.is_unknown = event.payload != "null",
        }
        Ok(converted)
    }

    fn take_change(
        &mut self,
        subject: &str,
        envelope: &Envelope,
        event: &Bytes,
        out: &mut Converted,
    ) -> Result<()> {
        let Envelope { offset, source, name, before, after, .. } = envelope;
        let (config, mut operation) = (self.config, envelope.operation);
        if !config.selection.has_table(name)
            || (operation == Operation::CopiedRow && !config.takes_snapshot)
        {
            return Ok(());
        }
        // Nothing names a column of it yet, and no row of it has been passed on that could be removed.
        if operation == Operation::Truncate
            && envelope.schema.is_none()
            && !self.tables.contains_key(subject)
            && config.key(name)?.is_empty()
        {
            out.warnings.push(format!(
                "table {subject}: a truncate came before its first row, and is not passed on; if a target \
                 has the table, remove its older rows"
            ));
            return Ok(());
        }
        let (fields, is_settled) = self.fields(subject, envelope)?;
        let reader = Reader { config, name, engine: source.engine(), fields: fields.as_deref() };
        let rows = |known: &Known| -> Result<(Option<Row>, Option<Row>)> {
            let before = before.as_ref().map(|image| reader.row(known, image, Side::Before));
            let after = after.as_ref().map(|(image, side)| reader.row(known, image, *side));
            Ok((before.transpose()?, after.transpose()?))
        };
        // Only an event that does not fit is compared with what is known.
        let fitting = self.tables.get(subject).filter(|_| is_settled);
        let (before, after) = match fitting.and_then(|tracked| rows(&tracked.known).ok()) {
            Some(rows) => rows,
            None => rows(self.follow(subject, envelope, &reader, &fields, out)?)?,
        };

        let Some(tracked) = self.tables.get(subject) else { return Ok(()) };
        let table = tracked.known.table.clone();
        if before.is_none()
            && (operation == Operation::Delete
                || (operation == Operation::Update && !table.has_key()))
        {
            return Err(Error::stop(
                "the event lacks the old row; give the table a key, or set its REPLICA IDENTITY to FULL",
            ));
        }
        // A table with no key takes copied rows only between the marks of a copy, which events lack.
        if operation == Operation::CopiedRow && !table.has_key() {
            operation = Operation::Insert;
        }
        let images = envelope.before.iter().chain(envelope.after.iter().map(|(image, _)| image));
        let mut members = images.flat_map(|image| &image.0);
        let is_whole = members.all(|(column, _)| config.selection.has_column(name, column));
        let event = if is_whole { event.clone() } else { Bytes::new() };
        out.changes
            .push((table, Change { before, after, ..change(operation, source, *offset, event) }));
        out.lsn = source.lsn.as_u64();
        Ok(())
    }

    /// What the wrapper says, and whether the event is sure to have the columns that are known.
    fn fields(&self, subject: &str, envelope: &Envelope) -> Result<(Option<Arc<[Field]>>, bool)> {
        let tracked = self.tables.get(subject).filter(|tracked| tracked.is_checked);
        let Some(schema) = envelope.schema else {
            let has_columns = |tracked: &Tracked| {
                let Some((image, _)) = &envelope.after else { return true };
                let is_taken = |name: &&str| self.config.selection.has_column(&envelope.name, name);
                let names = image.0.iter().map(|member| &*member.0).filter(is_taken);
                names.eq(tracked.known.table.columns().iter().map(|column| column.name.as_str()))
            };
            return Ok((None, tracked.is_some_and(|it| !it.known.is_wrapped && has_columns(it))));
        };
        if let Some((text, fields)) = tracked.and_then(|tracked| tracked.wrapper.as_ref())
            && text == schema.get()
        {
            return Ok((Some(fields.clone()), true));
        }
        match wrapper::fields(schema, envelope.source.engine()) {
            Some(fields) => Ok((Some(fields.into()), false)),
            None => Err(Error::stop("the event's schema does not describe a row")),
        }
    }

    /// Makes the table fit the event.
    fn follow(
        &mut self,
        subject: &str,
        Envelope { offset, schema, source, name, before, after, .. }: &Envelope,
        reader: &Reader,
        fields: &Option<Arc<[Field]>>,
        out: &mut Converted,
    ) -> Result<&Known> {
        let old = self.tables.get(subject).map(|tracked| &tracked.known);
        let before = before.as_ref().map(|image| (image, Side::Before));
        let after = after.as_ref().map(|(image, side)| (image, *side));
        let mut sight = Sight {
            name,
            database: source.db.as_deref().unwrap_or_default(),
            engine: reader.engine,
            is_wrapped: schema.is_some(),
            offset: *offset,
            time_us: source.time_us().filter(|_| !source.is_snapshot()),
            columns: reader.columns(old, after.or(before))?,
        };
        let mut warnings = Vec::new();
        let mut known = Known::after(old, &sight, self.config, &mut warnings)?;
        // The old row of an update has to fit too.
        if schema.is_none() && before.is_some() {
            sight.columns = reader.columns(Some(&known), before)?;
            known = Known::after(Some(&known), &sight, self.config, &mut warnings)?;
        }
        if old != Some(&known) {
            out.state.push((subject.to_owned(), Some(known.encode())));
        }
        // A table's first event announces nothing, as a sink would take the table to be empty.
        if let Some(old) = old.filter(|old| old.table != known.table) {
            let change = change(Operation::SchemaChange, source, *offset, Bytes::new());
            let previous_schema_id = old.table.schema_id().to_owned();
            out.changes.push((known.table.clone(), Change { previous_schema_id, ..change }));
        }
        let described = fields.iter().flat_map(|fields| fields.iter());
        warnings.extend(described.filter_map(|Field { name, unknown_type, .. }| {
            Some(format!(
                "column {name:?} is kept as it is sent, as {} is not known",
                unknown_type.as_ref()?
            ))
        }));
        out.warnings.extend(warnings.iter().map(|warning| format!("table {subject}: {warning}")));

        let wrapper = schema.map(|schema| schema.get().to_owned()).zip(fields.clone());
        let tracked = Tracked { known, wrapper, is_checked: true };
        Ok(&self.tables.entry(subject.to_owned()).insert_entry(tracked).into_mut().known)
    }

    /// The rows tell all that DDL does to columns, but not that a table is gone.
    fn take_ddl(&mut self, offset: u64, event: &Event, out: &mut Converted) {
        #[derive(Deserialize)]
        struct TableChange {
            r#type: String,
            /// Such as `"shop"."orders"`, and for a rename the other name too.
            id: String,
        }
        // A snapshot starts by dropping every table, in words only.
        let Some(source) = Provenance::of(event).filter(|it| !it.is_snapshot()) else { return };
        for TableChange { r#type, id } in
            parse::<Vec<_>>(event.fields.table_changes).unwrap_or_default()
        {
            let subjects = id.trim_matches('"').split("\",\"").map(|it| it.replace("\".\"", "."));
            match (r#type.as_str(), &Vec::from_iter(subjects)[..]) {
                ("DROP", [subject]) => {
                    let Some(Tracked { known, .. }) = self.tables.remove(subject) else { continue };
                    out.state.push((subject.clone(), None));
                    if self.config.selection.has_table(known.table.name()) {
                        let change = change(Operation::DropTable, &source, offset, Bytes::new());
                        out.changes.push((known.table, change));
                    }
                }
                (_, both @ [one, other]) if both.iter().any(|it| self.tables.contains_key(it)) => {
                    out.warnings.push(format!(
                        "tables {one} and {other}: one was renamed to the other, and the rows in a \
                         target stay under the old name"
                    ));
                }
                _ => {}
            }
        }
    }
}

impl<'a> Envelope<'a> {
    /// `None` if it is not about the rows of a table, as MongoDB's events are not.
    fn of(offset: u64, event: &Event<'a>) -> Option<Self> {
        let image = |json: Option<&'a RawValue>| match json {
            Some(_) => parse::<Image>(json).map(Some),
            None => Some(None),
        };
        let (before, after) = (image(event.fields.before)?, image(event.fields.after)?);
        let (operation, before, after) = match event.op()? {
            "r" => (Operation::CopiedRow, None, Some((after?, Side::Copied))),
            "c" => (Operation::Insert, None, Some((after?, Side::Inserted))),
            "u" => (Operation::Update, before, Some((after?, Side::Updated))),
            "d" => (Operation::Delete, before, None),
            _ => (Operation::Truncate, None, None),
        };
        let source = Provenance::of(event)?;
        let name = source.table_name()?;
        Some(Self { offset, schema: event.schema, source, name, before, after, operation })
    }
}

/// Debezium sends a change of a key as a delete and an insert. If the insert lacks a large value, only
/// the old row has it, so this makes a move of the two. Returns whether they are such a pair at all.
pub(super) fn join_key_change(delete: &mut Converted, insert: &mut Converted) -> bool {
    let ([.., (old_table, old)], [.., (table, new)]) = (&mut *delete.changes, &mut *insert.changes)
    else {
        return false;
    };
    if delete.lsn != insert.lsn || new.operation() != Operation::Insert {
        return false;
    }
    let is_lacking = |value: &Value| matches!(value.kind, Some(Kind::Unchanged(_)));
    let after = new.after.as_ref().filter(|row| row.values.iter().any(is_lacking));
    if let Some((after, before)) = after.zip(old.before.as_ref())
        && table.has_key()
        && old_table.schema().table_id == table.schema().table_id
    {
        // The first moves the row and the second sets its values, as the schema may widen in between.
        let mut moved =
            Row { values: vec![Value { kind: Some(Kind::Unchanged(true)) }; before.values.len()] };
        for (to, from) in old_table.key().zip(table.key()) {
            moved.values[to] = after.values[from].clone();
        }
        old.after = Some(moved);
        old.set_operation(Operation::Update);
        new.set_operation(Operation::Update);
    }
    true
}

fn change(operation: Operation, source: &Provenance, offset: u64, event: Bytes) -> Change {
    let engine = Some(Engine::Debezium(DebeziumOrigin { event, offset }));
    let origin = Some(Origin { commit_time_us: source.time_us().unwrap_or(0), engine });
    Change { operation: operation.into(), origin, ..Change::default() }
}
