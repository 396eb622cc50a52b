//! Shutting a runtime down. The monitor drives it, so it goes on whoever asked for it.
//!
//! A started task is never dropped or force-unwound. It is woken in the normal way, and its
//! wait sees the phase. What is still parked after the grace is leaked whole, stack and all, since
//! other threads may borrow from it.
//!
//! A task in one of std's locks cannot be unwound, nor leaked: the lock may be handed to it. It stays
//! parked as a **straggler**, and goes on when it is woken, on a thread of its own. The monitor stays for that.

use super::fiber::{Fiber, Ready};
use super::job::{Fate, Job};
use super::processor::Runnable;
use super::threads::Role;
use super::worker::Worker;
use super::{Scheduler, take_injected};
use crate::sys::Lock;
use crate::sys::thread::KernelThread;
use greenroom_netpoll::Poller;
use std::rc::Rc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::*, fence};
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

/// How long unwinding may go on without any task ending.
const GRACE: Duration = Duration::from_secs(1);
/// The same when every task left has a thread of its own or will get one, and so needs no processor.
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
    /// Stragglers that have been woken.
    resumable: Lock<Vec<Ready>>,
}

/// What a shutdown did not end in good order.
pub(crate) struct Leftovers {
    /// Tasks that were alive when cancelling ended.
    pub outlived_cancel: usize,
    /// Tasks that were alive when the runtime stopped.
    pub left: Vec<Arc<Job>>,
    /// Whether any of them is still on a thread, or may yet need one.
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

    pub(super) fn is_monitor(&self, thread: KernelThread) -> bool {
        self.shutdown.monitor.get() == Some(&thread)
    }

    /// Whether every thread of the runtime has gone.
    pub(crate) fn is_gone(&self) -> bool {
        self.shutdown.monitor.get().is_some_and(|monitor| monitor.is_gone())
    }

    pub(super) fn abandon_injected(&self) {
        let requests = &self.shutdown.abandon_requests;
        let mut pending = usize::from(requests.fetch_add(1, AcqRel) == 0);
        while pending > 0 {
            self.take_all_injected().into_iter().for_each(|runnable| self.abandon(runnable));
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
        queued.into_iter().for_each(|runnable| self.abandon(runnable));
        for fiber in self
            .pool
            .fibers()
            .into_iter()
            .filter(|fiber| fiber.is_parked() && !fiber.waits_for_foreign_wake())
        {
            // This sends a fiber to the injector, and so to `abandon`. A task with its own thread goes on
            // there, but may wait for a timer or a socket that nobody serves any more.
            fiber
                .job()
                .filter(|_| fiber.state.is_blocked() && !fiber.record.is_in_foreign_wait())
                .into_iter()
                .for_each(|job| job.abandon());
            fiber.wake();
        }
    }

    fn abandon(&self, runnable: Runnable) {
        match runnable {
            Runnable::Start(job) => job.discard(Fate::Leak),
            Runnable::Resume(fiber) if fiber.record.is_in_foreign_wait() => {
                self.shutdown.resumable.lock().push(fiber);
                self.idle.monitor.unpark();
            }
            Runnable::Resume(fiber) => fiber.abandon(),
        }
    }

    fn stragglers(&self) -> Vec<Arc<Fiber>> {
        let mut fibers = self.pool.fibers();
        fibers.retain(|fiber| fiber.record.is_in_foreign_wait());
        fibers
    }
}

/// The monitor's side of a shutdown.
pub(super) struct Teardown {
    /// The latest phase that the parked tasks have been woken for.
    announced: Phase,
    outlived_cancel: usize,
    fewest_alive: usize,
    last_progress: Instant,
    /// How many tasks were in foreign waits, if they have been counted since the last progress.
    foreign_waits: Option<usize>,
    stragglers: Vec<Arc<Fiber>>,
}

impl Teardown {
    pub(super) fn new(scheduler: &Scheduler) -> Self {
        scheduler.shutdown.monitor.get_or_init(KernelThread::current);
        Self {
            announced: Phase::Running,
            outlived_cancel: 0,
            fewest_alive: usize::MAX,
            last_progress: Instant::now(),
            foreign_waits: None,
            stragglers: Vec::new(),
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
            (self.fewest_alive, self.last_progress, self.foreign_waits) = (tasks.alive, Instant::now(), None);
        }
        if self.announced < Phase::Unwinding || tasks.alive > 0 && now < self.last_progress + DETACHED_GRACE {
            return;
        }
        let foreign_waits = *self.foreign_waits.get_or_insert_with(|| scheduler.stragglers().len());
        let detached = tasks.blocking + tasks.unannounced + foreign_waits;
        if detached >= tasks.alive || self.last_progress + GRACE <= now {
            self.stop(scheduler, poller, tasks.running + detached > 0);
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

    /// Once the runtime has stopped: finds threads for the stragglers that have been woken. Returns false
    /// if one must wait for that.
    pub(super) fn resume_stragglers(scheduler: &Arc<Scheduler>) -> bool {
        let resumable = &scheduler.shutdown.resumable;
        while let Some(fiber) = { resumable.lock().pop() } {
            // It comes back if the OS refuses the thread.
            let parcel = Arc::new(Lock::new(Some(fiber)));
            let delivered = Arc::clone(&parcel);
            let resume = move |worker: &Rc<Worker>| {
                let fiber = delivered.lock().take();
                fiber.into_iter().for_each(|fiber| worker.execute(Runnable::Resume(fiber)));
            };
            if !(scheduler.threads.reserve(Role::Worker) && scheduler.start_reporting(resume)) {
                resumable.lock().extend(parcel.lock().take());
                return false;
            }
        }
        true
    }

    /// The last step, once the workers have gone. Returns false while there are stragglers.
    pub(super) fn finish(&mut self, scheduler: &Scheduler) -> bool {
        while self.stragglers.pop_if(|fiber| !fiber.record.is_in_foreign_wait()).is_some() {}
        if self.stragglers.is_empty() {
            scheduler.abandon_all(scheduler.take_all_queued());
            self.stragglers = scheduler.stragglers();
        }
        self.stragglers.is_empty()
    }
}
