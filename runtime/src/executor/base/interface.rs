//! What the layers above ask of an executor.

use super::counts::Snapshot;
use super::fiber::{Exit, Fiber, Home, Runnable};
use super::registry::Registry;
use super::switch::Switch;
use crate::policy::CallSpeed;
use crate::record::{Claim, Fate, TaskRecord};
use crate::sys::{Lock, PerProcess};
use crate::time::Timer;
use greenroom_netpoll::Poller;
use std::collections::HashSet;
use std::io;
use std::os::fd::RawFd;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Instant;

/// The defaults suit tasks that each have a thread.
pub(crate) trait Executor: Home {
    // For any thread.

    fn share(&self) -> Arc<dyn Executor>;

    /// Takes on a task, or else drops its closure. That is an error only if it needs a thread and cannot have one.
    fn spawn(&self, task: Claim) -> io::Result<()>;

    /// The poller that should watch `descriptor`. `None` once the runtime's threads have gone.
    fn poller(&self, descriptor: RawFd) -> Option<Arc<Poller>>;

    /// For a thread that is not a task's, after it has registered `descriptor`.
    fn attend_to(&self, _descriptor: RawFd) {}

    fn registry(&self) -> &Registry;

    fn snapshot(&self) -> Snapshot;

    fn list_queued(&self) -> Listing {
        Listing::default()
    }

    // For the task that is running on `fiber`.

    /// Parks or yields. Returns the switch that gives up the thread, unless the task is to run on.
    fn leave(&self, fiber: &Fiber, exit: Exit) -> Option<Switch>;

    /// # Safety
    /// The caller must have just made a switch, which returned `worker`.
    unsafe fn arrive(&self, _fiber: &Fiber, _worker: *const ()) {}

    /// Wakes `waker` at `deadline`, unless the timer is dropped first. The task must park next.
    fn set_timer(&self, deadline: Instant, waker: Waker) -> Timer<'_>;

    /// Says that nobody will join a task that the caller has just spawned.
    fn detach(&self, _task: &TaskRecord) {}

    /// Whether the task may be made to yield just now.
    fn may_preempt(&self) -> bool {
        true
    }

    /// The processor that the task is on, or was on last.
    fn processor(&self) -> usize {
        0
    }

    fn begin_call(&self, fiber: &Fiber, speed: &CallSpeed);

    fn end_call(&self, _fiber: &Fiber) -> CallEnd {
        CallEnd { was_seen_slow: false, may_run_on: true }
    }
}

pub(crate) struct CallEnd {
    pub was_seen_slow: bool,
    /// Otherwise it must yield, and wait for a processor.
    pub may_run_on: bool,
}

impl dyn Executor + '_ {
    /// As `spawn`, but it also fails in a forked child.
    #[inline]
    pub(crate) fn start(&self, task: Claim) -> io::Result<()> {
        if self.shared().is_inherited() {
            task.discard(Fate::Drop);
            return Err(io::Error::other(
                "this runtime belongs to the process that this one was forked from",
            ));
        }
        self.spawn(task)
    }
}

/// What was seen in the run queues: tasks to start, and the keys of fibers to resume.
#[derive(Default)]
pub(crate) struct Listing {
    pub tasks: Vec<Arc<TaskRecord>>,
    pub fibers: HashSet<usize>,
}

impl Listing {
    pub(crate) fn add(&mut self, runnable: &Runnable) {
        match runnable {
            Runnable::Start(task) => self.tasks.push(Arc::clone(task)),
            Runnable::Resume(fiber) => _ = self.fibers.insert(fiber.key),
        }
    }
}

static EXECUTORS: PerProcess<Lock<Vec<Weak<dyn Executor>>>> = PerProcess::new();

pub(crate) fn enrol(executor: &Arc<dyn Executor>) {
    let mut executors = EXECUTORS.get().lock();
    executors.retain(|executor| executor.strong_count() > 0);
    executors.push(Arc::downgrade(executor));
}

/// Those of this process that have a thread left.
pub(crate) fn running_executors() -> impl Iterator<Item = Arc<dyn Executor>> {
    let executors: Vec<_> = EXECUTORS.get().lock().iter().filter_map(Weak::upgrade).collect();
    executors.into_iter().filter(|executor| !executor.shared().is_gone())
}
