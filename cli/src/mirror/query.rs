//! The commands that read a mirror. Each prints page by page, so its memory does not grow with a table.

use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use clap::Args;
use forebay_client::Client;
use forebay_client::proto::v1::query_mirror_request::Query;
use forebay_client::proto::v1::{
    FindQuery, GetQuery, HistoryQuery, ListTablesQuery, MirrorTable, QueryMirrorRequest,
    QueryMirrorResponse, Row, ScanQuery, Value, value,
};
use forebay_connectors::format::write_row;
use prost::Message;
use serde_json::json;

use super::View;
use crate::connect::Servers;
use crate::output::{self, Style};
use crate::parse;
use crate::terminal::note;

impl View {
    async fn pages(&self, servers: &Servers, table: &str, query: Query) -> Result<Pages> {
        let client = servers.connect().await?;
        let as_of = self.as_of(&client).await?;
        let (table, query) = (table.to_owned(), Some(query));
        let request = QueryMirrorRequest { table, query, ..self.mirror.request(as_of) };
        Ok(Pages { client, request: Some(request), left: u64::MAX })
    }
}

#[derive(Args)]
struct TableView {
    #[command(flatten)]
    view: View,
    /// The table, as `table` or `schema.table` at that moment
    table: String,
}

impl TableView {
    async fn pages(&self, servers: &Servers, query: Query) -> Result<Pages> {
        self.view.pages(servers, &self.table, query).await
    }
}

struct Pages {
    client: Client,
    /// For the next page, if there is one.
    request: Option<QueryMirrorRequest>,
    /// How many more rows are wanted.
    left: u64,
}

impl Pages {
    async fn next(&mut self) -> Result<Option<QueryMirrorResponse>> {
        let Some(mut request) = self.request.take() else { return Ok(None) };
        request.page_size = u32::try_from(self.left).unwrap_or(0);
        let page = self.client.query_mirror(request.clone()).await?;
        self.left = self.left.saturating_sub(page.rows.len() as u64);
        if !page.next_page_token.is_empty() && self.left > 0 {
            request.page_token = page.next_page_token.clone();
            self.request = Some(request);
        }
        Ok(Some(page))
    }

    async fn print_rows(mut self, count: Option<u64>) -> Result<()> {
        self.left = count.unwrap_or(u64::MAX);
        while let Some(page) = self.next().await? {
            print(row_lines(page)?).await?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct TablesArgs {
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    style: Style,
}

impl TablesArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        let mut pages = self.view.pages(servers, "", Query::ListTables(ListTablesQuery {})).await?;
        let (mut tables, mut offset, mut commit_time) = (Vec::new(), 0, None);
        while let Some(page) = pages.next().await? {
            (offset, commit_time) = (page.offset, commit_time_of(page.commit_time_us));
            tables.extend(page.tables.into_iter().map(|MirrorTable { table, unavailable }| {
                (table.unwrap_or_default(), Some(unavailable).filter(|why| !why.is_empty()))
            }));
        }
        if self.style.json {
            let tables = tables.into_iter().map(|(table, unavailable)| {
                json!({"namespace": table.namespace, "table": table.name, "unavailable": unavailable})
            });
            let tables = Vec::from_iter(tables);
            return output::print_json(
                &json!({"offset": offset, "commit_time": commit_time, "tables": tables}),
            );
        }
        let committed =
            commit_time.map(|time| format!(", committed at {time}")).unwrap_or_default();
        note(format!("As of offset {offset}{committed}."));
        let rows = tables.into_iter().map(|(table, unavailable)| {
            let state = unavailable.unwrap_or_else(|| "ready".to_owned());
            [format!("{}.{}", table.namespace, table.name), state]
        });
        output::print_table(["TABLE", "STATE"], rows)
    }
}

#[derive(Args)]
pub struct KeyArgs {
    #[command(flatten)]
    table: TableView,
    /// A value for each column of the key, in its order
    #[arg(required = true, allow_negative_numbers = true)]
    key: Vec<String>,
}

impl KeyArgs {
    pub async fn get(self, servers: &Servers) -> Result<()> {
        let query = Query::Get(GetQuery { key: values(&self.key) });
        let page = self.table.pages(servers, query).await?.next().await?.unwrap_or_default();
        if page.rows.is_empty() {
            bail!("table {:?} has no such row as of offset {}", self.table.table, page.offset);
        }
        print(row_lines(page)?).await
    }

