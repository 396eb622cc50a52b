//! Moving a worker's thread from one fiber to the next, or between a fiber and the worker's own loop.
//!
//! A task that stops picks its successor on its own stack, and goes straight there. Another thread may
//! have it only once the switch is over, so it is whoever arrives that publishes it.

use super::fiber::{Exit, Ready};
use crate::identity::{Carrier, Context};
use std::cell::Cell;

/// What a worker's thread is running.
pub(crate) struct Stage {
    carrier: Carrier,
    /// `None` in the worker's own loop.
    running: Cell<Option<Ready>>,
    /// The fiber that the thread is leaving, until it is published.
    left: Cell<Option<(Ready, Exit)>>,
}

/// A switch that has been decided, and must be made at once.
#[must_use]
pub(crate) struct Switch {
    from: Context,
    to: Context,
    /// For whoever arrives: the worker whose thread this is.
    worker: *const (),
}

impl Stage {
    pub(crate) fn for_this_thread() -> Self {
        Self { carrier: Carrier::current(), running: Cell::new(None), left: Cell::new(None) }
    }

    /// For a handler of this thread's faults, and for its forked child.
    pub(crate) fn running(&self) -> Option<&Ready> {
        // SAFETY: only this thread writes it, and it makes no switch while either of those has it.
        unsafe { &*self.running.as_ptr() }.as_ref()
    }

    pub(crate) fn carrier(&self) -> &Carrier {
        &self.carrier
    }

    /// From whatever runs to `next`, or else to the worker's own loop.
    #[inline(always)]
    pub(crate) fn prepare(&self, exit: Exit, next: Option<Ready>, worker: *const ()) -> Switch {
        // SAFETY: the `Ready` keeps other threads out, and stays here until the fiber has been left.
        let enter = |next: &Ready| unsafe { next.identity().enter(&self.carrier) };
        let to = next.as_ref().map_or(self.carrier.context(), enter);
        let left = self.running.replace(next);
        let from = left.as_ref().map_or(self.carrier.context(), |left| left.identity().context());
        self.left.set(left.map(|left| (left, exit)));
        Switch { from, to, worker }
    }

    /// After a switch: the fiber that the thread has left, and why.
    #[inline(always)]
    pub(crate) fn take_left(&self) -> Option<(Ready, Exit)> {
        self.left.take()
    }
}

impl Switch {
    /// Returns when the caller is switched to again, with the `worker` of that switch.
    ///
    /// # Safety
    /// The calling thread's stage must have prepared it.
    #[inline(always)]
    pub(crate) unsafe fn make(self) -> *const () {
        // SAFETY: the caller's promise.
        unsafe { self.from.switch_to(self.to, self.worker) }
    }
}
