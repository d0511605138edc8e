use forebay_client::Reason;
use forebay_jepsen::check::Anomaly::*;
use forebay_jepsen::history::{Call, Outcome, Reply};

use crate::script::{NODES, assert_flaw, assert_valid, in_doubt, refused, witness};

#[test]
fn an_acknowledged_write_is_missing_at_the_end() {
    assert_flaw(&[LostWrite, StaleRead, NotLinearizable], |script, flaw| {
        script.append("s");
        if flaw {
            script.log("s").clear();
        }
    });
}

#[test]
fn an_acknowledged_write_is_replaced() {
    assert_flaw(&[LostWrite, NotLinearizable], |script, flaw| {
        script.append("s");
        if flaw {
            script.log("s").clear();
        }
        script.append("s");
    });
}

#[test]
fn an_acknowledged_write_is_gone_with_its_stream() {
    assert_flaw(&[LostWrite, ImpossibleError], |script, flaw| {
        script.append("s");
        let reason = if flaw { Reason::StreamNotFound } else { Reason::Unavailable };
        script.record(Call::Poll { stream: "s".into(), from: 0 }, refused(reason));
    });
}

#[test]
fn a_write_in_doubt_may_happen_late_or_never() {
    for happens in [false, true] {
        assert_valid(|script| {
            let write = script.draft(&[("s", 2), ("t", 1)]);
            script.attempt(&write, in_doubt());
            script.end(0);
            if happens {
                script.store(&write);
            }
        });
    }
}

#[test]
fn a_write_is_trimmed_without_anyone_having_read_it() {
    assert_flaw(&[UnseenWrite], |script, flaw| {
        script.append("s");
        if !flaw {
            script.poll(0, &[0]);
        }
        script.commit(1, 0, 1);
        script.starts.insert("s", 1);
    });
}

#[test]
fn a_retry_is_written_again() {
    assert_flaw(&[Duplicate], |script, flaw| {
        let write = script.draft(&[("s", 1)]);
        script.write(&write);
        script.attempt(&write, in_doubt());
        if flaw {
            script.store(&write);
        }
    });
}

#[test]
fn an_offset_changes_its_record() {
    assert_flaw(&[TwoValuesAtOneOffset, NotLinearizable], |script, flaw| {
        let (first, second) = (script.draft(&[("s", 1)]), script.draft(&[("s", 1)]));
        script.write_unanswered(&first);
        script.poll(0, &[0]);
        if flaw {
            script.log("s").clear();
        }
        script.write_unanswered(&second);
    });
}

#[test]
fn a_reader_skips_or_goes_back() {
    let flaws: [(_, u64, &[u64]); 4] = [
        (ReaderSkipped, 0, &[0, 2]),
        (ReaderSkipped, 0, &[1, 2]),
        (ReaderWentBack, 0, &[0, 1, 1, 2]),
        (ReaderWentBack, 2, &[1, 2]),
    ];
    for (anomaly, from, offsets) in flaws {
        assert_flaw(&[anomaly], |script, flaw| {
            (0..3).for_each(|_| _ = script.append("s"));
            script.poll(from, if flaw { offsets } else { &[0, 1, 2][from as usize..] });
        });
    }
}

#[test]
fn a_final_read_stops_short_of_its_end() {
    assert_flaw(&[ReaderSkipped], |script, flaw| {
        script.append("s");
        let read = script.read("s", NODES[0], true);
        if let Outcome::Ok(Reply::Read { records, .. }) =
            &mut script.history.operations[read].outcome
        {
            records.truncate(if flaw { 0 } else { 1 });
        }
    });
}

#[test]
fn a_read_misses_a_write_that_was_acknowledged_before_it() {
    let verdict = assert_flaw(&[StaleRead, NotLinearizable], |script, flaw| {
        let write = script.append("s");
        script.end(0);
        if !flaw {
            script.prolong(write);
        }
    });
    let [write, read] = witness(&verdict, StaleRead)[..] else { panic!("{verdict}") };
    assert_eq!(write + 1, read);
}

#[test]
fn a_read_misses_what_an_earlier_read_saw() {
    assert_flaw(&[StaleRead, NotLinearizable], |script, flaw| {
        let write = script.draft(&[("s", 1)]);
        script.write_unanswered(&write);
        script.end(1);
        script.end(if flaw { 0 } else { 1 });
    });
}

#[test]
fn one_node_lacks_what_another_has() {
    assert_flaw(&[ReplicasDiffer], |script, flaw| {
        let write = script.draft(&[("s", 1)]);
        if !flaw {
            script.store(&write);
        }
        script.attempt(&write, in_doubt());
        script.read("s", NODES[0], true);
        if flaw {
            script.store(&write);
        }
    });
}

#[test]
fn one_node_serves_other_bytes() {
    assert_flaw(&[ReplicasDiffer, DamagedPayload], |script, flaw| {
        script.append("s");
        script.read("s", NODES[0], true);
        script.log("s")[0].digest ^= u32::from(flaw);
    });
}

#[test]
fn retention_may_go_on_between_the_final_reads() {
    assert_valid(|script| {
        (0..2).for_each(|_| _ = script.append("s"));
        script.commit(1, 0, 1);
        script.read("s", NODES[0], true);
        script.starts.insert("s", 1);
    });
}

#[test]
fn every_node_serves_damaged_bytes() {
    assert_flaw(&[DamagedPayload], |script, flaw| {
        script.append("s");
        script.log("s")[0].digest ^= u32::from(flaw);
    });
}

#[test]
fn a_record_appears_that_nobody_sent() {
    assert_flaw(&[PayloadNeverSent], |script, flaw| {
        let write = script.draft(&[("s", 1)]);
        script.store(&write);
        if !flaw {
            script.attempt(&write, in_doubt());
        }
    });
}

#[test]
fn a_record_appears_in_another_stream_as_well() {
    assert_flaw(&[PayloadNeverSent], |script, flaw| {
        script.append("s");
        if flaw {
            *script.log("t") = script.log("s").clone();
        }
    });
}
