//! Taking a group, and committing it.

use std::time::Duration;

use axum::Json;
use axum::http::HeaderMap;
use forebay_client::proto::v1::AcquireGroupRequest;
use forebay_client::{Client, GroupCommit, GroupConfig, GroupInfo, Place, Reason};
use forebay_connectors::http::{Caller, Params, Path, Refusal};
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::{Answer, number, text};
use crate::group;

pub(super) const GENERATION_HEADER: &str = "Forebay-Generation";
/// Each read renews it, and it is longer than the longest.
const LEASE_MS: u64 = 90_000;
/// A commit with no generation takes the group for itself, and may be cut off before it lets go.
const BORROWER: &str = "an HTTP commit";
const BORROWER_LEASE_MS: u64 = 1000;
const STANDBY_PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn get(caller: Caller, Path((stream, name)): Path<(String, String)>) -> Answer {
    Ok(Json(group::to_json(&caller.client().group(&stream, &name).await?)))
}

pub(super) async fn acquire(
    caller: Caller,
    Path((stream, name)): Path<(String, String)>,
) -> Answer {
    let found = ensure(caller.client(), &stream, &name).await?;
    let held = caller.client().acquire_group(acquisition(&found)).await?;
    Ok(Json(group::to_json(&held)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Move {
    offset: Option<u64>,
    /// Where the group must be now.
    from: Option<u64>,
}

pub(super) async fn commit(
    caller: Caller,
    Path((stream, name)): Path<(String, String)>,
    Params(wanted): Params<Move>,
    headers: HeaderMap,
) -> Answer {
    let offset =
        wanted.offset.ok_or_else(|| Refusal::invalid("give ?offset=N, the offset to read next"))?;
    let client = caller.client();
    let stream_id = text(&headers, "Forebay-Stream-Id")?;
    let commit = async |held: &GroupInfo| {
        if wanted.from.is_none() && offset < held.offset {
            let message = format!(
                "the group is at offset {} already; to go back, use `forebay group seek`",
                held.offset
            );
            return Err(Refusal::new(Reason::CommitConflict, message));
        }
        let commit = GroupCommit {
            stream: stream.clone(),
            stream_id: stream_id.clone().unwrap_or_else(|| held.stream_id.clone()),
            group: name.clone(),
            generation: held.generation,
            from_offset: wanted.from.unwrap_or(held.offset),
            to_offset: offset,
            ..GroupCommit::default()
        };
        Ok(client.commit_group(commit).await?)
    };
    if let Some(generation) = number(&headers, GENERATION_HEADER)? {
        commit(&GroupInfo { generation, ..client.group(&stream, &name).await? }).await?;
    } else {
        let held = borrow(client, &ensure(client, &stream, &name).await?).await?;
        let committed = commit(&held).await;
        // If this fails, the lease lapses.
        let _ = client.release_group(&held).await;
        committed?;
    }
    Ok(Json(json!({ "offset": offset })))
}

/// Takes a group only if nobody holds it.
async fn borrow(client: &Client, group: &GroupInfo) -> Result<GroupInfo, Refusal> {
    if let Some(holder) = group.holder.as_ref().filter(|holder| *holder != BORROWER) {
        let fix = format!("send its {GENERATION_HEADER}, or acquire the group");
        return Err(Refusal::new(Reason::GroupHeld, format!("{holder:?} holds the group; {fix}")));
    }
    let request = AcquireGroupRequest {
        holder: BORROWER.to_owned(),
        lease_ms: BORROWER_LEASE_MS,
        standby: true,
        ..acquisition(group)
    };
    let acquired = timeout(STANDBY_PATIENCE, client.acquire_group(request)).await;
    Ok(acquired
        .map_err(|_| Refusal::unavailable("the group was not free in time; try again"))??)
}

fn acquisition(group: &GroupInfo) -> AcquireGroupRequest {
    AcquireGroupRequest {
        stream: group.stream.clone(),
        stream_id: group.stream_id.clone(),
        group: group.name.clone(),
        holder: "an HTTP client".to_owned(),
        lease_ms: LEASE_MS,
        ..AcquireGroupRequest::default()
    }
}

/// A new group starts at the start of the stream.
async fn ensure(client: &Client, stream: &str, name: &str) -> Result<GroupInfo, Refusal> {
    match client.group(stream, name).await {
        Err(error) if error.reason() == Some(Reason::GroupNotFound) => {}
        found => return Ok(found?),
    }
    match client.create_group(stream, name, Place::Start, GroupConfig::default()).await {
        Err(error) if error.reason() == Some(Reason::AlreadyExists) => {
            Ok(client.group(stream, name).await?)
        }
        created => Ok(created?),
    }
}
