//! Prints the orders that its group has not seen yet, a whole transaction at a time.
//! Run the `produce` example first.
//!
//! `cargo run -p forebay-client --example consume`

use forebay_client::{Client, ConsumerOptions, Event};
use futures::TryStreamExt;

/// A commit waits for a majority's disks, so a busy consumer does not make one per transaction.
const RECORDS_PER_COMMIT: u64 = 500;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let servers = std::env::var("FOREBAY_SERVER").unwrap_or_else(|_| "127.0.0.1:7400".into());
    let client = Client::connect(servers.split(',')).await?;
    let options = ConsumerOptions::default().follow(false);
    let mut consumer = client.consumer("orders", "printer", options).await?;

    let mut values = Vec::new();
    while let Some(event) = consumer.try_next().await? {
        match event {
            Event::Record(record) => values.push(String::from_utf8(record.value.into())?),
            Event::TransactionEnd { next_offset } => {
                println!("{}", values.join(", "));
                values.clear();
                // Committing after the work is at least once: a crash in between repeats it.
                if next_offset >= consumer.committed_offset() + RECORDS_PER_COMMIT {
                    consumer.commit(next_offset).await?;
                }
            }
        }
    }
    consumer.commit(consumer.next_offset()).await?;
    Ok(consumer.release().await?)
}
