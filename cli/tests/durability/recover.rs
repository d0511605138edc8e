//! With a majority lost for good, `forebay cluster recover` makes a new cluster of a survivor, which
//! nobody can take for the old one.

use std::time::Duration;

use forebay_client::proto::ApiError;
use forebay_client::proto::v1::ReadRequest;
use forebay_client::proto::v1::streams_client::StreamsClient;
use forebay_client::{Commit, GroupConfig, Place, ProducerOptions, Reason};
use forebay_testkit::{Cli, Node, Output};

use crate::files::fingerprint;
use crate::support::*;

/// Long enough for several elections.
const WATCH: Duration = Duration::from_secs(5);

async fn recover_and_start(survivor: &Node) {
    offline("cluster recover --yes", survivor.data_dir()).succeeds().await;
    survivor.start().await;
    survivor.wait_ready().await;
}

async fn recover_on_a_terminal(node: &Node, answer: &str) -> Output {
    let command = r#""$FOREBAY" cluster recover --data-dir "$DIR""#;
    let script = Cli::new("script", ["--quiet", "--return", "--command", command, "/dev/null"]);
    script.env("FOREBAY", FOREBAY).env("DIR", node.data_dir()).stdin(answer).run().await
}

#[tokio::test]
async fn it_changes_nothing_without_consent() {
    let (cluster, _) = filled(1).await;
    let (node, old_id) = (cluster.node(0), cluster.status().await.cluster_id);
    node.stop().await;
    let before = fingerprint(node.data_dir());

    let unasked = offline("cluster recover", node.data_dir()).stdin("y\n").fails().await;
    assert!(unasked.stderr.contains("--yes"), "{unasked}");
    let declined = recover_on_a_terminal(node, "\n").await;
    assert!(!declined.status.success() && declined.text().contains("lost for good"), "{declined}");
    assert_eq!(fingerprint(node.data_dir()), before);

    let accepted = recover_on_a_terminal(node, "y\n").await;
    assert!(accepted.status.success(), "{accepted}");
    node.start().await;
    let new_id = cluster.settle().await.cluster_id;
    assert!(new_id != old_id && accepted.text().contains(&new_id), "{accepted}");
}

#[tokio::test]
async fn the_survivor_keeps_all_that_it_had_under_new_ids_and_wiped_nodes_join_it() {
    let (cluster, old_client) = filled(3).await;
    old_client.create_group("s", "sink", Place::Offset(7), GroupConfig::default()).await.unwrap();
    let source = old_client.producer(ProducerOptions::named("source")).await.unwrap();
    commit(&source, Commit::new().record("s", row("s", ROWS)).position("binlog 7")).await;
    let old_stream_id = old_client.stream("s").await.unwrap().id;
    let old_cluster_id = cluster.settle().await.cluster_id;
    let leader = cluster.leader().await;
    let [survivor, other] = cluster.followers().await[..] else { panic!("two followers") };
    // The survivor never hears of these, and the new cluster uses their offsets again.
    survivor.kill();
    commit(&source, Commit::new().records("s", ["lost", "too"]).position("binlog 8")).await;
    leader.wipe();
    other.wipe();

    recover_and_start(survivor).await;
    let status = cluster.settle().await;
    assert_ne!(status.cluster_id, old_cluster_id);
    assert_eq!(status.members.len(), 1);
    let client = survivor.client().await;
    assert_serves(survivor, "s", 0..ROWS + 1).await;
    assert_eq!(client.group("s", "sink").await.unwrap().offset, 7);
    assert_eq!(client.producer_info("source").await.unwrap().position.unwrap(), "binlog 7");
    assert_ne!(client.stream("s").await.unwrap().id, old_stream_id);

    assert_eq!(old_client.stream("s").await.unwrap_err().reason(), Some(Reason::WrongCluster));
    let late_write = async { source.send("s", "late").await?.await };
    assert_eq!(late_write.await.unwrap_err().reason(), Some(Reason::WrongCluster));
    let resume = ReadRequest { stream: "s".into(), stream_id: old_stream_id, ..Default::default() };
    let mut streams = StreamsClient::connect(survivor.url()).await.unwrap();
    let read = async { streams.read(resume).await?.into_inner().message().await };
    let refusal = ApiError::from_status(&read.await.unwrap_err()).unwrap();
    assert_eq!(refusal.reason(), Reason::StreamReplaced);

    append(&client, "s", ROWS + 1..ROWS + 4).await;
    tokio::join!(leader.start(), other.start());
    let grown = cluster.settle().await;
    assert_eq!((grown.members.len(), grown.cluster_id), (3, status.cluster_id));
    survivor.kill();
    cluster.settle().await;
    append(&cluster.client().await, "s", ROWS + 4..ROWS + 5).await;
    for node in [leader, other] {
        assert_serves(node, "s", 0..ROWS + 5).await;
    }
}

#[tokio::test]
async fn an_old_node_cannot_join_until_it_is_wiped() {
    let (cluster, _) = filled(3).await;
    let old_cluster_id = cluster.status().await.cluster_id;
    let (old, survivor) = (cluster.leader().await, cluster.followers().await[0]);
    kill_all(&cluster);
    recover_and_start(survivor).await;
    let (client, recovered) = (survivor.client().await, cluster.settle().await);

    old.start().await;
    let refusal = client.add_member(old.address()).await.unwrap_err();
    assert_eq!(refusal.reason(), Some(Reason::MembershipRefused), "{refusal}");
    throughout(WATCH, async || {
        let status = client.cluster_status().await.unwrap();
        assert_eq!((status.members.len(), status.term), (1, recovered.term));
        assert_eq!(old.http_status("/readyz").await, Some(503));
    })
    .await;
    assert_eq!(old.status().await.unwrap().cluster_id, old_cluster_id);

    old.wipe();
    old.start().await;
    assert_eq!(cluster.settle().await.members.len(), 2);
    assert_serves(old, "s", 0..ROWS).await;
}
