//! A producer's background task. It moves requests from the queue into the window, sends them over
//! a session, and after a failure sends the unanswered ones again on a new one.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use forebay_proto::v1::{AppendRequest, AppendResponse, Compression, ProducerInfo, Reason};
use futures::future::{self, BoxFuture};
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::{Instant, sleep_until, timeout};
use tonic::Status;

use super::draft::Draft;
use super::gather::Gather;
use super::queue::{Kind, Shared};
use super::session::Session;
use super::ticket::{Reply, stopped};
use super::window::Window;
use super::{ProducerOptions, open};
use crate::transport::Retry;
use crate::{Client, Error, Result};

/// Less than this is compressed in less time than the hand-over to another thread takes.
const INLINE_COMPRESSION_BYTES: usize = 32 * 1024;
/// A temporary producer that cannot be removed in this time is left to expire.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Driver {
    client: Client,
    options: ProducerOptions,
    shared: Arc<Shared>,
    window: Window,
    gather: Gather,
    sealing: FuturesOrdered<BoxFuture<'static, Result<AppendRequest, JoinError>>>,
    session: Option<Session>,
    retry: Retry,
    /// Nothing is sent before this.
    backoff_until: Option<Instant>,
    /// Since when the session owes its next answer.
    waiting_since: Instant,
    /// Since when the first request has been refused for lack of room.
    pushed_back_since: Option<Instant>,
}

impl Driver {
    pub(super) fn new(
        client: Client,
        options: ProducerOptions,
        shared: Arc<Shared>,
        producer: ProducerInfo,
    ) -> Self {
        Self {
            retry: client.transport.retry(),
            client,
            options,
            shared,
            window: Window::new(producer),
            gather: Gather::default(),
            sealing: FuturesOrdered::new(),
            session: None,
            backoff_until: None,
            waiting_since: Instant::now(),
            pushed_back_since: None,
        }
    }

    /// Runs until the producer is closed and all is answered, or until a final error.
    pub(super) async fn run(mut self) {
        if let Err(error) = self.pump().await {
            self.set_pushed_back(None);
            // Whatever is still out on a session will never be answered now.
            self.window.interrupt(&error.clone().with_doubt(true));
            // First the queue: whoever sees a ticket fail must find the producer failed.
            self.shared.fail(error.clone().with_doubt(self.window.has_commit_in_doubt()));
            self.window.fail(&error);
        }
        self.session = None;
        if self.options.name.is_none() {
            let removal = self.client.delete_producer(self.window.producer_name());
            _ = timeout(REMOVAL_TIMEOUT, removal).await;
        }
    }

    async fn pump(&mut self) -> Result<()> {
        loop {
            let finished = self.admit();
            if finished && self.window.len() == 0 {
                return Ok(());
            }
            self.send();
            let alarm = self.next_alarm();
            tokio::select! {
                // Answers come before the alarm, or a stall of this process would pass for the node's.
                biased;
                Some(sealed) = self.sealing.next() => {
                    self.window.fill(sealed.map_err(|_| stopped())?);
                }
                answer = or_never(self.session.as_mut().map(Session::next)) => {
                    self.on_answer(answer).await?;
                }
                () = or_never(alarm.map(sleep_until)) => self.on_alarm().await?,
                () = self.shared.work.notified() => {}
            }
        }
    }

    /// Fills the window. Returns true once there will be nothing more to put in it.
    fn admit(&mut self) -> bool {
        while !self.window.is_full() {
            if let Some((due, key)) = self.window.next_keep_alive()
                && due <= Instant::now()
            {
                self.start(Kind::Stage(key), Draft::default(), None);
                continue;
            }
            let (pending, pending_bytes) = (self.window.len(), self.window.bytes());
            let mut queue = self.shared.queue.lock();
            let next = queue.pop_if(|bytes, could_grow| {
                let fits =
                    pending == 0 || pending_bytes + bytes <= self.options.max_in_flight_bytes;
                fits && (!could_grow || self.gather.is_over(pending, Instant::now()))
            });
            let finished = queue.is_finished();
            drop(queue);
            match (next, self.window.any_open_transaction()) {
                (Some(next), _) => {
                    self.gather.restart(Instant::now());
                    self.shared.room.notify_waiters();
                    self.start(next.kind, next.draft, Some(next.reply));
                }
                (None, Some(key)) if finished => {
                    self.start(Kind::Abort(key), Draft::default(), None)
                }
                (None, _) => return finished,
            }
        }
        false
    }

