//! The tables `merges` and `members`, beside the ledger. A table's entries change under its lock, but
//! for a member's state, which is its own sink's alone.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use super::layout::{Layout, Member};
use super::{Dialect, Sql, Words};
use crate::sql_sink::State;
use crate::table::subject;
use crate::v1::TableName;
use crate::{Error, Result};

/// What a merged table's entries go under.
pub(super) fn merge_id(name: &TableName) -> String {
    format!("{:016x}", xxh3_64(&name.encode_to_vec()))
}

/// The table that has the origin of each key: see `owners`.
pub(super) fn keys_name(sql: &impl Sql, merge_id: &str) -> TableName {
    sql.own_name(&format!("keys_{merge_id}"))
}

pub(super) async fn layout(sql: &mut impl Sql, merge_id: &str) -> Result<Option<Layout>> {
    let query = format!("SELECT layout FROM {} WHERE merge_id = '{merge_id}'", own(sql, "merges"));
    sql.texts(&query).await?.iter().flatten().next().map(|text| decode(text)).transpose()
}

pub(super) async fn save_layout(
    link: &mut impl Dialect,
    name: &TableName,
    layout: &Layout,
) -> Result<()> {
    let (words, merges, id) = (Words(link.engine()), own(link, "merges"), merge_id(name));
    let layout = encode(layout);
    let update = format!("UPDATE {merges} SET layout = '{layout}' WHERE merge_id = '{id}'");
    if link.change_rows(&update).await? == 0 {
        let (namespace, name) = (words.text(&name.namespace), words.text(&name.name));
        let insert =
            format!("INSERT INTO {merges} VALUES ('{id}', {namespace}, {name}, '{layout}')");
        link.change_rows(&insert).await?;
    }
    Ok(())
}

/// Those whose columns have these values.
pub(super) async fn members(sql: &mut impl Sql, having: &[(&str, &str)]) -> Result<Vec<Member>> {
    let query = format!(
        "SELECT sink_id, table_id, origin, state, seating FROM {} WHERE {} ORDER BY origin",
        own(sql, "members"),
        all_equal(sql, having)
    );
    let member = |row: Vec<String>| {
        let [sink_id, table_id, origin, state, seating] = row.try_into().map_err(|_| damaged())?;
        let (state, seating) = (State::parse(&state), decode(&seating)?);
        Ok(Member { sink_id, table_id, origin, state, seating })
    };
    sql.texts(&query).await?.into_iter().map(member).collect()
}

pub(super) async fn save(link: &mut impl Dialect, merge_id: &str, member: &Member) -> Result<()> {
    erase(link, merge_id, member).await?;
    let Member { sink_id, table_id, origin, state, seating } = member;
    let values = [sink_id, merge_id, table_id, origin, state.name(), &encode(seating)];
    let values = values.map(|value| Words(link.engine()).text(value)).join(", ");
    let insert = format!("INSERT INTO {} VALUES ({values})", own(link, "members"));
    link.change_rows(&insert).await.map(drop)
}

pub(super) async fn erase(link: &mut impl Dialect, merge_id: &str, member: &Member) -> Result<()> {
    let key =
        [("sink_id", &*member.sink_id), ("merge_id", merge_id), ("table_id", &member.table_id)];
    let delete = format!("DELETE FROM {} WHERE {}", own(link, "members"), all_equal(link, &key));
    link.change_rows(&delete).await.map(drop)
}

/// For all of a sink's members.
pub(super) async fn change_state(
    link: &mut impl Dialect,
    sink_id: &str,
    from: State,
    to: State,
) -> Result<()> {
    let condition = all_equal(link, &[("sink_id", sink_id), ("state", from.name())]);
    let update =
        format!("UPDATE {} SET state = '{}' WHERE {condition}", own(link, "members"), to.name());
    link.change_rows(&update).await.map(drop)
}

/// Whether a sink keeps the table for one source table alone.
pub(super) async fn is_kept_alone(sql: &mut impl Sql, name: &TableName) -> Result<bool> {
    let condition = all_equal(sql, &[("namespace", &name.namespace), ("name", &name.name)]);
    let query = format!("SELECT 1 FROM {} WHERE {condition}", own(sql, "tables"));
    Ok(!sql.texts(&query).await?.is_empty())
}

/// For a sink that is about to take a table for one source table alone.
pub(crate) async fn check_is_not_merged(sql: &mut impl Sql, name: &TableName) -> Result<()> {
    if members(sql, &[("merge_id", &merge_id(name))]).await?.is_empty() {
        return Ok(());
    }
    Err(Error::stop(format!(
        "{} in the target is a merged table; merge this table too, or rename it with a rule",
        subject(name)
    )))
}

/// Forgets the merged tables that have no members left. Their rows stay.
pub(crate) async fn clean_up(sql: &mut impl Sql) -> Result<()> {
    let (merges, all_members) = (own(sql, "merges"), own(sql, "members"));
    let unused = format!(
        "SELECT merge_id FROM {merges} WHERE merge_id NOT IN (SELECT merge_id FROM {all_members})"
    );
    for id in sql.texts(&unused).await?.iter().flatten() {
        sql.lock(id).await?;
        let is_it = [("merge_id", id.as_str())];
        if members(sql, &is_it).await?.is_empty() {
            let keys = Words(sql.engine()).table(&keys_name(sql, id));
            let delete = format!("DELETE FROM {merges} WHERE {}", all_equal(sql, &is_it));
            sql.texts(&delete).await?;
            sql.texts(&format!("DROP TABLE IF EXISTS {keys}")).await?;
        }
        sql.unlock(id).await?;
    }
    Ok(())
}

fn own(sql: &impl Sql, name: &str) -> String {
    Words(sql.engine()).table(&sql.own_name(name))
}

fn all_equal(sql: &impl Sql, pairs: &[(&str, &str)]) -> String {
    let equality =
        |(name, value): &(&str, &str)| format!("{name} = {}", Words(sql.engine()).text(value));
    Vec::from_iter(pairs.iter().map(equality)).join(" AND ")
}

fn encode(message: &impl Message) -> String {
    BASE64_STANDARD.encode(message.encode_to_vec())
}

fn decode<T: Message + Default>(text: &str) -> Result<T> {
    let bytes = BASE64_STANDARD.decode(text).map_err(|_| damaged())?;
    T::decode(&*bytes).map_err(|_| damaged())
}

pub(super) fn damaged() -> Error {
    Error::stop("the target's notes on its merged tables are damaged; add their sinks afresh")
}
