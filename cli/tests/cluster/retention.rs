//! Nothing that a group still needs is dropped unasked, and nothing is dropped silently.

use forebay_client::Place;
use forebay_client::proto::v1::{GroupConfig, Reason, Schema, Write, place};
use forebay_testkit::Cluster;
use tonic::Code;

use crate::api::*;
use crate::support::*;

#[tokio::test]
async fn a_stopped_group_holds_its_data_past_keep() {
    let cluster = small_segments(3).start().await;
    let client = cluster.client().await;
    let lines = numbered_lines(5_000, 200);
    for stream in ["held", "ungrouped", "consumed"] {
        cluster.cli(["stream", "create", stream, "--keep", "200ms"]).succeeds().await;
    }
    client.create_group("held", "stopped", Place::Start, GroupConfig::default()).await.unwrap();
    for stream in ["held", "ungrouped", "consumed"] {
        cluster.cli(["append", stream]).stdin(lines.clone()).succeeds().await;
    }
    for stream in ["held", "consumed"] {
        cluster.cli(["read", stream, "--group", "running"]).succeeds().await;
    }

    // `consumed` was written last, so its trim shows that retention has run with all past `keep`.
    stream_when(&client, "consumed", "the trim", |info| info.start_offset == 5_000).await;
    assert_same_lines(&cluster.cli(["read", "ungrouped"]).succeeds().await.stdout, &lines);
    assert_eq!(client.stream("held").await.unwrap().start_offset, 0);

    let resumed = cluster.cli(["read", "held", "--group", "stopped"]).succeeds().await;
    assert_same_lines(&resumed.stdout, &lines);
    let info = stream_when(&client, "held", "the trim", |info| info.start_offset == 5_000).await;
    assert_eq!(info.bytes, 0);
}

#[tokio::test]
async fn max_bytes_pushes_back_and_lets_go_when_the_group_resumes() {
    const MAX_BYTES: u64 = MIB as u64;
    const LINES: u64 = 20_000;
    let cluster = Cluster::start(FOREBAY, 3).await;
    let client = cluster.client().await;
    cluster.cli(["stream", "create", "s", "--max-bytes", "1MiB"]).succeeds().await;
    client.create_group("s", "g", Place::Start, GroupConfig::default()).await.unwrap();
    let lines = numbered_lines(LINES, 200);
    let file = cluster.path("input");
    std::fs::write(&file, &lines).unwrap();
    let mut appender = cluster.cli(["append", "s", "--file", file.to_str().unwrap()]).spawn();

    stream_when(&client, "s", "the stream to fill", |info| info.bytes > MAX_BYTES / 2).await;
    let api = Api::of(cluster.leader().await).await;
    let refusal = api.append(&anonymous(bulk("s", MIB / 2))).await;
    assert!(refused(refusal, Code::ResourceExhausted, Reason::StreamFull).detail.retryable);
    let info = client.stream("s").await.unwrap();
    assert!(
        info.start_offset == 0 && info.end_offset < LINES && info.bytes <= MAX_BYTES,
        "{info:?}"
    );
    cluster.cli(["append", "neighbour"]).stdin(lines.clone()).succeeds().await;
    assert!(appender.is_running(), "{appender}");

    let count = LINES.to_string();
    let consumer = cluster.cli(["read", "s", "--group", "g", "--follow", "--count", &count]);
    assert_same_lines(&consumer.succeeds().await.stdout, &lines);
    let output = appender.wait().await;
    assert!(output.status.success(), "{output}");
    assert_eq!(client.stream("s").await.unwrap().end_offset, LINES);
}

#[tokio::test]
async fn consumed_records_stay_for_replay_until_keep_has_passed() {
    let (cluster, client) = cluster_with_stream(1).await;
    create_trimming_stream(&client, "witness").await;
    let api = Api::of(cluster.node(0)).await;
    api.put("s", &["a"]).await;
    api.put("witness", &["a"]).await;
    client.create_group("s", "g", Place::End, GroupConfig::default()).await.unwrap();

    trim_to(&client, "witness", 1).await;
    assert_eq!(api.content("s").await, "0:a |1");
}