    pub async fn history(self, servers: &Servers) -> Result<()> {
        let query = Query::History(HistoryQuery { key: values(&self.key) });
        let mut pages = self.table.pages(servers, query).await?;
        let mut has_versions = false;
        while let Some(page) = pages.next().await? {
            has_versions |= !page.versions.is_empty();
            print(version_lines(page)?).await?;
        }
        if !has_versions {
            bail!("table {:?} has no such row in the history that is kept", self.table.table);
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct FindArgs {
    #[command(flatten)]
    table: TableView,
    /// One for each column of the index
    #[arg(value_name = "COLUMN=VALUE", value_parser = condition, required_unless_present = "null")]
    conditions: Vec<(String, String)>,
    /// In place of COLUMN=VALUE: the column is NULL
    #[arg(long, value_name = "COLUMN")]
    null: Vec<String>,
    /// Stop after this many rows
    #[arg(long, short = 'n', value_name = "N", value_parser = parse::count_from_one)]
    count: Option<u64>,
}

impl FindArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        let given = self.conditions.into_iter().map(|(column, given)| (column, text(&given)));
        let nulls = self.null.into_iter().map(|column| (column, Value::default()));
        let (columns, values) = given.chain(nulls).unzip();
        let query = Query::Find(FindQuery { columns, values });
        self.table.pages(servers, query).await?.print_rows(self.count).await
    }
}

fn condition(text: &str) -> Result<(String, String), String> {
    let (column, value) = text.split_once('=').ok_or("expected COLUMN=VALUE")?;
    Ok((column.to_owned(), value.to_owned()))
}

#[derive(Args)]
pub struct ScanArgs {
    #[command(flatten)]
    table: TableView,
    /// Start at this key. Repeat it for the key's later columns
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    from: Vec<String>,
    /// End before this key. Repeat it for the key's later columns
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    to: Vec<String>,
    /// Stop after this many rows
    #[arg(long, short = 'n', value_name = "N", value_parser = parse::count_from_one)]
    count: Option<u64>,
}

impl ScanArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        let scan = ScanQuery { from: values(&self.from), to: values(&self.to), unordered: false };
        self.table.pages(servers, Query::Scan(scan)).await?.print_rows(self.count).await
    }
}

/// The mirror reads text as the column's type.
fn text(text: &str) -> Value {
    Value { kind: Some(value::Kind::Text(text.to_owned())) }
}

fn values(texts: &[String]) -> Vec<Value> {
    texts.iter().map(|given| text(given)).collect()
}

/// Before its first transaction a mirror has none.
fn commit_time_of(time_us: i64) -> Option<String> {
    output::exact_time(time_us).filter(|_| time_us != 0)
}

fn row_lines(page: QueryMirrorResponse) -> Result<Vec<u8>> {
    let (schema, mut lines) = (page.schema.unwrap_or_default(), Vec::new());
    for row in page.rows {
        write_row(&schema, &Row::decode(row).context("the mirror sent a bad row")?, &mut lines);
        lines.push(b'\n');
    }
    Ok(lines)
}

fn version_lines(page: QueryMirrorResponse) -> Result<Vec<u8>> {
    let mut lines = Vec::new();
    for version in page.versions {
        let (offset, time) = (version.offset, json!(commit_time_of(version.commit_time_us)));
        write!(lines, r#"{{"offset":{offset},"commit_time":{time},"row":"#)?;
        match &version.row {
            Some(row) => {
                let schema = page.version_schemas.get(version.schema as usize);
                write_row(schema.context("the mirror sent a row with no schema")?, row, &mut lines);
            }
            None => lines.extend_from_slice(b"null"),
        }
        lines.extend_from_slice(b"}\n");
    }
    Ok(lines)
}

/// Off the runtime, which must keep the connection alive while a slow reader holds this up.
async fn print(lines: Vec<u8>) -> Result<()> {
    let write = move || io::stdout().write_all(&lines).and_then(|()| io::stdout().flush());
    tokio::task::spawn_blocking(write).await?.map_err(output::write_error)
}
