//! The calling task: running it on its fiber, and parking or yielding on its behalf.

use super::fiber::{Exit, Fiber};
use super::interface::Executor;
use super::shared::{Phase, Shared};
use super::switch::Switch;
use crate::policy::tuning::BUDGET;
use crate::record::trace::{self, TraceEvent};
use crate::record::{Awaited, Cause, Claim, CleanUp, Fate, Status, TaskRecord};
use crate::sys::Defer;
use crate::time::Timer;
use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Instant;

thread_local! {
    /// Set, under a fiber's identity, while that fiber runs.
    static CURRENT: Cell<*const Current<'static>> = const { Cell::new(ptr::null()) };
}

/// The calling task. It lives at the base of its fiber's stack.
pub(crate) struct Current<'a> {
    handle: &'a Arc<Fiber>,
    pub executor: &'a dyn Executor,
    /// These two are reached through those too, but every switch uses them.
    pub fiber: &'a Fiber,
    pub shared: &'a Shared,
    errno: *mut libc::c_int,
    /// Points into `Fiber::task`.
    task: Cell<Option<*const TaskRecord>>,
    budget: Cell<u8>,
    /// Set inside `blocking`, where the task stays on its thread.
    pub blocking: Cell<bool>,
    /// How often its runtime's shutdown has begun to unwind the task.
    pub(super) unwinds: Cell<u8>,
    pub(super) at_task_end: CleanUp,
}

impl<'a> Current<'a> {
    /// Call it on `fiber`.
    pub(crate) fn new(fiber: &'a Arc<Fiber>, executor: &'a dyn Executor) -> Self {
        // SAFETY: the call has no preconditions.
        let errno = unsafe { libc::__errno_location() };
        let (shared, budget, (task, blocking, unwinds, at_task_end)) =
            (executor.shared(), Cell::new(BUDGET), Default::default());
        Self { handle: fiber, executor, fiber, shared, errno, task, budget, blocking, unwinds, at_task_end }
    }
}

