//! The flags that say how much a stream keeps, for `stream` and for a pipeline's definition.

use std::time::Duration;

use clap::{Args, ValueEnum};
use forebay_client::{StreamConfig, WhenFull};

use crate::parse;

#[derive(Args, Default)]
pub struct Retention {
    /// How long records stay for replay once every group is past them [at first: 24h]
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    pub keep: Option<Duration>,
    /// The most that the stream may store, such as 10GiB, or 0 for no limit [at first: 0]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    pub max_bytes: Option<u64>,
    /// What happens to a write that would pass --max-bytes [at first: push-back]
    #[arg(long, value_name = "POLICY")]
    pub when_full: Option<FullPolicy>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum FullPolicy {
    /// The writer waits until groups have made room
    PushBack,
    /// The oldest transactions are dropped, read or not
    DropOldest,
}

impl Retention {
    pub fn config(&self) -> StreamConfig {
        let when_full = match self.when_full {
            None => WhenFull::Unspecified,
            Some(FullPolicy::PushBack) => WhenFull::PushBack,
            Some(FullPolicy::DropOldest) => WhenFull::DropOldest,
        };
        StreamConfig {
            keep_ms: self.keep.map(|keep| u64::try_from(keep.as_millis()).unwrap_or(u64::MAX)),
            max_bytes: self.max_bytes,
            when_full: when_full.into(),
        }
    }
}
