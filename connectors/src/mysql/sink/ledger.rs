//! The tables `_forebay_*` in the target: who holds each sink, how far it has got, and what it has
//! made. They are a stored format.
//!
//! A holder's connection has a user lock, which the server gives up only when the connection has
//! ended and its last statement is over. So whoever has the lock knows that no earlier DDL is running.

use bytes::Bytes;
use prost::Message;

use super::merging::Reader;
use crate::mysql::{Connection, Database, Failure, sql};
use crate::sink::{Holder, Identity, Progress};
use crate::sql_sink::faults::replaced;
use crate::v1::TableName;
use crate::{Error, Result};

/// It starts the name of each table of the sink's own, and is their database if the URL has none.
pub(super) const PREFIX: &str = "_forebay";

/// By their names after the prefix, with their columns. The first tells whether any sink is left.
const TABLES: &[(&str, &str)] = &[
    (
        "sinks",
        "sink_id char(32) PRIMARY KEY, pipeline text NOT NULL, sink text NOT NULL,
        stream_id varchar(255), generation bigint unsigned, holder char(32) NOT NULL DEFAULT '',
        next_offset bigint unsigned, progress blob,
        applied_offset bigint unsigned NOT NULL DEFAULT 0, first_offset bigint unsigned,
        intent longblob",
    ),
    (
        "tables",
        "sink_id char(32), table_id varchar(255), PRIMARY KEY (sink_id, table_id),
        namespace varchar(64) NOT NULL, name varchar(64) NOT NULL, KEY (namespace, name),
        state varchar(16) NOT NULL, has_foreign_rows bool NOT NULL, shape longblob NOT NULL,
        staging varchar(64), staged longblob",
    ),
    (
        "members",
        "sink_id char(32), merge_id char(16), table_id varchar(255),
        PRIMARY KEY (sink_id, merge_id, table_id), origin varchar(255) NOT NULL, KEY (merge_id),
        state varchar(16) NOT NULL, seating longtext NOT NULL",
    ),
    (
        "merges",
        "merge_id char(16) PRIMARY KEY, namespace varchar(64) NOT NULL, name varchar(64) NOT NULL,
        layout longtext NOT NULL",
    ),
];

/// Held while the tables are made or removed.
const LEDGER_LOCK: &str = "'_forebay_ledger'";
const LOCK_WAIT_SECONDS: u32 = 30;

/// After an UPDATE that found no row it fails, so that nothing later in its message runs.
const FAIL_UNLESS_FOUND_SQL: &str = "SET @_forebay_found = CAST(ROW_COUNT() AS UNSIGNED) - 1";
const OUT_OF_RANGE: u16 = 1690;
const UNKNOWN_THREAD: u16 = 1094;

#[derive(Clone)]
pub(super) struct Ledger {
    pub database: String,
}

/// The right to write as a sink, until another takes it.
pub(super) struct Hold {
    pub ledger: Ledger,
    pub sink_id: String,
    /// Random.
    token: String,
}

/// What the last holder left.
pub(super) struct Stored {
    pub progress: Option<Progress>,
    /// DDL has committed every change before this offset, which may be past the progress.
    pub applied_offset: u64,
    /// The first of those changes, if there was no progress to tell where they start.
    pub first_offset: Option<u64>,
    pub intent: Option<Bytes>,
}

impl Ledger {
    pub fn of(database: &Database) -> Self {
        Self { database: database.name.clone().unwrap_or_else(|| PREFIX.to_owned()) }
    }

    /// Quoted.
    pub fn table(&self, name: &str) -> String {
        format!("{}.{}", sql::name(&self.database), sql::name(&format!("{PREFIX}_{name}")))
    }

    /// Each statement commits by itself, so one who is paused here keeps nobody waiting.
    pub async fn take(
        self,
        connection: &mut Connection,
        identity: &Identity,
        holder: &Holder,
    ) -> Result<(Hold, Stored)> {
        self.enrol(connection, identity).await?;
        let token = uuid::Uuid::new_v4().simple().to_string();
        let (sinks, stream_id) = (self.table("sinks"), sql::literal(&holder.stream_id));
        let (generation, lock) = (holder.generation, main_lock(&identity.id));
        let is_earlier = format!(
            "sink_id = {} AND (stream_id = {stream_id} AND generation > {generation}) IS NOT TRUE",
            sql::literal(&identity.id)
        );
        let earlier = format!("SELECT IS_USED_LOCK({lock}) FROM {sinks} WHERE {is_earlier}");
        let earlier = connection.query(&earlier).await?.pop().ok_or_else(replaced)?;
        seize(connection, &lock, earlier.optional(0)).await?;
        // No change of another stream has the offset that it gives `first_offset`.
        let take = format!(
            "UPDATE {sinks} SET holder = '{token}', generation = {generation},
                first_offset = IF(stream_id = {stream_id} OR first_offset IS NULL, first_offset, ~0),
                stream_id = {stream_id}
            WHERE {is_earlier}"
        );
        if connection.execute(&take).await?.rows == 0 {
            return Err(replaced());
        }
        end_holder_of(connection, &aside_lock(&identity.id)).await?;

        let hold = Hold { ledger: self, sink_id: identity.id.clone(), token };
        let stored = format!(
            "SELECT progress, applied_offset, first_offset, intent FROM {sinks} WHERE {}",
            hold.is_held()
        );
        let row = connection.query(&stored).await?.pop().ok_or_else(replaced)?;
        let stored = Stored {
            progress: row.get(0).map(decode).transpose()?,
            applied_offset: row.parse(1)?,
            first_offset: row.get(2).map(|_| row.parse(2)).transpose()?,
            intent: row.get(3).map(Bytes::copy_from_slice),
        };
        Ok((hold, stored))
    }

