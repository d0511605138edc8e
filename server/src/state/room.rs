//! Whether a write fits under its stream's `max_bytes`, and what it is told if not.

use forebay_proto::ApiError;
use forebay_proto::v1::Reason;

use crate::pb::{Stream, Write};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Room {
    Enough,
    /// It would once this many bytes were trimmed.
    Short(u64),
    Never,
}

impl Stream {
    /// `begun` is the write's open transaction, and `pending_bytes` are on their way to the stream.
    pub(crate) fn room_for(&self, write: &Write, begun: Option<u64>, pending_bytes: u64) -> Room {
        let bytes = u64::from(write.stored_bytes);
        if self.max_bytes == 0 || bytes == 0 {
            return Room::Enough;
        }
        let own = begun.and_then(|begun| self.staged.get(&begun)).map_or(0, |staged| staged.bytes);
        if own + bytes > self.max_bytes && !write.several_transactions {
            return Room::Never;
        }
        // Open transactions that filled the stream between them would wait on each other for ever.
        // So the oldest is not held up by what the others have staged, and can always finish.
        let is_oldest = begun.is_some_and(|begun| self.staged.keys().all(|other| *other >= begun));
        let used = self.retained_bytes()
            + pending_bytes
            + if is_oldest { own } else { self.staged_bytes() };
        // A batch of small transactions cannot be split here. If it is over the limit by itself, it
        // is let into an empty stream.
        match (used + bytes).saturating_sub(self.max_bytes).min(used) {
            0 => Room::Enough,
            missing => Room::Short(missing),
        }
    }

    pub(crate) fn full(&self, name: &str) -> ApiError {
        let slowest = self.groups.iter().min_by_key(|(_, group)| group.offset);
        let fix = match slowest {
            _ if self.retained_bytes() == 0 => "let its open transactions finish".to_owned(),
            Some((group, at)) => format!("let group {group:?}, at offset {}, catch up", at.offset),
            None => "give it a group that consumes it".to_owned(),
        };
        let message = format!(
            "stream {name:?} is full at its max-bytes of {}; {fix}, or raise max-bytes",
            self.max_bytes
        );
        ApiError::new(Reason::StreamFull, message)
    }
}

pub(crate) fn too_large(place: &str) -> ApiError {
    let message = format!(
        "the transaction can never fit in {place}, and none of it is kept; allow more space, or \
         write smaller transactions"
    );
    ApiError::new(Reason::TransactionTooLarge, message)
}
