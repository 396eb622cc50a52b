//! The delay from a task's wake to its run: the runtime's event-loop lag.

use super::status::Status;
use crate::time;
use std::time::Duration;

/// Bucket `n` holds delays below 2^n microseconds, and the last holds the rest.
const BUCKETS: usize = 28;
/// Reading the clock costs as much as a wake between tasks, so only one in this many is timed.
const SAMPLING: u8 = 128;

/// How long woken tasks have waited to run, since the runtime started.
///
/// Every wake by a socket, a timer or another thread is timed. Of wakes by a task, one in 128 is
/// timed and counted 128 times. Buckets double in width, so a quantile is an upper bound.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram([u64; BUCKETS]);

impl Histogram {
    /// How many wakes it covers.
    pub fn count(&self) -> u64 {
        self.0.iter().sum()
    }

    /// Each bucket's upper bound, and its count. The last bound is [`Duration::MAX`].
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        let bound = |bucket| {
            if bucket + 1 == BUCKETS { Duration::MAX } else { Duration::from_micros(1_u64 << bucket) }
        };
        self.0.into_iter().enumerate().map(move |(bucket, count)| (bound(bucket), count))
    }

    /// A delay that `fraction` of the wakes stayed below, such as 0.99. `None` if there were none.
    pub fn quantile(&self, fraction: f64) -> Option<Duration> {
        let (wanted, mut seen) = (((self.count() as f64 * fraction.min(1.0)).ceil() as u64).max(1), 0);
        self.buckets().find_map(|(bound, count)| {
            seen += count;
            (seen >= wanted).then_some(bound)
        })
    }

    /// The wakes that have come since the snapshot `earlier`.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self(std::array::from_fn(|bucket| self.0[bucket].saturating_sub(earlier.0[bucket])))
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }

    /// Counts the wake of a task that is about to run, if it was timed.
    #[inline]
    pub(crate) fn note_run(&mut self, task: &Status) {
        if let Some((woken_at, weight)) = task.take_timed_wake() {
            self.note_delay(woken_at, weight);
        }
    }

    #[cold]
    #[inline(never)]
    fn note_delay(&mut self, woken_at: u64, weight: u8) {
        let micros = time::now_nanos().saturating_sub(woken_at) / 1000;
        self.0[((u64::BITS - micros.leading_zeros()) as usize).min(BUCKETS - 1)] += u64::from(weight);
    }
}

impl Status {
    #[inline]
    pub(crate) fn note_wake_by_task(&self, wakes_so_far: u64) {
        #[cold]
        #[inline(never)]
        fn sample(task: &Status) {
            task.time_wake(time::now_nanos(), SAMPLING);
        }
        if wakes_so_far.is_multiple_of(SAMPLING.into()) {
            sample(self);
        }
    }

    #[inline]
    pub(crate) fn note_wake_from_outside(&self, now: u64) {
        self.time_wake(now, 1);
    }
}
