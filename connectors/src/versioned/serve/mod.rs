//! Queries of a running mirror, for the leader and for scheduled exports.
//!
//! The store answers only for moments that it has. This module waits for the others: for an offset
//! until the sink gets there, and for a time until the `horizon` has passed it. `link` takes the
//! leader's queries.

mod horizon;
mod link;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use forebay_client::proto::ApiError;
use forebay_client::{Client, GroupInfo, Reason};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use self::horizon::Horizon;
use super::{Mirror, QueryError, Reader, export};
use crate::runtime::Reporter;
use crate::v1::as_of::Moment;
use crate::v1::{MirrorOffer, Pipeline, QueryMirrorRequest, QueryMirrorResponse, TaskState};
use crate::{Error, ErrorKind};

/// For a moment that is on its way. It is well within what the SDK gives one attempt.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long an export's page rides out restarts of the sink, which would otherwise undo its work.
const EXPORT_PATIENCE: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

type Answer<T = QueryMirrorResponse> = Result<T, ApiError>;

/// One for a sink's task. It outlasts the runs, so a sink that has stopped still answers.
pub(crate) struct Queries {
    client: Client,
    pipeline: String,
    sink: String,
    sink_id: String,
    reporter: Reporter,
    /// Empty while a session is being opened, which may discard versions.
    opened: watch::Sender<Option<Arc<Opened>>>,
    /// The floor from before the sink moved its own group back, and the count of seeks that this made.
    earlier_floor: Mutex<Option<(u64, u64)>>,
    horizon: Horizon,
}

struct Opened {
    mirror: Mirror,
    offer: MirrorOffer,
    /// How far the mirror had got, perhaps on another worker. A store that is being rebuilt must not
    /// pass off less than that as the latest.
    floor: u64,
}

impl Queries {
    pub fn new(client: Client, pipeline: &Pipeline, sink: &str, reporter: Reporter) -> Self {
        Self {
            client,
            pipeline: pipeline.name.clone(),
            sink: sink.to_owned(),
            sink_id: pipeline.task_id(sink).unwrap_or_default().to_owned(),
            reporter,
            opened: watch::Sender::default(),
            earlier_floor: Mutex::default(),
            horizon: Horizon::of(pipeline),
        }
    }

    /// Fails the queries in flight, and lets go of the store.
    pub fn close(&self) {
        self.opened.send_replace(None);
    }

    /// The sink holds `group`, and its store agrees with it.
    pub fn opened(&self, mirror: Option<&Mirror>, group: &GroupInfo) {
        let Some(mirror) = mirror.cloned() else { return };
        let offer = MirrorOffer {
            pipeline: self.pipeline.clone(),
            sink: self.sink.clone(),
            sink_id: self.sink_id.clone(),
            generation: group.generation,
            seek_count: group.seek_count,
        };
        self.opened.send_replace(Some(Arc::new(Opened {
            mirror,
            offer,
            floor: self.floor(group),
        })));
    }

    /// The sink is about to move `group` back, to read what its store lacks. That is no rollback.
    pub fn will_read_again(&self, group: &GroupInfo) {
        let floor = self.floor(group);
        *self.earlier_floor.lock() = Some((floor, group.seek_count + 1));
    }

    fn floor(&self, group: &GroupInfo) -> u64 {
        let committed = if group.state.is_empty() { 0 } else { group.offset };
        let earlier = self.earlier_floor.lock().filter(|(_, seeks)| *seeks == group.seek_count);
        earlier.map_or(committed, |(floor, _)| floor.max(committed))
    }

    /// Answers the leader. `outdated` is told when the sink has to open its store anew.
    pub async fn serve(self: &Arc<Self>, outdated: &Notify) -> Infallible {
        tokio::select! {
            never = link::keep(self, outdated) => never,
            never = self.horizon.keep(&self.client, &self.pipeline) => never,
        }
    }

    /// Exports on the sink's schedule, if it has one.
    pub async fn keep_exporting(&self) -> Infallible {
        let mut opened = self.opened.subscribe();
        let schedule = match opened.wait_for(Option::is_some).await {
            Ok(opened) => opened.as_ref().and_then(|opened| opened.mirror.export.clone()),
            Err(_) => None,
        };
        match schedule {
            Some(schedule) => schedule.keep(self, &self.pipeline, &self.sink, &self.reporter).await,
            None => std::future::pending().await,
        }
    }

    async fn answer(&self, request: &QueryMirrorRequest) -> Answer {
        let restarting = || ApiError::unavailable("the mirror's sink is restarting; try again");
        let mut sessions = self.opened.subscribe();
        let opened = sessions.borrow_and_update().clone().ok_or_else(restarting)?;
        let answer = tokio::select! {
            _ = sessions.changed() => Err(restarting()),
            answer = self.answer_from(&opened, request) => answer,
        };
        // What was known of the store before a discard does not hold after it.
        if sessions.has_changed().unwrap_or(true) { Err(restarting()) } else { answer }
    }

