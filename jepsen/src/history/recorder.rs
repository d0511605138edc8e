//! Writing a history down while its run goes on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Call, Failure, Fault, History, Operation, Outcome};

/// Builds a [`History`] as things happen. Clones share it.
#[derive(Clone, Debug)]
pub struct Recorder {
    began: Instant,
    history: Arc<Mutex<History>>,
}

impl Default for Recorder {
    fn default() -> Self {
        Self::new()
    }
}

impl Recorder {
    /// Starts the run's clock.
    pub fn new() -> Self {
        Self { began: Instant::now(), history: Arc::default() }
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// Begins a fault, which lasts until the guard is dropped.
    pub fn fault(&self, name: impl Into<String>, detail: impl Into<String>) -> FaultGuard {
        let mut history = self.history.lock();
        let span = self.now()..Duration::MAX;
        history.healed = None;
        history.faults.push(Fault { name: name.into(), detail: detail.into(), span });
        FaultGuard { recorder: self.clone(), index: history.faults.len() - 1 }
    }

    /// Notes that the last fault is over. Saying so again changes nothing.
    pub fn healed(&self) {
        self.history.lock().healed.get_or_insert(self.now());
    }

    /// The history so far. Unanswered operations are in doubt, and they and open faults end now.
    pub fn finish(&self) -> History {
        let mut history = self.history.lock().clone();
        history.length = self.now();
        let completions = history.operations.iter_mut().map(|operation| &mut operation.completed);
        for end in completions.chain(history.faults.iter_mut().map(|fault| &mut fault.span.end)) {
            *end = history.length.min(*end);
        }
        history
    }

    pub(crate) fn set_nodes(&self, nodes: Vec<String>) {
        self.history.lock().nodes = nodes;
    }

    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&History) -> T) -> T {
        look(&self.history.lock())
    }

    pub(crate) fn invoke(&self, client: &Arc<str>, call: Call) -> Pending {
        let unanswered = Failure { message: "no answer".into(), ..Failure::default() };
        let mut history = self.history.lock();
        let index = history.operations.len();
        history.operations.push(Operation {
            index,
            client: client.clone(),
            invoked: self.now(),
            completed: Duration::MAX,
            call,
            outcome: Outcome::Info(unanswered),
        });
        Pending { recorder: self.clone(), index }
    }
}

/// Ends its fault when dropped.
#[derive(Debug)]
#[must_use = "the fault ends when this is dropped"]
pub struct FaultGuard {
    recorder: Recorder,
    index: usize,
}

impl Drop for FaultGuard {
    fn drop(&mut self) {
        self.recorder.history.lock().faults[self.index].span.end = self.recorder.now();
    }
}

/// An invoked operation. It ends when this is dropped, and is in doubt unless it was completed.
pub(crate) struct Pending {
    recorder: Recorder,
    index: usize,
}

impl Pending {
    pub(crate) fn complete(self, outcome: Outcome) {
        self.recorder.history.lock().operations[self.index].outcome = outcome;
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.recorder.history.lock().operations[self.index].completed = self.recorder.now();
    }
}
