//! Mirrors real MySQL and MariaDB servers with the real binary, and judges the result by asking the
//! databases. Nothing here uses the connectors' code.

mod bank;
mod cases;
mod failover;
mod large_transaction;
mod outage;
mod random;

const FOREBAY: &str = env!("CARGO_BIN_EXE_forebay");
/// The name of a test's only pipeline, and of its database on each server.
const SHOP: &str = "shop";
