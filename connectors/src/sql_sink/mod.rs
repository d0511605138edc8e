//! What the sinks that keep tables have in common, whatever their engine.
//!
//! - `session` sorts changes into runs of rows and changes of whole tables, for an engine's `keeper`.
//! - `rows` writes a run in bulk, and finds the change at fault when that fails.
//! - `inventory` is what a sink knows of each table: its `state` and its `shape`.
//! - `renames` frees names that are wanted, and `faults` words the errors that engines share.

pub(crate) mod faults;
mod inventory;
mod keeper;
pub(crate) mod renames;
mod rows;
mod session;
mod shape;
mod state;

pub(crate) use self::inventory::{Inventory, KeptTable, Routes, Staging};
pub(crate) use self::keeper::{Copier, Keeper};
pub(crate) use self::rows::{Group, Routed, RowWriter, blame, write_rows};
pub(crate) use self::session::TableSession;
pub(crate) use self::shape::{Basis, Shape, with_id};
pub(crate) use self::state::{State, strictness};
