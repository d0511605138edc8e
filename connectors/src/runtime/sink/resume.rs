//! Where a sink resumes. The target's own record is the authority, unless a seek overrides it.

use bytes::Bytes;
use forebay_client::{GroupInfo, StreamInfo};
use prost::Message;

use crate::sink::Progress;
use crate::{Error, Result};

/// The state of a sink's group. This is a stored format.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Recorded {
    #[prost(message, optional, tag = "1")]
    pub progress: Option<Progress>,
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub handle: Option<Bytes>,
}

impl Recorded {
    pub fn of(group: &GroupInfo) -> Result<Self> {
        Self::decode(group.state.clone()).map_err(|_| {
            Error::stop("another program has committed to the sink's group; add the sink afresh")
        })
    }
}

/// Carries the progress of a target over from the stream that this one was restored from, provided
/// that the backup had all that the target has. Otherwise only a seek gets the sink going.
///
/// `parked_end` is where the stream of parked changes ends.
pub(super) fn inherit(
    stream: &StreamInfo,
    group: &GroupInfo,
    stored: Progress,
    parked_end: u64,
) -> Result<Progress> {
    let ancestor = stream.ancestors.iter().find(|ancestor| ancestor.id == stored.stream_id);
    let is_moved = group.seek_count > group.inherited_seek_count;
    let Some(end) = ancestor.filter(|_| !is_moved).map(|ancestor| ancestor.end_offset) else {
        return Ok(stored);
    };
    let reached = stored.offset.max(stored.touched_end);
    let (fault, to) = if reached > end {
        (format!("has got to offset {reached}, and the backup ended at {end}"), end)
    } else if stored.parked_end > parked_end || stored.seek_count > group.seek_count {
        ("has had changes parked, or a seek, since the backup".to_owned(), stored.offset)
    } else {
        return Ok(Progress { stream_id: stream.id.clone(), touched_end: 0, ..stored });
    };
    let (pipeline, sink) = (&group.stream, &group.name);
    Err(Error::stop(format!(
        "this cluster was restored, and the target {fault}; go on with `forebay group seek {pipeline} \
         {sink} --to {to}`, which may repeat changes; if the target has tables, then run `forebay \
         pipeline recopy {pipeline} --sink {sink}`"
    )))
}

/// `recorded` is what the group last noted of the target, and `stored` what the target says now.
pub(super) fn decide(
    group: &GroupInfo,
    recorded: Option<&Progress>,
    stored: Option<&Progress>,
) -> Result<Progress> {
    let at_group = Progress {
        stream_id: group.stream_id.clone(),
        offset: group.offset,
        seek_count: group.seek_count,
        replayed: stored.map_or(0, |stored| stored.replayed),
        rewind: stored.map_or(0, |stored| stored.rewind),
        ..Progress::default()
    };
    // The counts of two clusters say nothing of each other.
    let is_moved_here = |stored: &Progress| {
        stored.stream_id != group.stream_id && group.seek_count > group.inherited_seek_count
    };
    let is_seek_new = recorded.is_none_or(|recorded| recorded.seek_count != group.seek_count);
    let fault = match stored {
        None if is_seek_new => return Ok(at_group),
        Some(stored)
            if is_seek_new && (stored.seek_count < group.seek_count || is_moved_here(stored)) =>
        {
            return Ok(at_group);
        }
        None => "the target has no record of this sink, which has written to it before".to_owned(),
        Some(stored) if stored.stream_id != group.stream_id => format!(
            "the target is at offset {} of another stream than this one, as after a forced recovery",
            stored.offset
        ),
        Some(stored) if stored.seek_count != group.seek_count => {
            format!("the target has gone back to offset {}, from before a seek", stored.offset)
        }
        Some(stored) if stored.offset > group.offset + group.lag => {
            format!("the target is at offset {}, past the stream's end", stored.offset)
        }
        // It may be behind the group too, as after a restore or a failover.
        Some(stored) => return Ok(stored.clone()),
    };
    Err(stop(group, fault))
}

