//! A stream's shards: which may be read, how far each has been, and which can be forgotten.
//!
//! Lists of shards are only eventually consistent. One may lack any shard, or show a parent as open
//! beside its child, so nothing is concluded from an absence until a day has passed.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::api::{Listed, Listing};
use super::clock::SECOND_US;

/// DynamoDB keeps records for 24 hours. The rest allows for clocks, and for the time that calls take.
const KEPT_US: i64 = (24 * 60 - 10) * 60 * SECOND_US;
/// How much of its progress a shard with no records may lose in a restart.
const SAVE_INTERVAL_US: i64 = 300 * SECOND_US;

pub(super) fn may_be_trimmed(time_us: i64, now_us: i64) -> bool {
    now_us - time_us >= KEPT_US
}

pub(super) fn is_worth_saving(time_us: i64, saved_us: i64) -> bool {
    time_us - saved_us >= SAVE_INTERVAL_US
}

/// This is a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Shard {
    parent: Option<String>,
    /// The sequence number with which it starts.
    pub first: Option<String>,
    /// The sequence number of the last record that was taken.
    pub after: Option<String>,
    /// The record at `after`, or else at `first`, is no older than this.
    pub place_us: i64,
    /// No record that is still to be taken, from it or from its descendants, is older than this.
    pub through_us: i64,
    /// It has given no record from after capture began. One that is listed late may be that old.
    pub is_skipping: bool,
    pub is_done: bool,
    #[serde(skip)]
    pub seen: Seen,
}

/// What this run has seen of a shard.
#[derive(Clone, Default)]
pub(super) struct Seen {
    pub is_listed: bool,
    pub is_closed: bool,
    pub is_being_read: bool,
    /// When a list last showed it as open.
    open_us: i64,
    /// When the latest run of empty pages began that was long enough to stand for its tip.
    pub quiet_us: i64,
    /// The age of its last record, unless an empty page has followed.
    pub lag_us: i64,
    saved_us: i64,
}

#[derive(Default)]
pub(super) struct Shards {
    all: BTreeMap<String, Shard>,
    /// Those to be saved or removed by the next commit.
    edited: BTreeSet<String>,
    /// One that was listed with a parent that is not known.
    orphan: Option<String>,
}

impl Shards {
    pub fn load(mut all: BTreeMap<String, Shard>) -> Self {
        all.values_mut().for_each(|shard| shard.seen.saved_us = shard.through_us);
        Self { all, ..Self::default() }
    }

    /// Captures from `since_us`, which is before the listing. A shard that has ended is not read.
    pub fn start(listing: &Listing, since_us: i64) -> Self {
        let (mut shards, parents) = (Self::default(), listed_parents(listing));
        for listed in &listing.shards {
            let is_done = listed.is_closed || parents.contains(&*listed.id);
            let shard = Shard { is_done, ..new(listed, since_us) };
            shards.insert(listed, Shard { place_us: listing.stream_created_us, ..shard });
        }
        shards
    }

    /// Takes in a listing. `listed_us` is the time of the last one in which all had their parents.
    pub fn update(&mut self, listing: &Listing, listed_us: i64, delay_us: i64) {
        let mut unknown = Vec::from_iter(&listing.shards);
        loop {
            unknown.retain(|listed| !self.all.contains_key(&listed.id));
            let count = self.all.len();
            let known_parents: HashSet<_> = self.parents().into_iter().map(str::to_owned).collect();
            for listed in &unknown {
                let shard = match listed.parent.as_ref().map(|id| self.all.get(id)) {
                    // It is older than capture, or was forgotten.
                    _ if known_parents.contains(&listed.id) => {
                        Shard { is_done: true, ..new(listed, listed_us) }
                    }
                    Some(Some(parent)) => new(listed, parent.through_us),
                    Some(None) => continue,
                    None => new(listed, listed_us),
                };
                self.insert(listed, shard);
            }
            if self.all.len() == count {
                break;
            }
        }
        self.orphan = unknown.first().map(|listed| listed.id.clone());

        self.all.values_mut().for_each(|shard| shard.seen.is_listed = false);
        let parents = listed_parents(listing);
        for listed in &listing.shards {
            let Some(Shard { seen, .. }) = self.all.get_mut(&listed.id) else { continue };
            seen.is_listed = true;
            seen.is_closed |= listed.is_closed || parents.contains(&*listed.id);
            if !seen.is_closed {
                seen.open_us = listing.asked_us;
            }
            self.advance(&listed.id, delay_us);
        }
        self.forget(listing.asked_us);
    }

