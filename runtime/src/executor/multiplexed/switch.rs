//! From one task to the next.
//!
//! A task that stops picks its successor on its own stack, and goes straight there. Another thread may have it
//! only once the switch is over, so it is whoever arrives that publishes it.

use super::enqueue::schedule;
use super::processor::{Activity, State};
use super::scheduler::Scheduler;
use super::worker::{WORKER, Worker};
use crate::executor::base::{Current, Exit, Fiber, Host, Ready, Runnable, Shortage, Switch};
use crate::identity::reset_float_modes;
use crate::policy::Line;
use crate::policy::tuning::SPARE_FIBERS;
use crate::record::Claim;
use crate::record::trace::{self, TraceEvent};
use crate::sys::LockGuard;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;

enum AfterFinish {
    /// On the same fiber.
    Start(Claim),
    Switch(Option<Ready>),
}

impl Worker {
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
        let successor = match state.queue.take_next() {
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
