//! What a read shows, and that every node shows the same.

use forebay_client::proto::batch::BatchBuilder;
use forebay_client::proto::v1::read_event::Event;
use forebay_client::proto::v1::*;
use forebay_client::proto::{CLUSTER_ID_HEADER, LEADER_HEADER};
use tonic::{Code, Request};

use crate::api::*;
use crate::support::*;

#[tokio::test]
async fn a_write_through_any_node_is_seen_at_once_through_every_node() {
    let (cluster, _) = cluster_with_stream(3).await;
    let apis = futures::future::join_all(cluster.nodes().iter().map(Api::of)).await;
    for offset in 0..150 {
        let answer = apis[offset as usize % 3].put("s", &["x"]).await;
        assert_eq!(answer.appended[0].start_offset, offset);
        let reads = apis.iter().map(|api| api.read(read_from("s", place::Place::Offset(offset))));
        for seen in futures::future::join_all(reads).await {
            assert_eq!(seen.unwrap(), format!("{offset}:x |{}", offset + 1));
        }
    }
}

#[tokio::test]
async fn a_node_that_was_frozen_does_not_serve_its_stale_view() {
    let (cluster, client) = cluster_with_stream(3).await;
    let (leader, follower) = (cluster.leader().await, cluster.followers().await[0]);
    for (round, frozen) in (1..).zip([follower, leader]) {
        cluster.settle().await;
        let stale = Api::of(frozen).await;
        frozen.pause();
        Api::of(cluster.leader().await).await.put("s", &["new"]).await;

        // The read is waiting in the socket when the node wakes, before it can have caught up.
        let wake = async {
            cluster.status().await;
            frozen.resume();
        };
        match tokio::join!(stale.read(read("s")), wake).0 {
            Ok(seen) => assert!(seen.ends_with(&format!("new |{round}")), "stale: {seen:?}"),
            refusal => drop(refused(refusal, Code::Unavailable, Reason::Unavailable)),
        }
    }
    assert_eq!(client.stream("s").await.unwrap().end_offset, 2);
}

#[tokio::test]
async fn a_filter_keeps_the_transaction_ends_that_a_consumer_needs() {
    let (cluster, _) = cluster_with_stream(1).await;
    let api = Api::of(cluster.node(0)).await;
    let transactions = [&["a", "x"][..], &["x", "a"], &["x", "x"]];
    let records = transactions.iter().flat_map(|subjects| {
        subjects.iter().enumerate().map(|(index, &subject)| Record {
            subject: subject.into(),
            ends_transaction: index + 1 == subjects.len(),
            ..record(subject)
        })
    });
    api.append(&anonymous(write_records("s", records))).await.unwrap();
    assert_eq!(api.content("s").await, "0:a 1:x |2 2:x 3:a |4 4:x 5:x |6");

    let only = async |pattern: &str| {
        let filter = Some(SubjectFilter { include: vec![pattern.into()], exclude: vec![] });
        api.read(ReadRequest { filter, accept_batches: true, ..read("s") }).await.unwrap()
    };
    // An end may also stand for the transactions after it that had nothing to show.
    let some = only("a").await;
    assert!(["0:a |2 3:a |4 |6", "0:a |2 3:a |6"].contains(&some.as_str()), "{some}");
    let nothing = only("none").await;
    assert!(nothing.ends_with("|6") && !nothing.contains(':'), "{nothing}");
}

#[tokio::test]
async fn a_read_can_start_and_end_inside_a_batch() {
    let (cluster, _) = cluster_with_stream(1).await;
    let api = Api::of(cluster.node(0)).await;
    api.put("s", &["a", "b", "c", "d"]).await;
    let from = |offset| ReadRequest {
        accept_batches: true,
        ..read_from("s", place::Place::Offset(offset))
    };

    assert_eq!(api.read(from(2)).await.unwrap(), "2:c 3:d |4");
    assert_eq!(api.read(from(4)).await.unwrap(), "");
    assert_eq!(api.read(ReadRequest { max_records: 2, ..from(0) }).await.unwrap(), "0:a 1:b");
    assert_eq!(
        api.read(ReadRequest { until_offset: Some(3), ..from(1) }).await.unwrap(),
        "1:b 2:c"
    );
}

