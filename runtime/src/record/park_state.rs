//! The word on which a task's park races with its wakes.

use crate::sys::facade::AtomicU8;
use std::sync::atomic::Ordering::*;

/// Running, queued or spare: someone has the right to run it.
const AWAKE: u8 = 0;
/// As `AWAKE`, and its next park returns at once.
const NOTIFIED: u8 = 1;
/// Nobody has the right to run it. Whoever ends this state gets that right.
const PARKED: u8 = 2;
/// Parked on a thread that it keeps, which a wake must unblock. Nobody else ever has the right to run it.
const BLOCKED: u8 = 3;

/// What a waker must do next.
#[derive(PartialEq, Eq)]
#[must_use]
pub(crate) enum Woken {
    AlreadyAwake,
    /// It has gained the right to run the task, and so must schedule it.
    Ready,
    OnItsThread,
}

#[derive(Default)]
pub(crate) struct ParkState(AtomicU8);

impl ParkState {
    #[inline]
    pub(crate) fn wake(&self) -> Woken {
        if self.try_detain() {
            return Woken::Ready;
        }
        match self.0.swap(NOTIFIED, AcqRel) {
            PARKED => Woken::Ready,
            BLOCKED => Woken::OnItsThread,
            _ => Woken::AlreadyAwake,
        }
    }

    /// Makes the running task's next park return at once.
    #[inline]
    pub(crate) fn notify_self(&self) {
        self.0.swap(NOTIFIED, AcqRel);
    }

    /// Whether a park can be skipped.
    #[inline]
    pub(crate) fn is_notified(&self) -> bool {
        self.0.load(Relaxed) == NOTIFIED
    }

    /// Gives up the right to run the task. Returns false, and keeps it, if a wake came first.
    #[inline]
    #[must_use]
    pub(crate) fn try_park(&self) -> bool {
        self.0.compare_exchange(AWAKE, PARKED, AcqRel, Acquire).is_ok()
    }

    /// As `try_park`, for a task that keeps its thread.
    #[must_use]
    pub(crate) fn try_block(&self) -> bool {
        self.0.compare_exchange(AWAKE, BLOCKED, AcqRel, Acquire).is_ok()
    }

    /// Ends a park. An exchange, not a store: it must see what every wake up to now has published. A
    /// wake that the load misses stays, and ends the next park.
    #[inline]
    pub(crate) fn consume_wakes(&self) {
        if self.is_notified() {
            self.0.swap(AWAKE, AcqRel);
        }
    }

    /// Takes the right to run a parked task. `try_park` gives it back.
    #[inline]
    #[must_use]
    pub(crate) fn try_detain(&self) -> bool {
        self.0.compare_exchange(PARKED, AWAKE, AcqRel, Relaxed).is_ok()
    }

    pub(crate) fn is_parked(&self) -> bool {
        self.0.load(Acquire) >= PARKED
    }

    pub(crate) fn is_blocked(&self) -> bool {
        self.0.load(Acquire) == BLOCKED
    }
}
