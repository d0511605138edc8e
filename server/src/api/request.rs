//! Checks and translations that several kinds of request share.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use forebay_proto::limits::{self, MAX_FILTER_PATTERNS, MAX_OPAQUE_BYTES, MAX_SUBJECT_BYTES};
use forebay_proto::{ApiError, v1};
use prost::Message;
use tonic::Request;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::disk::blocking;
use crate::node::Node;
use crate::pb::{Filter, GroupCommit, GroupRef, Place, StreamRef, id_text, place};
use crate::security::Caller;
use crate::state::Outcome;

const PAGE_ITEMS: usize = 1000;

/// The node and the message, for a call that only admins of the cluster may make.
pub(super) fn unpack<T>(request: Request<T>) -> Outcome<(Arc<Node>, T)> {
    let (node, caller, message) = unpack_from(request)?;
    caller.require_admin("make this call")?;
    Ok((node, message))
}

/// For a service that holds what the message names against the caller's rights.
pub(super) fn unpack_from<T>(request: Request<T>) -> Outcome<(Arc<Node>, Caller, T)> {
    let (_, mut extensions, message) = request.into_parts();
    let attached = extensions.remove().zip(extensions.remove());
    let (node, caller) =
        attached.ok_or_else(|| ApiError::unavailable("the node has not started"))?;
    Ok((node, caller, message))
}

/// What the state machine remembers a request by, or 0 if the caller gave it no id. The content is
/// part of it, so that an id reused by mistake does not swallow a different request.
pub(super) fn request_key<M: Message>(method: &str, request_id: &str, request: &M) -> u64 {
    if request_id.is_empty() {
        return 0;
    }
    xxh3_64_with_seed(&request.encode_to_vec(), xxh3_64(method.as_bytes())).max(1)
}

/// The public id of a stream. A cluster that gets a new id gives all its streams new ones with it.
pub(super) fn stream_id(node: &Node, number: u64) -> String {
    stream_id_in(node.cluster_id, number)
}

pub(super) fn stream_id_in(cluster_id: u64, number: u64) -> String {
    format!("{}-{number}", id_text(cluster_id))
}

/// `id` may be empty. One from elsewhere gets a number that no stream has.
pub(super) fn stream_ref(node: &Node, name: String, id: &str) -> Outcome<StreamRef> {
    limits::check_name("stream", &name)?;
    let own_number = || {
        let (cluster, number) = id.split_once('-')?;
        (u64::from_str_radix(cluster, 16).ok()? == node.cluster_id).then_some(number.parse().ok()?)
    };
    let number = if id.is_empty() {
        0
    } else {
        own_number().filter(|number| *number != 0).unwrap_or(u64::MAX)
    };
    Ok(StreamRef { name, number })
}

pub(super) fn group_ref(
    node: &Node,
    stream: String,
    stream_id: &str,
    name: String,
) -> Outcome<GroupRef> {
    let stream = Some(stream_ref(node, stream, stream_id)?);
    limits::check_name("group", &name)?;
    Ok(GroupRef { stream, name })
}

pub(super) fn group_commit(node: &Node, commit: v1::GroupCommit) -> Outcome<GroupCommit> {
    let v1::GroupCommit { stream, stream_id, group, generation, from_offset, to_offset, state } =
        commit;
    check_opaque("a group's state", &state)?;
    let group = Some(group_ref(node, stream, &stream_id, group)?);
    Ok(GroupCommit { group, generation, from_offset, to_offset, state })
}

pub(super) fn check_opaque(what: &str, bytes: &[u8]) -> Outcome<()> {
    limits::check(&format!("bytes in {what}"), bytes.len(), MAX_OPAQUE_BYTES, "shorten it")
}

pub(super) fn filter(filter: v1::SubjectFilter) -> Outcome<Filter> {
    let v1::SubjectFilter { include, exclude } = filter;
    for patterns in [&include, &exclude] {
        limits::check(
            "patterns in a filter",
            patterns.len(),
            MAX_FILTER_PATTERNS,
            "use wildcards",
        )?;
        let longest = patterns.iter().map(String::len).max().unwrap_or(0);
        limits::check("bytes in a pattern", longest, MAX_SUBJECT_BYTES, "shorten it")?;
    }
    Ok(Filter { include, exclude })
}

/// A duration for which 0 means `default`.
pub(super) fn milliseconds(
    field: &str,
    value: u64,
    default: u64,
    allowed: RangeInclusive<u64>,
) -> Outcome<u64> {
    match value {
        0 => Ok(default),
        _ if allowed.contains(&value) => Ok(value),
        _ => Err(ApiError::invalid(format!(
            "{field} is {value}; choose from {} to {}",
            allowed.start(),
            allowed.end()
        ))),
    }
}

/// Turns a time into an offset, which the state machine could not do. The stream's number is filled
/// in, so that the offset cannot be applied to a later stream of the same name.
pub(super) async fn place(
    node: &Node,
    stream: &mut StreamRef,
    wanted: Option<v1::Place>,
) -> Outcome<Place> {
    let place = match wanted.and_then(|wanted| wanted.place) {
        None => None,
        Some(v1::place::Place::Offset(offset)) => Some(place::Place::Offset(offset)),
        Some(v1::place::Place::End(end)) => Some(place::Place::End(end)),
        Some(v1::place::Place::TimeUs(time_us)) => {
            node.catch_up().await?;
            let store = node.host.store.clone();
            let (number, offsets) = store
                .state()
                .stream(stream)
                .map(|found| (found.number, found.start_offset..found.end_offset))?;
            stream.number = number;
            let before = blocking(move || {
                store.last_row_where(number, offsets, |row| row.time_us < time_us)
            })
            .await?;
            Some(place::Place::AtLeast(before.map_or(0, |row| row.end_offset)))
        }
    };
    Ok(Place { place })
}

/// The page of `items` after `token`, and the token of the next.
pub(super) fn page<V, T>(
    items: &BTreeMap<String, V>,
    token: &str,
    describe: impl Fn(&str, &V) -> T,
) -> (Vec<T>, String) {
    page_where(items, token, |_, _| true, describe)
}

/// [`page`], as if only the items that are `shown` existed.
pub(super) fn page_where<V, T>(
    items: &BTreeMap<String, V>,
    token: &str,
    shown: impl Fn(&str, &V) -> bool,
    describe: impl Fn(&str, &V) -> T,
) -> (Vec<T>, String) {
    let rest = items.range::<str, _>((Bound::Excluded(token), Bound::Unbounded));
    let mut rest = rest.filter(|(name, item)| shown(name, item));
    let page: Vec<_> = rest.by_ref().take(PAGE_ITEMS).collect();
    let next_token = rest.next().and(page.last()).map(|(name, _)| (*name).clone());
    (
        page.into_iter().map(|(name, item)| describe(name, item)).collect(),
        next_token.unwrap_or_default(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_cover_every_item_once() {
        for count in [0, 1, PAGE_ITEMS, 2 * PAGE_ITEMS + 1] {
            let items: BTreeMap<_, _> = (0..count).map(|n| (format!("{n:05}"), n)).collect();
            let (mut seen, mut token) = page(&items, "", |_, n| *n);
            while !token.is_empty() {
                let (more, next) = page(&items, &token, |_, n| *n);
                assert!(!more.is_empty());
                seen.extend(more);
                token = next;
            }
            assert_eq!(seen, (0..count).collect::<Vec<_>>());
        }
    }
}
