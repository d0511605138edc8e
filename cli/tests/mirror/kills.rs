//! SIGKILL to each part in turn, under pgbench.

use std::cell::Cell;
use std::time::Duration;

use forebay_testkit::{Bank, Cluster, Node, Pipeline, Postgres, Running, until};

use crate::support::{Banks, FOREBAY, SHOP, SINK, SOURCE};

/// At this rate the copy takes a good deal longer than the kills.
const SLOW_COPY: [&str; 2] = ["--copy-rows-per-second", "2000"];
const SNAPSHOT_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
enum Victim {
    Leader,
    NodeOf(&'static str),
    Source,
    Target,
}

const VICTIMS: [Victim; 5] =
    [Victim::NodeOf(SOURCE), Victim::Target, Victim::Leader, Victim::Source, Victim::NodeOf(SINK)];

#[tokio::test]
async fn kills_during_the_copy_leave_the_mirror_exact() {
    let cluster = Cluster::start(FOREBAY, 3).await;
    let (banks, pipeline) = (Banks::start().await, cluster.pipeline(SHOP));
    let mut load = banks.load();
    banks.create_pipeline(pipeline, &SLOW_COPY).await;

    // Live changes add a few accounts too, but not this many.
    let copy_goes_on = async || {
        let goal = untouched_accounts(&banks.target).await + 500;
        until("the copy to go on", async || untouched_accounts(&banks.target).await > goal).await;
    };
    copy_goes_on().await;
    for victim in VICTIMS {
        let copy = pipeline.task(SOURCE).await["copy"].clone();
        let copied = untouched_accounts(&banks.target).await;
        assert!(copied < Bank::ACCOUNTS * 4 / 5, "too late to kill {victim:?}: {copy}");
        kill(victim, &banks, pipeline, &mut load, copy_goes_on).await;
    }

    lift_copy_limit(&cluster).await;
    pipeline.wait().succeeds().await;
    with_balanced_snapshots(&banks.target, banks.finish(pipeline, load)).await;
}

#[tokio::test]
async fn kills_after_the_copy_never_show_part_of_a_transaction() {
    let cluster = Cluster::start(FOREBAY, 3).await;
    let (banks, pipeline) = (Banks::start().await, cluster.pipeline(SHOP));
    let mut load = banks.load();
    banks.create_pipeline(pipeline, &[]).await;
    pipeline.wait().succeeds().await;

    let kills = async {
        for victim in VICTIMS {
            kill(victim, &banks, pipeline, &mut load, async || banks.await_new_transaction().await)
                .await;
        }
        banks.finish(pipeline, load).await;
    };
    let states = with_balanced_snapshots(&banks.target, kills).await;
    assert!(states > VICTIMS.len(), "the snapshots saw only {states} states");
}

/// A node stays down until the others have made `progress` without it.
async fn kill(
    victim: Victim,
    banks: &Banks,
    pipeline: Pipeline<'_>,
    load: &mut Running,
    progress: impl AsyncFn(),
) {
    println!("killing {victim:?}");
    let cluster = pipeline.cluster;
    let without = async |node: &Node| {
        node.kill();
        for task in [SOURCE, SINK] {
            pipeline.node_of(task, |name| name != node.address()).await;
        }
        progress().await;
        node.start().await;
        cluster.settle().await;
    };
    match victim {
        Victim::Leader => without(cluster.leader().await).await,
        Victim::NodeOf(task) => {
            let name = pipeline.node_of(task, |_| true).await;
            without(cluster.nodes().iter().find(|node| node.address() == name).unwrap()).await;
        }
        Victim::Source => {
            banks.source.kill();
            banks.source.start().await;
            *load = banks.load();
            progress().await;
        }
        Victim::Target => {
            banks.target.kill();
            banks.target.start().await;
            progress().await;
        }
    }
}

async fn untouched_accounts(target: &Postgres) -> i64 {
    let count = "SELECT count(*) FROM pgbench_accounts WHERE abalance = 0";
    // The table may not be there yet.
    target.client(SHOP).await.query_one(count, &[]).await.map_or(0, |row| row.get(0))
}

async fn lift_copy_limit(cluster: &Cluster) {
    let client = cluster.client().await;
    let info = client.pipeline(SHOP).await.unwrap();
    let mut pipeline = info.pipeline.unwrap();
    pipeline.source.as_mut().unwrap().copy_limit = None;
    client.update_pipeline(pipeline, info.revision).await.unwrap();
}

/// Checks snapshots of the target while `work` runs, and returns how many states they showed.
async fn with_balanced_snapshots(target: &Postgres, work: impl Future<Output = ()>) -> usize {
    let (states, latest) = (Cell::new(0), Cell::new(-1));
    let check = |bank: Bank| {
        assert!(bank.is_balanced(), "the target shows {bank:?}");
        let before = latest.replace(bank.transactions);
        assert!(bank.transactions >= before, "the target went back from {before} to {bank:?}");
        states.set(states.get() + usize::from(bank.transactions > before));
    };
    let watch = async {
        loop {
            if let Ok(client) = target.try_client(SHOP).await {
                match Bank::read(&client).await {
                    Ok(bank) => check(bank),
                    // A killed server gives no error of its own.
                    Err(error) => assert!(error.code().is_none(), "{error:?}"),
                }
            }
            tokio::time::sleep(SNAPSHOT_INTERVAL).await;
        }
    };
    check(Bank::read(&target.client(SHOP).await).await.unwrap());
    tokio::select! {
        () = work => states.get(),
        never = watch => never,
    }
}