    fn insert(&mut self, listed: &Listed, shard: Shard) {
        self.edited.insert(listed.id.clone());
        self.all.entry(listed.id.clone()).or_insert(shard);
    }

    /// A shard stays for as long as it or a further child of it may be listed. It goes after its
    /// parent, which would otherwise seem to have ended with no child.
    fn forget(&mut self, now_us: i64) {
        let parents = self.parents();
        let is_spent = |(id, shard): &(&String, &Shard)| {
            shard.is_done
                && !shard.seen.is_listed
                && parents.contains(id.as_str())
                && may_be_trimmed(shard.through_us, now_us)
                && shard.parent.as_ref().is_none_or(|id| !self.all.contains_key(id))
        };
        let spent = Vec::from_iter(self.all.iter().filter(is_spent).map(|(id, _)| id.clone()));
        for id in spent {
            self.all.remove(&id);
            self.edited.insert(id);
        }
    }

    /// Empty pages prove nothing of a shard that has closed, so they count only up to a time at which
    /// it was open.
    pub fn advance(&mut self, id: &str, delay_us: i64) {
        let Some(shard) = self.all.get_mut(id).filter(|it| !it.is_done && !it.seen.is_closed)
        else {
            return;
        };
        let quiet_us = shard.seen.quiet_us.min(shard.seen.open_us);
        shard.through_us = shard.through_us.max(quiet_us - delay_us);
        if is_worth_saving(shard.through_us, shard.seen.saved_us) {
            self.edited.insert(id.to_owned());
        }
    }

    /// Those whose parents have been read to their ends, and that nobody reads yet.
    pub fn take_ready(&mut self) -> Vec<String> {
        let is_ready = |(id, shard): (&String, &Shard)| {
            let parent = shard.parent.as_ref().and_then(|id| self.all.get(id));
            (!shard.is_done && !shard.seen.is_being_read && parent.is_none_or(|it| it.is_done))
                .then(|| (id.clone(), parent.map_or(0, |it| it.through_us)))
        };
        let ready = Vec::from_iter(self.all.iter().filter_map(is_ready));
        for (id, parent_us) in &ready {
            if let Some(shard) = self.all.get_mut(id) {
                shard.seen.is_being_read = true;
                shard.through_us = shard.through_us.max(*parent_us);
            }
        }
        ready.into_iter().map(|(id, _)| id).collect()
    }

    /// All records from before this time are taken, in every shard that is known.
    pub fn through_us(&self) -> i64 {
        let ends = self.dead_ends().map(|(_, shard)| shard);
        ends.chain(self.unfinished()).map(|shard| shard.through_us).min().unwrap_or(i64::MIN)
    }

    /// A shard next to which the lists have a hole, and the time from which records may be in that.
    pub fn hole(&self, listed_us: i64) -> Option<(&str, i64)> {
        let ends = self.dead_ends().map(|(id, shard)| (id.as_str(), shard.through_us));
        ends.chain(self.orphan.as_deref().map(|id| (id, listed_us))).min_by_key(|hole| hole.1)
    }

    pub fn has_orphan(&self) -> bool {
        self.orphan.is_some()
    }

    pub fn unfinished(&self) -> impl Iterator<Item = &Shard> {
        self.all.values().filter(|shard| !shard.is_done)
    }

    /// Those that have ended, and whose children have not been listed.
    fn dead_ends(&self) -> impl Iterator<Item = (&String, &Shard)> {
        let parents = self.parents();
        self.all.iter().filter(move |(id, shard)| shard.is_done && !parents.contains(id.as_str()))
    }

    fn parents(&self) -> HashSet<&str> {
        self.all.values().filter_map(|shard| shard.parent.as_deref()).collect()
    }

    pub fn get(&self, id: &str) -> Option<&Shard> {
        self.all.get(id)
    }

    pub fn seen(&mut self, id: &str) -> Option<&mut Seen> {
        self.all.get_mut(id).map(|shard| &mut shard.seen)
    }

    /// The next commit saves it.
    pub fn edit(&mut self, id: &str) -> Option<&mut Shard> {
        self.edited.insert(id.to_owned());
        self.all.get_mut(id)
    }

    /// Each that was edited, with `None` if it is forgotten.
    pub fn take_edits(&mut self) -> Vec<(String, Option<Shard>)> {
        let edit = |id: String| {
            let shard = self.all.get_mut(&id).map(|shard| {
                shard.seen.saved_us = shard.through_us;
                shard.clone()
            });
            (id, shard)
        };
        std::mem::take(&mut self.edited).into_iter().map(edit).collect()
    }
}

