//! A backup that is damaged, and a directory or a place that will not do.

use std::fs;
use std::path::{Path, PathBuf};

use forebay_testkit::{create_trimming_stream, files_under, until};
use ring::digest::{SHA256, digest};

use crate::support::*;

fn hash(bytes: &[u8]) -> String {
    format!("{:x}", bytes::Bytes::copy_from_slice(digest(&SHA256, bytes).as_ref()))
}

/// The manifest after `edit` of its JSON, with a checksum that matches.
fn resealed(manifest: &[u8], version: u32, edit: impl FnOnce(&mut serde_json::Value)) -> Vec<u8> {
    let mut json =
        serde_json::from_str(str::from_utf8(manifest).unwrap().split_once('\n').unwrap().1)
            .unwrap();
    edit(&mut json);
    let sum = hash(format!("{version}{json}").as_bytes());
    format!("forebay-backup {version} {sum}\n{json}").into_bytes()
}

fn flipped(mut bytes: Vec<u8>) -> Vec<u8> {
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    bytes
}

#[tokio::test]
async fn each_fault_is_named_and_leaves_nothing_to_start_on() {
    let (cluster, client, place) = start(1).await;
    create_trimming_stream(&client, "gone").await;
    append(&client, "gone", 0..2 * ROWS_PER_MIB).await;
    client.delete_stream("gone").await.unwrap();
    let is_purged =
        async || cluster.status().await.members[0].report.as_ref().unwrap().log_start_index > 0;
    until("a purge", is_purged).await;
    append(&client, "s", 0..3 * ROWS_PER_MIB).await;
    let id = backup(&cluster, &place).await.id;
    let path = |name: &str| PathBuf::from(format!("{place}/{}", name.replace("ID", &id)));
    let [manifest, checkpoint, log] =
        ["manifests/ID.manifest", "objects/ID.0.checkpoint", "objects/ID.2.log"].map(path);
    let read = |path: &Path| fs::read(path).unwrap();

    // A node of a later version would write such an object.
    let mut newer = read(&log);
    newer[8..12].copy_from_slice(&[2, 0, !2, !0]);
    let with_newer =
        resealed(&read(&manifest), 1, |it| it["log"][1]["sha256"] = hash(&newer).into());
    let without =
        |at| resealed(&read(&manifest), 1, |it| _ = it["log"].as_array_mut().unwrap().remove(at));
    let data_dir = text(&cluster.path("restored"));
    for (edits, named, cause) in [
        (vec![(&log, Some(flipped(read(&log))))], &log, "checksum does not match"),
        (
            vec![(&checkpoint, Some(flipped(read(&checkpoint))))],
            &checkpoint,
            "checksum does not match",
        ),
        (vec![(&log, Some(read(&log)[..1000].to_vec()))], &log, "it has 1000 bytes"),
        (vec![(&log, None)], &log, "is missing"),
        (vec![(&manifest, Some(flipped(read(&manifest))))], &manifest, "is damaged"),
        (
            vec![(&manifest, Some(resealed(&read(&manifest), 2, |_| ())))],
            &manifest,
            "newer Forebay",
        ),
        (vec![(&manifest, Some(with_newer)), (&log, Some(newer))], &log, "newer Forebay"),
        (vec![(&manifest, Some(without(0)))], &log, "should be"),
    ] {
        let intact: Vec<_> = edits.iter().map(|(path, _)| (*path, read(path))).collect();
        for (path, bytes) in edits {
            bytes.map_or_else(|| fs::remove_file(path), |bytes| fs::write(path, bytes)).unwrap();
        }
        for command in
            [&["backup", "verify", &place][..], &["restore", &place, "--data-dir", &data_dir]]
        {
            assert_says(&offline(command.iter().copied()).fails().await, &[&text(named), cause]);
        }
        assert_eq!(fs::read_dir(&data_dir).into_iter().flatten().count(), 0, "after {cause}");
        intact.into_iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    }

    let restore_into =
        async |dir: &str| offline(["restore", &place, "--data-dir", dir]).fails().await;
    let node = cluster.node(0);
    assert_says(&restore_into(&text(node.data_dir())).await, &["is locked"]);
    assert_says(&restore_into(&place).await, &["is not empty"]);
    node.stop().await;
    let before = files_under(node.data_dir());
    assert_says(&restore_into(&text(node.data_dir())).await, &["is not empty"]);
    assert_eq!(files_under(node.data_dir()), before);

    // The next backup does not build on one that has lost an object.
    node.start().await;
    fs::remove_file(&log).unwrap();
    let output = cluster.cli(backup_args(&place)).run().await;
    assert_says(&output, &[&text(&log), "a full one"]);
    assert_eq!(states(&place).await, ["unusable", "complete"]);
    assert_eq!(verified(&place, &Taken::of(&output).id, "s").await, 0..3 * ROWS_PER_MIB);

    for (args, code, cause) in [
        (&["backup", "gs://bucket/x"][..], 2, "s3://BUCKET/PREFIX"),
        (&["backup", "s3://key:secret@bucket/x"], 2, "AWS_* variables"),
        (&["backup", &text(&manifest)], 1, "cannot list"),
        (&["backup", "verify", &data_dir], 1, "has no backup"),
        (&["backup", "verify", &place, "--backup", "000009-00000000"], 1, "no backup 000009-"),
        (&["backup", "prune", &place, "--keep=0", "--yes"], 2, "--keep"),
    ] {
        let output = cluster.cli(args).fails().await;
        assert!(
            output.status.code() == Some(code) && !output.stderr.contains("secret"),
            "{output}"
        );
        assert_says(&output, &[cause]);
    }
}

#[tokio::test]
async fn a_prune_spares_what_a_damaged_manifest_or_a_backup_that_is_beginning_may_need() {
    let (cluster, client, place) = start(1).await;
    let prune = async || offline(["backup", "prune", &place, "--keep=1", "--yes"]).succeeds().await;
    append(&client, "s", 0..1).await;
    backup(&cluster, &place).await;
    append(&client, "s", 1..2).await;
    let id = backup(&cluster, &place).await.id;
    prune().await;

    let manifest = format!("{place}/manifests/{id}.manifest");
    let draft = format!("{place}/objects/000003-00000000.manifest.tmp");
    let intact = fs::read(&manifest).unwrap();
    fs::write(&manifest, flipped(intact.clone())).and_then(|()| fs::write(&draft, "")).unwrap();
    assert_says(&prune().await, &[&manifest, "is damaged"]);
    assert!(Path::new(&draft).exists());
    fs::write(&manifest, &intact).unwrap();
    assert_eq!(verified(&place, &id, "s").await, 0..2);

    // Once a later backup is complete, all of that goes.
    fs::write(&manifest, flipped(intact)).unwrap();
    let later = backup(&cluster, &place).await.id;
    prune().await;
    let left = files_under(Path::new(&place));
    assert!(left.iter().all(|path| text(path).contains(&later)), "{left:?}");
    assert_eq!(verified(&place, &later, "s").await, 0..2);
}
