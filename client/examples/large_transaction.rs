//! Writes a million rows as one transaction, holding only a few batches in memory.
//!
//! `cargo run -p forebay-client --example large_transaction`

use forebay_client::{Client, Compression, ProducerOptions, Record};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let servers = std::env::var("FOREBAY_SERVER").unwrap_or_else(|_| "127.0.0.1:7400".into());
    let client = Client::connect(servers.split(',')).await?;
    client.ensure_stream("backfill").await?;
    let producer =
        client.producer(ProducerOptions::default().compression(Compression::Zstd)).await?;

    let mut transaction = producer.begin();
    for row in 0..1_000_000 {
        transaction.send("backfill", Record::new(format!("row {row}")).subject("rows")).await?;
    }
    // Until now readers have seen none of it. The first wait queues the commit, and the second
    // ends when it is durable.
    let ack = transaction.commit().await?.await?;
    producer.close().await?;

    for appended in ack.appended {
        println!("{} got {}..{}", appended.stream, appended.start_offset, appended.end_offset);
    }
    Ok(())
}
