//! Moving a worker's thread from one fiber to the next, or between a fiber and the worker's own loop.
//!
//! A task that stops picks its successor on its own stack, and goes straight there. Another thread may
//! have it only once the switch is over, so it is whoever arrives that publishes it.

use super::active::Active;
use super::fiber::{Exit, Fiber, Ready};
use super::worker::Worker;
use crate::identity::{Carrier, Context};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;

/// What a worker's thread is running.
pub(super) struct Stage {
    carrier: Carrier,
    /// `None` in the worker's own loop.
    running: Cell<Option<Ready>>,
    /// The fiber that the thread is leaving, until it is published.
    left: Cell<Option<(Ready, Exit)>>,
}

/// A switch that has been decided, and must be made at once.
#[must_use]
pub(super) struct Switch {
    from: Context,
    to: Context,
}

impl Stage {
    pub(super) fn for_this_thread() -> Self {
        Self { carrier: Carrier::current(), running: Cell::new(None), left: Cell::new(None) }
    }

    /// For a handler of this thread's faults, and for its forked child.
    pub(super) fn running(&self) -> Option<&Ready> {
        // SAFETY: only this thread writes it, and it makes no switch while either of those has it.
        unsafe { &*self.running.as_ptr() }.as_ref()
    }

    pub(super) fn carrier(&self) -> &Carrier {
        &self.carrier
    }

    /// From whatever runs to `next`, or else to the worker's own loop.
    #[inline(always)]
    pub(super) fn prepare(&self, exit: Exit, next: Option<Ready>) -> Switch {
        // SAFETY: the `Ready` keeps other threads out, and stays here until the fiber has been left.
        let enter = |next: &Ready| unsafe { next.identity().enter(&self.carrier) };
        let to = next.as_ref().map_or(self.carrier.context(), enter);
        let left = self.running.replace(next);
        let from = left.as_ref().map_or(self.carrier.context(), |left| left.identity().context());
        self.left.set(left.map(|left| (left, exit)));
        Switch { from, to }
    }
}

impl Switch {
    /// For a fiber. Returns the worker that it is resumed on.
    ///
    /// # Safety
    /// `worker` must be the caller's, whose stage prepared this switch.
    #[inline(always)]
    pub(super) unsafe fn make(self, worker: *const Worker) -> *const Worker {
        // SAFETY: the caller's promise. A worker outlives the fibers' turns on it.
        unsafe {
            let worker = self.from.switch_to(self.to, worker.cast()).cast::<Worker>();
            (*worker).publish_left();
            worker
        }
    }
}

impl Worker {
    /// Runs `fiber` and its successors, until one names none. Call it from the worker's own loop.
    pub(super) fn run(&self, fiber: Ready) {
        let Switch { from, to } = self.stage.prepare(Exit::Yielded, Some(fiber));
        // SAFETY: this is the caller's worker, and its own frames are resumed on no other.
        unsafe { from.switch_to(to, ptr::from_ref(self).cast()) };
        // First, since publishing can lead to `as_os_thread`, which would take this stack for free.
        self.stage.carrier.resumed();
        self.publish_left();
    }

    #[inline(never)]
    fn publish_left(&self) {
        match self.stage.left.take() {
            Some((fiber, Exit::Parked)) => fiber.park().unwrap_or_else(|woken| self.requeue_woken(woken)),
            Some((fiber, Exit::Yielded)) => self.requeue_yielded(fiber),
            Some((fiber, Exit::Finished)) => self.keep_spare(fiber),
            Some((_, Exit::Leaked)) | None => {}
        }
    }
}

/// The first frame on a fiber's stack.
///
/// # Safety
/// Only a `Switch` may call it.
pub(super) unsafe extern "C" fn first_arrival(worker: *const ()) -> ! {
    // SAFETY: a switch passes its worker.
    let worker = unsafe { &*worker.cast::<Worker>() };
    worker.publish_left();
    let fiber: *const Fiber = Arc::as_ptr(worker.stage.running().expect("a switch to a fiber has set it"));
    // SAFETY: the fiber is alive whenever it runs, and this handle is never dropped.
    Active::serve(&ManuallyDrop::new(unsafe { Arc::from_raw(fiber) }), worker)
}
