//! Histories that only the search finds fault with.

use std::time::Duration;

use forebay_jepsen::check::Anomaly::*;
use forebay_jepsen::check::check_within;
use forebay_jepsen::history::{Call, Outcome, Reply};

use crate::script::{Script, assert_flaw, assert_valid, witness};

#[test]
fn an_end_offset_falls_inside_a_transaction() {
    assert_flaw(&[NotLinearizable], |script, flaw| {
        let write = script.draft(&[("s", 2)]);
        let write = script.write(&write);
        script.end(if flaw { 1 } else { 2 });
        script.prolong(write);
    });
}

#[test]
fn an_end_offset_counts_a_write_that_was_not_yet_sent() {
    assert_flaw(&[NotLinearizable], |script, flaw| {
        let read = script.end(1);
        script.append("s");
        if !flaw {
            script.prolong(read);
        }
    });
}

#[test]
fn an_epoch_is_given_out_twice() {
    assert_flaw(&[NotLinearizable], |script, flaw| {
        script.open(None);
        let reply = Reply::Opened { epoch: if flaw { 2 } else { 5 }, position: None };
        script.ok(Call::Open { producer: "p".into() }, reply);
    });
}

#[test]
fn two_commits_move_a_group_from_one_offset() {
    assert_flaw(&[NotLinearizable], |script, flaw| {
        (0..2).for_each(|_| _ = script.append("s"));
        script.commit(1, 0, 1);
        script.commit(1, if flaw { 0 } else { 1 }, 2);
    });
}

#[test]
fn a_takeover_misses_a_commit_that_ran_beside_it() {
    assert_flaw(&[NotLinearizable], |script, flaw| {
        script.append("s");
        let commit = script.commit(1, 0, 1);
        script.acquire(2, if flaw { 0 } else { 1 });
        script.prolong(commit);
    });
}

#[test]
fn a_long_history_shrinks_to_two_operations_wherever_it_is_cut() {
    for flawed in 253..259 {
        let verdict = assert_flaw(&[StaleRead, NotLinearizable], |script, flaw| {
            for end in 1..600 {
                script.append("s");
                if end == flawed {
                    script.end(end - u64::from(flaw));
                }
            }
        });
        assert_eq!(witness(&verdict, NotLinearizable), witness(&verdict, StaleRead), "{verdict}");
    }
}

#[test]
fn many_writes_at_once_are_decided() {
    assert_valid(|script| {
        let writes: Vec<_> = (0..200).map(|_| script.draft(&[("s", 1)])).collect();
        let answers: Vec<_> = writes.iter().map(|write| script.store(write)).collect();
        let attempts: Vec<_> = (writes.iter().zip(answers))
            .map(|(write, answer)| script.attempt(write, Outcome::Ok(answer)))
            .collect();
        (0..200).for_each(|end| _ = script.end(end));
        attempts.into_iter().for_each(|attempt| script.prolong(attempt));
    });
}

#[test]
fn running_out_of_time_is_not_a_pass() {
    let verdict = check_within(&Script::new().finish(), Duration::ZERO);
    assert_eq!(verdict.findings.keys().collect::<Vec<_>>(), [&Undecided]);
    assert!(!verdict.is_valid());
}
