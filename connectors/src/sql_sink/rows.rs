//! Writes rows: in bulk, and when that fails, in ever smaller parts and at last in source order.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;

use crate::reduce::{Step, reduce};
use crate::sink::Delivery;
use crate::v1::Change;
use crate::{Error, ErrorKind, Result, Table};

/// A failed run of up to so many changes is not split again.
const MAX_IN_ORDER: usize = 64;
const PARTS: usize = 8;

/// A change of a row, and where it goes.
pub(crate) struct Routed<'a, Target> {
    pub delivery: &'a Delivery,
    pub target: Arc<Target>,
    pub is_exact: bool,
}

/// Changes of one table, of which only the net effect has to be written.
pub(crate) struct Group<'a, Target> {
    pub target: &'a Target,
    pub is_exact: bool,
    pub changes: Vec<&'a Change>,
    /// Set if it is one change that is tried alone, and so is to blame for an error.
    pub delivery: Option<&'a Delivery>,
}

/// A connection in a transaction.
#[async_trait]
pub(crate) trait RowWriter: Send {
    type Target: Send + Sync;

    /// Notes the place that `undo` goes back to.
    async fn mark(&mut self) -> Result<()>;

    /// Gives `error` back if it cannot.
    async fn undo(&mut self, error: Error) -> Result<()>;

    /// In their order. The error is that of the first that fails.
    async fn write_groups(&mut self, groups: &[Group<'_, Self::Target>]) -> Result<()>;
}

/// All changes for one target must have the same `is_exact`.
pub(crate) async fn write_rows<W: RowWriter>(
    writer: &mut W,
    run: &[Routed<'_, W::Target>],
) -> Result<()> {
    let mut parts = Vec::from_iter(Some(run).filter(|run| !run.is_empty()));
    while let Some(part) = parts.pop() {
        writer.mark().await?;
        let error = match writer.write_groups(&by_target(part)).await {
            Err(error) if error.kind == ErrorKind::Transient => return Err(error),
            Err(error) => error,
            Ok(()) => continue,
        };
        tracing::debug!(changes = part.len(), %error, "a bulk write failed");
        writer.undo(error).await?;
        if part.len() <= MAX_IN_ORDER {
            writer.write_groups(&Vec::from_iter(part.iter().map(Group::alone))).await?;
        } else {
            parts.extend(part.chunks(part.len().div_ceil(PARTS)).rev());
        }
    }
    Ok(())
}

fn by_target<'a, Target>(run: &'a [Routed<'a, Target>]) -> Vec<Group<'a, Target>> {
    let mut groups: Vec<Group<Target>> = Vec::new();
    let mut places = HashMap::new();
    for routed in run {
        let at = *places.entry(Arc::as_ptr(&routed.target).addr()).or_insert(groups.len());
        match groups.get_mut(at) {
            Some(group) => group.changes.push(&routed.delivery.change),
            None => groups.push(Group { delivery: None, ..Group::alone(routed) }),
        }
    }
    groups
}

impl<'a, Target> Group<'a, Target> {
    fn alone(Routed { delivery, target, is_exact }: &'a Routed<'a, Target>) -> Self {
        let changes = vec![&delivery.change];
        Self { target, is_exact: *is_exact, changes, delivery: Some(delivery) }
    }

    pub fn steps(&self, table: &Table) -> Result<Vec<Step<'a>>> {
        let steps = reduce(table, self.is_exact, &self.changes);
        steps.map_err(|fault| blame(Error::stop(fault), self.delivery))
    }
}

/// Lays an error that will not pass at the change, if it is known.
pub(crate) fn blame(error: Error, delivery: Option<&Delivery>) -> Error {
    match delivery {
        Some(delivery) if error.kind == ErrorKind::Stop => delivery.refused(error),
        _ => error,
    }
}
