//! A streaming connection: one task reads it, and another keeps it alive and confirms positions.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::pgoutput::{EPOCH_US, Input, malformed};
use super::wire::{Wire, lost, message_length, read_more, server_error};
use crate::clock::now_us;
use crate::postgres::source::position::Lsn;
use crate::source::{Reporter, stopping};
use crate::{Error, Result};

const READ_BYTES: usize = 256 * 1024;
const QUEUED_BATCHES: usize = 4;
const MIN_STATUS_INTERVAL: Duration = Duration::from_millis(50);
const MAX_STATUS_INTERVAL: Duration = Duration::from_secs(1);

/// How far behind capture is. It is reported from the status task, which pushback does not hold up.
#[derive(Default)]
pub(crate) struct Progress {
    server_lsn: AtomicU64,
    /// The commit time of the transaction at hand, or 0 when none is waiting.
    commit_time_us: AtomicI64,
}

impl Progress {
    pub fn saw_server_at(&self, lsn: Lsn) {
        self.server_lsn.store(lsn.0, Relaxed);
    }

    pub fn working_on(&self, commit_time_us: Option<i64>) {
        self.commit_time_us.store(commit_time_us.unwrap_or(0), Relaxed);
    }

    fn report(&self, durable: Lsn, reporter: &Reporter) {
        let behind_us = match self.commit_time_us.load(Relaxed) {
            0 => 0,
            time => u64::try_from(now_us().saturating_sub(time)).unwrap_or(0),
        };
        let behind_bytes = self.server_lsn.load(Relaxed).saturating_sub(durable.0);
        reporter.position(durable.to_string(), Duration::from_micros(behind_us), behind_bytes);
    }
}

/// Whole messages, as they were received.
pub(crate) struct Batch(Bytes);

pub(crate) enum Frame<'a> {
    /// A pgoutput message.
    Data { lsn: Lsn, message: &'a [u8] },
    /// Outside a transaction: all that committed below `lsn` has been sent.
    Keepalive { lsn: Lsn, wants_reply: bool },
}

impl Batch {
    pub fn frames(&self) -> impl Iterator<Item = Result<Frame<'_>>> {
        let mut input = Input(&self.0);
        let next = move || (!input.0.is_empty()).then(|| frame(&mut input).transpose());
        std::iter::from_fn(next).flatten()
    }
}

fn frame<'a>(input: &mut Input<'a>) -> Result<Option<Frame<'a>>> {
    let (tag, length) = (input.u8()?, input.u32()?);
    let mut body = Input(input.take((length as usize).saturating_sub(4))?);
    match tag {
        b'd' => {}
        b'E' => return Err(server_error(body.0).context("the server ended replication")),
        b'c' | b'C' => return Err(Error::transient("the server is shutting down")),
        _ => return Ok(None),
    }
    let (kind, lsn) = (body.u8()?, Lsn(body.u64()?));
    body.take(if kind == b'w' { 16 } else { 8 })?;
    match kind {
        b'w' => Ok(Some(Frame::Data { lsn, message: body.0 })),
        b'k' => Ok(Some(Frame::Keepalive { lsn, wants_reply: body.u8()? != 0 })),
        _ => Err(malformed()),
    }
}

/// Takes over a connection that has started streaming. The marks in `durable` are LSNs.
pub(crate) fn start(
    wire: Wire,
    durable: watch::Receiver<u64>,
    progress: Arc<Progress>,
    reporter: Reporter,
    tasks: &mut JoinSet<Result<Infallible>>,
) -> mpsc::Receiver<Result<Batch>> {
    let (input, output) = tokio::io::split(wire.socket);
    let (batches, received) = mpsc::channel(QUEUED_BATCHES);
    tasks.spawn(async move {
        // It goes the way of the data, since the server's own last words say more.
        let Err(error) = read(input, wire.received, &batches).await;
        _ = batches.send(Err(error)).await;
        std::future::pending().await
    });
    tasks.spawn(async move {
        let Err(error) = confirm(output, durable, &progress, &reporter).await;
        sleep(MAX_STATUS_INTERVAL).await;
        Err(error)
    });
    received
}

async fn read(
    mut socket: impl AsyncRead + Unpin,
    mut received: BytesMut,
    batches: &mpsc::Sender<Result<Batch>>,
) -> Result<Infallible> {
    loop {
        let mut whole = 0;
        while let Some(length) = message_length(&received[whole..])? {
            if whole + length > received.len() {
                break;
            }
            whole += length;
        }
        if whole > 0 {
            let sent = batches.send(Ok(Batch(received.split_to(whole).freeze()))).await;
            sent.map_err(|_| stopping())?;
        }
        // Not reading ahead of a huge row keeps only a few of them in memory.
        if whole > 16 * READ_BYTES {
            _ = batches.reserve_many(QUEUED_BATCHES).await;
            received = BytesMut::from(&received[..]);
        }
        read_more(&mut socket, &mut received, READ_BYTES).await?;
    }
}

async fn confirm(
    mut socket: impl AsyncWrite + Unpin,
    mut durable: watch::Receiver<u64>,
    progress: &Progress,
    reporter: &Reporter,
) -> Result<Infallible> {
    let mut sent = 0_u64;
    loop {
        // Before the run's first commit it is 0, which confirms nothing.
        let lsn = *durable.borrow_and_update();
        let mut status = Vec::new();
        status.put_u8(b'd');
        status.put_u32(38);
        status.put_u8(b'r');
        [lsn; 3]
            .into_iter()
            .for_each(|written_flushed_applied| status.put_u64(written_flushed_applied));
        status.put_i64(now_us() - EPOCH_US);
        // Now and then it asks for an answer, so that a quiet server is not taken for a dead one.
        status.put_u8(u8::from(sent.is_multiple_of(10)));
        socket.write_all(&status).await.map_err(lost)?;
        socket.flush().await.map_err(lost)?;
        sent += 1;
        if lsn > 0 {
            progress.report(Lsn(lsn), reporter);
        }
        sleep(MIN_STATUS_INTERVAL).await;
        _ = timeout(MAX_STATUS_INTERVAL, durable.changed()).await;
    }
}
