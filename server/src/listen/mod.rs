//! The node's one port: accepting connections, TLS, HTTP/1 and HTTP/2, and the bounds on all that.

mod connections;
mod session;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tokio::net::{TcpListener, lookup_host};
use tokio::time::sleep;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

pub(crate) use self::connections::{Connection, Connections, Proof};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::host::Host;

const CERTIFICATE_POLL_INTERVAL: Duration = Duration::from_secs(1);
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// The addresses that `--listen` stands for, if the node may listen on them.
pub(crate) async fn addresses(config: &Config) -> Result<Vec<SocketAddr>> {
    let listen = &config.listen;
    let found = lookup_host(listen).await.map_err(|cause| match cause.kind() {
        io::ErrorKind::InvalidInput => Error::Config(format!(
            "--listen: {listen:?} is not an address; write it as host:port, such as 127.0.0.1:7400"
        )),
        _ => Error::Listen { address: listen.clone(), cause },
    });
    let addresses: Vec<_> = found?.collect();
    let is_local = addresses.iter().all(|address| address.ip().to_canonical().is_loopback());
    if is_local || config.tls_dir.is_some() {
        return Ok(addresses);
    }
    if !config.insecure {
        return Err(Error::Config(format!(
            "{listen} can be reached from other machines, and anyone there could read and change \
             everything; give --tls-dir (`forebay certs create` makes one), or else --insecure"
        )));
    }
    tracing::warn!("whoever can reach {listen} can read and change everything (--insecure)");
    Ok(addresses)
}

/// Serves until the node is stopping, and then until its connections have ended. Each request has
/// its [`Connection`] as an extension.
pub(crate) async fn serve(listener: TcpListener, host: Arc<Host>, routes: Router) {
    let _reloading = host.tls.clone().map(|tls| {
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                sleep(CERTIFICATE_POLL_INTERVAL).await;
                tls.refresh().await;
            }
        }))
    });
    let sessions = TaskTracker::new();
    while let Some(accepted) = host.stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((socket, _)) => {
                let connection = host.connections.arrive();
                sessions.spawn(session::run(socket, connection, host.clone(), routes.clone()));
            }
            // A want of file descriptors must neither end the server nor make it spin.
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_RETRY_INTERVAL).await;
            }
        }
    }
    drop(listener);
    sessions.close();
    sessions.wait().await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_address_with_no_host_or_port_is_told_its_form() {
        for listen in ["7400", "localhost", "127.0.0.1:port"] {
            let config = Config { listen: listen.to_owned(), ..Config::default() };
            let error = addresses(&config).await.unwrap_err().to_string();
            assert!(error.contains("write it as host:port"), "{error}");
        }
    }
}
