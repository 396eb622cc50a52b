//! Thin wrappers over Linux. Nothing here knows of tasks.

pub(crate) mod census;
pub(crate) mod descriptor;
#[cfg_attr(all(test, loom), path = "loom/facade.rs")]
#[cfg_attr(all(test, not(loom)), path = "counting_facade.rs")]
pub(crate) mod facade;
pub(crate) mod futex;
pub(crate) mod library;
pub(crate) mod limits;
pub(crate) mod lock;
mod per_process;
pub(crate) mod signal;
pub(crate) mod socket;
pub(crate) mod stack;
mod stderr;
#[cfg_attr(all(test, loom), path = "loom/thread.rs")]
pub(crate) mod thread;
pub(crate) mod thread_state;

pub(crate) use facade::{Lock, LockGuard};
pub(crate) use per_process::PerProcess;
pub(crate) use stderr::{offer_to_stderr, write_all_to_stderr, write_to_stderr};

use std::collections::VecDeque;
use std::io;

/// Turns a C call's -1 into the error that it stands for.
pub(crate) fn check<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Hints that `address` will soon be used. Stable Rust offers that on x86-64 alone.
#[inline(always)]
pub(crate) fn prefetch(_address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address as _)
    }
}

/// Gives back the room that a burst took, but for some that the next will need.
pub(crate) fn shrink_if_sparse<T>(queue: &mut VecDeque<T>) {
    if queue.len() < queue.capacity() / 4 {
        queue.shrink_to(4096);
    }
}

/// Runs a closure when dropped, on return and on unwinding alike.
pub(crate) struct Defer<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Defer<F> {
    #[inline]
    fn drop(&mut self) {
        (self.0)();
    }
}
