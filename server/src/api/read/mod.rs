//! `Streams.Read`, served by any node from its own copy.
//!
//! The next response is made only when the transport has taken the last, so a read holds about one
//! response and one fetch ahead, out of a `budget` that all reads share. At the end of the stream it
//! holds nothing, and sleeps until applying wakes it.

mod budget;
mod fetch;
mod filter;
mod outflow;
mod pacer;
mod select;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use forebay_proto::v1::{self, Reason};
use forebay_proto::{ApiError, limits};
use futures::future::OptionFuture;
use futures::stream::{self, Empty};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status};

pub(crate) use self::budget::ReadBudget;
pub(super) use self::budget::Share;
use self::fetch::Lot;
pub(super) use self::outflow::{Outflow, deliver};
use self::select::Selector;
use super::request::{self, stream_id, stream_ref};
use crate::node::Node;
use crate::pb::{GroupRef, StreamRef};
use crate::state::Outcome;

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(2);
/// A rate-limited reader is woken no more often than this, and gets several records each time.
const PACING_INTERVAL: Duration = Duration::from_millis(10);
/// While memory is short, a slow read gives back what it fetched this long ago.
const TURN: Duration = Duration::from_secs(1);

/// The responses take another way: see [`outflow`].
pub(super) type NoResponses = Empty<Result<v1::ReadResponse, Status>>;

pub(super) async fn start(
    node: Arc<Node>,
    request: v1::ReadRequest,
) -> Outcome<Response<NoResponses>> {
    let mut wanted = stream_ref(&node, request.stream, &request.stream_id)?;
    let filter = request.filter.map(request::filter).transpose()?;
    let is_group_read = !request.group.is_empty() || request.generation != 0;
    if is_group_read {
        limits::check_name("group", &request.group)?;
    }
    node.catch_up().await?;
    let place = request::place(&node, &mut wanted, request.from).await?;

    let store = &node.host.store;
    wanted.number = store.state().stream(&wanted)?.number;
    let group = GroupRef { stream: Some(wanted.clone()), name: request.group };
    let holder = is_group_read.then_some((group, request.generation));
    let (next_offset, end_offset) = {
        let state = store.state();
        let stream = state.stream(&wanted)?;
        let group = holder
            .as_ref()
            .map(|(group, generation)| state.held_group(group, *generation))
            .transpose()?;
        match group.filter(|_| request.from.is_none()) {
            Some((_, group)) => (
                stream.check_offset(&wanted.name, group.offset).map(|()| group.offset)?,
                stream.end_offset,
            ),
            None => (stream.resolve(&wanted.name, Some(place))?, stream.end_offset),
        }
    };
    let until_offset = request.until_offset.unwrap_or(u64::MAX).min(if request.follow {
        u64::MAX
    } else {
        end_offset
    });
    let first = v1::ReadResponse {
        events: Vec::new(),
        next_offset,
        end_offset,
        stream_id: stream_id(&node, wanted.number),
    };
    let read = Read {
        changed: store.watch_stream(wanted.number),
        stream: wanted,
        holder,
        follows: request.follow,
        selector: Selector::new(
            next_offset..until_offset,
            request.max_records,
            filter,
            request.accept_batches,
        ),
        fetched: Lot::default(),
        fetched_at: Instant::now(),
        ahead: None,
        node,
    };
    let mut response = Response::new(stream::empty());
    response.extensions_mut().insert(Outflow::start(read, first));
    Ok(response)
}

struct Read {
    node: Arc<Node>,
    stream: StreamRef,
    /// The group and generation that the read is made under.
    holder: Option<(GroupRef, u64)>,
    follows: bool,
    changed: watch::Receiver<()>,
    selector: Selector,
    /// Its first batch holds the next offset.
    fetched: Lot,
    fetched_at: Instant,
    /// The batches that follow `fetched`, which the disk reads while those are being sent.
    ahead: Option<AbortOnDropHandle<Option<Lot>>>,
}

