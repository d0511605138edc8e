//! Changes as JSON.
