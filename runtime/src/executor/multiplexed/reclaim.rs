//! Gives back the threads, fibers and queue space that have gone unused for the keep-alive.

use super::idle::has_spare_worker;
use super::processor::Processor;
use super::scheduler::Scheduler;
use crate::executor::base::{Phase, Ready, Role, Shortage};
use crate::identity::Retirement;
use crate::time;
use std::mem;
use std::time::{Duration, Instant};

/// A retirement that takes longer is in a slow destructor, and is no longer waited for.
const PATIENCE: Duration = Duration::from_millis(10);
/// How soon to look again at a slow retirement, or to retry one that got no thread.
const RETRY: Duration = Duration::from_millis(20);
/// A runtime that is idle between requests would otherwise go to the shared pool for each.
const COLLECTION_INTERVAL: Duration = Duration::from_millis(100);
/// After this many retirements, `malloc` holds enough freed memory to be asked for it.
const WORTH_TRIMMING: usize = 1000;

#[derive(Default)]
pub(super) struct Reclaimer {
    /// With the time that it began. One at a time, since the cap keeps room for only one.
    retirement: Option<(Retirement, Instant)>,
    retired_since_trim: usize,
    last_collection: Option<Instant>,
    last_shrink: Option<Instant>,
}

impl Reclaimer {
    /// Works until `deadline` at the latest, and returns when there is more to do. In a `quiet`
    /// runtime the processors' own spare fibers start to age too.
    pub(super) fn work(&mut self, scheduler: &Scheduler, quiet: bool, deadline: Instant) -> Option<Instant> {
        let stopped = scheduler.shared.phase() == Phase::Stopped;
        let keep_alive = if stopped { Duration::ZERO } else { scheduler.shared.config.keep_alive };
        let next_collection = quiet.then(|| self.collect_spares(scheduler, keep_alive)).flatten();
        // An idle runtime gets here too, since its last stack is retired a keep-alive after the last burst.
        if self.last_shrink.is_none_or(|last| time::since(last) >= keep_alive) {
            self.last_shrink = Some(time::now());
            for processor in &scheduler.processors {
                processor.state.lock().queue.shrink();
                processor.timers.shrink();
            }
        }
        let next_worker = dismiss_workers(scheduler, keep_alive);
        let next_fiber = self.retire_fibers(scheduler, keep_alive, deadline);
        [next_collection, next_worker, next_fiber].into_iter().flatten().min()
    }

    /// Moves the processors' spare fibers to the pool, or else returns when to.
    fn collect_spares(&mut self, scheduler: &Scheduler, keep_alive: Duration) -> Option<Instant> {
        let (now, interval) = (time::now(), keep_alive.min(COLLECTION_INTERVAL));
        if let Some(due) = self.last_collection.map(|last| last + interval).filter(|&due| now < due) {
            return Some(due);
        }
        for processor in &scheduler.processors {
            let spares = mem::take(&mut processor.state.lock().spares);
            if !spares.is_empty() {
                self.last_collection = Some(now);
                scheduler.pool.put(spares);
            }
        }
        None
    }

    pub(super) fn is_done(&self, scheduler: &Scheduler) -> bool {
        let has_no_spare = |processor: &Processor| processor.state.lock().spares.is_empty();
        self.retirement.is_none()
            && scheduler.pool.oldest().is_none()
            && scheduler.processors.iter().all(has_no_spare)
    }

    fn retire_fibers(
        &mut self,
        scheduler: &Scheduler,
        keep_alive: Duration,
        deadline: Instant,
    ) -> Option<Instant> {
        let next_expiry = || scheduler.pool.oldest()?.checked_add(keep_alive);
        loop {
            if let Some((retirement, since)) = self.retirement.take() {
                if let Err(retirement) = retirement.finish_by(deadline.min(since + PATIENCE)) {
                    self.retirement = Some((retirement, since));
                    return Some(if time::since(since) < PATIENCE { deadline } else { time::now() + RETRY });
                }
                scheduler.shared.threads.release(Role::Helper);
            }
            let (expiry, now) = (next_expiry()?, time::now());
            if expiry > now || now >= deadline {
                return Some(expiry);
            }
            if !scheduler.shared.threads.reserve(Role::Helper) {
                return Some(now + RETRY);
            }
            let fiber = scheduler.pool.take_oldest();
            let last_for_now = next_expiry().is_none_or(|expiry| expiry > now);
            let Some(retirement) = fiber.and_then(|fiber| self.retire(scheduler, fiber, last_for_now)) else {
                scheduler.shared.threads.release(Role::Helper);
                return Some(now + RETRY);
            };
            self.retirement = Some((retirement, now));
        }
    }

    fn retire(&mut self, scheduler: &Scheduler, fiber: Ready, last_for_now: bool) -> Option<Retirement> {
        let (key, trim_heap) = (fiber.key, last_for_now && self.retired_since_trim >= WORTH_TRIMMING);
        match fiber.retire(trim_heap) {
            Ok(retirement) => {
                scheduler.registry.remove(key);
                self.retired_since_trim = if trim_heap { 0 } else { self.retired_since_trim + 1 };
                Some(retirement)
            }
            Err((fiber, error)) => {
                scheduler.shared.report(Shortage::Threads, &error);
                scheduler.pool.put([fiber]);
                None
            }
        }
    }
}

/// Returns when the next spare worker is due to exit.
fn dismiss_workers(scheduler: &Scheduler, keep_alive: Duration) -> Option<Instant> {
    while scheduler.shared.threads.census().workers > scheduler.processors.len() {
        let mut lists = Some(scheduler.idle.all_lists()).filter(|lists| has_spare_worker(lists))?;
        let sleeps = lists.iter_mut().filter_map(|list| Some((list.oldest_sleep()?, list)));
        let (since, list) = sleeps.min_by_key(|(since, _)| *since)?;
        let due = since.checked_add(keep_alive)?;
        if due > time::now() {
            return Some(due);
        }
        let sleeper = list.dismiss()?;
        drop(lists);
        // A permit that a processor keeps may have counted on this thread.
        scheduler.shared.admission.collect_all();
        sleeper.parker.unpark();
    }
    None
}
