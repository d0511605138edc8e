//! What the copies of the SQL sources have in common: their connections, pace and progress.

use std::time::Duration;

use crate::v1::CopyProgress;
use crate::{Options, Result};

/// Their rows wait in memory for the stream to reach them, which is long while capture lags.
pub(crate) const MAX_OPEN_READS: usize = 12;
const DEFAULT_CONNECTIONS: usize = 4;

/// Takes the option `copy_connections`.
pub(crate) fn connections(options: &mut Options, most: usize) -> Result<usize> {
    let count = options.take("copy_connections", |count| {
        let count = count.parse::<usize>().ok().filter(|count| (1..=most).contains(count));
        count.ok_or_else(|| format!("use 1 to {most}"))
    })?;
    Ok(count.unwrap_or(DEFAULT_CONNECTIONS))
}

/// Between a read that failed and the next. A copy `is_stuck` if it needs a person.
pub(crate) fn retry_pause(is_stuck: bool) -> Duration {
    if is_stuck { Duration::from_secs(5) } else { Duration::from_millis(250) }
}

/// The copies that have ended since the last COPY_COMPLETE.
#[derive(Default)]
pub(crate) struct Ended {
    tables: u64,
    rows: u64,
}

impl Ended {
    pub fn add(&mut self, rows: u64) {
        self.tables += 1;
        self.rows += rows;
    }

    /// `open` has the copied and the estimated rows of each other copy. With none there is no progress.
    pub fn progress(&self, open: impl Iterator<Item = (u64, u64)>) -> Option<CopyProgress> {
        let Self { tables, rows } = *self;
        let mut progress = CopyProgress { tables_done: tables, tables, rows_done: rows, rows };
        for (copied, estimated) in open {
            progress.tables += 1;
            progress.rows_done += copied;
            progress.rows = progress.rows.saturating_add(copied.max(estimated));
        }
        (progress.tables > tables).then_some(progress)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_estimate_counts_until_the_copy_has_passed_it() {
        let mut ended = Ended::default();
        ended.add(100);
        let expected = CopyProgress { tables_done: 1, tables: 3, rows_done: 135, rows: 150 };
        assert_eq!(ended.progress([(5, 20), (30, 20)].into_iter()), Some(expected));
        assert_eq!(ended.progress(std::iter::empty()), None);
    }
}
