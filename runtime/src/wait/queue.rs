//! The line of waiters under every lock and channel. Its owner keeps it under a lock.

use std::ops::{Index, IndexMut};
use std::task::Waker;

/// Capacity that an empty queue keeps.
const IDLE_CAPACITY: usize = 64;
/// An entry that is used only when all are free, which makes the way of a lone waiter short.
const LONE: Key = Key(0);
/// A link to nowhere. It is out of any vector's bounds, so following it needs no test of its own.
const NONE: u32 = u32::MAX;
/// In `previous`, for an entry that is out of the line.
const ASIDE: u32 = u32::MAX - 1;

/// Names an entry, from when it is added until its waiter removes it. Each waiter has a stack, so there
/// are far fewer than 2^32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key(u32);

/// First in, first out. Others may take an entry out of the line, but only its waiter removes it,
/// so the waiter can always find out what happened to it.
pub(crate) struct WaitQueue<P = ()> {
    entries: Vec<Entry<P>>,
    first: u32,
    last: u32,
    /// Unused entries are a list too, through `next`.
    first_unused: u32,
    used: u32,
}

struct Entry<P> {
    previous: u32,
    next: u32,
    waker: Option<Waker>,
    /// `None` while unused.
    payload: Option<P>,
}

impl<P> Entry<P> {
    const UNUSED: Self = Self { previous: ASIDE, next: NONE, waker: None, payload: None };

    #[inline(always)]
    fn occupy(&mut self, previous: u32, next: u32, waker: Option<Waker>, payload: P) {
        // It held nothing, which the compiler cannot know.
        std::mem::forget(std::mem::replace(self, Self { previous, next, waker, payload: Some(payload) }));
    }

    #[inline(always)]
    fn vacate(&mut self) -> P {
        self.waker = None;
        self.payload.take().expect("an entry is removed once")
    }
}

impl<P> WaitQueue<P> {
    pub(crate) const fn new() -> Self {
        Self { entries: Vec::new(), first: NONE, last: NONE, first_unused: NONE, used: 0 }
    }

    /// Adds an entry at the back of the line.
    #[inline(always)]
    pub(crate) fn push(&mut self, waker: Waker, payload: P) -> Key {
        let Some(lone) = self.entries.first_mut().filter(|_| self.used == 0) else {
            return self.insert(self.last, NONE, waker, payload);
        };
        lone.occupy(NONE, NONE, Some(waker), payload);
        (self.first, self.last, self.used) = (LONE.0, LONE.0, 1);
        LONE
    }

    /// Adds an entry at the front of the line.
    pub(crate) fn push_front(&mut self, waker: Waker, payload: P) -> Key {
        self.insert(NONE, self.first, waker, payload)
    }

    #[inline(never)]
    fn insert(&mut self, previous: u32, next: u32, waker: Waker, payload: P) -> Key {
        let key = self.add(previous, next, Some(waker), payload);
        self.link(previous, key.0);
        self.link(key.0, next);
        key
    }

    /// Adds an entry that is not in the line.
    #[inline]
    pub(crate) fn park_aside(&mut self, payload: P) -> Key {
        self.add(ASIDE, NONE, None, payload)
    }

    #[inline(always)]
    fn add(&mut self, previous: u32, next: u32, waker: Option<Waker>, payload: P) -> Key {
        if self.first_unused == NONE {
            self.grow();
        }
        let key = Key(self.first_unused);
        self.first_unused = self.entry(key).next;
        self.entry_mut(key).occupy(previous, next, waker, payload);
        self.used += 1;
        key
    }

    #[cold]
    fn grow(&mut self) {
        let key = self.entries.len().max(1);
        self.entries.resize_with(key + 1, || Entry::UNUSED);
        self.first_unused = key as u32;
    }

    #[inline(always)]
    fn entry(&self, key: Key) -> &Entry<P> {
        &self.entries[key.0 as usize]
    }

    #[inline(always)]
    fn entry_mut(&mut self, key: Key) -> &mut Entry<P> {
        &mut self.entries[key.0 as usize]
    }

    #[inline(always)]
    fn link(&mut self, previous: u32, next: u32) {
        *self.entries.get_mut(previous as usize).map_or(&mut self.first, |entry| &mut entry.next) = next;
        *self.entries.get_mut(next as usize).map_or(&mut self.last, |entry| &mut entry.previous) = previous;
    }

    #[inline(always)]
    pub(crate) fn first(&self) -> Option<Key> {
        (self.first != NONE).then_some(Key(self.first))
    }

    /// Those in the line, in order.
    pub(crate) fn keys(&self) -> impl Iterator<Item = Key> {
        let next = |key: &Key| Some(Key(self.entry(*key).next)).filter(|next| next.0 != NONE);
        std::iter::successors(self.first(), next)
    }

