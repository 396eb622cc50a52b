//! A fiber from the inside: running its tasks, and parking or yielding on their behalf.

use super::diagnostics::timeline::{self, Event};
use super::fiber::{Exit, Fiber};
use super::job::{CleanUp, Fate, Job};
use super::record::{Awaited, Cause, Record};
use super::switch::Switch;
use super::worker::Worker;
use super::{Phase, Scheduler, dedicated};
use crate::identity::reset_float_modes;
use crate::sys::{Defer, clock};
use greenroom_netpoll::Critical;
use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Instant;

/// Calls that a task may make without waiting before it has to let others run.
const BUDGET: u8 = 128;

thread_local! {
    /// Set, under a fiber's identity, while that fiber runs.
    static ACTIVE: Cell<*const Active<'static>> = const { Cell::new(ptr::null()) };
}

/// A fiber as the task on it sees it. It lives at the base of the fiber's stack.
pub(crate) struct Active<'a> {
    shared: &'a Arc<Fiber>,
    /// These two are reached through `shared` too, but every switch uses them.
    pub(super) fiber: &'a Fiber,
    home: &'a Scheduler,
    errno: *mut libc::c_int,
    /// Changes at each switch.
    worker: Cell<*const Worker>,
    /// Points into `Fiber::job`.
    job: Cell<Option<*const Job>>,
    budget: Cell<u8>,
    /// Set inside `blocking`, where the task stays on its thread.
    pub(super) blocking: Cell<bool>,
    /// How often its runtime's shutdown has begun to unwind the task.
    pub(super) unwinds: Cell<u8>,
    pub(super) at_task_end: CleanUp,
}

impl<'a> Active<'a> {
    pub(super) fn new(fiber: &'a Arc<Fiber>, worker: *const Worker) -> Self {
        // SAFETY: the call has no preconditions. It runs under the fiber's identity.
        let errno = unsafe { libc::__errno_location() };
        let (worker, budget, (job, blocking, unwinds, at_task_end)) =
            (Cell::new(worker), Cell::new(BUDGET), Default::default());
        Self {
            shared: fiber,
            fiber,
            home: &fiber.home,
            errno,
            worker,
            job,
            budget,
            blocking,
            unwinds,
            at_task_end,
        }
    }
}

