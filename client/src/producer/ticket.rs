//! [`Ticket`] and [`Ack`]. The transactions of one request share its answer, and each ticket knows
//! which of the records are its own.

use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use forebay_proto::v1::{AppendResponse, Appended};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;

use super::draft::Target;
use crate::record::from_micros;
use crate::{Error, Result};

pub(super) type Reply = oneshot::Sender<Result<Arc<AppendResponse>>>;
pub(super) type Answer = Shared<oneshot::Receiver<Result<Arc<AppendResponse>>>>;

/// A transaction is on disk on a majority of the voters.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Ack {
    /// The offsets of this transaction's own records, for each stream that got any, in name order.
    pub appended: Vec<Appended>,
    /// When the leader took the commit.
    pub append_time: SystemTime,
}

impl Ack {
    /// The offsets of this transaction's records in `stream`, if it had any there.
    pub fn offsets(&self, stream: &str) -> Option<Range<u64>> {
        let appended = self.appended.iter().find(|appended| appended.stream == stream)?;
        Some(appended.start_offset..appended.end_offset)
    }
}

/// A run of a request's records for one stream.
#[derive(Debug)]
pub(super) struct Slice {
    pub(super) target: Arc<Target>,
    pub(super) skip: usize,
    pub(super) count: usize,
}

/// Which of the offsets in an answer belong to a ticket.
#[derive(Debug)]
pub(super) enum Share {
    All,
    /// The common case, kept apart because it allocates nothing.
    One(Slice),
    Several(Vec<Slice>),
}

impl Share {
    pub(super) fn add(&mut self, slice: Slice) {
        *self = match std::mem::replace(self, Self::All) {
            Self::All => Self::All,
            Self::One(first) => Self::Several(vec![first, slice]),
            Self::Several(slices) if slices.is_empty() => Self::One(slice),
            Self::Several(mut slices) => {
                slices.push(slice);
                Self::Several(slices)
            }
        };
    }

    fn of(&self, appended: &[Appended]) -> Result<Vec<Appended>> {
        let slices = match self {
            Self::All => return Ok(appended.to_vec()),
            Self::One(slice) => std::slice::from_ref(slice),
            Self::Several(slices) => slices,
        };
        let own = |whole: &Appended| {
            let slice = slices.iter().find(|slice| slice.target.name == whole.stream)?;
            let start_offset = whole.start_offset.checked_add(slice.skip as u64)?;
            let end_offset = start_offset.checked_add(slice.count as u64)?;
            let stream = whole.stream.clone();
            (end_offset <= whole.end_offset).then_some(Appended {
                stream,
                start_offset,
                end_offset,
            })
        };
        let own: Vec<_> = appended.iter().filter_map(own).collect();
        if own.len() != slices.len() {
            return Err(
                Error::protocol("an answer lacks offsets for some records").with_doubt(true)
            );
        }
        Ok(own)
    }
}

/// Resolves once a queued transaction is durable, or has failed.
///
/// Dropping a ticket does not withdraw the transaction. A producer's transactions succeed in order,
/// so the last ticket, or [`flush`](crate::Producer::flush), speaks for all before it.
#[derive(Debug)]
pub struct Ticket {
    pub(super) answer: Answer,
    pub(super) share: Share,
}

impl Future for Ticket {
    type Output = Result<Ack>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Ack>> {
        let response = ready!(self.answer.poll_unpin(context)).map_err(|_| stopped())??;
        let appended = self.share.of(&response.appended)?;
        Poll::Ready(Ok(Ack { appended, append_time: from_micros(response.append_time_us) }))
    }
}

/// The background task went away without answering.
pub(super) fn stopped() -> Error {
    Error::local("the producer stopped, as its runtime shut down").with_doubt(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slice(name: &str, skip: usize, count: usize) -> Slice {
        let target = Arc::new(Target { name: name.into(), id: String::new(), batch_bytes: 1 });
        Slice { target, skip, count }
    }

    fn appended(stream: &str, offsets: Range<u64>) -> Appended {
        Appended { stream: stream.into(), start_offset: offsets.start, end_offset: offsets.end }
    }

    #[test]
    fn a_share_is_its_own_offsets_in_name_order() {
        let whole = [appended("a", 10..20), appended("b", 0..5), appended("c", 7..9)];
        let mut share = Share::Several(Vec::new());
        assert_eq!(share.of(&whole).unwrap(), []);
        share.add(slice("c", 1, 1));
        share.add(slice("a", 3, 2));
        assert_eq!(share.of(&whole).unwrap(), [appended("a", 13..15), appended("c", 8..9)]);
        share.add(slice("b", 4, 2));
        assert!(share.of(&whole).unwrap_err().may_have_written());
    }
}
