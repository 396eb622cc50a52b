//! A worker is an OS thread that runs tasks while it has a processor. This file is what it does
//! for a running task; `search.rs` is what it does between tasks.

use super::active::Active;
use super::altered::Alteration;
use super::diagnostics::Lag;
use super::diagnostics::timeline::{self, Event};
use super::fiber::{Exit, Fiber, Ready};
use super::idle::{Seat, Stray};
use super::job::Job;
use super::processor::{Activity, Core, Processor, Runnable};
use super::record::{Record, Stamp};
use super::switch::{Stage, Switch};
use super::{Scheduler, Shortage};
use crate::sys::{LockGuard, clock};
use greenroom_netpoll::Poller;
use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Spare fibers that a processor keeps to itself. They move to and from the pool half at a time.
const MAX_SPARES: usize = 64;

thread_local! {
    /// Set under a worker's own identity.
    static WORKER: OnceCell<Rc<Worker>> = const { OnceCell::new() };
}

pub(crate) struct Worker {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) poller: Arc<Poller>,
    pub(super) seat: Arc<Seat>,
    /// The processor that it had last. The monitor may have taken it since.
    pub(super) processor: Cell<usize>,
    /// The time, as of about a millisecond of work ago: it is read only when chores are due.
    clock: Cell<u64>,
    pub(super) stamp: Cell<Stamp>,
    /// Set while it wakes tasks for timers and sockets.
    pub(super) dispatching: Cell<bool>,
    pub(super) stage: Stage,
    pub(super) alteration: Alteration,
    /// The fiber to switch to, chosen by the one that is stopping.
    pub(super) successor: Cell<Option<Ready>>,
    /// The job for the spare fiber that runs next.
    pub(super) starting: Cell<Option<Arc<Job>>>,
    /// A job that was picked, but that only the worker's own loop can start.
    pub(super) deferred: Cell<Option<Arc<Job>>>,
}

/// How the calling code stands to the worker beneath it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// A task that will soon give the processor back.
    Task,
    Dispatcher,
    /// Code that may hold the thread for any time.
    Guest,
}

impl Worker {
    pub(super) fn install(scheduler: Arc<Scheduler>, poller: Arc<Poller>, processor: usize) -> Rc<Self> {
        WORKER.with(|slot| Rc::clone(slot.get_or_init(|| Self::new(scheduler, poller, processor))))
    }

    pub(super) fn new(scheduler: Arc<Scheduler>, poller: Arc<Poller>, processor: usize) -> Rc<Self> {
        let (seat, now) = (Seat::for_this_thread(), clock::now());
        Rc::new(Self {
            scheduler,
            poller,
            stamp: Cell::new(Stamp::new(seat.thread, now)),
            seat,
            processor: Cell::new(processor),
            clock: Cell::new(now),
            dispatching: Cell::new(false),
            stage: Stage::for_this_thread(),
            alteration: Alteration::none(),
            successor: Cell::new(None),
            starting: Cell::new(None),
            deferred: Cell::new(None),
        })
    }

    /// Calls `f` with the worker that the caller runs on, if any. `f` must run no user code.
    #[inline(always)]
    pub(super) fn with_current<R>(f: impl FnOnce(Option<(&Self, Standing)>) -> R) -> R {
        Active::with(|active| match active {
            Some(active) => {
                let standing = if active.blocking.get() { Standing::Guest } else { Standing::Task };
                active.with_worker(|worker| f(Some((worker, standing))))
            }
            None => {
                let worker = WORKER.try_with(|slot| slot.get().cloned()).ok().flatten();
                let worker = worker.filter(|worker| !worker.scheduler.is_inherited());
                f(worker.as_deref().map(|worker| {
                    (worker, if worker.dispatching.get() { Standing::Dispatcher } else { Standing::Guest })
                }))
            }
        })
    }

    #[inline(always)]
    pub(super) fn last_processor(&self) -> &Processor {
        &self.scheduler.processors[self.processor.get()]
    }

    pub(super) fn set_clock(&self, now: u64) {
        self.clock.set(now);
        self.stamp.set(Stamp::new(self.seat.thread, now));
    }

