//! Replays are told from new events, whatever becomes of a source's positions and clock.

use super::*;

#[test]
fn a_source_that_counts_anew_loses_nothing() {
    for positions in ALL {
        let (mut model, mut old) = (Model::new(), Emitter::new(positions, "a"));
        let mut new = Emitter { time_us: old.time_us + 1_000_000, ..old.clone() };
        let mut events = Vec::from_iter((0..50).flat_map(|id| old.inserts([id])));
        let later = Vec::from_iter((0..60).flat_map(|id| new.inserts([id])));
        [&events, &later, &later].into_iter().for_each(|events| model.post(events));
        events.extend(later);
        assert_eq!(model.events(), events, "{positions:?}");
    }
}

#[test]
fn a_restored_source_whose_clock_is_behind_loses_nothing() {
    for positions in ALL {
        let (mut model, mut old) = (Model::new(), Emitter::new(positions, "a"));
        let mut new = Emitter { time_us: old.time_us - 1000, ..old.clone() };
        let mut events = Vec::from_iter((0..50).flat_map(|id| old.inserts([id])));
        events.extend((0..60).flat_map(|id| new.inserts([id])));
        model.post(&events);
        model.post(&events);
        assert!(model.events() == events, "{positions:?}");
    }
}

#[test]
fn offsets_can_be_wound_back_for_a_new_table() {
    for positions in ALL {
        let mut emitter = Emitter { has_metadata: false, ..Emitter::new(positions, "a") };
        let old = Vec::from_iter((0..3 * GENERATION as u64).flat_map(|id| emitter.inserts([id])));
        let added = |event: &String| event.replace("orders", "added");
        let live = [added(&emitter.inserts([0])[0])];
        let both = Vec::from_iter(old.iter().flat_map(|event| [event.clone(), added(event)]));
        let mut model = Model::new();
        [&old[..], &live, &both].into_iter().for_each(|events| model.post(events));
        let expected = [&old[..], &live, &Vec::from_iter(old.iter().map(added))].concat();
        assert!(model.events() == expected, "{positions:?}");
    }
}

#[test]
fn a_new_table_may_have_had_transactions_to_itself() {
    for positions in ALL {
        let mut emitter = Emitter { has_metadata: false, ..Emitter::new(positions, "a") };
        let added = |event: &String| event.replace("orders", "added");
        let (mut old, mut new, mut both) = (Vec::new(), Vec::new(), Vec::new());
        for id in 0..3 * GENERATION as u64 {
            emitter.file += u32::from(matches!(id, 10 | 11));
            let event = emitter.inserts([id]).remove(0);
            if id != 10 {
                old.push(event.clone());
                both.push(event.clone());
            }
            new.push(added(&event));
            both.push(added(&event));
        }
        let mut model = Model::new();
        [&old, &both].into_iter().for_each(|events| model.post(events));
        assert!(model.events() == [old, new].concat(), "{positions:?}");
    }
}

#[test]
fn winding_back_loses_nothing_of_a_transaction_that_was_cut_short() {
    for positions in ALL {
        let mut emitter = Emitter { has_metadata: false, ..Emitter::new(positions, "a") };
        let first = emitter.inserts([0]);
        emitter.file += 1;
        let added = [emitter.inserts([1])[0].replace("orders", "added")];
        emitter.file += 1;
        let large = emitter.inserts(0..3 * GENERATION as u64);
        let (sent, rest) = large.split_at(large.len() - 2);
        let mut model = Model::new();
        [&first[..], sent, &first, &added, &large].into_iter().for_each(|it| model.post(it));
        assert!(model.events() == [&first[..], sent, &added, rest].concat(), "{positions:?}");
    }
}

#[test]
fn a_binlog_position_that_wraps_loses_nothing() {
    for (positions, has_metadata) in [(Gtid, false), (BinlogFile, false), (BinlogFile, true)] {
        let mut emitter = Emitter { has_metadata, position: 4, ..Emitter::new(positions, "a") };
        let mut events = emitter.inserts(0..3 * GENERATION as u64);
        // Each statement takes 3 MB.
        for event in &mut events {
            if let Some(at) =
                serde_json::from_str::<Value>(event).unwrap()["source"]["pos"].as_u64()
            {
                let wrapped = (at * 30_000) as u32;
                *event = event.replace(&format!(r#""pos":{at},"#), &format!(r#""pos":{wrapped},"#));
            }
        }
        let mut model = Model::new();
        model.post(&events);
        assert!(model.events() == events, "{positions:?}, {has_metadata}");
    }
}

#[test]
fn events_made_by_hand_are_stored_once_whatever_their_positions() {
    let sources: [fn(u64, u64) -> Value; 7] = [
        |a, b| json!({"connector": "postgresql", "txId": a, "lsn": b}),
        |a, b| json!({"connector": "postgresql", "txId": a, "lsn": b, "ts_ms": a + b}),
        |a, b| json!({"connector": "postgresql", "table": a.to_string(), "lsn": b}),
        |a, b| json!({"name": a.to_string(), "lsn": b}),
        |a, b| json!({"connector": "mysql", "file": "binlog.000001", "pos": a, "row": b}),
        |a, b| json!({"file": format!("binlog.{a}"), "pos": b, "ts_ms": 5}),
        |a, b| json!({"connector": "mysql", "gtid": format!("a-b:{a}"), "row": b}),
    ];
    for (seed, source) in (0..28).zip(sources.into_iter().cycle()) {
        let (mut model, random) = (Model::new(), &mut StdRng::seed_from_u64(seed));
        let mut events = Vec::new();
        for id in 0..60 {
            let source = source(random.random_range(0..4), random.random_range(0..4));
            let op = ["c", "u", "d"][random.random_range(0..3)];
            events.push(json!({"op": op, "after": {"id": id}, "source": source}).to_string());
            model.post(&events[id..]);
            model.post(&events[random.random_range(0..=id)..]);
        }
        assert_eq!(model.events(), events, "seed {seed}");
    }
}

#[test]
fn a_clock_that_goes_back_loses_nothing() {
    for positions in ALL {
        let (mut model, mut emitter) = (Model::new(), Emitter::new(positions, "a"));
        let mut events = Vec::new();
        for id in 0..100 {
            emitter.time_us -= 1_000_000;
            emitter.number += 1;
            events.extend(emitter.inserts([id]));
        }
        model.post(&events);
        assert_eq!(model.events(), events, "{positions:?}");
    }
}

#[test]
fn a_gtid_is_known_in_another_servers_binlog() {
    let (mut model, mut primary) = (Model::new(), Emitter::new(Gtid, "a"));
    let mut replica = Emitter { file: 2, position: 4, last_commit: 4, ..primary.clone() };
    let [old, new] =
        [&mut primary, &mut replica].map(|it| [it.inserts(0..3), it.inserts(3..6)].concat());
    model.post(&old[..8]);
    model.post(&new);
    assert_eq!(model.transactions, [old[..5].to_vec(), [&old[5..8], &new[8..]].concat()]);
}
