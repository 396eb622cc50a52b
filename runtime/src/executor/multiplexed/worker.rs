//! What a worker does for the running task: queueing what it spawns and wakes, and switching to its successor.
//!
//! A task that stops picks its successor on its own stack, and goes straight there. Another thread may have it
//! only once the switch is over, so it is whoever arrives that publishes it.

use super::idle::{WorkerHandle, shard_of};
use super::processor::{Activity, Processor, State};
use super::scheduler::{Pollers, Scheduler};
use crate::executor::base::{Current, Executor, Exit, Fiber, Host, Ready, Runnable, Shortage, Switch};
use crate::identity::reset_float_modes;
use crate::policy::Line;
use crate::policy::retake::Stuck;
use crate::policy::tuning::SPARE_FIBERS;
use crate::record::trace::{self, TraceEvent};
use crate::record::{Claim, Stamp, TaskRecord};
use crate::sys::thread::KernelThread;
use crate::sys::{Defer, LockGuard};
use crate::time;
use greenroom_netpoll::Critical;
use std::any::Any;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Instant;

thread_local! {
    /// Set under a worker's own identity, and under that of the fiber that it runs.
    static WORKER: Cell<*const Worker> = const { Cell::new(ptr::null()) };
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
    starting: Cell<Option<Claim>>,
    /// A task that was picked, but that has no fiber yet. Only the worker's own loop can make one.
    pub deferred: Cell<Option<Claim>>,
}

enum AfterFinish {
    /// On the same fiber.
    Start(Claim),
    Switch(Option<Ready>),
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

    #[inline(always)]
    pub(super) fn spawn(&self, task: Claim) {
        let Some(mut state) = self.state() else {
            self.scheduler.shared.counts(self.shard()).spawns.fetch_add(1, SeqCst);
            return self.scheduler.inject(self.shard(), Line::Fresh, Runnable::Start(task));
        };
        state.counts.spawns += 1;
        task.is_child.store(true, Relaxed);
        let is_news = state.queue.push_spawned(Runnable::Start(task));
        drop(state);
        if is_news {
            self.notify();
        } else {
            self.scheduler.summon_for(self.processor.get());
        }
    }

    pub(super) fn detach(&self, task: &TaskRecord) {
        let is_it = |newest: &Runnable| matches!(newest, Runnable::Start(newest) if ptr::addr_eq(Arc::as_ptr(newest), task));
        if self.state().map(|mut state| state.queue.detach_newest(is_it)).is_some() {
            self.notify();
        }
    }

    #[inline(always)]
    fn queue_woken(&self, fiber: Ready) {
        let Some(mut state) = self.state() else { return self.scheduler.inject_woken(fiber) };
        state.counts.wakes += 1;
        fiber.status.note_wake_by_task(state.counts.wakes);
        let wants_help = state.queue.push_woken(Runnable::Resume(fiber));
        drop(state);
        if wants_help {
            self.notify();
        }
    }

    /// The worker calls for help afterwards, or runs the task itself.
    #[inline(never)]
    fn queue_woken_in(&self, line: Line, fiber: Ready) {
        let Some(mut state) = self.state() else { return self.scheduler.inject_woken(fiber) };
        state.counts.wakes += 1;
        state.queue.push(line, Runnable::Resume(fiber));
    }

    #[inline(never)]
    fn queue_yielded(&self, fiber: Ready) {
        let (scheduler, was_preempted) = (&self.scheduler, fiber.status.made_to_yield.load(Relaxed));
        match self.state() {
            Some(mut state) => state.queue.push(Line::Ready, Runnable::Resume(fiber)),
            None if self.handle.stuck.load() == Some(Stuck::Computing) => {
                scheduler.inject(self.shard(), Line::Backlog, Runnable::Resume(fiber));
            }
            None => scheduler.inject(self.shard(), Line::Fresh, Runnable::Resume(fiber)),
        }
        // Read first, so that the line stays shared between cores.
        if was_preempted && !scheduler.has_preempted.load(Relaxed) {
            scheduler.has_preempted.store(true, Relaxed);
        }
    }

    #[inline(never)]
    fn keep_spare(&self, fiber: Ready) {
        let mut state = self.last_processor().state.lock();
        state.spares.push(fiber);
        if state.spares.len() > SPARE_FIBERS {
            let coldest = Vec::from_iter(state.spares.drain(..SPARE_FIBERS / 2));
            drop(state);
            self.scheduler.pool.put(coldest);
        }
    }

