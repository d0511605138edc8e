//! The requests that have a sequence number and no answer yet, and what is known of each one's
//! outcome. It does no I/O.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use forebay_proto::v1::{Action, AppendRequest, AppendResponse, ProducerInfo};
use tokio::time::Instant;

use super::queue::{Kind, TransactionKey};
use super::ticket::Reply;
use crate::Error;

/// Caps what is allocated for the window that the server names.
const MAX_REQUESTS: usize = 1024;

struct Pending {
    /// Counts from the producer's first open.
    number: u64,
    action: Action,
    /// The number of its transaction's first request.
    transaction: Option<u64>,
    bytes: usize,
    /// `None` while it is being compressed.
    content: Option<AppendRequest>,
    /// An attempt was sent and not refused.
    unanswered_attempt: bool,
    reply: Option<Reply>,
}

struct OpenTransaction {
    first_number: u64,
    last_number: u64,
    /// When its last request was answered. `None` while one is pending.
    idle_since: Option<Instant>,
}

pub(super) struct Window {
    producer: ProducerInfo,
    /// The number of the request that has sequence 0 under `producer`.
    first_number: u64,
    next_number: u64,
    pending: VecDeque<Pending>,
    pending_bytes: usize,
    /// How many of `pending`, from the front, the current session has been given.
    sent: usize,
    transactions: BTreeMap<TransactionKey, OpenTransaction>,
}

impl Window {
    pub(super) fn new(producer: ProducerInfo) -> Self {
        Self {
            producer,
            first_number: 0,
            next_number: 0,
            pending: VecDeque::new(),
            pending_bytes: 0,
            sent: 0,
            transactions: BTreeMap::new(),
        }
    }

    pub(super) fn producer_name(&self) -> &str {
        &self.producer.name
    }

    /// How many requests may be unanswered: the server keeps no more answers than this.
    pub(super) fn capacity(&self) -> usize {
        (self.producer.window as usize).clamp(1, MAX_REQUESTS)
    }

    pub(super) fn len(&self) -> usize {
        self.pending.len()
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() >= self.capacity()
    }

    pub(super) fn bytes(&self) -> usize {
        self.pending_bytes
    }

    pub(super) fn first_bytes(&self) -> usize {
        self.pending.front().map_or(0, |first| first.bytes)
    }

    pub(super) fn sent(&self) -> usize {
        self.sent
    }

    /// Numbers a request. Its content follows through [`fill`](Self::fill), in the same order.
    pub(super) fn push(&mut self, kind: Kind, bytes: usize, reply: Option<Reply>) {
        let number = self.next_number;
        let mut end = |key| self.transactions.remove(&key).map(|open| open.first_number);
        let (action, transaction) = match kind {
            Kind::Shared | Kind::Alone => (Action::Commit, None),
            Kind::Commit(key) => (Action::Commit, end(key)),
            Kind::Abort(key) => (Action::Abort, end(key)),
            Kind::Stage(key) => {
                let first_number = self.transactions.get(&key).map_or(number, |t| t.first_number);
                let open = OpenTransaction { first_number, last_number: number, idle_since: None };
                self.transactions.insert(key, open);
                (Action::Stage, Some(first_number))
            }
        };
        self.next_number += 1;
        self.pending_bytes += bytes;
        self.pending.push_back(Pending {
            number,
            action,
            transaction,
            bytes,
            content: None,
            unanswered_attempt: false,
            reply,
        });
    }

    pub(super) fn fill(&mut self, content: AppendRequest) {
        if let Some(pending) = self.pending.iter_mut().find(|pending| pending.content.is_none()) {
            pending.content = Some(content);
        }
    }

    /// The next request for the current session, which is the same on every attempt.
    pub(super) fn next_to_send(&mut self) -> Option<AppendRequest> {
        let pending = self.pending.get(self.sent)?;
        let request = AppendRequest {
            producer: self.producer.name.clone(),
            epoch: self.producer.epoch,
            sequence: pending.number - self.first_number,
            action: pending.action.into(),
            transaction: pending.transaction.map(|number| number - self.first_number),
            ..pending.content.clone()?
        };
        self.sent += 1;
        Some(request)
    }

