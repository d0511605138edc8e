//! What an operation found wrong.

use std::fmt::{self, Display};
use std::time::Duration;

use humantime::format_duration;

use crate::v1::Problem;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] forebay_client::Error),
    /// The request is wrong on its face. Nothing was changed.
    #[error("{0}")]
    Invalid(String),
    /// The request does not fit the pipeline as it is now. Nothing was changed.
    #[error("{0}")]
    Inapplicable(String),
    #[error("the check failed, so nothing was changed:\n{0}")]
    CheckFailed(Findings),
    /// The definition is stored, and the source goes on trying.
    #[error("the definition is stored, but changes are not being captured:\n{0}")]
    NotCapturing(Findings),
    #[error("{what}:\n{findings}")]
    Failed { what: &'static str, findings: Findings },
    /// The findings say where each task that was waited for stands.
    #[error("{what} within {}:\n{findings}", format_duration(*.after))]
    TimedOut { what: &'static str, after: Duration, findings: Findings },
    /// What was to be removed is still there, paused, and cannot be resumed.
    #[error("the clean-up failed:\n{0}")]
    NotCleanedUp(Findings),
}

/// Something that a person should know about a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// `source`, or a sink's name.
    pub task: String,
    pub message: String,
    /// Statements for the task's database that mend it, or nothing.
    pub fix_sql: String,
    /// The task can run in spite of it.
    pub is_warning: bool,
}

impl Finding {
    pub(super) fn new(task: &str, message: impl Display) -> Self {
        Self::of(task, Problem { message: message.to_string(), ..Problem::default() })
    }

    pub(super) fn of(task: &str, Problem { message, fix_sql, is_warning }: Problem) -> Self {
        Self { task: task.to_owned(), message, fix_sql, is_warning }
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_warning { "warning: " } else { "" };
        write!(f, "- {}: {kind}{}", self.task, self.message)?;
        // Only the first line is indented: a later one may be inside a quoted name.
        if self.fix_sql.is_empty() {
            Ok(())
        } else {
            write!(f, "\n    {}", self.fix_sql.trim_end())
        }
    }
}

/// Shown as a list, one finding after another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many are more than warnings.
    pub fn problem_count(&self) -> usize {
        self.0.iter().filter(|finding| !finding.is_warning).count()
    }
}

impl From<Finding> for Findings {
    fn from(finding: Finding) -> Self {
        Self(vec![finding])
    }
}

impl FromIterator<Findings> for Findings {
    fn from_iter<I: IntoIterator<Item = Findings>>(lists: I) -> Self {
        Self(lists.into_iter().flat_map(|list| list.0).collect())
    }
}

impl Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n"))
    }
}
