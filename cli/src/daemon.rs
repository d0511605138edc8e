//! What the commands that run for ever, `serve` and `worker`, do about logs and panics.

use std::io::IsTerminal;

use forebay_connectors::runtime::THREAD_NAME;
use tracing_subscriber::EnvFilter;

/// openraft reports each failed call to a node that is down, ten times a second.
const DEFAULT_LOG_FILTER: &str = "info,openraft=off";

pub fn start() {
    start_logging();
    abort_on_panic();
}

fn start_logging() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| DEFAULT_LOG_FILTER.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        // A log that nobody reads any more must not take the node down.
        .log_internal_errors(false)
        .init();
}

/// A node that has lost a part of itself could look alive and do nothing, which is worse for the
/// cluster than a node that is down. Recovery from a crash is the well-trodden path. A pipeline's
/// task is spared, since its worker notices and starts it again.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        if std::thread::current().name() != Some(THREAD_NAME) {
            std::process::abort();
        }
    }));
}
