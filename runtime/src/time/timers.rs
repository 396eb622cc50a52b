//! A set of timers. Any thread may fire them, and a cancelled one lets go of its waker at once.
//!
//! Most timers have one of a few durations, so they come in the order of their deadlines. Those go in
//! a line, where setting, cancelling and firing take constant time. The rest go in a tree.

use super::clock::{instant, nanos};
use crate::sys::facade::AtomicU64;
use crate::sys::{Lock, shrink_if_sparse};
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::*;
use std::task::Waker;
use std::time::Instant;

/// The most that fire under one hold of the lock.
const BATCH: usize = 256;
const NEVER: u64 = u64::MAX;
/// Gaps that the line may have beyond one for each timer.
const SLACK: usize = 1024;
/// The most timers that one removal moves to the tree.
const MOVES: usize = 4;

/// The deadline, then the order of arrival.
type Key = (u64, u64);

pub(crate) struct Timers {
    /// Written only under `entries`.
    earliest: AtomicU64,
    entries: Lock<Entries>,
}

#[derive(Default)]
struct Entries {
    /// In order. A cancelled timer leaves a gap, but never at either end.
    line: VecDeque<(Key, Option<Waker>)>,
    gaps: usize,
    /// How many places have left the front of the line.
    passed: usize,
    tree: BTreeMap<Key, Waker>,
    arrivals: u64,
    fired: u64,
}

/// Cancelled when dropped.
pub(crate) struct Timer<'a> {
    timers: &'a Timers,
    key: Key,
    /// Where it is if it is in the line, counting the places that have passed.
    place: usize,
}

impl Entries {
    fn first(&self) -> Option<Key> {
        let in_line = self.line.front().map(|(key, _)| *key);
        in_line.into_iter().chain(self.tree.first_key_value().map(|(key, _)| *key)).min()
    }

    fn remove(&mut self, key: Key, place: usize) -> Option<Waker> {
        let Some((_, waker)) =
            self.line.get_mut(place.wrapping_sub(self.passed)).filter(|entry| entry.0 == key)
        else {
            return self.tree.remove(&key);
        };
        let waker = waker.take()?;
        self.gaps += 1;
        self.close_gaps();
        Some(waker)
    }

    /// While the line is mostly gaps, the timers that hold them open at its front move to the tree.
    fn close_gaps(&mut self) {
        while self.line.back().is_some_and(|(_, waker)| waker.is_none()) {
            self.line.pop_back();
            self.gaps -= 1;
        }
        let mut moves = if 2 * self.gaps > self.line.len() + SLACK { MOVES } else { 0 };
        while self.line.front().is_some_and(|(_, waker)| waker.is_none() || moves > 0) {
            if let Some((key, Some(waker))) = self.line.pop_front() {
                self.tree.insert(key, waker);
                moves -= 1;
            } else {
                self.gaps -= 1;
            }
            self.passed = self.passed.wrapping_add(1);
        }
    }
}

impl Default for Timers {
    fn default() -> Self {
        Self { earliest: NEVER.into(), entries: Lock::default() }
    }
}

impl Timers {
    pub(crate) fn set(&self, deadline: Instant, waker: Waker) -> Timer<'_> {
        let deadline = nanos(deadline);
        let mut entries = self.entries.lock();
        entries.arrivals += 1;
        let (key, place) = ((deadline, entries.arrivals), entries.passed.wrapping_add(entries.line.len()));
        if entries.line.back().is_none_or(|(last, _)| *last < key) {
            entries.line.push_back((key, Some(waker)));
        } else {
            entries.tree.insert(key, waker);
        }
        self.earliest.store(deadline.min(self.earliest.load(Relaxed)), Relaxed);
        Timer { timers: self, key, place }
    }

    pub(crate) fn earliest(&self) -> Option<Instant> {
        let earliest = self.earliest.load(Relaxed);
        (earliest != NEVER).then(|| instant(earliest))
    }

    /// Adds to `woken` the wakers of timers that are due.
    pub(crate) fn expire(&self, now: Instant, woken: &mut Vec<Waker>) {
        let is_due = |deadline| deadline != NEVER && deadline <= nanos(now);
        while is_due(self.earliest.load(Relaxed)) {
            let (mut entries, now) = (self.entries.lock(), nanos(now));
            for _ in 0..BATCH {
                let Some(due) = entries.first().filter(|(deadline, _)| *deadline <= now) else { break };
                let front = entries.passed;
                woken.extend(entries.remove(due, front));
                entries.fired += 1;
            }
            self.note_earliest(&entries);
        }
    }

    /// How many are set, and how many have ever fired.
    pub(crate) fn counts(&self) -> (usize, u64) {
        let entries = self.entries.lock();
        (entries.line.len() - entries.gaps + entries.tree.len(), entries.fired)
    }

    pub(crate) fn shrink(&self) {
        shrink_if_sparse(&mut self.entries.lock().line);
    }

    fn note_earliest(&self, entries: &Entries) {
        self.earliest.store(entries.first().map_or(NEVER, |(deadline, _)| deadline), Relaxed);
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        // While this timer is set, the earliest deadline is no later than its own.
        if self.key.0 < self.timers.earliest.load(Relaxed) {
            return;
        }
        let mut entries = self.timers.entries.lock();
        if entries.remove(self.key, self.place).is_some() {
            self.timers.note_earliest(&entries);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use std::sync::Arc;
    use std::task::Wake;
    use std::time::Duration;

    struct Numbered(u64, Arc<Lock<Vec<u64>>>);

    impl Wake for Numbered {
        fn wake(self: Arc<Self>) {
            self.1.lock().push(self.0);
        }
    }

    #[test]
    fn timers_fire_in_order_unless_cancelled() {
        for seed in 0..20 {
            let (mut random, timers, fired) =
                (fastrand::Rng::with_seed(seed), Timers::default(), Arc::default());
            let (start, disorder) = (instant(0), random.u64(1..200));
            let at = |time| start + Duration::from_nanos(time);
            let mut set = BTreeMap::new();
            for now in 0..2000 {
                let deadline = now + 300 + random.u64(..disorder);
                let waker = Arc::new(Numbered(now, Arc::clone(&fired))).into();
                set.insert((deadline, now), timers.set(at(deadline), waker));
                if random.bool() {
                    let cancelled = *set.keys().nth(random.usize(..set.len())).unwrap();
                    set.remove(&cancelled);
                }
                let mut woken = Vec::new();
                timers.expire(at(now), &mut woken);
                woken.into_iter().for_each(Waker::wake);
                let later = set.split_off(&(now + 1, 0));
                let due: Vec<_> = std::mem::replace(&mut set, later).into_keys().map(|(_, n)| n).collect();
                assert_eq!(std::mem::take(&mut *fired.lock()), due, "seed {seed}");
                assert_eq!(timers.counts().0, set.len());
                assert_eq!(timers.earliest(), set.keys().next().map(|&(deadline, _)| at(deadline)));
            }
        }
    }

    #[test]
    fn timers_cancelled_behind_a_long_one_take_no_room() {
        let timers = Timers::default();
        let set = |time| timers.set(instant(time), Waker::noop().clone());
        let (first, mut last) = (set(1), set(2));
        for time in 3..100_000 {
            last = set(time);
        }
        assert!(timers.entries.lock().line.capacity() <= 4 * SLACK);
        assert_eq!((timers.counts().0, timers.earliest()), (2, Some(instant(1))));
        drop((first, last));
        assert_eq!((timers.counts().0, timers.earliest()), (0, None));
    }
}
