//! Events that look alike, and may or may not be repeats.

use super::*;

#[test]
fn equal_inserts_are_kept_if_they_may_be_rows_of_one_copy() {
    for (version, together, count) in [("3.0.0", 1, 1), ("3.0.0", 2, 2), ("2.5.4", 1, 2)] {
        let source = json!({"version": version, "connector": "postgresql", "txId": 1, "lsn": 1});
        let event = json!({"op": "c", "after": {}, "source": source, "ts_ms": 1}).to_string();
        let (mut model, events) = (Model::new(), vec![event; together]);
        model.post(&events);
        model.post(&events);
        assert_eq!(model.events().len(), count, "{version}");
    }
}

#[test]
fn lowered_orders_lose_none_of_the_equal_rows_of_a_copy() {
    let copy = vec!["{}".to_owned(); 6];
    let mut emitter = Emitter::new(Lsn, "a");
    let mut restarted = Emitter { position: emitter.position + 100, ..emitter.clone() };
    let first = emitter.transaction(&[copy.clone(), copy.clone()]);
    let second = restarted.transaction(&[copy]);
    let mut model = Model::new();
    model.post(&first[..9]);
    model.post(&second[1..]);
    assert_eq!(model.transactions, [[&first[..9], &second[3..]].concat()]);
}

#[test]
fn a_snapshot_is_repeated_unless_the_request_is_known_to_be_a_retry() {
    let rows = vec![snapshot_row("true"); 3];
    let mut model = Model { step_bytes: 1, ..Model::new() };
    model.store(&request(&rows, &Labels::default()), 1);
    model.post(&rows);
    assert_eq!(model.events().len(), 3);
    model.post(&rows);
    assert_eq!(model.events().len(), 6);
    for id in [b"a", b"a", b"b"] {
        model.store(&request(&rows, &Labels { id: Some(id), launch: None }), usize::MAX);
    }
    assert_eq!(model.events().len(), 12);
}

#[test]
fn equal_statements_of_a_compressed_transaction_are_told_by_their_launch() {
    let mut emitter = Emitter { has_metadata: false, ..Emitter::new(Gtid, "a") };
    let events = emitter.transaction(&[vec!["{}".to_owned(); 2]]);
    let (first, next) = (events[0].clone(), events[1].replace(r#""row":1"#, r#""row":0"#));
    for (second, launch, count) in [(&first, b"a", 1), (&next, b"b", 1), (&next, b"a", 2)] {
        let mut model = Model::new();
        for (event, launch) in [(&first, b"a"), (second, launch)] {
            let labels = Labels { id: None, launch: Some(launch) };
            model.store(&request(std::slice::from_ref(event), &labels), usize::MAX);
        }
        assert_eq!(model.events().len(), count);
    }

    // Once the source is known to compress, what a new launch begins with is in doubt.
    let later = emitter.transaction(&[vec!["{}".to_owned(); 2]]);
    let resumed = later[1].replace(r#""row":1"#, r#""row":0"#);
    let mut model = Model::new();
    for (events, launch) in [(&[first, next, later[0].clone()][..], b"a"), (&[resumed], b"b")] {
        model.store(&request(events, &Labels { id: None, launch: Some(launch) }), usize::MAX);
    }
    assert_eq!(model.events().len(), 4);
}

#[test]
fn equal_statements_from_an_unnamed_launch_are_told_by_their_time() {
    let mut emitter = Emitter { has_metadata: false, ..Emitter::new(Gtid, "a") };
    let sent = [emitter.inserts([1]), emitter.inserts([2])].concat();
    let later = |event: &String, milliseconds: i64| {
        let mut event: Value = serde_json::from_str(event).unwrap();
        event["ts_ns"] = json!(event["ts_ns"].as_i64().unwrap() + milliseconds * 1_000_000);
        event.to_string()
    };
    // The next statement, a restart at the last event, and one before it.
    for (from, milliseconds, count) in [(1, 5, 3), (1, 5000, 2), (0, 5, 2)] {
        let mut model = Model::new();
        model.post(&sent);
        model.post(&Vec::from_iter(sent[from..].iter().map(|it| later(it, milliseconds))));
        assert_eq!(model.events().len(), count, "{from}, {milliseconds}");
    }

    // Once the source is known to compress, only a replay from before the last event is certain.
    let statements = emitter.transaction(&[vec!["{}".to_owned(), r#"{"n":1}"#.to_owned()]]);
    let mut sent = Vec::from_iter(statements.iter().map(|it| it.replace(r#"w":1"#, r#"w":0"#)));
    sent.extend([emitter.inserts([3]), emitter.inserts([4])].concat());
    for (from, count) in [(3, 5), (2, 4)] {
        let mut model = Model::new();
        model.post(&sent);
        model.post(&Vec::from_iter(sent[from..].iter().map(|it| later(it, 5000))));
        assert_eq!(model.events().len(), count, "{from}");
    }
}
