//! The captured tables, as of the stream's position. It turns descriptions into records.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;

use super::entry::{Entry, Standing};
use super::evolution::{is_respelt, needs_copy};
use super::key::keep_exclusions;
use super::{Obstacle, Scope, Version, choose_key};
use crate::Result;
use crate::postgres::source::catalog::{Description, Oid};
use crate::postgres::source::copy::Copies;
use crate::source::outbox::{Outbox, change};
use crate::v1::{Change, Operation};

/// Where the tracker's decisions go.
pub(crate) struct Effects {
    pub outbox: Outbox,
    pub copies: Copies,
}

#[derive(Default)]
pub(crate) struct Tracker {
    scope: Scope,
    entries: BTreeMap<Oid, Entry>,
    by_leaf: HashMap<Oid, Oid>,
    by_name: HashMap<(String, String), Oid>,
    /// The selected tables that cannot be captured. A survey finds them again after a restart.
    left_out: BTreeMap<Oid, (Obstacle, Arc<Description>)>,
    wants_survey: bool,
}

impl Tracker {
    pub fn load(scope: Scope, state: &BTreeMap<String, Bytes>) -> Result<Self> {
        let mut tracker = Self { scope, ..Self::default() };
        Entry::load_all(state)?.into_iter().for_each(|entry| tracker.insert(entry));
        Ok(tracker)
    }

    /// Brings what was loaded in line with the selection. Sinks keep a table that it no longer has.
    pub fn reselect(&mut self, to: &mut Effects) -> Result<()> {
        for oid in self.entries.keys().copied().collect::<Vec<_>>() {
            let Some(entry) = self.entries.get(&oid) else {
                continue;
            };
            if !self.scope.selection.has_table(entry.version.table.name()) {
                self.forget(oid, to);
            } else if entry.standing == Standing::Live && !entry.has_gap {
                self.apply(entry.version.description.clone(), None, true, to)?;
            }
        }
        Ok(())
    }

    /// Capture goes on after a gap, with these `tables`. One that may have come back as another, as from
    /// a dump, is forgotten and not dropped, so that sinks can keep its indexes and grants.
    pub fn restart(&mut self, tables: &[Arc<Description>], is_same_server: bool, to: &mut Effects) {
        let present: HashSet<Oid> = tables.iter().map(|table| table.oid).collect();
        let new = tables.iter().filter(|table| !self.entries.contains_key(&table.oid));
        let replaced: HashSet<Oid> = new.filter_map(|table| self.holder_of_name(table)).collect();
        for oid in self.entries.keys().copied().collect::<Vec<_>>() {
            let is_selected =
                self.scope.selection.has_table(self.entries[&oid].version.table.name());
            if is_same_server && is_selected && (present.contains(&oid) || !replaced.contains(&oid))
            {
                self.doubt(oid, to);
            } else {
                self.forget(oid, to);
            }
        }
    }

    pub fn table_of(&self, leaf: Oid) -> Option<Oid> {
        self.by_leaf.get(&leaf).copied()
    }

    /// The version of a table whose changes are being captured.
    pub fn live(&self, oid: Oid) -> Option<&Arc<Version>> {
        self.entries.get(&oid).filter(|it| it.standing == Standing::Live).map(|it| &it.version)
    }

    /// The tables that are captured, and whether each is in doubt.
    pub fn captured(&self) -> impl Iterator<Item = (&Arc<Version>, bool)> {
        let captured = self.entries.values().filter(|entry| entry.standing != Standing::LeftOut);
        captured.map(|entry| (&entry.version, entry.standing == Standing::InDoubt))
    }

    pub fn left_out(&self) -> impl Iterator<Item = &(Obstacle, Arc<Description>)> {
        self.left_out.values()
    }

    /// Whether something has happened, since the last call, that only a survey can settle.
    pub fn take_wish_for_survey(&mut self) -> bool {
        std::mem::take(&mut self.wants_survey)
    }

    pub fn doubt(&mut self, oid: Oid, to: &mut Effects) {
        if self.live(oid).is_some() {
            self.suspend(oid, Standing::InDoubt, to);
            self.wants_survey = true;
        }
    }

    /// The trigger has missed a statement, so its next word on a table is worth only a survey's.
    pub fn note_gap(&mut self, to: &mut Effects) {
        for entry in self.entries.values_mut().filter(|entry| !entry.has_gap) {
            entry.has_gap = true;
            entry.store(&mut to.outbox);
        }
        self.wants_survey = true;
    }

