//! Work on the data directory of a node that is stopped.

mod doctor;
mod recover;

pub use doctor::{Diagnosis, Fault, Unreadable, diagnose};
pub use recover::recover;
