//! Events in, changes out: what the recordings of the real Debezium do not show.

use std::collections::BTreeMap;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::converter::{Converted, Converter, join_key_change};
use super::settings::Config;
use crate::source::Settings;
use crate::v1::{self, TableKey};
use crate::{Endpoint, Options, Result, Selection};

fn config(key: &[&str], options: &[(&str, &str)]) -> Config {
    let options = Options::new(options.iter().map(|&(key, value)| (key.into(), value.into())));
    let source = v1::Source { exclude_columns: vec!["secret".into()], ..Default::default() };
    let columns = key.iter().map(|&name| name.to_owned()).collect();
    let settings = Settings {
        pipeline: "p".into(),
        pipeline_id: String::new(),
        selection: Selection::of_source(&source),
        keys: vec![TableKey { table: "t".into(), columns }],
        copy: true,
        start_at: None,
        rewind: None,
        keeps_types_as_text: false,
    };
    Config::parse(Endpoint { url: "debezium://e".into(), password: None, options }, settings)
        .unwrap()
}

fn bare(op: &str, time: u32, before: &str, after: &str) -> String {
    let source = format!(r#"{{"schema":"s","table":"t","ts_ms":{time},"lsn":{time}}}"#);
    format!(r#"{{"op":"{op}","before":{before},"after":{after},"source":{source}}}"#)
}

/// An insert, with the fields that follow an `id`.
fn wrapped(fields: &str, after: &str) -> String {
    let fields = format!(r#"[{{"field":"id","type":"int32"}},{fields}]"#);
    let row = format!(r#"{{"field":"after","type":"struct","fields":{fields}}}"#);
    let payload = bare("c", 1, "null", after);
    format!(r#"{{"schema":{{"type":"struct","fields":[{row}]}},"payload":{payload}}}"#)
}

/// Each change on a line: a schema's columns, or a row's values.
fn show(Converted { changes, .. }: &Converted) -> Vec<String> {
    let lines = changes.iter().map(|(table, change)| {
        let mut line = format!("{:?}", change.operation());
        for column in
            table.columns().iter().filter(|_| change.before.is_none() && change.after.is_none())
        {
            line +=
                &format!(" {}:{} {}", column.id, column.name, column.r#type.as_ref().unwrap().sql);
        }
        let keyless = crate::Table::new(v1::TableSchema { key: vec![], ..table.schema().clone() });
        for row in change.before.iter().chain(&change.after) {
            line += &format!(" {}", keyless.as_ref().unwrap().describe_key(row));
        }
        line
    });
    lines.collect()
}

/// The converter is made anew from its state for each event, and must agree with one that is not.
fn run(config: &Config, events: &[String]) -> Result<Vec<String>> {
    let (mut state, mut lines) = (BTreeMap::new(), Vec::new());
    let mut lasting = Converter::new(config, BTreeMap::new())?;
    for (offset, event) in (0..).zip(events) {
        let event = Bytes::from(event.clone());
        let converted = Converter::new(config, state.clone())?.convert(offset, &event)?;
        assert_eq!(lasting.convert(offset, &event)?.changes, converted.changes);
        lines.extend(show(&converted));
        for (table, known) in converted.state {
            match known {
                Some(known) => state.insert(table, known),
                None => state.remove(&table),
            };
        }
    }
    Ok(lines)
}

#[test]
fn a_truncate_is_passed_on_once_anything_names_a_column() {
    let truncate = bare("t", 1, "null", "null");
    let events = [truncate.clone(), bare("c", 2, "null", r#"{"id":1}"#), truncate];
    assert_eq!(run(&config(&[], &[]), &events).unwrap(), ["Insert (id=1)", "Truncate 1:id bigint"]);
    assert_eq!(run(&config(&["id"], &[]), &events[..1]).unwrap(), ["Truncate 1:id text"]);
}

#[test]
fn bare_columns_come_widen_and_go_and_a_repeat_drops_none() {
    let first = bare("c", 1, "null", r#"{"id":1,"a":null,"secret":1}"#);
    let events = [
        first.clone(),
        bare("u", 2, "null", r#"{"a":7,"id":1}"#),
        bare("u", 3, "null", r#"{"id":1,"a":0.5,"b":"x"}"#),
        first,
        bare("d", 4, r#"{"id":1}"#, "null"),
        bare("c", 5, "null", r#"{"id":2,"b":"y"}"#),
    ];
    assert_eq!(
        run(&config(&["id"], &[]), &events).unwrap(),
        [
            "Insert (id=1, a=NULL)",
            "SchemaChange 1:id bigint 2:a bigint",
            "Update (id=1, a=7)",
            "SchemaChange 1:id bigint 2:a numeric 3:b text",
            r#"Update (id=1, a="0.5", b="x")"#,
            "Insert (id=1, a=NULL, b=NULL)",
            "Delete (id=1, a=unchanged, b=unchanged)",
            "SchemaChange 1:id bigint 3:b text",
            r#"Insert (id=2, b="y")"#,
        ]
    );
}

#[test]
fn what_may_be_a_rename_waits_to_be_told() {
    let events = [r#"{"id":1,"a":"x"}"#, r#"{"id":2,"b":"y"}"#].map(|it| bare("c", 1, "null", it));
    let after = |options| run(&config(&["id"], options), &events).map(|mut lines| lines.remove(1));
    assert!(after(&[]).unwrap_err().to_string().contains("t.a=b"));
    assert_eq!(
        after(&[("renamed_columns", "t.a=b")]).unwrap(),
        "SchemaChange 1:id bigint 2:b text"
    );
    assert_eq!(after(&[("dropped_columns", "*")]).unwrap(), "SchemaChange 1:id bigint 3:b text");
}

#[test]
fn the_rarer_encodings_are_read_too() {
    let connect = |name| format!(r#""type":"int64","name":"org.apache.kafka.connect.data.{name}""#);
    let own = |name| format!(r#""type":"struct","name":"io.debezium.{name}""#);
    let unsigned =
        r#""type":"int64","parameters":{"__debezium.source.column.type":"BIGINT UNSIGNED"}"#;
    for (schema, json, value) in [
        (connect("Date"), "-1", r#""1969-12-31""#),
        (connect("Time"), "1500", r#""00:00:01.5""#),
        (connect("Timestamp"), "-1", r#""1969-12-31 23:59:59.999""#),
        (own("time.NanoTimestamp"), "1000", r#""1970-01-01 00:00:00.000001""#),
        (own("time.ZonedTime"), r#""01:02:03-05:30""#, r#""01:02:03-05:30""#),
        (own("data.geometry.Geography"), r#"{"wkb":"AQI=","srid":4326}"#, "0x0102"),
        (unsigned.to_owned(), "-1", r#""18446744073709551615""#),
        (r#""type":"map""#.to_owned(), r#"{"k":1.50}"#, r#""{\"k\":1.50}""#),
    ] {
        let event =
            wrapped(&format!(r#"{{"field":"a",{schema}}}"#), &format!(r#"{{"id":1,"a":{json}}}"#));
        assert_eq!(
            run(&config(&["id"], &[]), &[event]).unwrap(),
            [format!("Insert (id=1, a={value})")]
        );
    }
}

#[test]
fn a_table_that_is_dropped_starts_afresh_but_not_for_a_snapshot() {
    let drop = |snapshot| {
        let changes = r#"[{"type":"DROP","id":"\"s\".\"t\""}]"#;
        format!(r#"{{"source":{{"snapshot":"{snapshot}"}},"ddl":"DROP","tableChanges":{changes}}}"#)
    };
    let insert = |row| bare("c", 1, "null", row);
    let events = [insert(r#"{"id":1}"#), drop(true), drop(false), insert(r#"{"id":"a"}"#)];
    let lines = run(&config(&["id"], &[]), &events).unwrap();
    assert_eq!(lines, ["Insert (id=1)", "DropTable 1:id bigint", r#"Insert (id="a")"#]);
}

#[test]
fn a_row_that_cannot_be_told_apart_or_read_stops_by_name() {
    let nanoseconds = r#"{"field":"a","type":"int64","name":"io.debezium.time.NanoTime"}"#;
    let insert = bare("c", 1, "null", r#"{"id":1,"a":1}"#);
    for (key, events, cause) in [
        (&["id"][..], vec![insert.replace(r#""t""#, r#""other""#)], "s.other=COLUMN"),
        (&["code"], vec![insert.clone()], "no column \"code\""),
        (&["a"], vec![insert.clone(), bare("d", 2, r#"{"id":1,"a":null}"#, "null")], "IDENTITY"),
        (&[], vec![bare("u", 1, "null", r#"{"a":1}"#)], "lacks the old row"),
        (&["id"], vec![bare("c", 1, "null", r#"{"id":1,"id":2}"#)], "each once"),
        (&["id"], vec![wrapped(nanoseconds, r#"{"id":1,"a":1001}"#)], "without loss"),
        (&["id"], vec![wrapped(nanoseconds, r#"{"id":1,"a":1000}"#), insert.clone()], "misread"),
    ] {
        let error = run(&config(key, &[]), &events).unwrap_err().to_string();
        assert!(error.contains("table s.") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_key_change_that_lacks_a_large_value_moves_the_row() {
    let config = config(&["id"], &[]);
    let mut converter = Converter::new(&config, BTreeMap::new()).unwrap();
    let [_, mut delete, mut insert] = [
        bare("c", 1, "null", r#"{"id":1,"a":"long"}"#),
        bare("d", 2, r#"{"id":1,"a":null}"#, "null"),
        bare("c", 2, "null", r#"{"id":5,"a":"__debezium_unavailable_value"}"#),
    ]
    .map(|event| converter.convert(0, &event.into()).unwrap());
    assert!(join_key_change(&mut delete, &mut insert));
    assert_eq!(show(&delete), ["Update (id=1, a=NULL) (id=5, a=unchanged)"]);
    assert_eq!(show(&insert), ["Update (id=5, a=unchanged)"]);
}

#[test]
fn an_event_is_not_kept_with_a_column_that_is_left_out() {
    let config = config(&["id"], &[]);
    let mut converter = Converter::new(&config, BTreeMap::new()).unwrap();
    for (after, is_kept) in [(r#"{"id":1}"#, true), (r#"{"id":2,"secret":"hush"}"#, false)] {
        let converted = converter.convert(0, &bare("c", 1, "null", after).into()).unwrap();
        assert_eq!(format!("{:?}", converted.changes).contains("ts_ms"), is_kept, "{after}");
    }
}

#[test]
fn a_small_event_cannot_ask_for_a_huge_row() {
    let bits = |length: usize| {
        format!(
            r#""type":"bytes","name":"io.debezium.data.Bits","parameters":{{"length":"{length}"}}"#
        )
    };
    let array = |length| format!(r#""type":"array","items":{{{}}}"#, bits(length));
    let many = format!("[{}]", [r#""""#; 100].join(","));
    for (schema, json, is_read) in [
        (bits(16_000), r#""""#, true),
        (bits(80_000_000), r#""""#, false),
        (array(64), &many, true),
        (array(16_000), &many, false),
    ] {
        let event =
            wrapped(&format!(r#"{{"field":"a",{schema}}}"#), &format!(r#"{{"id":1,"a":{json}}}"#));
        assert_eq!(run(&config(&["id"], &[]), &[event]).is_ok(), is_read, "{schema}");
    }
}

#[test]
fn no_value_of_any_type_panics() {
    let types = "Decimal VariableScaleDecimal Date IsoDate Time MicroTime NanoTime IsoTime Timestamp \
        MicroTimestamp NanoTimestamp IsoTimestamp ZonedTimestamp ZonedTime MicroDuration Interval \
        Year Bits Point Geometry Enum Other";
    let values = r#"0 -9223372036854775808 9223372036854775807 2147483646 1e9223372036854775807 ""
        1e-9223372036854775808 "é-é-é" "-2147483648-01-01T00:00:00Z" "+2147483647-12-31T99:00-4294967295"
        "P0Y0M0DT-2562047788H0M-54.775808S" "////////////" [[1]] {"wkb":"AA==","srid":-1} true"#;
    let [types, values] = [types, values].map(|list| Vec::from_iter(list.split_whitespace()));
    let (config, mut random, mut taken) = (config(&["id"], &[]), StdRng::seed_from_u64(3), 0);
    for (name, value) in types.iter().flat_map(|name| values.iter().map(move |it| (name, it))) {
        let [a, b] =
            [0; 2].map(|_| ["0", "2", "-5", "65535", "99999999999"][random.random_range(0..5)]);
        let field = format!(
            r#"{{"field":"a","type":"bytes","name":"io.debezium.x.{name}","default":{value},
            "parameters":{{"scale":"{a}","length":"{a}","connect.decimal.precision":"{b}"}}}}"#
        );
        let event = wrapped(&field, &format!(r#"{{"id":1,"a":{value}}}"#));
        let of_mysql = event.replace(r#""table""#, r#""connector":"mysql","table""#);
        taken += [event, of_mysql]
            .into_iter()
            .filter(|it| run(&config, std::slice::from_ref(it)).is_ok())
            .count();
    }
    assert!(taken > 50, "only {taken} were read");
}
