//! PostgreSQL as a source and as a sink, and what the two share.
//!
//! - `url` reads the URL, `connect` makes connections, and `errors` sorts what goes wrong on them.
//! - `sql` writes names and text into statements, and `values` turns the server's text into values.
//! - `inspect` serves a verification. It shares the ranges of `keys` with the copy.

mod connect;
mod errors;
mod inspect;
mod keys;
pub(crate) mod sink;
pub(crate) mod source;
pub(crate) mod sql;
mod url;
pub(crate) mod values;
