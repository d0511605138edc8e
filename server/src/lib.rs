//! A Forebay node: a Raft-replicated log of transactions, served over gRPC. [`serve`] runs one.
//!
//! A write flows one way:
//!
//! ```text
//! api (check) → admission (is there room?) → raft (order, replicate) → log (write, sync)
//!             → state (apply) → store (index, wake readers) → reply
//! ```
//!
//! The Raft log is the data. A batch is written once on each node, in `log`, and readers are served
//! from there. All else is derived from the log, and `upkeep` frees and repairs it in the background.

mod admission;
mod api;
mod cluster;
mod config;
mod disk;
mod dispatch;
mod error;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod host;
mod leases;
mod log;
mod node;
pub mod offline;
mod pb;
mod planted;
mod raft;
mod repair;
mod serve;
mod state;
mod store;
mod upkeep;

pub use config::Config;
pub use error::Error;
pub use serve::{Addresses, serve};