    async fn enrol(&self, connection: &mut Connection, identity: &Identity) -> Result<()> {
        let mut statements = vec![format!("DO GET_LOCK({LEDGER_LOCK}, {LOCK_WAIT_SECONDS})")];
        let present = self.names(connection, "").await?;
        let is_missing = |name: &str| !present.contains(&format!("{PREFIX}_{name}"));
        if present.is_empty() {
            statements.extend(database_statement(connection, &self.database).await?);
        }
        statements
            .extend(TABLES.iter().filter(|(name, _)| is_missing(name)).map(|(name, columns)| {
            let name = self.table(name);
            format!(
                "CREATE TABLE IF NOT EXISTS {name} ({columns}) ENGINE=InnoDB COLLATE=utf8mb4_bin"
            )
        }));
        let (sinks, id) = (self.table("sinks"), sql::literal(&identity.id));
        // The insert would wait for the row, if its holder were paused with it locked.
        let is_there = format!("SELECT 1 FROM {sinks} WHERE sink_id = {id}");
        if is_missing("sinks") || connection.query(&is_there).await?.is_empty() {
            let [pipeline, sink] = [&identity.pipeline, &identity.sink].map(|it| sql::literal(it));
            statements.push(format!(
                "INSERT IGNORE INTO {sinks} (sink_id, pipeline, sink) VALUES ({id}, {pipeline}, {sink})"
            ));
        }
        if statements.len() > 1 {
            statements.push(format!("DO RELEASE_LOCK({LEDGER_LOCK})"));
            connection.execute(&statements.join(";")).await.map_err(|failure| {
                let what = format_args!("cannot make the sink's tables in {:?}", self.database);
                Error::from(failure).context(what)
            })?;
        }
        Ok(())
    }

    /// Those of the tables whose names have `start` after the prefix.
    async fn names(&self, connection: &mut Connection, start: &str) -> Result<Vec<String>> {
        let start = format!("{PREFIX}_{start}");
        let query = format!(
            "SELECT table_name FROM information_schema.tables
            WHERE table_schema = {} AND LEFT(table_name, {}) = {}",
            sql::literal(&self.database),
            start.chars().count(),
            sql::literal(&start)
        );
        Ok(connection.query(&query).await?.iter().map(|row| row.text(0)).collect())
    }

    /// The tables that a sink keeps for a while.
    pub async fn scratch_tables(
        &self,
        connection: &mut Connection,
        sink_id: &str,
    ) -> Result<Vec<TableName>> {
        let names = self.names(connection, &format!("{sink_id}_")).await?.into_iter();
        Ok(names.map(|name| TableName { namespace: self.database.clone(), name }).collect())
    }

    /// Removes all that is this sink's, and the tables with the last sink.
    pub async fn clean_up(&self, connection: &mut Connection, sink_id: &str) -> Result<()> {
        for lock in [main_lock(sink_id), aside_lock(sink_id)] {
            end_holder_of(connection, &lock).await?;
        }
        for table in self.scratch_tables(connection, sink_id).await? {
            connection.execute(&format!("DROP TABLE IF EXISTS {}", sql::qualified(&table))).await?;
        }
        seize(connection, LEDGER_LOCK, None).await?;
        let present = self.names(connection, "").await?;
        let tables =
            TABLES.iter().filter(|(name, _)| present.contains(&format!("{PREFIX}_{name}")));
        let tables: Vec<_> = tables.map(|(name, _)| self.table(name)).collect();
        let Some(first) = tables.first() else { return Ok(()) };
        let delete =
            |table| format!("DELETE FROM {table} WHERE sink_id = {};", sql::literal(sink_id));
        let merges = self.table("merges");
        let deletes: String = tables.iter().filter(|it| **it != merges).map(delete).collect();
        connection.execute(&format!("BEGIN; {deletes} COMMIT")).await?;
        if tables.len() == TABLES.len() {
            crate::merge::clean_up(&mut Reader::beside(connection, self)).await?;
        }
        if !connection.query(&format!("SELECT 1 FROM {first} LIMIT 1")).await?.is_empty() {
            return Ok(());
        }
        connection.execute(&format!("DROP TABLE IF EXISTS {}", tables.join(", "))).await?;
        let others =
            format!("SELECT 1 FROM information_schema.tables WHERE table_schema = '{PREFIX}'");
        if self.database == PREFIX && connection.query(&others).await?.is_empty() {
            connection.execute(&format!("DROP DATABASE IF EXISTS {PREFIX}")).await?;
        }
        Ok(())
    }
}

