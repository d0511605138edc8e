//! Tests of pipelines' commands and runtime as a user meets them, against real nodes and a real
//! PostgreSQL server. What the connectors make of each change is tested in the crates beside this one.

mod support;

mod bad_input;
mod copies;
mod definitions;
mod limits;
mod passwords;
mod removal;
mod stops;
mod workers;
