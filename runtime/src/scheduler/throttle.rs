//! Keeps CPU-bound tasks from getting a thread each.
//!
//! A task that computes without stopping loses its processor and keeps its thread. Once there are
//! enough of those, tasks from the same spawn sites wait at a gate. It opens when one of them
//! stops, and now and then regardless, because they may be waiting for each other.

use super::gate::Gate;
use super::job::Site;
use crate::sys::Lock;
use std::collections::HashSet;
use std::ptr;
use std::time::{Duration, Instant};

const COMPUTING_PER_PROCESSOR: usize = 2;
/// Multiplied by the number computing, so that threads grow with the square root of the wait.
const TRICKLE_STEP: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Throttle {
    pub gate: Gate,
    /// The addresses of sites whose tasks have been caught computing.
    burning: Lock<HashSet<usize>>,
}

impl Throttle {
    pub(super) fn is_burning(&self, site: Site) -> bool {
        self.burning.lock().contains(&ptr::from_ref(site).addr())
    }

    pub(super) fn holds_back(&self, site: Site) -> bool {
        !self.gate.is_open() && self.is_burning(site)
    }
}

/// The monitor's side of the throttle.
pub(super) struct Governor {
    limit: usize,
    computing: usize,
    last_change: Instant,
}

impl Governor {
    pub(super) fn new(processors: usize) -> Self {
        Self { limit: COMPUTING_PER_PROCESSOR * processors, computing: 0, last_change: Instant::now() }
    }

    /// Call it before the task's processor goes to another worker.
    pub(super) fn caught_computing(&mut self, throttle: &Throttle, site: Site, now: Instant) {
        throttle.burning.lock().insert(ptr::from_ref(site).addr());
        self.computing += 1;
        self.last_change = now;
        if self.computing >= self.limit {
            throttle.gate.close();
        }
    }

    pub(super) fn update(&mut self, throttle: &Throttle, computing: usize, now: Instant) {
        if computing != self.computing {
            self.last_change = now;
            if computing == 0 && throttle.gate.len() == 0 {
                throttle.burning.lock().clear();
            }
        }
        self.computing = computing;
        if computing < self.limit || now - self.last_change >= TRICKLE_STEP * computing as u32 {
            throttle.gate.open();
        }
    }
}
