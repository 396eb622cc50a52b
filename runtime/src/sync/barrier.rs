//! A meeting point.

use crate::record::Awaited;
use crate::wait::Limit;
use crate::wait::event::Event;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::*};

/// As [`std::sync::Barrier`], but a waiting task parks.
pub struct Barrier {
    parties: u64,
    /// In all rounds so far.
    arrivals: AtomicU64,
    opened: Event,
}

/// What [`Barrier::wait`] returns.
#[derive(Debug)]
pub struct BarrierWaitResult {
    is_leader: bool,
}

impl BarrierWaitResult {
    /// True for one party in each round.
    #[must_use]
    pub fn is_leader(&self) -> bool {
        self.is_leader
    }
}

impl Barrier {
    /// A barrier that opens each time that `parties` have arrived.
    pub const fn new(parties: usize) -> Self {
        Self {
            parties: if parties == 0 { 1 } else { parties as u64 },
            arrivals: AtomicU64::new(0),
            opened: Event::new(),
        }
    }

    /// Parks until all parties have arrived.
    pub fn wait(&self) -> BarrierWaitResult {
        let arrival = self.arrivals.fetch_add(1, AcqRel) + 1;
        let last_of_round = arrival.next_multiple_of(self.parties);
        if arrival == last_of_round {
            self.opened.notify_all();
        }
        _ = self.opened.wait_until(Limit::NONE.on(Awaited::Barrier.at(self)), || {
            self.arrivals.load(Acquire) >= last_of_round
        });
        BarrierWaitResult { is_leader: arrival == last_of_round }
    }
}

impl fmt::Debug for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Barrier").finish_non_exhaustive()
    }
}
