//! Pipelines: the connectors, and the runtime that runs them. All of it uses the public SDK alone.
//!
//! - [`source`] and [`sink`] are the contracts that a connector keeps. `registry` finds one by URL.
//! - [`runtime`] is a worker: it runs the tasks that the leader assigns, and restarts those that fail.
//! - [`manage`] is the other side: creating, changing, waiting for and removing pipelines.
//! - `postgres`, `mysql`, `dynamodb`, `file` and `webhook` are the connectors. Those that keep tables share
//!   `translate`, `merge`, `sql_sink` and `reduce`, and [`verify`] compares their tables with a source's.
//! - [`format`](mod@format) writes changes as JSON, for files, webhooks and readers.
//!
//! The records between a source and a sink are defined in `proto/forebay/v1/changes.proto`.

mod blocking;
mod clock;
pub mod debezium;
#[cfg(feature = "dynamodb")]
mod dynamodb;
mod endpoint;
mod error;
mod file;
pub mod format;
pub mod http;
mod limiter;
pub mod location;
pub mod manage;
mod merge;
mod mysql;
mod postgres;
mod reduce;
mod registry;
pub mod runtime;
mod selection;
pub mod signature;
pub mod sink;
pub mod source;
mod sql_sink;
mod table;
mod tls;
mod translate;
mod url;
mod verify;
pub mod versioned;
mod webhook;

pub use endpoint::{Endpoint, Options};
pub use error::{Error, ErrorKind, Result};
pub use forebay_client::proto::v1;
pub use selection::Selection;
pub use table::{Table, Tables};
