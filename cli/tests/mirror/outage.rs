//! One of two targets is down while the source works on.

use forebay_testkit::{Cluster, assert_mirrored, until};

use crate::support::{Banks, FOREBAY, SHOP, number, shop_server, transactions};

#[tokio::test]
async fn with_one_sink_down_the_slot_advances_and_the_other_sink_stays_current() {
    let cluster = Cluster::start(FOREBAY, 1).await;
    let (banks, spare) = tokio::join!(Banks::start(), shop_server());
    let (source, pipeline) = (&banks.source, cluster.pipeline(SHOP));
    let load = banks.load();
    banks.create_pipeline(pipeline, &["--to", &format!("spare={}", spare.url(SHOP))]).await;
    pipeline.wait().succeeds().await;
    assert_eq!(number(source, "SELECT count(*) FROM pg_replication_slots").await, 1);

    spare.kill();
    let at_outage = transactions(source).await;
    for _ in 0..3 {
        let lsn = source.psql(SHOP, "SELECT pg_current_wal_lsn()").await;
        banks.await_new_transaction().await;
        // It is restart_lsn that frees the log, and a checkpoint gives it a place to move to.
        let freed = format!(
            "CHECKPOINT; SELECT confirmed_flush_lsn > '{lsn}' AND restart_lsn > '{lsn}'
             FROM pg_replication_slots"
        );
        until("the slot to advance", async || source.psql(SHOP, &freed).await == "t").await;
    }
    let missed = transactions(source).await - at_outage;
    banks.await_new_transaction().await;
    let down = pipeline.task("spare").await;
    assert!(down["state"] != "running" && down["last_error"].is_string(), "{down}");
    // Each has four changes. The two that pgbench had in hand may have come before the kill.
    assert!(down["lag"].as_i64() >= Some(4 * (missed - 2).max(1)), "{missed}: {down}");
    let gave_up = pipeline.command("wait", &["--timeout", "2s"]).fails().await;
    assert!(gave_up.stderr.contains("spare"), "{gave_up}");

    spare.start().await;
    banks.finish(pipeline, load).await;
    assert_mirrored(&source.url(SHOP), &spare.url(SHOP)).await;
}
