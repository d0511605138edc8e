//! A rate limit.

use std::time::Duration;

use tokio::time::Instant;

/// A reader that was idle may catch up by this much.
const BURST: Duration = Duration::from_millis(100);

/// Lets anything through when it is due, and makes the next wait for as long as that one cost. So a
/// record larger than a second's allowance is late, and never stuck.
pub(super) struct Pacer {
    /// 0 is no limit.
    per_second: u64,
    due: Instant,
}

impl Pacer {
    pub fn new(now: Instant) -> Self {
        Self { per_second: 0, due: now }
    }

    /// A new rate forgives the debt of the old one.
    pub fn set_rate(&mut self, per_second: u64, now: Instant) {
        if self.per_second != per_second {
            *self = Self { per_second, due: now };
        }
    }

    pub fn is_limited(&self) -> bool {
        self.per_second > 0
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    pub fn charge(&mut self, units: usize, now: Instant) {
        if self.is_limited() {
            let cost = Duration::from_secs_f64(units as f64 / self.per_second as f64);
            self.due = self.due.max(now.checked_sub(BURST).unwrap_or(now)) + cost;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed_at(pacer: &mut Pacer, now: Instant) -> usize {
        std::iter::from_fn(|| (pacer.due() <= now).then(|| pacer.charge(1, now))).count()
    }

    #[test]
    fn the_rate_holds_and_idleness_buys_only_a_short_burst() {
        let start = Instant::now();
        let mut pacer = Pacer::new(start);
        pacer.set_rate(1000, start);
        let steady: usize = (0..=100)
            .map(|tick| passed_at(&mut pacer, start + Duration::from_millis(10 * tick)))
            .sum();
        assert_eq!(steady, 1001);
        assert_eq!(passed_at(&mut pacer, start + Duration::from_secs(60)), 101);
    }
}