impl Current<'_> {
    /// Calls `f` with the calling task, or `None` on a plain thread.
    #[inline(always)]
    pub(crate) fn with<R>(f: impl FnOnce(Option<&Current<'_>>) -> R) -> R {
        // SAFETY: the pointer is set only while its `Current` is beneath us on this stack.
        f(unsafe { CURRENT.get().as_ref() })
    }

    /// Makes it what `with` finds, during `f`.
    #[inline(always)]
    pub(crate) fn enter<R>(&self, f: impl FnOnce() -> R) -> R {
        CURRENT.replace(ptr::from_ref(self).cast());
        let _clear = Defer(Self::forget);
        f()
    }

    /// Makes the caller a plain thread.
    #[inline(always)]
    pub(super) fn forget() {
        CURRENT.replace(ptr::null());
    }

    /// While it is suspended, code may run under its identity: its destructors, or the end of a switch.
    /// That code must not take itself for the task.
    ///
    /// # Safety
    /// Its executor must have just prepared `switch` for it.
    #[inline(always)]
    pub(crate) unsafe fn suspend(&self, switch: Switch) {
        Self::forget();
        // SAFETY: the caller's promise.
        unsafe { self.executor.arrive(self.fiber, switch.make()) };
        CURRENT.replace(ptr::from_ref(self).cast());
    }

    /// Notes that task code is about to run.
    #[inline(always)]
    fn begin_run(&self) {
        self.budget.set(BUDGET);
        self.fiber.note_use();
        trace::note(|| (self.status().thread(), TraceEvent::Run(self.fiber.task())));
    }

    #[inline]
    pub(super) fn status(&self) -> &Status {
        &self.fiber.status
    }

    #[inline(always)]
    fn set_task(&self, task: Arc<TaskRecord>) {
        self.fiber.site.store(task.site());
        self.task.set(Some(Arc::as_ptr(&task)));
        let previous = self.fiber.task.lock().replace(task);
        drop(previous);
    }

    /// Runs `task` to its end.
    #[inline(always)]
    pub(crate) fn run(&self, task: Claim) {
        self.status().forget_held();
        self.fiber.has_arrived.store(false, Relaxed);
        self.unwinds.set(0);
        let fate = if self.phase() < Phase::Unwinding { Fate::Run } else { Fate::Drop };
        let begin = |task| {
            self.set_task(task);
            self.begin_run();
        };
        // SAFETY: the fiber keeps the record until its executor, which is beneath us, moves on.
        unsafe { task.complete(begin, fate, &self.at_task_end) };
    }

    /// Lets go of the task that has ended.
    pub(crate) fn clear_task(&self) {
        self.task.set(None);
        drop(self.fiber.task.lock().take());
    }

    #[inline]
    pub(crate) fn task(&self) -> &TaskRecord {
        // SAFETY: `Fiber::task` keeps it until the executor, beneath every caller, moves on.
        unsafe { &*self.task.get().expect("a running fiber has a task") }
    }

    /// Has `clean_up`, which must not panic, run after the task's closure and before it can be joined.
    pub(crate) fn at_task_end(&self, clean_up: fn()) {
        self.at_task_end.set(Some(clean_up));
    }

    pub(crate) fn shared_task(&self) -> Arc<TaskRecord> {
        self.fiber.task().expect("a running fiber has a task")
    }

    #[inline(always)]
    pub(crate) fn phase(&self) -> Phase {
        self.shared.phase()
    }

    #[inline(always)]
    pub(crate) fn waker(&self) -> Waker {
        // SAFETY: a `Current` never leaves its task.
        unsafe { self.fiber.take_kept_handle() }.unwrap_or_else(|| Arc::clone(self.handle)).into()
    }

    /// Whether a wait should park the task, and not block its thread.
    #[inline(always)]
    pub(crate) fn can_park(&self) -> bool {
        !self.blocking.get() && self.phase() < Phase::Stopped
    }

    /// Wakes the task at `deadline`, unless the timer is dropped first. The task must park next.
    pub(crate) fn set_timer(&self, deadline: Instant) -> Timer<'_> {
        self.executor.set_timer(deadline, self.waker())
    }

    pub(crate) fn note_deadline(&self, deadline: Option<Instant>) {
        self.status().note_deadline(deadline);
        self.shared.note_dependency();
    }

    /// Whether a park would free the thread.
    #[inline(always)]
    pub(crate) fn can_switch(&self) -> bool {
        self.can_park() && self.fiber.has_identity()
    }

    /// Parks until `done`, which must hold from `deadline` on, or until the runtime stops. It is for code
    /// that cannot be unwound, and that may have been called from the middle of another wait.
    #[inline(always)]
    pub(crate) fn park_in_foreign_code(
        &self,
        cause: Cause,
        deadline: Option<Instant>,
        done: impl Fn() -> bool,
    ) {
        while !done() && self.can_park() {
            let _timer = deadline.map(|deadline| self.set_timer(deadline));
            self.park(cause, deadline.is_none());
        }
        self.status().note_wait(Awaited::Other.with(0), false);
        // One of the wakes that it has used up may have been meant for the outer wait.
        self.fiber.state.notify_self();
    }

    /// Suspends the task until its waker is woken. A wake that came first is remembered. `indefinite`
    /// says that no deadline or cancellation can end the wait.
    #[inline(always)]
    pub(crate) fn park(&self, cause: Cause, indefinite: bool) {
        self.status().note_wait(cause, indefinite);
        if cause.awaited.depends_on_tasks() {
            self.shared.note_dependency();
        }
        if !self.fiber.state.is_notified() {
            self.switch(Exit::Parked);
        }
        self.fiber.state.consume_wakes();
    }

    /// Runs `f`. If the runtime stops and abandons the task meanwhile, it calls `withdraw` first.
    #[inline(always)]
    pub(crate) fn lending_withdrawal<R>(&self, mut withdraw: &mut dyn FnMut(), f: impl FnOnce() -> R) -> R {
        let slot = &self.fiber.withdrawal;
        let outer = slot.load(Relaxed);
        slot.store(ptr::from_mut(&mut withdraw).cast(), Relaxed);
        let _restore = Defer(|| slot.store(outer, Relaxed));
        f()
    }

    #[inline(always)]
    pub(crate) fn yield_now(&self) {
        self.switch(Exit::Yielded);
    }

    /// Yields now and then, for a task whose calls never have to wait. Returns whether it was time.
    #[inline(always)]
    pub(crate) fn spend_budget(&self) -> bool {
        let (left, spent) = self.budget.get().overflowing_sub(1);
        self.budget.set(left);
        if spent {
            self.renew_budget();
        }
        spent
    }

    #[cold]
    fn renew_budget(&self) {
        self.budget.set(BUDGET);
        if self.can_park() && self.executor.may_preempt() {
            self.yield_unasked();
        }
    }

    pub(crate) fn yield_unasked(&self) {
        self.status().made_to_yield.store(true, Relaxed);
        self.yield_now();
        self.status().made_to_yield.store(false, Relaxed);
    }

    /// Inlined into each wait. Returning from a frame that was entered before a switch is mispredicted.
    #[inline(always)]
    pub(super) fn switch(&self, exit: Exit) {
        self.keeping_errno(
            #[inline(always)]
            || {
                if let Some(switch) = self.executor.leave(self.fiber, exit) {
                    // SAFETY: it has just been prepared.
                    unsafe { self.suspend(switch) };
                }
                self.begin_run();
            },
        );
    }

    /// Runs runtime code, whose system calls the task should not notice.
    #[inline(always)]
    pub(crate) fn keeping_errno<R>(&self, f: impl FnOnce() -> R) -> R {
        // SAFETY: `errno` is this identity's.
        let errno = unsafe { self.errno.read() };
        let result = f();
        // SAFETY: as above.
        unsafe { self.errno.write(errno) };
        result
    }
}
