//! The contract of a source.
//!
//! [`Source::run`] resumes from [`Capture::position`] and writes each source transaction as one
//! [`Transaction`], with the position after it. Position, state and records commit together, so a
//! source that is started again finds exactly what the stream holds. It lets its database drop a
//! part of its log only once [`Capture::durable`] has passed that part.
//!
//! `run` is cancelled at any point when the task stops, so what it spawns must end when dropped.
//!
//! The contract is this file, with `writer`, `state`, `side`, `copy_gate` and `history`. The rest is
//! what sources share and need not use: `copy_requests`, `copying`, `outbox`, `problems` and `window`.

mod copy_gate;
pub(crate) mod copy_requests;
pub(crate) mod copying;
mod history;
pub(crate) mod outbox;
pub(crate) mod problems;
mod side;
mod state;
pub(crate) mod window;
mod writer;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use forebay_client::Client;
use tokio::sync::{mpsc, watch};

pub use self::copy_gate::CopyGate;
pub use self::history::{Captured, History};
pub use self::side::SideStream;
pub(crate) use self::state::State;
pub use self::writer::{Transaction, Writer};
pub(crate) use crate::runtime::{CatchUp, Ledger, Reporter};
use crate::v1::{CopyRequest, Problem, Rewind, TableKey};
use crate::verify::Inspector;
use crate::{Error, Result, Selection, Table};

const NOT_VERIFIABLE: &str = "the tables of this kind of source cannot be verified";

/// A connector's constructor makes one from its URL, options and [`Settings`], without any I/O.
#[async_trait]
pub trait Source: Send + Sync {
    /// Lists all that would keep the source from working. It changes nothing.
    async fn check(&self, client: &Client) -> Result<Vec<Problem>>;

    /// Captures until it fails or is cancelled.
    async fn run(&self, capture: Capture) -> Result<Infallible>;

    /// Removes all that `run` created in the database, and nothing that it adopted.
    async fn clean_up(&self, _client: &Client) -> Result<()> {
        Ok(())
    }

    /// What a failed clean-up may leave, to follow "may still have", and how to remove it by hand.
    fn leftovers(&self) -> Problem {
        let message = "nothing, as capture creates nothing there".to_owned();
        Problem { message, is_warning: true, ..Problem::default() }
    }

    /// The tables that are being captured, by what `run` has put in [`Capture::state`].
    /// A source that has neither this nor `inspect` says why in `registry::why_not_verifiable`.
    fn captured(&self, _state: &BTreeMap<String, Bytes>) -> Result<Vec<Arc<Table>>> {
        Err(Error::stop(NOT_VERIFIABLE))
    }

    /// Connects for a verification to read the tables.
    async fn inspect(&self) -> Result<Box<dyn Inspector>> {
        Err(Error::stop(NOT_VERIFIABLE))
    }

    /// A commit may be in the log before readers see it, as while it waits for a replica. This waits
    /// until they see those of `table` up to a committed `position`, and fails if that takes long.
    async fn wait_until_visible(&self, _table: &Table, _position: &[u8]) -> Result<()> {
        Ok(())
    }

    /// For audits and rewinds, if the database can give its log a second time.
    fn history(&self) -> Option<&dyn History> {
        None
    }
}

/// What a pipeline asks of any source. A change of it restarts the task.
#[derive(Clone, Debug)]
pub struct Settings {
    pub pipeline: String,
    /// 32 hex digits that no other pipeline has, in any cluster.
    pub pipeline_id: String,
    pub selection: Selection,
    /// For a source that cannot tell the keys of its tables.
    pub keys: Vec<TableKey>,
    /// Whether to copy the rows that exist when capture first starts.
    pub copy: bool,
    /// Where capture first starts, in the source's own terms.
    pub start_at: Option<String>,
    /// The latest. A source with a [`History`] takes it once, and keeps its id.
    pub rewind: Option<Rewind>,
    /// A sink keeps the values of user-defined types as text, so it needs a copy when that text changes.
    pub keeps_types_as_text: bool,
}

/// All that one run of a source works with.
pub struct Capture {
    /// For a source that reads another stream.
    pub client: Client,
    /// The name of the worker that runs it.
    pub worker: String,
    /// As of the last commit; `None` if there has been none.
    pub position: Option<Bytes>,
    /// As of the last commit. It is for what may be large and changes only in parts, such as the list
    /// of tables or the places in many shards. See [`Transaction::set_state`].
    pub state: BTreeMap<String, Bytes>,
    pub writer: Writer,
    /// The `mark` of the latest durable commit of this run, and 0 before the first.
    pub durable: watch::Receiver<u64>,
    /// Take each whose id is above the last that was committed to, which the source keeps itself.
    /// Here `sinks` has ids, for `Change.only_for`.
    ///
    /// A new sink skips all until the first record that names it. So the COPY_BEGIN of every table
    /// of a request goes in one transaction, and with no table a COPY_COMPLETE names the sinks.
    pub copy_requests: watch::Receiver<Vec<CopyRequest>>,
    /// Answer each with [`Writer::caught_up`], once all is committed that the database had committed
    /// when it was received, all copy requests are taken, and no copy is left.
    pub catch_ups: mpsc::Receiver<CatchUp>,
    pub copy_gate: CopyGate,
    /// Call [`Reporter::running`] once changes are being captured.
    pub reporter: Reporter,
}

/// For a channel whose other end is gone, which happens only when the whole run ends.
pub(crate) fn stopping() -> Error {
    Error::transient("the task is stopping")
}