impl Active<'_> {
    /// Calls `f` with the calling task's fiber, or `None` on a plain thread.
    #[inline(always)]
    pub(crate) fn with<R>(f: impl FnOnce(Option<&Active<'_>>) -> R) -> R {
        // SAFETY: the pointer is set only while its `Active` is beneath us on this stack.
        f(unsafe { ACTIVE.get().as_ref() })
    }

    /// Makes the caller a plain thread, for a forked child, which has no workers.
    pub(super) fn forget() {
        ACTIVE.set(ptr::null());
    }

    /// All that a fiber's stack ever runs.
    pub(super) fn serve(fiber: &Arc<Fiber>, worker: *const Worker) -> ! {
        let this = Active::new(fiber, worker);
        ACTIVE.set(ptr::from_ref(&this).cast());
        loop {
            let mut next = this.with_worker(|worker| worker.starting.take());
            while let Some(job) = next {
                let ran = this.run(job);
                reset_float_modes();
                next = this.with_worker(|worker| worker.after_finish(fiber, ran));
            }
            this.job.set(None);
            drop(fiber.job.lock().take());
            this.suspend(
                this.with_worker(|worker| worker.stage.prepare(Exit::Finished, worker.successor.take())),
            );
        }
    }

    /// Runs one task on the calling thread, which is its own.
    pub(super) fn run_dedicated(fiber: &Arc<Fiber>, worker: &Worker, job: Arc<Job>) {
        let this = Active::new(fiber, worker);
        ACTIVE.set(ptr::from_ref(&this).cast());
        let _clear = Defer(Self::forget);
        this.run(job);
    }

    /// While it is suspended, code may run under its identity: its destructors, or the end of a switch.
    /// That code must not take itself for the task, whose `worker` is stale.
    #[inline(always)]
    fn suspend(&self, switch: Switch) {
        ACTIVE.set(ptr::null());
        // SAFETY: this is the worker that resumed us.
        self.worker.set(unsafe { switch.make(self.worker.get()) });
        ACTIVE.set(ptr::from_ref(self).cast());
    }

    /// Notes that task code is about to run.
    #[inline(always)]
    fn begin_slice(&self) {
        self.budget.set(BUDGET);
        self.fiber.note_use();
        self.record().note_stamp(self.worker().stamp.get());
        timeline::note(|| Event::Run(self.fiber.job()));
    }

    #[inline]
    pub(super) fn record(&self) -> &Record {
        &self.fiber.record
    }

    #[inline(always)]
    pub(super) fn set_job(&self, job: Arc<Job>) {
        self.fiber.site.store(job.site());
        self.job.set(Some(Arc::as_ptr(&job)));
        let previous = self.fiber.job.lock().replace(job);
        drop(previous);
    }

    /// Returns false if the job had been started through another queue.
    #[inline(always)]
    fn run(&self, job: Arc<Job>) -> bool {
        self.set_job(job);
        let Some(claim) = self.job().claim() else { return false };
        self.record().forget_held();
        self.unwinds.set(0);
        self.begin_slice();
        let fate = if self.phase() < Phase::Unwinding { Fate::Run } else { Fate::Drop };
        claim.complete(fate, &self.at_task_end);
        true
    }

    #[inline]
    pub(crate) fn job(&self) -> &Job {
        // SAFETY: `Fiber::job` keeps it until `serve`, beneath every caller, moves on.
        unsafe { &*self.job.get().expect("an active fiber has a task") }
    }

    /// Has `clean_up`, which must not panic, run after the task's closure and before it can be joined.
    pub(crate) fn at_task_end(&self, clean_up: fn()) {
        self.at_task_end.set(Some(clean_up));
    }

    pub(crate) fn shared_job(&self) -> Arc<Job> {
        self.fiber.job().expect("an active fiber has a task")
    }

    #[inline]
    pub(crate) fn scheduler(&self) -> &Arc<Scheduler> {
        &self.fiber.home
    }

    #[inline(always)]
    pub(super) fn is_in(&self, scheduler: &Scheduler) -> bool {
        ptr::eq(self.home, scheduler)
    }

    #[inline(always)]
    pub(crate) fn phase(&self) -> Phase {
        self.home.phase()
    }

    #[inline(always)]
    pub(crate) fn waker(&self) -> Waker {
        // SAFETY: an `Active` never leaves its task.
        unsafe { self.fiber.take_kept_handle() }.unwrap_or_else(|| Arc::clone(self.shared)).into()
    }

    /// Whether a wait should park the task, and not block its thread.
    #[inline(always)]
    pub(crate) fn can_park(&self) -> bool {
        !self.blocking.get() && self.phase() < Phase::Stopped
    }

    /// `f` must not switch, so it must run no user code.
    #[inline(always)]
    pub(super) fn with_worker<R>(&self, f: impl FnOnce(&Worker) -> R) -> R {
        // An allocator that `f` calls must not park either.
        let _critical = Critical::enter();
        f(self.worker())
    }

    /// The result must not outlast a switch.
    #[inline(always)]
    fn worker(&self) -> &Worker {
        // SAFETY: this is the worker that resumed us, and it waits in `Worker::run` until we switch.
        unsafe { &*self.worker.get() }
    }

    pub(crate) fn note_deadline(&self, deadline: Option<Instant>) {
        self.record().note_deadline(deadline);
        self.home.notes.note_dependency();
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
        self.record().note_wait(Awaited::Other.with(0), false);
        // One of the wakes that it has used up may have been meant for the outer wait.
        self.fiber.state.notify_self();
    }

    /// Suspends the task until its waker is woken. A wake that came first is remembered. `indefinite`
    /// says that no deadline or cancellation can end the wait.
    #[inline(always)]
    pub(crate) fn park(&self, cause: Cause, indefinite: bool) {
        self.record().note_wait(cause, indefinite);
        if cause.awaited.depends_on_tasks() {
            self.home.notes.note_dependency();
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
        if self.can_park() && self.with_worker(|worker| self.home.convoy.allows_yield(&worker.seat)) {
            self.yield_unasked();
        }
    }

    pub(crate) fn yield_unasked(&self) {
        self.record().made_to_yield.store(true, Relaxed);
        self.yield_now();
        self.record().made_to_yield.store(false, Relaxed);
    }

    /// Leaves the thread for good. Returns only if the task cannot, because it keeps its thread.
    pub(super) fn leave_for_good(&self) {
        let switch = self.with_worker(|worker| {
            let may_leave = !self.blocking.get() && self.fiber.has_identity();
            may_leave.then(|| {
                worker.last_processor().core.lock().counts.finishes += 1;
                worker.stage.prepare(Exit::Leaked, None)
            })
        });
        switch.into_iter().for_each(|switch| self.suspend(switch));
    }

    /// Inlined into each wait. Returning from a frame that was entered before a switch is mispredicted.
    #[inline(always)]
    fn switch(&self, exit: Exit) {
        self.keeping_errno(
            #[inline(always)]
            || {
                if let Some(switch) = self.leave(exit) {
                    self.suspend(switch);
                }
                self.begin_slice();
            },
        );
    }

    /// Returns the way out, unless the task is to run on.
    #[inline(never)]
    fn leave(&self, exit: Exit) -> Option<Switch> {
        if !self.fiber.has_identity() || self.with_worker(Worker::step_aside_if_altered) {
            self.block(exit);
            return None;
        }
        self.with_worker(|worker| worker.choose_successor(exit, self.record()))
    }

    #[cold]
    fn block(&self, exit: Exit) {
        self.with_worker(|worker| {
            worker.set_clock(clock::now());
            self.record().note_stamp(worker.stamp.get());
            dedicated::block(self.fiber, worker, exit);
            worker.set_clock(clock::now());
        });
    }

    /// Runs runtime code, whose system calls the task should not notice.
    #[inline(always)]
    pub(super) fn keeping_errno<R>(&self, f: impl FnOnce() -> R) -> R {
        // SAFETY: `errno` is this identity's.
        let errno = unsafe { self.errno.read() };
        let result = f();
        // SAFETY: as above.
        unsafe { self.errno.write(errno) };
        result
    }
}
