//! Waiting for a number of things to be done.

use crate::Cancelled;
use crate::record::Awaited;
use crate::sys::Lock;
use crate::task::{self, JoinHandle};
use crate::wait::event::Event;
use crate::wait::{Limit, Stop};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// Waits until work is done. It can be used in Go's way, or in crossbeam's.
///
/// Each handle counts as work until it is dropped or calls [`done`](Self::done) or a `wait` method.
/// So does each unit given to [`add`](Self::add), until a `done`.
///
/// ```
/// use greenroom::sync::WaitGroup;
///
/// let group = WaitGroup::new();
/// group.spawn(|| println!("counted until it ends"));
///
/// let member = group.clone();
/// greenroom::spawn(move || drop(member));
///
/// group.add(1);
/// let member = group.clone();
/// greenroom::spawn(move || member.done());
///
/// group.wait();
/// ```
pub struct WaitGroup {
    shared: Arc<Shared>,
    counted: AtomicBool,
}

struct Shared {
    work: Lock<Work>,
    emptied: Event,
}

#[derive(Default, PartialEq)]
struct Work {
    handles: usize,
    added: usize,
}

impl WaitGroup {
    /// A group with nothing to wait for.
    pub fn new() -> Self {
        let shared =
            Arc::new(Shared { work: Lock::new(Work { handles: 1, added: 0 }), emptied: Event::new() });
        Self { shared, counted: AtomicBool::new(true) }
    }

    /// Adds `count` units of work.
    pub fn add(&self, count: usize) {
        self.change(|work| work.added = work.added.saturating_add(count));
    }

    /// Ends one unit of work that [`add`](Self::add) began, if any is left, and stops this handle from
    /// counting. To end a handle's work and leave the units alone, drop it.
    ///
    /// # Panics
    /// If it has nothing to end: no unit is left, and the handle has stopped counting already.
    pub fn done(&self) {
        let unit = self.change(|work| work.added.checked_sub(1).inspect(|&left| work.added = left));
        let handle = self.stop_counting();
        assert!(unit.is_some() || handle, "WaitGroup::done was called more often than add allows");
    }

    /// Spawns a task that counts as work until it ends, even by a panic.
    #[track_caller]
    pub fn spawn<T: Send + 'static>(&self, f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        let member = self.clone();
        task::spawn(move || {
            let _member = member;
            f()
        })
    }

    /// Parks until no work is left.
    pub fn wait(&self) {
        _ = self.wait_within(Limit::NONE);
    }

    /// As [`wait`](Self::wait), for at most `timeout`. Returns whether the work is done.
    #[must_use]
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.wait_within(Limit::after(timeout)).is_ok()
    }

    /// As [`wait`](Self::wait), but gives up if the task is cancelled or its deadline passes.
    pub fn wait_cancellable(&self) -> Result<(), Cancelled> {
        self.wait_within(Limit::CANCEL).map_err(Stop::into_cancelled)
    }

    fn wait_within(&self, limit: Limit) -> Result<(), Stop> {
        self.stop_counting();
        limit.check_cancelled()?;
        self.shared.emptied.wait_until(limit.on(Awaited::WaitGroup.at(&*self.shared)), || {
            *self.shared.work.lock() == Work::default()
        })
    }

    /// Returns whether the handle still counted.
    fn stop_counting(&self) -> bool {
        let counted = self.counted.swap(false, Relaxed);
        if counted {
            self.change(|work| work.handles -= 1);
        }
        counted
    }

    fn change<R>(&self, change: impl FnOnce(&mut Work) -> R) -> R {
        let mut work = self.shared.work.lock();
        let (result, emptied) = (change(&mut work), *work == Work::default());
        drop(work);
        if emptied {
            self.shared.emptied.notify_all();
        }
        result
    }
}

impl Clone for WaitGroup {
    fn clone(&self) -> Self {
        self.change(|work| work.handles += 1);
        Self { shared: Arc::clone(&self.shared), counted: AtomicBool::new(true) }
    }
}

impl Drop for WaitGroup {
    fn drop(&mut self) {
        self.stop_counting();
    }
}

impl Default for WaitGroup {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for WaitGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WaitGroup").finish_non_exhaustive()
    }
}
