//! Growing and shrinking a cluster.

use forebay_client::proto::v1::{Reason, RemoveMemberRequest, TransferLeaderRequest};
use forebay_testkit::{Cluster, Node};
use tonic::Code;

use crate::api::*;
use crate::support::*;

async fn member_addresses(cluster: &Cluster) -> Vec<String> {
    cluster.status().await.members.into_iter().map(|member| member.address).collect()
}

fn sorted_addresses<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Vec<&'a str> {
    let mut addresses: Vec<_> = nodes.into_iter().map(Node::address).collect();
    addresses.sort_unstable();
    addresses
}

#[tokio::test]
async fn five_nodes_carry_on_without_two() {
    let (cluster, _) = cluster_with_stream(5).await;
    let mut killed = Vec::new();
    for value in ["a", "b"] {
        let leader = cluster.leader().await;
        Api::of(leader).await.put("s", &[value]).await;
        leader.kill();
        killed.push(leader);
    }
    Api::of(cluster.leader().await).await.put("s", &["c"]).await;

    for node in killed {
        node.start().await;
    }
    assert_eq!(cluster.settle().await.members.len(), 5);
    for node in cluster.nodes() {
        assert_eq!(Api::of(node).await.content("s").await, "0:a |1 1:b |2 2:c |3");
    }
}

#[tokio::test]
async fn one_node_grows_to_three_that_outlive_it() {
    let mut cluster = small_segments(1).start().await;
    let lines = numbered_lines(10_000, 100);
    cluster.cli(["append", "s"]).stdin(lines.clone()).succeeds().await;

    cluster.add_node().await;
    cluster.add_node().await;
    assert_eq!(member_addresses(&cluster).await, sorted_addresses(cluster.nodes()));
    cluster.node(0).kill();
    cluster.cli(["append", "s"]).stdin("more\n").succeeds().await;

    // Its command has no `--peers`, and must not make it a cluster of one again.
    cluster.node(0).start().await;
    assert_eq!(cluster.settle().await.members.len(), 3);
    let expected = [&lines[..], b"more\n"].concat();
    for node in cluster.nodes() {
        assert_same_lines(&node.cli(["read", "s"]).succeeds().await.stdout, &expected);
    }
}

#[tokio::test]
async fn a_follower_and_then_the_leader_can_be_removed() {
    let (mut cluster, client) = cluster_with_stream(3).await;
    Api::of(cluster.leader().await).await.put("s", &["a"]).await;
    cluster.add_node().await;

    let follower = cluster.followers().await[0];
    client.remove_member(follower.address()).await.unwrap();
    let leader = cluster.leader().await;
    client.remove_member(leader.address()).await.unwrap();

    // The two that were removed still run, and must not disturb the rest.
    let removed = [follower.address(), leader.address()];
    let remaining = || cluster.nodes().iter().filter(|node| !removed.contains(&node.address()));
    assert_eq!(member_addresses(&cluster).await, sorted_addresses(remaining()));
    Api::of(cluster.leader().await).await.put("s", &["b"]).await;
    follower.kill();
    leader.kill();
    Api::of(cluster.leader().await).await.put("s", &["c"]).await;
    for node in remaining() {
        assert_eq!(Api::of(node).await.content("s").await, "0:a |1 1:b |2 2:c |3");
    }
}

#[tokio::test]
async fn changes_that_would_lose_the_majority_or_mix_clusters_are_refused() {
    let (cluster, client) = cluster_with_stream(3).await;
    let (other_cluster, _) = cluster_with_stream(1).await;
    let api = Api::of(cluster.leader().await).await;
    let [dead, alive] = cluster.followers().await[..] else { panic!("two followers") };
    dead.kill();
    let remove = async |member: &str| {
        api.cluster().remove_member(RemoveMemberRequest { member: member.into() }).await
    };

    let (code, reason) = (Code::FailedPrecondition, Reason::MembershipRefused);
    refused(remove(alive.address()).await, code, reason);
    refused(remove("nobody").await, Code::NotFound, Reason::MemberNotFound);
    let to_the_dead = TransferLeaderRequest { to: dead.address().into() };
    refused(api.cluster().transfer_leader(to_the_dead).await, code, reason);
    let stranger = client.add_member(other_cluster.node(0).address()).await;
    assert_eq!(stranger.unwrap_err().reason(), Some(reason));
    assert_eq!(member_addresses(&cluster).await, sorted_addresses(cluster.nodes()));

    remove(dead.address()).await.unwrap();
    assert_eq!(member_addresses(&cluster).await.len(), 2);
    api.put("s", &["a"]).await;
}
