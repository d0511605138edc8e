use forebay_client::Reason;
use forebay_jepsen::check::Anomaly::*;
use forebay_jepsen::history::{Call, Failure, Outcome, Write};

use crate::script::{NODES, assert_flaw, assert_valid, group_commit, in_doubt, refused};

#[test]
fn a_commit_is_accepted_after_a_takeover() {
    assert_flaw(&[FencedCommit, NotLinearizable], |script, flaw| {
        script.append("s");
        script.acquire(2, 0);
        script.commit(if flaw { 1 } else { 2 }, 0, 1);
    });
}

#[test]
fn a_transaction_carries_a_commit_past_a_takeover() {
    assert_flaw(&[FencedCommit, NotLinearizable], |script, flaw| {
        script.append("s");
        script.acquire(2, 0);
        let commit = Some(group_commit(1, 0, 0));
        let write = Write { commit, ..script.draft(&[("t", 1)]) };
        script.attempt(&write, in_doubt());
        if flaw {
            script.store(&write);
        }
    });
}

#[test]
fn a_committed_offset_is_forgotten() {
    assert_flaw(&[GroupOffsetFell, NotLinearizable], |script, flaw| {
        script.append("s");
        script.commit(1, 0, 1);
        script.acquire(2, if flaw { 0 } else { 1 });
    });
}

#[test]
fn a_refused_commit_moves_the_group() {
    assert_flaw(&[GroupOffsetNeverCommitted], |script, flaw| {
        script.append("s");
        let outcome = if flaw { refused(Reason::Unavailable) } else { in_doubt() };
        script.record(Call::Commit(group_commit(1, 0, 1)), outcome);
        script.look(1, 1);
    });
}

#[test]
fn a_commit_may_be_repeated_and_generations_may_pass_unseen() {
    assert_valid(|script| {
        script.append("s");
        script.record(Call::Commit(group_commit(1, 0, 1)), in_doubt());
        script.look(1, 1);
        script.commit(1, 0, 1);
        script.commit(1, 0, 1);
        script.look(3, 1);
        script.acquire(7, 1);
    });
}

#[test]
fn retention_overtakes_a_group() {
    assert_flaw(&[TrimPastGroup], |script, flaw| {
        (0..2).for_each(|_| _ = script.append("s"));
        script.poll(0, &[0, 1]);
        script.record(Call::Commit(group_commit(1, 0, 1)), in_doubt());
        script.starts.insert("s", if flaw { 2 } else { 1 });
        script.read("s", NODES[0], false);
        // Catching up afterwards does not excuse it.
        script.commit(1, 1, 2);
    });
}

#[test]
fn a_holder_is_told_that_its_records_are_gone() {
    assert_flaw(&[TrimPastGroup], |script, flaw| {
        script.append("s");
        if !flaw {
            script.acquire(2, 0);
            script.commit(2, 0, 1);
        }
        let (reason, offsets) = (Some(Reason::OffsetTrimmed), Some(1..1));
        let trimmed = Outcome::Fail(Failure { reason, offsets, ..Failure::default() });
        script.record(Call::Poll { stream: "s".into(), from: 0 }, trimmed);
    });
}