    /// Picks what runs after a task that stops. `None` for a yield with nobody to yield to.
    #[inline(always)]
    pub(super) fn leave(&self, fiber: &Fiber, exit: Exit) -> Option<Switch> {
        let mut state = self.last_processor().state.lock();
        state.counts.parks += u64::from(exit == Exit::Parked);
        if exit == Exit::Leaked || !self.may_pick(&mut state) {
            return Some(self.leave_for_loop(state, fiber, exit));
        }
        let successor = match state.queue.pop_next() {
            Some(Runnable::Resume(next)) => {
                state.resume(&next);
                Some(next)
            }
            next => self.pick_from_lines(&mut state, next, exit)?,
        };
        Some(self.switch_to(successor, exit))
    }

    #[inline(never)]
    fn leave_for_loop(&self, mut state: LockGuard<'_, State>, fiber: &Fiber, exit: Exit) -> Switch {
        match exit {
            Exit::Leaked => state.counts.finishes += 1,
            Exit::Yielded if state.is_owned_by(&self.handle) => state.queue.make_way(),
            _ => {}
        }
        drop(state);
        // Its run may have been long, and its wait begins only now.
        self.now();
        fiber.status.note_stamp(self.stamp.get());
        self.switch_to(None, exit)
    }

    #[inline(never)]
    fn pick_from_lines(
        &self,
        state: &mut State,
        next: Option<Runnable>,
        exit: Exit,
    ) -> Option<Option<Ready>> {
        match next.or_else(|| state.queue.pop(self.scheduler.hold())) {
            None if exit == Exit::Yielded => {
                state.queue.note_run();
                None
            }
            picked => Some(self.fiber_for(state, picked)),
        }
    }

    /// Picks what runs after a task that has ended.
    #[inline(always)]
    fn after_finish(&self, fiber: &Fiber) -> AfterFinish {
        self.step_aside_if_altered();
        let mut state = self.last_processor().state.lock();
        state.counts.finishes += 1;
        match self.may_pick(&mut state).then(
            #[inline(always)]
            || state.queue.pop(self.scheduler.hold()),
        ) {
            Some(Some(Runnable::Start(task))) if task.stack_size() == fiber.stack_size => {
                state.begin_run(task.site());
                fiber.status.note_stamp(self.stamp.get());
                AfterFinish::Start(task)
            }
            Some(picked) => AfterFinish::Switch(self.fiber_for(&mut state, picked)),
            None => AfterFinish::Switch(None),
        }
    }

    /// False if the worker's own loop must run first.
    #[inline(always)]
    fn may_pick(&self, state: &mut State) -> bool {
        if !state.is_owned_by(&self.handle) {
            return false;
        }
        let turn_is_over = state.queue.turn_is_over(|| self.now());
        if turn_is_over {
            state.activity = Activity::Scheduling;
        }
        !turn_is_over
    }

    /// Begins the run of `picked`, unless the worker's own loop is needed.
    #[inline(always)]
    fn fiber_for(&self, state: &mut State, picked: Option<Runnable>) -> Option<Ready> {
        state.activity = Activity::Scheduling;
        match picked? {
            Runnable::Resume(fiber) => {
                state.resume(&fiber);
                Some(fiber)
            }
            Runnable::Start(task) => {
                let spare = Ready::take_spare(&mut state.spares, task.stack_size());
                if spare.is_some() {
                    state.begin_run(task.site());
                }
                (if spare.is_some() { &self.starting } else { &self.deferred }).set(Some(task));
                spare
            }
        }
    }

    /// From the fiber that is running to `successor`, or else to the worker's own loop.
    #[inline(always)]
    fn switch_to(&self, successor: Option<Ready>, exit: Exit) -> Switch {
        WORKER.replace(ptr::null());
        self.host.stage.prepare(exit, successor, ptr::from_ref(self).cast())
    }

    /// Ends a switch to `fiber`.
    ///
    /// # Safety
    /// `worker` must be what the switch returned.
    #[inline(always)]
    pub(super) unsafe fn arrive(fiber: &Fiber, worker: *const ()) {
        // SAFETY: a switch passes its worker, which outlives the fibers' runs on it.
        let worker = unsafe { &*worker.cast::<Self>() };
        worker.publish_left();
        fiber.status.note_stamp(worker.stamp.get());
        WORKER.replace(worker);
    }

    #[inline(always)]
    fn publish_left(&self) {
        match self.host.stage.take_left() {
            Some((fiber, Exit::Parked)) => {
                fiber.park().unwrap_or_else(|woken| self.queue_woken_in(Line::Ready, woken))
            }
            Some((fiber, Exit::Yielded)) => self.queue_yielded(fiber),
            Some((fiber, Exit::Finished)) => self.keep_spare(fiber),
            Some((_, Exit::Leaked)) | None => {}
        }
    }