    async fn answer_from(&self, opened: &Opened, request: &QueryMirrorRequest) -> Answer {
        let moment = request.as_of.and_then(|as_of| as_of.moment);
        let reader = &opened.mirror.reader;
        // An async closure would keep the compiler from seeing that the future is `Send`.
        let read = |known_through_us| async move {
            if moment.is_none() && *reader.offset().borrow() < opened.floor {
                return Ok(None);
            }
            read(reader, request, known_through_us).await
        };
        let known_through_us = self.horizon.at(*reader.offset().borrow());
        if let Some(page) = read(known_through_us).await? {
            return Ok(page);
        }
        let waited = timeout(PATIENCE, self.reach(opened, moment)).await;
        // Also after a failure: a later transaction may have come, which settles a time just as well.
        let now_through_us = waited.as_ref().ok().and_then(|it| it.as_ref().ok()).copied();
        if let Some(page) = read(now_through_us.unwrap_or(known_through_us)).await? {
            return Ok(page);
        }
        // A source that does not answer is not worth a longer wait for a time before the history.
        if let Some(Moment::TimeUs(time_us)) = moment
            && self.horizon.at(u64::MAX) < time_us
            && let Some(refusal) = reader.refusal_if_early(time_us).await
        {
            return Err(ApiError::new(Reason::MomentUnavailable, refusal.to_string()));
        }
        match waited {
            Ok(Err(error)) => Err(error),
            _ => Err(self.not_reached(opened, moment)),
        }
    }

    /// Waits for the store to have a moment. Returns the time up to which it then lacks nothing.
    async fn reach(&self, opened: &Opened, moment: Option<Moment>) -> Answer<i64> {
        let (goal, through_us) = match moment {
            None => (opened.floor, i64::MIN),
            Some(Moment::Offset(offset)) => (self.check_in_stream(offset).await?, i64::MIN),
            Some(Moment::TimeUs(time_us)) => {
                let mark = self.horizon.pass(time_us).await?;
                (mark.offset, mark.through_us)
            }
        };
        let mut offset = opened.mirror.reader.offset();
        let is_reached = offset.wait_for(|reached| *reached >= goal).await.is_ok();
        Ok(if is_reached { through_us } else { i64::MIN })
    }

    async fn check_in_stream(&self, offset: u64) -> Answer<u64> {
        let stream = self.client.stream(&self.pipeline).await.map_err(unavailable)?;
        if offset <= stream.end_offset {
            return Ok(offset);
        }
        let message = format!(
            "offset {offset} is past the end of stream {:?}, which is {}; give that or less",
            self.pipeline, stream.end_offset
        );
        let held = stream.start_offset..stream.end_offset;
        Err(ApiError::new(Reason::OffsetPastEnd, message).with_offsets(held))
    }

    fn not_reached(&self, opened: &Opened, moment: Option<Moment>) -> ApiError {
        let lack = match moment {
            None => format!("is being rebuilt up to offset {}", opened.floor),
            Some(Moment::Offset(offset)) => format!("has not reached offset {offset}"),
            Some(Moment::TimeUs(_)) => "may still lack transactions from before that time".into(),
        };
        let reached = *opened.mirror.reader.offset().borrow();
        let lack = format!("mirror {:?} is at offset {reached}, and {lack}", self.sink);
        let report = self.reporter.report();
        if report.state() == TaskState::Stopped {
            let message = format!("{lack}; its sink has stopped: {}", report.last_error);
            return ApiError::new(Reason::MirrorStopped, message);
        }
        let status = format!("forebay pipeline status {}", self.pipeline);
        ApiError::new(Reason::MomentNotReached, format!("{lack}; try again, or see `{status}`"))
    }
}

#[async_trait]
impl export::Queryable for Queries {
    async fn query(&self, request: QueryMirrorRequest) -> crate::Result<QueryMirrorResponse> {
        let deadline = Instant::now() + EXPORT_PATIENCE;
        loop {
            let error = match self.answer(&request).await {
                Ok(page) => return Ok(page),
                Err(error) => error,
            };
            match error.reason() {
                Reason::InvalidRequest | Reason::TableNotFound | Reason::MomentUnavailable => {
                    return Err(Error::stop(error));
                }
                _ if error.detail.retryable && Instant::now() < deadline => {
                    sleep(RETRY_INTERVAL).await;
                }
                _ => return Err(Error::transient(error)),
            }
        }
    }
}

/// `None` if the store has not reached the moment.
async fn read(
    reader: &Reader,
    request: &QueryMirrorRequest,
    known_through_us: i64,
) -> Answer<Option<QueryMirrorResponse>> {
    let error = match reader.query(request.clone(), known_through_us).await {
        Ok(page) => return Ok(Some(page)),
        Err(error) => error,
    };
    let reason = match &error {
        QueryError::NotReached => return Ok(None),
        QueryError::Invalid(_) => Reason::InvalidRequest,
        QueryError::NotFound(_) => Reason::TableNotFound,
        QueryError::Unavailable(_) => Reason::MomentUnavailable,
        QueryError::Failed(error) if error.kind == ErrorKind::Transient => Reason::Unavailable,
        QueryError::Failed(_) => Reason::Internal,
    };
    Err(ApiError::new(reason, error.to_string()))
}

fn unavailable(error: forebay_client::Error) -> ApiError {
    ApiError::unavailable(format!("the mirror's worker cannot ask the leader: {error}"))
}