    /// Takes the answer to the first request. Returns false if none was due.
    pub(super) fn acknowledge(&mut self, response: AppendResponse, now: Instant) -> bool {
        let Some(sent) = self.sent.checked_sub(1) else { return false };
        let Some(first) = self.pending.pop_front() else { return false };
        self.sent = sent;
        self.pending_bytes -= first.bytes;
        if let Some(open) = self.transactions.values_mut().find(|t| t.last_number == first.number) {
            open.idle_since = Some(now);
        }
        if let Some(reply) = first.reply {
            _ = reply.send(Ok(Arc::new(response)));
        }
        true
    }

    /// The session has ended with `error`, which answers only the first request. Those behind it
    /// may still arrive after a retry of the first, and then take effect.
    pub(super) fn interrupt(&mut self, error: &Error) {
        let never_connected = error.reason().is_none() && !error.may_have_written();
        for (index, pending) in self.pending.iter_mut().take(self.sent).enumerate() {
            pending.unanswered_attempt |=
                if index == 0 { error.may_have_written() } else { !never_connected };
        }
        self.sent = 0;
    }

    /// Whether any commit may have taken effect without its answer.
    pub(super) fn has_commit_in_doubt(&self) -> bool {
        self.in_doubt().any(|pending| pending.action == Action::Commit)
    }

    /// Fails every request, each with its own doubt.
    pub(super) fn fail(&mut self, error: &Error) {
        let in_doubt = self.in_doubt().count();
        for (index, pending) in self.pending.drain(..).enumerate() {
            if let Some(reply) = pending.reply {
                _ = reply.send(Err(error.clone().with_doubt(index < in_doubt)));
            }
        }
    }

    /// A request takes effect only after all before it, so doubt ends at the first that cannot have.
    fn in_doubt(&self) -> impl Iterator<Item = &Pending> {
        self.pending.iter().take_while(|pending| pending.unanswered_attempt)
    }

    /// Whether the pending requests would mean the same under a newly opened producer.
    pub(super) fn can_start_over(&self) -> bool {
        let Some(first) = self.pending.front() else { return false };
        let open = self.transactions.values().map(|open| open.first_number);
        let mut begun = self.pending.iter().filter_map(|pending| pending.transaction).chain(open);
        !first.unanswered_attempt && begun.all(|number| number >= first.number)
    }

    pub(super) fn start_over(&mut self, producer: ProducerInfo) {
        self.producer = producer;
        self.first_number = self.pending.front().map_or(self.next_number, |first| first.number);
        self.pending.iter_mut().for_each(|pending| pending.unanswered_attempt = false);
    }

    pub(super) fn any_open_transaction(&self) -> Option<TransactionKey> {
        self.transactions.keys().next().copied()
    }

    /// The transaction that next needs a sign of life, and when. One with a request pending needs
    /// none, which could not overtake that request anyway; so pushback piles none up.
    pub(super) fn next_keep_alive(&self) -> Option<(Instant, TransactionKey)> {
        let interval = Duration::from_millis(self.producer.transaction_timeout_ms / 3);
        let due = |(key, open): (_, &OpenTransaction)| {
            Some((open.idle_since?.checked_add(interval)?, key))
        };
        self.transactions.iter().map(|(&key, open)| (key, open)).filter_map(due).min()
    }
}

#[cfg(test)]
mod tests {
    use forebay_proto::ApiError;
    use forebay_proto::v1::Reason;
    use futures::channel::oneshot;

    use super::*;
    use crate::Result;

    type Outcome = oneshot::Receiver<Result<Arc<AppendResponse>>>;

    fn window(kinds: &[Kind]) -> (Window, Vec<Outcome>) {
        let info = ProducerInfo { window: 8, transaction_timeout_ms: 3000, ..Default::default() };
        let mut window = Window::new(info);
        let push = |&kind| {
            let (reply, outcome) = oneshot::channel();
            window.push(kind, 1, Some(reply));
            window.fill(AppendRequest::default());
            outcome
        };
        let outcomes = kinds.iter().map(push).collect();
        (window, outcomes)
    }

    fn send(window: &mut Window, count: usize) -> Vec<(u64, Option<u64>)> {
        let requests = std::iter::from_fn(|| window.next_to_send()).take(count);
        requests.map(|request| (request.sequence, request.transaction)).collect()
    }

