//! The leader's part in changing the members and handing over. One change is made at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use forebay_proto::ApiError;
use forebay_proto::limits::check;
use forebay_proto::v1::Reason;
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::{Lane, check_address};
use crate::node::Node;
use crate::pb::{JoinRequest, Membership, Report, Route, id_text};
use crate::raft::{Change, Leader};
use crate::state::{COMMAND_VERSION, Outcome};

const MAX_MEMBERS: usize = 16;
const HANDOVER_DEADLINE: Duration = Duration::from_secs(3);
const CATCH_UP_DEADLINE: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

fn refused(message: String) -> ApiError {
    ApiError::new(Reason::MembershipRefused, message)
}

/// Answers a node that asks to join, or that has a new address.
pub(crate) async fn admit(node: &Node, request: JoinRequest) -> Outcome<()> {
    let JoinRequest { node_id: id, address, is_new, .. } = request;
    let _turn = node.membership_turn.lock().await;
    node.raft.read_index().await?;
    match node.raft.membership().addresses.get(&id) {
        Some(known) if *known == address => Ok(()),
        Some(known) => {
            if id != node.host.id
                && node.host.peers.probe(known).await.is_some_and(|report| report.node_id == id)
            {
                return Err(refused(format!(
                    "member {} is running at {known}; a copy of its data directory cannot be another node",
                    id_text(id)
                )));
            }
            probe_as(node, id, &address).await?;
            node.raft.change(Change::SetAddress { id, address }).await
        }
        None if is_new => add_learner(node, probe_as(node, id, &address).await?, address).await,
        None => Err(ApiError::new(
            Reason::MemberNotFound,
            format!(
                "this node was removed from its cluster; to bring it back, run `forebay cluster add {address}`"
            ),
        )),
    }
}

/// Makes the node at `address` a learner unless it is a member, and returns its id.
pub(crate) async fn add(node: &Node, address: String) -> Outcome<u64> {
    check_address(&address)?;
    let _turn = node.membership_turn.lock().await;
    node.raft.read_index().await?;
    let report = probe(node, &address).await?;
    let id = report.node_id;
    if report.cluster_id == 0 {
        let route = Route { node_id: id, ..node.host.peers.route(0) };
        let mut peer = node.host.peers.client(&address, Lane::Control)?;
        let invited = timeout(HANDOVER_DEADLINE, peer.invite(route)).await;
        if !invited.is_ok_and(|answer| answer.is_ok()) {
            return Err(ApiError::unavailable(format!(
                "{address} did not take up the invitation; try again"
            )));
        }
    } else if report.cluster_id != node.cluster_id {
        return Err(refused(format!(
            "the node at {address} belongs to cluster {}; start it with --join and an empty data directory",
            id_text(report.cluster_id)
        )));
    }
    if !node.raft.membership().addresses.contains_key(&id) {
        add_learner(node, report, address).await?;
    }
    Ok(id)
}

async fn probe(node: &Node, address: &str) -> Outcome<Report> {
    node.host.peers.probe(address).await.ok_or_else(|| {
        refused(format!(
            "the leader cannot reach a node at {address}; start one there with `forebay serve --join`, or correct its --advertise"
        ))
    })
}

async fn probe_as(node: &Node, id: u64, address: &str) -> Outcome<Report> {
    let report = probe(node, address).await?;
    if report.node_id == id {
        return Ok(report);
    }
    Err(refused(format!(
        "the leader finds another node at {address}; correct this one's --advertise"
    )))
}

async fn add_learner(node: &Node, report: Report, address: String) -> Outcome<()> {
    if report.command_version < COMMAND_VERSION {
        let version = report.version;
        return Err(refused(format!(
            "the node at {address} runs version {version}, which is too old; upgrade it"
        )));
    }
    let membership = node.raft.membership();
    let voters = membership.voters();
    // A learner that was wiped before its promotion is never coming back.
    let stale: BTreeSet<u64> = membership.at(&address).filter(|id| !voters.contains(id)).collect();
    check(
        "members",
        membership.addresses.len() + 1 - stale.len(),
        MAX_MEMBERS,
        "remove one first",
    )?;
    if !stale.is_empty() {
        node.raft.change(Change::RemoveLearners(stale)).await?;
    }
    tracing::info!(id = id_text(report.node_id), address, "adding a learner");
    node.raft.change(Change::AddLearner { id: report.node_id, address }).await
}

