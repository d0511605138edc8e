//! Copies existing rows while capture runs, by the rules at the head of `changes.proto`.
//!
//! Nothing is written to the source. A read sees all that the stream had when it was handed out, and
//! its rows wait until the stream has passed the binlog's end as of the read.
//!
//! - [`Copies`] decides what to read and when, and `table` has the progress of one table.
//! - `keyed` has the chunks of a table with a key, and `keyless` the one read of a table with none.
//! - `worker` does the reading, with the statements of `select` and the snapshots of `snapshot`.

mod copies;
mod keyed;
mod keyless;
mod select;
mod snapshot;
mod table;
#[cfg(test)]
mod tests;
mod worker;

pub(super) use self::copies::Copies;
pub(super) use self::snapshot::catch_up;
pub(super) use self::worker::{Event, Offer, Seen, Worker};
