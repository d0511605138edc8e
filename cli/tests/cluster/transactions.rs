//! Transactions are whole, contiguous and atomic with all that rides in them.

use std::time::Duration;

use forebay_client::Place;
use forebay_client::proto::v1::{AppendRequest, GroupConfig, Reason, Schema, StreamConfig, Write};
use forebay_testkit::Cluster;
use tonic::Code;

use crate::api::*;
use crate::support::*;

async fn one_node_with_limit(max_bytes: usize) -> (Cluster, forebay_client::Client, Api) {
    let (cluster, client) = cluster_with_stream(1).await;
    let config = StreamConfig { max_bytes: Some(max_bytes as u64), ..Default::default() };
    client.update_stream("s", config).await.unwrap();
    let api = Api::of(cluster.node(0)).await;
    (cluster, client, api)
}

#[tokio::test]
async fn interleaved_transactions_land_whole_in_commit_order() {
    let (cluster, _) = cluster_with_stream(1).await;
    let api = Api::of(cluster.node(0)).await;
    let writer = api.open("p").await;
    for request in [
        writer.stage(0, 0, [write("s", &["a1"])]),
        writer.stage(1, 1, [write("s", &["b1"])]),
        writer.stage(2, 2, [write("s", &["aborted"])]),
        writer.stage(3, 0, [write("s", &["a2"])]),
        writer.commit(4, [write("s", &["small"])]),
        writer.commit_staged(5, 1, [write("s", &["b2"])]),
        writer.abort(6, 2),
        writer.commit_staged(7, 0, []),
    ] {
        api.append(&request).await.unwrap();
    }
    assert_eq!(api.content("s").await, "0:small |1 1:b1 2:b2 |3 3:a1 4:a2 |5");
    refused(
        api.append(&writer.commit_staged(8, 2, [])).await,
        Code::Aborted,
        Reason::TransactionAborted,
    );
}

#[tokio::test]
async fn a_delayed_commit_cannot_end_a_later_transaction() {
    let (cluster, client) = cluster_with_stream(1).await;
    let api = Api::of(cluster.node(0)).await;
    let writer = api.open("p").await;
    api.append(&writer.stage(0, 0, [write("s", &["first"])])).await.unwrap();
    let commit = writer.commit_staged(1, 0, []);
    let answer = api.append(&commit).await.unwrap();
    api.append(&writer.stage(2, 2, [write("s", &["half"])])).await.unwrap();

    assert_eq!(api.append(&commit).await.unwrap(), answer);
    let renumbered = writer.commit_staged(3, 0, []);
    refused(api.append(&renumbered).await, Code::Aborted, Reason::TransactionAborted);
    assert_eq!(api.content("s").await, "0:first |1");
    assert_eq!(client.producer_info("p").await.unwrap().open_transactions[0].id, 2);

    // In the next epoch the same numbers name another transaction.
    let successor = api.open("p").await;
    api.append(&successor.stage(0, 0, [write("s", &["second"])])).await.unwrap();
    refused(api.append(&commit).await, Code::FailedPrecondition, Reason::Fenced);
    assert_eq!(api.content("s").await, "0:first |1");
    api.append(&successor.commit_staged(1, 0, [write("s", &["whole"])])).await.unwrap();
    assert_eq!(api.content("s").await, "0:first |1 1:second 2:whole |3");
}

#[tokio::test]
async fn streams_position_schema_and_group_commit_take_effect_together_or_not_at_all() {
    let (cluster, client) = cluster_with_stream(3).await;
    client.ensure_stream("left").await.unwrap();
    client.ensure_stream("right").await.unwrap();
    client.create_group("s", "g", Place::Start, GroupConfig::default()).await.unwrap();
    let api = Api::of(cluster.leader().await).await;
    api.put("s", &["in1", "in2"]).await;
    let (writer, holder) = (api.open("p").await, api.acquire("s", "g").await);
    api.append(&writer.stage(0, 0, [write("left", &["l1"]), write("right", &["r1"])]))
        .await
        .unwrap();

    let schema = Schema { id: "v1".into(), definition: "text".into() };
    let commit = |sequence, second_stream, from_offset| {
        let left = Write { schemas: vec![schema.clone()], ..write("left", &["l2"]) };
        let request = writer.commit_staged(sequence, 0, [left, write(second_stream, &["r2"])]);
        let group_commits = vec![group_commit(&holder, from_offset, 2)];
        AppendRequest { group_commits, ..at_position("done", request) }
    };
    let state = async || {
        let streams = (api.content("left").await, api.content("right").await);
        let position = client.producer_info("p").await.unwrap().position;
        let offset = client.group("s", "g").await.unwrap().offset;
        (streams, position, offset, client.schema("left", "v1").await.map_err(|it| it.reason()))
    };

    refused(api.append(&commit(1, "missing", 0)).await, Code::NotFound, Reason::StreamNotFound);
    refused(api.append(&commit(1, "right", 1)).await, Code::Aborted, Reason::CommitConflict);
    assert_eq!(state().await, (Default::default(), None, 0, Err(Some(Reason::SchemaNotFound))));

    api.append(&commit(1, "right", 0)).await.unwrap();
    let streams = ("0:l1 1:l2 |2".into(), "0:r1 1:r2 |2".into());
    let committed = (streams, Some("done".into()), 2, Ok(schema.clone()));
    assert_eq!(state().await, committed);

    // The same input under a new sequence number would write its output twice.
    let again = AppendRequest { transaction: None, ..commit(2, "right", 0) };
    refused(api.append(&again).await, Code::Aborted, Reason::CommitConflict);
    assert_eq!(state().await, committed);
}