    fn refusal(reason: Reason) -> Error {
        ApiError::new(reason, "").into()
    }

    /// Plays sessions on three requests: how many each sends, how many of those are acknowledged,
    /// and its error. Returns the doubt of each request that is left.
    fn doubts(sessions: &[(usize, usize, Error)]) -> Vec<bool> {
        let (mut window, outcomes) = window(&[Kind::Shared; 3]);
        for (sent, acknowledged, error) in sessions {
            send(&mut window, *sent);
            for _ in 0..*acknowledged {
                assert!(window.acknowledge(AppendResponse::default(), Instant::now()));
            }
            window.interrupt(error);
        }
        window.fail(&refusal(Reason::Fenced));
        let errors = outcomes.into_iter().filter_map(|mut o| o.try_recv().unwrap().unwrap().err());
        errors.map(|error| error.may_have_written()).collect()
    }

    #[test]
    fn a_request_is_in_doubt_exactly_when_an_attempt_may_have_taken_effect() {
        let (fenced, full) = (|| refusal(Reason::Fenced), || refusal(Reason::StreamFull));
        let reset = || Error::unanswered("a:1", "reset");
        let no_connection = Error::local("cannot connect").retryable();

        assert_eq!(doubts(&[(3, 0, fenced())]), [false; 3]);
        assert_eq!(doubts(&[(3, 0, no_connection), (3, 1, fenced())]), [false; 2]);
        assert_eq!(doubts(&[(2, 0, reset())]), [true, true, false]);
        assert_eq!(doubts(&[(1, 0, reset()), (3, 0, fenced())]), [true; 3]);
        assert_eq!(doubts(&[(1, 0, reset()), (3, 1, fenced())]), [false; 2]);
        // Behind a refused request, doubt begins once its retry may have opened the way.
        assert_eq!(doubts(&[(3, 0, full()), (1, 0, full())]), [false; 3]);
        assert_eq!(doubts(&[(3, 0, full()), (3, 1, fenced())]), [true; 2]);
    }

    #[test]
    fn a_transaction_is_named_by_its_first_request_on_every_attempt() {
        let kinds = [Kind::Shared, Kind::Stage(7), Kind::Stage(8), Kind::Commit(7), Kind::Abort(8)];
        let (mut window, _) = window(&kinds);
        let expected = [(0, None), (1, Some(1)), (2, Some(2)), (3, Some(1)), (4, Some(2))];
        assert_eq!(send(&mut window, 9), expected);
        window.acknowledge(AppendResponse::default(), Instant::now());
        window.interrupt(&refusal(Reason::Unavailable));
        assert_eq!(send(&mut window, 9), expected[1..]);
    }

    #[test]
    fn starting_over_needs_no_doubt_and_nothing_staged() {
        let (mut window, _) = window(&[Kind::Shared, Kind::Stage(1), Kind::Commit(1)]);
        send(&mut window, 3);
        window.acknowledge(AppendResponse::default(), Instant::now());
        window.interrupt(&refusal(Reason::ProducerNotFound));
        assert!(window.can_start_over());
        window.start_over(ProducerInfo::default());
        assert_eq!(send(&mut window, 3), [(0, Some(0)), (1, Some(0))]);

        window.acknowledge(AppendResponse::default(), Instant::now());
        assert!(!window.can_start_over());

        let (mut window, _) = self::window(&[Kind::Shared]);
        send(&mut window, 1);
        window.interrupt(&Error::unanswered("a:1", "reset"));
        assert!(!window.can_start_over());
    }

    #[test]
    fn only_an_idle_transaction_is_kept_alive() {
        let (mut window, _) = window(&[Kind::Stage(1), Kind::Stage(1)]);
        let now = Instant::now();
        send(&mut window, 2);
        window.acknowledge(AppendResponse::default(), now);
        assert_eq!(window.next_keep_alive(), None);
        window.acknowledge(AppendResponse::default(), now);
        assert_eq!(window.next_keep_alive(), Some((now + Duration::from_secs(1), 1)));
        window.push(Kind::Commit(1), 0, None);
        assert_eq!(window.next_keep_alive(), None);
    }
}