/// Finishes a change that an earlier leader left half-way, or else promotes a learner that has the
/// entries below `caught_up_end`, in place of any voter at its address.
pub(crate) async fn reconcile(node: &Node, caught_up_end: u64) -> Outcome<()> {
    let Ok(_turn) = node.membership_turn.try_lock() else { return Ok(()) };
    let membership = node.raft.membership();
    if let [_, goal] = &membership.voter_sets[..] {
        return node.raft.change(Change::SetVoters(goal.node_ids.iter().copied().collect())).await;
    }
    let mut voters = membership.voters();
    let progress = node.raft.progress();
    let is_ready = |id: &u64| {
        progress.get(id).is_some_and(|at| at.is_responsive && at.matched_end >= caught_up_end)
    };
    let Some((id, address)) =
        membership.addresses.iter().find(|(id, _)| !voters.contains(id) && is_ready(id))
    else {
        return Ok(());
    };
    voters
        .retain(|voter| *voter == node.host.id || membership.addresses.get(voter) != Some(address));
    voters.insert(*id);
    tracing::info!(id = id_text(*id), address, "promoting a learner");
    node.raft.change(Change::SetVoters(voters)).await
}

pub(crate) async fn remove(node: &Node, member: &str) -> Outcome<()> {
    let _turn = node.membership_turn.lock().await;
    node.raft.read_index().await?;
    let membership = node.raft.membership();
    let leaving = find(&membership, member)?;
    let voters = membership.voters();
    let staying = &voters - &leaving;
    if staying.is_empty() {
        return Err(refused(format!("{member} is the only voter; add another node first")));
    }
    let answers = join_all(staying.iter().map(|id| is_up(node, &membership, *id))).await;
    let responsive = answers.into_iter().filter(|is_up| *is_up).count();
    if responsive <= staying.len() / 2 {
        return Err(refused(format!(
            "without {member}, {responsive} of {} voters would be answering, which is no majority; add or restart a node first",
            staying.len()
        )));
    }
    if leaving.contains(&node.host.id) {
        let leader = transfer(node, staying).await?;
        return Err(ApiError::unavailable(format!(
            "{member} has handed leadership to {}; ask again",
            leader.address
        )));
    }
    let learners = &leaving - &voters;
    if !learners.is_empty() {
        node.raft.change(Change::RemoveLearners(learners)).await?;
    }
    if staying != voters {
        node.raft.change(Change::SetVoters(staying)).await?;
    }
    Ok(())
}

/// Hands leadership to the member named, or with none to the best placed. Returns the new leader's
/// address.
pub(crate) async fn hand_over(node: &Node, to: Option<&str>) -> Outcome<String> {
    let _turn = node.membership_turn.lock().await;
    node.leading_term()?;
    let membership = node.raft.membership();
    let mut candidates = membership.voters();
    if let Some(member) = to {
        let named = find(&membership, member)?;
        if named.contains(&node.host.id) {
            return Ok(node.address.clone());
        }
        candidates = &candidates & &named;
    }
    Ok(transfer(node, candidates).await?.address)
}

async fn transfer(node: &Node, mut candidates: BTreeSet<u64>) -> Outcome<Leader> {
    candidates.remove(&node.host.id);
    let (end_index, started) = (node.host.log.indexes().end, Instant::now());
    let membership = node.raft.membership();
    let target = loop {
        let ready = node
            .raft
            .progress()
            .into_iter()
            .filter(|(id, at)| candidates.contains(id) && at.matched_end >= end_index);
        if let Some((id, _)) = ready.max_by_key(|(_, at)| (at.is_responsive, at.matched_end)) {
            if is_up(node, &membership, id).await {
                break id;
            }
            candidates.remove(&id);
        } else if candidates.is_empty() || started.elapsed() >= CATCH_UP_DEADLINE {
            node.leading_term()?;
            return Err(refused(
                "no voter to hand over to is up and has caught up; see `forebay cluster status`"
                    .to_owned(),
            ));
        } else {
            sleep(POLL_INTERVAL).await;
        }
    };
    node.raft.transfer_leader(target).await;
    let deadline = Instant::now() + HANDOVER_DEADLINE;
    while Instant::now() < deadline {
        match node.raft.leader() {
            Some(leader) if leader.id == target => return Ok(leader),
            Some(leader) if leader.id != node.host.id => break,
            _ => sleep(POLL_INTERVAL).await,
        }
    }
    Err(ApiError::unavailable("the handover did not end as planned; try again").in_doubt())
}

/// Asks the member itself: to Raft, one that went down a moment ago still looks responsive.
async fn is_up(node: &Node, membership: &Membership, id: u64) -> bool {
    let Some(address) = membership.addresses.get(&id) else { return false };
    let is_serving =
        |report: Report| report.node_id == id && report.membership.is_some() && !report.is_stopping;
    id == node.host.id || node.host.peers.probe(address).await.is_some_and(is_serving)
}

/// The members that have this id or address.
fn find(membership: &Membership, member: &str) -> Outcome<BTreeSet<u64>> {
    let by_id = membership.addresses.keys().copied().filter(|id| id_text(*id) == member);
    let found: BTreeSet<u64> = by_id.chain(membership.at(member)).collect();
    if found.is_empty() {
        let message = format!(
            "no member has the id or address {member:?}; `forebay cluster status` lists them"
        );
        return Err(ApiError::new(Reason::MemberNotFound, message));
    }
    Ok(found)
}
