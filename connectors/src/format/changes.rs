//! Forebay's own format. No value loses anything, even to a reader that takes every JSON number for a
//! double.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value as Json, json};

use super::json::{field, not_finite};
use crate::Table;
use crate::sink::Delivery;
use crate::v1::user_type::Definition;
use crate::v1::value::Kind;
use crate::v1::{
    Column, ColumnType, Operation, Row, TableName, TableSchema, TypeKind, UserType, Value, origin,
};

/// Appends one change as a line, with its line feed.
pub(super) fn write_change(out: &mut Vec<u8>, delivery: &Delivery) {
    let Delivery { offset, change, table, previous, is_replay, .. } = delivery;
    // Nothing here can fail: a `Vec` takes every write, and every key is a string.
    let _ = write!(out, "{{\"offset\":{offset},\"operation\":\"");
    out.extend(lower_case(change.operation().as_str_name(), "OPERATION_"));
    out.push(b'"');
    if let Some(table) = table {
        field(out, "namespace", &table.name().namespace);
        field(out, "table", &table.name().name);
    }
    if let Some(id) = &change.id {
        field(out, "position", &id.position);
        field(out, "index", &id.index);
    }
    if let Some(origin) = &change.origin {
        if let Ok(time) = jiff::Timestamp::from_microsecond(origin.commit_time_us) {
            let _ = write!(out, ",\"commit_time\":\"{time:.6}\"");
        }
        if let Some(origin::Engine::Postgres(origin)) = &origin.engine {
            let (high, low, xid) = (origin.lsn >> 32, origin.lsn as u32, origin.xid);
            let _ = write!(out, ",\"origin\":{{\"lsn\":\"{high:X}/{low:X}\",\"xid\":{xid}}}");
        }
        if let Some(origin::Engine::Mysql(origin)) = &origin.engine {
            let crate::v1::MysqlOrigin { server_id, gtid, file, offset, row } = origin;
            let origin = json!({
                "server_id": server_id, "gtid": gtid, "file": file, "offset": offset, "row": row,
            });
            field(out, "origin", &origin);
        }
        if let Some(origin::Engine::Dynamodb(origin)) = &origin.engine
            && !origin.sequence_number.is_empty()
        {
            let crate::v1::DynamodbOrigin { shard_id, sequence_number, expired } = origin;
            let origin = json!({
                "shard_id": shard_id, "sequence_number": sequence_number, "expired": expired,
            });
            field(out, "origin", &origin);
        }
    }
    if let Some(table) = table {
        field(out, "schema_id", &table.schema_id());
        for (key, row) in [("before", &change.before), ("after", &change.after)] {
            row.iter().for_each(|row| field(out, key, &Named { columns: table.columns(), row }));
        }
        if matches!(change.operation(), Operation::SchemaChange | Operation::CopyBegin) {
            field(out, "schema", &schema(table));
        }
    }
    if let Some(previous) = previous {
        field(out, "previous_schema", &schema(previous));
    }
    if !change.only_for.is_empty() {
        field(out, "only_for", &change.only_for);
    }
    for (key, is_set) in [("rewrites_rows", change.rewrites_rows), ("replayed", *is_replay)] {
        if is_set {
            field(out, key, &true);
        }
    }
    out.extend_from_slice(b"}\n");
}

/// Appends a row as a JSON object, with the values that the format `changes` gives it.
pub fn write_row(schema: &TableSchema, row: &Row, out: &mut Vec<u8>) {
    super::json::value(out, &Named { columns: &schema.columns, row });
}

fn lower_case<'a>(name: &'a str, prefix: &str) -> impl Iterator<Item = u8> + use<'a> {
    name.trim_start_matches(prefix).bytes().map(|byte| byte.to_ascii_lowercase())
}

/// A row by the names of its columns, without those that the source did not send.
struct Named<'a> {
    columns: &'a [Column],
    row: &'a Row,
}

