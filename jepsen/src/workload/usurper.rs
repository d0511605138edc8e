//! A group's holder that takes the group from itself, and then commits under the old generation
//! as well as the new. Each call goes to any node.

use forebay_client::proto::v1::{AcquireGroupRequest, GetGroupRequest};
use forebay_client::{GroupCommit, GroupInfo};
use rand::RngExt;
use tonic::Response;

use super::actor::{Actor, Step};
use super::consumer::position_of;
use super::{payload, prober, raw};
use crate::history::{Call, Origin, Reply};

pub(super) const GROUP: &str = "usurped";

pub(super) async fn session(actor: &mut Actor, stream: &str) -> Step {
    let mut previous = acquire(actor, stream).await?;
    loop {
        let current = acquire(actor, stream).await?;
        let node = actor.any_node();
        let end = prober::read(actor, node, stream, Origin::End, false).await?;
        let under = |generation| GroupCommit {
            stream: stream.into(),
            group: GROUP.into(),
            generation,
            from_offset: current.offset,
            to_offset: end.max(current.offset),
            ..GroupCommit::default()
        };
        // Right in everything but its generation.
        _ = commit(actor, under(previous.generation)).await;
        look(actor, stream).await?;
        for _ in 0..actor.rng.random_range(1..=2) {
            commit(actor, under(current.generation)).await?;
        }
        look(actor, stream).await?;
        previous = current;
        actor.pause(200..500).await;
    }
}

async fn acquire(actor: &mut Actor, stream: &str) -> Step<GroupInfo> {
    let node = actor.any_node();
    let mut groups = actor.world.nodes[node].groups();
    let (stream, group) = (stream.to_owned(), GROUP.to_owned());
    let request =
        AcquireGroupRequest { stream: stream.clone(), group: group.clone(), ..Default::default() };
    let acquire = raw::change(groups.acquire_group(request));
    actor.perform(Call::Acquire { stream, group }, acquire, reply).await.map(Response::into_inner)
}

async fn commit(actor: &mut Actor, commit: GroupCommit) -> Step {
    let node = actor.any_node();
    let mut groups = actor.world.nodes[node].groups();
    let call = Call::Commit(payload::describe(&commit));
    actor.perform(call, raw::change(groups.commit_group(commit)), |_| Reply::Done).await.map(drop)
}

async fn look(actor: &mut Actor, stream: &str) -> Step {
    let node = actor.any_node();
    let mut groups = actor.world.nodes[node].groups();
    let (stream, group) = (stream.to_owned(), GROUP.to_owned());
    let request = GetGroupRequest { stream: stream.clone(), group: group.clone() };
    let get = raw::query(groups.get_group(request));
    actor.perform(Call::Group { stream, group }, get, reply).await.map(drop)
}

fn reply(response: &Response<GroupInfo>) -> Reply {
    position_of(response.get_ref())
}
