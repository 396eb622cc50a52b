//! Visiting every fiber from the monitor, a few at a time, and seldom if there are many.

use super::fiber::Fiber;
use super::registry::Registry;
use crate::sys::thread::KernelThread;
use crate::time;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How many fibers the monitor examines in one tick.
const STEP: usize = 512;
/// A sweep is followed by a rest this many times as long, so that its share of a core is bounded.
const REST_FACTOR: u32 = 200;

#[derive(Default)]
pub(crate) struct Sweep {
    next_key: usize,
    spent: Duration,
}

impl Sweep {
    /// What `examine`, which must be quick, makes of the next few. `None` when all are done.
    pub(crate) fn step<T>(
        &mut self,
        registry: &Registry,
        examine: impl FnMut(&Arc<Fiber>) -> Option<T>,
    ) -> Option<Vec<T>> {
        let keys = self.next_key..self.next_key + STEP;
        self.next_key = keys.end;
        self.timed(|| registry.examine(keys, examine))
    }

    pub(crate) fn charge(&mut self, time: Duration) {
        self.spent += time;
    }

    /// Counts `work` as part of the sweep.
    pub(crate) fn timed<R>(&mut self, work: impl FnOnce() -> R) -> R {
        // Not the wall clock, which also counts the time that the monitor waits for a core.
        let thread = KernelThread::current();
        let (began, result) = (thread.cpu_time(), work());
        self.spent += thread.cpu_time() - began;
        result
    }

    /// When the next may begin.
    pub(crate) fn rested(&self) -> Instant {
        time::now() + self.spent * REST_FACTOR
    }
}
