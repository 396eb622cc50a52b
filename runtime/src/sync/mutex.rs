//! Exclusive access.

use super::poison::{Poison, WasPanicking, guard_formats, lock_basics};
use crate::Cancelled;
use crate::executor::Holding;
use crate::record::Awaited;
use crate::wait::permits::Permits;
use crate::wait::{Limit, Stop};
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::{LockResult, TryLockError, TryLockResult};

/// As [`std::sync::Mutex`], but a task that has to wait parks. A guard may be held across any wait.
///
/// ```
/// use greenroom::sync::Mutex;
///
/// let count = Mutex::new(0);
/// greenroom::scope(|scope| {
///     for _ in 0..100 {
///         scope.spawn(|| *count.lock().unwrap() += 1);
///     }
/// });
/// assert_eq!(count.into_inner().unwrap(), 100);
/// ```
pub struct Mutex<T: ?Sized> {
    permit: Permits,
    poison: Poison,
    value: UnsafeCell<T>,
}

// SAFETY: the one permit lets one thread at a time reach the value.
unsafe impl<T: ?Sized + Send> Sync for Mutex<T> {}

/// Access to a [`Mutex`]'s value, until it is dropped.
#[must_use = "the mutex unlocks at once if the guard is not kept"]
#[clippy::has_significant_drop]
pub struct MutexGuard<'a, T: ?Sized> {
    pub(super) mutex: &'a Mutex<T>,
    was_panicking: WasPanicking,
    /// Poisoning goes by the panic count of the thread that locked.
    not_send: PhantomData<*const ()>,
}

// SAFETY: a shared guard gives only `&T`.
unsafe impl<T: ?Sized + Sync> Sync for MutexGuard<'_, T> {}

lock_basics!(Mutex, try_lock);
guard_formats!(MutexGuard);

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self { permit: Permits::new(1), poison: Poison::new(), value: UnsafeCell::new(value) }
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Parks until the mutex is free, and locks it. Fails, with the guard, if it is poisoned.
    #[inline]
    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        self.permit.acquire_of(1, 1, Awaited::Mutex);
        self.guard()
    }

    /// As [`lock`](Self::lock), but gives up if the task is cancelled or its deadline passes.
    pub fn lock_cancellable(&self) -> Result<LockResult<MutexGuard<'_, T>>, Cancelled> {
        self.permit.acquire_within(1, Awaited::Mutex, Limit::CANCEL).map_err(Stop::into_cancelled)?;
        Ok(self.guard())
    }

    /// Locks the mutex if that needs no wait.
    pub fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        if self.permit.try_acquire(1) { Ok(self.guard()?) } else { Err(TryLockError::WouldBlock) }
    }

    /// The caller has just taken the permit.
    #[inline]
    fn guard(&self) -> LockResult<MutexGuard<'_, T>> {
        Holding::exclusive(&self.permit).begin();
        self.poison.check(MutexGuard {
            mutex: self,
            was_panicking: WasPanicking::now(),
            not_send: PhantomData,
        })
    }
}

impl<T: ?Sized> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the only permit.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the only permit.
        unsafe { &mut *self.mutex.value.get() }
    }
}

impl<T: ?Sized> Drop for MutexGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.mutex.poison.on_unlock(self.was_panicking);
        Holding::exclusive(&self.mutex.permit).end();
        self.mutex.permit.release(1);
    }
}
