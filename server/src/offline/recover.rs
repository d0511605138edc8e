//! Makes a cluster of one from a survivor, when the majority is lost for good.

use std::path::Path;

use prost::Message;

use crate::cluster::bootstrap::founders;
use crate::config::Config;
use crate::disk::{DataDir, blocking};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::log::{Entry, Kind};
use crate::pb::{LogId, Vote, id_text};
use crate::store::Index;

/// Makes the stopped node in `data_dir` the only member of a new cluster, and returns that cluster's
/// id. All that its log holds counts as committed, and all that it lacks is lost.
///
/// Every stream gets a new id with the cluster, so a client or sink that has seen more than this node
/// has stops with an error, instead of skipping records whose offsets are used again.
pub async fn recover(data_dir: &Path) -> Result<String> {
    let config = Config { data_dir: data_dir.to_owned(), ..Config::default() };
    let cluster_id = rand::random_range(1..=u64::MAX);
    let host = blocking(move || {
        let dir = DataDir::open(&config.data_dir)?;
        // It may have rows of committed entries that this node applied and never synced.
        Index::destroy(&dir.index_dir())?;
        let host = Host::open(config, dir)?;
        if host.log.last().is_none() {
            let path = host.dir.path().display();
            return Err(Error::Config(format!(
                "the node in {path} has an empty log; recover from one that has data"
            )));
        }
        // First, so that after a crash half-way the old cluster can never hear from this node.
        host.dir.update_identity(|identity| {
            identity.cluster_id = cluster_id;
            identity.founders = None;
            identity.joined = true;
        })?;
        Ok(host)
    })
    .await?;

    let log = &host.log;
    let term =
        1 + log.vote().map_or(0, |vote| vote.term).max(log.last().map_or(0, |last| last.term));
    log.save_vote(Vote { term, node_id: host.id, committed: false }).await?;
    // When the node starts, it corrects its address if that is not the one that it has then.
    let known = host
        .store
        .machine()
        .applied
        .membership
        .as_ref()
        .and_then(|members| members.addresses.get(&host.id).cloned());
    let alone = founders([(host.id, known.unwrap_or_else(|| host.config.listen.clone()))]);
    let id = LogId { term, index: log.indexes().end };
    let entry =
        Entry { id, kind: Kind::Membership, body: alone.encode_to_vec().into(), parts: Vec::new() };
    log.append(vec![entry], Box::new(drop)).await?;
    log.wait_durable(id.index + 1).await?;
    log.close().await;
    Ok(id_text(cluster_id))
}
