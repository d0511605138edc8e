//! A few short runs of the harness. The long campaign is described in docs/fault-harness.md.

use std::fs;

use anyhow::anyhow;
use forebay_jepsen::workload::Kind;
use tokio::sync::Mutex;

use crate::sandboxed::{block_on, empty_test_dir, sandboxed, take_turn};
use crate::support::run;

/// Runs without a sandbox take their addresses from the process id, so these tests take turns.
static LOOPBACK: Mutex<()> = Mutex::const_new(());

fn assert_survives(seed: u64, nodes: u8, faults: &str) {
    sandboxed(async |sandbox, dir| {
        let summary = run(seed, nodes, faults, 15, dir).execute(Ok(sandbox)).await.unwrap();
        assert!(summary.passed() && summary.left_out.is_empty(), "{summary:#?}");
        for file in ["report.html", "history.edn", "n1.log"] {
            assert!(fs::metadata(dir.join(file)).unwrap().len() > 0, "{file} is empty");
        }
    });
}

#[test]
fn three_nodes_survive_mixed_faults() {
    assert_survives(1, 3, "all");
}

#[test]
fn five_nodes_survive_mixed_faults() {
    assert_survives(2, 5, "all");
}

#[test]
fn three_nodes_survive_losing_data() {
    assert_survives(3, 3, "bit-flip,truncation,wipe,membership");
}

#[test]
fn five_nodes_survive_partitions_and_power_cuts() {
    assert_survives(4, 5, "partition,power-loss,power-loss-all");
}

#[test]
fn a_postgres_mirror_survives_mixed_faults() {
    sandboxed(async |sandbox, dir| {
        let mut run = run(7, 3, "all", 20, dir);
        run.settings.workload = Kind::Postgres;
        let summary = run.execute(Ok(sandbox)).await.unwrap();
        assert!(summary.passed() && summary.left_out.is_empty(), "{summary:#?}");
        assert!(["kill-source", "kill-target"].iter().all(|it| summary.faults.contains_key(*it)));
    });
}

#[test]
fn without_root_a_run_does_what_it_can_and_names_the_rest() {
    let (_loopback, _turn, dir) = (LOOPBACK.blocking_lock(), take_turn(), empty_test_dir());
    block_on(async {
        let run = run(5, 3, "kill,delay,power-loss,partition-leader", 5, &dir);
        let summary = run.execute(Err(anyhow!("this user is not root"))).await.unwrap();
        assert!(summary.passed(), "{summary:#?}");
        assert_eq!(summary.left_out, ["partition-leader", "power-loss"]);
        assert!(summary.left_out.iter().all(|fault| !summary.faults.contains_key(fault)));
    });
    fs::remove_dir_all(dir).unwrap();
}

#[test]
fn a_run_that_could_inject_none_of_its_faults_fails() {
    let (_loopback, _turn, dir) = (LOOPBACK.blocking_lock(), take_turn(), empty_test_dir());
    block_on(async {
        let run = run(6, 3, "power-loss", 1, &dir);
        let summary = run.execute(Err(anyhow!("this user is not root"))).await.unwrap();
        assert!(summary.problems.concat().contains("0 faults are too few"), "{summary:#?}");
    });
    fs::remove_dir_all(dir).unwrap();
}