#[tokio::test]
async fn a_follower_serves_a_batch_as_written_or_decoded_with_every_field() {
    let (cluster, _) = cluster_with_stream(3).await;
    let api = Api::of(cluster.followers().await[0]).await;
    let written = Record {
        subject: "orders".into(),
        key: "7".into(),
        headers: ["1", "2"].map(|it| Header { name: "h".into(), value: it.into() }).into(),
        event_time_us: Some(-5),
        ..record(vec![0xff; 1000])
    };
    for (offset, compression) in (0..).zip([Compression::None, Compression::Lz4, Compression::Zstd])
    {
        let mut builder = BatchBuilder::default();
        builder.push(&written);
        let batch = Some(builder.finish(compression));
        let request = anonymous(Write { batch: batch.clone(), ..write("s", &[]) });
        let append_time_us = api.append(&request).await.unwrap().append_time_us;

        let events = async |accept_batches| {
            let request =
                ReadRequest { accept_batches, ..read_from("s", place::Place::Offset(offset)) };
            api.start_read(request).await.unwrap().rest().await.unwrap()
        };
        let stored =
            StoredBatch { first_offset: offset, append_time_us, batch, ends_transaction: true };
        assert_eq!(events(true).await, [Event::Batch(stored)]);
        let Record { subject, key, value, headers, event_time_us, .. } = written.clone();
        let stored =
            StoredRecord { offset, append_time_us, subject, key, value, headers, event_time_us };
        let end = TransactionEnd { next_offset: offset + 1 };
        assert_eq!(events(false).await, [Event::Record(stored), Event::TransactionEnd(end)]);
    }
}

#[tokio::test]
async fn a_recreated_stream_cannot_pass_for_the_old_one() {
    let (cluster, client) = cluster_with_stream(1).await;
    let api = Api::of(cluster.node(0)).await;
    let stream_id = client.stream("s").await.unwrap().id;
    let mut reader = api.start_read(following(read("s"))).await.unwrap();

    client.delete_stream("s").await.unwrap();
    assert_ne!(client.ensure_stream("s").await.unwrap().id, stream_id);
    api.put("s", &["new"]).await;

    let ended = reader.up_to(1).await.unwrap_err();
    assert!(matches!(ended.code(), Code::NotFound | Code::FailedPrecondition), "{ended:?}");
    let (code, reason) = (Code::FailedPrecondition, Reason::StreamReplaced);
    refused(
        api.read(ReadRequest { stream_id: stream_id.clone(), ..read("s") }).await,
        code,
        reason,
    );
    let late = Write { stream_id: stream_id.clone(), ..write("s", &["old"]) };
    refused(api.append(&anonymous(late)).await, code, reason);
    let delete = DeleteStreamRequest { stream: "s".into(), stream_id, ..Default::default() };
    refused(api.streams().delete_stream(delete).await, code, reason);
    assert_eq!(api.content("s").await, "0:new |1");
}

#[tokio::test]
async fn every_node_names_its_cluster_and_leader_and_refuses_another_clusters_id() {
    fn pinned<T>(cluster_id: &str, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert(CLUSTER_ID_HEADER, cluster_id.parse().unwrap());
        request
    }
    let (cluster, client) = cluster_with_stream(3).await;
    let status = cluster.status().await;
    let other_id = forebay_testkit::Cluster::start(FOREBAY, 1).await.status().await.cluster_id;

    for node in cluster.nodes() {
        let api = Api::of(node).await;
        let append = |cluster_id| pinned(cluster_id, anonymous(write("s", &["a"])));
        let (code, reason) = (Code::FailedPrecondition, Reason::WrongCluster);
        refused(api.producers().append(append(&other_id)).await, code, reason);
        refused(api.streams().read(pinned(&other_id, read("s"))).await, code, reason);

        let response = api.producers().append(append(&status.cluster_id)).await.unwrap();
        assert_eq!(response.metadata().get(CLUSTER_ID_HEADER).unwrap(), &status.cluster_id);
        assert_eq!(response.metadata().get(LEADER_HEADER).unwrap(), &status.leader);
    }
    assert_eq!(client.stream("s").await.unwrap().end_offset, 3);
}
