//! The lock under the runtime's own short critical sections.

use crate::sys::facade::{AtomicBool, spin_loop};
use greenroom_netpoll::Critical;
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::*;
use std::thread;
use std::time::Duration;

/// Costs one atomic exchange, where a futex lock costs two, because unlocking wakes nobody: a
/// waiter spins, then yields, then naps. So never hold it across a switch or user code.
#[derive(Default)]
pub(crate) struct Lock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `held` lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for Lock<T> {}
impl<T> std::panic::RefUnwindSafe for Lock<T> {}
impl<T> std::panic::UnwindSafe for Lock<T> {}

impl<T> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> LockGuard<'_, T> {
        if self.held.swap(true, Acquire) {
            acquire_contended(&self.held);
        }
        self.guard()
    }

    pub(crate) fn try_lock(&self) -> Option<LockGuard<'_, T>> {
        (!self.held.swap(true, Acquire)).then(|| self.guard())
    }

    /// The caller has set `held`.
    #[inline]
    fn guard(&self) -> LockGuard<'_, T> {
        LockGuard { borrow: PhantomData, _critical: Critical::enter(), held: Held(self) }
    }
}

#[cold]
fn acquire_contended(held: &AtomicBool) {
    for attempt in 0_u64.. {
        match attempt {
            // Staying away lets the holder's core do a run of operations on a warm cache line.
            0..8 => (0..32 << attempt.min(2)).for_each(|_| spin_loop()),
            8..64 => thread::yield_now(),
            // Yielding does not help a holder of lower priority. The naps grow, or hundreds of waiters would
            // keep the cores from the holder.
            _ => thread::sleep(Duration::from_micros(50 << ((attempt - 64) / 2).min(8))),
        }
        if !held.load(Relaxed) && !held.swap(true, Acquire) {
            return;
        }
    }
}

pub(crate) struct LockGuard<'a, T> {
    borrow: PhantomData<&'a mut T>,
    /// Begins and ends inside the lock, so that the compiler can leave it out of a section that calls nothing.
    _critical: Critical,
    held: Held<'a, T>,
}

struct Held<'a, T>(&'a Lock<T>);

impl<T> Deref for LockGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.held.0.value.get() }
    }
}

impl<T> DerefMut for LockGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.held.0.value.get() }
    }
}

impl<T> Drop for Held<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.held.store(false, Release);
    }
}
