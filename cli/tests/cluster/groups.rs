//! Groups: commits, seeks, pauses, rate limits and standbys.

use std::time::{Duration, Instant};

use forebay_client::proto::v1::*;
use forebay_client::{Client, Place as At};
use forebay_testkit::{Cluster, eventually};
use tonic::Code;

use crate::api::*;
use crate::support::*;

/// Stream `s` with group `g`, seen through a follower if there is one.
async fn start(node_count: usize, config: GroupConfig) -> (Cluster, Client, Api) {
    let (cluster, client) = cluster_with_stream(node_count).await;
    client.create_group("s", "g", At::Start, config).await.unwrap();
    let api = Api::of(cluster.followers().await.pop().unwrap_or(cluster.node(0))).await;
    (cluster, client, api)
}

#[tokio::test]
async fn a_commit_is_an_idempotent_compare_and_set() {
    let (_cluster, client, api) = start(1, GroupConfig::default()).await;
    api.put("s", &["a", "b", "c"]).await;
    let holder = api.acquire("s", "g").await;
    let commit = async |from, to| api.groups().commit_group(group_commit(&holder, from, to)).await;

    commit(0, 1).await.unwrap();
    commit(0, 1).await.unwrap();
    refused(commit(0, 2).await, Code::Aborted, Reason::CommitConflict);
    refused(commit(2, 3).await, Code::Aborted, Reason::CommitConflict);
    refused(commit(1, 0).await, Code::InvalidArgument, Reason::InvalidRequest);
    refused(commit(1, 4).await, Code::OutOfRange, Reason::OffsetPastEnd);
    commit(1, 2).await.unwrap();
    refused(commit(0, 1).await, Code::Aborted, Reason::CommitConflict);
    let group = client.group("s", "g").await.unwrap();
    assert_eq!((group.offset, group.lag), (2, 1));
}

#[tokio::test]
async fn a_seek_by_time_finds_the_first_record_from_then_and_fences_the_holder() {
    let (_cluster, _, api) = start(3, GroupConfig::default()).await;
    let mut times = Vec::new();
    for values in [&["a", "b"][..], &["c"], &["d"]] {
        times.push(api.put("s", values).await.append_time_us);
    }
    assert!(times[0] < times[1] && times[1] < times[2], "{times:?}");
    let holder = api.acquire("s", "g").await;

    let cases = [(times[1], 2), (times[1] + 1, 3), (times[0] + 1, 2), (times[2] + 1, 4), (0, 0)];
    for (seeks, (time_us, offset)) in (1..).zip(cases) {
        let place = place::Place::TimeUs(time_us);
        let to = Some(Place { place: Some(place) });
        let seek =
            SeekGroupRequest { stream: "s".into(), group: "g".into(), to, ..Default::default() };
        let group = api.groups().seek_group(seek).await.unwrap().into_inner();
        assert_eq!((group.offset, group.seek_count), (offset, seeks));
        assert_eq!(api.start_read(read_from("s", place)).await.unwrap().next_offset, offset);
    }
    let commit = api.groups().commit_group(group_commit(&holder, 0, 2)).await;
    refused(commit, Code::FailedPrecondition, Reason::Fenced);
}

#[tokio::test]
async fn a_paused_group_gets_nothing_can_still_commit_and_resumes() {
    let (_cluster, client, api) = start(3, GroupConfig::default()).await;
    let paused = |paused| GroupConfig { paused: Some(paused), ..Default::default() };
    let holder = api.acquire("s", "g").await;
    let mut reader = api.start_read(following(read_as(&holder))).await.unwrap();
    api.put("s", &["a"]).await;
    assert_eq!(transcript(&reader.up_to(1).await.unwrap()), "0:a |1");

    client.update_group("s", "g", paused(true)).await.unwrap();
    api.put("s", &["b"]).await;
    assert_eq!(api.content("s").await, "0:a |1 1:b |2");
    // The node has the record, so all that keeps these heartbeats empty is the pause.
    for _ in 0..2 {
        assert_eq!(reader.response().await.unwrap(), Some(vec![]));
    }
    refused(api.read(read_as(&holder)).await, Code::FailedPrecondition, Reason::GroupPaused);
    api.groups().commit_group(group_commit(&holder, 0, 1)).await.unwrap();

    client.update_group("s", "g", paused(false)).await.unwrap();
    assert_eq!(transcript(&reader.up_to(2).await.unwrap()), "1:b |2");
}

