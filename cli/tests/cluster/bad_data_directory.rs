//! A node refuses a data directory that is not its to use, says why, and leaves it as it was.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use forebay_testkit::{Address, Cli};

use crate::api::Api;
use crate::support::*;

/// Where the format version and its complement are in every file, after the magic number.
const VERSION: std::ops::Range<usize> = 8..12;

fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |path: PathBuf| (path.clone(), fs::read(path).unwrap());
    forebay_testkit::files_under(directory).into_iter().map(read).collect()
}

/// Whether a node makes this file again from the others, so that its version does not matter.
fn is_derived(path: &Path) -> bool {
    path.parent().is_some_and(|directory| directory.ends_with("index"))
        || path.extension().is_some_and(|extension| extension == "positions")
        || path.ends_with("ballast")
}

async fn assert_refused(directory: &Path, listen: &str, phrases: &[&str]) {
    let directory = directory.to_str().unwrap();
    let output =
        Cli::new(FOREBAY, ["serve", "--data-dir", directory, "--listen", listen]).fails().await;
    for phrase in phrases.iter().chain([&directory]) {
        assert!(output.stderr.contains(phrase), "{phrase:?} is not in {output}");
    }
}

#[tokio::test]
async fn a_locked_directory_is_refused_and_its_owner_carries_on() {
    let (cluster, _) = cluster_with_stream(1).await;
    let api = Api::of(cluster.node(0)).await;
    api.put("s", &["a"]).await;

    let address = Address::reserve();
    assert_refused(cluster.node(0).data_dir(), address.as_str(), &["is locked", "--data-dir"])
        .await;

    api.put("s", &["b"]).await;
    cluster.node(0).restart().await;
    cluster.settle().await;
    assert_eq!(Api::of(cluster.node(0)).await.content("s").await, "0:a |1 1:b |2");
}

#[tokio::test]
async fn a_foreign_directory_is_refused_untouched() {
    for name in ["notes.txt", "identity"] {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join(name), "something of the user's own").unwrap();
        let before = contents(directory.path());

        assert_refused(
            directory.path(),
            Address::reserve().as_str(),
            &["not a Forebay data directory", "--data-dir"],
        )
        .await;
        assert_eq!(contents(directory.path()), before);
    }
}

#[tokio::test]
async fn any_file_from_a_newer_version_is_refused_by_name_and_nothing_is_lost() {
    let (cluster, _) = cluster_with_stream(1).await;
    let node = cluster.node(0);
    Api::of(node).await.put("s", &["a"]).await;
    node.stop().await;

    let mut ours = contents(node.data_dir());
    ours.retain(|path, _| !is_derived(path));
    assert!(ours.contains_key(&node.data_dir().join("identity")) && ours.len() > 1);
    for (path, content) in &ours {
        assert_eq!(content[VERSION], [1, 0, !1, !0], "{}", path.display());
        let mut newer = content.clone();
        newer[VERSION].copy_from_slice(&[2, 0, !2, !0]);
        fs::write(path, &newer).unwrap();

        let phrases = [path.to_str().unwrap(), "version 2", "newer"];
        assert_refused(node.data_dir(), node.address(), &phrases).await;
        assert!(fs::read(path).unwrap() == newer, "{} was changed", path.display());
        fs::write(path, content).unwrap();
    }

    node.start().await;
    cluster.settle().await;
    assert_eq!(Api::of(node).await.content("s").await, "0:a |1");
}
