//! Mirrors real PostgreSQL servers with the real binary, and judges the result by asking the
//! databases. Nothing here uses the connectors' code.

mod cases;
mod fencing;
mod kills;
mod large_transaction;
mod outage;
mod slots;
mod support;
