//! Gives back the pages that deep calls have left on stacks, once in each keep-alive.
//!
//! The monitor trims a stack that is parked or spare. One that is in use is asked to trim itself.

use super::scheduler::Scheduler;
use crate::executor::base::{Depth, Fiber, Ready, Sweep};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// In place of a shorter keep-alive.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// About what it costs to find nothing to give back. Freeing pages takes far longer, but less than their faults
/// took the task, and must not put off the next sweep.
const VAIN_TRIM: Duration = Duration::from_micros(1);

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
            let if_deep =
                |fiber: &Arc<Fiber>| (fiber.depth.load() != Depth::Trimmed).then(|| Arc::clone(fiber));
            if let Some(fibers) = sweep.step(&scheduler.registry, if_deep) {
                fibers.iter().for_each(trim_or_ask);
                sweep.charge(VAIN_TRIM * fibers.len() as u32);
                return Some(now);
            }
            self.rested = self.sweep.take().map(|sweep| sweep.rested());
        }
        match self.due {
            None if activity(scheduler) != self.activity => {
                let due = now.checked_add(scheduler.shared.config.keep_alive.max(SHORTEST_INTERVAL));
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
    let states = scheduler.processors.iter().map(|processor| processor.state.lock());
    states.map(|state| state.queue.runs() + state.counts.parks).sum()
}

fn trim_or_ask(fiber: &Arc<Fiber>) {
    match fiber.detain() {
        Some(detained) => detained.fiber().trim(),
        None => fiber.depth.store(Depth::ToTrim),
    }
}

/// A busy processor's spares never age. Those in the pool are used again or retired.
fn trim_spares(scheduler: &Scheduler) {
    for processor in &scheduler.processors {
        let spares = std::mem::take(&mut processor.state.lock().spares);
        spares.iter().for_each(Ready::trim);
        scheduler.pool.put(spares);
    }
}
