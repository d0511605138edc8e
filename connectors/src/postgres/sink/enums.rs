//! Enum labels. PostgreSQL lets no transaction use a label that it has added, and a source
//! transaction is never split, so labels are changed on a second connection, which commits first.
//!
//! That one must never wait for the first. So it touches only the labels, and a new enum is made
//! under a scratch name for the first to rename. If the first then fails, the labels are ahead of the
//! rows: added ones do no harm, and renamed ones are renamed back, since their ids are recorded.

use std::collections::BTreeMap;

use prost::Message;

use super::Owner;
use super::catalog::refresh;
use super::ledger::decode;
use super::link::Link;
use crate::Result;
use crate::postgres::sql;
use crate::sql_sink::renames;
use crate::v1::{EnumLabel, EnumType, TableName};

const LABELS_SQL: &str =
    "SELECT enumlabel::text FROM pg_enum WHERE enumtypid = $1 ORDER BY enumsortorder";

/// Gives the enum `found` the labels, or else makes one. Returns the name that it has.
pub(super) async fn ensure(
    link: &mut Link,
    owner: &Owner,
    type_id: &str,
    found: Option<(u32, TableName)>,
    wanted: &EnumType,
) -> Result<TableName> {
    const SAVE_SQL: &str = "INSERT INTO _forebay.labels VALUES ($1, $2, $3)
        ON CONFLICT (sink_id, type_id) DO UPDATE SET labels = excluded.labels";

    let (sink_id, mut known) = (&owner.hold.sink_id, recorded(link, owner, type_id).await?);
    let is_known = |label: &EnumLabel| known.get(&label.id) == Some(&label.text);
    if let Some((oid, name)) = &found
        && wanted.labels.iter().all(is_known)
    {
        let present = labels(link, *oid).await?;
        if wanted.labels.iter().all(|label| present.contains(&label.text)) {
            return Ok(name.clone());
        }
    }

    let mut side = Link::open(&owner.database, &owner.application_name).await?;
    // No holder can end this backend, and the server cannot see a deadlock that it is part of.
    side.batch_execute("SET idle_in_transaction_session_timeout = '10s'; SET lock_timeout = '30s'")
        .await?;
    side.begin().await?;
    let name = match found {
        Some((oid, name)) => {
            relabel(&mut side, oid, &mut known, wanted).await?;
            name
        }
        None => {
            let name = owner.hold.scratch_name("enum", type_id);
            let texts: Vec<_> =
                wanted.labels.iter().map(|label| sql::literal(&label.text)).collect();
            side.run(&format!("DROP TYPE IF EXISTS {}", sql::qualified(&name))).await?;
            side.run(&format!(
                "CREATE TYPE {} AS ENUM ({})",
                sql::qualified(&name),
                texts.join(", ")
            ))
            .await?;
            known.clear();
            name
        }
    };
    known.extend(wanted.labels.iter().map(|label| (label.id, label.text.clone())));
    let labels = known.into_iter().map(|(id, text)| EnumLabel { id, text }).collect();
    side.query(SAVE_SQL, &[sink_id, &type_id, &EnumType { labels }.encode_to_vec()]).await?;
    owner.hold.commit_aside(&mut side).await?;
    refresh(link).await?;
    Ok(name)
}

async fn relabel(
    side: &mut Link,
    oid: u32,
    known: &mut BTreeMap<u32, String>,
    wanted: &EnumType,
) -> Result<()> {
    // The name that it had at the last commit.
    let name: String = side.query_one("SELECT $1::oid::regtype::text", &[&oid]).await?.get(0);
    let present = labels(side, oid).await?;
    // Another sink that shares the type may have renamed a label already.
    known.retain(|_, text| present.contains(text));
    for (from, to) in
        renames::plan(known, wanted.labels.iter().map(|label| (label.id, &label.text)))
    {
        let (from, to) = (sql::literal(&from), sql::literal(&to));
        side.run(&format!("ALTER TYPE {name} RENAME VALUE {from} TO {to}")).await?;
    }
    let present = labels(side, oid).await?;
    for (at, label) in
        wanted.labels.iter().enumerate().filter(|(_, label)| !present.contains(&label.text))
    {
        let next = wanted.labels[at..].iter().find(|later| present.contains(&later.text));
        let place =
            next.map(|next| format!("BEFORE {}", sql::literal(&next.text))).unwrap_or_default();
        side.run(&format!("ALTER TYPE {name} ADD VALUE {} {place}", sql::literal(&label.text)))
            .await?;
    }
    Ok(())
}

async fn labels(link: &mut Link, oid: u32) -> Result<Vec<String>> {
    Ok(link.ask(LABELS_SQL, &[&oid]).await?.iter().map(|row| row.get(0)).collect())
}

async fn recorded(link: &mut Link, owner: &Owner, type_id: &str) -> Result<BTreeMap<u32, String>> {
    const SQL: &str = "SELECT labels FROM _forebay.labels WHERE sink_id = $1 AND type_id = $2";
    let row = link.ask(SQL, &[&owner.hold.sink_id, &type_id]).await?.pop();
    let recorded: EnumType = row.map(|row| decode(row.get(0))).transpose()?.unwrap_or_default();
    Ok(recorded.labels.into_iter().map(|label| (label.id, label.text)).collect())
}
