//! [`Error`], and what a gRPC status says about retrying and about the outcome.

use std::error::Error as StdError;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use forebay_proto::ApiError;
use forebay_proto::v1::{Outcome, Reason};
use tonic::{Code, Status};

/// The result of a call to the SDK.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed, and whether it may have written all the same.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}{}", if *.in_doubt { " (the write may have happened)" } else { "" })]
pub struct Error {
    message: Arc<str>,
    reason: Option<Reason>,
    retryable: bool,
    in_doubt: bool,
    offsets: Option<Range<u64>>,
    #[source]
    source: Option<Cause>,
}

/// Dereferences to the error itself, so that `source` can be downcast to the caller's own type.
#[derive(Clone, Debug)]
struct Cause(Arc<dyn StdError + Send + Sync>);

impl std::ops::Deref for Cause {
    type Target = dyn StdError + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl Error {
    /// The reason that the server gave, or would have given for a request that the SDK refused
    /// itself. It is `None` for other failures, such as a broken connection.
    pub fn reason(&self) -> Option<Reason> {
        self.reason
    }

    /// Whether some attempt of this write may have taken effect. If not, it never will.
    pub fn may_have_written(&self) -> bool {
        self.in_doubt
    }

    /// Whether the cause may pass. The SDK has already retried for as long as it was allowed to.
    pub fn is_retryable(&self) -> bool {
        self.retryable
    }

    /// The offsets that the error is about: what the stream holds for `OffsetTrimmed` and
    /// `OffsetPastEnd`, and what cannot be read for `DataDamaged`.
    pub fn offsets(&self) -> Option<Range<u64>> {
        self.offsets.clone()
    }

    /// A final failure that arose in the SDK.
    pub(crate) fn local(message: impl Display) -> Self {
        Self {
            message: message.to_string().into(),
            reason: None,
            retryable: false,
            in_doubt: false,
            offsets: None,
            source: None,
        }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        ApiError::invalid(message).into()
    }

    /// An attempt that got no answer.
    pub(crate) fn unanswered(address: &str, cause: impl Display) -> Self {
        let error = Self::local(format_args!("no answer from {address}: {cause}"));
        Self { retryable: true, in_doubt: true, ..error }
    }

    /// An answer that breaks the API's rules, so that nothing after it can be trusted.
    pub(crate) fn protocol(fault: impl Display) -> Self {
        Self::local(format_args!("the server broke the protocol: {fault}; please report this"))
    }

    pub(crate) fn from_status(address: &str, status: &Status) -> Self {
        if let Some(error) = ApiError::from_status(status) {
            return error.into();
        }
        let causes = || std::iter::successors(status.source(), |&cause| cause.source());
        let cause = causes().last().map_or_else(|| status.message().into(), ToString::to_string);
        if causes().any(|cause| cause.is::<tonic::ConnectError>()) {
            let error = Self::local(format_args!("cannot connect to {address}: {cause}"));
            return error.retryable();
        }
        match status.code() {
            Code::Unimplemented => Self::local(format_args!(
                "{address} does not know this call; check the address and the server's version"
            )),
            Code::Unauthenticated | Code::PermissionDenied | Code::InvalidArgument => {
                Self::local(format_args!("{address} refused the call: {cause}"))
            }
            // How tonic reports a message past the size limit, which may be the answer.
            Code::OutOfRange => Self { retryable: false, ..Self::unanswered(address, cause) },
            _ => Self::unanswered(address, cause),
        }
    }

    pub(crate) fn is(&self, reason: Reason) -> bool {
        self.reason == Some(reason)
    }

    pub(crate) fn is_pushback(&self) -> bool {
        self.is(Reason::StreamFull) || self.is(Reason::DiskFull)
    }

    pub(crate) fn retryable(self) -> Self {
        Self { retryable: true, ..self }
    }

    pub(crate) fn with_doubt(self, in_doubt: bool) -> Self {
        Self { in_doubt, ..self }
    }

    pub(crate) fn with_source(self, source: Box<dyn StdError + Send + Sync>) -> Self {
        Self { source: Some(Cause(source.into())), ..self }
    }

    pub(crate) fn context(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message).into(), ..self }
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        let detail = error.detail;
        Self {
            reason: Some(detail.reason()),
            retryable: detail.retryable,
            in_doubt: detail.outcome() == Outcome::Unknown,
            offsets: detail.start_offset.zip(detail.end_offset).map(|(start, end)| start..end),
            message: error.message.into(),
            source: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    fn verdict(status: Status) -> (Option<Reason>, bool, bool) {
        let error = Error::from_status("node:1", &status);
        (error.reason(), error.is_retryable(), error.may_have_written())
    }

    #[test]
    fn a_status_says_whether_to_retry_and_whether_it_may_have_written() {
        let fenced = ApiError::new(Reason::Fenced, "");
        assert_eq!(verdict(fenced.into()), (Some(Reason::Fenced), false, false));
        let deposed = ApiError::unavailable("").in_doubt();
        assert_eq!(verdict(deposed.into()), (Some(Reason::Unavailable), true, true));
        assert_eq!(verdict(Status::internal("reset")), (None, true, true));
        assert_eq!(verdict(Status::unimplemented("")), (None, false, false));
        assert_eq!(verdict(Status::out_of_range("too large")), (None, false, true));
        let refused = tonic::ConnectError(io::Error::from(io::ErrorKind::ConnectionRefused).into());
        assert_eq!(verdict(Status::from_error(refused.into())), (None, true, false));
    }

    #[test]
    fn the_message_admits_doubt() {
        let error = Error::unanswered("node:1", "reset");
        assert_eq!(error.to_string(), "no answer from node:1: reset (the write may have happened)");
        assert_eq!(error.with_doubt(false).to_string(), "no answer from node:1: reset");
    }

    #[test]
    fn a_source_keeps_its_type() {
        let error = Error::local("failed").with_source(io::Error::other("mine").into());
        assert!(error.source().unwrap().is::<io::Error>());
    }
}
