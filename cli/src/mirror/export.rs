//! `forebay mirror export`. The files are written here, and not on a node.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use forebay_connectors::location::Location;
use forebay_connectors::versioned::export::{Export, Progress, Types};
use indicatif::HumanCount;
use serde_json::json;

use super::{MirrorName, View};
use crate::connect::Servers;
use crate::exit::Usage;
use crate::output::{self, Style};
use crate::pipeline::values::patterns;
use crate::terminal::{self, note, printable};

const EXAMPLES: &str = "\
Examples:
  forebay mirror export shop --out /srv/lake/shop
  forebay mirror export shop --as-of 2026-03-01T00:00:00Z --out s3://lake/shop";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct ExportArgs {
    #[command(flatten)]
    view: View,
    /// A directory, or s3://BUCKET/PREFIX, in which the snapshot gets a folder
    #[arg(long, value_name = "DIR|URL")]
    out: String,
    /// Only these tables, as `table` or `schema.table`; `*` matches anything [default: all]
    #[arg(long, value_name = "GLOBS")]
    tables: Vec<String>,
    /// With `all`, UUIDs and times of day have Parquet's own types, which Spark refuses
    #[arg(long, value_name = "portable|all", default_value = "portable")]
    types: Types,
    #[command(flatten)]
    style: Style,
}

impl ExportArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        let unusable = |error| Usage::new(format!("--out is not valid: {error}"));
        let to = Location::parse(&self.out).map_err(unusable)?;
        let tables = patterns("--tables", &self.tables)?;
        let client = servers.connect().await?;
        let as_of = self.view.as_of(&client).await?;
        let MirrorName { pipeline, sink } = self.view.mirror;
        let sink = sink.unwrap_or_default();
        let export = Export { pipeline, sink, as_of, tables, types: self.types };

        let bar = terminal::progress();
        bar.enable_steady_tick(Duration::from_millis(200));
        let snapshot = export.run(&client, &to, &|it| bar.set_message(describe(it))).await?;
        bar.finish_and_clear();

        snapshot.notes.iter().for_each(|it| note(format!("note: {}", printable(it))));
        if self.style.json {
            return output::print_json(&json!({
                "path": snapshot.path,
                "created": snapshot.is_new,
                "offset": snapshot.offset,
                "tables": snapshot.table_count,
                "rows": snapshot.rows,
                "bytes": snapshot.bytes,
            }));
        }
        note(format!(
            "{} {} of {} as of offset {}, in {}.",
            if snapshot.is_new { "Exported" } else { "The snapshot was there already, with" },
            output::count(snapshot.rows, "row"),
            output::count(snapshot.table_count as u64, "table"),
            snapshot.offset,
            output::size(snapshot.bytes),
        ));
        output::print(&format!("{}\n", snapshot.path))
    }
}

fn describe(Progress { table, tables_done, table_count, rows }: Progress<'_>) -> String {
    let name = printable(&format!("{}.{}", table.namespace, table.name));
    format!("{} rows; table {} of {table_count}, {name}", HumanCount(rows), tables_done + 1)
}
