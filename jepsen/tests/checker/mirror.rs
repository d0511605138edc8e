use std::time::Duration;

use forebay_jepsen::check::Anomaly::{self, *};
use forebay_jepsen::history::{
    Call, Failure, History, MirrorCall, MirrorReply, Operation, Outcome, Reply,
};
use forebay_jepsen::report;

use crate::script::{assert_anomalies, in_doubt};

type Steps = Vec<(MirrorCall, Outcome)>;

const SCRIPT: usize = 0;
const SNAPSHOT: usize = 5;
const CATCH_UP: usize = 13;
const SLOT: usize = 14;
const LAST_COMPARISON: usize = 16;

fn ok(reply: MirrorReply) -> Outcome {
    Outcome::Ok(Reply::Mirror(reply))
}

fn bank(accounts: i64, transactions: i64, sums: [i64; 4]) -> Outcome {
    ok(MirrorReply::Bank { accounts, transactions, sums })
}

fn sound_run() -> Steps {
    let done = || Outcome::Ok(Reply::Done);
    let mut steps = vec![(MirrorCall::Script { case: "a".into() }, done())];
    steps.extend((1..=12).map(|n| (MirrorCall::Snapshot, bank(100_000, 10 * n, [n; 4]))));
    steps.push((MirrorCall::CatchUp { sink: "target".into() }, done()));
    steps.push((MirrorCall::Slot { goal: 7 }, ok(MirrorReply::Slot { kept_from: 7 })));
    for sink in ["target", "spare"] {
        let equal = ok(MirrorReply::Compared { differences: Vec::new() });
        steps.push((MirrorCall::Compare { sink: sink.into() }, equal));
    }
    steps
}

fn history(steps: Steps) -> History {
    let time = |tick: usize| Duration::from_millis(tick as u64);
    let length = time(2 * steps.len());
    let operations = steps.into_iter().enumerate().map(|(index, (call, outcome))| Operation {
        index,
        client: "client".into(),
        invoked: time(2 * index),
        completed: time(2 * index + 1),
        call: Call::Mirror(call),
        outcome,
    });
    let healed = Some(time(2 * CATCH_UP));
    History { operations: operations.collect(), healed, length, ..History::default() }
}

/// Gives one step of a sound run another outcome, and returns the run's report.
#[track_caller]
fn assert_outcome_is(expected: &[Anomaly], step: usize, outcome: Outcome) -> String {
    let mut steps = sound_run();
    steps[step].1 = outcome;
    let history = history(steps);
    let dir = tempfile::tempdir().unwrap();
    report::write(&dir, &history, &assert_anomalies(&history, expected), "", &[]).unwrap();
    std::fs::read_to_string(dir.path().join(report::FILE_NAME)).unwrap()
}

#[test]
fn a_sound_mirror_is_valid_though_its_target_was_down() {
    assert_anomalies(&history(sound_run()), &[]);
    assert!(assert_outcome_is(&[], SNAPSHOT, in_doubt()).contains("11 snapshots"));
}

#[test]
fn a_snapshot_must_balance_have_every_account_and_be_readable() {
    let page = assert_outcome_is(&[UnbalancedSnapshot], SNAPSHOT, bank(100_000, 50, [5, 5, 5, 4]));
    assert!(page.contains("unbalanced snapshot (1)") && page.contains("sums [5, 5, 5, 4]"));
    assert_outcome_is(&[UnbalancedSnapshot], SNAPSHOT, bank(99_999, 50, [5; 4]));
    assert_outcome_is(&[UnbalancedSnapshot], SNAPSHOT, Outcome::Fail(Failure::default()));
}

#[test]
fn a_target_must_not_go_back() {
    assert_outcome_is(&[MirrorWentBack], SNAPSHOT, bank(100_000, 39, [3; 4]));
}

#[test]
fn each_target_must_catch_up_and_end_equal() {
    let differences = vec!["public.\"<b>\": the target lacks the table".into()];
    let outcome = ok(MirrorReply::Compared { differences });
    let page = assert_outcome_is(&[MirrorDiffers], LAST_COMPARISON, outcome);
    assert!(page.contains("mirror differs (1)") && page.contains("spare: public.\"&lt;b&gt;\""));
    assert_outcome_is(&[NoProgress], LAST_COMPARISON, Outcome::Fail(Failure::default()));
}

#[test]
fn the_slot_must_pass_the_healing() {
    let page =
        assert_outcome_is(&[SlotDidNotAdvance], SLOT, ok(MirrorReply::Slot { kept_from: 6 }));
    assert!(page.contains("slot did not advance (1)") && page.contains("from 0/6"));
    assert_outcome_is(&[SlotDidNotAdvance], SLOT, in_doubt());
}

#[test]
fn no_statement_of_the_source_may_fail() {
    assert_outcome_is(&[SourceStatementFailed], SCRIPT, Outcome::Fail(Failure::default()));
}

#[test]
fn a_run_with_few_snapshots_or_no_load_proves_nothing() {
    let mut few = sound_run();
    few.drain(1..4);
    assert_anomalies(&history(few), &[TooLittleHappened]);
    let mut idle = sound_run();
    idle[1..CATCH_UP].fill((MirrorCall::Snapshot, bank(100_000, 0, [0; 4])));
    assert_anomalies(&history(idle), &[TooLittleHappened]);
}