    /// Runs `runnable` and its successors, until one names none. Call it from the worker's own loop.
    pub(super) fn execute(&self, runnable: Runnable) {
        let (site, fiber) = match runnable {
            Runnable::Resume(fiber) => (fiber.site(), fiber),
            Runnable::Start(task) => {
                let Some(fiber) = self.find_fiber(task.stack_size()) else {
                    return self.scheduler.stackless.push(task);
                };
                let site = task.site();
                self.starting.set(Some(task));
                (site, fiber)
            }
        };
        if let Some(mut state) = self.state() {
            state.wake_to_run.note_run(&fiber.status);
            state.begin_run(site);
        }
        let switch = self.host.stage.prepare(Exit::Yielded, Some(fiber), ptr::from_ref(self).cast());
        // SAFETY: it has just been prepared, and the worker's own frames are resumed on no other thread.
        unsafe { switch.make() };
        // First, since publishing can lead to `as_os_thread`, which would take this stack for free.
        self.host.stage.carrier().resumed();
        self.publish_left();
        trace::note(|| (self.host.thread, TraceEvent::Run(None)));
        self.handle.stuck.store(None);
    }

    fn find_fiber(&self, size: Option<usize>) -> Option<Ready> {
        let Scheduler { pool, shared, registry, .. } = &*self.scheduler;
        let take_own = |more: &mut Vec<Ready>| {
            let spares = &mut self.last_processor().state.lock().spares;
            spares.append(more);
            Ready::take_spare(spares, size)
        };
        take_own(&mut Vec::new()).or_else(|| take_own(&mut pool.take(size, SPARE_FIBERS / 2))).or_else(|| {
            let made =
                pool.make_identity(shared, size).inspect_err(|error| shared.report(Shortage::Stacks, error));
            let mut identity = made.ok()??;
            identity.start_with(first_arrival);
            let fiber = Fiber::new(Arc::clone(&self.scheduler) as _, size, registry.reserve());
            Some(Ready::new(fiber, identity, schedule)).inspect(|fiber| registry.insert(fiber))
        })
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

/// All that a fiber's stack ever runs.
///
/// # Safety
/// Only a `Switch` may call it.
unsafe extern "C" fn first_arrival(worker: *const ()) -> ! {
    // SAFETY: a switch passes its worker. A fiber is alive whenever it runs and keeps its executor alive, and
    // this handle is never dropped.
    let (fiber, executor) = unsafe {
        let Host { stage, executor, .. } = &(*worker.cast::<Worker>()).host;
        let fiber: *const Fiber = Arc::as_ptr(stage.running().expect("a switch to a fiber has set it"));
        Worker::arrive(&*fiber, worker);
        (ManuallyDrop::new(Arc::from_raw(fiber)), &*Arc::as_ptr(executor))
    };
    let current = Current::new(&fiber, executor);
    current.enter(|| {
        loop {
            let mut task = Worker::of_task(|worker| worker.starting.take()).expect("a spare is given a task");
            let successor = loop {
                current.run(task);
                reset_float_modes();
                match Worker::of_task(
                    #[inline(always)]
                    |worker| worker.after_finish(&fiber),
                ) {
                    AfterFinish::Start(next) => task = next,
                    AfterFinish::Switch(successor) => break successor,
                }
            };
            let switch = Worker::of_task(|worker| {
                current.clear_task();
                worker.switch_to(successor, Exit::Finished)
            });
            // SAFETY: it has just been prepared.
            unsafe { current.suspend(switch) };
        }
    })
}

/// Queues a fiber that has just been woken, as near to the waker as it can.
fn schedule(fiber: Ready) {
    Worker::with(
        #[inline(always)]
        |worker| {
            let thread = || worker.map_or_else(KernelThread::current, |worker| worker.host.thread);
            trace::note(|| (thread(), TraceEvent::Wake(fiber.task())));
            match worker {
                Some(worker) if worker.runs_task_of(Arc::as_ptr(&fiber.home)) => worker.queue_woken(fiber),
                _ => schedule_from_outside(worker, fiber),
            }
        },
    );
}

#[inline(never)]
fn schedule_from_outside(worker: Option<&Worker>, fiber: Ready) {
    if fiber.home.shared().is_inherited() {
        return std::mem::forget(fiber);
    }
    let Some(worker) =
        worker.filter(|worker| ptr::addr_eq(Arc::as_ptr(&worker.scheduler), Arc::as_ptr(&fiber.home)))
    else {
        let home: Arc<dyn Any + Send + Sync> = Arc::clone(&fiber.home) as _;
        return home.downcast::<Scheduler>().expect("it was made by one").inject_woken(fiber);
    };
    match worker.dispatching.get() {
        Some(now) => {
            fiber.status.note_wake_from_outside(now);
            worker.queue_woken_in(Line::Fresh, fiber);
        }
        None => worker.scheduler.inject_woken(fiber),
    }
}
