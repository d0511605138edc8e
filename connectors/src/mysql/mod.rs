//! MySQL and MariaDB as a source and as a sink, and what the two share.
//!
//! - `database` reads the URL, and `connection` speaks the protocol.
//! - `sql` writes names and values into statements, and `values` reads them from a SELECT.
//! - `binlog` reads them from events. Both ways give equal rows, by the mappings of `charset`.
//! - `schema` follows DDL, and `column` reads the columns that it describes.
//! - `inspect` serves a verification. It shares the ranges of `keys` with the copy.

pub(crate) mod binlog;
mod charset;
mod column;
mod connection;
mod database;
mod errors;
mod grants;
mod input;
mod inspect;
mod json_constant;
mod keys;
pub(crate) mod schema;
pub(crate) mod sink;
pub(crate) mod source;
pub(crate) mod sql;
pub(crate) mod values;

pub(crate) use self::charset::{Charset, Charsets};
pub(crate) use self::connection::{Connection, Dump, Outcome, SQL_MODE, Start, TextRow, Until};
pub(crate) use self::database::{Database, Host};
pub(crate) use self::errors::{Failure, ServerError};
