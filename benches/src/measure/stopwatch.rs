//! Wall time and CPU time, taken together.

use std::time::{Duration, Instant};

use super::{Figure, Report, process, report};

pub struct Stopwatch {
    pid: u32,
    cpu: f64,
    wall: Instant,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self::start_on(std::process::id())
    }

    /// Counts the CPU time of process `pid`.
    pub fn start_on(pid: u32) -> Self {
        Self { pid, cpu: process::cpu_time(pid), wall: Instant::now() }
    }

    /// The time so far, for each of so many operations.
    pub fn per(&self, operations: u64) -> Figure {
        Figure {
            value: self.wall.elapsed().as_nanos() as f64 / operations as f64,
            cpu: Some((process::cpu_time(self.pid) - self.cpu) / operations as f64),
        }
    }

    pub fn report(&self, operations: u64) -> Report {
        report([("time", self.per(operations))])
    }

    /// Reports by how much the time so far exceeds `floor`.
    pub fn report_excess(&self, floor: Duration) -> Report {
        let mut excess = self.per(1);
        excess.value -= floor.as_nanos() as f64;
        assert!(excess.value >= 0.0, "the sleeps ended early");
        report([("excess", excess)])
    }
}
