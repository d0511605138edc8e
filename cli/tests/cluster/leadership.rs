//! Leadership moves without losing a write or stalling a reader.

use std::time::Duration;

use forebay_client::proto::ApiError;
use forebay_client::proto::v1::{Outcome, Reason};
use forebay_testkit::Node;
use tokio::time::timeout;

use crate::api::*;
use crate::support::*;

#[tokio::test]
async fn twenty_transfers_do_not_stall_an_idle_follower_of_a_stream() {
    let (cluster, client) = cluster_with_stream(3).await;
    let mut readers = Vec::new();
    for node in cluster.nodes() {
        readers.push(Api::of(node).await.start_read(following(read("s"))).await.unwrap());
    }
    for _ in 0..20 {
        let next = cluster.followers().await[0].address();
        assert_eq!(client.transfer_leader(Some(next)).await.unwrap(), next);
        assert_eq!(cluster.leader().await.address(), next);
    }

    Api::of(cluster.leader().await).await.put("s", &["a"]).await;
    for reader in &mut readers {
        assert_eq!(transcript(&reader.up_to(1).await.unwrap()), "0:a |1");
    }
}

#[tokio::test]
async fn a_graceful_stop_hands_over_before_the_process_ends() {
    let (cluster, _) = cluster_with_stream(3).await;
    let (leader, followers) = (cluster.leader().await, cluster.followers().await);
    let api = Api::of(leader).await;
    api.put("s", &["a"]).await;
    let _open_read = api.start_read(following(read("s"))).await.unwrap();

    leader.stop().await;

    // No waiting: after a crash there would be no leader until an election timeout.
    let successor = followers[0].status().await.unwrap().leader;
    let successor = followers.iter().find(|node| node.address() == successor).expect("a leader");
    Api::of(successor).await.put("s", &["b"]).await;
    leader.start().await;
    cluster.settle().await;
    assert_eq!(Api::of(leader).await.content("s").await, "0:a |1 1:b |2");
}

#[tokio::test]
async fn a_leader_without_a_majority_acknowledges_nothing_and_a_retry_settles_it() {
    let (cluster, _) = cluster_with_stream(3).await;
    let (leader, followers) = (cluster.leader().await, cluster.followers().await);
    let api = Api::of(leader).await;
    let request = api.open("p").await.commit(0, [write("s", &["a"])]);

    followers.iter().copied().for_each(Node::kill);
    let certainly_not_written = match timeout(Duration::from_secs(5), api.append(&request)).await {
        Ok(answer) => {
            let error = ApiError::from_status(&answer.unwrap_err()).unwrap();
            assert_eq!(error.reason(), Reason::Unavailable);
            error.detail.outcome() == Outcome::NotWritten
        }
        Err(_still_waiting) => false,
    };
    followers[0].start().await;
    cluster.settle().await;

    if certainly_not_written {
        assert_eq!(api.content("s").await, "");
    }
    api.append(&request).await.unwrap();
    assert_eq!(api.content("s").await, "0:a |1");
}
