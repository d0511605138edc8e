//! Bounds how many clusters of one process run at once, so that they do not starve each other
//! into elections.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock, Weak};
use std::thread::available_parallelism;

use tokio::sync::{Semaphore, SemaphorePermit};

/// A light cluster mostly waits for timers and disks, so two can share a core.
const CLUSTERS_PER_CORE: usize = 2;

static SLOT_COUNT: LazyLock<usize> =
    LazyLock::new(|| CLUSTERS_PER_CORE * available_parallelism().map_or(1, usize::from));
static SLOTS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*SLOT_COUNT));

thread_local! {
    /// A test has a thread to itself. Its clusters share one turn, or it would wait for itself.
    static HELD: RefCell<Weak<SemaphorePermit<'static>>> = const { RefCell::new(Weak::new()) };
}

/// The right to run, until it is dropped.
pub(crate) struct Turn {
    _permit: Arc<SemaphorePermit<'static>>,
}

impl Turn {
    pub(crate) async fn take(alone: bool) -> Self {
        if let Some(permit) = HELD.with_borrow(Weak::upgrade) {
            return Self { _permit: permit };
        }
        let slots = if alone { *SLOT_COUNT as u32 } else { 1 };
        let permit = Arc::new(SLOTS.acquire_many(slots).await.expect("it is never closed"));
        HELD.set(Arc::downgrade(&permit));
        Self { _permit: permit }
    }
}
