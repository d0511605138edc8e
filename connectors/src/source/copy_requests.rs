//! Which copy requests a source has taken, and whom its copies are for. Both are kept in its state.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;

use super::Settings;
use super::outbox::{Outbox, change};
use crate::v1::{CopyRequest, Operation};
use crate::{Error, Result, Selection, Table};

const REQUEST_KEY: &str = "request";
const AUDIENCE_KEY: &str = "audience";

/// The id of the last request that was taken.
pub(crate) fn last_taken(state: &BTreeMap<String, Bytes>) -> Result<u64> {
    let id = state.get(REQUEST_KEY).map_or(Ok(0), |id| serde_json::from_slice(id));
    id.map_err(|_| Error::stop("cannot read the last copy request in the source's state"))
}

pub(crate) fn note_taken(request: &CopyRequest, outbox: &mut Outbox) {
    outbox.edits.push((REQUEST_KEY.to_owned(), Some(request.id.to_string().into())));
}

/// Takes a request, in a run that began with the request to `restart`, and that `is_copying` some table
/// or not. `begin` starts the copies of the selected tables, and returns whether there were any.
pub(crate) fn take(
    request: &CopyRequest,
    restart: Option<u64>,
    is_copying: bool,
    outbox: &mut Outbox,
    begin: impl FnOnce(&Selection, &mut Outbox) -> bool,
) -> Result<()> {
    if request.restart_capture && Some(request.id) > restart {
        return Err(Error::transient("capture is starting again, as was asked"));
    }
    // A restart has begun to copy every table already.
    let has_begun =
        !request.restart_capture && begin(&Selection::of_tables(&request.tables), outbox);
    // A new sink skips all until a record names it, also if there is no table. But this record makes a
    // sink give up its unfinished copies, so it must not come during one.
    if !has_begun && !is_copying && !request.sinks.is_empty() {
        outbox.changes.push((None, change(Operation::CopyComplete, &request.sinks)));
    }
    note_taken(request, outbox);
    Ok(())
}

/// The id of the latest request to restart capture, unless it was taken.
pub(crate) fn restart(requests: &[CopyRequest], last_taken: u64) -> Option<u64> {
    let mut latest_first = requests.iter().rev();
    latest_first.find(|it| it.restart_capture && it.id > last_taken).map(|request| request.id)
}

/// Capture cannot go on from its position.
pub(crate) fn needs_restart(settings: &Settings, cause: impl Display) -> Error {
    Error::stop(format!(
        "{cause}; to capture from now on and copy every table again, run `forebay pipeline recopy {} \
         --restart-capture`",
        settings.pipeline
    ))
}

/// Those who are owed a COPY_COMPLETE. As in `only_for`, empty means all.
#[derive(Default)]
pub(crate) struct Audience(Option<Vec<String>>);

impl Audience {
    pub fn load(state: &BTreeMap<String, Bytes>) -> Result<Self> {
        let sinks = state.get(AUDIENCE_KEY).map(|value| serde_json::from_slice(value)).transpose();
        sinks.map(Self).map_err(|_| Error::stop("cannot read whom the copy is for in the state"))
    }

    pub fn owe(&mut self, sinks: &[String], outbox: &mut Outbox) {
        let audience = union(self.0.as_deref().unwrap_or(sinks), sinks);
        if self.0.as_ref() != Some(&audience) {
            let value = serde_json::Value::from(audience.clone()).to_string();
            outbox.edits.push((AUDIENCE_KEY.to_owned(), Some(value.into())));
            self.0 = Some(audience);
        }
    }

    /// Returns the `only_for` of a copy for `sinks`, which replaces one that was for `earlier`.
    pub fn join(
        &mut self,
        table: &Arc<Table>,
        earlier: Option<&[String]>,
        sinks: &[String],
        outbox: &mut Outbox,
    ) -> Vec<String> {
        let only_for = union(earlier.unwrap_or(sinks), sinks);
        // A new sink skips all until a record names it.
        if only_for.is_empty() && !sinks.is_empty() {
            outbox.push(table, change(Operation::CopyBegin, sinks));
        }
        self.owe(&only_for, outbox);
        only_for
    }

    /// Writes the COPY_COMPLETE that is owed, and returns whether one was.
    pub fn complete(&mut self, outbox: &mut Outbox) -> bool {
        let Some(audience) = self.0.take() else { return false };
        outbox.changes.push((None, change(Operation::CopyComplete, &audience)));
        outbox.edits.push((AUDIENCE_KEY.to_owned(), None));
        true
    }
}

fn union(some: &[String], others: &[String]) -> Vec<String> {
    if some.is_empty() || others.is_empty() {
        return Vec::new();
    }
    some.iter().chain(others.iter().filter(|sink| !some.contains(sink))).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_matches_no_table_ends_no_other_copy() {
        let request = CopyRequest { id: 3, sinks: vec!["s".into()], ..CopyRequest::default() };
        let complete = change(Operation::CopyComplete, &request.sinks);
        for (is_copying, expected) in [(false, vec![complete]), (true, vec![])] {
            let mut outbox = Outbox::default();
            take(&request, None, is_copying, &mut outbox, |_, _| false).unwrap();
            assert_eq!(Vec::from_iter(outbox.changes.into_iter().map(|it| it.1)), expected);
            assert_eq!(outbox.edits, [(REQUEST_KEY.to_owned(), Some("3".into()))]);
        }
    }
}
