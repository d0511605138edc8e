//! Tests of the Rust SDK against real `forebay serve` processes.

mod proxy;
mod support;

mod admin;
mod connecting;
mod consuming;
mod failover;
mod lost_answers;
mod producing;
mod pushback;
mod reading;
mod transactions;
mod transforming;
