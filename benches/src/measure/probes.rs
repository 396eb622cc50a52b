//! Small requests on a fixed schedule, which measure how a runtime under load serves new work.

use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Figure, Report, quantile, report};
use crate::compute::burn;

/// The schedule, and what each probe asks for.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Probes {
    pub count: u32,
    /// How long a listener or the yielders have run when the load starts.
    pub warm_up: Duration,
    /// From the start of the load to the first probe.
    pub delay: Duration,
    pub interval: Duration,
    /// A probe that has not finished this long after it was due counts as this long.
    pub limit: Duration,
    /// The length of a probe's sleep, if it sleeps.
    pub sleep: Duration,
    /// The steps of a probe's computation, if it computes.
    pub steps: u64,
}

impl Probes {
    /// From the start of the load to the end of the schedule.
    pub fn span(self) -> Duration {
        self.delay + self.interval * self.count
    }

    /// Call this on a plain thread as the load starts. It calls `launch`, which must not wait, as each
    /// probe falls due, so a slow probe holds back no other.
    pub fn run(self, launch: impl Fn(Probe)) -> Waits {
        let first = Instant::now() + self.delay;
        let (results, received) = mpsc::channel();
        let mut due = first;
        for index in 0..self.count {
            due = first + self.interval * index;
            thread::sleep(due.saturating_duration_since(Instant::now()));
            launch(Probe { probes: self, due, results: results.clone() });
        }
        drop(results);
        let mut waits = Vec::new();
        while let Ok(wait) = received.recv_timeout(self.limit.saturating_sub(due.elapsed())) {
            waits.push(wait);
        }
        waits.resize(self.count as usize, self.limit);
        Waits(waits.iter().map(|wait| wait.as_nanos() as f64).collect())
    }
}

/// One probe. If it is dropped unfinished, it counts at the limit.
pub struct Probe {
    probes: Probes,
    due: Instant,
    results: Sender<Duration>,
}

impl Probe {
    /// A request's whole part. Its time counts from when it was due.
    pub fn compute(self) {
        burn(self.probes.steps);
        self.finish_since(self.due);
    }

    /// Records the time since `start` as this probe's wait.
    pub fn finish_since(&self, start: Instant) {
        let wait = Instant::now().checked_duration_since(start).expect("finished early");
        if self.due.elapsed() < self.probes.limit {
            // The receiver leaves at the last probe's limit, which may have passed since the check.
            _ = self.results.send(wait);
        }
    }
}

/// Nanoseconds for each probe.
pub struct Waits(Vec<f64>);

impl Waits {
    /// Reports the median and the worst, as "median `name`" and "worst `name`".
    pub fn report(&self, name: &str) -> Report {
        let figure = |fraction| Figure::plain(quantile(&self.0, fraction));
        report([(&format!("median {name}"), figure(0.5)), (&format!("worst {name}"), figure(1.0))])
    }
}
