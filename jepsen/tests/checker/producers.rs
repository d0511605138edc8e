use forebay_client::Reason;
use forebay_jepsen::check::Anomaly::*;
use forebay_jepsen::history::{Outcome, Reply, Write};

use crate::script::{assert_flaw, assert_valid, in_doubt, refused};

#[test]
fn pipelined_writes_change_places() {
    assert_flaw(&[SendsOutOfOrder], |script, flaw| {
        for _ in 0..2 {
            let write = script.draft(&[("s", 1)]);
            script.write_unanswered(&write);
        }
        if flaw {
            script.log("s").swap(0, 1);
        }
    });
}

#[test]
fn a_write_takes_effect_without_the_one_before_it() {
    assert_flaw(&[SendsOutOfOrder], |script, flaw| {
        let dropped = script.draft(&[("s", 1)]);
        script.attempt(&dropped, in_doubt());
        if !flaw {
            script.open(None);
        }
        script.append("s");
    });
}

#[test]
fn a_transaction_takes_its_place_when_it_commits() {
    assert_valid(|script| {
        let begun_first = script.draft(&[("s", 2)]);
        script.append("s");
        script.write(&begun_first);
    });
}

#[test]
fn the_position_is_behind_the_records() {
    assert_flaw(&[WrongPosition], |script, flaw| {
        let first = Write { sets_position: true, ..script.draft(&[("s", 1)]) };
        let second = Write { sets_position: true, ..script.draft(&[("s", 1)]) };
        script.write(&first);
        script.write_unanswered(&second);
        script.append("s");
        script.open(Some(if flaw { first.id } else { second.id }));
    });
}

#[test]
fn the_position_is_ahead_of_the_records() {
    assert_flaw(&[WrongPosition], |script, flaw| {
        let write = Write { sets_position: true, ..script.draft(&[("s", 1)]) };
        script.attempt(&write, in_doubt());
        script.open(flaw.then_some(write.id));
    });
}

#[test]
fn a_write_is_accepted_after_the_next_epoch_began() {
    assert_flaw(&[FencedWrite, NotLinearizable], |script, flaw| {
        let stale = script.draft(&[("s", 1)]);
        let open = script.open(None);
        script.write(&stale);
        if !flaw {
            script.prolong(open);
        }
    });
}

#[test]
fn a_write_in_doubt_lands_behind_one_of_the_next_epoch() {
    assert_flaw(&[FencedWrite], |script, flaw| {
        let delayed = script.draft(&[("s", 1)]);
        script.attempt(&delayed, in_doubt());
        script.open(None);
        script.append("s");
        if flaw {
            script.store(&delayed);
        }
    });
}

#[test]
fn new_content_gets_the_answer_of_an_old_request() {
    assert_flaw(&[LostWrite, DroppedAsRetry, NotLinearizable], |script, flaw| {
        let original = Write { sequence: Some(21), ..script.draft(&[("s", 1)]) };
        let impostor = Write { sequence: Some(21), ..script.draft(&[("s", 1)]) };
        let answer = Outcome::Ok(script.store(&original));
        script.attempt(&original, answer.clone());
        script.attempt(&impostor, if flaw { answer } else { refused(Reason::SequenceReused) });
    });
}

#[test]
fn a_retry_gets_another_answer() {
    assert_flaw(&[RetryAnsweredDifferently], |script, flaw| {
        let write = script.draft(&[("s", 1)]);
        let mut answer = script.store(&write);
        script.attempt(&write, Outcome::Ok(answer.clone()));
        script.append("s");
        if flaw && let Reply::Written { offsets, .. } = &mut answer {
            offsets.insert("s".into(), 1..2);
        }
        script.attempt(&write, Outcome::Ok(answer));
    });
}

#[test]
fn a_retry_is_taken_for_other_content() {
    assert_flaw(&[RetryAnsweredDifferently], |script, flaw| {
        let write = script.draft(&[("s", 1)]);
        script.write(&write);
        let reason = if flaw { Reason::SequenceReused } else { Reason::Unavailable };
        script.attempt(&write, refused(reason));
    });
}
