//! Sequence numbers and request ids: a retry never duplicates, and is never taken for new content.

use forebay_client::proto::v1::{CreateStreamRequest, Reason};
use tonic::Code;

use crate::api::*;
use crate::support::*;

#[tokio::test]
async fn a_retry_gets_its_original_answer_from_any_node_and_the_next_leader() {
    let (cluster, _) = cluster_with_stream(3).await;
    let leader = cluster.leader().await;
    let api = Api::of(leader).await;
    let writer = api.open("p").await;
    let request = writer.commit(0, [write("s", &["a", "b"])]);
    let answer = api.append(&request).await.unwrap();
    api.append(&writer.commit(1, [write("s", &["c"])])).await.unwrap();

    for node in cluster.nodes() {
        assert_eq!(Api::of(node).await.append(&request).await.unwrap(), answer);
    }
    leader.kill();
    let api = Api::of(cluster.leader().await).await;
    assert_eq!(api.append(&request).await.unwrap(), answer);
    assert_eq!(api.content("s").await, "0:a 1:b |2 2:c |3");
}

#[tokio::test]
async fn a_retry_is_recognised_after_a_trim_a_purge_and_a_restart() {
    let cluster = small_segments(1).start().await;
    let client = cluster.client().await;
    create_trimming_stream(&client, "s").await;
    let api = Api::of(cluster.node(0)).await;
    let request = api.open("p").await.commit(0, [write("s", &["a"])]);
    let answer = api.append(&request).await.unwrap();
    let request_index = cluster.log_end_index().await;

    for _ in 0..16 {
        api.append(&anonymous(bulk("s", 64 * KIB))).await.unwrap();
    }
    trim_to(&client, "s", 17).await;
    cluster.await_purge(request_index).await;
    cluster.node(0).restart().await;
    cluster.settle().await;

    assert_eq!(Api::of(cluster.node(0)).await.append(&request).await.unwrap(), answer);
    assert_eq!(client.stream("s").await.unwrap().end_offset, 17);
}

#[tokio::test]
async fn a_gap_is_refused_until_it_is_filled() {
    let (cluster, _) = cluster_with_stream(1).await;
    let api = Api::of(cluster.node(0)).await;
    let writer = api.open("p").await;
    let second = writer.commit(1, [write("s", &["b"])]);
    refused(api.append(&second).await, Code::Aborted, Reason::SequenceGap);

    // A refusal uses up no number, so what was sent behind it cannot leave a hole.
    let refusal = api.append(&writer.commit(0, [write("missing", &["a"])])).await;
    refused(refusal, Code::NotFound, Reason::StreamNotFound);
    refused(api.append(&second).await, Code::Aborted, Reason::SequenceGap);

    api.append(&writer.commit(0, [write("s", &["a"])])).await.unwrap();
    api.append(&second).await.unwrap();
    assert_eq!(api.content("s").await, "0:a |1 1:b |2");
}

#[tokio::test]
async fn a_session_answers_in_order_and_ends_at_its_first_error() {
    let (cluster, _) = cluster_with_stream(3).await;
    let api = Api::of(cluster.followers().await[0]).await;
    let writer = api.open("p").await;
    let requests =
        [(0, "s", "a"), (1, "s", "b"), (0, "s", "a"), (2, "missing", "c"), (3, "s", "d")]
            .map(|(sequence, stream, value)| writer.commit(sequence, [write(stream, &[value])]));

    let session = api.producers().append_session(futures::stream::iter(requests)).await;
    let mut answers = session.unwrap().into_inner();
    let mut answer = async || forebay_testkit::within("an answer", answers.message()).await;
    for offset in [0, 1, 0] {
        assert_eq!(answer().await.unwrap().unwrap().appended[0].start_offset, offset);
    }
    refused(answer().await, Code::NotFound, Reason::StreamNotFound);
    assert_eq!(api.content("s").await, "0:a |1 1:b |2");
}

#[tokio::test]
async fn a_used_sequence_with_other_content_is_an_error() {
    let (cluster, client) = cluster_with_stream(1).await;
    client.ensure_stream("other").await.unwrap();
    let api = Api::of(cluster.node(0)).await;
    let writer = api.open("p").await;
    api.append(&at_position("1", writer.commit(0, [write("s", &["a"])]))).await.unwrap();

    for request in [
        at_position("1", writer.commit(0, [write("s", &["b"])])),
        at_position("2", writer.commit(0, [write("s", &["a"])])),
        at_position("1", writer.commit(0, [write("other", &["a"])])),
        writer.stage(0, 0, [write("s", &["a"])]),
    ] {
        refused(api.append(&request).await, Code::FailedPrecondition, Reason::SequenceReused);
    }
    assert_eq!(api.content("s").await, "0:a |1");
    assert_eq!(api.content("other").await, "");
    assert_eq!(client.producer_info("p").await.unwrap().position.unwrap(), "1");
}

#[tokio::test]
async fn answers_are_kept_for_the_window_and_an_older_retry_is_refused() {
    let (cluster, client) = cluster_with_stream(1).await;
    let api = Api::of(cluster.node(0)).await;
    let writer = api.open("p").await;
    let request = |sequence| writer.commit(sequence, [write("s", &["a"])]);
    let window = u64::from(writer.0.window);
    for sequence in 0..=window {
        api.append(&request(sequence)).await.unwrap();
    }

    assert_eq!(api.append(&request(1)).await.unwrap().appended[0].start_offset, 1);
    let status = api.append(&request(0)).await.unwrap_err();
    let reason = forebay_client::proto::ApiError::from_status(&status).unwrap().reason();
    assert_eq!((status.code(), reason), (Code::FailedPrecondition, Reason::SequenceTooOld));
    assert_eq!(client.stream("s").await.unwrap().end_offset, window + 1);
}

#[tokio::test]
async fn a_request_id_is_carried_out_once() {
    let (cluster, _) = cluster_with_stream(1).await;
    let api = Api::of(cluster.node(0)).await;
    let create = async |request_id: &str| {
        let (stream, request_id) = ("new".into(), request_id.into());
        api.streams().create_stream(CreateStreamRequest { stream, config: None, request_id }).await
    };
    let id = create("first").await.unwrap().into_inner().id;
    assert_eq!(create("first").await.unwrap().into_inner().id, id);
    refused(create("second").await, Code::AlreadyExists, Reason::AlreadyExists);
}
