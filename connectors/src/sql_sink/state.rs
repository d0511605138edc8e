//! How closely a table of the target follows the source's, and what that asks of each change.

use crate::Table;
use crate::reduce::is_whole;
use crate::sink::Delivery;
use crate::v1::Operation;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    Copying,
    /// A seek came during a copy, and may have skipped its end. The copy goes on in a staging table,
    /// and the table itself is kept current as a tolerant one.
    Interrupted,
    /// It has the source's rows and no others, so a change that does not fit is refused.
    Exact,
    /// It has had no copy, or changes were skipped or repeated since.
    Tolerant,
}

impl State {
    pub fn is_copying(self) -> bool {
        matches!(self, Self::Copying | Self::Interrupted)
    }

    pub fn is_tolerant(self) -> bool {
        matches!(self, Self::Tolerant | Self::Interrupted)
    }

    /// As a ledger stores it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Copying => "copying",
            Self::Interrupted => "interrupted",
            Self::Exact => "exact",
            Self::Tolerant => "tolerant",
        }
    }

    pub fn parse(name: &str) -> Self {
        let lenient = [Self::Copying, Self::Interrupted, Self::Tolerant];
        lenient.into_iter().find(|state| state.name() == name).unwrap_or(Self::Exact)
    }
}

/// Whether a row's change must fit the table exactly. `None` if it is to be skipped.
pub(crate) fn strictness(delivery: &Delivery, table: &Table, state: State) -> Option<bool> {
    let Delivery { change, is_replay, .. } = delivery;
    if table.has_key() {
        // A replay may insert a missing row, but no copy will bring one of which it has only a part.
        let is_partial = || change.after.as_ref().is_some_and(|after| !is_whole(table, after));
        return Some(state == State::Exact && (!is_replay || is_partial()));
    }
    // With no key, a row that came both ways would be there twice.
    let is_of_copy = matches!(change.operation(), Operation::CopiedRow | Operation::RetractedRow);
    (is_of_copy == state.is_copying()).then_some(!state.is_tolerant() && !is_replay)
}
