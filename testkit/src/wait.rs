//! Waiting for a condition, with a deadline. `what` completes the sentence "gave up waiting for".

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

/// How long a wait may take. It only turns a hang into a failure, so it is generous.
pub const DEADLINE: Duration = Duration::from_secs(60);

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// After this long, a wait goes easy on a costly probe.
const EAGER_PERIOD: Duration = Duration::from_secs(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Awaits `future`, for at most [`DEADLINE`].
pub async fn within<T>(what: &str, future: impl IntoFuture<Output = T>) -> T {
    before(DEADLINE, what, future).await
}

/// Polls until `probe` is true, for at most [`DEADLINE`].
pub async fn until(what: &str, mut probe: impl AsyncFnMut() -> bool) {
    eventually(what, async || probe().await.then_some(())).await;
}

/// Polls until `probe` gives a value, for at most [`DEADLINE`].
pub async fn eventually<T>(what: &str, probe: impl AsyncFnMut() -> Option<T>) -> T {
    eventually_within(DEADLINE, what, probe).await
}

/// Polls until `probe` gives a value, for at most `deadline`.
pub async fn eventually_within<T>(
    deadline: Duration,
    what: &str,
    mut probe: impl AsyncFnMut() -> Option<T>,
) -> T {
    let poll = async {
        let began = Instant::now();
        loop {
            let asked = Instant::now();
            if let Some(value) = probe().await {
                return value;
            }
            sleep(poll_interval(began.elapsed(), asked.elapsed())).await;
        }
    };
    before(deadline, what, poll).await
}

/// A probe that starts a process or counts a table would take a core from the work that it awaits.
fn poll_interval(waited: Duration, probe_time: Duration) -> Duration {
    if waited < EAGER_PERIOD {
        return POLL_INTERVAL;
    }
    (4 * probe_time).clamp(POLL_INTERVAL, MAX_POLL_INTERVAL)
}

/// Runs `check` again and again for `period`: the only way to show that something does not happen.
pub async fn throughout(period: Duration, mut check: impl AsyncFnMut()) {
    let end = Instant::now() + period;
    while Instant::now() < end {
        sleep(Duration::from_millis(50)).await;
        check().await;
    }
}

async fn before<T>(deadline: Duration, what: &str, future: impl IntoFuture<Output = T>) -> T {
    timeout(deadline, future)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting for {what} after {deadline:?}"))
}
