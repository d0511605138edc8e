//! What the sinks that keep tables have in common, whatever their engine.
//!
//! - `session` sorts changes into runs of rows and changes of whole tables, for an engine's [`Keeper`].
//! - `rows` writes a run in bulk, and finds the change at fault when that fails.
//! - `state` and `shape` are what a sink knows of each table. `renames` frees names that are wanted.

pub(crate) mod renames;
mod rows;
mod session;
mod shape;
mod state;

pub(crate) use self::rows::{Group, Routed, RowWriter, blame, write_rows};
pub(crate) use self::session::{Keeper, Routes, TableSession, is_row};
pub(crate) use self::shape::{Basis, Shape, with_id};
pub(crate) use self::state::{State, strictness};
