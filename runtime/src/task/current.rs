//! A handle to a task, and the `park` that goes with it.

use crate::executor::Current;
use crate::record::{Awaited, Options, Signal, TaskRecord};
use crate::wait::{self, Limit, Waiter};
use std::num::NonZeroU64;
use std::panic::{Location, RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;
use std::{fmt, thread};

thread_local! {
    static THREAD_AS_TASK: Task = Task::for_this_thread();
}

/// A handle to a task, as [`std::thread::Thread`] is to a thread.
#[derive(Clone)]
#[repr(transparent)]
pub struct Task(pub(super) Arc<TaskRecord>);

impl UnwindSafe for Task {}
impl RefUnwindSafe for Task {}

/// Tells a task from every other that this process has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(NonZeroU64);

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Task {
    pub(crate) fn new(task: Arc<TaskRecord>) -> Self {
        Self(task)
    }

    pub(super) fn from_ref(task: &Arc<TaskRecord>) -> &Self {
        // SAFETY: `Task` is a transparent wrapper.
        unsafe { &*std::ptr::from_ref(task).cast() }
    }

    /// A record that is never run, to carry a plain thread's id, name and token.
    fn for_this_thread() -> Self {
        let options = Options { name: thread::current().name().map(str::to_owned), stack_size: None };
        Self(Arc::clone(TaskRecord::owning(Location::caller(), Some(Box::new(options)), || ()).1.task()))
    }

    /// The task's id.
    pub fn id(&self) -> TaskId {
        TaskId(NonZeroU64::new(self.0.id()).expect("ids start at one"))
    }

    /// The name that [`Builder::name`](super::Builder::name) gave it.
    pub fn name(&self) -> Option<&str> {
        self.0.name()
    }

    /// Where in the source it was spawned.
    pub fn spawn_site(&self) -> &'static Location<'static> {
        self.0.site()
    }

    /// Ends the task's [`park`], or else its next one.
    pub fn unpark(&self) {
        self.0.signal(Signal::Unparked);
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("id", &self.id()).field("name", &self.name()).finish_non_exhaustive()
    }
}

/// Its id, name and spawn site.
impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The calling task. A plain thread gets a handle that stands for that thread.
pub fn current() -> Task {
    let task = Current::with(|current| current.map(|current| Task(current.shared_task())));
    task.unwrap_or_else(|| THREAD_AS_TASK.try_with(Task::clone).unwrap_or_else(|_| Task::for_this_thread()))
}

/// Parks until [`Task::unpark`] is called, or returns at once if it has been since the last park.
pub fn park() {
    park_within(Limit::NONE);
}

/// As [`park`], for at most `timeout`.
pub fn park_timeout(timeout: Duration) {
    park_within(Limit::after(timeout));
}

fn park_within(limit: Limit) {
    /// Wakes a task that waits as a thread, and whoever else listens to its signals.
    struct Both(Waker, Option<Waker>);
    impl Wake for Both {
        fn wake(self: Arc<Self>) {
            self.0.wake_by_ref();
            self.1.iter().for_each(Waker::wake_by_ref);
        }
    }

    let (Task(task), waiter, limit) = (current(), Waiter::current(), limit.on(Awaited::Park.with(0)));
    let unparked = || task.clear(Signal::Unparked).then_some(());
    if let Waiter::Task = waiter {
        task.ensure_listener(|| waiter.waker());
        _ = waiter.until(limit, unparked);
    } else {
        let mut outer = task.listener();
        task.listen(Some(Arc::new(Both(waiter.waker(), outer.clone())).into()));
        let _restore = crate::sys::Defer(|| drop(task.listen(outer.take())));
        _ = waiter.until(limit, unparked);
    }
    wait::spend_budget();
}
