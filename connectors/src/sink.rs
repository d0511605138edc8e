//! The contract of a sink.
//!
//! The runtime calls [`Sink::open`], then [`Session::write`] with changes in stream order, and
//! [`Session::commit`] only where a source transaction ends. After any error it drops the session,
//! which must then discard what it has not committed, and opens another.
//!
//! A sink is exactly once in one of two ways:
//!
//! - It stores the [`Progress`] in its target, in the same transaction as the changes, and only if
//!   no later [`Holder`] has opened it. `open` gives it back.
//! - It has two phases. `commit` makes the changes durable but unseen, and returns a handle. The
//!   runtime records that with the group's offset, which a replaced holder cannot do, and then calls
//!   [`Session::publish`]. `open` publishes the recorded handle if that was left undone.
//!
//! A far end with neither gets batches at least once: see [`Sink::sends_batches`].

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use forebay_client::{Commit, Producer, StoredRecord};
use prost::Message;

use crate::runtime::Reporter;
use crate::v1::{Change, Operation, Problem, TableRule};
use crate::verify::Target;
use crate::versioned::Mirror;
use crate::{Error, ErrorKind, Result, Table, Tables};

/// A connector's constructor makes one from its URL and options, without any I/O.
#[async_trait]
pub(crate) trait Sink: Send + Sync {
    /// Lists all that would keep the sink from working. It changes nothing.
    async fn check(&self) -> Result<Vec<Problem>>;

    /// Shuts out earlier holders, and tells how far the target has got: `None` if this sink has never
    /// committed there. A sink with two phases returns [`Holder::recorded`].
    async fn open(&self, holder: Holder) -> Result<(Box<dyn Session>, Option<Progress>)>;

    /// Removes what the sink keeps in the target for its own use, and leaves the data.
    async fn clean_up(&self) -> Result<()>;

    /// Connects for a verification to read the tables. Only a sink that keeps tables has it.
    async fn inspect(&self) -> Result<Target> {
        Err(Error::stop("this sink keeps no tables"))
    }

    /// Whether it sends changes in batches that cannot be taken back. Such a sink keeps its progress
    /// and its [`OpenBatch`] in [`Holder::notebook`]. Its parked changes are replayed as they were,
    /// and it tells [`Holder::reporter`] itself when something has got through.
    fn sends_batches(&self) -> bool {
        false
    }

    /// For a sink that answers queries. The runtime rebuilds it instead of stopping, if it is lost.
    fn mirror(&self) -> Option<&Mirror> {
        None
    }
}

/// One holder's writing. A call may be cancelled, and the session is then dropped.
#[async_trait]
pub(crate) trait Session: Send {
    /// Adds changes to the open target transaction, which may grow to any size. For a change that the
    /// target will not take, return [`Delivery::refused`].
    async fn write(&mut self, deliveries: &[Delivery]) -> Result<()>;

    /// Makes all that was written durable, which may be nothing. Returns a handle of at most 64 KiB
    /// if there is something to publish.
    async fn commit(&mut self, progress: &Progress) -> Result<Option<Bytes>>;

    /// Makes the last commit seen. Its handle has been recorded.
    async fn publish(&mut self) -> Result<()> {
        Ok(())
    }

    /// A seek has made the next change not follow the last one committed, or a rewind will, so from
    /// here on the target may lack rows or already have them. It comes before the first write.
    async fn jump(&mut self) -> Result<()> {
        Ok(())
    }

    /// How much to gather in one commit. By default that is whatever has arrived.
    fn gathering(&self) -> Gathering {
        Gathering::default()
    }

    /// The batch that was sent, also by an earlier holder, and has not been taken. No commit falls
    /// inside it, so it can be sent again just as it was.
    fn open_batch(&self) -> Option<OpenBatch> {
        None
    }

    /// For a [mirror](Sink::mirror): the earliest offset that a commit can take it back to.
    fn oldest_offset(&self) -> u64 {
        0
    }

