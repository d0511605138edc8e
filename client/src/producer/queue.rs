//! The bounded queue between a producer's callers and its driver.
//!
//! Callers encode straight into the last draft, under the lock. Each call changes the queue in one
//! step after its last wait, so a cancelled call has queued nothing.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::atomic::AtomicBool;

use forebay_proto::limits;
use futures::FutureExt;
use futures::channel::oneshot;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::draft::Draft;
use super::ticket::{Answer, Reply, Share, Ticket};
use crate::{Error, Result};

/// Bounds the queue when its requests are too small for their bytes to.
const MAX_QUEUED_REQUESTS: usize = 64;
/// The server's limit for one producer.
const MAX_OPEN_TRANSACTIONS: usize = 64;

/// Names a streaming transaction in this process. Its id on the wire is not known until it is sent.
pub(super) type TransactionKey = u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// Whole transactions, each with its end marked, so that more can join.
    Shared,
    /// One whole transaction with no marks.
    Alone,
    Stage(TransactionKey),
    Commit(TransactionKey),
    Abort(TransactionKey),
}

pub(super) struct Queued {
    pub(super) kind: Kind,
    pub(super) draft: Draft,
    pub(super) reply: Reply,
}

pub(super) struct Queue {
    batch_bytes: usize,
    requests: VecDeque<Queued>,
    /// The size of all requests but the last, which may still grow.
    settled_bytes: usize,
    /// For the request queued last, also once it has left the queue.
    last_answer: Option<Answer>,
    /// A flush is waiting for the request queued last.
    is_hurried: bool,
    open_transactions: usize,
    next_key: TransactionKey,
    closed: bool,
    failure: Option<Error>,
}

impl Queue {
    /// The draft that the next small transaction could join.
    pub(super) fn shared_draft(&mut self) -> Option<&mut Draft> {
        let last = self.requests.back_mut().filter(|last| last.kind == Kind::Shared)?;
        Some(&mut last.draft)
    }

    /// Whether another request may be queued.
    pub(super) fn has_room(&self) -> bool {
        let last_bytes = self.requests.back().map_or(0, |last| last.draft.bytes());
        self.settled_bytes + last_bytes < 2 * self.batch_bytes
            && self.requests.len() < MAX_QUEUED_REQUESTS
    }

    /// Adds to the shared draft if `fits` says so, or else to a new one. `None` means no room.
    pub(super) fn join(
        &mut self,
        fits: impl FnOnce(&Draft) -> bool,
    ) -> Option<(&mut Draft, Answer)> {
        let last = self.shared_draft().map(|draft| (fits(draft), draft.bytes()));
        if !matches!(last, Some((true, _))) {
            if !self.has_room() {
                return None;
            }
            // After a full batch another is likely, and growing one by doubling copies it twice.
            let flooded = last.is_some_and(|(_, bytes)| bytes > self.batch_bytes / 2);
            self.push(
                Kind::Shared,
                Draft::with_capacity(if flooded { self.batch_bytes } else { 0 }),
            );
        }
        let answer = self.last_answer.clone()?;
        Some((self.shared_draft()?, answer))
    }

    /// Queues a request, room or not.
    pub(super) fn push(&mut self, kind: Kind, draft: Draft) -> Ticket {
        if matches!(kind, Kind::Commit(_) | Kind::Abort(_)) {
            self.open_transactions -= 1;
        }
        let (reply, answer) = oneshot::channel();
        let answer = answer.shared();
        self.settled_bytes += self.requests.back().map_or(0, |last| last.draft.bytes());
        self.requests.push_back(Queued { kind, draft, reply });
        self.last_answer = Some(answer.clone());
        self.is_hurried = false;
        Ticket { answer, share: Share::All }
    }

    /// Counts a transaction as open until its commit or abort is queued.
    pub(super) fn open_transaction(&mut self) -> Result<TransactionKey> {
        let (count, fix) = (self.open_transactions + 1, "commit or abort some first");
        limits::check("large transactions open on a producer", count, MAX_OPEN_TRANSACTIONS, fix)?;
        self.open_transactions = count;
        self.next_key += 1;
        Ok(self.next_key)
    }

    /// Takes the first request if `wanted` accepts its size and whether it may be left to grow.
    pub(super) fn pop_if(&mut self, wanted: impl FnOnce(usize, bool) -> bool) -> Option<Queued> {
        let first = self.requests.front()?;
        let (bytes, is_last) = (first.draft.bytes(), self.requests.len() == 1);
        if !wanted(bytes, is_last && first.kind == Kind::Shared && !self.closed && !self.is_hurried)
        {
            return None;
        }
        self.settled_bytes -= if is_last { 0 } else { bytes };
        self.requests.pop_front()
    }

    /// Nothing is queued, and nothing more will be.
    pub(super) fn is_finished(&self) -> bool {
        self.closed && self.requests.is_empty()
    }

    /// What stopped the producer. It is in doubt if any of the producer's commits is.
    pub(super) fn failure(&self) -> Option<Error> {
        self.failure.clone()
    }

    /// Refuses a new write, of which nothing has been sent.
    pub(super) fn check_open(&self) -> Result<()> {
        match &self.failure {
            Some(failure) => Err(failure.clone().with_doubt(false)),
            None if self.closed => Err(Error::local("the producer is closed; open a new one")),
            None => Ok(()),
        }
    }
}

