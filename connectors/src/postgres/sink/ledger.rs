//! The schema `_forebay` in the target: who holds each sink, how far it has got, and what it has
//! made. These tables are a stored format.

use prost::Message;
use tokio_postgres::error::SqlState;
use xxhash_rust::xxh3::xxh3_64;

use super::link::Link;
use crate::postgres::sql;
use crate::sink::{Holder, Identity, Progress};
use crate::sql_sink::faults::replaced;
use crate::v1::TableName;
use crate::{Error, Result};

pub(super) const SCHEMA: &str = "_forebay";
pub(super) const TABLES: &str = "_forebay.sinks, _forebay.tables, _forebay.types, _forebay.labels, \
    _forebay.members, _forebay.merges";

/// Held while the tables are made or removed.
const LOCK_SQL: &str = "SELECT pg_advisory_xact_lock(hashtext('_forebay'))";

const CREATE_SQL: &str = "
    CREATE TABLE IF NOT EXISTS _forebay.sinks (
        sink_id text PRIMARY KEY, pipeline text NOT NULL, sink text NOT NULL,
        stream_id text, generation bigint, holder text NOT NULL DEFAULT '',
        backend_pid int, backend_start timestamptz,
        next_offset bigint, progress bytea);
    CREATE TABLE IF NOT EXISTS _forebay.tables (
        sink_id text, table_id text, PRIMARY KEY (sink_id, table_id),
        namespace text NOT NULL, name text NOT NULL, UNIQUE (namespace, name, sink_id),
        state text NOT NULL, has_foreign_rows bool NOT NULL, shape bytea NOT NULL, staged bytea);
    CREATE TABLE IF NOT EXISTS _forebay.types (
        sink_id text, type_id text, PRIMARY KEY (sink_id, type_id),
        namespace text NOT NULL, name text NOT NULL, definition bytea NOT NULL);
    CREATE TABLE IF NOT EXISTS _forebay.labels (
        sink_id text, type_id text, PRIMARY KEY (sink_id, type_id), labels bytea NOT NULL);
    CREATE TABLE IF NOT EXISTS _forebay.members (
        sink_id text, merge_id text, table_id text, PRIMARY KEY (merge_id, sink_id, table_id),
        origin text NOT NULL, state text NOT NULL, seating text NOT NULL);
    CREATE TABLE IF NOT EXISTS _forebay.merges (
        merge_id text PRIMARY KEY, namespace text NOT NULL, name text NOT NULL, layout text NOT NULL)";

const EXISTS_SQL: &str = "SELECT to_regclass('_forebay.sinks') IS NOT NULL";

/// Ends the backend that a holder recorded. The start time tells it from a later one with its pid.
const END_BACKEND_SQL: &str = "
    SELECT pg_terminate_backend(a.pid)
    FROM _forebay.sinks s JOIN pg_stat_activity a
        ON (a.pid, a.backend_start, a.datname) = (s.backend_pid, s.backend_start, current_database())
    WHERE s.sink_id = $1 AND s.holder = coalesce($2, s.holder) AND a.usename = session_user";

/// The right to write as a sink, until another takes it.
pub(super) struct Hold {
    pub sink_id: String,
    /// Random.
    token: String,
}

impl Hold {
    /// Each step is a transaction of its own, so one who is paused here keeps nobody waiting.
    pub async fn take(
        link: &mut Link,
        identity: &Identity,
        holder: &Holder,
    ) -> Result<(Self, Option<Progress>)> {
        const ADD_SQL: &str = "INSERT INTO _forebay.sinks (sink_id, pipeline, sink)
            SELECT $1, $2, $3 WHERE NOT EXISTS (SELECT FROM _forebay.sinks WHERE sink_id = $1)
            ON CONFLICT DO NOTHING";
        const EARLIER_SQL: &str = "SELECT holder FROM _forebay.sinks
            WHERE sink_id = $1 AND (stream_id = $2 AND generation > $3) IS NOT TRUE";
        const TAKE_SQL: &str = "UPDATE _forebay.sinks
            SET stream_id = $2, generation = $3, holder = $4, backend_pid = pg_backend_pid(),
                backend_start = (SELECT backend_start FROM pg_stat_get_activity(pg_backend_pid()))
            WHERE sink_id = $1 AND holder = $5 RETURNING progress";

        create_tables(link).await?;
        let (Identity { id, pipeline, sink, .. }, stream_id) = (identity, &holder.stream_id);
        let (generation, token) =
            (holder.generation.cast_signed(), uuid::Uuid::new_v4().simple().to_string());
        link.query(ADD_SQL, &[id, pipeline, sink]).await?;
        let earlier = link.query_opt(EARLIER_SQL, &[id, stream_id, &generation]).await?;
        let earlier: String = earlier.ok_or_else(replaced)?.get(0);
        // It may be paused in a transaction, with rows locked.
        link.query(END_BACKEND_SQL, &[id, &earlier]).await?;
        let taken =
            link.query_opt(TAKE_SQL, &[id, stream_id, &generation, &token, &earlier]).await?;
        let progress =
            taken.ok_or_else(replaced)?.get::<_, Option<&[u8]>>(0).map(decode).transpose()?;
        Ok((Self { sink_id: id.clone(), token }, progress))
    }

