//! When a draft that could still grow is sent. It does no I/O.
//!
//! A request costs every node a sync, however little it holds. So a writer that does not wait for
//! its answers has its records gathered for a moment, and a lone one that waits is not delayed.

use std::time::Duration;

use tokio::time::Instant;

/// With this many requests unanswered the cluster is the limit, and waiting only fills batches.
const EAGER_REQUESTS: usize = 4;
/// From one request to the next, for a draft that was begun before the first was answered.
const INTERVAL: Duration = Duration::from_micros(1500);

#[derive(Default)]
pub(super) struct Gather {
    last_start: Option<Instant>,
    until: Option<Instant>,
}

impl Gather {
    /// Whether the draft should go now, with `unanswered` requests ahead of it.
    pub(super) fn is_over(&mut self, unanswered: usize, now: Instant) -> bool {
        if unanswered > 0 {
            self.until = self.last_start.map(|start| start + INTERVAL);
        }
        self.until.take_if(|until| *until <= now);
        self.until.is_none() && unanswered < EAGER_REQUESTS
    }

    /// Takes note that a request has left the queue.
    pub(super) fn restart(&mut self, now: Instant) {
        *self = Self { last_start: Some(now), until: None };
    }

    /// When to ask again, unless an answer comes first.
    pub(super) fn alarm(&self) -> Option<Instant> {
        self.until
    }

    /// Clears an alarm that has passed, or a driver whose window is full would spin on it.
    pub(super) fn on_alarm(&mut self, now: Instant) {
        self.until.take_if(|until| *until <= now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_a_request() -> (Gather, Instant) {
        let (mut gather, now) = (Gather::default(), Instant::now());
        assert!(gather.is_over(0, now));
        gather.restart(now);
        (gather, now)
    }

    #[test]
    fn a_writer_that_waits_for_each_answer_is_not_delayed() {
        let (mut gather, now) = after_a_request();
        assert!(gather.is_over(0, now));
        assert_eq!(gather.alarm(), None);
    }

    #[test]
    fn a_draft_begun_behind_a_request_gathers_for_the_interval_answered_or_not() {
        let (mut gather, start) = after_a_request();
        assert!(!gather.is_over(1, start));
        assert!(!gather.is_over(0, start + INTERVAL / 2));
        assert_eq!(gather.alarm(), Some(start + INTERVAL));
        assert!(gather.is_over(1, start + INTERVAL));
    }

    #[test]
    fn behind_many_requests_only_an_answer_ends_the_wait() {
        let (mut gather, start) = after_a_request();
        assert!(!gather.is_over(EAGER_REQUESTS, start));
        gather.on_alarm(start + INTERVAL);
        assert_eq!(gather.alarm(), None);
        assert!(!gather.is_over(EAGER_REQUESTS, start + INTERVAL));
        assert_eq!(gather.alarm(), None);
        assert!(gather.is_over(EAGER_REQUESTS - 1, start + INTERVAL));
    }
}
