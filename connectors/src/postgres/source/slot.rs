//! The replication slot: making it, taking it from a predecessor, and telling when it has lost changes.

use std::fmt::Display;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_postgres::Client;

use super::Config;
use super::position::Lsn;
use crate::postgres::sql;
use crate::source::copy_requests;
use crate::{Error, Result};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Slot {
    /// The server sends nothing that committed below it. `None` while the slot is being created.
    pub confirmed: Option<Lsn>,
    pub is_invalidated: bool,
    /// Whether it is a pgoutput slot of this database, that sends transactions at their commit.
    pub is_usable: bool,
    /// The process that is reading it, and whether that is this pipeline's.
    pub reader: Option<(i32, bool)>,
}

pub(super) async fn find(client: &Client, config: &Config, name: &str) -> Result<Option<Slot>> {
    let find = "
        SELECT s.confirmed_flush_lsn::text,
            s.wal_status IS NOT DISTINCT FROM 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,
            coalesce(s.plugin = 'pgoutput' AND s.database = current_database(), false) AND NOT s.two_phase,
            s.active_pid, coalesce(a.application_name = $2, false)
        FROM pg_replication_slots s LEFT JOIN pg_stat_activity a ON a.pid = s.active_pid
        WHERE s.slot_name = $1";
    let Some(row) = client.query_opt(find, &[&name, &config.name]).await? else {
        return Ok(None);
    };
    Ok(Some(Slot {
        confirmed: row.try_get::<_, Option<&str>>(0)?.map(str::parse).transpose()?,
        is_invalidated: row.try_get(1)?,
        is_usable: row.try_get(2)?,
        reader: row.try_get::<_, Option<i32>>(3)?.zip(Some(row.try_get(4)?)),
    }))
}

/// Finds the slot once nobody reads it. An earlier run that is frozen or cut off may still hold it.
pub(super) async fn free(client: &Client, config: &Config, name: &str) -> Result<Option<Slot>> {
    let deadline = Instant::now() + RELEASE_TIMEOUT;
    loop {
        let slot = find(client, config, name).await?;
        let Some((pid, is_ours)) = slot.as_ref().and_then(|slot| slot.reader) else {
            return Ok(slot);
        };
        if Instant::now() >= deadline {
            return Err(Error::transient(in_use(name, pid)));
        }
        if is_ours {
            client.execute("SELECT pg_terminate_backend($1)", &[&pid]).await?;
        }
        sleep(Duration::from_millis(50)).await;
    }
}

pub(super) fn in_use(name: &str, pid: i32) -> String {
    format!("the slot {name} is being read by process {pid}; stop the program that reads it")
}

/// It waits for the transactions that are running, in every database of the server.
pub(super) async fn create_own(client: &Client, config: &Config) -> Result<Lsn> {
    let create = "SELECT lsn::text FROM pg_create_logical_replication_slot($1, 'pgoutput')";
    let created = client.query_one(create, &[&config.name]).await;
    let row = created.map_err(|error| Error::from(error).context("cannot create the slot"))?;
    row.try_get::<_, &str>(0)?.parse()
}

pub(super) async fn remove_own(client: &Client, config: &Config) -> Result<()> {
    if free(client, config, &config.name).await?.is_some() {
        client.execute("SELECT pg_drop_replication_slot($1)", &[&config.name]).await?;
    }
    Ok(())
}

/// Where an adopted slot is to be read from, or why it cannot be.
pub(super) fn adopt(slot: Option<&Slot>, name: &str, start_at: Option<Lsn>) -> Result<Lsn> {
    let fault = match (slot, start_at) {
        (None, _) => format!(
            "does not exist; check its name in pg_replication_slots, or to start from now, create it \
             with SELECT pg_create_logical_replication_slot({}, 'pgoutput')",
            sql::literal(name)
        ),
        (Some(Slot { is_usable: false, .. }), _) => {
            "is not a pgoutput slot of this database, without two-phase decoding; name one that is"
                .into()
        }
        (Some(Slot { is_invalidated: true, .. } | Slot { confirmed: None, .. }), _) => {
            "is invalidated or unfinished; drop it and create it again".into()
        }
        (Some(Slot { confirmed: Some(confirmed), .. }), Some(start_at))
            if start_at < *confirmed =>
        {
            format!(
                "is at {confirmed}, and no longer has the changes from {start_at}; start there or later"
            )
        }
        (Some(Slot { confirmed: Some(confirmed), .. }), _) => {
            return Ok(start_at.unwrap_or(*confirmed));
        }
    };
    Err(Error::stop(format!("the slot {name} {fault}")))
}

/// Checks that the slot still has all that comes after `lsn`. The server itself would just skip ahead.
pub(super) fn verify(slot: Option<&Slot>, config: &Config, lsn: Lsn) -> Result<()> {
    let fault = match slot {
        None => "no longer exists".to_owned(),
        Some(Slot { is_invalidated: true, .. }) => {
            "was invalidated, as by max_slot_wal_keep_size".to_owned()
        }
        Some(Slot { is_usable: true, confirmed: Some(confirmed), .. }) if *confirmed <= lsn => {
            return Ok(());
        }
        Some(Slot { is_usable: true, confirmed: Some(confirmed), .. }) => {
            format!("was advanced to {confirmed} by something else")
        }
        Some(_) => "was replaced by another".to_owned(),
    };
    let name = config.slot();
    Err(broken(
        config,
        format_args!("the replication slot {name} {fault}, so the changes after {lsn} are lost"),
    ))
}

/// Capture cannot go on from its position.
pub(super) fn broken(config: &Config, cause: impl Display) -> Error {
    copy_requests::needs_restart(&config.settings, cause)
}
