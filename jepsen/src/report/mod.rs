//! A run's report: one HTML file that needs nothing else.

mod chart;

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use crate::check::Verdict;
use crate::history::{History, Operation};

pub const FILE_NAME: &str = "report.html";

/// Writes [`FILE_NAME`] in `dir`.
pub fn write(
    dir: impl AsRef<Path>,
    history: &History,
    verdict: &Verdict,
    repeat_command: &str,
    notes: &[String],
) -> io::Result<()> {
    let page = Page { history, verdict, repeat_command, notes };
    fs::create_dir_all(&dir)?;
    fs::write(dir.as_ref().join(FILE_NAME), page.to_string())
}

struct Page<'a> {
    history: &'a History,
    verdict: &'a Verdict,
    repeat_command: &'a str,
    notes: &'a [String],
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (class, word) =
            if self.verdict.is_valid() { ("ok", "valid") } else { ("fail", "invalid") };
        writeln!(f, "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>")?;
        writeln!(f, "<meta name=viewport content='width=device-width, initial-scale=1'>")?;
        writeln!(f, "<title>Forebay fault run: {word}</title>")?;
        writeln!(f, "<style>{}</style>", include_str!("style.css"))?;
        writeln!(f, "<h1>Forebay fault run: <span class={class}>{word}</span></h1>")?;
        writeln!(f, "<p>{}.</p>", self.verdict.totals)?;
        writeln!(f, "<p>To repeat it:</p>\n<pre>{}</pre>", escape(self.repeat_command))?;
        self.anomalies(f)?;
        self.notes(f)?;
        writeln!(f, "<h2>Latency</h2>")?;
        chart::latency(f, self.history)?;
        writeln!(f, "<h2>Throughput</h2>")?;
        chart::throughput(f, self.history)?;
        self.operations(f)?;
        self.errors(f)?;
        self.faults(f)?;
        writeln!(f, "</html>")
    }
}

impl Page<'_> {
    fn anomalies(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (anomaly, finding) in &self.verdict.findings {
            writeln!(f, "<h2 class=fail>{anomaly} ({})</h2>", finding.count)?;
            for witness in &finding.witnesses {
                writeln!(f, "<p>{}</p>", escape(&witness.explanation))?;
                let lines: Vec<_> = witness.operations.iter().map(escape).collect();
                if !lines.is_empty() {
                    writeln!(f, "<pre>{}</pre>", lines.join("\n"))?;
                }
            }
        }
        Ok(())
    }

    fn notes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.notes.is_empty() {
            return Ok(());
        }
        writeln!(f, "<h2>Notes</h2>\n<ul>")?;
        self.notes.iter().try_for_each(|note| writeln!(f, "<li>{}", escape(note)))?;
        writeln!(f, "</ul>")
    }

    fn operations(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut by_call = BTreeMap::<_, Vec<&Operation>>::new();
        for operation in &self.history.operations {
            by_call.entry(operation.call.name()).or_default().push(operation);
        }
        let rows = by_call.into_iter().map(|(call, operations)| {
            let count = |outcome| {
                operations.iter().filter(|o| o.outcome.name() == outcome).count().to_string()
            };
            let answered = operations.iter().filter(|operation| operation.reply().is_some());
            let mut times: Vec<_> = answered.map(|operation| latency(operation)).collect();
            times.sort();
            let percentile = |percent: usize| {
                let time = times.get(times.len().saturating_sub(1) * percent / 100);
                time.map_or_else(String::new, |time| format!("{time:.1?}"))
            };
            let (ok, fail, info) = (count("ok"), count("fail"), count("info"));
            [call.into(), ok, fail, info, percentile(50), percentile(99), percentile(100)]
        });
        let heads = ["Call", "Ok", "Failed", "In doubt", "Median", "99th percentile", "Slowest"];
        table(f, "Operations", heads, rows)
    }

    fn errors(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut by_reason = BTreeMap::new();
        for failure in self.history.operations.iter().filter_map(Operation::failure) {
            by_reason.entry(failure.reason).or_insert((0, &failure.message)).0 += 1;
        }
        let rows = by_reason.into_iter().map(|(reason, (count, first))| {
            let reason = reason.map_or_else(|| "none given".into(), |reason| format!("{reason:?}"));
            [reason, count.to_string(), first.clone()]
        });
        table(f, "Errors", ["Reason", "Count", "The first"], rows)
    }

    fn faults(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let seconds = |time: Duration| format!("{:.2} s", time.as_secs_f64());
        let rows = self.history.faults.iter().map(|fault| {
            let (start, end) = (seconds(fault.span.start), seconds(fault.span.end));
            [start, end, fault.name.clone(), fault.detail.clone()]
        });
        table(f, "Faults", ["From", "To", "Fault", "Detail"], rows)
    }
}

fn table<const COLUMNS: usize>(
    f: &mut Formatter<'_>,
    title: &str,
    heads: [&str; COLUMNS],
    rows: impl ExactSizeIterator<Item = [String; COLUMNS]>,
) -> fmt::Result {
    writeln!(f, "<h2>{title}</h2>")?;
    if rows.len() == 0 {
        return writeln!(f, "<p>None.</p>");
    }
    writeln!(f, "<table>\n<tr><th>{}", heads.join("<th>"))?;
    for row in rows {
        writeln!(f, "<tr><td>{}", row.map(escape).join("<td>"))?;
    }
    writeln!(f, "</table>")
}

fn latency(operation: &Operation) -> Duration {
    operation.completed.saturating_sub(operation.invoked)
}

/// For the content of an element. No outside text goes into an attribute.
fn escape(text: impl Display) -> String {
    text.to_string().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
