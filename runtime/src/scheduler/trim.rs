//! Gives back the pages that deep calls have left on stacks, once in each keep-alive.
//!
//! The monitor trims a stack that is parked or spare. One that is in use is asked to trim itself.

use super::Scheduler;
use super::fiber::{Fiber, Ready};
use super::sweep::Sweep;
use crate::sys::stack;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// In place of a shorter keep-alive.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

const USED: u8 = 0;
/// It has not run since it was trimmed.
const TRIMMED: u8 = 1;
/// It is to trim itself when it next runs.
const ASKED: u8 = 2;

/// What is known of how deep a stack has been.
#[derive(Default)]
pub(super) struct Depth(AtomicU8);

impl Fiber {
    /// For the fiber itself, before it runs task code.
    #[inline(always)]
    pub(super) fn note_use(&self) {
        #[cold]
        fn note_first_use(fiber: &Fiber) {
            if fiber.depth.0.swap(USED, Relaxed) == ASKED {
                stack::release_below_caller(&fiber.memory);
            }
        }
        if self.depth.0.load(Relaxed) != USED {
            note_first_use(self);
        }
    }

    fn may_be_deep(&self) -> bool {
        self.depth.0.load(Relaxed) != TRIMMED
    }
}

fn trim(fiber: &Ready) {
    if fiber.may_be_deep() {
        fiber.release_unused_stack();
        fiber.depth.0.store(TRIMMED, Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Trimmer {
    /// How much had run when the last sweep began.
    activity: u64,
    due: Option<Instant>,
    sweep: Option<Sweep>,
    rested: Option<Instant>,
}

impl Trimmer {
    /// Returns when there is more to do.
    pub(super) fn work(&mut self, scheduler: &Scheduler, now: Instant) -> Option<Instant> {
        if let Some(sweep) = &mut self.sweep {
            let if_deep = |fiber: &Arc<Fiber>| fiber.may_be_deep().then(|| Arc::clone(fiber));
            if sweep.step(&scheduler.pool, if_deep, |fibers| fibers.iter().for_each(trim_or_ask)) {
                return Some(now);
            }
            self.rested = self.sweep.take().map(|sweep| sweep.rested());
        }
        match self.due {
            None if scheduler.pool.has_identities() && activity(scheduler) != self.activity => {
                let due = now.checked_add(scheduler.config.keep_alive.max(SHORTEST_INTERVAL));
                self.due = due.map(|due| due.max(self.rested.unwrap_or(due)));
            }
            Some(due) if due <= now => {
                (self.activity, self.due, self.sweep) = (activity(scheduler), None, Some(Sweep::default()));
                trim_spares(scheduler);
                return Some(now);
            }
            _ => {}
        }
        self.due
    }
}

fn activity(scheduler: &Scheduler) -> u64 {
    let cores = scheduler.processors.iter().map(|processor| processor.core.lock());
    cores.map(|core| core.slices + core.counts.parks).sum()
}

fn trim_or_ask(fiber: &Arc<Fiber>) {
    match fiber.detain() {
        Some(detained) => trim(detained.fiber()),
        None => fiber.depth.0.store(ASKED, Relaxed),
    }
}

/// A busy processor's spares never age. Those in the pool are used again or retired.
fn trim_spares(scheduler: &Scheduler) {
    for processor in &scheduler.processors {
        let spares = std::mem::take(&mut processor.core.lock().spares);
        spares.iter().for_each(trim);
        scheduler.pool.put(None, spares);
    }
}