    /// Its processor, unless that has been taken.
    #[inline(always)]
    pub(super) fn core(&self) -> Option<LockGuard<'_, Core>> {
        Some(self.last_processor().core.lock()).filter(|core| core.is_owned_by(&self.seat))
    }

    /// Becomes the owner of a processor that has been taken off the idle list for it.
    pub(super) fn adopt(&self, processor: usize) -> LockGuard<'_, Core> {
        self.processor.set(processor);
        self.seat.stray.store(None);
        let mut core = self.last_processor().core.lock();
        core.owner = Some(Arc::clone(&self.seat));
        core
    }

    #[inline(always)]
    pub(super) fn spawn(&self, job: Arc<Job>) {
        let Some(mut core) = self.core() else { return self.scheduler.inject_job(job) };
        core.counts.spawns += 1;
        core.push(Runnable::Start(job));
        drop(core);
        self.scheduler.notify();
    }

    #[inline]
    pub(super) fn promote(&self, job: &Arc<Job>) {
        if self.core().is_some_and(|mut core| core.promote(Arc::clone(job))) {
            self.scheduler.notify();
        }
    }

    /// Queues a fiber that the running task woke.
    #[inline(always)]
    pub(super) fn run_next(&self, fiber: Ready) {
        let Some(mut core) = self.core() else { return self.scheduler.inject_woken(fiber) };
        core.counts.wakes += 1;
        Lag::woken_by_task(&fiber.record, core.counts.wakes);
        let wants_help = core.push_woken(fiber) || core.spend_eagerness();
        drop(core);
        if wants_help {
            self.scheduler.notify();
        }
    }

    /// Queues a fiber that a timer or a socket woke. The dispatcher calls for help afterwards.
    #[inline]
    pub(super) fn push_event(&self, fiber: Ready) {
        let Some(mut core) = self.core() else { return self.scheduler.inject_woken(fiber) };
        core.counts.wakes += 1;
        Lag::woken_from_outside(&fiber.record, self.clock.get());
        core.push_event(fiber);
    }

    /// Queues a fiber that was woken on its way to being parked.
    #[inline(never)]
    pub(super) fn requeue_woken(&self, fiber: Ready) {
        let Some(mut core) = self.core() else { return self.scheduler.inject_woken(fiber) };
        core.counts.wakes += 1;
        core.push(Runnable::Resume(fiber));
    }

    #[inline(never)]
    pub(super) fn requeue_yielded(&self, fiber: Ready) {
        let unasked = fiber.record.made_to_yield.load(Relaxed);
        match self.core() {
            Some(mut core) => core.push(Runnable::Resume(fiber)),
            None => self.requeue_stray(fiber),
        }
        if unasked {
            self.scheduler.convoy.note_yield();
        }
    }

    #[cold]
    fn requeue_stray(&self, fiber: Ready) {
        if self.seat.stray.load() == Some(Stray::Computing) {
            self.scheduler.throttle.gate.hold(Runnable::Resume(fiber));
        } else {
            self.scheduler.inject_yielded(fiber);
        }
    }

    #[inline(never)]
    pub(super) fn keep_spare(&self, fiber: Ready) {
        let pool = &self.scheduler.pool;
        match self.core().filter(|_| fiber.stack_size.is_none()) {
            Some(mut core) => {
                if core.spares.len() == MAX_SPARES {
                    pool.put(None, core.spares.drain(..MAX_SPARES / 2));
                }
                core.spares.push(fiber);
            }
            None => pool.put(fiber.stack_size, [fiber]),
        }
    }

    /// Picks what runs after a task that parks or yields. `None` for a yield with nobody to yield to.
    #[inline(always)]
    pub(super) fn choose_successor(&self, exit: Exit, task: &Record) -> Option<Switch> {
        let mut core = self.last_processor().core.lock();
        core.counts.parks += u64::from(exit == Exit::Parked);
        if self.may_pick(&mut core)
            && let Some(fiber) = core.pick_woken(exit)
        {
            core.begin_slice(fiber.site());
            return Some(self.stage.prepare(exit, Some(fiber)));
        }
        self.choose_from_queues(core, exit, task)
    }

    #[inline(never)]
    fn choose_from_queues(&self, mut core: LockGuard<'_, Core>, exit: Exit, task: &Record) -> Option<Switch> {
        if !self.may_pick(&mut core) {
            drop(core);
            // Its slice may have been long, and its wait begins only now.
            self.set_clock(clock::now());
            task.note_stamp(self.stamp.get());
            return Some(self.stage.prepare(exit, None));
        }
        match core.pick(exit) {
            None if exit == Exit::Yielded => {
                core.slices += 1;
                return None;
            }
            picked => self.prepare(&mut core, picked),
        }
        Some(self.stage.prepare(exit, self.successor.take()))
    }

    /// Picks what runs after a task that is over. Returns a job if the same fiber can start it.
    #[inline(always)]
    pub(super) fn after_finish(&self, fiber: &Fiber, ran: bool) -> Option<Arc<Job>> {
        self.step_aside_if_altered();
        let mut core = self.last_processor().core.lock();
        core.counts.finishes += u64::from(ran);
        if !self.may_pick(&mut core) {
            return None;
        }
        match core.pick_sibling(fiber.site()).or_else(
            #[inline(always)]
            || core.pick(Exit::Finished),
        ) {
            Some(Runnable::Start(job)) if fiber.stack_size.is_none() && self.is_routine(&job) => {
                core.begin_slice(job.site());
                return Some(job);
            }
            picked => self.prepare(&mut core, picked),
        }
        None
    }

    /// False if the worker's own loop must run first.
    #[inline(always)]
    fn may_pick(&self, core: &mut Core) -> bool {
        if !core.is_owned_by(&self.seat) {
            return false;
        }
        if core.chores_due() {
            core.activity = Activity::Scheduling;
        }
        !core.chores_due()
    }

    #[inline]
    fn is_routine(&self, job: &Job) -> bool {
        job.stack_size().is_none() && self.scheduler.throttle.gate.is_open()
    }

    #[inline(always)]
    fn prepare(&self, core: &mut Core, picked: Option<Runnable>) {
        core.activity = Activity::Scheduling;
        match picked {
            Some(Runnable::Resume(fiber)) => {
                core.begin_slice(fiber.site());
                self.successor.set(Some(fiber));
            }
            Some(Runnable::Start(job)) if self.is_routine(&job) && !core.spares.is_empty() => {
                core.begin_slice(job.site());
                self.successor.set(Ready::pop_spare(&mut core.spares));
                self.starting.set(Some(job));
            }
            Some(Runnable::Start(job)) => self.deferred.set(Some(job)),
            None => {}
        }
    }

    /// Runs `runnable` and its successors, from the worker's own loop.
    pub(super) fn execute(&self, runnable: Runnable) {
        let site = runnable.site();
        let fiber = match runnable {
            Runnable::Resume(fiber) => fiber,
            Runnable::Start(job) => {
                let Some(fiber) = self.bind(job) else { return };
                fiber
            }
        };
        if let Some(mut core) = self.core() {
            core.begin_slice(site);
        }
        self.run(fiber);
        timeline::note(|| Event::Run(None));
        self.seat.stray.store(None);
    }

    /// Finds a fiber for `job`, or leaves the job at a gate.
    fn bind(&self, job: Arc<Job>) -> Option<Ready> {
        let scheduler = &self.scheduler;
        if job.is_claimed() {
            return None;
        }
        if scheduler.throttle.holds_back(job.site()) {
            scheduler.throttle.gate.hold(Runnable::Start(job));
            return None;
        }
        let size = job.stack_size();
        let fiber = self.take_spare(size).or_else(|| {
            let made = scheduler.pool.make(scheduler, size);
            made.unwrap_or_else(|error| {
                scheduler.report(Shortage::Stacks, &error);
                None
            })
        });
        if fiber.is_some() {
            self.starting.set(Some(job));
        } else {
            scheduler.stackless.close();
            scheduler.stackless.hold(Runnable::Start(job));
        }
        fiber
    }

    fn take_spare(&self, size: Option<usize>) -> Option<Ready> {
        let pool = &self.scheduler.pool;
        let Some(mut core) = self.core().filter(|_| size.is_none()) else { return pool.take(size, 1).pop() };
        if core.spares.is_empty() {
            core.spares.append(&mut pool.take(None, MAX_SPARES / 2));
        }
        Ready::pop_spare(&mut core.spares)
    }
}
