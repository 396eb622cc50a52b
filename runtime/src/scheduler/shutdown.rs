//! Shutting a runtime down. The monitor drives it, so it goes on whoever asked for it.
//!
//! A started coroutine is never dropped or force-unwound. It is woken in the normal way, and its
//! wait sees the phase. What is still parked after the grace is leaked whole, stack and all, since
//! other threads may borrow from it.

use super::job::{Fate, Job};
use super::processor::Runnable;
use super::{Scheduler, take_injected};
use crate::sys::Lock;
use crate::sys::thread::KernelThread;
use greenroom_netpoll::Poller;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::*, fence};
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

/// How long unwinding may go on without any task ending.
const GRACE: Duration = Duration::from_secs(1);
/// The same when every task left has a thread of its own, and so can end without the runtime.
const DETACHED_GRACE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Running,
    /// Waits that can fail do so.
    Cancelling,
    /// Waits unwind their task, and tasks that have not started are dropped.
    Unwinding,
    /// The processors are gone.
    Stopped,
}

#[derive(Default)]
pub(super) struct Shutdown {
    phase: AtomicU8,
    /// When cancelling gives way to unwinding, if ever. Set before the phase leaves `Running`.
    deadline: Lock<Option<Instant>>,
    monitor: OnceLock<KernelThread>,
    /// Requests to empty the injectors. Only the first acts, for all: abandoning a task wakes its
    /// joiner into the injector, and a chain of those must not recurse.
    abandon_requests: AtomicUsize,
    leftovers: Lock<Option<Leftovers>>,
}

/// What a shutdown did not end in good order.
pub(crate) struct Leftovers {
    /// Tasks that were alive when cancelling ended.
    pub outlived_cancel: usize,
    /// Tasks that were alive when the runtime stopped.
    pub left: Vec<Arc<Job>>,
    /// Whether any of them is still on a thread.
    pub holding_threads: bool,
}

impl Scheduler {
    #[inline(always)]
    pub(crate) fn phase(&self) -> Phase {
        match self.shutdown.phase.load(Acquire) {
            0 => Phase::Running,
            1 => Phase::Cancelling,
            2 => Phase::Unwinding,
            _ => Phase::Stopped,
        }
    }

    fn enter(&self, phase: Phase) {
        self.shutdown.phase.fetch_max(phase as u8, SeqCst);
    }

    /// Returns false if it has begun already.
    pub(crate) fn begin_shutdown(&self, timeout: Duration) -> bool {
        if self.phase() != Phase::Running {
            return false;
        }
        *self.shutdown.deadline.lock() = Instant::now().checked_add(timeout);
        self.enter(Phase::Cancelling);
        self.hurry_monitor();
        true
    }

    /// Counts a task that is about to be injected, so that the runtime keeps a worker to run or
    /// drop its closure. Returns false if it is too late for that.
    pub(super) fn count_outside_spawn(&self) -> bool {
        self.injected_spawns.fetch_add(1, SeqCst);
        // Pairs with `enter` and the count after it in `advance`: one of us sees the other.
        let in_time = self.shutdown.phase.load(SeqCst) < Phase::Unwinding as u8;
        if !in_time {
            self.injected_spawns.fetch_sub(1, SeqCst);
        }
        in_time
    }

    /// `Some` once the runtime has stopped.
    pub(crate) fn take_leftovers(&self) -> Option<Leftovers> {
        self.shutdown.leftovers.lock().take()
    }

    /// Whether every thread of the runtime has gone.
    pub(crate) fn is_gone(&self) -> bool {
        self.shutdown.monitor.get().is_some_and(|monitor| monitor.is_gone())
    }

    pub(super) fn abandon_injected(&self) {
        let requests = &self.shutdown.abandon_requests;
        let mut pending = usize::from(requests.fetch_add(1, AcqRel) == 0);
        while pending > 0 {
            self.take_all_injected().into_iter().for_each(abandon);
            pending = requests.fetch_sub(pending, AcqRel) - pending;
        }
    }

    fn take_all_injected(&self) -> Vec<Runnable> {
        let spawned = take_injected(&self.spawned, |_| usize::MAX).map(Runnable::Start);
        spawned.chain(take_injected(&self.woken, |_| usize::MAX).map(Runnable::Resume)).collect()
    }

