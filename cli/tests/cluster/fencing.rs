//! A producer or consumer that has been replaced changes nothing.

use forebay_client::Place;
use forebay_client::proto::v1::{AppendRequest, GroupCommit, GroupConfig, Reason};
use tonic::Code;

use crate::api::*;
use crate::support::*;

#[tokio::test]
async fn a_fenced_producer_changes_nothing_also_under_the_next_leader() {
    let (cluster, client) = cluster_with_stream(3).await;
    let leader = cluster.leader().await;
    let api = Api::of(leader).await;
    let old = api.open("p").await;
    api.append(&at_position("one", old.commit(0, [write("s", &["a"])]))).await.unwrap();
    api.append(&old.stage(1, 1, [write("s", &["staged"])])).await.unwrap();

    let new = api.open("p").await;
    assert!(new.0.epoch > old.0.epoch);
    assert_eq!((new.0.position.as_deref(), new.0.next_sequence), (Some(&b"one"[..]), 0));
    let before = (client.stream("s").await.unwrap(), client.producer_info("p").await.unwrap());
    assert_eq!((before.0.staged_bytes, before.1.open_transactions.len()), (0, 0));

    let try_everything = async |api: &Api| {
        for request in [
            at_position("late", old.commit(2, [write("s", &["late"])])),
            at_position("late", old.commit(2, [])),
            old.commit(0, [write("s", &["with the new epoch's sequence"])]),
            old.stage(2, 2, [write("s", &["late"])]),
            old.commit_staged(2, 1, []),
        ] {
            refused(api.append(&request).await, Code::FailedPrecondition, Reason::Fenced);
        }
        let after = (client.stream("s").await.unwrap(), client.producer_info("p").await.unwrap());
        assert_eq!(after, before);
    };
    try_everything(&api).await;
    leader.kill();
    let api = Api::of(cluster.leader().await).await;
    try_everything(&api).await;

    api.append(&new.commit(0, [write("s", &["b"])])).await.unwrap();
    assert_eq!(api.content("s").await, "0:a |1 1:b |2");
}

#[tokio::test]
async fn a_fenced_consumer_changes_nothing_and_its_read_ends() {
    let (cluster, client) = cluster_with_stream(3).await;
    client.create_group("s", "g", Place::Start, GroupConfig::default()).await.unwrap();
    client.ensure_stream("out").await.unwrap();
    let api = Api::of(cluster.followers().await[0]).await;
    api.put("s", &["a"]).await;
    api.put("s", &["b"]).await;
    let old = api.acquire("s", "g").await;
    let mut old_read = api.start_read(following(read_as(&old))).await.unwrap();
    old_read.up_to(2).await.unwrap();
    let first = GroupCommit { state: "kept".into(), ..group_commit(&old, 0, 1) };
    api.groups().commit_group(first).await.unwrap();

    let new = api.acquire("s", "g").await;
    assert_eq!((new.offset, &new.state[..]), (1, &b"kept"[..]));

    let (code, reason) = (Code::FailedPrecondition, Reason::Fenced);
    let late = GroupCommit { state: "late".into(), ..group_commit(&old, 1, 2) };
    refused(old_read.rest().await, code, reason);
    refused(api.read(read_as(&old)).await, code, reason);
    refused(api.groups().commit_group(late.clone()).await, code, reason);
    refused(api.groups().renew_group(renew(&old)).await, code, reason);
    let output = api.open("p").await.commit(0, [write("out", &["B"])]);
    refused(api.append(&AppendRequest { group_commits: vec![late], ..output }).await, code, reason);
    api.groups().release_group(release(&old)).await.unwrap();

    assert_eq!(client.group("s", "g").await.unwrap(), new);
    assert_eq!(api.content("out").await, "");
    assert_eq!(api.read(read_as(&new)).await.unwrap(), "1:b |2");
    api.groups().commit_group(group_commit(&new, 1, 2)).await.unwrap();
}

#[tokio::test]
async fn removing_and_recreating_a_name_does_not_revive_its_old_holder() {
    let (cluster, client) = cluster_with_stream(1).await;
    let api = Api::of(cluster.node(0)).await;
    api.put("s", &["a"]).await;
    let create = || client.create_group("s", "g", Place::Start, GroupConfig::default());
    create().await.unwrap();
    let (old_writer, old_holder) = (api.open("p").await, api.acquire("s", "g").await);

    client.delete_producer("p").await.unwrap();
    client.delete_group("s", "g").await.unwrap();
    create().await.unwrap();
    api.open("p").await;
    api.acquire("s", "g").await;

    let append = api.append(&old_writer.commit(0, [write("s", &["late"])])).await;
    refused(append, Code::FailedPrecondition, Reason::Fenced);
    let commit = api.groups().commit_group(group_commit(&old_holder, 0, 1)).await;
    refused(commit, Code::FailedPrecondition, Reason::Fenced);
}
