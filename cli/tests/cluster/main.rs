//! Tests of the log's promises against clusters of real `forebay serve` processes.
//!
//! Most go through plain gRPC, because the SDK would hide the retries and refusals under test.

mod api;
mod support;

mod bad_data_directory;
mod bad_requests;
mod big_transaction;
mod consume_transform_produce;
mod crash_during_append;
mod fencing;
mod groups;
mod grpc_tools;
mod leadership;
mod membership;
mod reads;
mod retention;
mod retries;
mod transactions;
mod wiped_nodes;
