//! The state machine: streams, groups, producers, pipelines, tokens and open transactions.
//!
//! [`State::apply`] is a pure function of the state, a command and the command's log index. It has
//! no clock and does no I/O, and it never sees a payload. What it wants kept outside the state, it
//! hands back as [`Effect`]s.
//!
//! Every handler checks first and changes the state afterwards, so a refused command changes
//! nothing. The one exception is stated where it happens, in [`append`].
//!
//! Old commands replay on new binaries. So what a command does is frozen, and that includes the
//! limits below: changing either takes a new [`COMMAND_VERSION`].

mod append;
mod attachments;
mod groups;
mod lineage;
#[cfg(test)]
mod model_test;
mod pipelines;
mod producers;
mod room;
mod sequence;
mod streams;
#[cfg(test)]
pub(crate) mod tests;
mod tokens;

use forebay_proto::ApiError;
use forebay_proto::limits::check;

pub(crate) use self::producers::{TEMPORARY_PREFIX, temporary_name};
pub(crate) use self::room::{Room, too_large};
use crate::pb::command::Kind;
use crate::pb::{Answer, Chunk, Command, Remembered, Row, State, StoredSchema};

/// The version of the commands that this binary writes, and the highest that it can apply.
pub(crate) const COMMAND_VERSION: u32 = 1;
/// How many of a producer's latest requests have their answers kept.
pub(crate) const WINDOW: usize = 32;
const REMEMBERED_REQUESTS: usize = 4096;
const MAX_STREAMS: usize = 100_000;
const MAX_GROUPS: usize = 100_000;
const MAX_PRODUCERS: usize = 100_000;
const MAX_PIPELINES: usize = 1000;
const MAX_TOKENS: usize = 1000;
const MAX_SCHEMAS: usize = 1_000_000;
const MAX_OPEN_TRANSACTIONS: usize = 64;
const MAX_TRANSACTION_STREAMS: usize = 256;
/// Positions, group states, filters and pipelines live in memory, so they are bounded together too.
const MAX_OPAQUE_BYTES: usize = 64 * 1024 * 1024;

/// The answer to a command that succeeded.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reply {
    /// With the stream number, epoch, generation or revision that the command made, or else 0.
    Done(u64),
    Appended(Answer),
}

pub(crate) type Outcome<T = Reply> = Result<T, ApiError>;

/// What the caller of [`State::apply`] must do before anyone sees the new state.
#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    Row {
        stream_number: u64,
        row: Row,
    },
    Chunk {
        stream_number: u64,
        begin_index: u64,
        chunk: Chunk,
    },
    Schema(StoredSchema),
    /// The stream or one of its groups changed in a way that a waiting reader must see.
    Wake {
        stream_number: u64,
    },
}

impl State {
    pub(crate) fn apply(
        &mut self,
        index: u64,
        command: Command,
        effects: &mut Vec<Effect>,
    ) -> Outcome {
        self.time_us = self.time_us.max(command.time_us);
        let request_id = command.request_id;
        if let Some(result) = self.result_of(request_id) {
            return Ok(Reply::Done(result));
        }
        let result = match command.kind.ok_or_else(|| ApiError::invalid("the command is empty"))? {
            Kind::Append(append) => {
                return self.append(index, append, effects).map(Reply::Appended);
            }
            Kind::CommitGroup(commit) => self.commit_group(&commit).map(|()| 0),
            Kind::Trim(trim) => {
                Ok(trim.streams.iter().filter(|trim| self.trim(trim)).count() as u64)
            }
            Kind::CreateStream(create) => self.create_stream(create),
            Kind::UpdateStream(update) => self.update_stream(&update),
            Kind::DeleteStream(stream) => {
                self.check_unowned(&stream.name, None)?;
                self.delete_stream(&stream, effects)
            }
            Kind::CreateGroup(create) => self.create_group(create).map(|()| 0),
            Kind::UpdateGroup(update) => self.update_group(update, effects).map(|()| 0),
            Kind::SeekGroup(seek) => self.seek_group(&seek, effects),
            Kind::DeleteGroup(group) => {
                self.check_unowned(&group.stream_ref().name, Some(&group.name))?;
                self.delete_group(&group, effects).map(|()| 0)
            }
            Kind::AcquireGroup(acquire) => self.acquire_group(acquire, effects),
            Kind::ReleaseGroup(release) => self.release_group(&release, effects).map(|()| 0),
            Kind::OpenProducer(open) => self.open_producer(index, open),
            Kind::DeleteProducer(delete) => {
                self.check_not_a_tasks(&delete.name)?;
                self.delete_producer(&delete).map(|()| 0)
            }
            Kind::AbortTransaction(abort) => Ok(self.abort_if_unchanged(&abort).into()),
            Kind::PutPipeline(put) => self.put_pipeline(put, effects),
            Kind::DeletePipeline(delete) => self.delete_pipeline(&delete.name, effects).map(|()| 0),
            Kind::NewCluster(new) => {
                self.begin_new_cluster(new);
                Ok(0)
            }
            Kind::CreateToken(create) => self.create_token(create).map(|()| 0),
            Kind::DeleteToken(delete) => self.delete_token(&delete.name).map(|()| 0),
        }?;
        if request_id != 0 {
            if self.remembered.len() == REMEMBERED_REQUESTS {
                self.remembered.remove(0);
            }
            self.remembered.push(Remembered { request_id, result });
        }
        Ok(Reply::Done(result))
    }

    /// What a request made, if it has been carried out and is still remembered.
    pub(crate) fn result_of(&self, request_id: u64) -> Option<u64> {
        if request_id == 0 {
            return None;
        }
        self.remembered.iter().rfind(|seen| seen.request_id == request_id).map(|seen| seen.result)
    }

    /// Checks that `removed` opaque bytes may be replaced by `added` ones.
    fn check_opaque(&self, removed: usize, added: usize) -> Outcome<()> {
        let total = self.opaque_bytes as usize - removed + added;
        let what = "bytes in all positions, group states, filters and pipelines";
        check(what, total, MAX_OPAQUE_BYTES, "remove producers or groups that are no longer used")
    }

    fn count_opaque(&mut self, removed: usize, added: usize) {
        self.opaque_bytes = self.opaque_bytes - removed as u64 + added as u64;
    }
}

/// Copies bytes that the state keeps, so that they do not hold on to the buffer they arrived in.
fn detached(bytes: &[u8]) -> bytes::Bytes {
    bytes::Bytes::copy_from_slice(bytes)
}
