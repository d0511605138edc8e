//! What a user does to a pipeline: the operations behind `forebay pipeline` and `forebay sink`.
//!
//! Each is a few changes of the stored definition, and errands that a worker runs, since the caller
//! may neither reach the databases nor have their passwords. Any of them may be cancelled and run
//! again. Nothing here prints, and nothing that it returns holds a password.

mod address;
mod apply;
mod audit;
mod check;
mod copy;
mod definition;
mod errand;
mod error;
mod parked;
mod plan;
mod refusals;
mod remove;
mod rewind;
mod running;
mod status;
mod stored;
mod verify;

pub use self::apply::{Applied, Care, add_sink, apply, create};
pub use self::audit::{Audited, audit};
pub use self::check::check;
pub(crate) use self::copy::copy_for_sink;
pub use self::copy::{Recopy, recopy};
pub use self::definition::{
    Definition, endpoint, keeps_tables, name_for_sink, takes_lines, validate_sink,
};
pub use self::error::{Error, Finding, Findings, Result};
pub use self::parked::parked;
pub use self::plan::{Change, Plan, plan};
pub use self::refusals::{Parked, allow_destructive, park, replay};
pub use self::remove::{remove, remove_sink};
pub use self::rewind::rewind;
pub use self::running::{CaughtUp, pause, resume, wait};
pub use self::status::{Status, Task, list, status};
pub use self::verify::{Verified, verify};
