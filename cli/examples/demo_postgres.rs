//! `make demo-postgres`: a mirror's target goes down while the source works on. The source keeps
//! no log for it, and when it comes back it ends identical.
//!
//! Its argument is the path of the `forebay` binary.

use anyhow::{Context, Result, ensure};
use forebay_testkit::{Bank, Cluster, Postgres, assert_mirrored, until};

const SHOP: &str = "shop";
const ROUNDS: usize = 3;

#[tokio::main]
async fn main() -> Result<()> {
    let binary = std::env::args_os().nth(1).context("give the path of the forebay binary")?;
    let cluster = Cluster::builder(binary, 1).quiet().start().await;
    let server = || Postgres::builder().quiet().start();
    let (source, target) = tokio::join!(server(), server());
    let (from, to) = (source.create_database(SHOP).await, target.create_database(SHOP).await);
    Bank::create(&source, SHOP).await;
    let forebay = async |args: &[&str]| {
        println!("   $ forebay {}", args.join(" "));
        let output = cluster.cli(args).succeeds().await;
        output.text().lines().for_each(|line| println!("   {line}"));
    };

    println!("1. The source has pgbench's {} accounts, and the target is empty.", Bank::ACCOUNTS);
    forebay(&["pipeline", "create", SHOP, "--from", &from, "--to", &to]).await;
    forebay(&["pipeline", "wait", SHOP]).await;
    assert_mirrored(&from, &to).await;

    println!("\n2. The copy is done. The target gets SIGKILL, and the source works on.");
    target.kill();
    let client = cluster.client().await;
    for _ in 0..ROUNDS {
        source.pgbench(SHOP, ["--no-vacuum", "--transactions=500"]).succeeds().await;
        let lsn = source.psql(SHOP, "SELECT pg_current_wal_lsn()").await;
        let passed = format!("SELECT confirmed_flush_lsn >= '{lsn}' FROM pg_replication_slots");
        until("the slot to advance", async || source.psql(SHOP, &passed).await == "t").await;
        let waiting = client.group(SHOP, "postgres").await?.lag;
        println!("   The slot has passed {lsn}, and {waiting} changes wait in Forebay.");
    }
    forebay(&["pipeline", "status", SHOP]).await;

    println!("\n3. The target comes back.");
    target.start().await;
    forebay(&["pipeline", "wait", SHOP]).await;
    assert_mirrored(&from, &to).await;
    let bank = Bank::read(&target.client(SHOP).await).await?;
    ensure!(bank.is_balanced(), "the target has {bank:?}");
    println!(
        "\nOK: the target got the {} transactions that it missed, and equals the source row for row.",
        bank.transactions
    );
    Ok(())
}
