//! Tasks, with the API of [`std::thread`].
//!
//! A task is a closure that runs on a stack of its own. When it waits it is parked, and its OS
//! thread runs another. Every function here also works on a plain thread, which then blocks.

mod builder;
mod current;
mod group;
mod join;
mod local;
mod scope;

pub use crate::record::ShutDown;
pub use builder::Builder;
pub use current::{Task, TaskId, current, park, park_timeout};
pub use group::{Group, Unfinished};
pub use join::JoinHandle;
pub use local::{AccessError, LocalKey};
pub use scope::{Scope, ScopedJoinHandle, scope};
pub use std::thread::{Result, panicking};

pub(crate) use join::expect_spawned;

use crate::Cancelled;
use crate::time;
use crate::wait::{self, cancel};
use std::time::{Duration, Instant};

/// Starts a task, in the caller's runtime or else in a default one that starts on first use.
///
/// A panic ends that task alone, and comes back from [`JoinHandle::join`].
///
/// ```
/// let sum = greenroom::spawn(|| (1..=10).sum::<u32>());
/// assert_eq!(sum.join().unwrap(), 55);
/// ```
///
/// As with a thread, what goes in and what comes out must be `Send`:
///
/// ```compile_fail,E0277
/// let shared = std::rc::Rc::new(1);
/// greenroom::spawn(move || *shared);
/// ```
///
/// # Panics
/// If the default runtime is needed and cannot start, or if [each task has a
/// thread](crate::runtime::Builder::thread_per_task) and there is no room for one.
/// [`Builder::spawn`] returns those errors.
#[inline]
#[track_caller]
pub fn spawn<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    expect_spawned(Builder::new().spawn(f))
}

/// Lets the other tasks that are ready run first.
#[inline]
pub fn yield_now() {
    wait::give_way();
    cancel::unwind_if_shutting_down();
}

/// Parks for at least `duration`. Cancellation does not shorten it.
pub fn sleep(duration: Duration) {
    _ = wait::sleep(duration, false);
}

/// Parks until `deadline` or later. Cancellation does not shorten it.
pub fn sleep_until(deadline: Instant) {
    sleep(deadline.saturating_duration_since(time::now()));
}

/// As [`sleep`], but ends early if the task is cancelled or its deadline passes.
pub fn sleep_cancellable(duration: Duration) -> std::result::Result<(), Cancelled> {
    wait::sleep(duration, true)
}
