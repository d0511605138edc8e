//! Pipelines: the connectors, and the runtime that runs them. All of it uses the public SDK alone.
//!
//! - `source` and [`sink`] are the contracts that a connector keeps. `registry` finds one by URL.
//! - [`runtime`] is a worker: it runs the tasks that the leader assigns, and restarts those that fail.
//! - [`manage`] is the other side: creating, changing, waiting for and removing pipelines.
//! - `postgres` and `mysql` are sources and sinks. As sinks they share `translate`, `merge`, `sql_sink`
//!   and `reduce`, and `verify` compares their tables with a source's.
//! - `dynamodb` is a source. [`debezium`] takes events over [`http`], and is a source of them.
//! - `file`, `webhook` and [`versioned`], the mirror that keeps every version of a row, are sinks.
//! - [`format`](mod@format) writes changes as JSON, for files, webhooks and readers.
//! - `source_text` reads the sources' dates, arrays and type names, for formats and exports.
//! - [`signature`] signs webhooks and checks ingest, and [`location`] opens a directory or a bucket.
//!
//! The records between a source and a sink are defined in `proto/forebay/v1/changes.proto`.

mod blocking;
mod clock;
pub mod debezium;
mod disk;
#[cfg(feature = "dynamodb")]
mod dynamodb;
mod endpoint;
mod error;
mod file;
pub mod format;
#[cfg(test)]
mod frozen;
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
mod source;
mod source_text;
mod sql_sink;
mod table;
mod tls;
mod translate;
mod url;
mod verify;
pub mod versioned;
mod webhook;

pub(crate) use endpoint::{Endpoint, Options};
pub use error::{Error, ErrorKind, Result};
pub use forebay_client::proto::v1;
pub(crate) use selection::Selection;
pub use selection::unescaped;
pub use table::{Table, Tables};
