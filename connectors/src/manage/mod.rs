//! Managing pipelines.
