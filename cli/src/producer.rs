//! `forebay producer`: the named writers and their positions.

use anyhow::Result;
use clap::{Args, Subcommand};
use forebay_client::ProducerInfo;
use serde_json::{Value, json};

use crate::connect::Servers;
use crate::output::{self, Style};
use crate::parse;
use crate::terminal::{Consent, note};

#[derive(Subcommand)]
pub enum ProducerCommand {
    /// List the producers; names that start with ~ are temporary
    #[command(alias = "list")]
    Ls(Style),
    /// Show a producer's epoch, position and open transactions
    Info(InfoArgs),
    /// Forget a producer and its position; the records that it wrote stay
    Rm(RmArgs),
}

impl ProducerCommand {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        match self {
            Self::Ls(style) => list(style, servers).await,
            Self::Info(args) => args.run(servers).await,
            Self::Rm(args) => args.run(servers).await,
        }
    }
}

async fn list(style: Style, servers: &Servers) -> Result<()> {
    let producers = servers.connect().await?.producers().await?;
    style.print_list(producers, to_json, ["NAME", "EPOCH", "OPEN", "ACTIVE"], |producer| {
        [
            producer.name,
            producer.epoch.to_string(),
            producer.open_transactions.len().to_string(),
            output::time(producer.active_time_us),
        ]
    })
}

#[derive(Args)]
pub struct InfoArgs {
    /// The producer to show
    #[arg(value_parser = parse::name("producer"))]
    producer: String,
    #[command(flatten)]
    style: Style,
}

impl InfoArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let producer = servers.connect().await?.producer_info(&self.producer).await?;
        if self.style.json {
            return output::print_json(&with_position(&producer));
        }
        let transactions = producer.open_transactions.iter().map(|open| {
            let records = output::count(open.records, "record");
            ("Open transaction", format!("{records}, {}", output::size(open.bytes)))
        });
        let fields = [
            ("Name", producer.name),
            ("Epoch", producer.epoch.to_string()),
            ("Next sequence", producer.next_sequence.to_string()),
            ("Last active", output::time(producer.active_time_us)),
            ("Position", output::opaque(&producer.position.unwrap_or_default())),
            ("Transaction timeout", output::duration(producer.transaction_timeout_ms)),
        ];
        let owner = Some(("Owner", producer.owner)).filter(|(_, owner)| !owner.is_empty());
        output::print_fields(fields.into_iter().chain(owner).chain(transactions))
    }
}

#[derive(Args)]
pub struct RmArgs {
    /// The producer to remove
    #[arg(value_parser = parse::name("producer"))]
    producer: String,
    #[command(flatten)]
    consent: Consent,
}

impl RmArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let Self { producer, consent } = self;
        consent.check_obtainable()?;
        let client = servers.connect().await?;
        let question = match client.producer_info(&producer).await?.position {
            Some(_) => format!("Remove producer {producer:?}, so that its source starts over?"),
            None => format!("Remove producer {producer:?}?"),
        };
        consent.obtain(question).await?;
        client.delete_producer(&producer).await?;
        note(format!("Removed producer {producer:?}."));
        Ok(())
    }
}

pub fn with_position(producer: &ProducerInfo) -> Value {
    let mut object = to_json(producer);
    match producer.position.as_ref().map(|bytes| output::bytes_field("position", bytes)) {
        Some((field, position)) => object[&*field] = position.into(),
        None => object["position"] = Value::Null,
    }
    object
}

fn to_json(producer: &ProducerInfo) -> Value {
    let transactions: Value = (producer.open_transactions.iter())
        .map(|open| json!({ "id": open.id, "records": open.records, "bytes": open.bytes }))
        .collect();
    json!({
        "name": producer.name,
        "owner": Some(&producer.owner).filter(|owner| !owner.is_empty()),
        "epoch": producer.epoch,
        "next_sequence": producer.next_sequence,
        "active_time": output::exact_time(producer.active_time_us),
        "transaction_timeout_ms": producer.transaction_timeout_ms,
        "open_transactions": transactions,
    })
}
