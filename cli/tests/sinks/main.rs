//! The sinks, with real servers and the real binary: what is in a target beforehand, what it refuses,
//! and what happens when it and the stream disagree. `tests/mirror` has the plain mirrors.

mod connections;
mod constraints;
mod copies;
mod files;
mod own_tables;
mod positions;
mod refusals;
mod schema_changes;
mod support;
