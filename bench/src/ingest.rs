//! `make bench-ingest`: Debezium's events, posted as its HTTP sink posts them. docs/debezium.md has
//! the method.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use forebay_client::{Client, Event, ReadOptions};
use forebay_testkit::{Cluster, Emitter, Positions};
use futures::TryStreamExt;
use futures::future::try_join_all;
use prost::bytes::Bytes;

use crate::machine;
use crate::results::Spread;

const BATCH: usize = 200;
const TARGET_EVENTS_PER_SECOND: f64 = 50_000.0;

#[derive(clap::Args)]
pub struct Args {
    /// The `forebay` binary to measure
    #[arg(long)]
    binary: PathBuf,
    /// The events of one run
    #[arg(long, default_value_t = 500_000, value_parser = clap::value_parser!(u32).range(1..=5_000_000))]
    events: u32,
    /// How often each workload is timed
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=15))]
    runs: u8,
}

struct Workload {
    name: &'static str,
    positions: Positions,
    has_metadata: bool,
    /// Of a transaction. None divides a batch, so that requests end inside transactions.
    rows: u64,
    nodes: usize,
    /// Connectors that share the events, each with a stream of its own.
    senders: usize,
}

const USUAL: Workload = Workload {
    name: "PostgreSQL",
    positions: Positions::Lsn,
    has_metadata: true,
    rows: 7,
    nodes: 3,
    senders: 1,
};
const WORKLOADS: [Workload; 6] = [
    USUAL,
    Workload { has_metadata: false, ..USUAL },
    Workload { rows: 5001, ..USUAL },
    Workload { name: "MySQL", positions: Positions::Gtid, ..USUAL },
    Workload { senders: 4, ..USUAL },
    Workload { nodes: 1, ..USUAL },
];

pub async fn run(args: Args) -> Result<()> {
    println!("{}\n", machine::describe()?);
    println!(
        "| Source | Metadata | Rows a transaction | Nodes | Senders | Events/s | Range | Target |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|---|");
    for workload in WORKLOADS {
        let transactions = workload.transactions(args.events as usize / workload.senders);
        let mut rates = Vec::new();
        for _ in 0..args.runs {
            rates.push(measure(&args, &workload, &transactions).await?);
        }
        let Spread { least, median, most } = Spread::of(rates).context("there was no run")?;
        let Workload { name, has_metadata, rows, nodes, senders, .. } = workload;
        println!(
            "| {name} | {} | {rows} | {nodes} | {senders} | {median:.0} | {least:.0} to {most:.0} | {} |",
            if has_metadata { "on" } else { "off" },
            if median >= TARGET_EVENTS_PER_SECOND { "met" } else { "MISSED" },
        );
    }
    Ok(())
}

/// On a new cluster, which has nothing of an earlier run to clean up. Gives events a second.
async fn measure(args: &Args, workload: &Workload, transactions: &[Vec<String>]) -> Result<f64> {
    let cluster = Cluster::builder(&args.binary, workload.nodes).quiet().start().await;
    // A follower is the worse case: every write takes a hop to the leader.
    let node = cluster.followers().await.first().copied().unwrap_or(cluster.node(0));
    let events = Vec::from_iter(transactions.iter().flatten().map(String::as_str));
    let bodies =
        Vec::from_iter(events.chunks(BATCH).map(|it| Bytes::from(format!("[{}]", it.join(",")))));
    let streams = Vec::from_iter((0..workload.senders).map(|sender| format!("bench{sender}")));
    let http = node.http();
    let post_all = async |stream: &String| {
        let url = format!("{}/v1/debezium/{stream}", node.url());
        for body in &bodies {
            let request = http.post(&url).header("content-type", "application/json");
            request.body(body.clone()).send().await?.error_for_status()?.bytes().await?;
        }
        anyhow::Ok(())
    };
    machine::flush()?;
    let start = Instant::now();
    try_join_all(streams.iter().map(post_all)).await?;
    let rate = (events.len() * streams.len()) as f64 / start.elapsed().as_secs_f64();
    let client = cluster.client().await;
    for stream in &streams {
        verify(&client, stream, transactions).await?;
    }
    Ok(rate)
}

impl Workload {
    /// As they should be stored.
    fn transactions(&self, events: usize) -> Vec<Vec<String>> {
        let mut emitter =
            Emitter { has_metadata: self.has_metadata, ..Emitter::new(self.positions, "shop") };
        let (mut transactions, mut count, mut ids) = (Vec::new(), 0, 1..);
        while count < events {
            let statements = ids.by_ref().take(self.rows as usize).map(|id| vec![order(id)]);
            let events = emitter.transaction(&Vec::from_iter(statements));
            count += events.len();
            if self.has_metadata {
                transactions.push(events);
            } else {
                transactions.extend(events.into_iter().map(|event| vec![event]));
            }
        }
        transactions
    }
}

fn order(id: u64) -> String {
    format!(
        r#"{{"id":{id},"customer_id":{},"status":"confirmed","quantity":{},"total":"AkWq","currency":"EUR","is_gift":false,"placed_at":"2026-01-02T03:04:05.{:06}Z","note":"Leave the parcel at door {id}, and ring twice."}}"#,
        id * 7919 % 100_000,
        id % 9 + 1,
        id % 1_000_000,
    )
}

async fn verify(client: &Client, stream: &str, transactions: &[Vec<String>]) -> Result<()> {
    let mut expected = transactions.iter().flat_map(|it| it.iter().map(Some).chain([None]));
    let mut reader = client.read(stream, ReadOptions::default()).await?;
    while let Some(event) = reader.try_next().await? {
        let is_right = match (event, expected.next()) {
            (Event::Record(record), Some(Some(value))) => record.value == *value,
            (Event::TransactionEnd { .. }, Some(None)) => true,
            _ => false,
        };
        ensure!(
            is_right,
            "the stream is not what was posted, near offset {}",
            reader.next_offset()
        );
    }
    ensure!(expected.next().is_none(), "the stream ends early, at offset {}", reader.next_offset());
    Ok(())
}
