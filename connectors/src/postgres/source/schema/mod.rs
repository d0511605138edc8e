//! From descriptions to schemas, from text to values, and from one version of a table to the next.

mod entry;
mod evolution;
mod key;
mod layout;
mod shape;
mod tracker;
mod types;
mod version;

pub(super) use self::key::{Obstacle, choose_key, has_column};
pub(super) use self::layout::Layout;
pub(super) use self::tracker::{Effects, Tracker};
pub(super) use self::version::{Scope, Version};
pub(super) use crate::postgres::values;
