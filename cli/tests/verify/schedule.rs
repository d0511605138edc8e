//! Verifications that a sink asks for by itself.

use forebay_testkit::{Cluster, Engine, until};
use serde_json::Value;

use crate::support::{Rig, start_node};

#[tokio::test]
async fn on_a_schedule() {
    let node = start_node().await;
    tokio::join!(
        a_schedule_finds_drift_and_warns_until_it_is_repaired(&node),
        a_schedule_may_repair_also_a_sink_that_has_stopped(&node),
    );
}

fn warns(sink: &Value) -> bool {
    sink["warnings"].to_string().contains("the last verification left rows that differ")
}

async fn a_schedule_finds_drift_and_warns_until_it_is_repaired(node: &Cluster) {
    let rig =
        Rig::with_accounts(node, "watched", Engine::Postgres, 20, &["--verify-every", "1s"]).await;
    rig.target.sql("DELETE FROM accounts WHERE id = 3").await;
    let sink = rig.sink_status("a warning", warns).await;
    assert_eq!(sink["verification"]["different"], 1);
    assert_eq!(rig.target.sql("SELECT count(*) FROM accounts").await, "19");

    rig.verify(&["--repair"]).await.assert_repaired(&["missing accounts (id=3)"]);
    rig.sink_status("the warning to go", |sink| !warns(sink)).await;
}

async fn a_schedule_may_repair_also_a_sink_that_has_stopped(node: &Cluster) {
    let flags = ["--verify-every", "1s", "--verify-repair"];
    let rig = Rig::with_accounts(node, "healed", Engine::Postgres, 20, &flags).await;
    rig.target.sql("DELETE FROM accounts WHERE id IN (3, 4)").await;
    rig.source.sql("UPDATE accounts SET balance = 30 WHERE id = 3").await;
    let all = "SELECT * FROM accounts ORDER BY id";
    let expected = rig.source.sql(all).await;
    until("a repair", async || rig.target.sql(all).await == expected).await;
}

#[tokio::test]
async fn the_latest_result_outlasts_a_restart() {
    let node = &start_node().await;
    let rig =
        Rig::with_accounts(node, "kept", Engine::Postgres, 20, &["--verify-every", "1h"]).await;
    rig.target.sql("DELETE FROM accounts WHERE id = 3").await;
    let report = rig.verify(&[]).await;
    // It passes, and must not hide the difference.
    rig.verify(&["--tables", "events"]).await.assert_equal();
    let client = rig.cluster.client().await;
    let is_stored =
        async || client.stream("_forebay.kept.mirror.verified").await.unwrap().end_offset >= 2;
    until("the result to be stored", is_stored).await;

    rig.cluster.node(0).restart().await;
    let sink = rig.sink_status("the warning to be back", warns).await;
    assert_eq!(sink["verification"]["end_time"], report.0["end_time"]);
    let status = rig.pipeline().command("status", &[]).succeeds().await;
    assert!(status.text().contains("compared 20 rows in 2 tables: 1 different"), "{status}");
}
