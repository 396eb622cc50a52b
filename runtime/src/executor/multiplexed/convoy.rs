//! A task that was made to yield may hold a lock whose waiters block their threads, as a C library's do.
//! Each waiter would then cost a thread, and at the cap the holder would never run again.
//!
//! So when a worker is caught blocked, such tasks run before any other gets its thread, and for a while
//! no task is made to yield. Time slices still share out the processors.

use super::scheduler::{Preemption, Scheduler};
use crate::executor::base::Runnable;
use crate::policy::tuning::LONG_BLOCK;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

#[derive(Default)]
pub(super) struct Convoy {
    /// A task that is moving between queues is missed by one search, and found by the next.
    must_search_again: bool,
    /// Until then, the threads that are blocked get the lock one after another.
    draining_until: Option<Instant>,
}

impl Convoy {
    /// Call it before a blocked worker's processor goes to another.
    pub(super) fn caught_blocked(&mut self, scheduler: &Scheduler, processor: usize, now: Instant) {
        let has_preempted = scheduler.has_preempted.swap(false, Relaxed);
        if !(std::mem::replace(&mut self.must_search_again, has_preempted) || has_preempted) {
            return;
        }
        let queue = &scheduler.processors[processor].state;
        // An injector cannot be looked into, so this processor takes over what is there.
        for (line, runnable) in scheduler.take_all_injected() {
            queue.lock().queue.push(line, runnable);
        }
        let was_preempted = |task: &Runnable| matches!(task, Runnable::Resume(fiber) if fiber.status.made_to_yield.load(Relaxed));
        let processors = scheduler.processors.iter();
        let found =
            Vec::from_iter(processors.flat_map(|other| other.state.lock().queue.extract(was_preempted)));
        if !found.is_empty() {
            self.draining_until = Some(now + LONG_BLOCK);
            queue.lock().queue.push_first(found);
        }
    }

    /// `blocked` is how many workers are. Near the cap a yield could be the task's last.
    pub(super) fn update(&self, scheduler: &Scheduler, blocked: usize, now: Instant) {
        let preemption = match self.draining_until {
            _ if 2 * blocked >= scheduler.shared.threads.worker_limit() => Preemption::None,
            Some(end) if now < end => Preemption::OnlyComputing,
            _ => Preemption::All,
        };
        if scheduler.preemption.load() != preemption {
            scheduler.preemption.store(preemption);
        }
    }
}
