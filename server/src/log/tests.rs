//! The segment store against a list in memory, through restarts, cuts and damage.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;
use tempfile::TempDir;
use tokio::sync::oneshot;

use super::*;
use crate::pb::Part;
use crate::state::tests::seeded;

/// Holds a few of these tests' entries, so that they cross many segments.
const SMALL_SEGMENTS: u64 = 400;
const ONE_SEGMENT: u64 = 1 << 20;

/// On a file system in memory where there is one: these tests sync thousands of times.
fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

fn open(dir: &Path, segment_bytes: u64) -> Log {
    Log::create(dir).unwrap();
    Log::open(dir, segment_bytes, Arc::new(Disk::open(dir, Some(0)).unwrap()), None).unwrap()
}

fn entry(term: u64, index: u64, part_sizes: &[usize]) -> Entry {
    let part =
        |size: &usize| Part::new((0..*size).map(|n| (n as u64 * 7 + index + term) as u8).collect());
    let body = format!("entry {index} of term {term}").into();
    Entry {
        id: LogId { term, index },
        kind: Kind::Command,
        body,
        parts: part_sizes.iter().map(part).collect(),
    }
}

async fn append_durably(log: &Log, entries: &[Entry]) {
    let (sender, durable) = oneshot::channel();
    log.append(entries.to_vec(), Box::new(|outcome| sender.send(outcome).unwrap())).await.unwrap();
    durable.await.unwrap().unwrap();
}

/// Every entry, or `None` for one that is reported as damaged.
async fn contents(log: &Log) -> Vec<Option<Entry>> {
    let mut found = Vec::new();
    for index in log.indexes() {
        found.push(match log.read_one(index, Load::AllParts).await {
            Err(ReadError::Damaged { .. }) => None,
            read => Some(read.unwrap()),
        });
    }
    found
}

fn all_sound(entries: &[Entry]) -> Vec<Option<Entry>> {
    entries.iter().cloned().map(Some).collect()
}

/// A closed log of one segment, which was written in `groups`.
struct Written {
    dir: TempDir,
    entries: Vec<Entry>,
    /// Where each entry's frame ends.
    frame_ends: Vec<usize>,
}

impl Written {
    async fn new(groups: &[Vec<Vec<usize>>]) -> Self {
        let dir = scratch();
        let log = open(dir.path(), ONE_SEGMENT);
        let mut entries = Vec::new();
        for group in groups {
            let start = entries.len();
            entries.extend(
                (start as u64..)
                    .zip(group)
                    .map(|(index, sizes)| entry(1 + index / 3, index, sizes)),
            );
            append_durably(&log, &entries[start..]).await;
        }
        log.close().await;
        let ends = entries.iter().scan(segment::HEADER_BYTES, |end, entry| {
            *end += frame::frame_bytes(entry);
            Some(*end as usize)
        });
        Self { dir, frame_ends: ends.collect(), entries }
    }

    fn segment(dir: &Path) -> PathBuf {
        file::numbered(dir, 0, segment::EXTENSION)
    }

    fn bytes(&self) -> Vec<u8> {
        fs::read(Self::segment(self.dir.path())).unwrap()
    }

    /// A copy whose segment holds `bytes`. Its watermark covers the entries only if they were synced.
    fn copy_with(&self, bytes: &[u8], was_synced: bool) -> TempDir {
        let copy = scratch();
        fs::write(Self::segment(copy.path()), bytes).unwrap();
        Watermark::open(
            copy.path(),
            self.entries.last().map(|entry| entry.id).filter(|_| was_synced),
        )
        .unwrap();
        copy
    }

    fn whole_before(&self, position: usize) -> usize {
        self.frame_ends.partition_point(|end| *end <= position)
    }
}

fn any_groups() -> impl Strategy<Value = Vec<Vec<Vec<usize>>>> {
    vec(vec(vec(0usize..24, 0..3), 1..3), 1..4)
}

fn run(test: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(test);
}

#[derive(Clone, Debug)]
enum Step {
    Append(Vec<Vec<usize>>),
    /// Drop this many from the end.
    Truncate(usize),
    /// Drop this many from the front, which may be more than there are.
    Purge(u64),
    StubFirstSegment,
    Vote(u64),
    Restart,
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => vec(vec(0usize..200, 0..3), 1..4).prop_map(Step::Append),
        2 => (1usize..8).prop_map(Step::Truncate),
        1 => (1u64..8).prop_map(Step::Purge),
        1 => Just(Step::StubFirstSegment),
        1 => (1u64..99).prop_map(Step::Vote),
        2 => Just(Step::Restart),
    ]
}

