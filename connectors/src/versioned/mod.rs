//! The versioned mirror: a sink that keeps every version of every row, and reads tables as of any
//! moment. `docs/mirror-storage.md` has the layout and its reasons.
//!
//! - `store` is the ordered key-value store, `rocks` the embedded one, and `keys` what goes where.
//! - `catalog` has the tables and `timeline` the transactions, both by offset.
//! - `engine` owns a store. `writer` applies changes, and sweeps, indexes and discards.
//! - `query` answers from what is committed, and `serve` waits for the rest and answers the leader.

mod catalog;
mod engine;
pub mod export;
mod keys;
mod literal;
mod order;
mod query;
mod rocks;
mod serve;
mod settings;
mod shape;
mod sink;
mod store;
mod stored;
#[cfg(test)]
mod tests;
mod timeline;
mod versions;
mod writer;

use self::query::{QueryError, Reader};
pub(crate) use self::serve::Queries;
pub(crate) use self::sink::new;

/// What runs beside a mirror's sink works with.
#[derive(Clone)]
pub(crate) struct Mirror {
    reader: Reader,
    export: Option<export::Schedule>,
}
