//! Backups that build on each other: what they send, what they keep, and what comes back.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use forebay_client::{Commit, ProducerOptions, Reason, Schema};
use forebay_testkit::{Cluster, create_trimming_stream, files_under, until};

use crate::support::*;

fn stored_bytes(place: &str) -> u64 {
    files_under(Path::new(place)).iter().map(|path| path.metadata().unwrap().len()).sum()
}

#[tokio::test]
async fn each_sends_only_what_is_new_and_any_of_them_restores_and_grows() {
    const ROWS: u64 = 4 * ROWS_PER_MIB;
    let (mut cluster, client, place) = start(1).await;
    fs::create_dir_all(format!("{place}/objects")).unwrap();
    let unrelated = ["notes.txt", "objects/000001.jpg"].map(|name| format!("{place}/{name}"));
    unrelated.iter().for_each(|path| fs::write(path, "not Forebay's").unwrap());

    create_trimming_stream(&client, "s").await;
    let producer = client.producer(ProducerOptions::named("p")).await.unwrap();
    let schema = Schema { id: "v1".into(), definition: "columns".into() };
    let commit = Commit::new().schema("s", schema.clone()).position("at 1");
    producer.commit(commit).await.unwrap().await.unwrap();
    append(&client, "s", 0..ROWS).await;
    let first = backup(&cluster, &place).await;
    assert!(first.sent_bytes == first.bytes && first.bytes > 4 * MIB);
    assert!(backup(&cluster, &place).await.sent_bytes < 1000);

    // The log is purged into the first backup's objects, so the next needs only the last of them. A purge
    // reaches only as far as a checkpoint. A stop takes one here, which the node's timer might not.
    let first_end = cluster.log_end_index().await;
    cluster.node(0).stop().await;
    cluster.node(0).start().await;
    append(&client, "s", ROWS..ROWS + ROWS_PER_MIB).await;
    let mut consumer = client.consumer("s", "g", Default::default()).await.unwrap();
    consumer.commit_with_state(ROWS, "handle").await.unwrap();
    cluster.await_purge(first_end - 1).await;
    let third = backup(&cluster, &place).await;
    assert!((MIB..MIB + MIB / 8).contains(&third.sent_bytes), "{} were sent", third.sent_bytes);
    assert!(third.bytes < 4 * MIB, "{} are needed", third.bytes);
    assert_eq!(verified(&place, &third.id, "s").await, ROWS..ROWS + ROWS_PER_MIB);
    let old_stream = client.stream("s").await.unwrap();

    let node = cluster.node(0);
    let mode = || node.data_dir().join("group-0").metadata().unwrap().permissions().mode();
    assert_eq!(mode() & 0o077, 0);
    restore_over(node, &[&place, "--backup", &first.id]).await;
    assert_eq!(mode() & 0o077, 0);
    assert_serves(node, "s", 0..ROWS).await;
    assert_eq!(client.stream("s").await.unwrap_err().reason(), Some(Reason::WrongCluster));
    let refused = cluster.cli(["backup", &place]).fails().await;
    assert_says(&refused, &["has the backups of cluster", &client.cluster_id().unwrap()]);

    assert_says(&offline(["backup", "prune", &place, "--keep=1"]).fails().await, &["--yes"]);
    offline(["backup", "prune", &place, "--keep=1", "--yes"]).succeeds().await;
    assert_eq!(states(&place).await, ["complete"]);
    assert!(stored_bytes(&place) < third.bytes + 4096);
    for path in files_under(Path::new(&place)).iter().filter(|it| !unrelated.contains(&text(it))) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    assert!(unrelated.iter().all(|path| Path::new(path).exists()));

    restore_over(node, &[&place]).await;
    for _ in 0..2 {
        cluster.add_node().await;
    }
    cluster.node(0).kill();
    let client = cluster.client().await;
    append(&client, "s", ROWS + ROWS_PER_MIB..ROWS + ROWS_PER_MIB + 1).await;
    assert_serves(cluster.node(2), "s", ROWS..ROWS + ROWS_PER_MIB + 1).await;
    let (stream, group) =
        (client.stream("s").await.unwrap(), client.group("s", "g").await.unwrap());
    assert_ne!(stream.id, old_stream.id);
    let ancestors: Vec<_> = stream.ancestors.iter().map(|it| (&it.id, it.end_offset)).collect();
    assert_eq!(ancestors, [(&old_stream.id, old_stream.end_offset)]);
    assert_eq!((group.offset, &group.state[..]), (ROWS, &b"handle"[..]));
    assert_eq!(client.schema("s", "v1").await.unwrap(), schema);
    let producer = client.producer(ProducerOptions::named("p")).await.unwrap();
    assert_eq!(producer.position().unwrap(), "at 1");
}

