use forebay_client::Reason;
use forebay_jepsen::check::Anomaly::*;
use forebay_jepsen::history::{Call, Failure, History, Origin, Outcome};

use crate::script::{NODES, Script, assert_anomalies, assert_flaw, refused};

#[test]
fn a_producer_cannot_write_after_the_healing() {
    assert_flaw(&[NoProgress], |script, flaw| {
        script.heal();
        script.commit(1, 0, 0);
        script.open(None);
        if !flaw {
            script.append("s");
        }
    });
}

#[test]
fn a_group_cannot_commit_after_the_healing() {
    assert_flaw(&[NoProgress], |script, flaw| {
        script.heal();
        script.append("s");
        script.acquire(2, 0);
        if !flaw {
            script.commit(2, 0, 1);
        }
    });
}

#[test]
fn one_node_never_serves_its_final_read() {
    assert_flaw(&[NoProgress], |script, flaw| {
        let (stream, node) = ("s".into(), NODES[1].into());
        let call = Call::Read { stream, node, from: Origin::Start, is_final: true };
        script.record(call, refused(Reason::Unavailable));
        if !flaw {
            script.read("s", NODES[1], true);
        }
    });
}

#[test]
fn too_few_writes_come_before_the_healing() {
    let mut history = Script::new().finish();
    history.healed = Some(history.operations[10].completed);
    assert_anomalies(&history, &[TooLittleHappened]);
    assert_anomalies(&History::default(), &[TooLittleHappened]);
}

#[test]
fn nothing_is_left_for_the_final_reads() {
    assert_flaw(&[TooLittleHappened], |script, flaw| {
        script.read("other", NODES[0], false);
        let end = script.log("other").len() as u64;
        script.starts.insert("other", if flaw { end } else { end - 1 });
    });
}

#[test]
fn the_cluster_forgets_a_stream() {
    assert_flaw(&[ImpossibleError], |script, flaw| {
        let reason = if flaw { Reason::StreamNotFound } else { Reason::Unavailable };
        script.record(Call::Poll { stream: "s".into(), from: 0 }, refused(reason));
    });
}

#[test]
fn the_sdk_stops_a_read_that_skips() {
    assert_flaw(&[ImpossibleError], |script, flaw| {
        let message = if flaw { "the server broke the protocol: a read went" } else { "no answer" };
        let failure = Failure { message: message.into(), ..Failure::default() };
        script.record(Call::Poll { stream: "s".into(), from: 0 }, Outcome::Fail(failure));
    });
}

#[test]
fn a_node_reports_data_as_lost_that_another_still_has() {
    assert_flaw(&[ImpossibleError], |script, flaw| {
        let (stream, node) = ("s".into(), NODES[1].into());
        let call = Call::Read { stream, node, from: Origin::Start, is_final: false };
        script.record(call, refused(if flaw { Reason::DataDamaged } else { Reason::Unavailable }));
    });
}
