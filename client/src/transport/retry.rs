//! How long to wait for an attempt, how long between attempts, and when to stop.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Error, Result};

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
/// Short, so that the first answer after a failover comes promptly.
const MAX_BACKOFF: Duration = Duration::from_millis(200);
/// Well above the 2 seconds for which the server may hold a call before it refuses.
const PATIENCE: Duration = Duration::from_secs(6);
const SLOWEST_BYTES_PER_SECOND: f64 = 4.0 * 1024.0 * 1024.0;
const MAX_PATIENCE_FACTOR: u32 = 8;

/// The state of one run of failures.
pub(crate) struct Retry {
    retry_for: Duration,
    first_failure: Option<Instant>,
    backoff: Duration,
    patience_factor: u32,
}

impl Retry {
    pub(super) fn new(retry_for: Duration) -> Self {
        Self { retry_for, first_failure: None, backoff: FIRST_BACKOFF, patience_factor: 1 }
    }

    /// The cluster has answered, so the run is over.
    pub(crate) fn reset(&mut self) {
        *self = Self::new(self.retry_for);
    }

    /// How long an attempt that moves `bytes` may stay silent.
    pub(crate) fn patience(&self, bytes: usize) -> Duration {
        let transfer = Duration::from_secs_f64(bytes as f64 / SLOWEST_BYTES_PER_SECOND);
        (PATIENCE + transfer) * self.patience_factor
    }

    /// After a timeout: a call that is only slow must get through in the end.
    pub(crate) fn be_more_patient(&mut self) {
        self.patience_factor = (self.patience_factor * 2).min(MAX_PATIENCE_FACTOR);
    }

    /// The next delay, with jitter.
    pub(crate) fn backoff(&mut self) -> Duration {
        let delay = self.backoff.mul_f64(rand::random_range(0.5..=1.0));
        self.backoff = (self.backoff * 2).min(MAX_BACKOFF);
        delay
    }

    /// How long to wait before the next attempt, or the error if there is to be none.
    pub(crate) fn after(&mut self, error: Error) -> Result<Duration> {
        if !error.is_retryable() {
            return Err(error);
        }
        if self.first_failure.get_or_insert_with(Instant::now).elapsed() >= self.retry_for {
            return Err(error.context(format_args!("gave up after {:?}", self.retry_for)));
        }
        tracing::debug!(%error, "retrying");
        Ok(self.backoff())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_a_short_ceiling() {
        let mut retry = Retry::new(Duration::MAX);
        let delays: Vec<_> =
            (0..100).map(|_| retry.after(Error::unanswered("a:1", "reset")).unwrap()).collect();
        assert!(delays[0] <= FIRST_BACKOFF);
        assert!(delays[10..].iter().all(|delay| (MAX_BACKOFF / 2..=MAX_BACKOFF).contains(delay)));
    }

    #[test]
    fn a_final_error_or_the_deadline_ends_the_retries() {
        assert!(Retry::new(Duration::MAX).after(Error::invalid("bad")).is_err());
        let error =
            Retry::new(Duration::ZERO).after(Error::unanswered("a:1", "reset")).unwrap_err();
        assert!(error.is_retryable() && error.may_have_written());
    }

    #[test]
    fn patience_grows_with_size_and_with_timeouts() {
        let mut retry = Retry::new(Duration::MAX);
        assert_eq!(retry.patience(64 << 20), Duration::from_secs(22));
        retry.be_more_patient();
        assert_eq!(retry.patience(0), PATIENCE * 2);
        retry.reset();
        assert_eq!(retry.patience(0), PATIENCE);
    }
}