    fn take_all_queued(&self) -> Vec<Runnable> {
        // Pairs with the fence in `notify_globally`: a later push sees the phase, and abandons itself.
        fence(SeqCst);
        let mut queued = self.take_all_injected();
        queued.extend(self.processors.iter().flat_map(|processor| processor.core.lock().take_all()));
        for gate in [&self.throttle.gate, &self.stackless] {
            gate.open();
            queued.extend(std::iter::from_fn(|| gate.release_one()));
        }
        queued
    }

    /// Tells the joiners of every task that can no longer run.
    fn abandon_all(&self, queued: Vec<Runnable>) {
        queued.into_iter().for_each(abandon);
        for fiber in self.pool.fibers().into_iter().filter(|fiber| fiber.is_parked()) {
            // This sends a fiber to the injector, and so to `abandon`. A task with its own thread goes on
            // there, but may wait for a timer or a socket that nobody serves any more.
            fiber.own_thread.iter().filter_map(|_| fiber.job()).for_each(|job| job.abandon());
            fiber.wake();
        }
    }
}

fn abandon(runnable: Runnable) {
    match runnable {
        Runnable::Start(job) => job.discard(Fate::Leak),
        Runnable::Resume(fiber) => fiber.abandon(),
    }
}

/// The monitor's side of a shutdown.
pub(super) struct Teardown {
    /// The latest phase that the parked tasks have been woken for.
    announced: Phase,
    outlived_cancel: usize,
    fewest_alive: usize,
    last_progress: Instant,
}

impl Teardown {
    pub(super) fn new(scheduler: &Scheduler) -> Self {
        scheduler.shutdown.monitor.get_or_init(KernelThread::current);
        Self {
            announced: Phase::Running,
            outlived_cancel: 0,
            fewest_alive: usize::MAX,
            last_progress: Instant::now(),
        }
    }

    pub(super) fn advance(&mut self, scheduler: &Scheduler, poller: &Poller, now: Instant) {
        if matches!(scheduler.phase(), Phase::Running | Phase::Stopped) {
            return;
        }
        let mut tasks = scheduler.stats().tasks;
        let overdue = scheduler.shutdown.deadline.lock().is_some_and(|deadline| deadline <= now);
        if scheduler.phase() == Phase::Cancelling && (overdue || tasks.alive == 0) {
            self.outlived_cancel = tasks.alive;
            scheduler.enter(Phase::Unwinding);
            tasks = scheduler.stats().tasks;
        }
        if self.announced < scheduler.phase() {
            self.announced = scheduler.phase();
            scheduler.pool.fibers().into_iter().for_each(Wake::wake);
            self.last_progress = Instant::now();
        }
        if tasks.alive < self.fewest_alive {
            (self.fewest_alive, self.last_progress) = (tasks.alive, Instant::now());
        }
        let grace = if tasks.blocking + tasks.unannounced >= tasks.alive { DETACHED_GRACE } else { GRACE };
        if self.announced == Phase::Unwinding && (tasks.alive == 0 || self.last_progress + grace <= now) {
            self.stop(scheduler, poller, tasks.running + tasks.blocking + tasks.unannounced > 0);
        }
    }

    fn stop(&self, scheduler: &Scheduler, poller: &Poller, holding_threads: bool) {
        scheduler.enter(Phase::Stopped);
        scheduler.idle.roster().stop();
        for processor in &scheduler.processors {
            processor.core.lock().disown();
        }
        while let Some(sleeper) = { scheduler.idle.roster().dismiss() } {
            sleeper.parker.unpark();
        }
        poller.interrupt();

        let queued = scheduler.take_all_queued();
        let unstarted = queued.iter().filter_map(|runnable| match runnable {
            Runnable::Start(job) if !job.is_claimed() => Some(Arc::clone(job)),
            _ => None,
        });
        let started = scheduler.pool.fibers().into_iter().filter_map(|fiber| fiber.job());
        let mut left: Vec<_> = started.filter(|job| !job.is_finished()).chain(unstarted).collect();
        left.sort_by_key(|job| job.id());
        left.dedup_by_key(|job| job.id());
        *scheduler.shutdown.leftovers.lock() =
            Some(Leftovers { outlived_cancel: self.outlived_cancel, left, holding_threads });

        // Only now, when nothing waits on the monitor any more, may it run a joiner's foreign waker.
        let mut woken = Vec::new();
        poller.shut_down(&mut woken);
        woken.into_iter().for_each(Waker::wake);
        scheduler.abandon_all(queued);
    }

    /// The last step, once the workers have gone.
    pub(super) fn finish(self, scheduler: &Scheduler) {
        scheduler.abandon_all(scheduler.take_all_queued());
    }
}
