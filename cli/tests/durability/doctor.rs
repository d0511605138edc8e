//! `forebay doctor` reports on a stopped node, refuses anything else, and never writes.

use std::fs;

use crate::files::*;
use crate::support::*;

#[tokio::test]
async fn a_sound_node_is_described_and_left_as_it_was() {
    let (cluster, _) = filled(1).await;
    let (node, status) = (cluster.node(0), cluster.status().await);
    node.kill();
    let before = fingerprint(node.data_dir());

    let output = offline("doctor", node.data_dir()).succeeds().await;
    assert!(output.text().contains("sound"), "{output}");
    let output = offline("doctor --json", node.data_dir()).succeeds().await;
    let diagnosis = output.json();
    let member = &status.members[0];
    assert_eq!(diagnosis["cluster_id"], status.cluster_id);
    assert_eq!(diagnosis["node_id"], member.id);
    assert_eq!(diagnosis["last_term"], status.term);
    assert_eq!(diagnosis["log_end_index"], member.report.as_ref().unwrap().log_end_index);
    assert_eq!(fingerprint(node.data_dir()), before);
}

#[tokio::test]
async fn damage_is_named_in_plain_text_and_left_as_it_was() {
    let (cluster, _) = filled(1).await;
    let node = cluster.node(0);
    wait_for_checkpoint(node).await;
    node.kill();
    // A node that started would put each of these right, or try to.
    let flipped = Harm::FlipPayload.inflict(node, 9).spot.segment;
    let truncated = Harm::Truncate.inflict(node, ROWS - 1).spot.segment;
    let checkpoint = with_extension(&checkpoint_dir(node), "checkpoint").pop().unwrap();
    flip_middle(&checkpoint);
    fs::remove_file(flipped.with_extension("positions")).unwrap();
    fs::remove_dir_all(index_dir(node)).unwrap();
    let before = fingerprint(node.data_dir());

    let output = offline("doctor", node.data_dir()).fails().await;
    for path in [flipped, truncated, checkpoint, index_dir(node)] {
        assert!(output.text().contains(path.to_str().unwrap()), "{path:?} is not in {output}");
    }
    assert!(output.text().contains(r#"offsets [8, 12) of stream "s""#), "{output}");
    assert_eq!(fingerprint(node.data_dir()), before);
    assert!(!index_dir(node).exists());
}

#[tokio::test]
async fn a_running_node_is_refused_and_carries_on() {
    let (cluster, client) = filled(1).await;
    let node = cluster.node(0);
    for command in ["doctor", "cluster recover --yes"] {
        let output = offline(command, node.data_dir()).fails().await;
        assert!(output.stderr.contains("is locked"), "{output}");
    }
    append(&client, "s", ROWS..ROWS + 1).await;
    assert_serves(node, "s", 0..ROWS + 1).await;
}

#[tokio::test]
async fn a_foreign_or_missing_directory_is_refused_untouched() {
    let foreign = tempfile::tempdir().unwrap();
    fs::write(foreign.path().join("notes.txt"), "mine").unwrap();
    let missing = foreign.path().join("missing");
    let before = fingerprint(foreign.path());

    for command in ["doctor", "cluster recover --yes"] {
        let output = offline(command, foreign.path()).fails().await;
        assert!(output.stderr.contains("not a Forebay data directory"), "{output}");
        let output = offline(command, &missing).fails().await;
        assert!(output.stderr.contains(missing.to_str().unwrap()), "{output}");
    }
    assert_eq!(fingerprint(foreign.path()), before);
    assert!(!missing.exists());
}