    /// Tables and partitions that were dropped.
    pub fn dropped(&mut self, oids: &[Oid], to: &mut Effects) {
        oids.iter().for_each(|&oid| self.drop_table(oid, to));
        for &leaf in oids {
            if let Some(table) = self.table_of(leaf) {
                self.doubt(table, to);
            }
        }
    }

    /// Takes in a survey, but for the tables in `skipped`. New tables are copied if `copy` is set.
    pub fn survey(
        &mut self,
        tables: &[Arc<Description>],
        skipped: &HashSet<Oid>,
        copy: bool,
        to: &mut Effects,
    ) -> Result<()> {
        let present: HashSet<Oid> = tables.iter().map(|table| table.oid).collect();
        let known = self.entries.keys().chain(self.left_out.keys()).copied();
        let gone: Vec<_> =
            known.filter(|oid| !present.contains(oid) && !skipped.contains(oid)).collect();
        gone.into_iter().for_each(|oid| self.drop_table(oid, to));

        // A table waits until its name is free. In a ring of renames, one has to give way.
        let mut waiting: Vec<_> =
            tables.iter().filter(|table| !skipped.contains(&table.oid)).collect();
        while !waiting.is_empty() {
            let (mut free, mut blocked): (Vec<_>, Vec<_>) =
                waiting.into_iter().partition(|table| self.holder_of_name(table).is_none());
            if free.is_empty() {
                free.extend(blocked.pop());
            }
            for table in free {
                self.apply(table.clone(), None, copy, to)?;
            }
            waiting = blocked;
        }
        Ok(())
    }

    /// Takes in a description. `empty` is given if it is the trigger's, and lists the leaves with no
    /// rows. A new table with rows is copied if `copy` is set.
    pub fn apply(
        &mut self,
        mut table: Arc<Description>,
        empty: Option<&[Oid]>,
        copy: bool,
        to: &mut Effects,
    ) -> Result<()> {
        let oid = table.oid;
        self.take_leaves(&table, to);
        if !self.scope.selection.has_table(&table.table_name()) {
            self.drop_table(oid, to);
            return Ok(());
        }
        if let Some(old) = self.entries.get(&oid) {
            keep_exclusions(&old.version.description, &mut table, &self.scope.selection);
        }
        let key = match choose_key(&table, &self.scope.selection) {
            Ok(key) => key,
            Err(obstacle) => {
                self.suspend(oid, Standing::LeftOut, to);
                self.left_out.insert(oid, (obstacle, table));
                return Ok(());
            }
        };
        self.left_out.remove(&oid);
        if let Some(holder) = self.holder_of_name(&table) {
            self.drop_table(holder, to);
            self.wants_survey = true;
        }

        let old = self.entries.get(&oid);
        let previous = old.map(|old| old.version.table.clone());
        let version = Version::new(table.clone(), &key, &self.scope, previous.as_deref())?;
        let is_same =
            previous.as_ref().is_some_and(|it| it.schema_id() == version.table.schema_id());
        let needs_copy = match old {
            None => {
                let is_empty = |leaf| empty.is_some_and(|empty| empty.contains(leaf));
                copy && !table.leaves.iter().all(|leaf| is_empty(&leaf.oid))
            }
            Some(old) if old.standing != Standing::Live => true,
            Some(old) if is_same && !old.has_gap && old.version.description == table => {
                return Ok(());
            }
            Some(old) => {
                let was_watched =
                    table.watch.is_some() && table.watch == old.version.description.watch;
                let empty = empty.filter(|_| was_watched && !old.has_gap);
                needs_copy(&old.version, old.last_column, &version, empty)
                    || (self.scope.copies_respelt && is_respelt(&old.version.description, &table))
            }
        };
        let last_column = old.map_or(0, |old| old.last_column).max(table.last_column);

        // To announce a table that is not copied would say that it is empty.
        if !is_same && (copy || previous.is_some()) {
            let altered = Change {
                rewrites_rows: needs_copy && previous.is_some(),
                previous_schema_id: previous
                    .map(|it| it.schema_id().to_owned())
                    .unwrap_or_default(),
                ..change(Operation::SchemaChange, &[])
            };
            to.outbox.push(&version.table, altered);
        }
        if needs_copy {
            to.copies.begin(&version, &[], &mut to.outbox);
        } else {
            to.copies.follow(&version, &mut to.outbox);
        }
        let entry = Entry { version, standing: Standing::Live, last_column, has_gap: false };
        entry.store(&mut to.outbox);
        self.remove(oid);
        self.insert(entry);
        Ok(())
    }

