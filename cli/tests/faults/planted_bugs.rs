//! The harness can fail: it catches each bug that the `planted-bugs` feature puts in the server.

use std::env;
use std::time::Duration;

use forebay_jepsen::check::Anomaly;

use crate::sandboxed::{not_run, sandboxed_with};
use crate::support::run;

const PLANTED_BINARY: &str = "FOREBAY_PLANTED_BINARY";

fn assert_caught(bug: &str, faults: &str, seconds: u64, expected: Anomaly) {
    let Some(binary) = env::var_os(PLANTED_BINARY) else {
        return not_run(&format!("{PLANTED_BINARY} is not set; `make test` builds that binary"));
    };
    sandboxed_with(&[("FOREBAY_PLANTED_BUG", bug)], async |sandbox, dir| {
        let mut run = run(1, 3, faults, seconds, dir);
        run.settings.binary = binary.into();
        // Some of these bugs leave clients stuck for good.
        run.settings.patience = Duration::from_secs(8);
        let summary = run.execute(Ok(sandbox)).await.unwrap();
        assert!(summary.anomalies.contains(&expected.to_string()), "{summary:#?}");
    });
}

#[test]
fn no_fsync() {
    assert_caught("no-fsync", "power-loss-all", 6, Anomaly::LostWrite);
}

#[test]
fn ack_before_quorum() {
    assert_caught("ack-before-quorum", "partition-leader", 8, Anomaly::LostWrite);
}

#[test]
fn no_dedup() {
    assert_caught("no-dedup", "none", 4, Anomaly::Duplicate);
}

#[test]
fn no_fence() {
    assert_caught("no-fence", "none", 4, Anomaly::FencedWrite);
}

#[test]
fn partial_transaction() {
    assert_caught("partial-transaction", "none", 4, Anomaly::TornTransaction);
}

#[test]
fn trim_past_group() {
    assert_caught("trim-past-group", "none", 4, Anomaly::TrimPastGroup);
}

#[test]
fn stale_read() {
    assert_caught("stale-read", "partition-minority", 6, Anomaly::StaleRead);
}
