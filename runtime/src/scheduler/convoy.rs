//! A task that was made to yield may hold a lock whose waiters block their threads, as a C library's do.
//! Each waiter would then cost a thread, and at the cap the holder would never run again.
//!
//! So when a worker is caught blocked, such tasks run before any other gets its thread, and for a while
//! no task is made to yield. Time slices still share out the processors.

use super::idle::{Seat, Stray};
use super::processor::Runnable;
use super::{Scheduler, take_injected};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Long enough for the threads that are blocked to get the lock one after another.
const TRUCE: Duration = Duration::from_millis(10);
/// A task that is moving between queues is missed by one search, and found by the next.
const SEARCHES: u8 = 2;

const ALL_YIELD: u8 = 0;
const COMPUTING_YIELD: u8 = 1;
const NONE_YIELD: u8 = 2;

#[derive(Default)]
pub(super) struct Convoy {
    /// How many more searches may find a task that was made to yield.
    searches: AtomicU8,
    rule: AtomicU8,
}

impl Convoy {
    pub(super) fn note_yield(&self) {
        // Read first, so that the line stays shared between cores.
        if self.searches.load(Relaxed) != SEARCHES {
            self.searches.store(SEARCHES, Relaxed);
        }
    }

    /// Whether the task on this worker may be made to yield. One that was blocked has no processor to give
    /// up, and has most likely just got the lock.
    pub(super) fn allows_yield(&self, seat: &Seat) -> bool {
        match seat.stray.load() {
            None => self.rule.load(Relaxed) == ALL_YIELD,
            Some(Stray::Computing) => self.rule.load(Relaxed) != NONE_YIELD,
            Some(Stray::Blocked) => false,
        }
    }
}

/// The monitor's side.
#[derive(Default)]
pub(super) struct Escort {
    truce_until: Option<Instant>,
}

impl Escort {
    /// Call it before a blocked worker's processor goes to another.
    pub(super) fn caught_blocked(&mut self, scheduler: &Scheduler, processor: usize, now: Instant) {
        let Convoy { searches, rule } = &scheduler.convoy;
        if searches.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err() {
            return;
        }
        let mut found = Vec::new();
        let mut search = |queue: &mut VecDeque<Runnable>| {
            let (yielded, others): (VecDeque<_>, _) = queue.drain(..).partition(Runnable::was_made_to_yield);
            found.extend(yielded);
            queue.extend(others);
        };
        // An injector cannot be looked into, so this processor takes it over.
        for fiber in take_injected(&scheduler.woken, |len| len) {
            scheduler.processors[processor].core.lock().push_event(fiber);
        }
        scheduler
            .processors
            .iter()
            .for_each(|processor| processor.core.lock().queues().into_iter().for_each(&mut search));
        scheduler.throttle.gate.change(search);
        if !found.is_empty() {
            self.truce_until = Some(now + TRUCE);
            rule.fetch_max(COMPUTING_YIELD, Relaxed);
            scheduler.processors[processor].core.lock().push_first(found);
        }
    }

    /// `blocked` is how many workers are. Near the cap a yield could be the task's last.
    pub(super) fn update(&self, scheduler: &Scheduler, blocked: usize, now: Instant) {
        let rule = match self.truce_until {
            _ if 2 * blocked >= scheduler.threads.worker_limit() => NONE_YIELD,
            Some(end) if now < end => COMPUTING_YIELD,
            _ => ALL_YIELD,
        };
        if scheduler.convoy.rule.load(Relaxed) != rule {
            scheduler.convoy.rule.store(rule, Relaxed);
        }
    }
}
