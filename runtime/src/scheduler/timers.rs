//! A processor's timers. Any worker may fire them, and a cancelled one is removed at once.

use crate::sys::Lock;
use crate::sys::clock::{self, nanos};
use std::collections::BTreeMap;

use crate::sys::facade::AtomicU64;
use std::sync::atomic::Ordering::*;
use std::task::Waker;
use std::time::Instant;

/// The most that fire under one hold of the lock.
const BATCH: usize = 256;
const NEVER: u64 = u64::MAX;

pub(super) struct Timers {
    /// Written only under `entries`.
    earliest: AtomicU64,
    entries: Lock<Entries>,
}

#[derive(Default)]
struct Entries {
    /// By deadline, then by order of arrival.
    wakers: BTreeMap<(u64, u64), Waker>,
    arrivals: u64,
    fired: u64,
}

/// Cancelled when dropped.
pub(crate) struct Timer<'a> {
    timers: &'a Timers,
    key: (u64, u64),
}

impl Default for Timers {
    fn default() -> Self {
        Self { earliest: NEVER.into(), entries: Lock::default() }
    }
}

impl Timers {
    pub(super) fn set(&self, deadline: Instant, waker: Waker) -> Timer<'_> {
        let deadline = nanos(deadline);
        let mut entries = self.entries.lock();
        entries.arrivals += 1;
        let key = (deadline, entries.arrivals);
        entries.wakers.insert(key, waker);
        self.earliest.store(deadline.min(self.earliest.load(Relaxed)), Relaxed);
        Timer { timers: self, key }
    }

    pub(super) fn earliest(&self) -> Option<Instant> {
        let earliest = self.earliest.load(Relaxed);
        (earliest != NEVER).then(|| clock::instant(earliest))
    }

    /// Adds to `woken` the wakers of timers that are due. Any beyond a batch stay due.
    pub(super) fn expire(&self, now: Instant, woken: &mut Vec<Waker>) {
        let earliest = self.earliest.load(Relaxed);
        if earliest == NEVER || earliest > nanos(now) {
            return;
        }
        let now = nanos(now);
        let mut entries = self.entries.lock();
        for _ in 0..BATCH {
            let Some(due) = entries.wakers.first_entry().filter(|entry| entry.key().0 <= now) else { break };
            woken.push(due.remove());
            entries.fired += 1;
        }
        self.note_earliest(&entries);
    }

    /// How many are set, and how many have ever fired.
    pub(super) fn counts(&self) -> (usize, u64) {
        let entries = self.entries.lock();
        (entries.wakers.len(), entries.fired)
    }

    fn note_earliest(&self, entries: &Entries) {
        let earliest = entries.wakers.first_key_value().map_or(NEVER, |((deadline, _), _)| *deadline);
        self.earliest.store(earliest, Relaxed);
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        // While this timer is set, the earliest deadline is no later than its own.
        if self.key.0 < self.timers.earliest.load(Relaxed) {
            return;
        }
        let mut entries = self.timers.entries.lock();
        if entries.wakers.remove(&self.key).is_some() {
            self.timers.note_earliest(&entries);
        }
    }
}
