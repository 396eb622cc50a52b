//! Gives back the threads and fibers that have gone unused for the keep-alive.

use super::threads::Role;
use super::{Phase, Scheduler, Shortage};
use crate::identity::Retirement;
use std::time::{Duration, Instant};

/// A retirement that takes longer is stuck in a destructor, and the next one starts beside it.
const PATIENCE: Duration = Duration::from_millis(10);
/// How soon to look again at a stuck retirement, or to retry one that got no thread.
const RETRY: Duration = Duration::from_millis(20);
/// After this many retirements, `malloc` holds enough freed memory to be asked for it.
const WORTH_TRIMMING: usize = 1000;

#[derive(Default)]
pub(super) struct Reclaimer {
    /// With the time that each began. Newest last.
    retirements: Vec<(Retirement, Instant)>,
    retired_since_trim: usize,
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
        let next_worker = dismiss_workers(scheduler, keep_alive);
        let next_fiber = self.retire_fibers(scheduler, keep_alive, deadline);
        next_worker.into_iter().chain(next_fiber).min()
    }

    pub(super) fn is_done(&self, scheduler: &Scheduler) -> bool {
        self.retirements.is_empty() && scheduler.pool.oldest().is_none()
    }

    fn retire_fibers(
        &mut self,
        scheduler: &Scheduler,
        keep_alive: Duration,
        deadline: Instant,
    ) -> Option<Instant> {
        let next_expiry = || scheduler.pool.oldest()?.checked_add(keep_alive);
        loop {
            self.collect(scheduler, deadline);
            let now = Instant::now();
            if self.retirements.last().is_some_and(|(_, since)| now - *since < PATIENCE) {
                return Some(now);
            }
            match next_expiry() {
                Some(expiry) if expiry <= now && now < deadline => {}
                expiry if self.retirements.is_empty() => return expiry,
                expiry => return expiry.into_iter().chain([now + RETRY]).min(),
            }
            if !scheduler.threads.reserve(Role::Helper) {
                return Some(now + RETRY);
            }
            let started = scheduler.pool.take_oldest().and_then(|fiber| {
                let last_for_now = next_expiry().is_none_or(|expiry| expiry > now);
                let trim_heap = last_for_now && self.retired_since_trim >= WORTH_TRIMMING;
                self.retired_since_trim = if trim_heap { 0 } else { self.retired_since_trim + 1 };
                let key = fiber.key;
                let retirement = fiber.retire(trim_heap).map_err(|(fiber, error)| {
                    scheduler.report(Shortage::Threads, &error);
                    scheduler.pool.put(fiber.stack_size, [fiber]);
                });
                retirement.inspect(|_| scheduler.pool.unregister(key)).ok()
            });
            let Some(retirement) = started else {
                scheduler.threads.release(Role::Helper);
                return Some(now + RETRY);
            };
            self.retirements.push((retirement, now));
        }
    }

    /// Frees what has finished retiring. Waits, until `deadline`, only for one that is not stuck.
    fn collect(&mut self, scheduler: &Scheduler, deadline: Instant) {
        for (retirement, since) in std::mem::take(&mut self.retirements) {
            match retirement.finish_by(deadline.min(since + PATIENCE)) {
                Ok(()) => scheduler.threads.release(Role::Helper),
                Err(retirement) => self.retirements.push((retirement, since)),
            }
        }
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
