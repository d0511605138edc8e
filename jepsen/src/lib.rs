//! Runs real Forebay nodes under faults, records what their clients saw, and checks that history
//! against Forebay's promises. It shares no code with the server.

pub mod check;
pub mod edn;
pub mod history;
pub mod lab;
pub mod nemesis;
pub mod report;
pub mod run;
pub mod workload;
