//! A worker is frozen with work in hand, loses its task to another, and wakes.

use std::time::{Duration, Instant};

use forebay_testkit::{Cluster, Pipeline, Running, Signal, until};

use crate::support::{Banks, FOREBAY, SHOP, SINK, SOURCE, number, transactions};

/// For how long the woken worker is watched, once it has shown that it runs.
const WATCH: Duration = Duration::from_secs(2);

#[tokio::test]
async fn a_source_that_wakes_without_its_lease_writes_nothing() {
    outlive_lease(SOURCE, "--from-tags", async |_, worker| worker.signal(Signal::STOP)).await;
}

#[tokio::test]
async fn a_sink_that_wakes_without_its_lease_writes_nothing() {
    outlive_lease(SINK, "--to-tags", async |_, worker| worker.signal(Signal::STOP)).await;
}

#[tokio::test]
async fn a_sink_that_is_frozen_inside_a_transaction_holds_nobody_up_and_writes_nothing() {
    outlive_lease(SINK, "--to-tags", async |banks, worker| {
        let obstacle = banks.target.client(SHOP).await;
        obstacle.batch_execute("BEGIN; LOCK pgbench_history").await.unwrap();
        let blocked = "SELECT count(*) FROM pg_locks WHERE NOT granted";
        until("the sink to meet the lock", async || number(&banks.target, blocked).await > 0).await;
        worker.signal(Signal::STOP);
        obstacle.batch_execute("ROLLBACK").await.unwrap();
    })
    .await;
}

async fn outlive_lease(task: &str, tags_flag: &str, freeze: impl AsyncFnOnce(&Banks, &Running)) {
    let cluster = Cluster::start(FOREBAY, 1).await;
    let (banks, pipeline) = (Banks::start().await, cluster.pipeline(SHOP));
    let worker = |name| cluster.cli(["worker", "--tags", "apart", "--name", name]).spawn();
    let mut sleeper = worker("sleeper");
    banks.create_pipeline(pipeline, &[tags_flag, "apart"]).await;
    pipeline.wait().succeeds().await;
    let load = banks.load();
    banks.await_new_transaction().await;
    pipeline.node_of(task, |node| node == "sleeper").await;

    // The load goes on, so changes that its successor will also get pile up in its sockets.
    freeze(&banks, &sleeper).await;
    let successor = worker("successor");
    pipeline.node_of(task, |node| node == "successor").await;
    banks.await_new_transaction().await;
    banks.finish(pipeline, load).await;

    let state = async || (pipeline.end_offset().await, row_versions(&banks).await);
    let before = state().await;
    until("the sleeper to be no standby", async || !is_standby(pipeline, task).await).await;
    sleeper.signal(Signal::CONT);
    until("the sleeper to stand by", async || is_standby(pipeline, task).await).await;
    let woke = Instant::now();
    while woke.elapsed() < WATCH {
        assert_eq!(state().await, before, "after the waking of {sleeper}");
        tokio::time::sleep(WATCH / 10).await;
    }
    assert!(sleeper.is_running(), "{sleeper}");

    // Nor has it kept anything to write when its turn comes again.
    successor.signal(Signal::TERM);
    pipeline.node_of(task, |node| node == "sleeper").await;
    pipeline.wait().succeeds().await;
    assert_eq!(state().await, before);
    let load = banks.load();
    banks.await_new_transaction().await;
    banks.finish(pipeline, load).await;
}

async fn is_standby(pipeline: Pipeline<'_>, task: &str) -> bool {
    let task = pipeline.task(task).await;
    task["standbys"].as_array().unwrap().iter().any(|name| name == "sleeper")
}

/// Changes with any write to the target's bank, even one that leaves a row as it was.
async fn row_versions(banks: &Banks) -> (i64, i64) {
    let newest = "
        SELECT max(xmin::text::bigint) FROM (
            SELECT xmin FROM pgbench_accounts UNION ALL SELECT xmin FROM pgbench_tellers UNION ALL
            SELECT xmin FROM pgbench_branches UNION ALL SELECT xmin FROM pgbench_history) rows";
    (number(&banks.target, newest).await, transactions(&banks.target).await)
}
