//! The messages that nodes store and send each other, generated from `proto/`, with the helpers that
//! belong to no other module.

#![allow(clippy::large_enum_variant)]

use std::collections::BTreeSet;
use std::fmt;

tonic::include_proto!("forebay.internal");

static NO_STREAM: StreamRef = StreamRef { name: String::new(), number: 0 };
static NO_GROUP: GroupRef = GroupRef { stream: None, name: String::new() };

/// Every message field is optional in protobuf. A reference that is absent reads as one with an
/// empty name, which nothing has.
macro_rules! reference_getter {
    ($getter:ident: $field:ident -> $target:ty = $absent:ident for $($message:ty),+) => {$(
        impl $message {
            pub(crate) fn $getter(&self) -> &$target {
                self.$field.as_ref().unwrap_or(&$absent)
            }
        }
    )+};
}

reference_getter!(stream_ref: stream -> StreamRef = NO_STREAM for GroupRef, Write, StreamTrim, UpdateStream);
reference_getter!(
    group_ref: group -> GroupRef = NO_GROUP
    for GroupCommit, CreateGroup, UpdateGroup, SeekGroup, AcquireGroup, ReleaseGroup
);

impl fmt::Display for GroupRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "group {:?} of stream {:?}", self.name, self.stream_ref().name)
    }
}

impl Membership {
    /// During a change, the voters from both before and after it.
    pub(crate) fn voters(&self) -> BTreeSet<u64> {
        self.voter_sets.iter().flat_map(|set| &set.node_ids).copied().collect()
    }

    /// The ids of the members at an address. There are two while one replaces the other.
    pub(crate) fn at<'a>(&'a self, address: &'a str) -> impl Iterator<Item = u64> + 'a {
        self.addresses.iter().filter(move |(_, at)| *at == address).map(|(id, _)| *id)
    }
}

/// How a node id or cluster id is shown.
pub(crate) fn id_text(id: u64) -> String {
    format!("{id:016x}")
}
