//! Groups: their offsets, holders and settings.

use forebay_proto::ApiError;
use forebay_proto::limits::check;
use forebay_proto::v1::Reason;
use prost::Message;

use super::{Effect, MAX_GROUPS, Outcome, detached};
use crate::pb::{
    AcquireGroup, CreateGroup, Group, GroupCommit, GroupRef, GroupSettings, Place, ReleaseGroup,
    SeekGroup, State, Stream, UpdateGroup, place,
};
use crate::planted::{self, Bug};

impl State {
    pub(crate) fn group(&self, wanted: &GroupRef) -> Outcome<(&Stream, &Group)> {
        let stream = self.stream(wanted.stream_ref())?;
        Ok((stream, stream.groups.get(&wanted.name).ok_or_else(|| group_not_found(wanted))?))
    }

    /// Finds a group whose holder has this generation.
    pub(crate) fn held_group(
        &self,
        wanted: &GroupRef,
        generation: u64,
    ) -> Outcome<(&Stream, &Group)> {
        let (stream, group) = self.group(wanted)?;
        if (group.generation == generation && group.holder.is_some())
            || planted::is_on(Bug::NoFence)
        {
            return Ok((stream, group));
        }
        let message = format!(
            "fenced: generation {generation} does not hold {wanted}, which was taken over, released \
             or moved by a seek and is at generation {}; acquire it again",
            group.generation
        );
        Err(ApiError::new(Reason::Fenced, message))
    }

    fn group_mut(&mut self, wanted: &GroupRef) -> Outcome<&mut Group> {
        let stream = self.stream_mut(wanted.stream_ref())?;
        stream.groups.get_mut(&wanted.name).ok_or_else(|| group_not_found(wanted))
    }

    /// Like `group_mut`, for a change that the group's reader must see.
    fn disturb(&mut self, wanted: &GroupRef, effects: &mut Vec<Effect>) -> Outcome<&mut Group> {
        effects.push(Effect::Wake { stream_number: self.group(wanted)?.0.number });
        self.group_mut(wanted)
    }

    pub(super) fn create_group(&mut self, create: CreateGroup) -> Outcome<()> {
        let wanted = create.group_ref();
        let stream = self.stream(wanted.stream_ref())?;
        if stream.groups.contains_key(&wanted.name) {
            let message = format!("{wanted} already exists; seek it, or choose another name");
            return Err(ApiError::new(Reason::AlreadyExists, message));
        }
        check("groups", self.group_count as usize + 1, MAX_GROUPS, "remove some")?;
        let mut group = Group {
            offset: stream.resolve(&wanted.stream_ref().name, create.at)?,
            generation: self.removed_generation,
            ..Group::default()
        };
        group.configure(create.settings.clone().unwrap_or_default());
        self.check_opaque(0, group.opaque_bytes())?;

        self.count_opaque(0, group.opaque_bytes());
        self.group_count += 1;
        self.stream_mut(wanted.stream_ref())?.groups.insert(wanted.name.clone(), group);
        Ok(())
    }

    pub(super) fn update_group(
        &mut self,
        mut update: UpdateGroup,
        effects: &mut Vec<Effect>,
    ) -> Outcome<()> {
        let mut group = self.group(update.group_ref())?.1.clone();
        let before = group.opaque_bytes();
        group.configure(update.settings.take().unwrap_or_default());
        self.check_opaque(before, group.opaque_bytes())?;

        self.count_opaque(before, group.opaque_bytes());
        *self.disturb(update.group_ref(), effects)? = group;
        Ok(())
    }

    pub(super) fn seek_group(
        &mut self,
        seek: &SeekGroup,
        effects: &mut Vec<Effect>,
    ) -> Outcome<u64> {
        let wanted = seek.group_ref();
        let offset = self.group(wanted)?.0.resolve(&wanted.stream_ref().name, seek.to)?;
        let group = self.disturb(wanted, effects)?;
        group.offset = offset;
        group.seek_count += 1;
        Ok(group.hand_to(None))
    }

    pub(super) fn delete_group(
        &mut self,
        wanted: &GroupRef,
        effects: &mut Vec<Effect>,
    ) -> Outcome<()> {
        let group = std::mem::take(self.disturb(wanted, effects)?);
        self.stream_mut(wanted.stream_ref())?.groups.remove(&wanted.name);
        self.forget_group(&group);
        Ok(())
    }

    pub(super) fn forget_group(&mut self, group: &Group) {
        self.removed_generation = self.removed_generation.max(group.generation);
        self.group_count -= 1;
        self.count_opaque(group.opaque_bytes(), 0);
    }

