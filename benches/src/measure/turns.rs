//! How long a task that yields waits for its next turn.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Figure, Report, report};

/// One yielder's turns, in nanoseconds since `start`. Aligned so that no two share a cache line.
#[repr(align(128))]
pub struct Turns {
    start: Instant,
    latest: AtomicU64,
    longest_gap: AtomicU64,
}

impl Turns {
    /// Time before `start` does not count. Leaked, since the yielders never end.
    pub fn of(yielders: u64, start: Instant) -> &'static [Self] {
        let new = |_| Self { start, latest: AtomicU64::new(0), longest_gap: AtomicU64::new(0) };
        (0..yielders).map(new).collect::<Vec<_>>().leak()
    }

    /// Only the yielder calls this, once on each turn.
    pub fn record(&self) {
        let now = self.now();
        self.longest_gap.store(self.longest_gap_at(now), Relaxed);
        self.latest.store(now, Relaxed);
    }

    /// A gap that is still open counts, or a yielder that never ran again would show none.
    pub fn report(yielders: &[Self], limit: Duration) -> Report {
        let longest = yielders.iter().map(|turns| turns.longest_gap_at(turns.now())).max();
        let longest = longest.expect("there are yielders").min(limit.as_nanos() as u64);
        report([("longest gap", Figure::plain(longest as f64))])
    }

    fn longest_gap_at(&self, now: u64) -> u64 {
        now.saturating_sub(self.latest.load(Relaxed)).max(self.longest_gap.load(Relaxed))
    }

    fn now(&self) -> u64 {
        Instant::now().saturating_duration_since(self.start).as_nanos() as u64
    }
}
