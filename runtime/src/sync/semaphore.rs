//! A limit on how many tasks do something at once.

use crate::Cancelled;
use crate::record::Awaited;
use crate::wait::permits::Permits;
use crate::wait::{Limit, Stop};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

/// A count of permits. A task that wants more than are free parks, and none starves.
///
/// ```
/// use greenroom::sync::Semaphore;
///
/// let connections = Semaphore::new(8);
/// greenroom::scope(|scope| {
///     for _ in 0..100 {
///         let permit = connections.acquire();
///         scope.spawn(move || drop(permit));
///     }
/// });
/// assert_eq!(connections.available_permits(), 8);
/// ```
pub struct Semaphore(Permits);

/// Permits of a [`Semaphore`], which go back when this is dropped.
#[must_use = "the permits go back at once if this is not kept"]
#[derive(Debug)]
pub struct SemaphorePermit<'a> {
    semaphore: &'a Semaphore,
    count: usize,
}

/// A permit that keeps its [`Semaphore`] alive, and so can move into a spawned task.
#[must_use = "the permit goes back at once if this is not kept"]
#[derive(Debug)]
pub struct OwnedSemaphorePermit(Arc<Semaphore>);

impl Semaphore {
    /// The most permits that a semaphore can have. Asking for or adding more is a panic.
    pub const MAX_PERMITS: usize = Permits::MAX;

    /// A semaphore with `permits` free.
    pub const fn new(permits: usize) -> Self {
        Self(Permits::new(checked(permits)))
    }

    /// Parks until a permit is free, and takes it.
    #[inline]
    pub fn acquire(&self) -> SemaphorePermit<'_> {
        self.acquire_many(1)
    }

    /// Parks until `count` permits are free, and takes them together.
    #[inline]
    pub fn acquire_many(&self, count: usize) -> SemaphorePermit<'_> {
        self.0.acquire(checked(count), Awaited::Semaphore);
        SemaphorePermit { semaphore: self, count }
    }

    /// As [`acquire`](Self::acquire), for a permit that does not borrow.
    pub fn acquire_owned(self: Arc<Self>) -> OwnedSemaphorePermit {
        self.acquire().forget();
        OwnedSemaphorePermit(self)
    }

    /// Takes a permit if that needs no wait.
    pub fn try_acquire(&self) -> Option<SemaphorePermit<'_>> {
        self.try_acquire_many(1)
    }

    /// Takes `count` permits if that needs no wait.
    pub fn try_acquire_many(&self, count: usize) -> Option<SemaphorePermit<'_>> {
        self.0.try_acquire(checked(count)).then(|| SemaphorePermit { semaphore: self, count })
    }

    /// As [`acquire`](Self::acquire), for at most `timeout`.
    pub fn acquire_timeout(&self, timeout: Duration) -> Option<SemaphorePermit<'_>> {
        self.acquire_within(Limit::after(timeout)).ok()
    }

    /// As [`acquire`](Self::acquire), but gives up if the task is cancelled or its deadline passes.
    pub fn acquire_cancellable(&self) -> Result<SemaphorePermit<'_>, Cancelled> {
        self.acquire_within(Limit::CANCEL).map_err(Stop::into_cancelled)
    }

    fn acquire_within(&self, limit: Limit) -> Result<SemaphorePermit<'_>, Stop> {
        self.0
            .acquire_within(1, Awaited::Semaphore, limit)
            .map(|()| SemaphorePermit { semaphore: self, count: 1 })
    }

    /// How many permits are free.
    pub fn available_permits(&self) -> usize {
        self.0.available()
    }

    /// Adds `count` new permits.
    pub fn add_permits(&self, count: usize) {
        checked(self.available_permits().saturating_add(count));
        self.0.release(count);
    }
}

const fn checked(count: usize) -> usize {
    assert!(count <= Semaphore::MAX_PERMITS, "more permits than Semaphore::MAX_PERMITS");
    count
}

impl SemaphorePermit<'_> {
    /// Keeps the permits out of the semaphore for good.
    pub fn forget(self) {
        mem::forget(self);
    }
}

impl Drop for SemaphorePermit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.semaphore.0.release(self.count);
    }
}

impl Drop for OwnedSemaphorePermit {
    fn drop(&mut self) {
        self.0.0.release(1);
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Semaphore").field("permits", &self.available_permits()).finish()
    }
}
