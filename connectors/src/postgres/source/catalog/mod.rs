//! What the source reads from a database's catalog, and what it keeps there.

mod barrier;
mod description;
mod key_watch;
pub(super) mod publication;
mod queries;
mod survey;
pub(super) mod trigger;

pub(super) use self::barrier::{Barrier, Passed, wait_for_hidden_commits};
pub(super) use self::description::{Column, Description, Form, Leaf, TypeUse};
pub(super) use self::key_watch::KeyWatch;
pub(super) use self::queries::Catalog;
pub(super) use self::survey::{Finding, Requests, Survey, Surveyor};

pub(super) type Oid = u32;

/// Objects below it come with the server.
pub(super) const FIRST_USER_OID: Oid = 16384;
