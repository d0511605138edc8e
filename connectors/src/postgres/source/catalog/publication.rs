//! The pipeline's own publication: a list of leaves, each of which has a replica identity.

use tokio_postgres::error::SqlState;

use super::queries::MAY_PUBLISH;
use super::{Catalog, Leaf, Oid};
use crate::Result;
use crate::postgres::source::Config;
use crate::postgres::sql;

/// Leaves in one statement, which holds a lock on each.
const BATCH: usize = 100;

pub(crate) async fn exists(catalog: &Catalog, config: &Config) -> Result<bool> {
    let find = "SELECT FROM pg_publication WHERE pubname = $1";
    Ok(catalog.client.query_opt(find, &[&config.publication()]).await?.is_some())
}

pub(crate) async fn create(catalog: &Catalog, config: &Config) -> Result<()> {
    let create =
        format!("CREATE PUBLICATION {} WITH ({})", sql::name(&config.name), options(catalog));
    Ok(catalog.client.batch_execute(&create).await?)
}

/// Sets its options, which also has the server forget which tables it took to be published. Servers
/// from before May 2025 can go on missing a table that was added while a transaction was writing it.
pub(crate) async fn refresh(catalog: &Catalog, config: &Config) -> Result<()> {
    if config.adopted_publication.is_none() {
        let set =
            format!("ALTER PUBLICATION {} SET ({})", sql::name(&config.name), options(catalog));
        catalog.client.batch_execute(&set).await?;
    }
    Ok(())
}

fn options(catalog: &Catalog) -> String {
    // From 18 on, an UPDATE fails if the replica identity has a column that is not published.
    let generated =
        if catalog.version >= 180_000 { ", publish_generated_columns = stored" } else { "" };
    format!(
        "publish = 'insert, update, delete, truncate', publish_via_partition_root = false{generated}"
    )
}

/// Adds or drops leaves. One that is locked or has just changed is left for the next time.
pub(super) async fn alter(
    catalog: &Catalog,
    config: &Config,
    adding: bool,
    leaves: &[&Leaf],
) -> Result<()> {
    for batch in leaves.chunks(BATCH) {
        // A batch gives up well before a deadlock could cost the user a transaction. A single leaf
        // holds nothing while it waits, and waits long enough for an autovacuum to yield.
        if batch.len() == 1 || !try_alter(catalog, config, adding, batch, "5ms").await? {
            for leaf in batch {
                try_alter(catalog, config, adding, &[leaf], "1500ms").await?;
            }
        }
    }
    Ok(())
}

async fn try_alter(
    catalog: &Catalog,
    config: &Config,
    adding: bool,
    leaves: &[&Leaf],
    lock_timeout: &str,
) -> Result<bool> {
    let names: Vec<_> = leaves.iter().map(|leaf| format!("ONLY {}", leaf.sql)).collect();
    let alter = format!(
        "BEGIN; SET LOCAL lock_timeout = '{lock_timeout}'; ALTER PUBLICATION {} {} TABLE {}",
        sql::name(&config.name),
        if adding { "ADD" } else { "DROP" },
        names.join(", ")
    );
    // Now that they are locked: the names still meant these leaves, and they still have identities.
    let count = format!(
        "SELECT count(*) FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
             JOIN pg_class c ON c.oid = r.prrelid
         WHERE p.pubname = $1 AND c.oid = ANY ($2) AND (NOT $3 OR {MAY_PUBLISH})"
    );
    let is_done = match catalog.client.batch_execute(&alter).await {
        Ok(()) => {
            let oids: Vec<Oid> = leaves.iter().map(|leaf| leaf.oid).collect();
            let row = catalog.client.query_one(&count, &[&config.name, &oids, &adding]).await?;
            row.try_get::<_, i64>(0)? == if adding { oids.len() as i64 } else { 0 }
        }
        Err(error) if error.code().is_some_and(is_overtaken) => false,
        Err(error) => return Err(error.into()),
    };
    catalog.client.batch_execute(if is_done { "COMMIT" } else { "ROLLBACK" }).await?;
    Ok(is_done)
}

/// Whether the user's DDL, or the trigger inside it, can have caused this error.
fn is_overtaken(code: &SqlState) -> bool {
    ["22", "23", "3F", "40", "42", "55"].iter().any(|class| code.code().starts_with(class))
}