fn new(listed: &Listed, through_us: i64) -> Shard {
    let (parent, first) = (listed.parent.clone(), listed.first.clone());
    Shard { parent, first, place_us: through_us, through_us, is_skipping: true, ..Shard::default() }
}

fn listed_parents(listing: &Listing) -> HashSet<&str> {
    listing.shards.iter().filter_map(|listed| listed.parent.as_deref()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR_US: i64 = 3600 * SECOND_US;

    /// Each shard is `id`, `id<parent`, or either with a `.` at its end if it is closed.
    fn listing(hour: i64, shards: &str) -> Listing {
        let listed = |text: &str| {
            let name = text.trim_end_matches('.');
            let (id, parent) = name.split_once('<').map_or((name, None), |it| (it.0, Some(it.1)));
            let (id, parent) = (id.to_owned(), parent.map(str::to_owned));
            Listed { id, parent, first: None, is_closed: text.ends_with('.') }
        };
        let shards = shards.split(' ').map(listed).collect();
        Listing { asked_us: hour * HOUR_US, stream_created_us: 0, shards }
    }

    fn quiet(shards: &mut Shards, id: &str, hour: i64) {
        shards.seen(id).unwrap().quiet_us = hour * HOUR_US;
        shards.advance(id, 0);
    }

    #[test]
    fn a_child_waits_for_its_parent_whatever_a_list_leaves_out() {
        let mut shards = Shards::start(&listing(0, "b<a c<b"), 0);
        assert_eq!(shards.take_ready(), ["c"]);
        shards.update(&listing(1, "a. e<d c<b"), 0, 0);
        assert_eq!((shards.take_ready().len(), shards.hole(7)), (0, Some(("e", 7))));
        shards.update(&listing(1, "e<d d<c. c<b."), 0, 0);
        assert_eq!((shards.take_ready().len(), shards.hole(7)), (0, None));
        for (ended, next) in [("c", "d"), ("d", "e")] {
            shards.edit(ended).unwrap().is_done = true;
            assert_eq!(shards.take_ready(), [next]);
        }
        shards.update(&listing(1, "f<c"), 0, 0);
        assert_eq!(shards.take_ready(), ["f"]);
    }

    #[test]
    fn empty_pages_count_only_while_a_shard_is_known_to_be_open() {
        let mut shards = Shards::start(&listing(0, "a"), 0);
        shards.update(&listing(1, "a"), 0, 0);
        quiet(&mut shards, "a", 2);
        assert_eq!(shards.through_us(), HOUR_US);
        shards.update(&listing(3, "a."), 0, 0);
        quiet(&mut shards, "a", 4);
        shards.edit("a").unwrap().is_done = true;
        assert_eq!((shards.through_us(), shards.hole(0)), (HOUR_US, Some(("a", HOUR_US))));
    }

    #[test]
    fn an_old_shard_that_a_list_leaves_out_makes_no_hole() {
        let mut shards = Shards::start(&listing(0, "a. b<a. c<b"), 0);
        shards.update(&listing(24, "a. c<b"), 0, 0);
        assert_eq!(shards.hole(0), None);
    }

    #[test]
    fn a_month_of_shards_leaves_those_of_a_day() {
        let (mut shards, mut saved) = (Shards::start(&listing(0, "0"), 0), BTreeSet::new());
        for n in 1..180 {
            let closed = (n - 6).max(1)..n;
            let closed = String::from_iter(closed.map(|n| format!("{n}<{}. ", n - 1)));
            shards.update(&listing(4 * n, &format!("{closed}{n}<{}", n - 1)), 0, 0);
            shards.edit(&(n - 1).to_string()).unwrap().is_done = true;
            assert_eq!(shards.take_ready(), [n.to_string()]);
            quiet(&mut shards, &n.to_string(), 4 * n);
            assert_eq!(shards.through_us(), 4 * n * HOUR_US);
            for (id, shard) in shards.take_edits() {
                _ = if shard.is_some() { saved.insert(id) } else { saved.remove(&id) };
            }
        }
        assert_eq!(Vec::from_iter(saved), Vec::from_iter((173..180).map(|n| n.to_string())));
    }

    #[test]
    fn what_the_first_release_stored_is_read_whole() {
        crate::frozen::assert_reads_whole::<Shard>(
            r#"{"parent": "p", "first": "1", "after": "2", "place_us": 3, "through_us": 4,
            "is_skipping": true, "is_done": false}"#,
        );
    }
}