#[tokio::test]
async fn a_groups_filter_applies_together_with_that_of_the_read() {
    let filter = SubjectFilter { include: vec!["shop.*".into()], exclude: vec![] };
    let (_cluster, _, api) =
        start(1, GroupConfig { filter: Some(filter), ..Default::default() }).await;
    let records = ["shop.orders", "hr.staff", "shop.audit"]
        .map(|subject| Record { subject: subject.into(), ..record(subject) });
    api.append(&anonymous(write_records("s", records))).await.unwrap();

    let request = read_as(&api.acquire("s", "g").await);
    assert_eq!(api.read(request.clone()).await.unwrap(), "0:shop.orders 2:shop.audit |3");
    let filter = Some(SubjectFilter { include: vec![], exclude: vec!["*.audit".into()] });
    assert_eq!(api.read(ReadRequest { filter, ..request }).await.unwrap(), "0:shop.orders |3");
}

/// Only the lower bound on time is checked, which no slow machine can break.
#[tokio::test]
async fn a_rate_limit_slows_the_holder_and_loses_nothing() {
    let (_cluster, client, api) = start(1, GroupConfig::default()).await;
    api.put("s", &["0123456789"; 300]).await;
    let (everything, holder) = (api.content("s").await, api.acquire("s", "g").await);

    // Each limit makes it 3 seconds' worth, of which a first burst may cover one.
    for (records, bytes) in [(100, 0), (0, 1000)] {
        let (max_records_per_second, max_bytes_per_second) = (Some(records), Some(bytes));
        let config =
            GroupConfig { max_records_per_second, max_bytes_per_second, ..Default::default() };
        client.update_group("s", "g", config).await.unwrap();
        let started = Instant::now();
        assert_eq!(api.read(read_as(&holder)).await.unwrap(), everything);
        let elapsed = started.elapsed();
        assert!(elapsed > Duration::from_millis(1800), "{records} and {bytes}/s took {elapsed:?}");
    }
}

#[tokio::test]
async fn a_standby_takes_over_only_when_the_lease_lapses_or_is_released() {
    const LEASE: Duration = Duration::from_secs(3);
    let (_cluster, client, api) = start(3, GroupConfig::default()).await;
    api.put("s", &["a", "b"]).await;
    let request = AcquireGroupRequest { lease_ms: LEASE.as_millis() as u64, ..acquire("s", "g") };
    let active = api.groups().acquire_group(request).await.unwrap().into_inner();
    api.groups().commit_group(group_commit(&active, 0, 1)).await.unwrap();
    let stand_by = async || {
        let (holder, lease_ms) = ("standby".into(), 3_600_000);
        let request = AcquireGroupRequest { standby: true, holder, lease_ms, ..acquire("s", "g") };
        api.groups().acquire_group(request).await.map(tonic::Response::into_inner)
    };

    let mut renewed = Instant::now();
    let renewing = throughout(3 * LEASE, async || {
        renewed = Instant::now();
        api.groups().renew_group(renew(&active)).await.unwrap();
    });
    let (refusal, ()) = tokio::join!(stand_by(), renewing);
    assert!(refused(refusal, Code::FailedPrecondition, Reason::GroupHeld).detail.retryable);

    let successor = eventually("the takeover", async || stand_by().await.ok()).await;
    assert!(renewed.elapsed() >= LEASE);
    assert_eq!((successor.offset, successor.holder.as_deref()), (1, Some("standby")));
    refused(
        api.groups().renew_group(renew(&active)).await,
        Code::FailedPrecondition,
        Reason::Fenced,
    );

    api.groups().release_group(release(&successor)).await.unwrap();
    assert_eq!(client.group("s", "g").await.unwrap().holder, None);
    assert!(stand_by().await.unwrap().generation > successor.generation);
}
