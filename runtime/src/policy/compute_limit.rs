//! Keeps CPU-bound tasks from getting a thread each.
//!
//! A task that computes past its time slice loses its processor and keeps its thread. While too many do,
//! there is a **hold**: no processor starts on bulk work, which may be more of the same. They may be waiting for
//! that work, so a hold that lasts raises the limit by one.

use super::tuning::{COMPUTING_PER_PROCESSOR, LONG_BLOCK};
use std::time::Instant;

pub(crate) struct ComputeLimit {
    processors: usize,
    limit: usize,
    held_since: Option<Instant>,
}

impl ComputeLimit {
    pub(crate) fn new(processors: usize) -> Self {
        Self { processors, limit: 0, held_since: None }
    }

    /// Returns whether to hold, given how many threads are `computing` without a processor.
    pub(crate) fn update(&mut self, computing: usize, now: Instant) -> bool {
        self.limit =
            self.limit.min(computing + self.processors).max(COMPUTING_PER_PROCESSOR * self.processors);
        // In proportion to their number, so that threads grow with the square root of the time.
        let patience = 2 * LONG_BLOCK * computing as u32;
        if computing >= self.limit && now - *self.held_since.get_or_insert(now) >= patience {
            self.limit = computing + 1;
        }
        self.held_since = self.held_since.filter(|_| computing >= self.limit);
        self.held_since.is_some()
    }
}
