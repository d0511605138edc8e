//! Writes 1,000 orders exactly once, however often it is run or killed.
//!
//! `cargo run -p forebay-client --example produce`

use forebay_client::{Client, Commit, Compression, ProducerOptions, Record};

const ORDER_COUNT: u64 = 1000;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let servers = std::env::var("FOREBAY_SERVER").unwrap_or_else(|_| "127.0.0.1:7400".into());
    let client = Client::connect(servers.split(',')).await?;
    client.ensure_stream("orders").await?;

    let options = ProducerOptions::named("order-source").compression(Compression::Lz4);
    let producer = client.producer(options).await?;
    // The position committed with the last records says where the source goes on.
    let first = match producer.position() {
        Some(position) => u64::from_be_bytes(position[..].try_into()?),
        None => 0,
    };

    for id in first..ORDER_COUNT {
        let commit = Commit::new()
            .record("orders", Record::new(format!("order {id}")).subject("orders"))
            .record("orders", Record::new(format!("item of order {id}")).subject("items"))
            .position((id + 1).to_be_bytes().to_vec());
        // This waits only for buffer room, so many commits travel together.
        producer.commit(commit).await?;
    }
    producer.close().await?;
    println!("wrote orders {first}..{ORDER_COUNT}");
    Ok(())
}
