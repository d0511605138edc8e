//! Managing streams, groups and producers.

use forebay_client::{Commit, GroupConfig, Place, Reason, Schema, StreamConfig};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use crate::support::{named, refused, start, write};

#[tokio::test]
async fn a_stream_is_created_changed_and_removed() {
    let (_cluster, client) = start(1).await;
    refused(client.create_stream("s", StreamConfig::default()).await, Reason::AlreadyExists);
    let racing = try_join_all((0..8).map(|_| client.ensure_stream("new"))).await.unwrap();
    assert!(racing.iter().all(|stream| stream.id == racing[0].id));

    let limit = StreamConfig { max_bytes: Some(1 << 20), ..StreamConfig::default() };
    client.update_stream("new", limit).await.unwrap();
    assert_eq!(client.stream("new").await.unwrap().config.unwrap().max_bytes(), 1 << 20);

    client.delete_stream("new").await.unwrap();
    refused(client.stream("new").await, Reason::StreamNotFound);
}

#[tokio::test]
async fn a_list_has_all_its_pages() {
    let (_cluster, client) = start(1).await;
    let names: Vec<_> = (0..1100).map(|n| format!("{n:04}")).collect();
    let create = |name| client.create_stream(name, StreamConfig::default());
    let created = stream::iter(&names).map(|name| create(name)).buffer_unordered(64);
    created.try_collect::<Vec<_>>().await.unwrap();

    let listed: Vec<_> = client.streams().await.unwrap().into_iter().map(|s| s.name).collect();
    assert_eq!(listed, [names, vec!["s".into(), "t".into()]].concat());
}

#[tokio::test]
async fn a_group_is_created_moved_paused_and_removed() {
    let (_cluster, client) = start(1).await;
    write(&client, "s", "a | b | c |").await;

    let created = client.create_group("s", "g", Place::End, GroupConfig::default()).await.unwrap();
    assert_eq!(created.offset, 3);
    assert_eq!(client.seek_group("s", "g", Place::Offset(1)).await.unwrap().lag, 2);
    let past_end =
        refused(client.seek_group("s", "g", Place::Offset(4)).await, Reason::OffsetPastEnd);
    assert_eq!(past_end.offsets(), Some(0..3));

    let pause = GroupConfig { paused: Some(true), ..GroupConfig::default() };
    let paused = client.update_group("s", "g", pause).await.unwrap();
    assert!(paused.config.as_ref().unwrap().paused());
    assert_eq!(client.groups("s").await.unwrap(), [paused]);

    client.delete_group("s", "g").await.unwrap();
    refused(client.group("s", "g").await, Reason::GroupNotFound);
}

#[tokio::test]
async fn a_commits_schema_and_position_can_be_fetched() {
    let (_cluster, client) = start(1).await;
    let schema = Schema { id: "v1".into(), definition: "id int".into() };
    let producer = named(&client).await;
    producer.commit(Commit::new().schema("s", schema.clone()).position("7")).await.unwrap();
    producer.close().await.unwrap();

    assert_eq!(client.schema("s", "v1").await.unwrap(), schema);
    assert_eq!(client.producer_info("p").await.unwrap().position.unwrap(), "7");
    client.delete_producer("p").await.unwrap();
    assert_eq!(client.producers().await.unwrap(), []);
}
