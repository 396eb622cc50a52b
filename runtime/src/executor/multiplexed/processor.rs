//! A processor is the right to run tasks, with what goes with it.
//!
//! Its lock is how the monitor can take it from running code. Other workers look through atomics, and lock it
//! only to steal what is not in a deque.

use super::idle::WorkerHandle;
use super::run_queue::{Queued, RunQueue, View};
use crate::executor::base::{Counts, Ready, Runnable};
use crate::record::{Histogram, Site};
use crate::sys::Lock;
use crate::sys::facade::AtomicBool;
use crate::time::{self, Timers};
use crossbeam_utils::CachePadded;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

pub(super) struct Processor {
    pub state: CachePadded<Lock<State>>,
    pub timers: CachePadded<Timers>,
    pub view: Arc<View<Runnable>>,
    /// See `idle.rs`.
    pub is_watched: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    /// In the runtime's own code, or without an owner. The monitor leaves it alone.
    Scheduling,
    Running,
    /// In a call that announced itself with `blocking`.
    Blocking,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Calls {
    /// If it stands still, the processor is stuck in the latest.
    pub begun: u64,
    /// The address of the latest one's `CallSpeed`.
    pub speed: usize,
    /// The monitor has seen the latest one last too long.
    pub was_seen_slow: bool,
}

pub(super) struct State {
    pub owner: Option<Arc<WorkerHandle>>,
    pub activity: Activity,
    pub queue: RunQueue<Runnable>,
    pub calls: Calls,
    pub spares: Vec<Ready>,

    // For the diagnostics.
    /// The running task's spawn site.
    pub site: Option<Site>,
    pub counts: Counts,
    pub steals: u64,
    pub handoffs: u64,
    pub wake_to_run: Histogram,
}

impl Processor {
    pub(super) fn new() -> Self {
        let queue = RunQueue::new(time::now());
        let (view, activity) = (Arc::clone(queue.view()), Activity::Scheduling);
        let (owner, calls, spares, site, counts, steals, handoffs, wake_to_run) = Default::default();
        let state =
            State { owner, activity, queue, calls, spares, site, counts, steals, handoffs, wake_to_run };
        Self {
            state: Lock::new(state).into(),
            timers: CachePadded::default(),
            view,
            is_watched: false.into(),
        }
    }
}

impl Queued for Runnable {
    fn parent(&self) -> Option<u16> {
        let Self::Start(task) = self else { return None };
        Some(task.parent.load(Relaxed))
    }
}

impl AsMut<RunQueue<Runnable>> for State {
    fn as_mut(&mut self) -> &mut RunQueue<Runnable> {
        &mut self.queue
    }
}

impl State {
    #[inline(always)]
    pub(super) fn is_owned_by(&self, worker: &Arc<WorkerHandle>) -> bool {
        self.owner.as_ref().is_some_and(|owner| Arc::ptr_eq(owner, worker))
    }

    /// Takes the processor from its owner, who finds out at its next use of it. Returns whether tasks wait.
    pub(super) fn disown(&mut self, now: Instant) -> bool {
        (self.owner, self.activity) = (None, Activity::Scheduling);
        self.queue.end_turn(now);
        self.queue.waiting(false) > 0
    }

    #[inline(always)]
    pub(super) fn begin_run(&mut self, site: Site) {
        (self.activity, self.site) = (Activity::Running, Some(site));
        self.queue.note_run();
    }

    #[inline(always)]
    pub(super) fn resume(&mut self, fiber: &Ready) {
        self.wake_to_run.note_run(&fiber.status);
        self.begin_run(fiber.site());
    }
}