#[tokio::test]
async fn removing_a_stream_aborts_the_whole_transaction_that_staged_for_it() {
    let (cluster, client) = cluster_with_stream(1).await;
    client.ensure_stream("doomed").await.unwrap();
    let api = Api::of(cluster.node(0)).await;
    let writer = api.open("p").await;
    api.append(&writer.stage(0, 0, [write("s", &["a"]), write("doomed", &["b"])])).await.unwrap();

    client.delete_stream("doomed").await.unwrap();
    client.ensure_stream("doomed").await.unwrap();
    refused(
        api.append(&writer.commit_staged(1, 0, [])).await,
        Code::Aborted,
        Reason::TransactionAborted,
    );
    for stream in ["s", "doomed"] {
        let info = client.stream(stream).await.unwrap();
        assert_eq!((info.end_offset, info.staged_bytes), (0, 0));
    }
}

#[tokio::test]
async fn a_transaction_that_can_never_fit_fails_for_good_and_frees_its_space() {
    let (_cluster, client, api) = one_node_with_limit(MIB).await;
    let (code, reason) = (Code::FailedPrecondition, Reason::TransactionTooLarge);
    let error = refused(api.append(&anonymous(bulk("s", 2 * MIB))).await, code, reason);
    assert!(!error.detail.retryable);

    let writer = api.open("p").await;
    let chunk = |sequence| writer.stage(sequence, 0, [bulk("s", 300 * KIB)]);
    for sequence in 0..3 {
        api.append(&chunk(sequence)).await.unwrap();
    }
    refused(api.append(&chunk(3)).await, code, reason);
    let info = client.stream("s").await.unwrap();
    assert_eq!((info.end_offset, info.staged_bytes), (0, 0));
    refused(api.append(&writer.commit_staged(3, 0, [])).await, code, reason);
    api.append(&anonymous(bulk("s", 900 * KIB))).await.unwrap();
}

#[tokio::test]
async fn staging_times_out_when_idle_but_not_during_pushback() {
    const TIMEOUT_MS: u64 = 1500;
    let (_cluster, client, api) = one_node_with_limit(MIB).await;
    client.create_group("s", "g", Place::Start, GroupConfig::default()).await.unwrap();
    api.append(&anonymous(bulk("s", 700 * KIB))).await.unwrap();
    let blocked = api.open_with_timeout("blocked", TIMEOUT_MS).await;
    let idle = api.open_with_timeout("idle", TIMEOUT_MS).await;
    let second_chunk = blocked.stage(1, 0, [bulk("s", 500 * KIB)]);
    api.append(&idle.stage(0, 0, [write("s", &["abandoned"])])).await.unwrap();
    api.append(&blocked.stage(0, 0, [write("s", &["first"])])).await.unwrap();

    throughout(Duration::from_millis(3 * TIMEOUT_MS), async || {
        refused(api.append(&second_chunk).await, Code::ResourceExhausted, Reason::StreamFull);
    })
    .await;

    let holder = api.acquire("s", "g").await;
    let make_room = async { api.groups().commit_group(group_commit(&holder, 0, 1)).await };
    let (staged, room) = tokio::join!(api.append(&second_chunk), make_room);
    room.and(staged).unwrap();
    let answer = api.append(&blocked.commit_staged(2, 0, [])).await.unwrap();
    assert_eq!((answer.appended[0].start_offset, answer.appended[0].end_offset), (1, 3));
    refused(
        api.append(&idle.commit_staged(1, 0, [])).await,
        Code::Aborted,
        Reason::TransactionAborted,
    );
}
