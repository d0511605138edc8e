//! PostgreSQL as a source and as a sink, and what the two share.

mod connect;
mod errors;
pub(crate) mod sink;
pub(crate) mod source;
mod sql;
mod tls;
mod url;
