//! The PostgreSQL source against real servers. `tests/mirror` has the SQL cases and the kills.

mod adoption;
mod check;
mod connections;
mod copy;
mod history;
mod neighbours;
mod polling;
mod selection;
mod support;
mod trigger;
