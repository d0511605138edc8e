//! The index, the checkpoints and a copy of the snapshot can be had again from what else a node has.
//! These clusters have one node, so that no peer can help.

use std::fs;
use std::path::PathBuf;

use forebay_client::{
    Client, Commit, GroupConfig, Place, Producer, ProducerOptions, Schema, Transaction,
};
use forebay_testkit::{Cluster, Node, until, within};

use crate::files::*;
use crate::support::*;

const STAGED_ROWS: u64 = 40;
const GROUP_OFFSET: u64 = 7;

#[derive(Clone, Copy, PartialEq)]
enum Log {
    Whole,
    /// The first schema is then in the snapshot alone.
    Purged,
}

fn schema(id: &str) -> Schema {
    Schema { id: id.into(), definition: format!("the columns of {id}").into() }
}

async fn stage(producer: &Producer, first_offset: u64) -> Transaction {
    let mut transaction = producer.begin();
    for row in rows("s", first_offset..first_offset + STAGED_ROWS) {
        transaction.send("s", row).await.unwrap();
    }
    transaction
}

/// A stopped node with some of each kind of derived state.
struct Fixture {
    client: Client,
    _producer: Producer,
    open_transaction: Transaction,
    cluster: Cluster,
}

impl Fixture {
    async fn new(log: Log) -> Self {
        let (cluster, client) = start(1).await;
        let options = ProducerOptions::named("source").batch_bytes(8 * ROW_BYTES);
        let producer = client.producer(options).await.unwrap();
        create_trimming_stream(&client, "old").await;
        let first = Commit::new().record("old", row("old", 0)).schema("old", schema("v1"));
        commit(&producer, first).await;
        append(&client, "old", 1..ROWS).await;
        if log == Log::Purged {
            client.seek_group("old", "g", Place::End).await.unwrap();
            let is_purged = async || Spot::find(cluster.node(0), "old", 0).is_none();
            let has_snapshot = || checkpoint_dir(cluster.node(0)).join("snapshot").exists();
            until("a purge", async || has_snapshot() && is_purged().await).await;
        }

        let ending = Commit::new().schema("s", schema("v2")).position("binlog 7");
        let committed = stage(&producer, 0).await.commit_with(ending).await.unwrap();
        within("a commit", committed).await.unwrap();
        let open_transaction = stage(&producer, ROWS).await;
        wait_for_staging(&client, "s", STAGED_ROWS / 2 * ROW_BYTES as u64).await;
        wait_for_checkpoint(cluster.node(0)).await;
        append(&client, "s", STAGED_ROWS..ROWS).await;
        let place = Place::Offset(GROUP_OFFSET);
        client.create_group("s", "sink", place, GroupConfig::default()).await.unwrap();
        wait_for_checkpoint(cluster.node(0)).await;
        stop_and_assert_sound(cluster.node(0)).await;
        Self { client, _producer: producer, open_transaction, cluster }
    }

    fn node(&self) -> &Node {
        self.cluster.node(0)
    }

    /// Checks that doctor names just the `damaged` paths, and that a restart makes all good.
    async fn assert_recovers_from(self, damaged: &[PathBuf]) {
        let Self { client, _producer, open_transaction, cluster } = self;
        let node = cluster.node(0);
        assert_eq!(faulty_paths(&diagnose_damage(node).await), damaged);
        let files = damaged.iter().filter_map(|path| Some((path, fs::read(path).ok()?)));
        let bad_files: Vec<_> = files.collect();

        start_all(&cluster).await;
        assert_serves(node, "s", 0..ROWS).await;
        assert_eq!(client.schema("old", "v1").await.unwrap(), schema("v1"));
        assert_eq!(client.schema("s", "v2").await.unwrap(), schema("v2"));
        assert_eq!(client.group("s", "sink").await.unwrap().offset, GROUP_OFFSET);
        assert_eq!(client.producer_info("source").await.unwrap().position.unwrap(), "binlog 7");
        within("a commit", open_transaction.commit().await.unwrap()).await.unwrap();
        assert_serves(node, "s", 0..ROWS + STAGED_ROWS).await;

        for (path, bad) in bad_files {
            let what = format!("{} to be mended or dropped", path.display());
            until(&what, async || fs::read(path).ok().as_ref() != Some(&bad)).await;
        }
        stop_and_assert_sound(node).await;
        start_all(&cluster).await;
        assert_serves(node, "s", 0..ROWS + STAGED_ROWS).await;
    }
}

async fn harm_the_index(log: Log, harm: impl Fn(PathBuf)) {
    let fixture = Fixture::new(log).await;
    let index = index_dir(fixture.node());
    harm(index.clone());
    fixture.assert_recovers_from(&[index]).await;
}

fn delete(index: PathBuf) {
    fs::remove_dir_all(index).unwrap();
}

/// The first block of a table holds rows, so RocksDB may well open and fail only later.
fn flip_tables(index: PathBuf) {
    with_extension(&index, "sst").iter().for_each(|table| flip(table, 10));
}

#[tokio::test]
async fn a_deleted_index_is_rebuilt() {
    harm_the_index(Log::Whole, delete).await;
}

#[tokio::test]
async fn a_deleted_index_is_rebuilt_after_a_purge() {
    harm_the_index(Log::Purged, delete).await;
}

#[tokio::test]
async fn an_index_with_flipped_bits_is_rebuilt() {
    harm_the_index(Log::Whole, flip_tables).await;
}

#[tokio::test]
async fn an_index_with_flipped_bits_is_rebuilt_after_a_purge() {
    harm_the_index(Log::Purged, flip_tables).await;
}

#[tokio::test]
async fn an_index_that_does_not_open_is_rebuilt() {
    harm_the_index(Log::Purged, |index| fs::write(index.join("CURRENT"), "rubbish").unwrap()).await;
}

async fn flip_checkpoints(log: Log, how_many_of_the_newest: usize) {
    let fixture = Fixture::new(log).await;
    let checkpoints = with_extension(&checkpoint_dir(fixture.node()), "checkpoint");
    assert!(checkpoints.len() > 1, "{checkpoints:?}");
    let damaged = &checkpoints[checkpoints.len().saturating_sub(how_many_of_the_newest)..];
    damaged.iter().for_each(|path| flip_middle(path));
    fixture.assert_recovers_from(damaged).await;
}

#[tokio::test]
async fn a_node_does_without_its_newest_checkpoint() {
    flip_checkpoints(Log::Whole, 1).await;
}

#[tokio::test]
async fn a_node_does_without_all_its_checkpoints_after_a_purge() {
    flip_checkpoints(Log::Purged, usize::MAX).await;
}

#[tokio::test]
async fn either_copy_of_the_snapshot_is_restored_from_the_other() {
    for name in ["snapshot", "snapshot.spare"] {
        let fixture = Fixture::new(Log::Purged).await;
        let (copy, index) = (checkpoint_dir(fixture.node()).join(name), index_dir(fixture.node()));
        flip_middle(&copy);
        // Rebuilding the index is what needs the snapshot.
        delete(index.clone());
        fixture.assert_recovers_from(&[copy, index]).await;
    }
}
