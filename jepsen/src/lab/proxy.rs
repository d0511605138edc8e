//! The TCP proxy in front of each node, which can make its link slow.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::network::Addresses;

const CHUNK_BYTES: usize = 64 * 1024;
const CHUNKS_IN_FLIGHT: usize = 256;

/// How the connections to a node behave, each one and each way. The default is unhindered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Link {
    /// How long bytes are held back.
    pub delay: Duration,
    /// The most that passes.
    pub bytes_per_second: Option<u64>,
}

/// It listens only while its node runs, so that a dead node refuses connections.
#[derive(Debug)]
pub(super) struct Proxy(AbortOnDropHandle<()>);

impl Proxy {
    pub async fn open(addresses: Addresses, link: watch::Receiver<Link>) -> Result<Self> {
        let listener = TcpListener::bind(addresses.front)
            .await
            .with_context(|| format!("cannot listen on {}", addresses.front))?;
        Ok(Self(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                match listener.accept().await {
                    Ok((caller, _)) => {
                        drop(connections.spawn(relay(caller, addresses, link.clone())))
                    }
                    Err(_) => sleep(Duration::from_millis(10)).await,
                }
                while connections.try_join_next().is_some() {}
            }
        }))))
    }

    /// Returns once the address is free again.
    pub async fn close(self) {
        self.0.abort();
        let _ = self.0.await;
    }
}

async fn relay(
    mut caller: TcpStream,
    addresses: Addresses,
    link: watch::Receiver<Link>,
) -> io::Result<()> {
    let mut node = TcpStream::connect(addresses.own).await?;
    caller.set_nodelay(true)?;
    node.set_nodelay(true)?;
    let ((from_caller, to_caller), (from_node, to_node)) = (caller.split(), node.split());
    // Each way ends by itself, so a delayed request still arrives after its sender has gone.
    let (calls, answers) =
        tokio::join!(carry(from_caller, to_node, &link), carry(from_node, to_caller, &link));
    calls.and(answers)
}

async fn carry(
    mut source: ReadHalf<'_>,
    mut sink: WriteHalf<'_>,
    link: &watch::Receiver<Link>,
) -> io::Result<()> {
    let (sender, mut in_flight) = mpsc::channel(CHUNKS_IN_FLIGHT);
    let take = async move {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(count @ 1..) = source.read(&mut buffer).await {
            let Link { delay, bytes_per_second } = *link.borrow();
            if let Some(rate) = bytes_per_second {
                sleep(Duration::from_secs_f64(count as f64 / rate.max(1) as f64)).await;
            }
            if sender.send((Instant::now() + delay, buffer[..count].to_vec())).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    let deliver = async {
        while let Some((due, bytes)) = in_flight.recv().await {
            // Even a timer that is due waits for the next millisecond.
            if due > Instant::now() {
                sleep_until(due).await;
            }
            sink.write_all(&bytes).await?;
        }
        sink.shutdown().await
    };
    tokio::try_join!(take, deliver).map(drop)
}
