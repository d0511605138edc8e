//! Paces a copy: by its rate limit, and so that it leaves room in the buffer for live changes.

use std::sync::Arc;
use std::time::Duration;

use forebay_client::{Client, StreamInfo};
use tokio::time::sleep;

use super::Reporter;
use crate::Result;
use crate::limiter::Limiter;
use crate::v1::RateLimit;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const CHUNK_BYTES: u64 = 4 * 1024 * 1024;

/// Clones share one limit, so parallel readers may each have one.
#[derive(Clone)]
pub struct CopyGate {
    client: Client,
    stream: String,
    limiter: Arc<Limiter>,
    reporter: Reporter,
}

impl CopyGate {
    pub(crate) fn new(
        client: Client,
        stream: &str,
        limit: Option<RateLimit>,
        reporter: Reporter,
    ) -> Self {
        Self { client, stream: stream.to_owned(), limiter: Arc::new(Limiter::new(limit)), reporter }
    }

    /// The rows in a chunk, at most, for a limited copy to flow evenly.
    pub fn max_chunk_rows(&self) -> u64 {
        self.limiter.rows_per_second().map_or(u64::MAX, |rate| rate.div_ceil(2))
    }

    /// Call it before reading a chunk. It waits while unread records take half of the room that the
    /// stream has, and returns about how many bytes the chunk may have.
    pub async fn room(&self) -> Result<u64> {
        loop {
            let stream = self.client.stream(&self.stream).await?;
            let groups = self.client.groups(&self.stream).await?;
            let members = self.client.cluster_status().await?.members;
            let lag = groups.iter().map(|group| group.lag).max();
            let free =
                members.iter().filter_map(|m| Some(m.report.as_ref()?.disk_free_bytes)).min();
            let allowed = allowance(&stream, lag, free.unwrap_or(u64::MAX));
            let waiting = "the copy waits for the sinks, as unread records take half of the buffer";
            self.reporter.warn("copy room", allowed.is_none().then(|| waiting.to_owned()));
            match allowed {
                Some(bytes) => return Ok(bytes),
                None => sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Call it for each chunk that was read, holding no lock in the database.
    pub async fn pace(&self, rows: u64, bytes: u64) {
        self.limiter.take(rows, bytes).await;
    }

    /// Like [`pace`](Self::pace), for a caller that must not wait: the next `pace` does so for it.
    #[cfg(feature = "dynamodb")]
    pub fn charge(&self, rows: u64, bytes: u64) {
        self.limiter.charge(rows, bytes);
    }
}

/// `lag` is that of the slowest group, in records. What all groups have read does not count as used,
/// since it goes early when room is short.
fn allowance(stream: &StreamInfo, lag: Option<u64>, disk_free_bytes: u64) -> Option<u64> {
    let records = (stream.end_offset - stream.start_offset).max(1);
    let share = lag.map_or(1.0, |lag| (lag as f64 / records as f64).min(1.0));
    let unread = (stream.bytes as f64 * share) as u64 + stream.staged_bytes;
    let max_bytes = stream.config.and_then(|config| config.max_bytes).filter(|max| *max > 0);
    let room = stream.bytes.saturating_add(disk_free_bytes).min(max_bytes.unwrap_or(u64::MAX));
    (unread < room / 2).then(|| (room / 32).clamp(1, CHUNK_BYTES))
}

#[cfg(test)]
mod tests {
    use forebay_client::StreamConfig;

    use super::*;

    #[test]
    fn a_copy_stops_at_half_of_the_stream_or_the_disk() {
        let stream = |max_bytes| StreamInfo {
            end_offset: 100,
            bytes: 2000,
            config: Some(StreamConfig { max_bytes, ..StreamConfig::default() }),
            ..StreamInfo::default()
        };
        assert_eq!(allowance(&stream(Some(3200)), Some(79), u64::MAX), Some(100));
        assert_eq!(allowance(&stream(Some(3200)), Some(80), u64::MAX), None);
        assert_eq!(allowance(&stream(Some(3200)), None, u64::MAX), None);
        assert_eq!(allowance(&stream(None), Some(100), 2000), None);
        assert_eq!(allowance(&stream(Some(0)), Some(100), 1 << 40), Some(CHUNK_BYTES));
    }
}