/// For a sink that cannot go on where its target is.
pub(super) fn stop(group: &GroupInfo, fault: impl std::fmt::Display) -> Error {
    let (pipeline, sink, offset) = (&group.stream, &group.name, group.offset);
    Error::stop(format!(
        "{fault}; go on from the group's offset with `forebay group seek {pipeline} {sink} --to \
         {offset}`, which may repeat or miss changes; if the target has tables, then run `forebay \
         pipeline recopy {pipeline} --sink {sink}`"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(stream_id: &str, offset: u64, seek_count: u64) -> Option<Progress> {
        Some(Progress { stream_id: stream_id.into(), offset, seek_count, ..Progress::default() })
    }

    #[test]
    fn a_sink_never_skips_unless_a_seek_says_so() {
        let group = GroupInfo {
            stream_id: "s".into(),
            offset: 10,
            lag: 10,
            seek_count: 1,
            ..GroupInfo::default()
        };
        let goes_on = |offset| Ok(at("s", offset, 1).unwrap());
        let (noted, before_seek) = (at("s", 10, 1), at("s", 15, 0));
        for (recorded, stored, expected) in [
            (&None, None, goes_on(10)),
            (&noted, at("s", 12, 1), goes_on(12)),
            (&before_seek, at("s", 15, 0), goes_on(10)),
            (&before_seek, at("s", 11, 1), goes_on(11)),
            (&before_seek, at("old", 15, 0), goes_on(10)),
            (&before_seek, at("old", 15, 7), goes_on(10)),
            (&before_seek, None, goes_on(10)),
            (&noted, at("s", 4, 1), goes_on(4)),
            (&noted, None, Err("no record")),
            (&noted, at("old", 12, 1), Err("another stream")),
            (&noted, at("s", 4, 0), Err("before a seek")),
            (&noted, at("s", 21, 1), Err("past the stream's end")),
        ] {
            match (decide(&group, recorded.as_ref(), stored.as_ref()), expected) {
                (Err(error), Err(cause)) => {
                    let message = error.to_string();
                    assert!(message.contains(cause) && message.contains("--to 10`"), "{message}");
                }
                (decided, expected) => assert_eq!(decided.ok(), expected.ok(), "{stored:?}"),
            }
        }
    }

    #[test]
    fn a_target_goes_on_after_a_restore_only_if_the_backup_has_all_that_it_has() {
        let ancestors = vec![crate::v1::StreamAncestor { id: "old".into(), end_offset: 15 }];
        let stream = StreamInfo { id: "s".into(), ancestors, ..StreamInfo::default() };
        let group = GroupInfo { seek_count: 1, inherited_seek_count: 1, ..GroupInfo::default() };
        let old = |offset, seek_count| at("old", offset, seek_count).unwrap();
        for (stored, expected) in [
            (old(4, 1), Ok(at("s", 4, 1))),
            (Progress { touched_end: 15, ..old(15, 1) }, Ok(at("s", 15, 1))),
            (at("other", 4, 1).unwrap(), Ok(at("other", 4, 1))),
            (old(16, 1), Err("--to 15")),
            (Progress { touched_end: 16, ..old(12, 1) }, Err("--to 15")),
            (Progress { parked_end: 1, ..old(12, 1) }, Err("--to 12")),
            (old(12, 2), Err("--to 12")),
        ] {
            match (inherit(&stream, &group, stored, 0), expected) {
                (Err(error), Err(cause)) => assert!(error.to_string().contains(cause), "{error}"),
                (inherited, expected) => assert_eq!(inherited.ok(), expected.ok().flatten()),
            }
        }
        let moved = GroupInfo { seek_count: 2, ..group };
        assert_eq!(inherit(&stream, &moved, old(16, 1), 0).ok(), Some(old(16, 1)));
    }
}
