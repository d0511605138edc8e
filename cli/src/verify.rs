//! `forebay verify`: parses and prints. The comparison runs on the workers of the sinks.

use anyhow::{Result, bail};
use clap::Args;
use forebay_connectors::manage::{self, Verified};
use forebay_connectors::v1::{Difference, DifferenceKind, Verification, VerifyRequest};
use serde_json::{Value, json};

use crate::connect::Servers;
use crate::output::{self, Style};
use crate::parse;
use crate::pipeline::outcome::{add_findings, tell};
use crate::pipeline::values::{limit, patterns};
use crate::terminal::{self, note};

/// Fewer may stand for more rows, which repeat in a table with no key.
const MAX_LISTED: u64 = 1000;

#[derive(Args)]
pub struct VerifyArgs {
    /// The pipeline whose targets to compare with its source
    #[arg(value_parser = parse::task_name("pipeline"))]
    pipeline: String,
    /// Make the rows that differ equal to the source's, and remove those that it does not have
    #[arg(long)]
    repair: bool,
    /// Only this sink. May be repeated [default: all that keep tables]
    #[arg(long, value_parser = parse::task_name("sink"))]
    sink: Vec<String>,
    /// Only these tables, as `table` or `schema.table`; `*` matches anything [default: all]
    #[arg(long, value_name = "GLOBS")]
    tables: Vec<String>,
    /// The most rows to read from each database in a second [default: no limit]
    #[arg(long, value_name = "N")]
    rows_per_second: Option<u64>,
    #[command(flatten)]
    style: Style,
}

impl VerifyArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        let Self { pipeline, repair, sink: sinks, tables, rows_per_second, style } = self;
        let tables = patterns("--tables", &tables)?;
        let request = VerifyRequest { tables, repair, limit: limit(rows_per_second, None) };
        let client = servers.connect().await?;
        let line = terminal::progress();
        let show = |sink: &str, now: &Verification| {
            line.set_message(format!("{sink}: {}", progress_text(now)));
        };
        let verified = manage::verify(&client, &pipeline, &sinks, &request, show).await?;
        drop(line);

        let printed = match style.json {
            true => output::print_json(&to_json(&pipeline, &verified)),
            false => print_differences(&verified),
        };
        verified.iter().for_each(tell_outcome);
        // The verdict stands also when nobody reads the list.
        if verified.iter().any(|it| it.verification.different > it.verification.repaired) {
            let advice = if repair { " after the repair" } else { "; --repair mends that" };
            bail!("rows differ from the source's{advice}");
        }
        if !verified.iter().all(Verified::matches) {
            bail!("pipeline {pipeline:?} could not be verified");
        }
        printed
    }
}

fn progress_text(now: &Verification) -> String {
    let Verification { tables_done, tables, rows_done, rows, different, .. } = now;
    let estimate = if rows > rows_done { format!(" of about {rows}") } else { String::new() };
    format!("{tables_done} of {tables} tables, {rows_done}{estimate} rows, {different} different")
}

/// For one that has ended.
pub fn summary_text(verification: &Verification) -> String {
    let Verification { tables_done, rows_done, different, repaired, .. } = *verification;
    let found = match (different, repaired) {
        (0, _) => "no difference".to_owned(),
        (_, 0) => format!("{different} different"),
        _ => format!("{different} different, {repaired} repaired"),
    };
    let (rows, tables) = (output::count(rows_done, "row"), output::count(tables_done, "table"));
    format!("compared {rows} in {tables}: {found}")
}

pub fn summary_json(verification: &Verification) -> Value {
    json!({
        "tables": verification.tables_done,
        "rows": verification.rows_done,
        "different": verification.different,
        "repaired": verification.repaired,
        "end_time": output::exact_time(verification.end_time_us).filter(|_| verification.end_time_us > 0),
    })
}

fn tell_outcome(verified: &Verified) {
    let Verified { sink, verification, findings } = verified;
    if verification.tables_done + verification.rows_done == 0 && !verified.matches() {
        return tell(&format!("Sink {sink:?}: nothing was compared."), findings);
    }
    let listed = verification.differences.len() as u64;
    let is_cut = listed >= MAX_LISTED && verification.different > listed;
    let cut = if is_cut { format!(", of which {listed} are listed") } else { String::new() };
    note(format!("Sink {sink:?}: {}{cut}.", summary_text(verification)));
    tell("But note:", findings);
}

fn print_differences(verified: &[Verified]) -> Result<()> {
    let mut rows = Vec::new();
    for Verified { sink, verification, .. } in verified {
        rows.extend(verification.differences.iter().map(|difference| {
            let mut what = kind_name(difference).to_owned();
            if !difference.columns.is_empty() {
                what = format!("{what}: {}", difference.columns.join(", "));
            }
            let repaired = if difference.repaired { "yes" } else { "no" }.to_owned();
            [sink.clone(), difference.table.clone(), difference.key.clone(), what, repaired]
        }));
    }
    if rows.is_empty() {
        return Ok(());
    }
    output::print_table(["SINK", "TABLE", "KEY", "DIFFERENCE", "REPAIRED"], rows)
}

fn kind_name(difference: &Difference) -> &'static str {
    match difference.kind() {
        DifferenceKind::Missing => "missing",
        DifferenceKind::Extra => "extra",
        DifferenceKind::Changed | DifferenceKind::Unspecified => "changed",
    }
}

fn to_json(pipeline: &str, verified: &[Verified]) -> Value {
    let difference = |it: &Difference| {
        let Difference { table, key, columns, repaired, .. } = it;
        json!({ "table": table, "key": key, "kind": kind_name(it), "columns": columns, "repaired": repaired })
    };
    let sink = |it: &Verified| {
        let mut json = summary_json(&it.verification);
        json["name"] = json!(it.sink);
        json["matches"] = json!(it.matches());
        json["differences"] = it.verification.differences.iter().map(difference).collect();
        add_findings(&mut json, &it.findings);
        json
    };
    json!({
        "pipeline": pipeline,
        "matches": verified.iter().all(Verified::matches),
        "sinks": verified.iter().map(sink).collect::<Value>(),
    })
}
