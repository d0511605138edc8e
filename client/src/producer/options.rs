//! [`ProducerOptions`].

use std::time::Duration;

use forebay_proto::limits::MAX_RECORD_BYTES;
use forebay_proto::v1::Compression;

/// How a [`Producer`](crate::Producer) is opened. The default is a temporary producer: its retries
/// never duplicate, but it has no name to come back to after a restart.
#[derive(Clone, Debug)]
#[must_use]
pub struct ProducerOptions {
    pub(super) name: Option<String>,
    pub(super) compression: Compression,
    pub(super) batch_bytes: usize,
    pub(super) max_in_flight_bytes: usize,
    pub(super) transaction_timeout: Option<Duration>,
    pub(super) pushback_timeout: Duration,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self {
            name: None,
            compression: Compression::None,
            batch_bytes: 1024 * 1024,
            max_in_flight_bytes: 16 * 1024 * 1024,
            transaction_timeout: None,
            pushback_timeout: Duration::MAX,
        }
    }
}

impl ProducerOptions {
    /// A producer that keeps its position for good. Opening it fences the previous holder.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..Self::default() }
    }

    /// How batches are compressed, on the wire and on disk. By default they are not.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// How much may gather in one request, before compression: 1 MiB by default, and 64 MiB at
    /// most. A larger record goes alone.
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.batch_bytes = bytes.clamp(1, MAX_RECORD_BYTES);
        self
    }

    /// How much may be sent and unanswered, before compression: 16 MiB by default. A larger
    /// request goes alone.
    pub fn max_in_flight_bytes(mut self, bytes: usize) -> Self {
        self.max_in_flight_bytes = bytes;
        self
    }

    /// How long the server keeps an open transaction after it last heard of it: 500 ms to 24
    /// hours, and 30 seconds by default. A running producer keeps its transactions alive.
    pub fn transaction_timeout(mut self, timeout: Duration) -> Self {
        self.transaction_timeout = Some(timeout);
        self
    }

    /// How long one request may wait for room in a full stream or disk before the producer fails.
    /// By default it waits for ever. The server holds each attempt for about 2 seconds.
    pub fn pushback_timeout(mut self, timeout: Duration) -> Self {
        self.pushback_timeout = timeout;
        self
    }
}