    #[inline(always)]
    pub(crate) fn is_in_line(&self, key: Key) -> bool {
        self.entry(key).previous != ASIDE
    }

    #[inline(always)]
    pub(crate) fn leave_line(&mut self, key: Key) {
        let entry = self.entry_mut(key);
        let (previous, next) = (std::mem::replace(&mut entry.previous, ASIDE), entry.next);
        if previous != ASIDE {
            self.link(previous, next);
        }
    }

    /// For the caller to wake, once it has released the lock.
    #[inline(always)]
    #[must_use]
    pub(crate) fn take_waker(&mut self, key: Key) -> Option<Waker> {
        self.entry_mut(key).waker.take()
    }

    /// Puts back a waker that has been taken.
    #[inline]
    pub(crate) fn rearm(&mut self, key: Key, waker: impl FnOnce() -> Waker) {
        self.entry_mut(key).waker.get_or_insert_with(waker);
    }

    /// Takes the first out of the line, and returns its waker.
    #[inline(always)]
    #[must_use]
    pub(crate) fn pop(&mut self) -> Option<Waker> {
        let key = self.first()?;
        self.leave_line(key);
        self.take_waker(key)
    }

    /// Takes the wakers of all in the line, and leaves them in it.
    #[must_use]
    pub(crate) fn take_wakers(&mut self) -> Vec<Waker> {
        let keys: Vec<_> = self.keys().collect();
        keys.into_iter().filter_map(|key| self.take_waker(key)).collect()
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, key: Key) -> P {
        if key != LONE || self.is_in_line(LONE) || self.used > 1 {
            return self.remove_any(key);
        }
        self.used = 0;
        self.entry_mut(LONE).vacate()
    }

    #[inline(never)]
    fn remove_any(&mut self, key: Key) -> P {
        self.leave_line(key);
        if key != LONE {
            self.entry_mut(key).next = std::mem::replace(&mut self.first_unused, key.0);
        }
        let payload = self.entry_mut(key).vacate();
        self.used -= 1;
        if self.entries.len() > IDLE_CAPACITY && self.used <= u32::from(self.entry(LONE).payload.is_some()) {
            self.entries.truncate(1);
            self.entries.shrink_to_fit();
            self.first_unused = NONE;
        }
        payload
    }
}

impl<P> Index<Key> for WaitQueue<P> {
    type Output = P;

    #[inline(always)]
    fn index(&self, key: Key) -> &P {
        self.entry(key).payload.as_ref().expect("a key is not used after its removal")
    }
}

impl<P> IndexMut<Key> for WaitQueue<P> {
    #[inline(always)]
    fn index_mut(&mut self, key: Key) -> &mut P {
        self.entry_mut(key).payload.as_mut().expect("a key is not used after its removal")
    }
}

/// Releases the lock, then wakes.
#[inline(always)]
pub(crate) fn unlock_and_wake<G>(guard: G, wakers: impl IntoIterator<Item = Waker>) {
    drop(guard);
    wakers.into_iter().for_each(Waker::wake);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_keeps_its_order_as_entries_come_and_go() {
        for seed in 0..50 {
            let (mut random, mut queue) = (fastrand::Rng::with_seed(seed), WaitQueue::new());
            let (mut line, mut entries) = (Vec::new(), Vec::new());
            // Small crowds keep passing through the lone entry, and large ones give their room back.
            let crowd = if seed % 2 == 0 { 3 } else { 2 * IDLE_CAPACITY };
            for step in 0..1000 {
                let (waker, growing) = (Waker::noop().clone(), step % 500 < 200 && entries.len() < crowd);
                if entries.is_empty() || random.u8(..10) < if growing { 8 } else { 2 } {
                    let (key, place) = match random.u8(..4) {
                        0 => (queue.park_aside(step), None),
                        1 => (queue.push_front(waker, step), Some(0)),
                        _ => (queue.push(waker, step), Some(line.len())),
                    };
                    place.into_iter().for_each(|place| line.insert(place, key));
                    entries.push((key, step));
                } else if random.u8(..4) == 0 {
                    assert_eq!(queue.pop().is_some(), !line.is_empty());
                    line.drain(..line.len().min(1));
                } else {
                    let (key, payload) = entries.swap_remove(random.usize(..entries.len()));
                    assert_eq!(queue.remove(key), payload, "seed {seed}");
                    line.retain(|other| *other != key);
                }
                assert_eq!(Vec::from_iter(queue.keys()), line, "seed {seed}");
                assert!(!entries.is_empty() || queue.entries.len() <= IDLE_CAPACITY);
            }
        }
    }
}
