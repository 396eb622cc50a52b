//! Blocking a thread until it is woken, or until a time.

use super::clock::now;
use crate::sys::facade::{self, FutexWord};
use crate::sys::futex::WokenBy;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::task::Wake;
use std::time::Instant;

/// Blocks one thread until it is unparked. An unpark that comes first is remembered.
///
/// Not `std::thread::park`, whose token belongs to the user's code.
#[derive(Default)]
pub(crate) struct Parker(FutexWord);

const AWAKE: u32 = 0;
const NOTIFIED: u32 = 1;
const ASLEEP: u32 = 2;

impl Parker {
    /// May return early for no reason.
    pub(crate) fn park(&self, deadline: Option<Instant>) {
        if self.0.compare_exchange(AWAKE, ASLEEP, Relaxed, Relaxed).is_ok() {
            let timeout = deadline.map(|deadline| deadline.saturating_duration_since(now()));
            facade::wait(&self.0, ASLEEP, timeout, WokenBy::ThisProcess);
        }
        self.0.swap(AWAKE, Acquire);
    }

    pub(crate) fn unpark(&self) {
        if self.0.swap(NOTIFIED, Release) == ASLEEP {
            facade::wake_one(&self.0);
        }
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.unpark();
    }
}
