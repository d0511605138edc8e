//! Each transaction is stored once, whole and in order, beside those of other connectors.

use super::*;

/// Transactions with equal rows, shared positions, gaps, and PostgreSQL's that began long before.
fn history(emitter: &mut Emitter, random: &mut StdRng) -> Vec<Vec<String>> {
    let mut begun = Vec::new();
    let transaction = |_| {
        if random.random_bool(0.6) {
            begun.push((emitter.number, emitter.position));
            emitter.number += 1;
        }
        if emitter.positions != Lsn && random.random_bool(0.1) {
            (emitter.file, emitter.position, emitter.last_commit) = (emitter.file + 1, 4, 4);
        }
        let rows = |random: &mut StdRng| {
            let rows = 0..random.random_range(1..5);
            Vec::from_iter(rows.map(|_| format!(r#"{{"n":{}}}"#, random.random_range(0..2))))
        };
        let statements = Vec::from_iter((0..random.random_range(0..3)).map(|_| rows(random)));
        if emitter.positions != Lsn || begun.is_empty() || random.random_bool(0.7) {
            return emitter.transaction(&statements);
        }
        let next = emitter.number;
        (emitter.number, emitter.position) = begun.remove(random.random_range(0..begun.len()));
        let events = emitter.transaction(&statements);
        emitter.number = next;
        events
    };
    (0..70).map(transaction).collect()
}

/// Posts each connector's events in random cuts, with retries, replays, stale requests and takeovers.
fn post_roughly(model: &mut Model, connectors: &[Vec<String>], random: &mut StdRng) {
    let mut cursors = vec![(0, 0); connectors.len()];
    while cursors.iter().zip(connectors).any(|((next, _), events)| *next < events.len()) {
        let chosen = random.random_range(0..connectors.len());
        let (events, (next, most)) = (&connectors[chosen], &mut cursors[chosen]);
        let end = events.len().min(*next + random.random_range(1..12));
        model.step_bytes = random.random_range(1..8000);
        model.post(&events[*next..end]);
        *most = end.max(*most);
        match random.random_range(0..100) {
            0..10 => {}
            10..20 => *next = end.saturating_sub(random.random_range(0..20)),
            20 if *most == end => *next = random.random_range(0..=end),
            21..25 => model.post(&events[end / 2..end.min(end / 2 + 3)]),
            25..45 => model.reopen(),
            _ => *next = end,
        }
    }
}

#[test]
fn with_metadata_each_transaction_is_stored_once_and_whole() {
    for seed in 0..12 {
        let (mut model, random) = (Model::new(), &mut StdRng::seed_from_u64(seed));
        let histories = ALL.map(|positions| {
            let name = ["wal", "gtid", "file"][positions as usize];
            history(&mut Emitter::new(positions, name), random)
        });
        post_roughly(&mut model, &histories.each_ref().map(|it| it.concat()), random);
        let count: usize = histories.iter().map(Vec::len).sum();
        assert_eq!(model.transactions.len(), count, "seed {seed}");
        for history in histories {
            let own = model.transactions.iter().filter(|stored| history.contains(stored));
            assert!(own.eq(&history), "seed {seed}");
        }
        assert_eq!(model.planner.needed_offset(), None, "seed {seed}");
    }
}

#[test]
fn without_metadata_each_change_is_stored_once() {
    for (seed, positions) in (0..24).zip(ALL.into_iter().cycle()) {
        let (mut model, random) = (Model::new(), &mut StdRng::seed_from_u64(seed));
        let mut emitter = Emitter { has_metadata: false, ..Emitter::new(positions, "a") };
        let events = history(&mut emitter, random).concat();
        post_roughly(&mut model, std::slice::from_ref(&events), random);
        assert!(model.events() == events, "seed {seed}");
    }
}

#[test]
fn a_flattened_row_is_no_marker() {
    let row = |status| format!(r#"{{"id":"order-7","status":"{status}","total":1}}"#);
    let (mut model, rows) = (Model::new(), ["BEGIN", "END", "END", "BEGIN"].map(row));
    model.post(&rows);
    assert_eq!(model.events(), rows);
}

#[test]
fn an_empty_transaction_is_not_taken_for_another_connectors() {
    let (mut ahead, mut behind) = (Emitter::new(Lsn, "a"), Emitter::new(Lsn, "b"));
    behind.number -= 1;
    let mut events = behind.inserts([0]);
    events.extend((0..GENERATION as u64).flat_map(|id| ahead.inserts([id])));
    let empty = behind.inserts([]);
    let mut model = Model::new();
    [&events, &empty, &empty].into_iter().for_each(|events| model.post(events));
    assert!(model.events() == [events, empty].concat());
}

#[test]
fn two_connectors_on_one_database_keep_their_transactions_apart() {
    let [a, b] = [("a", 0..3), ("b", 0..1)].map(|(name, ids)| Emitter::new(Lsn, name).inserts(ids));
    let mut model = Model::new();
    [&a[..1], &b[..1], &a[1..3], &b[1..], &a[3..]].into_iter().for_each(|it| model.post(it));
    assert_eq!(model.transactions, [b, a]);
}

#[test]
fn an_open_transaction_keeps_its_connectors_order_and_holds_up_nobody_else() {
    let mut emitter = Emitter::new(Lsn, "a");
    let (first, second) = (emitter.inserts(0..2), emitter.inserts([2]));
    let (aside, unknown) = ([snapshot_row("incremental")], ["7".to_owned()]);
    let mut model = Model::new();
    [&first[..2], &aside, &unknown, &first[2..3]].into_iter().for_each(|it| model.post(it));
    assert_eq!(model.transactions, std::slice::from_ref(&unknown));

    // Its END never comes.
    model.reopen();
    model.post(&second);
    assert_eq!(model.transactions[1..], [[&first[..2], &aside, &first[2..3]].concat(), second]);

    let (third, last) = (emitter.inserts([3]), [snapshot_row("last")]);
    model.post(&third[..2]);
    model.post(&last);
    assert_eq!(model.transactions[3..], [[&third[..2], &last].concat()]);
}

#[test]
fn rows_whose_markers_are_filtered_out_are_not_held() {
    let (mut model, events) = (Model::new(), Emitter::new(Lsn, "a").inserts(0..2));
    model.post(&events[1..3]);
    assert_eq!(model.events(), events[1..3]);
}
