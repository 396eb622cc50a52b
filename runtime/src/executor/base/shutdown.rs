//! Shutting a runtime down. The monitor drives it, so it goes on whoever asked for it.
//!
//! A started task is never dropped or force-unwound. It is woken in the normal way, and its
//! wait sees the phase. What is still parked after the grace is leaked whole, stack and all, since
//! other threads may borrow from it.
//!
//! A task in one of std's locks cannot be unwound, nor leaked: the lock may be handed to it. It stays
//! parked as a **straggler**, and goes on when it is woken, on a thread of its own. The monitor stays for that.

use super::fiber::{Fiber, Runnable};
use super::interface::{Executor, Listing};
use super::shared::{Leftovers, Phase};
use crate::time;
use std::sync::Arc;
use std::task::Wake;
use std::time::{Duration, Instant};

/// How long unwinding may go on without any task ending.
const GRACE: Duration = Duration::from_secs(1);
/// The same when every task left has a thread of its own or will get one, and so needs no processor.
const DETACHED_GRACE: Duration = Duration::from_millis(100);

/// An executor's part in a shutdown, once the phase is `Stopped`.
pub(crate) trait Stop {
    /// Sends the workers home, and empties the run queues. It must run no user code.
    fn halt(&self) -> Vec<Runnable>;

    /// Wakes all that wait on a socket, and gives up on `queued`.
    fn abandon(&self, queued: Vec<Runnable>);
}

/// The monitor's side of a shutdown.
pub(crate) struct Teardown {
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
    pub(super) fn new() -> Self {
        Self {
            announced: Phase::Running,
            outlived_cancel: 0,
            fewest_alive: usize::MAX,
            last_progress: time::now(),
            foreign_waits: None,
            stragglers: Vec::new(),
        }
    }

    pub(crate) fn advance(&mut self, executor: &dyn Executor, part: &impl Stop, now: Instant) {
        let shared = executor.shared();
        if matches!(shared.phase(), Phase::Running | Phase::Stopped) {
            return;
        }
        let mut tasks = executor.snapshot().tasks;
        let overdue = shared.cancel_until.lock().is_some_and(|deadline| deadline <= now);
        if shared.phase() == Phase::Cancelling && (overdue || tasks.alive == 0) {
            self.outlived_cancel = tasks.alive;
            shared.enter(Phase::Unwinding);
            tasks = executor.snapshot().tasks;
        }
        if self.announced < shared.phase() {
            self.announced = shared.phase();
            executor.registry().fibers().into_iter().for_each(Wake::wake);
            self.last_progress = time::now();
        }
        if tasks.alive < self.fewest_alive {
            (self.fewest_alive, self.last_progress, self.foreign_waits) = (tasks.alive, time::now(), None);
        }
        if self.announced < Phase::Unwinding || tasks.alive > 0 && now < self.last_progress + DETACHED_GRACE {
            return;
        }
        let foreign_waits = *self.foreign_waits.get_or_insert_with(|| stragglers(executor).len());
        let detached = tasks.blocking + tasks.unannounced + foreign_waits;
        if detached >= tasks.alive || self.last_progress + GRACE <= now {
            self.stop(executor, part, tasks.running + detached > 0);
        }
    }

    fn stop(&self, executor: &dyn Executor, part: &impl Stop, holding_threads: bool) {
        executor.shared().enter(Phase::Stopped);
        let (queued, mut listing) = (part.halt(), Listing::default());
        queued.iter().for_each(|runnable| listing.add(runnable));
        let started = executor.registry().fibers().into_iter().filter_map(|fiber| fiber.task());
        let mut left: Vec<_> = started.filter(|task| !task.is_finished()).chain(listing.tasks).collect();
        left.sort_by_key(|task| task.id());
        *executor.shared().leftovers.lock() =
            Some(Leftovers { outlived_cancel: self.outlived_cancel, left, holding_threads });

        // Only now, when nothing waits on the monitor any more, may it run a joiner's foreign waker.
        part.abandon(queued);
        abandon_parked(executor);
    }

    /// The last step, once the workers have gone. Returns false while there are stragglers.
    pub(super) fn finish(&mut self, executor: &dyn Executor, part: &impl Stop) -> bool {
        while self.stragglers.pop_if(|fiber| !fiber.status.is_in_foreign_wait()).is_some() {}
        if self.stragglers.is_empty() {
            part.abandon(part.halt());
            abandon_parked(executor);
            self.stragglers = stragglers(executor);
        }
        self.stragglers.is_empty()
    }
}

/// Tells the joiners of every parked task that can no longer run.
fn abandon_parked(executor: &dyn Executor) {
    let fibers = executor.registry().fibers().into_iter();
    for fiber in fibers.filter(|fiber| fiber.is_parked() && !fiber.waits_for_foreign_wake()) {
        // A stopped executor abandons a fiber that is woken. A task with its own thread goes on there, but may
        // wait for a timer or a socket that nobody serves any more.
        if fiber.state.is_blocked() && !fiber.status.is_in_foreign_wait() {
            fiber.task().into_iter().for_each(|task| task.abandon());
        }
        fiber.wake();
    }
}

fn stragglers(executor: &dyn Executor) -> Vec<Arc<Fiber>> {
    let mut fibers = executor.registry().fibers();
    fibers.retain(|fiber| fiber.status.is_in_foreign_wait());
    fibers
}
