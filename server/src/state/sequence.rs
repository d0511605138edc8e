//! A request's epoch and sequence number: whether it is fenced, a retry, out of turn, or the next.

use forebay_proto::ApiError;
use forebay_proto::limits::check;
use forebay_proto::v1::Reason;

use super::{MAX_OPEN_TRANSACTIONS, Outcome, WINDOW, too_large};
use crate::pb::append::Action;
use crate::pb::{AbortCause, Answer, Append, Producer, State};
use crate::planted::{self, Bug};

impl State {
    /// The answer to a request that can never be carried out again, because it is a retry or its
    /// epoch is over. No later state undoes that, so a state that lags may give it.
    pub(crate) fn settled(&self, append: &Append) -> Option<Outcome<Answer>> {
        let producer = self.producers.get(&append.producer)?;
        if producer.is_fooled_by(append) {
            return None;
        }
        if append.epoch < producer.epoch {
            return self.producer_at(&append.producer, append.epoch).err().map(Err);
        }
        let is_retry = append.epoch == producer.epoch && append.sequence < producer.next_sequence;
        is_retry.then(|| producer.answer_again(append))
    }
}

impl Producer {
    /// Never true in a release.
    pub(super) fn is_fooled_by(&self, append: &Append) -> bool {
        let is_retry = append.epoch == self.epoch && append.sequence < self.next_sequence;
        (planted::is_on(Bug::NoDedup) && is_retry)
            || (planted::is_on(Bug::NoFence) && append.epoch < self.epoch)
    }

    fn answer_again(&self, append: &Append) -> Outcome<Answer> {
        let Append { producer, sequence, .. } = append;
        let age = usize::try_from(self.next_sequence - 1 - sequence).unwrap_or(usize::MAX);
        match self.answers.iter().rev().nth(age) {
            Some(answer) if answer.fingerprint == append.fingerprint => Ok(answer.clone()),
            Some(_) => Err(ApiError::new(
                Reason::SequenceReused,
                format!(
                    "producer {producer:?} has used sequence {sequence} for other content; retry a \
                     request unchanged, and give a new one sequence {}",
                    self.next_sequence
                ),
            )),
            None => Err(ApiError::new(
                Reason::SequenceTooOld,
                format!(
                    "producer {producer:?} used sequence {sequence} more than {WINDOW} requests ago, \
                     and its answer is no longer kept; keep at most {WINDOW} unanswered"
                ),
            )
            .in_doubt()),
        }
    }

    /// Checks that this is the next request, and that its transaction is open or can be.
    pub(super) fn check_turn(&self, append: &Append) -> Outcome<()> {
        let Append { producer, sequence, .. } = append;
        if *sequence != self.next_sequence {
            let next = self.next_sequence;
            let message = format!(
                "producer {producer:?} sent sequence {sequence}, but {next} comes next; send again from {next}"
            );
            return Err(ApiError::new(Reason::SequenceGap, message));
        }
        match (append.action(), append.transaction) {
            (Action::Abort, _) | (_, None) => Ok(()),
            (_, Some(id)) if self.open.contains_key(&id) => Ok(()),
            (Action::Commit, Some(id)) if id == *sequence => Ok(()),
            (Action::Stage, Some(id)) if id == *sequence => check(
                "open transactions",
                self.open.len() + 1,
                MAX_OPEN_TRANSACTIONS,
                "finish one first",
            ),
            (_, Some(id)) => Err(self.not_open(id)),
        }
    }

    fn not_open(&self, id: u64) -> ApiError {
        let cause = match self.aborted.get(&id).and_then(|cause| AbortCause::try_from(*cause).ok())
        {
            Some(AbortCause::TooLarge) => return too_large("its stream or on the disk"),
            Some(AbortCause::TimedOut) => {
                format!("was aborted after {} ms without a request", self.transaction_timeout_ms)
            }
            Some(AbortCause::StreamDeleted) => {
                "was aborted when one of its streams was removed".to_owned()
            }
            None => "is not open".to_owned(),
        };
        let message = format!("transaction {id} {cause}; write it again from its start");
        ApiError::new(Reason::TransactionAborted, message)
    }
}
