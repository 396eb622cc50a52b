//! How late a sleeper wakes.

use std::time::{Duration, Instant};

use super::{Figure, Report, quantile, report};

#[derive(Default)]
pub struct Lateness(Vec<f64>);

impl Lateness {
    /// Sleeps with `sleep` for as long as `again` says, and at least once.
    pub fn of(sleep: fn(Duration), pause: Duration, again: impl Fn(u64) -> bool) -> Self {
        let mut lateness = Self::default();
        while lateness.wants_more(&again) {
            let due = Instant::now() + pause;
            sleep(pause);
            lateness.record(due);
        }
        lateness
    }

    /// The same, for a sleep that is awaited.
    pub async fn of_async<F: Future>(
        sleep: fn(Duration) -> F,
        pause: Duration,
        again: impl Fn(u64) -> bool,
    ) -> Self {
        let mut lateness = Self::default();
        while lateness.wants_more(&again) {
            let due = Instant::now() + pause;
            sleep(pause).await;
            lateness.record(due);
        }
        lateness
    }

    fn wants_more(&self, again: impl Fn(u64) -> bool) -> bool {
        self.0.is_empty() || again(self.0.len() as u64)
    }

    fn record(&mut self, due: Instant) {
        let late = Instant::now().checked_duration_since(due);
        self.0.push(late.expect("woke early").as_nanos() as f64);
    }

    /// Reports `time`, and the lateness with the same CPU time beside it.
    pub fn report(&self, time: Figure) -> Report {
        let figure = |value| Figure { value, ..time };
        let mean = self.0.iter().sum::<f64>() / self.0.len() as f64;
        report([
            ("time", time),
            ("median lateness", figure(quantile(&self.0, 0.5))),
            ("mean lateness", figure(mean)),
            ("worst lateness", figure(quantile(&self.0, 1.0))),
        ])
    }
}
