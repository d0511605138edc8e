//! Waiting for a condition, with a deadline. `what` completes the sentence "gave up waiting for".

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

/// How long a wait may take. It only turns a hang into a failure, so it is generous.
pub const DEADLINE: Duration = Duration::from_secs(60);

const POLL_INTERVAL: Duration = Duration::from_millis(20);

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
        loop {
            if let Some(value) = probe().await {
                return value;
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    before(deadline, what, poll).await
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
