//! A fiber is a stack, its identity, and a coroutine on it that runs one task after another.
//! This file holds the switch, and with it all the `unsafe` that moving between threads takes.
//!
//! A task that stops picks its successor while still on its own stack. The worker's stack is only a
//! trampoline: it swaps the thread pointer straight to the successor's, then publishes the fiber
//! that it left, then resumes the successor.

use super::diagnostics::timeline::{self, Event};
use super::job::{CleanUp, Fate, Job, Site};
use super::record::{Cause, Record};
use super::worker::{Successor, Worker};
use super::{Phase, Scheduler};
use crate::identity::{Carrier, Identity, Retirement};
use crate::sys::Lock;
use corosensei::stack::{Stack, StackPointer};
use corosensei::{Coroutine, Yielder};
use crossbeam_utils::atomic::AtomicCell;
use std::cell::{Cell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::ops::{Deref, Range};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::*};
use std::task::{Wake, Waker};
use std::{io, ptr};

/// Calls that a task may make without waiting before it has to let others run.
const BUDGET: u8 = 128;

/// Running, queued or spare: someone holds its `Ready`.
const AWAKE: u8 = 0;
/// As `AWAKE`, and its next park returns at once.
const NOTIFIED: u8 = 1;
/// Nobody holds its `Ready`. The wake that ends this state makes one.
const PARKED: u8 = 2;

/// Tags a resume that only asks a parked task for an `Inspection`, after which it suspends again.
const INSPECTION: usize = 1;

thread_local! {
    /// Set, under a fiber's identity, while that fiber runs.
    static ACTIVE: Cell<*const Active<'static>> = const { Cell::new(ptr::null()) };
}

pub(crate) struct Fiber {
    state: AtomicU8,
    /// Only for the holder of the `Ready`. Never dropped while suspended, which would unwind it.
    body: UnsafeCell<ManuallyDrop<Option<Body>>>,
    site: AtomicCell<Site>,
    job: Lock<Option<Arc<Job>>>,
    pub(super) record: Record,
    pub(super) memory: Range<usize>,
    pub(super) home: Arc<Scheduler>,
    /// `None` for the runtime's default.
    pub(super) stack_size: Option<usize>,
    /// Its place in the pool's register.
    pub(super) key: usize,
}

struct Body {
    /// Resumed with the worker that runs it, or with a tagged pointer to an `Inspection`.
    coroutine: Coroutine<*const Worker, Exit, (), FreeStack>,
    identity: Identity,
}

// SAFETY: the coroutine runs only under its own identity, which moves with it, so nothing on its
// stack can tell that the kernel thread has changed.
unsafe impl Send for Fiber {}
// SAFETY: there is at most one `Ready`, and only it reaches `body`.
unsafe impl Sync for Fiber {}

struct FreeStack(Range<usize>);

// SAFETY: the range comes from `Identity::free_stack`: aligned, guarded, and unused by anything else.
unsafe impl Stack for FreeStack {
    fn base(&self) -> StackPointer {
        StackPointer::new(self.0.end).expect("a stack is not at address zero")
    }

    fn limit(&self) -> StackPointer {
        StackPointer::new(self.0.start).expect("a stack is not at address zero")
    }
}

/// Why a fiber gave up its thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Exit {
    Parked,
    Yielded,
    /// It has no task any more.
    Finished,
}

impl Fiber {
    pub(super) fn job(&self) -> Option<Arc<Job>> {
        self.job.lock().clone()
    }

    /// The spawn site of its latest task.
    #[inline]
    pub(super) fn site(&self) -> Site {
        self.site.load()
    }

    pub(super) fn is_parked(&self) -> bool {
        self.state.load(Acquire) == PARKED
    }

    pub(super) fn resident_bytes(&self) -> usize {
        crate::sys::stack::resident_bytes(self.memory.clone())
    }