    pub(super) fn acquire_group(
        &mut self,
        acquire: AcquireGroup,
        effects: &mut Vec<Effect>,
    ) -> Outcome<u64> {
        let wanted = acquire.group_ref();
        let (_, group) = self.group(wanted)?;
        if acquire.if_generation.is_some_and(|generation| generation != group.generation) {
            return Err(wanted.held());
        }
        let group = self.disturb(wanted, effects)?;
        group.lease_ms = acquire.lease_ms;
        Ok(group.hand_to(Some(acquire.holder)))
    }

    pub(super) fn release_group(
        &mut self,
        release: &ReleaseGroup,
        effects: &mut Vec<Effect>,
    ) -> Outcome<()> {
        if self.held_group(release.group_ref(), release.generation).is_ok() {
            self.disturb(release.group_ref(), effects)?.hand_to(None);
        }
        Ok(())
    }

    pub(super) fn commit_group(&mut self, commit: &GroupCommit) -> Outcome<()> {
        let (_, group) = self.held_group(commit.group_ref(), commit.generation)?;
        let is_repeat = group.committed_from == Some(commit.from_offset)
            && group.offset == commit.to_offset
            && group.state == commit.state;
        if is_repeat {
            return Ok(());
        }
        let replaced_bytes = self.check_commit(commit)?;
        self.check_opaque(replaced_bytes, commit.state.len())?;
        self.carry_out_commit(commit)
    }

    /// Checks a commit as a strict compare-and-set. Returns the size of the state that it replaces.
    pub(super) fn check_commit(&self, commit: &GroupCommit) -> Outcome<usize> {
        let wanted = commit.group_ref();
        let (stream, group) = self.held_group(wanted, commit.generation)?;
        self.check_is_sinks_own(commit)?;
        let (from, to) = (commit.from_offset, commit.to_offset);
        // A commit that changed the state alone could not be told from a delayed copy of itself.
        if to < from || (to == from && !commit.state.is_empty()) {
            return Err(ApiError::invalid(format!(
                "a commit from {from} to {to} does not move {wanted} forward; seek to go back, and \
                 change the state only together with the offset"
            )));
        }
        if group.offset != from {
            let message = format!(
                "{wanted} is at offset {}, not {from}; commit from the offset that it has",
                group.offset
            );
            return Err(ApiError::new(Reason::CommitConflict, message));
        }
        if to > stream.end_offset {
            stream.check_offset(&wanted.stream_ref().name, to)?;
        }
        Ok(if to == from { 0 } else { group.state.len() })
    }

    pub(super) fn carry_out_commit(&mut self, commit: &GroupCommit) -> Outcome<()> {
        if commit.to_offset > commit.from_offset {
            let group = self.group_mut(commit.group_ref())?;
            group.committed_from = Some(commit.from_offset);
            group.offset = commit.to_offset;
            let replaced = std::mem::replace(&mut group.state, detached(&commit.state));
            self.count_opaque(replaced.len(), commit.state.len());
        }
        Ok(())
    }
}

impl Stream {
    pub(crate) fn resolve(&self, name: &str, place: Option<Place>) -> Outcome<u64> {
        let offset = match place.and_then(|place| place.place) {
            Some(place::Place::Offset(offset)) => offset,
            Some(place::Place::AtLeast(offset)) => offset.max(self.start_offset),
            Some(place::Place::End(true)) => self.end_offset,
            Some(place::Place::End(false)) | None => self.start_offset,
        };
        self.check_offset(name, offset).map(|()| offset)
    }
}

impl Group {
    /// Starts a new generation, and returns it.
    fn hand_to(&mut self, holder: Option<String>) -> u64 {
        self.holder = holder;
        self.committed_from = None;
        self.generation += 1;
        self.generation
    }

    fn configure(&mut self, settings: GroupSettings) {
        self.filter = settings.filter.or(self.filter.take());
        self.max_records_per_second =
            settings.max_records_per_second.unwrap_or(self.max_records_per_second);
        self.max_bytes_per_second =
            settings.max_bytes_per_second.unwrap_or(self.max_bytes_per_second);
        self.paused = settings.paused.unwrap_or(self.paused);
    }

    pub(super) fn opaque_bytes(&self) -> usize {
        self.state.len() + self.filter.as_ref().map_or(0, Message::encoded_len)
    }
}

impl GroupRef {
    pub(crate) fn held(&self) -> ApiError {
        let message = format!("{self} has a holder whose lease is running; wait, or take it over");
        ApiError::new(Reason::GroupHeld, message)
    }
}

fn group_not_found(wanted: &GroupRef) -> ApiError {
    let message = format!("{wanted} does not exist; check the name, or create it");
    ApiError::new(Reason::GroupNotFound, message)
}
