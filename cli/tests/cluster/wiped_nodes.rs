//! A node that lost its disk is replaced by its usual command, and never founds a rival cluster.

use std::time::Duration;

use forebay_client::proto::v1::{CreateStreamRequest, Schema, Write};
use forebay_testkit::{Cluster, Node, until};
use tokio::time::timeout;

use crate::api::*;
use crate::support::*;

/// Long enough for several elections.
const WATCH: Duration = Duration::from_secs(6);

async fn member_id(cluster: &Cluster, node: &Node) -> String {
    let members = cluster.status().await.members;
    members.into_iter().find(|member| member.address == node.address()).unwrap().id
}

/// Checks for a while that no node that is up takes a write or belongs to another cluster.
async fn assert_stuck(cluster: &Cluster, cluster_id: &str) {
    let up = || cluster.nodes().iter().filter(|node| node.is_up());
    throughout(WATCH, async || {
        let probes = up().map(async |node| {
            let create = CreateStreamRequest { stream: "rival".into(), ..Default::default() };
            let mut streams = Api::of(node).await.streams();
            let answer = timeout(Duration::from_secs(1), streams.create_stream(create)).await;
            if let Ok(answer) = answer {
                assert_eq!(answer.unwrap_err().code(), tonic::Code::Unavailable);
            }
            let id = node.status().await.map(|status| status.cluster_id).unwrap_or_default();
            assert!(id.is_empty() || id == cluster_id, "{} founded {id}", node.address());
        });
        futures::future::join_all(probes).await;
    })
    .await;
}

#[tokio::test]
async fn after_a_purge_a_wiped_node_catches_up_votes_leads_and_serves_all_that_is_retained() {
    const TRIMMED: u64 = 48;
    const WRITTEN: u64 = 80;
    let cluster = small_segments(3).start().await;
    let client = cluster.client().await;
    create_trimming_stream(&client, "s").await;
    let (leader, wiped) = (cluster.leader().await, cluster.followers().await[0]);
    let api = Api::of(leader).await;

    // These reach the new node only in the snapshot.
    let schema = Schema { id: "v1".into(), definition: "row".into() };
    let first = Write { schemas: vec![schema.clone()], ..write("s", &["first"]) };
    let early = at_position("early", api.open("early").await.commit(0, [first]));
    let early_answer = api.append(&early).await.unwrap();
    let early_index = cluster.log_end_index().await;

    // This is staged before the trim point and committed after it, so the purge must stop short.
    let staging = api.open_with_timeout("staging", 3_600_000).await;
    let (mut retained, mut staged_index) = (Vec::new(), 0);
    for offset in 1..WRITTEN {
        if offset == TRIMMED - 16 {
            // Checkpoints are taken a few times a second. Without this wait, a fast run might have
            // none from before the staged record, and rightly purge nothing.
            trim_to(&client, "s", offset).await;
            cluster.await_purge(early_index).await;
            api.append(&staging.stage(0, 0, [write("s", &["staged"])])).await.unwrap();
            staged_index = cluster.log_end_index().await - 1;
        }
        let value = noise(offset, 32 * KIB);
        api.append(&anonymous(write_records("s", [record(value.clone())]))).await.unwrap();
        if offset >= TRIMMED {
            retained.extend([&value[..], b"\n"].concat());
        }
    }
    trim_to(&client, "s", TRIMMED).await;
    let holds_the_rest = async || {
        let members = cluster.status().await.members;
        let mut starts = members.into_iter().map(|member| member.report.unwrap().log_start_index);
        assert!(starts.all(|start| start <= staged_index), "purged past the staged record");
    };
    throughout(Duration::from_secs(1), holds_the_rest).await;

    let old_id = member_id(&cluster, wiped).await;
    wiped.wipe();
    wiped.start().await;
    assert_eq!(cluster.settle().await.members.len(), 3);
    assert_ne!(member_id(&cluster, wiped).await, old_id);
    cluster.await_purge(early_index).await;

    // Two nodes remain, so there is a leader only if the new one votes.
    leader.kill();
    cluster.settle().await;
    client.transfer_leader(Some(wiped.address())).await.unwrap();
    assert_eq!(cluster.leader().await.address(), wiped.address());

    let api = Api::of(wiped).await;
    assert_eq!(api.append(&early).await.unwrap(), early_answer);
    api.append(&staging.commit_staged(1, 0, [])).await.unwrap();
    retained.extend(b"staged\n");
    assert_same_lines(&wiped.cli(["read", "s"]).succeeds().await.stdout, &retained);
    let client = wiped.client().await;
    assert_eq!(client.schema("s", "v1").await.unwrap(), schema);
    assert_eq!(client.group("s", "g").await.unwrap().offset, TRIMMED);
    assert_eq!(client.producer_info("early").await.unwrap().position.unwrap(), "early");
}