impl Serialize for Named<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (column, value) in self.columns.iter().zip(&self.row.values) {
            if !matches!(value.kind, Some(Kind::Unchanged(_))) {
                map.serialize_entry(&column.name, &Lossless { column, value })?;
            }
        }
        map.end()
    }
}

struct Lossless<'a> {
    column: &'a Column,
    value: &'a Value,
}

impl Lossless<'_> {
    /// Whether a string in this column would be taken for the text that it spells.
    fn is_textual(&self) -> bool {
        let kind = self.column.r#type.as_ref().map(ColumnType::kind);
        !matches!(kind, None | Some(TypeKind::Unspecified | TypeKind::Binary))
    }
}

impl Serialize for Lossless<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        const EXACT_IN_A_DOUBLE: u64 = 1 << 53;
        match self.value.kind {
            None | Some(Kind::Unchanged(_)) => serializer.serialize_none(),
            Some(Kind::Boolean(value)) => serializer.serialize_bool(value),
            Some(Kind::Integer(value)) if value.unsigned_abs() < EXACT_IN_A_DOUBLE => {
                serializer.serialize_i64(value)
            }
            Some(Kind::Integer(value)) => serializer.collect_str(&value),
            Some(Kind::LargeInteger(value)) => serializer.collect_str(&value),
            Some(Kind::Float32(value)) if value.is_finite() => serializer.serialize_f32(value),
            Some(Kind::Float32(value)) => not_finite(value.into()).serialize(serializer),
            Some(Kind::Float64(value)) if value.is_finite() => serializer.serialize_f64(value),
            Some(Kind::Float64(value)) => not_finite(value).serialize(serializer),
            Some(Kind::Text(ref text)) => serializer.serialize_str(text),
            Some(Kind::Binary(ref bytes)) if self.is_textual() => {
                json!({ "base64": STANDARD.encode(bytes) }).serialize(serializer)
            }
            Some(Kind::Binary(ref bytes)) => serializer.serialize_str(&STANDARD.encode(bytes)),
        }
    }
}

fn schema(table: &Table) -> Json {
    let schema = table.schema();
    let key: Vec<_> = table.key().map(|at| &table.columns()[at].name).collect();
    json!({
        "table_id": schema.table_id,
        "engine": schema.engine,
        "database": schema.database,
        "namespace": table.name().namespace,
        "table": table.name().name,
        "columns": Vec::from_iter(schema.columns.iter().map(column)),
        "key": key,
        "types": Vec::from_iter(schema.types.iter().map(user_type)),
    })
}

