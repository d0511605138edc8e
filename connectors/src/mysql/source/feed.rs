//! The task that reads the binlog ahead of the session.

use std::convert::Infallible;

use tokio::sync::mpsc;

use super::Config;
use super::log::{Events, Reader, Step};
use crate::source::copy_requests::needs_restart;
use crate::source::stopping;
use crate::{Error, ErrorKind, Result};

pub(super) const QUEUED_BATCHES: usize = 4;
const BATCH_BYTES: u64 = 256 * 1024;

pub(super) type Batch = Vec<Step>;

/// A failure goes the way of the steps, so that all before it is captured. While the session waits
/// for room nothing is read, and the server waits too.
pub(super) async fn run(
    config: &Config,
    mut reader: Reader<impl Events>,
    batches: mpsc::Sender<Result<Batch>>,
) -> Result<Infallible> {
    loop {
        let (mut batch, before) = (Vec::new(), reader.bytes);
        let filled = fill(&mut reader, &mut batch).await;
        batches.send(Ok(batch)).await.map_err(|_| stopping())?;
        if let Err(error) = filled {
            _ = batches.send(Err(explain(config, error))).await;
            return std::future::pending().await;
        }
        // Not reading ahead of a huge row keeps only a few of them in memory.
        if reader.bytes - before > 16 * BATCH_BYTES {
            _ = batches.reserve_many(QUEUED_BATCHES).await;
        }
        tokio::task::consume_budget().await;
    }
}

/// Adds the way on to a failure of reading.
pub(super) fn explain(config: &Config, error: Error) -> Error {
    if error.kind == ErrorKind::Stop { needs_restart(&config.settings, error) } else { error }
}

async fn fill(reader: &mut Reader<impl Events>, batch: &mut Batch) -> Result<()> {
    let limit = reader.bytes + BATCH_BYTES;
    batch.push(reader.next().await?.ok_or_else(|| Error::transient("the binlog has ended"))?);
    while reader.bytes < limit
        && let Some(step) = reader.try_next()?
    {
        batch.push(step);
    }
    Ok(())
}
