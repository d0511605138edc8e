//! Sorts PostgreSQL's errors into those that may pass and those that need a person.

use std::error::Error as _;
use std::io;

use crate::Error;
use crate::error::shorten;
use crate::tls::from_io;

/// Whether an error with this SQLSTATE may pass by itself.
pub(crate) fn is_transient(sqlstate: &str) -> bool {
    // Connections, rollbacks, resources, shutdowns and cancelling, and the system's own errors.
    const CLASSES: [&str; 5] = ["08", "40", "53", "57", "58"];
    // Read-only (as in a failover), three timeouts, an object in use, and a lock not granted.
    const CODES: [&str; 6] = ["25006", "25P03", "25P04", "72000", "55006", "55P03"];
    CLASSES.iter().any(|class| sqlstate.starts_with(class)) || CODES.contains(&sqlstate)
}

/// The error for the fields of a server's `ErrorResponse`.
pub(crate) fn from_server(
    sqlstate: &str,
    message: &str,
    detail: Option<&str>,
    hint: Option<&str>,
) -> Error {
    // The message and the detail may quote a whole value or row.
    let cut = |text| shorten(text, 500);
    let mut text = format!("{} (SQLSTATE {sqlstate})", cut(message));
    for more in detail.into_iter().chain(hint) {
        text = format!("{text}: {}", cut(more).trim_end_matches('.'));
    }
    if is_transient(sqlstate) { Error::transient(text) } else { Error::stop(text) }
}

/// Whether [`from_server`] made the error with this SQLSTATE.
pub(crate) fn has_sqlstate(error: &Error, sqlstate: &str) -> bool {
    error.to_string().contains(&format!("(SQLSTATE {sqlstate})"))
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(db) = error.as_db_error() {
            return from_server(db.code().code(), db.message(), db.detail(), db.hint());
        }
        let Some(cause) = error.source() else { return Self::transient(error) };
        match cause.downcast_ref::<io::Error>() {
            Some(cause) => from_io(cause).context(&error),
            None if cause.to_string() == "password missing" => Self::stop(
                "password missing, and the server asks for one; give it in the URL, or by reference \
                 with a flag such as --from-password-env or --to-password-file",
            ),
            None => Self::stop(cause).context(&error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_may_pass_is_transient() {
        for deadlock_full_disk_shutdown_read_only in ["40P01", "53100", "57P01", "25006"] {
            assert!(is_transient(deadlock_full_disk_shutdown_read_only));
        }
        for duplicate_password_privilege_too_long in ["23505", "28P01", "42501", "22001"] {
            assert!(!is_transient(duplicate_password_privilege_too_long));
        }
    }
}