impl Hold {
    /// Sets columns of the sink's row and commits, if the hold has not been lost. It is one message,
    /// so a process that is paused cannot keep the row locked.
    pub async fn commit(&self, connection: &mut Connection, assignments: &str) -> Result<()> {
        let (sinks, is_held) = (self.ledger.table("sinks"), self.is_held());
        let commit = format!(
            "UPDATE {sinks} SET {assignments} WHERE {is_held}; {FAIL_UNLESS_FOUND_SQL}; COMMIT"
        );
        match connection.execute(&commit).await {
            Err(failure) if failure.code() == Some(OUT_OF_RANGE) => Err(replaced()),
            committed => Ok(committed.map(drop)?),
        }
    }

    /// Lets a second connection work for this holder: the next will end it and wait for it.
    pub async fn extend_to(&self, aside: &mut Connection) -> Result<()> {
        seize(aside, &aside_lock(&self.sink_id), None).await?;
        let held = format!("SELECT 1 FROM {} WHERE {}", self.ledger.table("sinks"), self.is_held());
        aside.query(&held).await?.pop().map(drop).ok_or_else(replaced)
    }

    fn is_held(&self) -> String {
        format!("sink_id = {} AND holder = '{}'", sql::literal(&self.sink_id), self.token)
    }

    /// A name that no table has had. One that the inventory lacks is dropped at the next open.
    pub fn scratch_name(&self) -> TableName {
        let random = uuid::Uuid::new_v4().as_u128() as u32;
        let name = format!("{PREFIX}_{}_{random:08x}", self.sink_id);
        TableName { namespace: self.ledger.database.clone(), name }
    }
}

fn main_lock(sink_id: &str) -> String {
    sql::literal(&format!("{PREFIX}_{sink_id}"))
}

fn aside_lock(sink_id: &str) -> String {
    sql::literal(&format!("{PREFIX}_{sink_id}_aside"))
}

async fn end_holder_of(connection: &mut Connection, lock: &str) -> Result<()> {
    let user = connection.query_row(&format!("SELECT IS_USED_LOCK({lock})")).await?.optional(0);
    if user.is_some() {
        seize(connection, lock, user).await?;
        connection.execute(&format!("DO RELEASE_LOCK({lock})")).await?;
    }
    Ok(())
}

/// Ends the connection with the id `user`, and waits for the lock.
async fn seize(connection: &mut Connection, lock: &str, user: Option<String>) -> Result<()> {
    let mut refusal: Option<Failure> = None;
    if let Some(id) = user.and_then(|id| id.parse::<u64>().ok()) {
        let killed = connection.execute(&format!("KILL {id}")).await;
        refusal = killed.err().filter(|failure| failure.code() != Some(UNKNOWN_THREAD));
    }
    let taken = format!("SELECT GET_LOCK({lock}, {LOCK_WAIT_SECONDS})");
    if connection.query_row(&taken).await?.text(0) == "1" {
        return Ok(());
    }
    let cause =
        refusal.map_or_else(|| "it is still busy".to_owned(), |it| Error::from(it).to_string());
    Err(Error::transient(format!("an earlier connection of a sink has not ended: {cause}")))
}

/// What creates the database, if it is missing. `IF NOT EXISTS` needs the privilege either way.
pub(super) async fn database_statement(
    connection: &mut Connection,
    name: &str,
) -> Result<Option<String>> {
    let literal = sql::literal(name);
    let exists = format!("SELECT 1 FROM information_schema.schemata WHERE schema_name = {literal}");
    let is_missing = connection.query(&exists).await?.is_empty();
    Ok(is_missing.then(|| format!("CREATE DATABASE IF NOT EXISTS {}", sql::name(name))))
}

/// As a literal.
pub(super) fn encode(message: &impl Message) -> String {
    format!("x'{:x}'", Bytes::from(message.encode_to_vec()))
}

pub(super) fn decode<T: Message + Default>(bytes: &[u8]) -> Result<T> {
    T::decode(bytes).map_err(|error| {
        Error::stop(format!(
            "the target's tables {PREFIX}_* are damaged ({error}); add the sink afresh"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tables_are_as_the_first_release_made_them() {
        let tables = TABLES.iter().map(|(name, columns)| format!("{PREFIX}_{name} ({columns});"));
        crate::frozen::assert_keeps_tables(
            &String::from_iter(tables),
            include_str!("ledger-1.txt"),
        );
    }
}
