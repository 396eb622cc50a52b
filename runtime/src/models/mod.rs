//! Loom models of waiting, and what all models share. See `docs/model-checks.md`.
//!
//! A lost wake-up shows as a deadlock, and a missing ordering as a race on a [`Data`].

mod channels;
pub(crate) mod clock;
mod futexes;
mod waits;

use loom::cell::UnsafeCell;
use loom::thread::JoinHandle;
use std::sync::Arc;
use std::time::Duration;

pub(crate) const TIMEOUT: Duration = Duration::from_secs(1);
pub(crate) const UNBOUNDED: Option<usize> = None;

/// Runs `model` in every order with at most so many preemptions. `LOOM_MAX_PREEMPTIONS` overrides that.
pub(crate) fn check(preemptions: impl Into<Option<usize>>, model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(preemptions.into());
    builder.max_branches = 10_000;
    builder.check(move || {
        clock::reset();
        model();
    });
}

/// Runs `body` on a thread of the model, with a clone of `shared`.
pub(crate) fn spawn<S: Clone + 'static, R: 'static>(
    shared: &S,
    body: impl FnOnce(S) -> R + 'static,
) -> Thread<R> {
    let shared = shared.clone();
    Thread(loom::thread::spawn(move || body(shared)))
}

pub(crate) struct Thread<R>(JoinHandle<R>);

impl<R> Thread<R> {
    pub(crate) fn join(self) -> R {
        self.0.join().unwrap()
    }
}

/// A plain counter. Loom fails the model if two uses of it are not ordered.
#[derive(Clone, Default)]
pub(crate) struct Data(Arc<Counter>);

#[derive(Default)]
struct Counter(UnsafeCell<usize>);

// SAFETY: Loom runs one thread at a time, and panics before an access that would race.
unsafe impl Sync for Counter {}

impl Data {
    pub(crate) fn get(&self) -> usize {
        // SAFETY: as for `Sync`.
        self.0.0.with(|count| unsafe { *count })
    }

    pub(crate) fn increment(&self) {
        // SAFETY: as for `Sync`.
        self.0.0.with_mut(|count| unsafe { *count += 1 });
    }
}
