//! Every gRPC method and HTTP route of the server, with what it asks of its caller. What is not
//! here cannot be reached, even on an open cluster.

use forebay_proto::v1::Right::{self, Admin, Read, Write};

use self::Need::{Everywhere, Node, Nothing, Somewhere, Token};

/// What the path of every method of the public API starts with.
pub(crate) const PUBLIC_PREFIX: &str = "/forebay.v1.";

/// What is checked before the request's body is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Need {
    Nothing,
    /// Any valid one.
    Token,
    /// The right on some pattern. The service checks the streams that the message names.
    Somewhere(Right),
    /// The right on `*`.
    Everywhere(Right),
    /// A node's certificate, and no token.
    Node,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rule {
    pub need: Need,
    /// A follower passes it on.
    pub needs_leader: bool,
    /// Its answer goes on and on, and is cut short if the token is revoked.
    pub is_revocable: bool,
}

const fn leader(need: Need) -> Rule {
    Rule { need, needs_leader: true, is_revocable: false }
}

const fn any_node(need: Need) -> Rule {
    Rule { need, needs_leader: false, is_revocable: false }
}

const fn streamed(need: Need) -> Rule {
    Rule { need, needs_leader: false, is_revocable: true }
}

pub(crate) fn rule(path: &str) -> Option<Rule> {
    Some(match path {
        // A session must answer for what it has written, so it sees to a revocation itself.
        "/forebay.v1.Producers/AppendSession"
        | "/forebay.v1.Producers/Append"
        | "/forebay.v1.Producers/OpenProducer"
        | "/forebay.v1.Producers/GetProducer"
        | "/forebay.v1.Producers/DeleteProducer" => leader(Somewhere(Write)),
        "/forebay.v1.Producers/ListProducers" => leader(Token),

        "/forebay.v1.Streams/Read" => streamed(Somewhere(Read)),
        "/forebay.v1.Streams/CreateStream" => leader(Somewhere(Write)),
        "/forebay.v1.Streams/GetStream"
        | "/forebay.v1.Streams/ListStreams"
        | "/forebay.v1.Streams/GetRunway" => leader(Token),
        "/forebay.v1.Streams/GetSchema" | "/forebay.v1.Streams/ListSchemas" => {
            leader(Somewhere(Read))
        }
        "/forebay.v1.Streams/UpdateStream" | "/forebay.v1.Streams/DeleteStream" => {
            leader(Somewhere(Admin))
        }

        "/forebay.v1.Groups/CreateGroup"
        | "/forebay.v1.Groups/GetGroup"
        | "/forebay.v1.Groups/ListGroups"
        | "/forebay.v1.Groups/UpdateGroup"
        | "/forebay.v1.Groups/SeekGroup"
        | "/forebay.v1.Groups/DeleteGroup"
        | "/forebay.v1.Groups/AcquireGroup"
        | "/forebay.v1.Groups/RenewGroup"
        | "/forebay.v1.Groups/ReleaseGroup"
        | "/forebay.v1.Groups/CommitGroup" => leader(Somewhere(Read)),

        "/forebay.v1.Pipelines/GetPipeline" => leader(Somewhere(Read)),
        "/forebay.v1.Pipelines/ListPipelines" => leader(Token),
        "/forebay.v1.Pipelines/PutPipeline"
        | "/forebay.v1.Pipelines/DeletePipeline"
        | "/forebay.v1.Pipelines/RunErrand"
        | "/forebay.v1.Pipelines/SyncWorker" => leader(Everywhere(Admin)),

        "/forebay.v1.Mirrors/QueryMirror" => leader(Somewhere(Read)),
        // Its queries must fail when it ends, so it sees to a revocation itself.
        "/forebay.v1.Mirrors/ServeMirror" => leader(Everywhere(Admin)),

        "/forebay.v1.Cluster/GetStatus" => any_node(Token),
        "/forebay.v1.Cluster/Backup" => streamed(Everywhere(Admin)),
        "/forebay.v1.Cluster/AddMember"
        | "/forebay.v1.Cluster/RemoveMember"
        | "/forebay.v1.Cluster/TransferLeader" => leader(Everywhere(Admin)),

        "/forebay.v1.Tokens/WhoAmI" => any_node(Token),
        "/forebay.v1.Tokens/CreateToken"
        | "/forebay.v1.Tokens/ListTokens"
        | "/forebay.v1.Tokens/DeleteToken" => leader(Everywhere(Admin)),

        "/forebay.internal.Peer/Probe"
        | "/forebay.internal.Peer/Invite"
        | "/forebay.internal.Peer/Join"
        | "/forebay.internal.Peer/Replicate"
        | "/forebay.internal.Peer/RequestVote"
        | "/forebay.internal.Peer/InstallSnapshot"
        | "/forebay.internal.Peer/TransferLeader"
        | "/forebay.internal.Peer/ReadIndex"
        | "/forebay.internal.Peer/Fetch"
        | "/forebay.internal.Peer/FetchSnapshot"
        | "/forebay.internal.Peer/Recall" => any_node(Node),

        "/grpc.health.v1.Health/Check" => any_node(Token),
        "/grpc.health.v1.Health/Watch"
        | "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
        | "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo" => streamed(Token),

        "/healthz" | "/readyz" => any_node(Nothing),
        // Its labels name streams.
        "/metrics" => any_node(Everywhere(Read)),
        _ => return None,
    })
}
