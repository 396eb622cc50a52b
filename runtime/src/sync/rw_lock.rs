//! Many readers or one writer.

use super::poison::{Poison, WasPanicking, guard_formats, lock_basics};
use crate::Cancelled;
use crate::executor::Holding;
use crate::record::Awaited;
use crate::wait::permits::Permits;
use crate::wait::{Limit, Stop};
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::{LockResult, TryLockError, TryLockResult};

const READER: usize = 1;
const WRITER: usize = Permits::MAX;

/// As [`std::sync::RwLock`], but a task that has to wait parks.
///
/// A waiting writer keeps new readers out, so a task that takes a second read guard can deadlock.
pub struct RwLock<T: ?Sized> {
    permits: Permits,
    poison: Poison,
    value: UnsafeCell<T>,
}

// SAFETY: a writer holds every permit, and readers share only `&T`.
unsafe impl<T: ?Sized + Send + Sync> Sync for RwLock<T> {}

/// Shared access to an [`RwLock`]'s value, until it is dropped.
#[must_use = "the lock is released at once if the guard is not kept"]
#[clippy::has_significant_drop]
pub struct RwLockReadGuard<'a, T: ?Sized + 'a> {
    permits: &'a Permits,
    /// Not a reference, which would claim to stay valid for the whole of a call that drops the guard.
    value: NonNull<T>,
}

/// Exclusive access to an [`RwLock`]'s value, until it is dropped.
#[must_use = "the lock is released at once if the guard is not kept"]
#[clippy::has_significant_drop]
pub struct RwLockWriteGuard<'a, T: ?Sized> {
    lock: &'a RwLock<T>,
    was_panicking: WasPanicking,
    not_send: PhantomData<*const ()>,
}

// SAFETY: a shared guard gives only `&T`.
unsafe impl<T: ?Sized + Sync> Sync for RwLockReadGuard<'_, T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync> Sync for RwLockWriteGuard<'_, T> {}

lock_basics!(RwLock, try_read);
guard_formats!(RwLockReadGuard, RwLockWriteGuard);

impl<T> RwLock<T> {
    /// An unlocked lock.
    pub const fn new(value: T) -> Self {
        Self { permits: Permits::new(WRITER), poison: Poison::new(), value: UnsafeCell::new(value) }
    }
}

impl<T: ?Sized> RwLock<T> {
    /// Parks until there is no writer. Fails, with the guard, if the lock is poisoned.
    #[inline]
    pub fn read(&self) -> LockResult<RwLockReadGuard<'_, T>> {
        self.permits.acquire_of(WRITER, READER, Awaited::ReadLock);
        self.poison.check(self.read_guard())
    }

    /// Parks until nobody else has the lock. Fails, with the guard, if it is poisoned.
    #[inline]
    pub fn write(&self) -> LockResult<RwLockWriteGuard<'_, T>> {
        self.permits.acquire_of(WRITER, WRITER, Awaited::WriteLock);
        self.write_guard()
    }

    /// As [`read`](Self::read), but gives up if the task is cancelled or its deadline passes.
    pub fn read_cancellable(&self) -> Result<LockResult<RwLockReadGuard<'_, T>>, Cancelled> {
        self.permits
            .acquire_within(READER, Awaited::ReadLock, Limit::CANCEL)
            .map_err(Stop::into_cancelled)?;
        Ok(self.poison.check(self.read_guard()))
    }

    /// As [`write`](Self::write), but gives up if the task is cancelled or its deadline passes.
    pub fn write_cancellable(&self) -> Result<LockResult<RwLockWriteGuard<'_, T>>, Cancelled> {
        self.permits
            .acquire_within(WRITER, Awaited::WriteLock, Limit::CANCEL)
            .map_err(Stop::into_cancelled)?;
        Ok(self.write_guard())
    }

    /// Locks for reading if that needs no wait.
    pub fn try_read(&self) -> TryLockResult<RwLockReadGuard<'_, T>> {
        if self.permits.try_acquire(READER) {
            Ok(self.poison.check(self.read_guard())?)
        } else {
            Err(TryLockError::WouldBlock)
        }
    }

    /// Locks for writing if that needs no wait.
    pub fn try_write(&self) -> TryLockResult<RwLockWriteGuard<'_, T>> {
        if self.permits.try_acquire(WRITER) { Ok(self.write_guard()?) } else { Err(TryLockError::WouldBlock) }
    }

    /// The caller has just taken a reader's permit.
    #[inline]
    fn read_guard(&self) -> RwLockReadGuard<'_, T> {
        Holding::shared(&self.permits).begin();
        RwLockReadGuard {
            permits: &self.permits,
            value: NonNull::new(self.value.get()).expect("it is a field"),
        }
    }

    /// The caller has just taken every permit.
    #[inline]
    fn write_guard(&self) -> LockResult<RwLockWriteGuard<'_, T>> {
        Holding::exclusive(&self.permits).begin();
        self.poison.check(RwLockWriteGuard {
            lock: self,
            was_panicking: WasPanicking::now(),
            not_send: PhantomData,
        })
    }
}

impl<'a, T: ?Sized> RwLockWriteGuard<'a, T> {
    /// Turns the writer into a reader, with no other writer in between.
    pub fn downgrade(guard: Self) -> RwLockReadGuard<'a, T> {
        let lock = ManuallyDrop::new(guard).lock;
        Holding::exclusive(&lock.permits).end();
        lock.permits.release(WRITER - READER);
        lock.read_guard()
    }
}

impl<T: ?Sized> Deref for RwLockReadGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard's permit keeps writers out.
        unsafe { self.value.as_ref() }
    }
}

impl<T: ?Sized> Deref for RwLockWriteGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds every permit.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T: ?Sized> DerefMut for RwLockWriteGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds every permit.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T: ?Sized> Drop for RwLockReadGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        Holding::shared(self.permits).end();
        self.permits.release(READER);
    }
}

impl<T: ?Sized> Drop for RwLockWriteGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.lock.poison.on_unlock(self.was_panicking);
        Holding::exclusive(&self.lock.permits).end();
        self.lock.permits.release(WRITER);
    }
}
