//! A table's copy: a scan in segments, beside the stream.
//!
//! A scan has no place in the stream, so two rules make the two end in the exact table.
//!
//! - An item is left out of a page if a record of it was committed while that page was being read.
//!   The record has the whole item, and all its later ones will follow. Any record that was committed
//!   before the read is no newer than the page.
//! - A record that is committed after the page may be older than it, and sets the item back until the
//!   next. So the copy ends only once the stream is through the time at which the scan did.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::document::Item;

/// A page beside which more items have changed is read again.
const MAX_CHANGED: usize = 100_000;
/// Until the size of the items is known.
const FIRST_PAGE_ITEMS: u64 = 100;

/// This is a stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct Scan {
    pub only_for: Vec<String>,
    segments: Vec<Segment>,
    pub rows: u64,
    bytes: u64,
    /// The whole second after the last page was read.
    pub ended_us: Option<i64>,
    /// The segments that wait for their turn to be read.
    #[serde(skip)]
    waiting: HashSet<usize>,
    /// For each segment that is being read, the hashes of the keys that have changed meanwhile.
    #[serde(skip)]
    changed: HashMap<usize, HashSet<u128>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Segment {
    after: Option<Item>,
    is_done: bool,
}

/// The page to read next of a segment.
pub(super) struct Request {
    /// Its number, and how many there are.
    pub segment: (usize, usize),
    pub after: Option<Item>,
    item_bytes: Option<u64>,
}

/// The items that changed while a page was being read.
pub(super) struct Changed(HashSet<u128>);

impl Scan {
    pub fn new(segments: usize, only_for: Vec<String>) -> Self {
        let segments = vec![Segment::default(); segments];
        let (waiting, changed) = Default::default();
        Self { only_for, segments, rows: 0, bytes: 0, ended_us: None, waiting, changed }
    }

    /// One for each segment that has more, and is neither waiting nor being read.
    pub fn take_requests(&mut self) -> Vec<Request> {
        let mut requests = Vec::new();
        for (at, Segment { after, is_done }) in self.segments.iter().enumerate() {
            if !is_done && !self.changed.contains_key(&at) && self.waiting.insert(at) {
                let (segment, item_bytes) =
                    ((at, self.segments.len()), self.bytes.checked_div(self.rows));
                requests.push(Request { segment, after: after.clone(), item_bytes });
            }
        }
        requests
    }

    /// Call it just before the page is asked for. Under a tight limit a turn may take any time to
    /// come, and if changes counted meanwhile, no page of a busy table could ever be used.
    pub fn begin_read(&mut self, segment: usize) {
        self.waiting.remove(&segment);
        self.changed.insert(segment, HashSet::new());
    }

    pub fn note_change(&mut self, key: &[u8]) {
        for keys in self.changed.values_mut().filter(|keys| keys.len() < MAX_CHANGED) {
            keys.insert(xxh3_128(key));
        }
    }

    /// Ends a segment's read. `None` if its page cannot be used.
    pub fn end_read(&mut self, segment: usize) -> Option<Changed> {
        self.changed.remove(&segment).filter(|keys| keys.len() < MAX_CHANGED).map(Changed)
    }

    /// Moves a segment past a page, and returns whether that was the last of the scan.
    pub fn advance(&mut self, at: usize, after: Option<Item>, (rows, bytes): (u64, u64)) -> bool {
        self.segments[at] = Segment { is_done: after.is_none(), after };
        (self.rows, self.bytes) = (self.rows + rows, self.bytes + bytes);
        self.segments.iter().all(|segment| segment.is_done)
    }
}

impl Request {
    /// How many items to ask for, given how many all segments together and this page may have.
    pub fn limit(&self, max_rows: u64, max_bytes: u64) -> u64 {
        let fitting = self.item_bytes.map_or(FIRST_PAGE_ITEMS, |size| max_bytes / size.max(1));
        fitting.min(max_rows / self.segment.1 as u64).max(1)
    }
}

impl Changed {
    pub fn has(&self, key: &[u8]) -> bool {
        self.0.contains(&xxh3_128(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_read_again_if_too_much_changed_while_it_was_read() {
        let mut scan = Scan::new(1, Vec::new());
        let change_many = |scan: &mut Scan| {
            (0..=MAX_CHANGED).for_each(|key| scan.note_change(&key.to_le_bytes()));
        };
        assert_eq!((scan.take_requests().len(), scan.take_requests().len()), (1, 0));
        scan.note_change(b"before");
        change_many(&mut scan);
        scan.begin_read(0);
        assert_eq!(scan.take_requests().len(), 0);
        scan.note_change(b"during");
        let changed = scan.end_read(0).unwrap();
        assert!(changed.has(b"during") && !changed.has(b"before"));

        scan.take_requests();
        scan.begin_read(0);
        change_many(&mut scan);
        assert!(scan.end_read(0).is_none());
        assert_eq!(scan.take_requests().len(), 1);
    }

    #[test]
    fn what_the_first_release_stored_is_read_whole() {
        crate::frozen::assert_reads_whole::<Scan>(
            r#"{"only_for": ["a"], "rows": 1, "bytes": 2, "ended_us": 3,
            "segments": [{"after": {"id": {"N": "4"}}, "is_done": true}]}"#,
        );
    }
}
