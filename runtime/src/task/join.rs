//! Waiting for a task's result.

use super::Task;
use crate::Cancelled;
use crate::executor::{Current, Executor};
use crate::record::{Awaited, Claim, Outcome, Signal, TaskRecord};
use crate::wait::{Limit, Stop, Waiter, cancel};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io, thread};

/// The right to wait for a task and take its result, as [`std::thread::JoinHandle`].
///
/// Dropping it lets the task run on. Async code can `.await` it.
pub struct JoinHandle<T> {
    outcome: Outcome<T>,
    /// Whether a scope or a group waits for the task even without this handle.
    is_owned: bool,
}

impl<T> JoinHandle<T> {
    #[inline]
    pub(crate) fn start(executor: &dyn Executor, (task, outcome): (Claim, Outcome<T>)) -> io::Result<Self> {
        executor.start(task)?;
        Ok(Self { outcome, is_owned: false })
    }

    /// As `start`, for a task of a scope or a group.
    #[inline]
    pub(super) fn start_owned(
        executor: &dyn Executor,
        (task, outcome): (Claim, Outcome<T>),
    ) -> io::Result<Self> {
        executor.start(task)?;
        Ok(Self { outcome, is_owned: true })
    }

    /// Parks until the task ends. The error is the payload of its panic, or a
    /// [`ShutDown`](super::ShutDown) if its runtime's shutdown ended it.
    #[inline]
    pub fn join(mut self) -> thread::Result<T> {
        _ = self.wait(Limit::NONE);
        let result = self.outcome.take().expect("the task's result was already awaited");
        // A joiner that is being shut down too should go quietly, and not panic over its child.
        result.inspect_err(|_| cancel::unwind_if_shutting_down())
    }

    /// Parks until the task ends, so that [`join`](Self::join) returns at once, or until the caller
    /// is cancelled or its deadline passes. The task itself runs on.
    pub fn wait_cancellable(&mut self) -> Result<(), Cancelled> {
        cancel::check_cancelled()?;
        self.wait(Limit::CANCEL).map_err(Stop::into_cancelled)
    }

    /// Parks until the task ends, for at most `timeout`. Returns whether it has.
    #[must_use]
    pub fn wait_timeout(&mut self, timeout: Duration) -> bool {
        self.wait(Limit::after(timeout)).is_ok()
    }

    /// Makes the task's cancellable waits fail from now on, with [`Cancelled::Requested`]. The task
    /// still runs, and still has a result.
    pub fn cancel(&self) {
        self.outcome.task().signal(Signal::Cancelled);
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.outcome.task().is_over()
    }

    /// The task.
    pub fn task(&self) -> &Task {
        Task::from_ref(self.outcome.task())
    }

    /// The same as [`task`](Self::task), under std's name.
    pub fn thread(&self) -> &Task {
        self.task()
    }

    #[inline]
    pub(crate) fn wait(&mut self, limit: Limit) -> Result<(), Stop> {
        if self.is_finished() { Ok(()) } else { wait_for(self.outcome.task(), limit) }
    }
}

/// For the ways to spawn that have no error to return.
#[inline]
#[track_caller]
pub(crate) fn expect_spawned<H>(spawned: io::Result<H>) -> H {
    match spawned {
        Ok(handle) => handle,
        Err(error) => panic!("failed to spawn a task: {error}"),
    }
}

fn wait_for(task: &Arc<TaskRecord>, limit: Limit) -> Result<(), Stop> {
    let waiter = Waiter::current();
    task.watch(waiter.waker());
    waiter.until(limit.on(Awaited::Join.at(&**task)), || task.is_over().then_some(()))
}

impl<T> Drop for JoinHandle<T> {
    #[inline]
    fn drop(&mut self) {
        let task = self.outcome.task();
        if !self.is_owned && !task.is_started() {
            Current::with(|current| current.map(|current| current.executor.detach(task)));
        }
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = thread::Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if !self.is_finished() {
            self.outcome.task().watch(context.waker().clone());
        }
        self.outcome.take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> Unpin for JoinHandle<T> {}
impl<T> std::panic::UnwindSafe for JoinHandle<T> {}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinHandle").field(self.task()).finish()
    }
}