#[tokio::test]
async fn a_wiped_majority_founds_no_new_cluster() {
    let (cluster, _) = cluster_with_stream(3).await;
    let cluster_id = cluster.status().await.cluster_id;
    let (survivor, wiped) = (cluster.leader().await, cluster.followers().await);
    survivor.kill();
    wiped.iter().copied().for_each(Node::wipe);

    for node in &wiped {
        node.start().await;
    }
    assert_stuck(&cluster, &cluster_id).await;
    // Nor may the survivor count the empty nodes as the voters that they replaced.
    survivor.start().await;
    assert_stuck(&cluster, &cluster_id).await;

    assert_eq!(survivor.status().await.unwrap().cluster_id, cluster_id);
    for node in &wiped {
        assert_eq!(node.http_status("/readyz").await, Some(503));
    }
}

#[tokio::test]
async fn a_wiped_node_cannot_elect_one_that_missed_a_write() {
    let (cluster, _) = cluster_with_stream(3).await;
    let cluster_id = cluster.status().await.cluster_id;
    let holder = cluster.leader().await;
    let [wiped, behind] = cluster.followers().await[..] else { panic!("two followers") };
    behind.kill();
    Api::of(holder).await.put("s", &["acknowledged"]).await;
    holder.kill();
    wiped.wipe();

    wiped.start().await;
    behind.start().await;
    assert_stuck(&cluster, &cluster_id).await;

    holder.start().await;
    cluster.settle().await;
    for node in cluster.nodes() {
        assert_eq!(Api::of(node).await.content("s").await, "0:acknowledged |1");
    }
}

#[tokio::test]
async fn the_wiped_first_node_of_a_cluster_that_grew_founds_no_rival() {
    let mut cluster = small_segments(1).alone().start().await;
    cluster.add_node().await;
    cluster.add_node().await;
    let first = cluster.node(0);
    first.wipe();
    cluster.leader().await;

    // Its command has no `--peers`, so only the others' calls can tell it that it is not alone.
    first.start().await;
    let explains = async || first.log().contains("founds no other");
    until("the node to say why it waits", explains).await;
    throughout(WATCH, async || assert_eq!(first.http_status("/readyz").await, Some(503))).await;
}

#[tokio::test]
async fn writes_that_a_followers_disk_forgot_are_reported_and_sent_again() {
    // Alone, so that no election comes between: only the leader that had the answer can tell.
    let cluster = small_segments(3).alone().start().await;
    cluster.client().await.ensure_stream("s").await.unwrap();
    let leader = cluster.leader().await;
    let [follower, other] = cluster.followers().await[..] else { panic!("two followers") };
    let old_copy = cluster.path("old-copy");
    follower.stop().await;
    let mut copy = std::process::Command::new("cp");
    assert!(copy.arg("-a").arg(follower.data_dir()).arg(&old_copy).status().unwrap().success());
    follower.start().await;
    cluster.settle().await;
    // A follower may apply a write before it acknowledges it, unless the quorum depends on it.
    other.kill();
    Api::of(leader).await.put("s", &["a"]).await;
    other.start().await;
    cluster.settle().await;

    follower.wipe();
    std::fs::rename(&old_copy, follower.data_dir()).unwrap();
    follower.start().await;
    cluster.settle().await;
    assert_eq!(Api::of(follower).await.content("s").await, "0:a |1");
    assert!(leader.log().contains("lost entries that it acknowledged"), "{}", leader.log());
}
