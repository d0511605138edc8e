//! `make demo`: a source keeps writing while its consumer is down and the leader is killed, and
//! every transaction still arrives whole, in order and once.
//!
//! Its argument is the path of the `forebay` binary.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use forebay_client::{Client, Commit, Consumer, ConsumerOptions, Event, ProducerOptions};
use forebay_testkit::{Cluster, within};
use futures::TryStreamExt;
use tokio::sync::watch;

const STREAM: &str = "orders";
const GROUP: &str = "warehouse";
/// The source writes this many transactions in each act of the story.
const ACT: u64 = 2_000;
const TOTAL: u64 = 3 * ACT;
/// Transactions that the source sends before it waits for their acknowledgements.
const BURST: u64 = 20;

#[tokio::main]
async fn main() -> Result<()> {
    let binary = std::env::args_os().nth(1).context("give the path of the forebay binary")?;
    let cluster = Cluster::builder(binary, 3).quiet().start().await;
    let client = cluster.client().await;
    client.ensure_stream(STREAM).await?;
    println!("1. Three nodes are up: {}.", cluster.addresses().join(", "));

    let (progress, acknowledged) = watch::channel(0);
    let story =
        async { tokio::try_join!(source(&client, progress), story(&cluster, acknowledged)) };
    let ((), sink) = within("the demo to finish", story).await?;

    let end_offset = client.stream(STREAM).await?.end_offset;
    ensure!(end_offset == sink.records, "{end_offset} records were stored, for {}", sink.records);
    println!(
        "\nOK: all {} transactions ({} records) arrived whole, in order, exactly once.",
        sink.transactions, sink.records
    );
    Ok(())
}

async fn story(cluster: &Cluster, mut acknowledged: watch::Receiver<u64>) -> Result<Sink> {
    let client = cluster.client().await;
    let mut sink = Sink::default();
    let mut consumer = client.consumer(STREAM, GROUP, ConsumerOptions::default()).await?;
    sink.consume(&mut consumer, ACT).await?;
    drop(consumer);
    println!("2. A source is writing. The consumer takes {ACT} transactions, and goes down.");

    let leader = cluster.leader().await;
    acknowledged.wait_for(|&count| count >= 2 * ACT).await?;
    leader.kill();
    let (killed_at, before) = (Instant::now(), *acknowledged.borrow());
    ensure!(before < TOTAL, "the source finished before the leader was killed");
    println!("3. At transaction {before}, the leader {} gets SIGKILL.", leader.address());

    acknowledged.wait_for(|&count| count > before + BURST).await?;
    let pause = killed_at.elapsed();
    let successor = cluster.leader().await.address();
    println!("4. {successor} takes over. The source pauses for {pause:.1?}, and sees no error.");

    acknowledged.wait_for(|&count| count == TOTAL).await?;
    let lag = client.group(STREAM, GROUP).await?.lag;
    println!("5. The source is done at {TOTAL} transactions. {lag} records wait for the consumer.");

    let to_the_end = ConsumerOptions::default().follow(false);
    let mut consumer = client.consumer(STREAM, GROUP, to_the_end).await?;
    sink.consume(&mut consumer, TOTAL).await?;
    ensure!(consumer.try_next().await?.is_none(), "more arrived than was written");
    let lag = client.group(STREAM, GROUP).await?.lag;
    println!("6. The consumer comes back where it left off, and catches up. Its lag is {lag}.");
    Ok(sink)
}

/// The rows of one transaction of the source database.
fn rows(transaction: u64) -> Vec<String> {
    (0..=transaction % 5).map(|line| format!("order {transaction}, line {line}")).collect()
}

/// Plays a database's commit log: each transaction commits together with its position there.
async fn source(client: &Client, acknowledged: watch::Sender<u64>) -> Result<()> {
    let producer = client.producer(ProducerOptions::named("shop-db")).await?;
    for transaction in 0..TOTAL {
        let done = transaction + 1;
        let commit = Commit::new().records(STREAM, rows(transaction)).position(done.to_string());
        producer.commit(commit).await?;
        if done.is_multiple_of(BURST) {
            producer.flush().await?;
            acknowledged.send_replace(done);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    Ok(producer.close().await?)
}

/// Checks that what arrives is exactly the source's next transaction.
#[derive(Default)]
struct Sink {
    transactions: u64,
    records: u64,
}

impl Sink {
    /// Consumes until it has seen `total` transactions in all, and commits them.
    async fn consume(&mut self, consumer: &mut Consumer, total: u64) -> Result<()> {
        let mut arrived = Vec::new();
        while self.transactions < total {
            match consumer.try_next().await? {
                Some(Event::Record(record)) => arrived.push(record.value),
                Some(Event::TransactionEnd { .. }) => {
                    let number = self.transactions;
                    ensure!(arrived == rows(number), "transaction {number} arrived as {arrived:?}");
                    self.transactions += 1;
                    self.records += arrived.len() as u64;
                    arrived.clear();
                }
                None => bail!("only {} of {total} transactions arrived", self.transactions),
            }
        }
        Ok(consumer.commit(consumer.next_offset()).await?)
    }
}
