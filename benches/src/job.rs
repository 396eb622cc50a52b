//! The parameters of one sample.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::measure::Probes;

/// What a child is to do. Another program gets it as JSON, so no size is written down twice.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Job {
    pub workload: &'static str,
    pub processors: usize,
    /// How much work there is, usually in operations. A multiple of `tasks`.
    pub count: u64,
    /// How many tasks or connections are at work together.
    pub tasks: u64,
    /// Of a channel or a semaphore, or in bytes of a buffer, a stack or a tree of tasks.
    pub capacity: usize,
    /// The length of a sleep or timeout, or the time between requests.
    pub pause: Duration,
    /// The length of one computation, in steps of [`burn`](crate::compute::burn).
    pub steps: u64,
    /// Only the fairness set uses them.
    pub probes: Probes,
    /// How long to stay afterwards, so that the harness can watch threads exit, or finish its probes.
    pub linger: Duration,
}

impl Job {
    /// Each task's part of `count`.
    pub fn share(self) -> u64 {
        self.count / self.tasks
    }
}
