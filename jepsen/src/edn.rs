//! Writes a history as Jepsen does: one EDN map a line, for each invocation and completion.
//!
//! A Jepsen process has one operation in progress, and is never used again after an `:info`. A
//! client here pipelines and carries on, so it appears as several processes, named by `:client`.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use crate::history::{Fault, History, Operation, Outcome};

enum Event<'h> {
    Invoke(&'h Operation),
    Complete(&'h Operation),
    Nemesis(&'h Fault, &'static str),
}

pub fn write(history: &History, path: impl AsRef<Path>) -> io::Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    let mut processes = Processes::default();
    for (index, (time, event)) in events(history).into_iter().enumerate() {
        write!(out, "{{:index {index}, :time {}, ", time.as_nanos())?;
        match event {
            Event::Invoke(operation) => {
                write_head(&mut out, "invoke", processes.take(operation), operation)?;
            }
            Event::Complete(operation) => {
                let kind = operation.outcome.name();
                write_head(&mut out, kind, processes.give_back(operation), operation)?;
                let (key, detail) = match &operation.outcome {
                    Outcome::Ok(reply) => ("result", json!(reply)),
                    Outcome::Fail(failure) | Outcome::Info(failure) => {
                        let reason = failure.reason.map(|reason| reason.as_str_name());
                        ("error", json!({ "reason": reason, "message": failure.message }))
                    }
                };
                write!(out, ", :{key} ")?;
                write_value(&mut out, &detail)?;
            }
            Event::Nemesis(fault, edge) => {
                write!(out, ":type :info, :process :nemesis, :f :{edge}, :value ")?;
                write_value(&mut out, &json!({ "fault": fault.name, "detail": fault.detail }))?;
            }
        }
        writeln!(out, "}}")?;
    }
    out.flush()
}

fn events(history: &History) -> Vec<(Duration, Event<'_>)> {
    let operations = history.operations.iter().flat_map(|operation| {
        [
            (operation.invoked, Event::Invoke(operation)),
            (operation.completed, Event::Complete(operation)),
        ]
    });
    let faults = history.faults.iter().flat_map(|fault| {
        [
            (fault.span.start, Event::Nemesis(fault, "start")),
            (fault.span.end, Event::Nemesis(fault, "stop")),
        ]
    });
    let mut events: Vec<_> = operations.chain(faults).collect();
    events.sort_by_key(|(time, _)| *time);
    events
}

#[derive(Default)]
struct Processes<'h> {
    count: usize,
    /// By client.
    idle: HashMap<&'h str, Vec<usize>>,
    /// By operation.
    busy: HashMap<usize, usize>,
}

impl<'h> Processes<'h> {
    fn take(&mut self, operation: &'h Operation) -> usize {
        let process = self.idle.entry(&operation.client).or_default().pop().unwrap_or(self.count);
        self.count = self.count.max(process + 1);
        self.busy.insert(operation.index, process);
        process
    }

    fn give_back(&mut self, operation: &'h Operation) -> usize {
        let process = self.busy.remove(&operation.index).unwrap_or_default();
        if !matches!(operation.outcome, Outcome::Info(_)) {
            self.idle.entry(&operation.client).or_default().push(process);
        }
        process
    }
}

fn write_head(
    out: &mut impl Write,
    kind: &str,
    process: usize,
    operation: &Operation,
) -> io::Result<()> {
    let (f, client) = (operation.call.name(), json!(*operation.client));
    write!(out, ":type :{kind}, :process {process}, :client {client}, :f :{f}, :value ")?;
    write_value(out, &json!(operation.call)["value"])
}

/// Keys are field and stream names, all of which make good keywords.
fn write_value(out: &mut impl Write, value: &Value) -> io::Result<()> {
    match value {
        Value::Null => write!(out, "nil"),
        // EDN spells these as JSON does.
        Value::Bool(_) | Value::Number(_) | Value::String(_) => write!(out, "{value}"),
        Value::Array(items) => {
            write!(out, "[")?;
            for (index, item) in items.iter().enumerate() {
                write!(out, "{}", if index == 0 { "" } else { " " })?;
                write_value(out, item)?;
            }
            write!(out, "]")
        }
        Value::Object(fields) => {
            write!(out, "{{")?;
            for (index, (key, field)) in fields.iter().enumerate() {
                write!(out, "{}:{} ", if index == 0 { "" } else { ", " }, key.replace('_', "-"))?;
                write_value(out, field)?;
            }
            write!(out, "}}")
        }
    }
}