impl Read {
    async fn next(&mut self) -> Outcome<Option<v1::ReadResponse>> {
        let keepalive = Instant::now() + KEEPALIVE_INTERVAL;
        while !self.selector.is_done() {
            if self.node.host.stopping.is_cancelled() {
                return Err(self.node.host.not_ready());
            }
            self.give_back_memory();
            self.changed.mark_unchanged();
            let (end_offset, is_paused) = self.look()?;
            let now = Instant::now();
            let has_records = !is_paused && self.selector.offsets().start < end_offset;
            let events = if has_records && self.selector.due() <= now {
                self.take_events(end_offset).await?
            } else if now >= keepalive {
                // A node that has lost touch would otherwise look like a quiet stream for ever.
                self.node.check_current(KEEPALIVE_INTERVAL).await?;
                Vec::new()
            } else {
                let due = self.selector.due().max(now + PACING_INTERVAL);
                let (turn_ends, holds_memory) = (self.turn_ends(), self.holds_memory());
                tokio::select! {
                    _ = self.changed.changed() => {}
                    () = sleep_until(if has_records { due.min(keepalive) } else { keepalive }) => {}
                    () = self.node.host.stopping.cancelled() => {}
                    () = turn_ends, if holds_memory => {}
                }
                continue;
            };
            let next_offset = self.selector.offsets().start;
            return Ok(Some(v1::ReadResponse {
                events,
                next_offset,
                end_offset,
                stream_id: String::new(),
            }));
        }
        Ok(None)
    }

    fn holds_memory(&self) -> bool {
        self.fetched.share.is_some() || self.ahead.is_some()
    }

    fn turn_ends(&self) -> impl Future<Output = ()> + use<> {
        let (node, end) = (self.node.clone(), self.fetched_at + TURN);
        async move {
            sleep_until(end).await;
            node.read_budget.becomes_short().await;
        }
    }

    /// The last response has been sent.
    fn give_back_memory(&mut self) {
        if self.fetched_at.elapsed() >= TURN && self.node.read_budget.is_short() {
            (self.fetched, self.ahead) = (Lot::default(), None);
            self.selector.forget_batch();
        } else if self.fetched.batches.is_empty() {
            self.fetched.share = None;
        }
    }

    /// Checks that the read may go on, and takes up the group's settings. Returns the stream's end,
    /// and whether the group is paused.
    fn look(&mut self) -> Outcome<(u64, bool)> {
        let state = self.node.host.store.state();
        let stream = state.stream(&self.stream)?;
        let mut is_paused = false;
        if let Some((wanted, generation)) = &self.holder {
            let (_, group) = state.held_group(wanted, *generation)?;
            if group.paused && !self.follows {
                return Err(ApiError::new(
                    Reason::GroupPaused,
                    format!("{wanted} is paused; resume it, or follow and wait"),
                ));
            }
            is_paused = group.paused;
            self.selector.follow_group(group);
        }
        stream.check_offset(&self.stream.name, self.selector.offsets().start)?;
        Ok((stream.end_offset, is_paused))
    }

    async fn take_events(&mut self, end_offset: u64) -> Outcome<Vec<v1::ReadEvent>> {
        if self.fetched.batches.is_empty() {
            match self.fetch(end_offset).await {
                Ok(lot) => (self.fetched, self.fetched_at) = (lot, Instant::now()),
                // If the records were trimmed meanwhile, that is the cause to report.
                Err(error) => return self.look().and(Err(error)),
            }
        }
        self.selector.select(&mut self.fetched.batches).await
    }

    /// Gets the batches from the next offset on, and begins to fetch those after them.
    async fn fetch(&mut self, end_offset: u64) -> Outcome<Lot> {
        let Range { start, end } = self.selector.offsets();
        let end = end.min(end_offset);
        let fetched = match OptionFuture::from(self.ahead.take()).await {
            Some(Ok(Some(fetched))) => fetched,
            _ => fetch::now(&self.node, &self.stream, start..end).await?,
        };
        let next = fetched.batches.back().map_or(end, |last| last.at.offsets().end);
        if next < end && next - start < self.selector.records_left() {
            let (node, stream) = (self.node.clone(), self.stream.clone());
            let ahead = async move { fetch::ahead(&node, &stream, next..end).await };
            self.ahead = Some(AbortOnDropHandle::new(tokio::spawn(ahead)));
        }
        Ok(fetched)
    }
}
