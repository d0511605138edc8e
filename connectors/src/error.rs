//! Why a task failed, sorted by what happens next.

use std::fmt::Display;

use forebay_client::Reason;

use crate::v1::Problem;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The message is shown to operators: it gives the cause and the fix, and never a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    message: String,
    is_fenced: bool,
}

/// A task is started again after any error, so it must be safe to fail in the same way for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// It may pass by itself, as an outage or a deadlock does.
    Transient,
    /// A person must act.
    Stop,
    /// A person must act, about the change at this offset.
    Refused { offset: u64 },
}

impl Error {
    pub fn transient(message: impl Display) -> Self {
        Self { kind: ErrorKind::Transient, message: message.to_string(), is_fenced: false }
    }

    pub fn stop(message: impl Display) -> Self {
        Self { kind: ErrorKind::Stop, message: message.to_string(), is_fenced: false }
    }

    /// Whether the cluster has refused a holder, which was replaced or whose group was moved.
    pub(crate) fn is_fenced(&self) -> bool {
        self.is_fenced
    }

    /// Puts what was being done in front of the message.
    #[must_use]
    pub fn context(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}

/// For quoting what may be a whole value or row.
pub(crate) fn shorten(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

impl From<forebay_client::Error> for Error {
    fn from(error: forebay_client::Error) -> Self {
        use Reason::{Fenced, Internal, TransactionAborted, WrongCluster};
        match error.reason() {
            Some(Fenced) => Self { is_fenced: true, ..Self::transient(error) },
            None | Some(Internal | TransactionAborted | WrongCluster) => Self::transient(error),
            Some(_) if error.is_retryable() => Self::transient(error),
            Some(_) => Self::stop(error),
        }
    }
}

impl From<forebay_client::proto::ApiError> for Error {
    fn from(error: forebay_client::proto::ApiError) -> Self {
        Self::stop(error.message)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self { message: error.message, ..Self::default() }
    }
}
