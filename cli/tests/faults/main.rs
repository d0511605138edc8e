//! Real nodes under the faults that need root: power cuts, partitions, and disks that fail.
//!
//! Each test runs itself again in a sandbox, so nothing here touches the machine's network or mounts.

mod disks;
mod lab;
mod links;
mod planted_bugs;
mod power;
mod sandboxed;
mod seeds;
mod support;