async fn follows_the_model(steps: Vec<Step>) {
    let dir = scratch();
    let mut log = open(dir.path(), SMALL_SEGMENTS);
    let (mut entries, mut purged, mut vote, mut term) = (Vec::<Entry>::new(), None, None, 1);
    for step in steps.into_iter().chain([Step::Restart]) {
        let start_index = LogId::next_index(purged);
        match step {
            Step::Append(group) => {
                let indexes = start_index + entries.len() as u64..;
                let new: Vec<_> =
                    indexes.zip(group).map(|(index, sizes)| entry(term, index, &sizes)).collect();
                // Not awaited, so that later steps queue up behind it.
                log.append(new.clone(), Box::new(Result::unwrap)).await.unwrap();
                entries.extend(new);
            }
            Step::Truncate(count) => {
                entries.truncate(entries.len().saturating_sub(count));
                log.truncate_after(entries.last().map(|entry| entry.id).or(purged)).await.unwrap();
                term += 1;
            }
            Step::Purge(count) => {
                let last = entries.get(count as usize - 1).map(|entry| entry.id);
                purged = last.or(Some(LogId { term, index: start_index + count - 1 }));
                entries.drain(..entries.len().min(count as usize));
                log.purge(purged.unwrap()).await.unwrap();
            }
            Step::StubFirstSegment => {
                let Some(SegmentInfo { indexes, .. }) = log.sealed_segments().into_iter().next()
                else {
                    continue;
                };
                let stub = |entry: &mut Entry| entry.parts.fill(Part::stub());
                entries.iter_mut().filter(|entry| indexes.contains(&entry.id.index)).for_each(stub);
                let revise = move |_, mut entry: Option<Entry>| {
                    entry.iter_mut().for_each(stub);
                    entry
                };
                log.rewrite(indexes, revise).await.unwrap();
                // The tail in memory still has the parts.
                log.close().await;
                log = open(dir.path(), SMALL_SEGMENTS);
            }
            Step::Vote(term) => {
                vote = Some(Vote { term, node_id: 5, committed: true });
                log.save_vote(vote.unwrap()).await.unwrap();
            }
            Step::Restart => {
                log.close().await;
                log = open(dir.path(), SMALL_SEGMENTS);
            }
        }
        assert_eq!((log.vote(), log.purged()), (vote, purged));
        assert_eq!(log.last(), entries.last().map(|entry| entry.id).or(purged));
        assert_eq!(contents(&log).await, all_sound(&entries));
        assert_eq!(log.take_damaged(), Vec::<u64>::new());
    }
    log.close().await;
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_log_behaves_like_a_list(steps in vec(any_step(), 1..30)) {
        run(follows_the_model(steps));
    }
}

proptest! {
    #![proptest_config(seeded(6))]

    #[test]
    fn a_crash_at_any_byte_leaves_the_whole_entries_before_it(groups in any_groups()) {
        run(async {
            let written = Written::new(&groups).await;
            let bytes = written.bytes();
            for cut in segment::HEADER_BYTES as usize..=bytes.len() {
                let mut expected = written.entries[..written.whole_before(cut)].to_vec();
                let copy = written.copy_with(&bytes[..cut], false);
                let log = open(copy.path(), ONE_SEGMENT);
                assert_eq!(contents(&log).await, all_sound(&expected), "cut at {cut}");

                expected.push(entry(9, expected.len() as u64, &[5]));
                append_durably(&log, &expected[expected.len() - 1..]).await;
                log.close().await;
                let log = open(copy.path(), ONE_SEGMENT);
                assert_eq!(contents(&log).await, all_sound(&expected), "cut at {cut}, continued");
                log.close().await;
            }
        });
    }

    #[test]
    fn a_cut_into_what_was_synced_is_damage_and_the_log_keeps_its_end(groups in any_groups()) {
        run(async {
            let written = Written::new(&groups).await;
            let bytes = written.bytes();
            for cut in 0..bytes.len() {
                let mut expected = all_sound(&written.entries);
                expected[written.whole_before(cut)..].fill(None);
                let copy = written.copy_with(&bytes[..cut], true);
                for _restart in 0..2 {
                    let log = open(copy.path(), ONE_SEGMENT);
                    assert_eq!(log.last(), written.entries.last().map(|entry| entry.id), "cut at {cut}");
                    assert_eq!(contents(&log).await, expected, "cut at {cut}");
                    log.close().await;
                }
            }
        });
    }

    #[test]
    fn a_changed_byte_costs_one_entry_and_a_rewrite_mends_it(groups in any_groups()) {
        run(async {
            let written = Written::new(&groups).await;
            for at in 0..written.bytes().len() {
                let mut bytes = written.bytes();
                bytes[at] ^= 0x10;
                let copy = written.copy_with(&bytes, true);
                let log = open(copy.path(), ONE_SEGMENT);
                let mut expected = all_sound(&written.entries);
                if at >= segment::HEADER_BYTES as usize {
                    expected[written.whole_before(at)] = None;
                }
                assert_eq!(contents(&log).await, expected, "byte {at}");
                assert!(log.find_damage(log.indexes(), |_, _, part| part.is_intact()).await.unwrap(), "byte {at}");

                // With nothing to mend it from, a rewrite loses none of what is left.
                match log.rewrite(log.indexes(), |_, found| found).await {
                    Ok(size) => assert_eq!(size, bytes.len() as u64, "byte {at}"),
                    Err(_) => assert_eq!(fs::read(Written::segment(copy.path())).unwrap(), bytes),
                }
                assert_eq!(contents(&log).await, expected, "byte {at}, rewritten");

                let good = written.entries.clone();
                let mend = move |index, found: Option<Entry>| found.filter(Entry::is_intact).or(Some(good[index as usize].clone()));
                log.rewrite(log.indexes(), mend).await.unwrap();
                assert_eq!(contents(&log).await, all_sound(&written.entries), "byte {at}, mended");
                assert!(!log.find_damage(log.indexes(), |_, _, part| part.is_intact()).await.unwrap());
                log.close().await;
            }
        });
    }
}

