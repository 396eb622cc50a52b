//! `facade` for the unit tests: the same names, with atomics that report each use to `OBSERVER`.

pub(crate) use super::futex::{wait, wake_one};
pub(crate) use super::lock::{Lock, LockGuard};
pub(crate) use crossbeam_deque::{Injector, Stealer, Worker as Deque};
pub(crate) use std::hint::spin_loop;
pub(crate) use std::sync::atomic::{AtomicU32 as FutexWord, fence};
pub(crate) use std::thread_local;

use std::sync::OnceLock;
use std::sync::atomic::{self, Ordering};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
    Lock,
}

/// It is given each access, and its address.
pub(crate) static OBSERVER: OnceLock<fn(Access, usize)> = OnceLock::new();

fn note<T>(access: Access, atomic: &T) -> &T {
    OBSERVER.get().into_iter().for_each(|observe| observe(access, std::ptr::from_ref(atomic).addr()));
    atomic
}

macro_rules! counting {
    ($($name:ident($value:ty) $swap:expr, $($update:ident)*;)*) => {$(
        #[derive(Default)]
        pub(crate) struct $name(atomic::$name);

        impl From<$value> for $name {
            fn from(value: $value) -> Self {
                Self::new(value)
            }
        }

        #[allow(dead_code, reason = "each type has all the methods that any needs")]
        impl $name {
            pub(crate) const fn new(value: $value) -> Self {
                Self(atomic::$name::new(value))
            }

            pub(crate) fn load(&self, order: Ordering) -> $value {
                note(Access::Read, &self.0).load(order)
            }

            pub(crate) fn store(&self, value: $value, order: Ordering) {
                note(Access::Write, &self.0).store(value, order);
            }

            pub(crate) fn swap(&self, value: $value, order: Ordering) -> $value {
                note($swap(order), &self.0).swap(value, order)
            }

            pub(crate) fn compare_exchange(&self, old: $value, new: $value, set: Ordering, get: Ordering) -> Result<$value, $value> {
                note(Access::Write, &self.0).compare_exchange(old, new, set, get)
            }

            pub(crate) fn fetch_update(&self, set: Ordering, get: Ordering, f: impl FnMut($value) -> Option<$value>) -> Result<$value, $value> {
                note(Access::Write, &self.0).fetch_update(set, get, f)
            }

            $(pub(crate) fn $update(&self, value: $value, order: Ordering) -> $value {
                note(Access::Write, &self.0).$update(value, order)
            })*
        }
    )*};
}

counting! {
    // An acquiring exchange of a flag is how `Lock` locks.
    AtomicBool(bool) |order| if order == Ordering::Acquire { Access::Lock } else { Access::Write },;
    AtomicU8(u8) |_| Access::Write, fetch_add fetch_and fetch_or;
    AtomicU64(u64) |_| Access::Write, fetch_add fetch_sub;
    AtomicUsize(usize) |_| Access::Write, fetch_add fetch_sub fetch_and fetch_or;
}
