//! No input makes the state large or the planner panic.

use super::*;

#[test]
fn a_replay_is_known_after_any_number_of_transactions_and_the_state_stays_small() {
    for positions in ALL {
        let (mut model, mut emitter) = (Model::new(), Emitter::new(positions, "a"));
        let mut events = Vec::new();
        for id in 0..3 * GENERATION as u64 {
            events.extend(emitter.inserts([id]));
            emitter.number += 1;
            emitter.file += 2;
        }
        model.post(&events);
        model.post(&events);
        assert!(model.events() == events, "{positions:?}");
        assert!(model.planner.state.encoded_len() < 4096 + 24 * GENERATION, "{positions:?}");
    }
}

#[test]
fn events_that_come_one_at_a_time_carry_little_state() {
    for positions in ALL {
        let mut emitter = Emitter { has_metadata: false, ..Emitter::new(positions, "a") };
        let events = Vec::from_iter((0..GENERATION as u64).flat_map(|id| emitter.inserts([id])));
        let mut model = Model::new();
        for event in events.chunks(1).chain(events.chunks(1)) {
            model.post(event);
            assert!(model.planner.state.encoded_len() < 3072, "{positions:?}");
        }
        assert!(model.events() == events, "{positions:?}");
    }
}

#[test]
fn the_state_is_bounded_whatever_comes() {
    let mut model = Model::new();
    let copy = [Vec::from_iter((0..600).map(|n| format!(r#"{{"n":{n}}}"#)))];
    let events = Emitter::new(Lsn, "NAME").transaction(&copy);
    model.post(&events[..601]);
    // The recent events are not the connector's own.
    let for_one = model.planner.state.encoded_len() - (600 + 256) * size_of::<u64>();
    let padding = "x".repeat(4000);
    for n in 0..200 {
        model.post(&[events[0].clone(), events[1].replace("NAME", &n.to_string())]);
        model.post(&[format!(r#"{{"status":"BEGIN","id":"{n}","data_collections":"{padding}"}}"#)]);
    }
    assert!(model.planner.state.encoded_len() + 64 * for_one < 768 * 1024);
}

#[test]
fn no_number_makes_it_panic() {
    let extremes = ["18446744073709551615", "9223372036854775807", "-1", "0", "1e999", "\"x\""];
    let mut model = Model::new();
    for (positions, extreme) in ALL.into_iter().flat_map(|it| extremes.map(|number| (it, number))) {
        let events = Emitter::new(positions, "a").inserts([1]).join(",");
        let numbers = events.split(|it: char| !it.is_ascii_digit()).filter(|it| !it.is_empty());
        for number in numbers {
            let body = format!("[{}]", events.replace(number, extreme));
            if let Ok(request) = Request::parse(body.as_bytes(), &Labels::default()) {
                model.store(&request, usize::MAX);
                assert_eq!(model.planner.state.receipt(&request).done, 3);
            }
        }
    }
}