fn column(column: &Column) -> Json {
    let mut json = json!({ "id": column.id, "name": column.name, "not_null": column.not_null });
    add_type(&mut json, &column.r#type);
    add_text(&mut json, "default", &column.default_expression);
    add_text(&mut json, "generated", &column.generation_expression);
    if column.is_virtual {
        json["virtual"] = true.into();
    }
    if let Some(value) = column.initial_value.as_ref().filter(|value| value.kind.is_some()) {
        json["initial_value"] = json!(Lossless { column, value });
    }
    json
}

fn add_type(json: &mut Json, column_type: &Option<ColumnType>) {
    let Some(column_type) = column_type else { return };
    let kind = lower_case(column_type.kind().as_str_name(), "TYPE_KIND_").map(char::from);
    json["type"] = json!(column_type.sql);
    json["kind"] = json!(String::from_iter(kind));
    add_text(json, "collation", &column_type.collation);
}

fn add_text(json: &mut Json, key: &str, text: &str) {
    if !text.is_empty() {
        json[key] = json!(text);
    }
}

fn user_type(user_type: &UserType) -> Json {
    let TableName { namespace, name } = user_type.name.clone().unwrap_or_default();
    let mut json = json!({ "id": user_type.id, "namespace": namespace, "name": name });
    match &user_type.definition {
        Some(Definition::Enumeration(enumeration)) => {
            let labels = enumeration.labels.iter();
            json["labels"] =
                labels.map(|label| json!({"id": label.id, "text": label.text})).collect();
        }
        Some(Definition::Domain(domain)) => add_type(&mut json["domain_of"], &domain.base),
        Some(Definition::Composite(composite)) => {
            json["fields"] = composite.fields.iter().map(column).collect();
        }
        Some(Definition::Range(range)) => add_type(&mut json["range_of"], &range.element),
        Some(Definition::Extension(name)) => json["extension"] = json!(name),
        None => {}
    }
    json
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::{Change, ChangeId, Origin, PostgresOrigin, TableSchema};

    #[test]
    fn a_change_is_one_line_that_loses_nothing() {
        let values = [
            None,
            Some(Kind::Unchanged(true)),
            Some(Kind::Integer((1 << 53) - 1)),
            Some(Kind::Integer(i64::MIN)),
            Some(Kind::Float32(0.1)),
            Some(Kind::Float32(f32::NEG_INFINITY)),
            Some(Kind::Float64(-0.0)),
            Some(Kind::Float64(f64::NAN)),
            Some(Kind::Text("a\n\"".to_owned())),
            Some(Kind::Binary(vec![0, 255].into())),
        ];
        let column = |at| Column { name: format!("c{at}"), ..Column::default() };
        let table = Table::new(TableSchema {
            table: Some(TableName { namespace: "s".to_owned(), name: "t\"".to_owned() }),
            columns: (0..values.len()).map(column).collect(),
            ..TableSchema::default()
        })
        .unwrap();
        let engine = Some(origin::Engine::Postgres(PostgresOrigin { lsn: 0x1_0000_00AB, xid: 9 }));
        let change = Change {
            id: Some(ChangeId { position: "1/C0".to_owned(), index: 2 }),
            operation: Operation::Update.into(),
            origin: Some(Origin { commit_time_us: 1_000_010, engine }),
            after: Some(Row { values: values.map(|kind| Value { kind }).into() }),
            ..Change::default()
        };
        let expected = [
            r#"{"offset":7,"operation":"update","namespace":"s","table":"t\"","position":"1/C0","#,
            r#""index":2,"commit_time":"1970-01-01T00:00:01.000010Z","#,
            r#""origin":{"lsn":"1/AB","xid":9},"schema_id":""#,
            table.schema_id(),
            r#"","after":{"c0":null,"c2":9007199254740991,"c3":"-9223372036854775808","c4":0.1,"#,
            r#""c5":"-Infinity","c6":-0.0,"c7":"NaN","c8":"a\n\"","c9":"AP8="}}"#,
            "\n",
        ]
        .concat();
        let (mut line, table) = (Vec::new(), Some(table));
        write_change(&mut line, &Delivery { offset: 7, change, table, ..Delivery::default() });
        assert_eq!(String::from_utf8(line).unwrap(), expected);
    }

    #[test]
    fn text_that_is_not_unicode_is_told_from_the_text_of_its_base64() {
        let bytes = || Kind::Binary(vec![0x81, 0x40].into());
        for (of, kind, expected) in [
            (TypeKind::Text, Kind::Text("gUA=".into()), json!("gUA=")),
            (TypeKind::Text, bytes(), json!({"base64": "gUA="})),
            (TypeKind::Enum, bytes(), json!({"base64": "gUA="})),
            (TypeKind::Binary, bytes(), json!("gUA=")),
        ] {
            let value = Value { kind: Some(kind) };
            let columns = [Column {
                name: "c".into(),
                r#type: Some(ColumnType { kind: of.into(), ..ColumnType::default() }),
                initial_value: Some(value.clone()),
                ..Column::default()
            }];
            let row = Row { values: vec![value] };
            assert_eq!(json!(Named { columns: &columns, row: &row })["c"], expected);
            assert_eq!(column(&columns[0])["initial_value"], expected);
        }
    }
}
