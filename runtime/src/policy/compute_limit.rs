//! Keeps CPU-bound tasks from getting a thread each.
//!
//! A task that computes past its time slice loses its processor and keeps its thread. While too many do,
//! there is a **hold**: no processor starts on bulk work, which may be more of the same. They may be waiting for
//! that work, so a hold that lasts raises the limit.

use super::tuning::{COMPUTING_PER_PROCESSOR, LONG_BLOCK, TIME_SLICE};
use std::time::{Duration, Instant};

pub(crate) struct ComputeLimit {
    processors: usize,
    computing: usize,
    limit: usize,
    held_since: Option<Instant>,
}

impl ComputeLimit {
    pub(crate) fn new(processors: usize) -> Self {
        Self { processors, computing: 0, limit: 0, held_since: None }
    }

    /// Returns whether to hold, given how many threads are `computing` without a processor.
    pub(crate) fn update(&mut self, computing: usize, now: Instant) -> bool {
        let processors = self.processors;
        self.computing = computing;
        self.limit = self.limit.min(computing + processors).max(COMPUTING_PER_PROCESSOR * processors);
        // In proportion to their number, so that threads grow with the square root of the time.
        let patience = 4 * LONG_BLOCK * computing as u32 / processors as u32;
        if computing >= self.limit && now - *self.held_since.get_or_insert(now) >= patience {
            (self.limit, self.held_since) = ((computing + 1).min(self.limit + processors), Some(now));
        }
        self.held_since = self.held_since.filter(|_| computing >= self.limit);
        self.held_since.is_some()
    }

    /// The CPU time after which a task that is in the way loses its processor.
    pub(crate) fn time_slice(&self, has_spare_thread: impl FnOnce() -> bool) -> Duration {
        // The kernel can charge any task a few milliseconds of its own work, which must not start the first thread.
        if self.computing == 0 && !has_spare_thread() {
            return 3 * TIME_SLICE;
        }
        // A hold does not stop arrivals. If they too compute, longer slices turn them into a crowd, which it does.
        let excess = self.computing.saturating_sub(self.limit + self.processors).div_ceil(self.processors);
        TIME_SLICE * (1 + excess as u32).saturating_pow(2)
    }
}
