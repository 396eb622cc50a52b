//! Waiting for a change to what a mutex guards.

use super::MutexGuard;
use crate::Cancelled;
use crate::record::Awaited;
use crate::wait::event::Event;
use crate::wait::{Limit, Stop};
use std::fmt;
use std::sync::{LockResult, PoisonError};
use std::time::Duration;

/// As [`std::sync::Condvar`], but a waiting task parks. Waiters are notified in order of arrival.
pub struct Condvar(Event);

/// Whether a wait on a [`Condvar`] ended for lack of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    /// True if the time ran out.
    #[must_use]
    pub fn timed_out(&self) -> bool {
        self.0
    }
}

impl Condvar {
    /// A condition variable with no waiter.
    pub const fn new() -> Self {
        Self(Event::new())
    }

    /// Unlocks the mutex, parks until notified, and locks it again.
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        self.wait_within(guard, Limit::NONE).0
    }

    /// Waits for as long as `condition` holds.
    pub fn wait_while<'a, T, F>(
        &self,
        mut guard: MutexGuard<'a, T>,
        mut condition: F,
    ) -> LockResult<MutexGuard<'a, T>>
    where
        F: FnMut(&mut T) -> bool,
    {
        while condition(&mut guard) {
            guard = self.wait(guard)?;
        }
        Ok(guard)
    }

    /// As [`wait`](Self::wait), for at most `timeout`.
    pub fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Duration,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)> {
        self.wait_timed(guard, Limit::after(timeout))
    }

    /// As [`wait_while`](Self::wait_while), for at most `timeout` in all.
    pub fn wait_timeout_while<'a, T, F>(
        &self,
        mut guard: MutexGuard<'a, T>,
        timeout: Duration,
        mut condition: F,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)>
    where
        F: FnMut(&mut T) -> bool,
    {
        let limit = Limit::after(timeout);
        while condition(&mut guard) {
            if limit.check().is_err() {
                return Ok((guard, WaitTimeoutResult(true)));
            }
            guard = self.wait_timed(guard, limit)?.0;
        }
        Ok((guard, WaitTimeoutResult(false)))
    }

    /// As [`wait`](Self::wait), but gives up, with the mutex unlocked, if the task is cancelled or
    /// its deadline passes.
    pub fn wait_cancellable<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
    ) -> Result<LockResult<MutexGuard<'a, T>>, Cancelled> {
        let (mutex, listener) = (guard.mutex, self.0.listen());
        drop(guard);
        listener.wait(Limit::CANCEL.on(Awaited::Condvar.at(self))).map_err(Stop::into_cancelled)?;
        Ok(mutex.lock())
    }

    fn wait_timed<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        limit: Limit,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)> {
        match self.wait_within(guard, limit) {
            (Ok(guard), waited) => Ok((guard, waited)),
            (Err(poisoned), waited) => Err(PoisonError::new((poisoned.into_inner(), waited))),
        }
    }

    fn wait_within<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        limit: Limit,
    ) -> (LockResult<MutexGuard<'a, T>>, WaitTimeoutResult) {
        let (mutex, listener) = (guard.mutex, self.0.listen());
        drop(guard);
        let timed_out = listener.wait(limit.on(Awaited::Condvar.at(self))).is_err();
        (mutex.lock(), WaitTimeoutResult(timed_out))
    }

    /// Wakes the waiter that has waited longest.
    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    /// Wakes every waiter.
    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}

impl Default for Condvar {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condvar").finish_non_exhaustive()
    }
}
