//! Marks the code that must not be suspended: whatever holds one of this crate's locks, or the runtime's.
//!
//! A runtime that turns futex waits into parks asks here first. Marked code reaches a futex through
//! this crate's mutexes or an allocator's. A signal handler cannot rely on the mark, which the compiler may move.

use std::cell::Cell;
use std::marker::PhantomData;

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// Marks the calling thread until it is dropped.
#[must_use]
pub struct Critical(PhantomData<*const ()>);

impl Critical {
    /// Sections may overlap in any way.
    #[inline(always)]
    pub fn enter() -> Self {
        // Not `LocalKey::set`, which is a call, and cannot be optimised away.
        DEPTH.with(|depth| depth.set(depth.get().wrapping_add(1)));
        Self(PhantomData)
    }

    /// Whether the calling thread is marked.
    #[inline]
    pub fn is_entered() -> bool {
        DEPTH.get() != 0
    }
}

impl Drop for Critical {
    #[inline(always)]
    fn drop(&mut self) {
        DEPTH.with(|depth| depth.set(depth.get().wrapping_sub(1)));
    }
}
