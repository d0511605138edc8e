//! [`ConsumerOptions`].

use std::time::Duration;

use forebay_proto::v1::SubjectFilter;

use crate::ReadOptions;

/// How a [`Consumer`](crate::Consumer) takes its group and what it reads.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerOptions {
    pub(super) read: ReadOptions,
    pub(super) create: bool,
    pub(super) standby: bool,
    pub(super) lease: Duration,
    pub(super) holder: String,
}

impl Default for ConsumerOptions {
    fn default() -> Self {
        Self {
            read: ReadOptions::default().follow(true),
            create: true,
            standby: false,
            lease: Duration::from_secs(10),
            holder: format!("process {}", std::process::id()),
        }
    }
}

impl ConsumerOptions {
    /// Whether a missing group is created, at the stream's start. It is by default.
    pub fn create(mut self, create: bool) -> Self {
        self.create = create;
        self
    }

    /// Whether to wait for new records, as by default, or to end at the stream's present end.
    pub fn follow(mut self, follow: bool) -> Self {
        self.read = self.read.follow(follow);
        self
    }

    /// Ends the read after this many records, even within a transaction.
    pub fn max_records(mut self, count: u64) -> Self {
        self.read = self.read.max_records(count);
        self
    }

    /// Chooses records by subject, among those that the group's own filter passes.
    pub fn filter(mut self, filter: SubjectFilter) -> Self {
        self.read = self.read.filter(filter);
        self
    }

    /// Whether to wait, without limit, until the group is released or its holder's lease lapses.
    /// By default the consumer takes over at once.
    pub fn standby(mut self, standby: bool) -> Self {
        self.standby = standby;
        self
    }

    /// How long standbys wait after this consumer falls silent: 500 ms to one hour, and 10 seconds
    /// by default.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// Who holds the group, for operators to read: at most 255 bytes. The default is the process id.
    pub fn holder(mut self, holder: impl Into<String>) -> Self {
        self.holder = holder.into();
        self
    }
}