    /// A leaf belongs to one table, so the one that had it was attached here or has lost it.
    fn take_leaves(&mut self, table: &Description, to: &mut Effects) {
        for leaf in &table.leaves {
            match self.table_of(leaf.oid).filter(|&owner| owner != table.oid) {
                Some(owner) if owner == leaf.oid => self.drop_table(owner, to),
                Some(owner) => self.doubt(owner, to),
                None => {}
            }
        }
    }

    fn holder_of_name(&self, table: &Description) -> Option<Oid> {
        let holder = self.by_name.get(&(table.namespace.clone(), table.name.clone()));
        holder.copied().filter(|&holder| holder != table.oid)
    }

    fn suspend(&mut self, oid: Oid, standing: Standing, to: &mut Effects) {
        if let Some(entry) = self.entries.get_mut(&oid).filter(|entry| entry.standing != standing) {
            entry.standing = standing;
            entry.store(&mut to.outbox);
            to.copies.cancel(oid, &mut to.outbox);
        }
    }

    fn drop_table(&mut self, oid: Oid, to: &mut Effects) {
        if let Some(entry) = self.entries.get(&oid) {
            to.outbox.push(&entry.version.table, change(Operation::DropTable, &[]));
        }
        self.forget(oid, to);
    }

    fn forget(&mut self, oid: Oid, to: &mut Effects) {
        self.left_out.remove(&oid);
        if self.remove(oid) {
            Entry::erase(oid, &mut to.outbox);
            to.copies.cancel(oid, &mut to.outbox);
        }
    }

    fn insert(&mut self, entry: Entry) {
        let table = &entry.version.description;
        self.by_leaf.extend(table.leaves.iter().map(|leaf| (leaf.oid, table.oid)));
        self.by_name.insert((table.namespace.clone(), table.name.clone()), table.oid);
        self.entries.insert(table.oid, entry);
    }

    fn remove(&mut self, oid: Oid) -> bool {
        let Some(entry) = self.entries.remove(&oid) else {
            return false;
        };
        let table = &entry.version.description;
        self.by_name.remove(&(table.namespace.clone(), table.name.clone()));
        for leaf in &table.leaves {
            if self.table_of(leaf.oid) == Some(oid) {
                self.by_leaf.remove(&leaf.oid);
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn survey(tracker: &mut Tracker, to: &mut Effects, names: &[(Oid, &str)]) -> Vec<String> {
        let table =
            |&(oid, name): &(Oid, &str)| Arc::new(Description::example(oid, name, &[(1, "id")]));
        let tables: Vec<_> = names.iter().map(table).collect();
        tracker.survey(&tables, &HashSet::new(), true, to).unwrap();
        to.outbox.take_summary()
    }

    fn start() -> (Tracker, Effects) {
        let mut tracker = Tracker::default();
        let mut to = Effects { outbox: Outbox::default(), copies: Copies::default() };
        survey(&mut tracker, &mut to, &[(1, "a"), (2, "b")]);
        (tracker, to)
    }

    #[test]
    fn no_two_tables_ever_have_one_name() {
        let (mut tracker, mut to) = start();
        let chain = survey(&mut tracker, &mut to, &[(1, "b"), (2, "c")]);
        assert_eq!(chain, ["SchemaChange c", "SchemaChange b"]);
        let ring = survey(&mut tracker, &mut to, &[(1, "c"), (2, "b")]);
        assert_eq!(ring, ["DropTable b", "SchemaChange b", "SchemaChange c", "CopyBegin c"]);
    }

    #[test]
    fn doubt_outlives_a_restart_and_ends_in_a_copy() {
        let (mut tracker, mut to) = start();
        tracker.doubt(2, &mut to);
        let state =
            to.outbox.edits.drain(..).filter_map(|(key, value)| Some((key, value?))).collect();
        let mut tracker = Tracker::load(Scope::default(), &state).unwrap();
        assert!(tracker.live(1).is_some() && tracker.live(2).is_none());
        assert_eq!(survey(&mut tracker, &mut to, &[(1, "a"), (2, "b")]), ["CopyBegin b"]);
    }
}
