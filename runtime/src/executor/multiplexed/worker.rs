//! A worker: an OS thread that runs tasks while it owns a processor.

use super::idle::{WorkerHandle, shard_of};
use super::processor::{Processor, State};
use super::scheduler::{Pollers, Scheduler};
use crate::executor::base::{Current, Executor, Host};
use crate::record::{Claim, Stamp};
use crate::sys::{Defer, LockGuard};
use crate::time;
use greenroom_netpoll::Critical;
use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::time::Instant;

thread_local! {
    /// Set under a worker's own identity, and under that of the fiber that it runs.
    pub(super) static WORKER: Cell<*const Worker> = const { Cell::new(ptr::null()) };
}

pub(super) struct Worker {
    pub scheduler: Arc<Scheduler>,
    pub pollers: Pollers,
    pub host: Host,
    pub handle: Arc<WorkerHandle>,
    /// The processor that it had last. The monitor may have taken it since.
    pub processor: Cell<usize>,
    /// Its thread, and the time as of about a turn ago.
    pub stamp: Cell<Stamp>,
    /// While it wakes tasks for timers and sockets: the time, in nanoseconds.
    pub dispatching: Cell<Option<u64>>,
    /// The task for the spare fiber that runs next.
    pub starting: Cell<Option<Claim>>,
    /// A task that was picked, but that has no fiber yet. Only the worker's own loop can make one.
    pub deferred: Cell<Option<Claim>>,
}

impl Worker {
    /// `executor` is `scheduler`.
    pub(super) fn new(scheduler: Arc<Scheduler>, executor: Arc<dyn Executor>, pollers: Pollers) -> Self {
        let host = Host::for_this_thread(executor);
        let (handle, stamp) =
            (WorkerHandle::new(host.thread), Cell::new(Stamp::new(host.thread, time::now())));
        let (processor, dispatching, starting, deferred) = Default::default();
        Self { scheduler, pollers, host, handle, processor, stamp, dispatching, starting, deferred }
    }

    /// Runs all that its thread does.
    pub(super) fn serve(&self, body: impl FnOnce()) {
        WORKER.replace(self);
        let _clear = Defer(|| _ = WORKER.replace(ptr::null()));
        self.host.serve(body);
    }

    /// Calls `f` with the worker beneath the caller, if there is one. `f` must not switch, so it must run no user
    /// code, and an allocator that it calls must not park.
    #[inline(always)]
    pub(super) fn with<R>(f: impl FnOnce(Option<&Self>) -> R) -> R {
        let _critical = Critical::enter();
        // SAFETY: the pointer is set only while that worker's thread runs under this identity.
        f(unsafe { WORKER.get().as_ref() })
    }

    /// As `with`, for a running task.
    #[inline(always)]
    pub(super) fn of_task<R>(f: impl FnOnce(&Self) -> R) -> R {
        Self::with(
            #[inline(always)]
            |worker| f(worker.expect("a running task has a worker")),
        )
    }

    /// Whether the caller is a task of `scheduler` that will soon give the processor back.
    #[inline(always)]
    pub(super) fn runs_task_of<T: ?Sized>(&self, scheduler: *const T) -> bool {
        ptr::addr_eq(Arc::as_ptr(&self.scheduler), scheduler)
            && Current::with(|current| current.is_some_and(|current| !current.blocking.get()))
    }

    #[inline(always)]
    pub(super) fn last_processor(&self) -> &Processor {
        &self.scheduler.processors[self.processor.get()]
    }

    #[inline(always)]
    pub(super) fn shard(&self) -> usize {
        shard_of(self.processor.get())
    }

    /// Its processor, unless that has been taken.
    #[inline(always)]
    pub(super) fn state(&self) -> Option<LockGuard<'_, State>> {
        Some(self.last_processor().state.lock()).filter(|state| state.is_owned_by(&self.handle))
    }

    /// Reads the clock.
    #[inline(never)]
    pub(super) fn now(&self) -> Instant {
        let now = time::now();
        self.stamp.set(Stamp::new(self.host.thread, now));
        now
    }

    /// Becomes the owner of a processor that has been taken off the idle list for it.
    pub(super) fn adopt(&self, processor: usize, now: Instant) -> LockGuard<'_, State> {
        self.processor.set(processor);
        self.handle.stuck.store(None);
        let mut state = self.last_processor().state.lock();
        state.owner = Some(Arc::clone(&self.handle));
        state.queue.begin_turn(now, self.scheduler.hold());
        state
    }

    /// Call it after queueing a task on its processor.
    #[inline]
    pub(super) fn notify(&self) {
        self.scheduler.notify_from(self.processor.get());
    }

    /// Returns whether a task has altered the thread, which then gives up its processor.
    #[inline(always)]
    pub(super) fn step_aside_if_altered(&self) -> bool {
        let altered = self.host.is_altered();
        if altered && let Some(state) = self.state() {
            self.give_up_processor(state);
        }
        altered
    }

    #[inline(never)]
    pub(super) fn give_up_processor(&self, state: LockGuard<'_, State>) {
        self.scheduler.hand_off(self.processor.get(), state, &self.pollers[self.shard()], self.host.thread);
    }
}
