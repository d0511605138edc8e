//! The first contact: finds a given server that answers, with or without a leader.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use super::{Route, Transport};
use crate::{Error, Result};

const PROBE_FOR: Duration = Duration::from_millis(2500);
/// How long a silent server is waited for alone, before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(400);
/// Servers that refuse are tried again, since they may be starting.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(50);

impl Transport {
    pub(crate) async fn probe(&self) -> Result<()> {
        let routes = self.router.lock().given();
        let silent = |route: &Route| Error::unanswered(route.address(), "timed out");
        let mut errors: Vec<Error> = routes.iter().map(silent).collect();
        let rounds = async {
            while !self.probe_each(&routes, &mut errors).await {
                sleep(BETWEEN_ROUNDS).await;
            }
        };
        timeout(PROBE_FOR, rounds).await.map_err(|_| {
            let causes: Vec<_> =
                errors.into_iter().map(|e| e.with_doubt(false).to_string()).collect();
            let causes = causes.join("; ");
            Error::local(format_args!(
                "{causes}; check the address, and that `forebay serve` runs there"
            ))
            .retryable()
        })
    }

    /// Tries the servers in order. Returns false once all have failed.
    async fn probe_each(&self, routes: &[Route], errors: &mut [Error]) -> bool {
        let head_start = HEAD_START.min(PROBE_FOR.div_f64(routes.len() as f64 + 1.0));
        let mut untried = routes.iter().enumerate();
        let mut probes = FuturesUnordered::new();
        loop {
            if let Some((index, route)) = untried.next() {
                let mut health = HealthClient::new(route.channel());
                probes.push(
                    async move { (index, health.check(HealthCheckRequest::default()).await) },
                );
            }
            match timeout(head_start, probes.next()).await {
                Ok(Some((index, Ok(response)))) => {
                    self.router.lock().prefer(index);
                    self.answered(&routes[index], response.metadata());
                    return true;
                }
                Ok(Some((index, Err(status)))) => {
                    errors[index] = Error::from_status(routes[index].address(), &status);
                }
                Ok(None) => return false,
                Err(_) => {}
            }
        }
    }
}
