//! Creating, changing, trimming and removing streams.

use forebay_proto::ApiError;
use forebay_proto::limits::check;
use forebay_proto::v1::Reason;

use super::{Effect, MAX_STREAMS, Outcome};
use crate::pb::{AbortCause, CreateStream, State, Stream, StreamRef, StreamTrim, UpdateStream};
use crate::planted::{self, Bug};

impl State {
    pub(crate) fn stream(&self, wanted: &StreamRef) -> Outcome<&Stream> {
        let StreamRef { name, number } = wanted;
        match self.streams.get(name) {
            Some(stream) if *number == 0 || *number == stream.number => Ok(stream),
            Some(_) => Err(ApiError::new(
                Reason::StreamReplaced,
                format!(
                    "stream {name:?} is not the one with the id given: it was removed and made \
                     again, or the cluster was restored or recovered; look the stream up afresh"
                ),
            )),
            None => Err(stream_not_found(name)),
        }
    }

    pub(super) fn stream_mut(&mut self, wanted: &StreamRef) -> Outcome<&mut Stream> {
        self.stream(wanted)?;
        self.streams.get_mut(&wanted.name).ok_or_else(|| stream_not_found(&wanted.name))
    }

    pub(super) fn create_stream(&mut self, create: CreateStream) -> Outcome<u64> {
        let CreateStream { name, keep_ms, max_bytes, drop_oldest } = create;
        if self.streams.contains_key(&name) {
            let message =
                format!("stream {name:?} already exists; edit it, or choose another name");
            return Err(ApiError::new(Reason::AlreadyExists, message));
        }
        check("streams", self.streams.len() + 1, MAX_STREAMS, "remove some")?;
        self.last_stream_number += 1;
        let stream = Stream {
            number: self.last_stream_number,
            create_time_us: self.time_us,
            keep_ms,
            max_bytes,
            drop_oldest,
            ..Stream::default()
        };
        self.streams.insert(name, stream);
        Ok(self.last_stream_number)
    }

    pub(super) fn update_stream(&mut self, update: &UpdateStream) -> Outcome<u64> {
        let stream = self.stream_mut(update.stream_ref())?;
        stream.keep_ms = update.keep_ms.unwrap_or(stream.keep_ms);
        stream.max_bytes = update.max_bytes.unwrap_or(stream.max_bytes);
        stream.drop_oldest = update.drop_oldest.unwrap_or(stream.drop_oldest);
        Ok(stream.number)
    }

    pub(super) fn delete_stream(
        &mut self,
        wanted: &StreamRef,
        effects: &mut Vec<Effect>,
    ) -> Outcome<u64> {
        let stream = std::mem::take(self.stream_mut(wanted)?);
        self.streams.remove(&wanted.name);
        for begin_index in stream.staged.keys() {
            self.abort(*begin_index, Some(AbortCause::StreamDeleted));
        }
        stream.groups.values().for_each(|group| self.forget_group(group));
        self.schema_count -= stream.schemas.len() as u64;
        effects.push(Effect::Wake { stream_number: stream.number });
        Ok(stream.number)
    }

    /// The leader chose the trim from a state that may be out of date: a group may have been
    /// created or moved back since. So the groups are checked here, and a trim that would pass one
    /// is void. Returns whether it took effect.
    pub(super) fn trim(&mut self, trim: &StreamTrim) -> bool {
        let Ok(stream) = self.stream_mut(trim.stream_ref()) else { return false };
        let limit = if trim.already_gone || (trim.drop_unread && stream.drop_oldest) {
            stream.end_offset
        } else {
            stream.consumed_end()
        };
        let is_allowed = stream.start_offset < trim.to_offset && trim.to_offset <= limit;
        if is_allowed {
            stream.start_offset = trim.to_offset;
            stream.start_bytes = trim.to_bytes;
        }
        is_allowed
    }
}

impl Stream {
    pub(crate) fn retained_bytes(&self) -> u64 {
        self.end_bytes - self.start_bytes
    }

    pub(crate) fn staged_bytes(&self) -> u64 {
        self.staged.values().map(|staged| staged.bytes).sum()
    }

    /// Every group is past the offsets below this. With no group, nothing counts as consumed.
    pub(crate) fn consumed_end(&self) -> u64 {
        if planted::is_on(Bug::TrimPastGroup) && !self.groups.is_empty() {
            return self.end_offset;
        }
        self.groups.values().map(|group| group.offset).min().unwrap_or(self.start_offset)
    }

    /// Checks that a reader or a group can be at `offset`.
    pub(crate) fn check_offset(&self, name: &str, offset: u64) -> Outcome<()> {
        let (start, end) = (self.start_offset, self.end_offset);
        let (reason, fault) = if offset < start {
            (Reason::OffsetTrimmed, "is before the start, and those records are gone")
        } else if offset > end {
            (Reason::OffsetPastEnd, "is past the end")
        } else {
            return Ok(());
        };
        let message = format!(
            "offset {offset} of stream {name:?} {fault}; choose an offset from {start} to {end}"
        );
        Err(ApiError::new(reason, message).with_offsets(start..end))
    }
}

fn stream_not_found(name: &str) -> ApiError {
    let message = format!("stream {name:?} does not exist; check the name, or create it");
    ApiError::new(Reason::StreamNotFound, message)
}
