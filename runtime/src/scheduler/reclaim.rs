//! Gives back the threads, fibers and queue space that have gone unused for the keep-alive.

use super::fiber::Ready;
use super::threads::Role;
use super::{Phase, Scheduler, Shortage};
use crate::identity::Retirement;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A retirement that takes longer is in a slow destructor, and is no longer waited for.
const PATIENCE: Duration = Duration::from_millis(10);
/// How soon to look again at a slow retirement, or to retry one that got no thread.
const RETRY: Duration = Duration::from_millis(20);
/// After this many retirements, `malloc` holds enough freed memory to be asked for it.
const WORTH_TRIMMING: usize = 1000;
/// Capacity that a processor's queues keep.
const IDLE_CAPACITY: usize = 4096;

#[derive(Default)]
pub(super) struct Reclaimer {
    /// With the time that it began. One at a time, since the cap keeps room for only one.
    retirement: Option<(Retirement, Instant)>,
    retired_since_trim: usize,
    last_shrink: Option<Instant>,
}

impl Reclaimer {
    /// Works until `deadline` at the latest, and returns when there is more to do. In a `quiet`
    /// runtime the processors' own spare fibers start to age too.
    pub(super) fn work(&mut self, scheduler: &Scheduler, quiet: bool, deadline: Instant) -> Option<Instant> {
        let stopped = scheduler.phase() == Phase::Stopped;
        let keep_alive = if stopped { Duration::ZERO } else { scheduler.config.keep_alive };
        if quiet {
            for processor in &scheduler.processors {
                scheduler.pool.put(None, processor.core.lock().spares.drain(..));
            }
        }
        // An idle runtime gets here too, since its last stack is retired a keep-alive after the last burst.
        if self.last_shrink.is_none_or(|last| last.elapsed() >= keep_alive) {
            self.last_shrink = Some(Instant::now());
            scheduler.processors.iter().for_each(|processor| processor.shrink());
        }
        let next_worker = dismiss_workers(scheduler, keep_alive);
        let next_fiber = self.retire_fibers(scheduler, keep_alive, deadline);
        next_worker.into_iter().chain(next_fiber).min()
    }

    pub(super) fn is_done(&self, scheduler: &Scheduler) -> bool {
        self.retirement.is_none() && scheduler.pool.oldest().is_none()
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
                    return Some(if since.elapsed() < PATIENCE { deadline } else { Instant::now() + RETRY });
                }
                scheduler.threads.release(Role::Helper);
            }
            let (expiry, now) = (next_expiry()?, Instant::now());
            if expiry > now || now >= deadline {
                return Some(expiry);
            }
            if !scheduler.threads.reserve(Role::Helper) {
                return Some(now + RETRY);
            }
            let fiber = scheduler.pool.take_oldest();
            let last_for_now = next_expiry().is_none_or(|expiry| expiry > now);
            let Some(retirement) = fiber.and_then(|fiber| self.retire(scheduler, fiber, last_for_now)) else {
                scheduler.threads.release(Role::Helper);
                return Some(now + RETRY);
            };
            self.retirement = Some((retirement, now));
        }
    }

    fn retire(&mut self, scheduler: &Scheduler, fiber: Ready, last_for_now: bool) -> Option<Retirement> {
        let (key, trim_heap) = (fiber.key, last_for_now && self.retired_since_trim >= WORTH_TRIMMING);
        match fiber.retire(trim_heap) {
            Ok(retirement) => {
                scheduler.pool.unregister(key);
                self.retired_since_trim = if trim_heap { 0 } else { self.retired_since_trim + 1 };
                Some(retirement)
            }
            Err((fiber, error)) => {
                scheduler.report(Shortage::Threads, &error);
                scheduler.pool.put(fiber.stack_size, [fiber]);
                None
            }
        }
    }
}

pub(super) fn shrink_if_sparse<T>(queue: &mut VecDeque<T>) {
    if queue.len() < queue.capacity() / 4 {
        queue.shrink_to(IDLE_CAPACITY);
    }
}

/// Returns when the next spare worker is due to leave.
fn dismiss_workers(scheduler: &Scheduler, keep_alive: Duration) -> Option<Instant> {
    loop {
        let mut roster = scheduler.idle.roster();
        let due = roster.next_dismissal(keep_alive)?;
        if due > Instant::now() {
            return Some(due);
        }
        let sleeper = roster.dismiss()?;
        drop(roster);
        sleeper.parker.unpark();
    }
}
