//! Counts what became of the records, for the progress line and the last word.

use forebay_client::{Ack, Error};
use indicatif::ProgressBar;

use crate::output::count;

pub struct Tally {
    pub progress: ProgressBar,
    stored: Stored,
}

/// Records are acknowledged in order, so the stored ones are the first of the input.
#[derive(Default)]
pub struct Stored {
    pub acknowledged: u64,
    /// Sent for commit, and neither acknowledged nor known to be refused.
    in_doubt: u64,
    /// The offset of the last record acknowledged.
    pub last_offset: Option<u64>,
}

impl Tally {
    pub fn new(progress: ProgressBar) -> Self {
        Self { progress, stored: Stored::default() }
    }

    pub fn staged(&self, records: u64) {
        self.progress.set_message(format!("{} staged", count(records, "record")));
    }

    pub fn sent(&mut self, records: u64) {
        self.stored.in_doubt += records;
    }

    /// Settles `records` that were [`sent`](Self::sent) together.
    pub fn answered(&mut self, records: u64, answer: Result<Ack, Error>) -> Result<(), Error> {
        if !answer.as_ref().is_err_and(Error::may_have_written) {
            self.stored.in_doubt -= records;
        }
        let ack = answer?;
        self.stored.acknowledged += records;
        self.stored.last_offset = ack.appended.last().and_then(|to| to.end_offset.checked_sub(1));
        self.progress.set_message(format!("{} stored", count(self.stored.acknowledged, "record")));
        Ok(())
    }

    pub fn finish(self) -> Stored {
        self.progress.finish_and_clear();
        self.stored
    }
}

impl Stored {
    pub fn after_failure(&self) -> String {
        let acknowledged = count(self.acknowledged, "record");
        match (self.acknowledged, self.in_doubt) {
            (0, 0) => "Nothing was written.".to_owned(),
            (_, 0) => format!("This run stored its first {acknowledged}, and nothing after."),
            (0, in_doubt) => format!(
                "Nothing was acknowledged, but {} may have been written.",
                count(in_doubt, "record")
            ),
            (_, in_doubt) => format!(
                "This run stored its first {acknowledged}, and up to {in_doubt} more may have \
                 been written."
            ),
        }
    }
}
