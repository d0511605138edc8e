//! Copies the items among the orders to another stream, in capitals and exactly once.
//! Run the `produce` example first.
//!
//! `cargo run -p forebay-client --example transform`

use std::str::Utf8Error;

use forebay_client::{Client, Record, StoredRecord, TransformOptions};

fn shout_items(record: StoredRecord) -> Result<Option<(&'static str, Record)>, Utf8Error> {
    if record.subject != "items" {
        return Ok(None);
    }
    let text = str::from_utf8(&record.value)?;
    Ok(Some(("loud-items", Record::new(text.to_uppercase()))))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let servers = std::env::var("FOREBAY_SERVER").unwrap_or_else(|_| "127.0.0.1:7400".into());
    let client = Client::connect(servers.split(',')).await?;
    client.ensure_stream("loud-items").await?;

    // Without `follow(false)` it would go on to wait for new orders.
    client.transform(TransformOptions::new("orders", "shouter").follow(false), shout_items).await?;

    println!("loud-items ends at {}", client.stream("loud-items").await?.end_offset);
    Ok(())
}
