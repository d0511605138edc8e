//! The runtime: a worker, which runs the tasks and errands that the leader assigns to it.
//!
//! `worker` keeps in step with the leader. It gives each task a `task` supervisor, which starts the
//! `source` or `sink` again whenever it fails. `audit` runs beside a source, and `verify` and `mirror`
//! beside a sink.

mod audit;
mod errand;
mod mirror;
mod report;
mod sink;
mod source;
mod task;
mod verify;
mod worker;

use forebay_client::Reason;

pub(crate) use self::audit::Ledger;
pub(crate) use self::report::Reporter;
pub use self::sink::parking::parked_from;
pub(crate) use self::sink::parking::{PARKED_STREAM, REPLAYED_GROUP};
pub(crate) use self::task::CatchUp;
pub use self::worker::{THREAD_NAME, WorkerConfig, run_worker};
use crate::Result;

/// The result of a call, or `None` if it failed for this reason.
pub(crate) fn unless<T>(reason: Reason, result: forebay_client::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.reason() == Some(reason) => Ok(None),
        result => Ok(Some(result?)),
    }
}
