//! Links that drop or crawl, and clocks that jump.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use forebay_client::proto::ApiError;
use forebay_client::proto::v1::producers_client::ProducersClient;
use forebay_client::proto::v1::{self, AppendRequest, AppendResponse};
use forebay_client::{Place, Reason};
use forebay_jepsen::lab::{Cut, LabOptions, Link, Node};
use forebay_testkit::{eventually, until};
use futures::future::join_all;
use tokio::time::sleep;
use tonic::Status;

use crate::sandboxed::{sandboxed, sandboxed_alone};
use crate::support::*;

const BATCH_RECORDS: u64 = 10;

/// One attempt at the batch with this sequence number.
async fn send(node: &Node, epoch: u64, sequence: u64) -> Result<AppendResponse, Status> {
    let offsets = sequence * BATCH_RECORDS..(sequence + 1) * BATCH_RECORDS;
    let record = |offset| v1::Record { value: value(offset).into(), ..Default::default() };
    let records = offsets.map(record).collect();
    let writes = vec![v1::Write { stream: "s".into(), records, ..Default::default() }];
    let request =
        AppendRequest { writes, producer: "p".into(), epoch, sequence, ..Default::default() };
    let mut producers =
        ProducersClient::connect(format!("http://{}", node.address())).await.unwrap();
    Ok(producers.append(request).await?.into_inner())
}

#[test]
fn batches_behind_a_dropped_one_wait_for_it_also_when_the_leader_dies() {
    sandboxed(async |sandbox, dir| {
        let (lab, client) = start(three_nodes(dir), sandbox).await;
        let epoch = open_producer(&client).await.epoch();
        let leader = lab.await_whole().await.unwrap();
        let follower = lab.others(&[leader])[0];
        let (network, nodes) = (lab.network().unwrap(), lab.nodes());

        // The first batch goes by way of a follower, whose calls do not reach the leader.
        network.cut(&[Cut::Calls { from: follower, to: leader }]).await.unwrap();
        let first = send(&nodes[follower], epoch, 0);
        let rest = async {
            for answer in
                join_all((1..5).map(|sequence| send(&nodes[leader], epoch, sequence))).await
            {
                let refusal = ApiError::from_status(&answer.unwrap_err()).unwrap();
                assert_eq!(refusal.reason(), Reason::SequenceGap, "{refusal}");
            }
            lab.cut_power(&[leader]).await.unwrap();
            network.heal().await.unwrap();
        };
        // The follower may give the first up, or pass it on to the next leader.
        let _ = tokio::join!(first, rest);

        for sequence in (0..5).chain(0..5) {
            let resend = async || send(&nodes[follower], epoch, sequence).await.ok();
            let answer = eventually("an answer", resend).await;
            assert_eq!(answer.appended[0].start_offset, sequence * BATCH_RECORDS);
        }
        lab.start_nodes(&[leader]).await.unwrap();
        assert_every_node_serves(&lab, 0..5 * BATCH_RECORDS).await;
    });
}

#[test]
fn the_sdk_writes_batches_once_and_in_order_when_their_leader_dies_with_them() {
    sandboxed(async |sandbox, dir| {
        let (lab, client) = start(three_nodes(dir), sandbox).await;
        let producer = open_producer(&client).await;
        append(&producer, 0..1).await;
        let leader = lab.await_whole().await.unwrap();
        let network = lab.network().unwrap();

        network.cut(&Cut::between(&[leader], &lab.others(&[leader]))).await.unwrap();
        let mut tickets = Vec::new();
        for offset in 1..6 {
            let position = Some(offset.to_string().into());
            tickets.push(producer.send_each("s", [value(offset).into()], position).await.unwrap());
        }
        lab.cut_power(&[leader]).await.unwrap();
        network.heal().await.unwrap();
        lab.start_nodes(&[leader]).await.unwrap();

        for (offset, ticket) in (1..).zip(tickets) {
            assert_eq!(ticket.await.unwrap().offsets("s"), Some(offset..offset + 1));
        }
        assert_every_node_serves(&lab, 0..6).await;
    });
}

#[test]
fn a_node_added_over_a_slow_link_catches_up_under_writes_and_trims() {
    /// Records of 4 KiB: several seconds of the link.
    const BACKLOG: u64 = 2000;
    const SLOW: Link = Link { delay: Duration::from_millis(40), bytes_per_second: Some(2 << 20) };

    sandboxed_alone(async |sandbox, dir| {
        let (lab, client) = start(LabOptions { node_count: 4, ..three_nodes(dir) }, sandbox).await;
        let newcomer = &lab.nodes()[lab.others(&[lab.await_leader().await.unwrap()])[0]];
        client.remove_member(&newcomer.address()).await.unwrap();
        newcomer.kill().await.unwrap();
        newcomer.wipe().unwrap();

        let producer = open_producer(&client).await;
        let mut end = 0;
        let mut write_and_trim = async |count| {
            append(&producer, end..end + count).await;
            end += count;
            let place = Place::Offset(end.saturating_sub(BACKLOG));
            client.seek_group("s", "g", place).await.unwrap();
        };
        let is_purged = async || {
            write_and_trim(100).await;
            let members = client.cluster_status().await.unwrap().members;
            members.iter().all(|it| it.report.as_ref().is_some_and(|it| it.log_start_index > 0))
        };
        until("a purge, so that the newcomer needs a snapshot", is_purged).await;
        let before = client.cluster_status().await.unwrap();

        newcomer.set_link(SLOW);
        newcomer.start().await.unwrap();
        let is_promoted = Cell::new(false);
        let load = async {
            while !is_promoted.get() {
                write_and_trim(10).await;
                sleep(Duration::from_millis(100)).await;
            }
        };
        let promotion = async {
            lab.await_whole().await.unwrap();
            is_promoted.set(true);
        };
        tokio::join!(load, promotion);

        let after = client.cluster_status().await.unwrap();
        assert_eq!((after.leader, after.term), (before.leader, before.term));
        assert_every_node_serves(&lab, end - BACKLOG..end).await;
    });
}

#[test]
fn append_times_follow_a_clock_forwards_and_never_backwards() {
    const DAY: Duration = Duration::from_secs(86_400);

    sandboxed(async |sandbox, dir| {
        let (lab, client) = start(LabOptions { clocks: true, ..three_nodes(dir) }, sandbox).await;
        let producer = open_producer(&client).await;
        let time_with_clocks_off_by = async |seconds| {
            lab.nodes().iter().for_each(|it| it.clock().unwrap().set_offset(seconds).unwrap());
            producer.send("s", "tick").await.unwrap().await.unwrap().append_time
        };

        let ahead = time_with_clocks_off_by(2 * DAY.as_secs() as i64).await;
        assert!(ahead > SystemTime::now() + DAY);
        assert!(time_with_clocks_off_by(-60).await >= ahead);
        client.transfer_leader(None).await.unwrap();
        assert!(time_with_clocks_off_by(0).await >= ahead);
    });
}
