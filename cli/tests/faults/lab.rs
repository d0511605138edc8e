//! The lab itself: its faults are real, and they reach nothing but what it made.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use forebay_jepsen::lab::{Lab, Sandbox};
use forebay_testkit::until;

use crate::sandboxed::{
    block_on, empty_test_dir, sandboxed, take_turn, test_dir, this_test_in_a_sandbox,
};
use crate::support::{append, open_producer, start, three_nodes};

fn write_synced(path: &Path) -> std::io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(b"data")?;
    file.sync_all()
}

#[test]
fn a_power_cut_loses_just_what_was_not_synced() {
    sandboxed(async |sandbox, dir| {
        let lab = Lab::start(&three_nodes(dir), Some(sandbox)).await.unwrap();
        let root = lab.nodes()[0].disk().unwrap().path();
        write_synced(&root.join("synced")).unwrap();
        fs::write(root.join("unsynced"), "data").unwrap();

        lab.cut_power(&[0]).await.unwrap();

        assert_eq!(fs::read(root.join("synced")).unwrap(), b"data");
        assert_eq!(fs::read(root.join("unsynced")).unwrap_or_default(), b"");
    });
}

/// Both wrong targets are the lab's own, so a broken guard would fail this test and harm nothing.
#[test]
fn a_disk_refuses_to_touch_any_file_system_but_its_own() {
    sandboxed(async |sandbox, dir| {
        let lab = Lab::start(&three_nodes(dir), Some(sandbox)).await.unwrap();
        let [disk, other] = [0, 1].map(|node| lab.nodes()[node].disk().unwrap());
        let assert_refuses = async |cause: &str| {
            let stall = disk.stall().await.map(drop);
            for outcome in [disk.fail().await, stall, disk.fill(0).await] {
                let error = format!("{:#}", outcome.unwrap_err());
                assert!(error.contains("not this disk's own") && error.contains(cause), "{error}");
            }
            write_synced(&disk.path().join("untouched")).unwrap();
        };

        lab.nodes()[0].kill().await.unwrap();
        disk.unmount().await.unwrap();
        assert_refuses("no loop device").await;

        let bind = Command::new("mount").arg("--bind").args([other.path(), disk.path()]).status();
        assert!(bind.unwrap().success());
        assert_refuses("another file backs").await;

        other.fail().await.unwrap();
        assert!(write_synced(&other.path().join("failed")).is_err());
    });
}

#[test]
fn a_node_that_ends_by_itself_cannot_pass_for_killed() {
    sandboxed(async |sandbox, dir| {
        let lab = Lab::start(&three_nodes(dir), Some(sandbox)).await.unwrap();
        let node = &lab.nodes()[0];
        node.kill().await.unwrap();
        node.wipe().unwrap();
        fs::write(node.data_dir(), "a file where the directory belongs").unwrap();
        node.start().await.unwrap();
        until("the node to give up", async || node.has_ended()).await;

        let error = node.kill().await.unwrap_err().to_string();
        assert!(error.contains("n1 ended by itself"), "{error}");
    });
}

#[test]
fn a_harness_that_is_killed_leaves_nothing_behind_not_even_a_stalled_disk() {
    let ready = test_dir().join("ready");
    if let Some(sandbox) = Sandbox::claim().unwrap() {
        return block_on(async {
            let (lab, client) = start(three_nodes(&test_dir()), sandbox).await;
            let producer = open_producer(&client).await;
            let follower = lab.others(&[lab.await_leader().await.unwrap()])[0];
            let _stall = lab.nodes()[follower].disk().unwrap().stall().await.unwrap();
            append(&producer, 0..10).await;
            fs::write(&ready, "").unwrap();
            std::future::pending().await
        });
    }
    let Some(mut again) = this_test_in_a_sandbox() else { return };
    let (_turn, dir) = (take_turn(), empty_test_dir());
    let mut harness = again.stdout(File::create(dir.join("run.log")).unwrap()).spawn().unwrap();
    // A loop device outlasts every process that has its mount, so it is the last thing to go.
    let images = format!("/lab-{}/", harness.id());
    let loop_devices = || {
        let devices = fs::read_dir("/sys/block").unwrap().flatten();
        let files = devices.flat_map(|it| fs::read_to_string(it.path().join("loop/backing_file")));
        files.filter(|file| file.contains(&images)).count()
    };
    block_on(until("the lab", async || ready.exists()));
    assert_eq!(loop_devices(), 3);
    assert!(!fs::read_to_string("/proc/self/mounts").unwrap().contains(&images));

    harness.kill().unwrap();
    harness.wait().unwrap();

    block_on(until("the loop devices to go", async || loop_devices() == 0));
    fs::remove_dir_all(dir).unwrap();
}
