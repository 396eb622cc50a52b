//! Where a task goes when it is spawned or woken, or yields.

use super::processor::State;
use super::scheduler::Scheduler;
use super::worker::Worker;
use crate::executor::base::{Current, Ready, Runnable};
use crate::policy::retake::Stuck;
use crate::policy::{Freshness, Line};
use crate::record::trace::{self, TraceEvent};
use crate::record::{Claim, TaskRecord};
use crate::sys::LockGuard;
use crate::sys::thread::KernelThread;
use std::any::Any;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

impl Worker {
    /// For a spawn by the running task.
    #[inline(always)]
    pub(super) fn spawn(&self, parent: &Current<'_>, task: Claim) {
        let (has_arrived, left) = (&parent.fiber.has_arrived, &parent.task().freshness);
        let mut freshness =
            if has_arrived.load(Relaxed) { Freshness::ARRIVAL } else { Freshness(left.load(Relaxed)) };
        let mut state = self.state();
        let (line, inherited) = match &mut state {
            Some(state) => state.queue.place_spawn(&mut freshness),
            None => freshness.spawn(),
        };
        has_arrived.store(false, Relaxed);
        left.store(freshness.0, Relaxed);
        task.freshness.store(inherited.0, Relaxed);
        task.parent.store(parent.fiber.key as u16, Relaxed);
        self.queue_spawned(state, line, task);
    }

    #[inline(always)]
    pub(super) fn queue_spawned(&self, state: Option<LockGuard<'_, State>>, line: Line, task: Claim) {
        let Some(mut state) = state else {
            self.scheduler.shared.counts(self.shard()).spawns.fetch_add(1, SeqCst);
            return self.scheduler.inject(self.shard(), line, Runnable::Start(task));
        };
        state.counts.spawns += 1;
        let is_news = !state.queue.overflows(line);
        state.queue.push(line, Runnable::Start(task));
        drop(state);
        if is_news {
            self.notify();
        }
    }

    /// Queues a task on its processor, or else leaves it for another worker. It calls for no help.
    pub(super) fn queue(&self, line: Line, runnable: Runnable) {
        match self.state() {
            Some(mut state) => state.queue.push(line, runnable),
            None => self.scheduler.inject(self.shard(), line, runnable),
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
    pub(super) fn queue_woken_in(&self, line: Line, fiber: Ready) {
        let Some(mut state) = self.state() else { return self.scheduler.inject_woken(fiber) };
        state.counts.wakes += 1;
        state.queue.push(line, Runnable::Resume(fiber));
    }

    #[inline(never)]
    pub(super) fn queue_yielded(&self, fiber: Ready) {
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
}

/// Queues a fiber that has just been woken, as near to the waker as it can.
pub(super) fn schedule(fiber: Ready) {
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
            fiber.has_arrived.store(true, Relaxed);
            worker.queue_woken_in(Line::Fresh, fiber);
        }
        None => worker.scheduler.inject_woken(fiber),
    }
}
