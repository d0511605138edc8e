//! openraft's types, and their translation to and from the ones that are stored and sent.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, io};

use bytes::Bytes;
use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias;
use openraft::vote::RaftLeaderId;
use openraft::{BasicNode, EntryPayload};
use prost::Message;

use crate::log::{Entry, Kind};
use crate::pb::{self, Part};
use crate::state::Outcome;

openraft::declare_raft_types!(
    pub(super) Types:
        D = Proposal,
        R = Outcome,
        NodeId = u64,
        Node = BasicNode,
        // Plain Raft: one leader a term, so a log id is a term and an index.
        LeaderId = LeaderId<u64, u64>,
);

pub(super) type RaftEntry = alias::EntryOf<Types>;
pub(super) type RaftLogId = alias::LogIdOf<Types>;
pub(super) type RaftVote = alias::VoteOf<Types>;
pub(super) type RaftMembership = openraft::Membership<u64, BasicNode>;
pub(super) type SnapshotMeta = alias::SnapshotMetaOf<Types>;

/// An encoded command and its payload.
#[derive(Clone)]
pub(crate) struct Proposal {
    pub body: Bytes,
    pub parts: Vec<Part>,
}

// Never the content: openraft logs entries, and they hold users' data.
impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a command with {} parts", self.parts.len())
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

pub(super) fn raft_log_id(id: pb::LogId) -> RaftLogId {
    RaftLogId::new(LeaderId::new(id.term, 0u64).to_committed(), id.index)
}

pub(super) fn log_id(id: RaftLogId) -> pb::LogId {
    pb::LogId { term: id.leader_id.term, index: id.index }
}

pub(super) fn raft_vote(vote: pb::Vote) -> RaftVote {
    RaftVote { leader_id: LeaderId::new(vote.term, vote.node_id), committed: vote.committed }
}

pub(super) fn vote(vote: &RaftVote) -> pb::Vote {
    pb::Vote {
        term: vote.leader_id.term,
        node_id: vote.leader_id.voted_for,
        committed: vote.committed,
    }
}

pub(super) fn raft_nodes(membership: &pb::Membership) -> BTreeMap<u64, BasicNode> {
    membership.addresses.iter().map(|(id, address)| (*id, BasicNode::new(address))).collect()
}

fn raft_membership(membership: &pb::Membership) -> io::Result<RaftMembership> {
    let sets = membership
        .voter_sets
        .iter()
        .map(|set| set.node_ids.iter().copied().collect::<BTreeSet<_>>());
    RaftMembership::new(sets.collect(), raft_nodes(membership)).map_err(io::Error::other)
}

pub(super) fn membership(membership: &RaftMembership) -> pb::Membership {
    let voter_set = |set: &BTreeSet<u64>| pb::VoterSet { node_ids: set.iter().copied().collect() };
    pb::Membership {
        voter_sets: membership.get_joint_config().iter().map(voter_set).collect(),
        addresses: membership.nodes().map(|(id, node)| (*id, node.addr.clone())).collect(),
    }
}

pub(super) fn snapshot_meta(applied: &pb::Applied) -> io::Result<SnapshotMeta> {
    let members = applied.membership.as_ref().map(raft_membership).transpose()?.unwrap_or_default();
    Ok(SnapshotMeta {
        last_log_id: applied.last.map(raft_log_id),
        last_membership: openraft::StoredMembership::new(
            applied.membership_id.map(raft_log_id),
            members,
        ),
    })
}

pub(super) fn raft_entry(entry: Entry) -> io::Result<RaftEntry> {
    let payload = match entry.kind {
        Kind::Blank => EntryPayload::Blank,
        Kind::Membership => {
            EntryPayload::Membership(raft_membership(&pb::Membership::decode(entry.body)?)?)
        }
        Kind::Command => EntryPayload::Normal(Proposal { body: entry.body, parts: entry.parts }),
    };
    Ok(RaftEntry { log_id: raft_log_id(entry.id), payload })
}

pub(super) fn entry(entry: RaftEntry) -> Entry {
    let (kind, body, parts) = match entry.payload {
        EntryPayload::Blank => (Kind::Blank, Bytes::new(), Vec::new()),
        EntryPayload::Membership(members) => {
            (Kind::Membership, membership(&members).encode_to_vec().into(), Vec::new())
        }
        EntryPayload::Normal(Proposal { body, parts }) => (Kind::Command, body, parts),
    };
    Entry { id: log_id(entry.log_id), kind, body, parts }
}
