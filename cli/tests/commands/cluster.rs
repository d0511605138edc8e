//! `cluster`.

use forebay_testkit::{Cluster, eventually};
use serde_json::Value;

use crate::support::{FOREBAY, Shell, one_node};

fn member<'a>(status: &'a Value, address: &str) -> Option<&'a Value> {
    status["members"].as_array().unwrap().iter().find(|member| member["address"] == address)
}

#[tokio::test]
async fn a_node_is_added_made_leader_and_the_first_one_removed() {
    let mut cluster = one_node().await;
    cluster.append("s", "a\n").await;
    let spare = cluster.start_spare().await;
    let (first, second) = (cluster.node(0), cluster.node(spare));

    first.cli(["cluster", "add", second.address()]).succeeds().await;
    let status = cluster.json("cluster status").await;
    assert_eq!(status["leader"], first.address());
    assert_eq!(member(&status, second.address()).unwrap()["role"], "follower");

    cluster.out(&format!("cluster transfer-leader {}", second.address())).await;
    assert_eq!(cluster.json("cluster status").await["leader"], second.address());

    let first_id = member(&status, first.address()).unwrap()["id"].as_str().unwrap();
    cluster.out(&format!("cluster remove {first_id} --yes")).await;
    first.kill();
    assert_eq!(member(&cluster.json("cluster status").await, first.address()), None);
    assert_eq!(cluster.out("read s").await, "a\n");
}

#[tokio::test]
async fn status_works_without_a_quorum() {
    let cluster = Cluster::start(FOREBAY, 3).await;
    let (leader, follower) = (cluster.leader().await, cluster.followers().await[0]);
    follower.kill();
    leader.kill();

    let status = eventually("no leader", async || {
        Some(cluster.json("cluster status").await).filter(|status| status["leader"].is_null())
    })
    .await;
    assert_eq!(member(&status, leader.address()).unwrap()["reachable"], false);
    assert_eq!(cluster.out("cluster status").await.matches("unreachable").count(), 2);
}
