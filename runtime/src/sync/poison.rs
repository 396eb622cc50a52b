//! What `Mutex` and `RwLock` share: the poison flag, and the methods and traits around it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LockResult, PoisonError};
use std::thread;

pub(super) struct Poison(AtomicBool);

/// Whether a guard was made during a panic, which then is not the guard's business.
#[derive(Clone, Copy)]
pub(super) struct WasPanicking(bool);

impl WasPanicking {
    #[inline]
    pub(super) fn now() -> Self {
        Self(thread::panicking())
    }
}

impl Poison {
    pub(super) const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    #[inline]
    pub(super) fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub(super) fn clear(&self) {
        self.0.store(false, Relaxed);
    }

    #[inline]
    pub(super) fn check<T>(&self, value: T) -> LockResult<T> {
        if self.is_set() { Err(PoisonError::new(value)) } else { Ok(value) }
    }

    #[inline]
    pub(super) fn on_unlock(&self, WasPanicking(before): WasPanicking) {
        if !before && thread::panicking() {
            self.0.store(true, Relaxed);
        }
    }
}

/// For a lock with the fields `poison` and `value`, which `$try_lock` can show.
macro_rules! lock_basics {
    ($lock:ident, $try_lock:ident) => {
        impl<T: ?Sized> $lock<T> {
            /// Whether a task panicked while it had exclusive access.
            pub fn is_poisoned(&self) -> bool {
                self.poison.is_set()
            }

            /// Declares the value sound again after a panic.
            pub fn clear_poison(&self) {
                self.poison.clear();
            }

            /// The value. Fails, with the value, if the lock is poisoned.
            pub fn into_inner(self) -> std::sync::LockResult<T>
            where
                T: Sized,
            {
                self.poison.check(self.value.into_inner())
            }

            /// The value, without locking, since the borrow shows that nobody else has it.
            pub fn get_mut(&mut self) -> std::sync::LockResult<&mut T> {
                self.poison.check(self.value.get_mut())
            }
        }

        impl<T: Default> Default for $lock<T> {
            fn default() -> Self {
                Self::new(T::default())
            }
        }

        impl<T> From<T> for $lock<T> {
            fn from(value: T) -> Self {
                Self::new(value)
            }
        }

        impl<T: ?Sized> std::panic::UnwindSafe for $lock<T> {}
        impl<T: ?Sized> std::panic::RefUnwindSafe for $lock<T> {}

        impl<T: ?Sized + std::fmt::Debug> std::fmt::Debug for $lock<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let mut fields = f.debug_struct(stringify!($lock));
                match self.$try_lock() {
                    Ok(guard) => fields.field("data", &guard),
                    Err(std::sync::TryLockError::Poisoned(error)) => fields.field("data", error.get_ref()),
                    Err(std::sync::TryLockError::WouldBlock) => fields.field("data", &"<locked>"),
                };
                fields.field("poisoned", &self.is_poisoned()).finish_non_exhaustive()
            }
        }
    };
}

/// Shows a guard as the value that it guards.
macro_rules! guard_formats {
    ($($guard:ident),*) => {$(
        impl<T: ?Sized + std::fmt::Debug> std::fmt::Debug for $guard<'_, T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                (**self).fmt(f)
            }
        }

        impl<T: ?Sized + std::fmt::Display> std::fmt::Display for $guard<'_, T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                (**self).fmt(f)
            }
        }
    )*};
}

pub(super) use {guard_formats, lock_basics};
