//! Running something once.

use crate::executor::Holding;
use crate::record::Awaited;
use crate::sys::Defer;
use crate::wait::Limit;
use crate::wait::event::Event;
use crate::wait::permits::Permits;
use std::fmt;
use std::sync::atomic::{AtomicU8, Ordering::*};

const PENDING: u8 = 0;
const POISONED: u8 = 1;
const COMPLETE: u8 = 2;

/// As [`std::sync::Once`], but tasks park while another runs the closure, which may itself park.
pub struct Once {
    /// Written only with `turn`.
    state: AtomicU8,
    turn: Permits,
    attempted: Event,
}

/// What the closure of [`Once::call_once_force`] is told.
#[derive(Debug)]
pub struct OnceState {
    poisoned: bool,
}

impl OnceState {
    /// Whether an earlier closure panicked.
    pub fn is_poisoned(&self) -> bool {
        self.poisoned
    }
}

impl Once {
    /// A `Once` that has not run.
    #[expect(clippy::new_without_default, reason = "as in std")]
    pub const fn new() -> Self {
        Self { state: AtomicU8::new(PENDING), turn: Permits::new(1), attempted: Event::new() }
    }

    /// Runs `f` unless a closure has run, and returns once one has.
    ///
    /// # Panics
    /// If an earlier closure panicked.
    #[inline]
    #[track_caller]
    pub fn call_once<F: FnOnce()>(&self, f: F) {
        self.call_once_force(|state| {
            assert!(!state.poisoned, "Once instance has previously been poisoned");
            f();
        });
    }

    /// As [`call_once`](Self::call_once), but runs `f` even if an earlier closure panicked.
    #[inline]
    pub fn call_once_force<F: FnOnce(&OnceState)>(&self, f: F) {
        if self.is_completed() {
            return;
        }
        self.turn.acquire(1, Awaited::Once);
        let _release = Defer(|| self.turn.release(1));
        Holding::exclusive(&self.turn).during(|| {
            let before = self.state.load(Acquire);
            if before != COMPLETE {
                let outcome = std::cell::Cell::new(POISONED);
                let _publish = Defer(|| {
                    self.state.store(outcome.get(), Release);
                    self.attempted.notify_all();
                });
                f(&OnceState { poisoned: before == POISONED });
                outcome.set(COMPLETE);
            }
        });
    }

    /// Whether a closure has run to its end.
    #[inline]
    pub fn is_completed(&self) -> bool {
        self.state.load(Acquire) == COMPLETE
    }

    /// Parks until a closure has run.
    ///
    /// # Panics
    /// If it panicked.
    pub fn wait(&self) {
        _ = self
            .attempted
            .wait_until(Limit::NONE.on(Awaited::Once.at(&self.turn)), || self.state.load(Acquire) != PENDING);
        assert!(self.is_completed(), "Once instance has previously been poisoned");
    }

    /// Parks until a closure has run to its end, however many panic first.
    pub fn wait_force(&self) {
        _ = self.attempted.wait_until(Limit::NONE.on(Awaited::Once.at(&self.turn)), || self.is_completed());
    }
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Once").finish_non_exhaustive()
    }
}