#[tokio::test]
async fn a_group_in_the_middle_of_a_transaction_holds_all_of_it() {
    let cluster = Cluster::start(FOREBAY, 1).await;
    let client = cluster.client().await;
    create_trimming_stream(&client, "s").await;
    let api = Api::of(cluster.node(0)).await;
    api.put("s", &["a"]).await;
    let writer = api.open("p").await;
    api.append(&writer.stage(0, 0, [write("s", &["b"])])).await.unwrap();
    api.append(&writer.commit_staged(1, 0, [write("s", &["c"])])).await.unwrap();

    client.seek_group("s", "g", Place::Offset(2)).await.unwrap();
    stream_when(&client, "s", "a trim", |info| info.start_offset > 0).await;
    assert_eq!(api.content("s").await, "1:b 2:c |3");
}

#[tokio::test]
async fn drop_oldest_gives_a_lagging_group_an_error_and_no_jump() {
    let cluster = Cluster::start(FOREBAY, 1).await;
    let client = cluster.client().await;
    let create = ["stream", "create", "s", "--max-bytes", "1MiB", "--when-full", "drop-oldest"];
    cluster.cli(create).succeeds().await;
    client.create_group("s", "g", Place::Start, GroupConfig::default()).await.unwrap();
    let api = Api::of(cluster.node(0)).await;
    for _ in 0..30 {
        api.append(&anonymous(bulk("s", 100 * KIB))).await.unwrap();
    }
    let info = client.stream("s").await.unwrap();
    assert!(info.start_offset >= 20 && info.bytes <= MIB as u64, "{info:?}");

    let holder = api.acquire("s", "g").await;
    let error = refused(api.read(read_as(&holder)).await, Code::OutOfRange, Reason::OffsetTrimmed);
    assert_eq!(offsets(&error), info.start_offset..30);
    assert_eq!(cluster.cli(["read", "s", "--group", "g"]).fails().await.text(), "");
    assert_eq!(client.group("s", "g").await.unwrap().offset, 0);

    client.seek_group("s", "g", Place::Start).await.unwrap();
    let holder = api.acquire("s", "g").await;
    assert_eq!(api.start_read(read_as(&holder)).await.unwrap().next_offset, info.start_offset);
}

#[tokio::test]
async fn a_read_that_is_overtaken_by_drop_oldest_ends_in_an_error() {
    let cluster = Cluster::start(FOREBAY, 1).await;
    let create = ["stream", "create", "s", "--max-bytes", "1MiB", "--when-full", "drop-oldest"];
    cluster.cli(create).succeeds().await;
    let client = cluster.client().await;
    let paused = |paused| GroupConfig { paused: Some(paused), ..Default::default() };
    client.create_group("s", "g", Place::Start, paused(true)).await.unwrap();
    let api = Api::of(cluster.node(0)).await;
    let mut reader =
        api.start_read(following(read_as(&api.acquire("s", "g").await))).await.unwrap();

    for _ in 0..30 {
        api.append(&anonymous(bulk("s", 100 * KIB))).await.unwrap();
    }
    client.update_group("s", "g", paused(false)).await.unwrap();
    refused(reader.up_to(1).await.map(drop), Code::OutOfRange, Reason::OffsetTrimmed);
}

#[tokio::test]
async fn a_schema_outlives_the_trim_and_purge_of_its_records() {
    let cluster = small_segments(1).start().await;
    let client = cluster.client().await;
    create_trimming_stream(&client, "s").await;
    let api = Api::of(cluster.node(0)).await;
    let schema = Schema { id: "v1".into(), definition: "id, name".into() };
    let with =
        |schema: &Schema| anonymous(Write { schemas: vec![schema.clone()], ..write("s", &["a"]) });
    api.append(&with(&schema)).await.unwrap();
    let schema_index = cluster.log_end_index().await;
    for _ in 0..16 {
        api.append(&anonymous(bulk("s", 64 * KIB))).await.unwrap();
    }

    trim_to(&client, "s", 17).await;
    cluster.await_purge(schema_index).await;
    cluster.node(0).restart().await;
    cluster.settle().await;

    assert_eq!(client.schema("s", "v1").await.unwrap(), schema);
    let api = Api::of(cluster.node(0)).await;
    let trimmed = api.read(read_from("s", place::Place::Offset(0))).await;
    refused(trimmed, Code::OutOfRange, Reason::OffsetTrimmed);
    let changed = Schema { definition: "id".into(), ..schema };
    refused(api.append(&with(&changed)).await, Code::AlreadyExists, Reason::AlreadyExists);
}
