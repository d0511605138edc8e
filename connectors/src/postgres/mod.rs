//! PostgreSQL as a source and as a sink, and what the two share.

pub(crate) mod sink;
pub(crate) mod source;