    /// For a mirror: forgets everything. With `needs_copies`, a table is whole only after a copy.
    async fn start_afresh(&mut self, _needs_copies: bool) -> Result<()> {
        Err(Error::stop("this sink cannot be rebuilt"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct OpenBatch {
    pub offsets: Range<u64>,
    /// The offset of its first change of a row. If it has any, they alone are parked.
    pub first_row: Option<u64>,
    /// It was refused, and the sink is set not to stop for that.
    pub is_to_be_parked: bool,
}

impl OpenBatch {
    /// The offset that stands for it, in its error and in `sink park`.
    pub fn blamed(&self) -> u64 {
        self.first_row.unwrap_or(self.offsets.start)
    }
}

/// A few bytes that the cluster keeps for a sink. A holder that has been replaced cannot write them.
pub(crate) struct Notebook(pub(crate) Producer);

impl Notebook {
    /// What was last written before this holder took over, or nothing.
    pub fn last(&self) -> Bytes {
        self.0.position().cloned().unwrap_or_default()
    }

    /// Returns once it is durable.
    pub async fn write(&self, notes: Bytes) -> Result<()> {
        self.0.commit(Commit::new().position(notes)).await?.await?;
        Ok(())
    }
}

/// A commit comes at the first end of a transaction after either is reached, or when someone waits
/// for the sink.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gathering {
    pub time: Duration,
    /// Of the changes as the stream has them, before compression.
    pub bytes: u64,
}

/// Which sink this is.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub pipeline: String,
    pub sink: String,
    /// 32 hex digits that no other sink has, in any cluster. What the sink stores goes under it.
    pub id: String,
    /// For a sink that keeps tables.
    pub table_rules: Vec<TableRule>,
}

/// One run of a sink's task.
#[derive(Default)]
pub(crate) struct Holder {
    pub stream_id: String,
    /// Above that of every earlier holder with the same `stream_id`.
    pub generation: u64,
    /// What the group last recorded. For a sink that stores its own progress, it may be behind.
    pub recorded: Option<Progress>,
    /// The handle that was recorded with it.
    pub handle: Option<Bytes>,
    /// The group's.
    pub seek_count: u64,
    /// For a sink that [sends batches](Sink::sends_batches).
    pub notebook: Option<Notebook>,
    pub reporter: Reporter,
}

/// How far a sink has got. It stores all of it, and only the runtime reads it.
#[derive(Clone, PartialEq, Eq, Message)]
pub(crate) struct Progress {
    #[prost(string, tag = "1")]
    pub stream_id: String,
    /// The target has every change before this offset.
    #[prost(uint64, tag = "2")]
    pub offset: u64,
    /// The group's, when it was acquired.
    #[prost(uint64, tag = "3")]
    pub seek_count: u64,
    /// The parked changes before this offset of their own stream have been replayed.
    #[prost(uint64, tag = "4")]
    pub replayed: u64,
    /// The id of the latest `Rewind` for which the session has had its `jump`.
    #[prost(uint64, tag = "5")]
    pub rewind: u64,
    /// Where the stream of parked changes ended. The target has passed those before it.
    #[prost(uint64, tag = "6")]
    pub parked_end: u64,
    /// Never stored. For a target of another stream, `open` sets it if DDL has committed changes
    /// after `offset`: they are all before this.
    #[prost(uint64, tag = "7")]
    pub touched_end: u64,
}

/// A change whose operation is known, and whose rows have been checked to fit its table.
#[derive(Clone, Debug, Default)]
pub struct Delivery {
    pub offset: u64,
    /// When the stream took it, in microseconds since the Unix epoch.
    pub append_time_us: i64,
    /// It is the last of its transaction that the sink gets.
    pub ends_transaction: bool,
    /// If so, and it comes in stream order: the offset at which that transaction ends.
    pub transaction_end: u64,
    pub change: Change,
    /// Absent only for COPY_COMPLETE and REWIND.
    pub table: Option<Arc<Table>>,
    /// For a SCHEMA_CHANGE of a table that existed.
    pub previous: Option<Arc<Table>>,
    /// It was parked and comes out of order, or is part of a repair. Apply it as during a copy: the row
    /// may be missing, or there already.
    pub is_replay: bool,
    /// Set if a rule merges `table` with others. The table then has the name of the merged one.
    pub merge: Option<Arc<Merge>>,
    /// The same for `previous`. A rename may take a table into a merge, or out of one.
    pub previous_merge: Option<Arc<Merge>>,
}

/// A source table's part in a merged table.
#[derive(Debug, PartialEq, Eq)]
pub struct Merge {
    /// Tells its rows from the others': `PIPELINE/namespace.table`.
    pub origin: String,
    /// The column that holds the origin, if there is to be one.
    pub origin_column: Option<String>,
}

impl Delivery {
    /// Decodes a record of a pipeline's stream.
    pub async fn decode(record: StoredRecord, tables: &mut Tables) -> Result<Self> {
        let (offset, append_time_us) = (record.offset, record.append_time_us);
        let decode = async {
            let change = Change::decode(record.value).map_err(|error| {
                Error::stop(format!(
                    "it is not a change ({error}); read a stream that is no pipeline's as text or json"
                ))
            })?;
            let table = match change.operation() {
                Operation::Unspecified => {
                    return Err(Error::stop("it is not a change that this version knows"));
                }
                Operation::CopyComplete | Operation::Rewind => None,
                _ => Some(tables.get(&change.schema_id).await?),
            };
            table.iter().try_for_each(|table| table.check(&change))?;
            let previous = match change.previous_schema_id.as_str() {
                "" => None,
                schema_id => Some(tables.get(schema_id).await?),
            };
            Ok(Self { offset, append_time_us, change, table, previous, ..Self::default() })
        };
        decode.await.map_err(|error| error.context(format_args!("the record at offset {offset}")))
    }

    /// Whether it is the change of one row, live or copied.
    pub(crate) fn is_row(&self) -> bool {
        use Operation::{CopiedRow, Delete, Insert, RetractedRow, Update};
        matches!(self.change.operation(), Insert | Update | Delete | CopiedRow | RetractedRow)
    }

    /// The error for this change, with its offset, table and key in front of `cause`.
    pub fn refused(&self, cause: impl std::fmt::Display) -> Error {
        let operation = self.change.operation().as_str_name().trim_start_matches("OPERATION_");
        let mut what = format!("{operation} at offset {}", self.offset);
        if let Some(table) = &self.table {
            what = format!("{what} of table {}", table.source_subject());
            if let Some(row) = self.change.before.as_ref().or(self.change.after.as_ref()) {
                what = format!("{what}, key {}", table.describe_key(row));
            }
        }
        let mut error = Error::stop(cause).context(what);
        error.kind = ErrorKind::Refused { offset: self.offset };
        error
    }
}