/// What the handles and the driver share.
pub(super) struct Shared {
    pub(super) queue: Mutex<Queue>,
    /// Wakes the driver: there is a new request, or the producer is closing.
    pub(super) work: Notify,
    /// Wakes the callers that wait for room.
    pub(super) room: Notify,
    pub(super) pushed_back: AtomicBool,
}

impl Shared {
    pub(super) fn new(batch_bytes: usize) -> Self {
        let queue = Queue {
            batch_bytes,
            requests: VecDeque::new(),
            settled_bytes: 0,
            last_answer: None,
            is_hurried: false,
            open_transactions: 0,
            next_key: 0,
            closed: false,
            failure: None,
        };
        Self {
            queue: Mutex::new(queue),
            work: Notify::new(),
            room: Notify::new(),
            pushed_back: AtomicBool::new(false),
        }
    }

    /// Runs `add` until it finds room.
    pub(super) async fn enqueue<T>(
        &self,
        mut add: impl FnMut(&mut Queue) -> Option<T>,
    ) -> Result<T> {
        // A caller that always finds room would otherwise keep the driver off its thread.
        tokio::task::coop::consume_budget().await;
        if let Some(added) = self.try_enqueue(&mut add)? {
            return Ok(added);
        }
        loop {
            // Made before the look at the queue, so that no wake-up in between is lost.
            let room = pin!(self.room.notified());
            if let Some(added) = self.try_enqueue(&mut add)? {
                return Ok(added);
            }
            room.await;
        }
    }

    pub(super) fn try_enqueue<T>(
        &self,
        add: impl FnOnce(&mut Queue) -> Option<T>,
    ) -> Result<Option<T>> {
        let mut queue = self.queue.lock();
        queue.check_open()?;
        let requests_before = queue.requests.len();
        let added = add(&mut queue);
        // The driver already knows of a draft that has only grown.
        let is_news = queue.requests.len() > requests_before;
        drop(queue);
        if is_news {
            self.work.notify_one();
        }
        Ok(added)
    }

    /// Has all that is queued sent without waiting for more, and returns the last of its answers.
    pub(super) fn hurry(&self) -> Option<Answer> {
        let mut queue = self.queue.lock();
        queue.is_hurried = true;
        self.work.notify_one();
        queue.last_answer.clone()
    }

    pub(super) fn close(&self) {
        self.queue.lock().closed = true;
        self.work.notify_one();
        self.room.notify_waiters();
    }

    /// Fails all that is queued, and every later call. The first failure stands.
    pub(super) fn fail(&self, error: Error) {
        let mut queue = self.queue.lock();
        let unsent = queue.failure.get_or_insert(error).clone().with_doubt(false);
        let requests = std::mem::take(&mut queue.requests);
        queue.settled_bytes = 0;
        drop(queue);
        for request in requests {
            _ = request.reply.send(Err(unsent.clone()));
        }
        self.room.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::Record;
    use crate::producer::draft::Target;

    /// Queues a record that takes 50 bytes of a 100-byte batch.
    async fn send(shared: &Shared, target: &Arc<Target>) -> Result<Answer> {
        let add = |queue: &mut Queue| {
            let (draft, answer) = queue.join(|draft| draft.has_room_for_record(target, 50, 100))?;
            draft.push_records(target, &[Record::new(vec![0; 46]).0]);
            Some(answer)
        };
        shared.enqueue(add).await
    }

    fn target() -> Arc<Target> {
        Arc::new(Target { name: "s".into(), id: String::new(), batch_bytes: 100 })
    }

    #[test]
    fn a_full_queue_holds_callers_until_the_driver_takes_a_request() {
        let (shared, target) = (Shared::new(100), target());
        for _ in 0..4 {
            assert!(send(&shared, &target).now_or_never().is_some());
        }
        let mut waiting = pin!(send(&shared, &target));
        assert!(waiting.as_mut().now_or_never().is_none());

        let taken = shared.queue.lock().pop_if(|bytes, growing| bytes == 100 && !growing);
        assert!(taken.is_some());
        shared.room.notify_waiters();
        assert!(waiting.now_or_never().is_some());
    }

    #[test]
    fn a_flush_hurries_the_draft_that_it_waits_for_and_no_later_one() {
        let (shared, target) = (Shared::new(100), target());
        let pop_unless_growing = || shared.queue.lock().pop_if(|_, growing| !growing).is_some();
        assert!(send(&shared, &target).now_or_never().is_some());
        assert!(!pop_unless_growing());
        assert!(shared.hurry().is_some());
        assert!(pop_unless_growing());
        assert!(send(&shared, &target).now_or_never().is_some());
        assert!(!pop_unless_growing());
    }

    #[test]
    fn a_failure_reaches_unsent_and_later_writes_without_its_doubt() {
        let (shared, target) = (Shared::new(100), target());
        let queued = send(&shared, &target).now_or_never().unwrap().unwrap();
        shared.fail(Error::unanswered("a:1", "reset"));

        assert!(!queued.now_or_never().unwrap().unwrap().unwrap_err().may_have_written());
        assert!(!send(&shared, &target).now_or_never().unwrap().unwrap_err().may_have_written());
        assert!(shared.queue.lock().failure().unwrap().may_have_written());
    }
}
