//! Work on the data directory of a node that is stopped.

mod doctor;
mod recover;
mod salvage;

pub use doctor::{Diagnosis, Fault, Kept, Loss, Unreadable, diagnose};
pub use recover::Recovery;
