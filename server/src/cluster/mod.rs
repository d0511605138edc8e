//! How nodes find each other, form a cluster, join it and leave it.

pub(crate) mod bootstrap;
pub(crate) mod members;
mod peers;
pub(crate) mod service;
pub(crate) mod transfer;

pub(crate) use peers::{Lane, MAX_MESSAGE_BYTES, Peers, check_address};
