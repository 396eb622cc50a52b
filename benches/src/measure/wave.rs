//! The time and memory that it takes to put many tasks to sleep.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::{Figure, Report, Stopwatch, process, report};

/// The last task to arrive takes the readings, so the spawner's polling is not in them.
pub struct Wave {
    tasks: u64,
    arrived: AtomicU64,
    released: AtomicBool,
    memory_before: f64,
    watch: Stopwatch,
    readings: OnceLock<Readings>,
}

struct Readings {
    time: Figure,
    memory: Figure,
}

impl Wave {
    /// How often the spawner should ask [`Wave::is_complete`].
    pub const POLL: Duration = Duration::from_millis(5);

    /// Leaks the wave, so that tasks share it without a reference count, as Go's do.
    pub fn start(tasks: u64) -> &'static Self {
        Box::leak(Box::new(Self {
            tasks,
            arrived: AtomicU64::new(0),
            released: AtomicBool::new(false),
            memory_before: process::memory(std::process::id()),
            watch: Stopwatch::start(),
            readings: OnceLock::new(),
        }))
    }

    /// Each task calls this once, and then sleeps until the wave is released.
    pub fn arrive(&self) {
        if self.arrived.fetch_add(1, Relaxed) + 1 == self.tasks {
            self.readings.get_or_init(|| {
                let time = self.watch.per(self.tasks);
                let growth = process::memory(std::process::id()) - self.memory_before;
                let memory = Figure::plain(growth / self.tasks as f64);
                Readings { time, memory }
            });
        }
    }

    pub fn is_complete(&self) -> bool {
        self.readings.get().is_some()
    }

    pub fn release(&self) {
        self.released.store(true, Relaxed);
    }

    pub fn is_released(&self) -> bool {
        self.released.load(Relaxed)
    }

    /// A task's whole part, where sleeping is a plain call.
    pub fn sleep_in(&self, sleep: fn(Duration), pause: Duration) {
        self.arrive();
        while !self.is_released() {
            sleep(pause);
        }
    }

    /// The spawner's whole part, where sleeping is a plain call.
    pub fn release_when_complete(&self, sleep: fn(Duration)) {
        while !self.is_complete() {
            sleep(Self::POLL);
        }
        self.release();
    }

    pub fn report(first: &Self, second: &Self) -> Report {
        let [first, second] = [first, second].map(|wave| wave.readings.get().expect("complete"));
        report([("time", first.time), ("memory", first.memory), ("second wave", second.time)])
    }
}
