//! How the monitor is told that something has changed. It ticks while a runtime is busy, and otherwise sleeps.

use crate::sys::facade::{AtomicU8, fence};
use crate::time::Parker;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// Nothing has changed since the monitor began its latest look.
const QUIET: u8 = 0;
const CHANGED: u8 = 1;
const ASLEEP: u8 = 2;

#[derive(Default)]
pub(crate) struct Bell {
    state: AtomicU8,
    pub parker: Parker,
}

impl Bell {
    /// Has the monitor look at once.
    pub(crate) fn ring(&self) {
        self.parker.unpark();
    }

    /// Has the monitor look again by its next tick. It writes at most once a tick, so it scales.
    pub(crate) fn note_change(&self) {
        // Pairs with the fence in `begin_look`: that look sees the change, or we see that it has begun.
        fence(SeqCst);
        if self.state.load(Relaxed) != CHANGED && self.state.swap(CHANGED, Relaxed) == ASLEEP {
            self.ring();
        }
    }

    pub(crate) fn begin_look(&self) {
        self.state.swap(QUIET, Relaxed);
        fence(SeqCst);
    }

    /// Whether what the monitor has just seen still holds, so that it may stop ticking.
    #[must_use]
    pub(crate) fn try_sleep(&self) -> bool {
        self.state.compare_exchange(QUIET, ASLEEP, Relaxed, Relaxed).is_ok()
    }
}
