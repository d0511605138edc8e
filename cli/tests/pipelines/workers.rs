//! Where tasks run, and what becomes of them when that place goes.

use std::collections::BTreeSet;

use forebay_testkit::{Cluster, Postgres, Signal, assert_has};
use serde_json::json;

use crate::support::{FOREBAY, Lab, assert_exit, each};

const TASKS: [&str; 3] = ["source", "a", "b"];

#[tokio::test]
async fn tasks_spread_over_the_nodes_and_outlive_any_of_them_and_a_restart_of_all() {
    let (cluster, postgres) = tokio::join!(Cluster::start(FOREBAY, 3), Postgres::shared());
    let lab = Lab::with("spread", cluster, postgres).await;
    lab.create(&["a", "b"], "").await;
    // Tasks stay where they are, so they are shared out afresh once every worker has been heard.
    lab.task_when("source", "backed by two", |it| it["standbys"].as_array().unwrap().len() == 2)
        .await;
    lab.ok("pipeline pause shop").await;
    lab.ok("pipeline resume shop").await;
    let status = lab.json("pipeline status shop").await;
    let nodes = each(&status["tasks"], "node");
    assert_eq!(BTreeSet::from_iter(&nodes), BTreeSet::from_iter(&lab.cluster.addresses()));

    let lost = lab.cluster.nodes().iter().find(|node| node.address() == nodes[0]).unwrap();
    lost.kill();
    lab.add_orders(11, 20).await;
    lab.assert_mirrors(&["a", "b"]).await;
    let standbys = status["tasks"][0]["standbys"].as_array().unwrap();
    assert!(standbys.contains(&lab.task("source").await["node"]));

    // The last of them has no quorum, and must not wait for one.
    for node in lab.cluster.nodes().iter().filter(|node| node.is_up()) {
        node.stop().await;
    }
    lab.add_orders(21, 30).await;
    for node in lab.cluster.nodes() {
        node.start().await;
    }
    lab.assert_mirrors(&["a", "b"]).await;
    for task in TASKS {
        lab.task_in(task, "running").await;
    }
}

#[tokio::test]
async fn tasks_go_only_to_workers_with_their_tags() {
    let cluster = Cluster::builder(FOREBAY, 1).flags(["--tags", "near,disk"]).start();
    let (cluster, postgres) = tokio::join!(cluster, Postgres::shared());
    let lab = Lab::with("tags", cluster, postgres).await;
    lab.create(&["a"], "--from-tags near --to-tags disk,near").await;
    let _half = lab.sh("worker --name half --tags far").spawn();

    let add = format!("sink add shop b --to {} --to-tags far,disk", lab.create_database("b").await);
    let nobody = "no worker has the tags far,disk";
    assert_has(&lab.ok(&format!("{add} --skip-check")).await.stderr, &[nobody]);
    let b = lab.task("b").await;
    assert_eq!((&b["state"], &b["node"]), (&json!("unassigned"), &json!(null)));
    assert_has(&b["warnings"].to_string(), &[nobody]);
    lab.refused("pipeline wait shop --timeout 500ms", &["within 500ms", nobody]).await;

    let _whole = lab.sh("worker --name whole --tags disk,far,more").spawn();
    lab.assert_mirrors(&["a", "b"]).await;
    let node = lab.cluster.node(0).address();
    let status = lab.json("pipeline status shop").await;
    assert_eq!(each(&status["tasks"], "node"), [node, node, "whole"]);
    assert!(status["tasks"].as_array().unwrap().iter().all(|task| task["standbys"] == json!([])));
}

#[tokio::test]
async fn workers_run_the_tasks_of_nodes_that_take_none_and_hand_them_over() {
    let cluster = Cluster::builder(FOREBAY, 1).flags(["--no-tasks"]).start();
    let (cluster, postgres) = tokio::join!(cluster, Postgres::shared());
    let lab = Lab::with("apart", cluster, postgres).await;
    let create = format!("pipeline create shop --from {}", lab.url("source"));
    lab.refused(&create, &["nothing was changed", "no worker is running"]).await;

    let first = lab.sh("worker --name first").spawn();
    lab.create(&["a", "b"], "").await;
    let _second = lab.sh("worker --name second").spawn();
    let source = lab.task_when("source", "backed", |it| it["standbys"] == json!(["second"])).await;
    assert_eq!(source["node"], "first");

    first.signal(Signal::TERM);
    assert_exit(&first.wait().await, 0, &[]);
    // It has said that it is leaving, so no lease has to lapse.
    let status = lab.json("pipeline status shop").await;
    assert_eq!(each(&status["tasks"], "node"), ["second"; 3]);
    lab.add_orders(11, 20).await;
    lab.assert_mirrors(&["a", "b"]).await;
}