    /// Commits the open transaction with the progress, if the hold has not been lost.
    pub async fn commit(&self, link: &mut Link, progress: &Progress) -> Result<()> {
        let encoded = bytes::Bytes::from(progress.encode_to_vec());
        let update = format!(
            "UPDATE _forebay.sinks SET next_offset = {}, progress = '\\x{encoded:x}' WHERE {} RETURNING 1",
            progress.offset,
            self.is_held()
        );
        commit_if_any(link, &update).await
    }

    /// Commits the transaction of a second connection, if the hold has not been lost.
    pub async fn commit_aside(&self, link: &mut Link) -> Result<()> {
        commit_if_any(
            link,
            &format!("SELECT FROM _forebay.sinks WHERE {} FOR SHARE", self.is_held()),
        )
        .await
    }

    fn is_held(&self) -> String {
        format!("sink_id = {} AND holder = '{}'", sql::literal(&self.sink_id), self.token)
    }

    /// The name of a table or type that the sink keeps for a while, for the object with this id.
    pub fn scratch_name(&self, kind: &str, id: &str) -> TableName {
        let name = format!("{kind}_{}_{:016x}", self.sink_id, xxh3_64(id.as_bytes()));
        TableName { namespace: SCHEMA.to_owned(), name }
    }
}

/// With no row the division fails, and the commit is never reached.
async fn commit_if_any(link: &mut Link, rows: &str) -> Result<()> {
    match link.commit_with(&format!("WITH held AS ({rows}) SELECT 1 / count(*) FROM held")).await {
        Err(error) if error.code() == Some(&SqlState::DIVISION_BY_ZERO) => Err(replaced()),
        committed => committed.map_err(|error| link.explain(error)),
    }
}

pub(super) fn decode<T: Message + Default>(bytes: &[u8]) -> Result<T> {
    T::decode(bytes).map_err(|error| {
        Error::stop(format!(
            "the target's schema {SCHEMA} is damaged ({error}); add the sink afresh"
        ))
    })
}

async fn create_tables(link: &mut Link) -> Result<()> {
    if link.holds(EXISTS_SQL, &[]).await? {
        return Ok(());
    }
    // Even with IF NOT EXISTS it needs a privilege, which one who was given the schema may lack.
    let has_schema = link.holds("SELECT to_regnamespace('_forebay') IS NOT NULL", &[]).await?;
    let schema = if has_schema { "" } else { "CREATE SCHEMA IF NOT EXISTS _forebay" };
    let created = link.batch_execute(&format!("{LOCK_SQL}; {schema}; {CREATE_SQL}")).await;
    created.map_err(|error| {
        Error::from(error).context(format_args!("cannot create the schema {SCHEMA}"))
    })
}

/// Removes all that is this sink's, and the schema with the last sink.
pub(super) async fn clean_up(link: &mut Link, sink_id: &str) -> Result<()> {
    const SCRATCH_SQL: &str = "
        SELECT format('DROP %s _forebay.%I', CASE typtype WHEN 'e' THEN 'TYPE' ELSE 'TABLE' END, typname)
        FROM pg_type
        WHERE typnamespace = '_forebay'::regnamespace AND typtype IN ('c', 'e')
            AND strpos(typname, $1) > 0
        ORDER BY typtype";

    if !link.holds(EXISTS_SQL, &[]).await? {
        return Ok(());
    }
    link.query(END_BACKEND_SQL, &[&sink_id, &None::<&str>]).await?;
    link.begin().await?;
    link.batch_execute(LOCK_SQL).await?;
    for table in TABLES.split(", ").filter(|table| *table != "_forebay.merges") {
        link.execute(&format!("DELETE FROM {table} WHERE sink_id = $1"), &[&sink_id]).await?;
    }
    crate::merge::clean_up(link).await?;
    for drop in link.query(SCRATCH_SQL, &[&sink_id]).await? {
        link.run(drop.get(0)).await?;
    }
    // The second look, under the lock, sees a sink that has only just come.
    for lock in ["", "LOCK _forebay.sinks IN EXCLUSIVE MODE"] {
        link.batch_execute(lock).await?;
        if link.holds("SELECT EXISTS (SELECT FROM _forebay.sinks)", &[]).await? {
            return Ok(link.commit_with("").await?);
        }
    }
    // They may belong to another role, and a source may keep things of its own in the schema.
    const KEPT: [SqlState; 2] =
        [SqlState::INSUFFICIENT_PRIVILEGE, SqlState::DEPENDENT_OBJECTS_STILL_EXIST];
    for drop in [&format!("DROP TABLE {TABLES}"), "DROP SCHEMA _forebay"] {
        link.mark().await?;
        match link.batch_execute(drop).await {
            Err(error) if error.code().is_some_and(|code| KEPT.contains(code)) => {
                link.undo().await?
            }
            dropped => dropped?,
        }
    }
    Ok(link.commit_with("").await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tables_are_as_the_first_release_made_them() {
        crate::frozen::assert_keeps_tables(CREATE_SQL, include_str!("ledger-1.txt"));
    }
}