    /// Keeps a parked task from running until the result is dropped. A wake meanwhile takes effect then.
    pub(super) fn detain(self: &Arc<Self>) -> Option<Detained> {
        self.state.compare_exchange(PARKED, AWAKE, AcqRel, Relaxed).ok()?;
        Some(Detained(Some(Ready(Arc::clone(self)))))
    }
}

/// A parked fiber that is being looked at.
pub(super) struct Detained(Option<Ready>);

type Inspection<'a> = &'a mut (dyn FnMut() + Send);

impl Detained {
    /// Calls `f` on this thread's stack, but so that a backtrace goes on through the task's frames.
    /// Call it as the OS thread. `f` runs under the task's identity, and must not panic or wait.
    pub(super) fn call_above_stack(&mut self, mut f: Inspection<'_>) {
        #[inline(never)]
        fn resume(body: &mut Body, message: *const Worker) {
            let carrier = Carrier::current();
            // SAFETY: the `Ready` keeps other threads out, and this frame uses no thread-local.
            unsafe { body.identity.enter(carrier) };
            body.coroutine.resume(message);
            // SAFETY: as above.
            unsafe { carrier.enter() };
        }
        let message = ptr::from_mut(&mut f).map_addr(|address| address | INSPECTION);
        resume(self.0.as_mut().expect("present until dropped").body(), message.cast());
    }
}

impl Drop for Detained {
    fn drop(&mut self) {
        let fiber = self.0.take().expect("present until dropped");
        // A search for deadlocks, or a shutdown, may have passed it by.
        fiber.home.notes.note_dependency();
        if fiber.state.compare_exchange(AWAKE, PARKED, AcqRel, Acquire).is_err()
            || fiber.home.phase() == Phase::Stopped && fiber.state.swap(NOTIFIED, AcqRel) == PARKED
        {
            super::schedule_woken(fiber);
        }
    }
}

impl Wake for Fiber {
    #[inline]
    fn wake(self: Arc<Self>) {
        if self.state.swap(NOTIFIED, AcqRel) == PARKED {
            super::schedule_woken(Ready(self));
        }
    }
}

/// The sole right to run a suspended fiber.
pub(crate) struct Ready(Arc<Fiber>);

impl Deref for Ready {
    type Target = Arc<Fiber>;

    #[inline]
    fn deref(&self) -> &Arc<Fiber> {
        &self.0
    }
}

impl Ready {
    pub(super) fn new(
        home: Arc<Scheduler>,
        identity: Identity,
        stack_size: Option<usize>,
        key: usize,
    ) -> Self {
        Self(Arc::new_cyclic(|fiber| {
            let (fiber, guard, memory) = (fiber.as_ptr(), identity.guard(), identity.memory());
            let stack = FreeStack(identity.free_stack());
            let coroutine = Coroutine::with_stack(stack, move |yielder, worker| {
                // SAFETY: the fiber is alive whenever it runs, and this handle is never dropped.
                let fiber = ManuallyDrop::new(unsafe { Arc::from_raw(fiber) });
                let (worker, job) = (Cell::new(worker), Cell::new(None));
                let (budget, blocking) = (Cell::new(BUDGET), Cell::new(false));
                // SAFETY: the call has no preconditions. It runs under the fiber's identity.
                let errno = unsafe { libc::__errno_location() };
                let at_task_end = Cell::new(None);
                Active { fiber, yielder, guard, errno, worker, job, budget, blocking, at_task_end }.serve()
            });
            let body = UnsafeCell::new(ManuallyDrop::new(Some(Body { coroutine, identity })));
            let site = AtomicCell::new(Location::caller());
            Fiber {
                state: AWAKE.into(),
                body,
                site,
                job: Lock::new(None),
                record: Record::new(),
                memory,
                home,
                stack_size,
                key,
            }
        }))
    }

    #[inline(always)]
    fn slot(&mut self) -> &mut Option<Body> {
        // SAFETY: this is the fiber's only `Ready`.
        unsafe { &mut *self.0.body.get() }
    }

    #[inline(always)]
    fn body(&mut self) -> &mut Body {
        self.slot().as_mut().expect("a retired fiber has no `Ready`")
    }

