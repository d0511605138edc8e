//! `forebay verify`, with real servers and the real binary.

mod accounts;
mod commands;
mod engines;
mod keys;
mod load;
mod report;
mod schedule;
mod standby;
mod stops;
mod support;
mod tables;