#[tokio::test]
async fn a_chain_starts_afresh_once_the_cleaner_has_freed_most_of_it() {
    let (cluster, client, place) = start(1).await;
    append(&client, "idle", 0..1).await;
    append(&client, "bulk", 0..8 * ROWS_PER_MIB).await;
    let first = backup(&cluster, &place).await;
    client.delete_stream("bulk").await.unwrap();
    until("the cleaner", async || log_bytes(&client).await < 2 * MIB).await;
    // Until then the latest entries are read from memory, as they were written.
    cluster.node(0).restart().await;

    let second = backup(&cluster, &place).await;
    assert!(second.sent_bytes == second.bytes && second.bytes < 2 * MIB);
    assert_eq!(verified(&place, &first.id, "bulk").await, 0..8 * ROWS_PER_MIB);
    restore_over(cluster.node(0), &[&place]).await;
    assert_serves(cluster.node(0), "idle", 0..1).await;
}

#[tokio::test]
async fn a_node_that_was_put_back_from_a_copy_does_not_continue_the_chain() {
    let (cluster, client, place) = start(1).await;
    let node = cluster.node(0);
    client.ensure_stream("s").await.unwrap();
    node.stop().await;
    let files = files_under(node.data_dir()).into_iter().filter(|path| !path.ends_with("ballast"));
    let copy: Vec<_> = files.map(|path| (fs::read(&path).unwrap(), path)).collect();

    let mut sizes = Vec::new();
    for lines in ["lost\n", "kept\nkept too\n"] {
        node.wipe();
        for (bytes, path) in &copy {
            fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::write(path, bytes))
                .unwrap();
        }
        node.start().await;
        cluster.cli(["append", "s"]).stdin(lines).succeeds().await;
        sizes.push(backup(&cluster, &place).await);
    }
    assert_eq!(sizes[1].sent_bytes, sizes[1].bytes);
    restore_over(node, &[&place]).await;
    assert_eq!(cluster.cli(["read", "s"]).succeeds().await.text(), "kept\nkept too\n");
}

#[tokio::test]
async fn on_a_secure_cluster_it_takes_an_admin_and_brings_tokens_and_places_in_files_back() {
    let cluster = Cluster::builder(FOREBAY, 1).secure().start().await;
    let (place, input) = (text(&cluster.path("backups")), text(&cluster.path("input")));
    let writer = cluster.token("writer", &["--read", "*", "--write", "*"]).await;
    let admin = cluster.token("admin", &["--admin", "*"]).await;
    let append = async |lines: &str| {
        fs::write(&input, lines).unwrap();
        cluster
            .cli_as(&writer, ["append", "s", "--producer", "p", "--file", &input])
            .succeeds()
            .await;
    };
    append("a\n").await;
    assert_says(&cluster.cli_as(&writer, ["backup", &place]).fails().await, &["admin"]);
    assert!(!Path::new(&place).exists());
    cluster.cli_as(&admin, ["backup", &place]).succeeds().await;
    append("a\nb\n").await;

    restore_over(cluster.node(0), &[&place]).await;
    append("a\nb\nc\n").await;
    assert_eq!(cluster.cli_as(&writer, ["read", "s"]).succeeds().await.text(), "a\nb\nc\n");
}
