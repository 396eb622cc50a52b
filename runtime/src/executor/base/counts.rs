//! What an executor counts. Each total is kept where that is cheapest, and summed on request.

use crate::record::{Histogram, Site};
use crate::sys::facade::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// Only sums over all of them mean anything.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub spawns: u64,
    pub finishes: u64,
    pub parks: u64,
    pub wakes: u64,
}

/// For threads that have no processor to count on.
#[derive(Default)]
pub(crate) struct SharedCounts {
    pub spawns: AtomicU64,
    pub finishes: AtomicU64,
    pub parks: AtomicU64,
    pub wakes: AtomicU64,
}

impl SharedCounts {
    pub(crate) fn load(&self) -> Counts {
        let Self { spawns, finishes, parks, wakes } = self;
        let [spawns, finishes, parks, wakes] =
            [spawns, finishes, parks, wakes].map(|count| count.load(SeqCst));
        Counts { spawns, finishes, parks, wakes }
    }
}

/// Tasks by state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskStats {
    /// Ever spawned.
    pub spawned: u64,
    /// Spawned and not finished: the sum of the five states below.
    pub alive: usize,
    /// On a processor.
    pub running: usize,
    /// Waiting for a processor, started or not.
    pub runnable: usize,
    /// Waiting for a socket, a timer or another task, and holding no thread.
    pub parked: usize,
    /// Holding a thread inside `blocking` or a call built on it.
    pub blocking: usize,
    /// Holding a thread without having said so: the monitor took their processor.
    pub unannounced: usize,
}

impl TaskStats {
    /// Calls `read` twice, for ends and then for beginnings, so that a task that moves meanwhile is not missed.
    pub(crate) fn tally<I: Iterator<Item = Counts>>(read: impl Fn() -> I) -> Self {
        let (finishes, wakes) = read().fold((0, 0), |sum, each| (sum.0 + each.finishes, sum.1 + each.wakes));
        let (spawned, parks) = read().fold((0, 0), |sum, each| (sum.0 + each.spawns, sum.1 + each.parks));
        let alive = (spawned - finishes) as usize;
        Self { spawned, alive, parked: ((parks - wakes) as usize).min(alive), ..Self::default() }
    }

    /// Those that are alive, and not yet counted in any state.
    pub(crate) fn others(&self) -> usize {
        self.alive.saturating_sub(self.running + self.parked + self.blocking + self.unannounced)
    }
}

/// An executor's figures. The fields are those of `Stats`.
#[derive(Default)]
pub(crate) struct Snapshot {
    pub tasks: TaskStats,
    pub idle_processors: usize,
    pub idle_threads: usize,
    pub local_queues: Vec<usize>,
    pub global_queue: usize,
    pub throttled: usize,
    pub stackless: usize,
    pub steals: u64,
    pub handoffs: u64,
    pub timers: usize,
    pub timers_fired: u64,
    pub polls: u64,
    pub wake_to_run: Histogram,
    /// How often the tasks from each spawn site were caught blocked, and computing.
    pub unannounced: Vec<(Site, [u64; 2])>,
}