#[tokio::test]
async fn beyond_the_watermark_a_later_group_tells_damage_from_a_torn_write() {
    let written = Written::new(&[vec![vec![9]], vec![vec![9], vec![9]]]).await;
    let entries = &written.entries;
    // The last group may have reached the disk in any order, and was never acknowledged.
    let torn = all_sound(&entries[..1]);
    let damaged = vec![None, Some(entries[1].clone()), Some(entries[2].clone())];
    for (bad_entry, expected) in [(1, torn), (0, damaged)] {
        let mut bytes = written.bytes();
        bytes[written.frame_ends[bad_entry] - 1] ^= 1;
        let copy = written.copy_with(&bytes, false);
        assert_eq!(contents(&open(copy.path(), ONE_SEGMENT)).await, expected);
    }
}

#[tokio::test]
async fn a_bad_end_is_not_cut_on_a_guess_when_the_watermark_is_damaged_too() {
    let written = Written::new(&[vec![vec![9]], vec![vec![9]]]).await;
    let bytes = written.bytes();
    for cut in written.frame_ends[0] + 1..=bytes.len() {
        let copy = written.copy_with(&bytes[..cut], true);
        let dir = copy.path();
        fs::write(Watermark::path(dir), b"").unwrap();
        Log::create(dir).unwrap();
        match Log::open(dir, ONE_SEGMENT, Arc::new(Disk::open(dir, Some(0)).unwrap()), None) {
            Ok(log) => {
                assert_eq!(contents(&log).await, all_sound(&written.entries), "cut at {cut}")
            }
            Err(error) => {
                assert!(cut < bytes.len() && matches!(error, Error::Damaged { .. }), "{error}")
            }
        }
    }
}

#[tokio::test]
async fn a_lost_segment_file_is_damage_wherever_it_was() {
    let entries: Vec<_> = (0..3).map(|index| entry(1, index, &[SMALL_SEGMENTS as usize])).collect();
    for lost in 0..3 {
        let dir = scratch();
        let log = open(dir.path(), SMALL_SEGMENTS);
        for entry in entries.chunks(1) {
            append_durably(&log, entry).await;
        }
        log.close().await;
        for first_index in [lost, 3] {
            segment::Segment::remove(dir.path(), first_index).unwrap();
        }
        let mut expected = all_sound(&entries);
        expected[lost as usize] = None;
        assert_eq!(contents(&open(dir.path(), SMALL_SEGMENTS)).await, expected);
    }
}

#[test]
fn a_crash_in_the_cut_of_a_damaged_log_leaves_one_that_opens() {
    run(async {
        let dir = scratch();
        let log = open(dir.path(), SMALL_SEGMENTS);
        let entries: Vec<_> = (0..12).map(|index| entry(1, index, &[150])).collect();
        for entry in entries.chunks(1) {
            append_durably(&log, entry).await;
        }
        log.close().await;
        // The cut has removed the later files, and has yet to reach one that was zeroed.
        let (kept, firsts) =
            (&entries[..1], file::list_numbered(dir.path(), segment::EXTENSION).unwrap());
        let meta = LogMeta { cutting_after: Some(kept[0].id), ..LogMeta::default() };
        meta::write(dir.path(), &meta).unwrap();
        Watermark::open(dir.path(), meta.cutting_after).unwrap();
        firsts[3..].iter().for_each(|first| Segment::remove(dir.path(), *first).unwrap());
        fs::write(file::numbered(dir.path(), firsts[2], segment::EXTENSION), [0; 300]).unwrap();

        assert_eq!(inspect(dir.path(), None, |_, _, _| ()).unwrap().indexes, 0..1);
        let log = open(dir.path(), SMALL_SEGMENTS);
        assert_eq!(contents(&log).await, all_sound(kept));
        append_durably(&log, &entries[1..]).await;
        log.close().await;
        assert_eq!(contents(&open(dir.path(), SMALL_SEGMENTS)).await, all_sound(&entries));
    });
}
