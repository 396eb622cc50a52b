//! Readiness for greenroom: one edge-triggered epoll that any thread can drive.
//!
//! This crate knows [`Waker`](std::task::Waker)s, not tasks. A caller reads a [`Source`]'s
//! [`Tick`], tries its call, and on `WouldBlock` waits for the tick to move. An event between the
//! two moves the tick, so the wait does not begin and no edge is lost.
//!
//! Being woken promises nothing: the caller tries again, and only the kernel's answer counts.

#[cfg_attr(loom, expect(dead_code))]
mod alarm;
mod critical;
#[cfg_attr(loom, path = "loom/facade.rs")]
mod facade;
#[cfg(all(test, loom))]
#[path = "loom/models.rs"]
mod models;
mod poller;
mod process;
mod readiness;
mod source;

pub use critical::Critical;
pub use poller::Poller;
pub use process::Process;
pub use readiness::{Direction, Tick, Waiting};
pub use source::{Source, poll_descriptors};

use facade::{Mutex, MutexGuard};
use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;

/// No code that can panic runs under this crate's locks, so poison means nothing.
fn lock<T>(mutex: &Mutex<T>) -> Locked<'_, T> {
    let _critical = Critical::enter();
    Locked { guard: mutex.lock().unwrap_or_else(PoisonError::into_inner), _critical }
}

struct Locked<'a, T> {
    guard: MutexGuard<'a, T>,
    _critical: Critical,
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}