    /// Runs this fiber and its successors, until one names none. Call it as the OS thread.
    #[inline(never)]
    pub(super) fn run(mut self, worker: &Worker) {
        let carrier = Carrier::current();
        // SAFETY: the `Ready` keeps other threads out, and this frame uses no thread-local.
        unsafe { self.body().identity.enter(carrier) };
        loop {
            let exit = self.body().coroutine.resume(worker).as_yield().expect("a fiber never returns");
            let mut successor = worker.successor.take();
            // SAFETY: as above.
            unsafe {
                match &mut successor {
                    Some(successor) => successor.body().identity.enter(carrier),
                    None => carrier.enter(),
                }
            }
            self.publish(worker, exit);
            let Some(successor) = successor else { return };
            self = successor;
        }
    }

    /// Only now that both the stack and the thread pointer have left it may another thread have it.
    #[inline(never)]
    fn publish(self, worker: &Worker, exit: Exit) {
        match exit {
            Exit::Parked if self.state.compare_exchange(AWAKE, PARKED, AcqRel, Acquire).is_ok() => {}
            Exit::Parked => worker.requeue_woken(self),
            Exit::Yielded => worker.requeue_yielded(self),
            Exit::Finished => worker.keep_spare(self),
        }
    }

    /// Starts retiring a fiber that has no task. `trim_heap` also returns free heap to the kernel.
    pub(super) fn retire(mut self, trim_heap: bool) -> Result<Retirement, (Self, io::Error)> {
        assert!(self.job().is_none(), "a fiber with a task cannot be retired");
        let Body { coroutine, identity } = self.slot().take().expect("a retired fiber has no `Ready`");
        // Between tasks its frames own nothing.
        let coroutine = ManuallyDrop::new(coroutine);
        if trim_heap {
            identity.trim_heap_on_retirement();
        }
        // SAFETY: the fiber has no task, and is never resumed if the thread starts.
        unsafe { identity.retire() }.map_err(|(identity, error)| {
            *self.slot() = Some(Body { coroutine: ManuallyDrop::into_inner(coroutine), identity });
            (self, error)
        })
    }
}

/// A fiber as the task on it sees it. It lives at the base of the fiber's stack.
pub(crate) struct Active<'a> {
    fiber: ManuallyDrop<Arc<Fiber>>,
    yielder: &'a Yielder<*const Worker, Exit>,
    pub(super) guard: Range<usize>,
    errno: *mut libc::c_int,
    /// Changes at each switch.
    worker: Cell<*const Worker>,
    /// Points into `Fiber::job`.
    job: Cell<Option<*const Job>>,
    budget: Cell<u8>,
    /// Set inside `blocking`, where the task stays on its thread.
    pub(super) blocking: Cell<bool>,
    at_task_end: CleanUp,
}

