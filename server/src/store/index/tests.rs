use super::*;
use crate::pb::{State, Stream};

#[test]
fn forgetting_drops_the_rows_of_later_entries_and_no_others() {
    let dir = tempfile::tempdir().unwrap();
    let index = Index::open(dir.path(), 0);
    for (stream_number, at) in [(1, 0), (1, 1), (2, 0)] {
        let row = Row { start_offset: at, end_offset: at + 1, ..Row::default() };
        index.record(Effect::Row { stream_number, row });
        let (log_index, records_before) = (8 + stream_number + at, at);
        let chunk = Chunk { log_index, records_before, record_count: 1, ..Chunk::default() };
        index.record(Effect::Chunk { stream_number, begin_index: 5, chunk });
    }
    index.spill();
    let stream = Stream { number: 1, end_offset: 1, ..Stream::default() };
    let streams = [("s".to_owned(), stream)].into();
    let state = State { streams, last_stream_number: 1, ..State::default() };
    index.forget_after(&state, 10).unwrap();

    for (stream_number, left) in [(1, 1), (2, 0)] {
        assert_eq!(index.rows(stream_number, 0, 9, Reach::Disk).unwrap().len(), left);
        assert_eq!(index.chunks(stream_number, 5, 0, 9, Reach::Disk).unwrap().len(), left);
    }
}

#[test]
fn rows_that_come_during_a_spill_are_kept() {
    const ROWS: u64 = 20_000;
    let dir = tempfile::tempdir().unwrap();
    let index = Index::open(dir.path(), 0);
    std::thread::scope(|scope| {
        let applying = scope.spawn(|| {
            for offset in 0..ROWS {
                let row = Row { start_offset: offset, end_offset: offset + 1, ..Row::default() };
                index.record(Effect::Row { stream_number: 1, row });
            }
        });
        while !applying.is_finished() {
            index.spill();
        }
    });
    index.spill();
    assert!(index.rows(1, 0, 1, Reach::Memory).unwrap().is_empty());
    assert_eq!(index.rows(1, 0, usize::MAX, Reach::Disk).unwrap().len() as u64, ROWS);
}