    fn start(&mut self, kind: Kind, draft: Draft, reply: Option<Reply>) {
        let (bytes, compression) = (draft.bytes(), self.options.compression);
        self.window.push(kind, bytes, reply);
        if compression != Compression::None && bytes > INLINE_COMPRESSION_BYTES {
            self.sealing.push_back(spawn_blocking(move || draft.seal(compression)).boxed());
        } else if self.sealing.is_empty() {
            self.window.fill(draft.seal(compression));
        } else {
            self.sealing.push_back(future::ok(draft.seal(compression)).boxed());
        }
    }

    fn send(&mut self) {
        if self.backoff_until.is_some() {
            return;
        }
        let transport = &self.client.transport;
        if self.session.as_ref().is_some_and(|session| transport.is_detour(&session.route)) {
            // Move to the leader, once nothing would be left in doubt.
            if self.window.sent() > 0 {
                return;
            }
            self.session = None;
        }
        // Under pushback, all behind the first request would only be sent to be refused.
        while (self.pushed_back_since.is_none() || self.window.sent() == 0)
            && let Some(request) = self.window.next_to_send()
        {
            if self.window.sent() == 1 {
                self.waiting_since = Instant::now();
            }
            let capacity = self.window.capacity();
            self.session.get_or_insert_with(|| Session::open(transport, capacity)).send(request);
        }
    }

    fn answer_deadline(&self) -> Option<Instant> {
        let patience = self.retry.patience(self.window.first_bytes());
        (self.window.sent() > 0).then(|| self.waiting_since + patience)
    }

    fn next_alarm(&self) -> Option<Instant> {
        let keep_alive = self.window.next_keep_alive().filter(|_| !self.window.is_full());
        let keep_alive = keep_alive.map(|(due, _)| due);
        let alarms = [self.backoff_until, self.answer_deadline(), keep_alive, self.gather.alarm()];
        alarms.into_iter().flatten().min()
    }

    async fn on_alarm(&mut self) -> Result<()> {
        let now = Instant::now();
        self.backoff_until.take_if(|until| *until <= now);
        self.gather.on_alarm(now);
        if self.answer_deadline().is_some_and(|deadline| deadline <= now)
            && let Some(session) = self.session.take()
        {
            self.retry.be_more_patient();
            let error = self.client.transport.timed_out(&session.route, now - self.waiting_since);
            return self.recover(error).await;
        }
        Ok(())
    }

    async fn on_answer(&mut self, answer: Result<Option<AppendResponse>, Status>) -> Result<()> {
        let now = Instant::now();
        let status = match answer {
            Ok(Some(response)) => {
                self.set_pushed_back(None);
                if !self.window.acknowledge(response, now) {
                    return Err(Error::protocol("it answered a request that was not sent"));
                }
                self.waiting_since = now;
                self.retry.reset();
                return Ok(());
            }
            Ok(None) => Status::unavailable("it ended the call"),
            Err(status) => status,
        };
        let Some(session) = self.session.take() else { return Ok(()) };
        if self.window.sent() == 0 {
            self.client.transport.failed(&session.route, &status, Duration::ZERO);
            return Ok(());
        }
        let error = self.client.transport.failed(&session.route, &status, now - self.waiting_since);
        drop(session);
        self.recover(error).await
    }

    /// Prepares to send the window again, or returns the error as final.
    ///
    /// Every session starts at the first unanswered request, so a `SequenceGap` is final too: no
    /// earlier request is left that could close it.
    async fn recover(&mut self, error: Error) -> Result<()> {
        self.window.interrupt(&error);
        let delay = if error.is_pushback() {
            let since = self.pushed_back_since.unwrap_or(self.waiting_since);
            self.set_pushed_back(Some(since));
            if since.elapsed() >= self.options.pushback_timeout {
                return Err(error);
            }
            self.retry.reset();
            self.retry.backoff()
        } else if error.is(Reason::ProducerNotFound)
            && self.options.name.is_none()
            && self.window.can_start_over()
        {
            // It expired while idle, and had nothing that a new one would lack.
            self.window.start_over(open(&self.client, &self.options).await?);
            self.retry.backoff()
        } else {
            self.retry.after(error)?
        };
        self.backoff_until = Some(Instant::now() + delay);
        Ok(())
    }

    fn set_pushed_back(&mut self, since: Option<Instant>) {
        self.pushed_back_since = since;
        self.shared.pushed_back.store(since.is_some(), Ordering::Relaxed);
    }
}

impl Drop for Driver {
    /// If the runtime drops this task early, callers on other runtimes must not wait for ever.
    fn drop(&mut self) {
        if self.window.len() > 0 || !self.shared.queue.lock().is_finished() {
            self.shared.fail(stopped());
        }
    }
}

async fn or_never<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => future::pending().await,
    }
}
