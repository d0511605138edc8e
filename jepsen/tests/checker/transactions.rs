use forebay_client::Reason;
use forebay_jepsen::check::Anomaly::*;
use forebay_jepsen::history::{Call, Reply};

use crate::script::{assert_flaw, assert_valid, in_doubt, refused};

#[test]
fn a_write_that_was_certainly_not_written_shows_up() {
    assert_flaw(&[AbortedRead], |script, flaw| {
        let write = script.draft(&[("s", 1)]);
        script.attempt(&write, if flaw { refused(Reason::Unavailable) } else { in_doubt() });
        script.store(&write);
    });
}

#[test]
fn a_refusal_does_not_speak_for_an_earlier_attempt() {
    assert_valid(|script| {
        let write = script.draft(&[("s", 1)]);
        script.write_unanswered(&write);
        script.open(None);
        script.attempt(&write, refused(Reason::Fenced));
    });
}

#[test]
fn an_aborted_transaction_shows_up() {
    assert_flaw(&[AbortedRead], |script, flaw| {
        let write = script.draft(&[("s", 3)]);
        script.ok(Call::Stage(write.clone()), Reply::Done);
        script.ok(Call::Abort { write: write.id }, Reply::Done);
        if flaw {
            script.store(&write);
        }
    });
}

#[test]
fn staged_records_are_read_before_their_commit() {
    assert_flaw(&[UncommittedRead], |script, flaw| {
        let write = script.draft(&[("s", 3)]);
        script.ok(Call::Stage(write.clone()), Reply::Done);
        script.store(&write);
        script.poll(0, if flaw { &[0, 1] } else { &[] });
        script.attempt(&write, in_doubt());
    });
}

#[test]
fn a_transaction_lacks_its_last_record() {
    assert_flaw(&[TornTransaction, NotLinearizable], |script, flaw| {
        let write = script.draft(&[("s", 3)]);
        script.write_unanswered(&write);
        script.log("s").truncate(if flaw { 2 } else { 3 });
    });
}

#[test]
fn a_transaction_reaches_one_of_its_two_streams() {
    assert_flaw(&[TornTransaction], |script, flaw| {
        let write = script.draft(&[("s", 1), ("t", 1)]);
        script.write_unanswered(&write);
        if flaw {
            script.log("t").clear();
        }
    });
}

#[test]
fn a_transaction_end_is_misplaced_or_missing() {
    for record in 0..2 {
        assert_flaw(&[TornTransaction], |script, flaw| {
            let write = script.draft(&[("s", 2)]);
            script.write(&write);
            script.log("s")[record].ends_transaction ^= flaw;
        });
    }
}

#[test]
fn another_write_lands_inside_a_transaction() {
    assert_flaw(&[InterleavedTransaction, NotLinearizable], |script, flaw| {
        let (large, small) = (script.draft(&[("s", 2)]), script.draft(&[("s", 1)]));
        script.write_unanswered(&large);
        script.write_unanswered(&small);
        if flaw {
            script.log("s").swap(1, 2);
        }
    });
}
