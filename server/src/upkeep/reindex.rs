//! Rebuilds an index that was lost or has failed, while the node goes on applying.
//!
//! Every retained payload comes after the snapshot, so replaying from there on a scratch state makes
//! every row that matters.

use crate::disk::blocking;
use crate::error::{Error, Result};
use crate::node::Node;
use crate::store::Health;

pub(super) async fn rebuild_if_broken(node: &Node) -> Result<()> {
    let store = node.host.store.clone();
    if store.index.health() == Health::Sound {
        return Ok(());
    }
    tracing::warn!("rebuilding the index from the log");
    let mut scratch = {
        let store = store.clone();
        blocking(move || store.start_index_rebuild()).await?
    };
    // The rows of later entries go into the new index by themselves.
    let end_index = store.machine().end_index();
    while scratch.end_index() < end_index {
        let page = node.repairer.heads(scratch.end_index()..end_index, true).await;
        for entry in page.map_err(|error| Error::Index(error.to_string()))? {
            let mut effects = Vec::new();
            let _same_outcome_as_before = scratch.apply(entry, &mut effects)?;
            effects.into_iter().for_each(|effect| store.index.record(effect));
            store.spill_if_needed().await;
            tokio::task::coop::consume_budget().await;
        }
    }
    blocking(move || store.index.finish_rebuild(end_index)).await?;
    tracing::info!("the index has been rebuilt");
    Ok(())
}