impl Active<'_> {
    /// Calls `f` with the calling task's fiber, or `None` on a plain thread.
    #[inline]
    pub(crate) fn with<R>(f: impl FnOnce(Option<&Active<'_>>) -> R) -> R {
        // SAFETY: the pointer is set only while `serve` is beneath us on this stack.
        f(unsafe { ACTIVE.get().as_ref() })
    }

    /// Makes the caller a plain thread, for a forked child, which has no workers.
    pub(super) fn forget() {
        ACTIVE.set(ptr::null());
    }

    fn serve(&self) -> ! {
        ACTIVE.set(ptr::from_ref(self).cast());
        loop {
            let mut next = self.with_worker(|worker| worker.starting.take());
            while let Some(job) = next {
                let ran = self.run(job);
                next = self.with_worker(|worker| worker.after_finish(&self.fiber, ran));
            }
            self.job.set(None);
            drop(self.fiber.job.lock().take());
            self.suspend(Exit::Finished);
        }
    }

    /// While it is suspended, code may run under its identity: the trampoline's, or its destructors.
    /// That code must not take itself for the task, whose `worker` is stale.
    #[inline(always)]
    fn suspend(&self, exit: Exit) {
        ACTIVE.set(ptr::null());
        let mut message = self.yielder.suspend(exit);
        if message.addr() & INSPECTION != 0 {
            message = self.answer_inspections(message);
        }
        self.worker.set(message);
        ACTIVE.set(ptr::from_ref(self).cast());
    }

    #[cold]
    #[inline(never)]
    fn answer_inspections(&self, mut message: *const Worker) -> *const Worker {
        while message.addr() & INSPECTION != 0 {
            let inspection =
                message.map_addr(|address| address & !INSPECTION).cast::<Inspection<'_>>().cast_mut();
            // SAFETY: `call_above_stack` lends its closure until we suspend again.
            self.yielder.on_parent_stack(unsafe { &mut **inspection });
            message = self.yielder.suspend(Exit::Parked);
        }
        message
    }

    /// Notes that task code is about to run.
    #[inline]
    fn begin_slice(&self) {
        self.budget.set(BUDGET);
        self.with_worker(|worker| {
            self.record().note_time(worker.clock.get());
            self.record().note_thread(worker.seat.thread);
        });
        timeline::note(|| Event::Run(self.fiber.job()));
    }

    #[inline]
    pub(super) fn record(&self) -> &Record {
        &self.fiber.record
    }

    /// Returns false if the job had been started through another queue.
    #[inline]
    fn run(&self, job: Arc<Job>) -> bool {
        self.fiber.site.store(job.site());
        self.job.set(Some(Arc::as_ptr(&job)));
        let previous = self.fiber.job.lock().replace(job);
        drop(previous);
        let Some(claim) = self.job().claim() else { return false };
        self.record().forget_held();
        self.begin_slice();
        let fate = if self.scheduler().phase() < Phase::Unwinding { Fate::Run } else { Fate::Drop };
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

    #[inline]
    pub(crate) fn waker(&self) -> Waker {
        Arc::clone(&self.fiber).into()
    }

    /// Whether a wait should park the task, and not block its thread.
    #[inline]
    pub(crate) fn can_park(&self) -> bool {
        !self.blocking.get() && self.scheduler().phase() < Phase::Stopped
    }

    /// `f` must not switch, so it must run no user code.
    #[inline]
    pub(super) fn with_worker<R>(&self, f: impl FnOnce(&Worker) -> R) -> R {
        // SAFETY: this is the worker that resumed us, and it waits in `Ready::run` until we switch.
        f(unsafe { &*self.worker.get() })
    }

    /// Suspends the task until its waker is woken. A wake that came first is remembered. `indefinite`
    /// says that no deadline or cancellation can end the wait.
    #[inline]
    pub(crate) fn park(&self, cause: Cause, indefinite: bool) {
        self.record().note_wait(cause, indefinite);
        if cause.awaited.depends_on_tasks() {
            self.scheduler().notes.note_dependency();
        }
        if self.fiber.state.load(Relaxed) != NOTIFIED {
            self.switch(Exit::Parked);
        }
        // An exchange, not a store: it must see what every wake up to now has published.
        self.fiber.state.swap(AWAKE, AcqRel);
    }

    #[inline]
    pub(crate) fn yield_now(&self) {
        self.switch(Exit::Yielded);
    }

    /// Yields now and then, for a task whose calls never have to wait. Returns whether it was time.
    #[inline]
    pub(crate) fn spend_budget(&self) -> bool {
        let spent = self.budget.get() == 0;
        self.budget.set(if spent { BUDGET } else { self.budget.get() - 1 });
        if spent && self.can_park() {
            self.yield_now();
        }
        spent
    }

    #[inline(never)]
    fn switch(&self, exit: Exit) {
        self.keeping_errno(|| {
            let (successor, clock) =
                self.with_worker(|worker| (worker.choose_successor(exit), worker.clock.get()));
            if successor == Successor::Switch {
                self.record().note_time(clock);
                self.suspend(exit);
            }
            self.begin_slice();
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
