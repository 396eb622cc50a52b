//! The line of waiters under every lock and channel. Its owner keeps it under a lock.

use slab::Slab;
use std::ops::{Index, IndexMut};
use std::task::Waker;

/// Capacity that an empty queue keeps.
const IDLE_CAPACITY: usize = 64;

/// Names an entry, from when it is added until its waiter removes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key(u32);

/// First in, first out. Others may take an entry out of the line, but only its waiter removes it,
/// so the waiter can always find out what happened to it.
pub(crate) struct WaitQueue<P = ()> {
    entries: Slab<Entry<P>>,
    ends: Links,
}

struct Entry<P> {
    /// `None` once out of the line.
    links: Option<Links>,
    waker: Option<Waker>,
    payload: P,
}

/// The line is a ring through `WaitQueue::ends`, for which `None` stands.
#[derive(Clone, Copy)]
struct Links {
    previous: Option<Key>,
    next: Option<Key>,
}

impl<P> WaitQueue<P> {
    pub(crate) const fn new() -> Self {
        Self { entries: Slab::new(), ends: Links { previous: None, next: None } }
    }

    /// Adds an entry at the back of the line.
    #[inline]
    pub(crate) fn push(&mut self, waker: Waker, payload: P) -> Key {
        self.insert(Links { previous: self.ends.previous, next: None }, waker, payload)
    }

    /// Adds an entry at the front of the line.
    pub(crate) fn push_front(&mut self, waker: Waker, payload: P) -> Key {
        self.insert(Links { previous: None, next: self.ends.next }, waker, payload)
    }

    #[inline]
    fn insert(&mut self, links: Links, waker: Waker, payload: P) -> Key {
        let key = self.add(Entry { links: Some(links), waker: Some(waker), payload });
        self.links(links.previous).next = Some(key);
        self.links(links.next).previous = Some(key);
        key
    }

    /// Adds an entry that is not in the line.
    pub(crate) fn park_aside(&mut self, payload: P) -> Key {
        self.add(Entry { links: None, waker: None, payload })
    }

    #[inline]
    fn add(&mut self, entry: Entry<P>) -> Key {
        Key(self
            .entries
            .insert(entry)
            .try_into()
            .expect("each waiter has a stack, so there are fewer than 2^32"))
    }

    #[inline]
    pub(crate) fn first(&self) -> Option<Key> {
        self.ends.next
    }

    /// Those in the line, in order.
    pub(crate) fn keys(&self) -> impl Iterator<Item = Key> {
        std::iter::successors(self.first(), |key| self.entries[key.0 as usize].links?.next)
    }

    #[inline]
    pub(crate) fn is_in_line(&self, key: Key) -> bool {
        self.entries[key.0 as usize].links.is_some()
    }

    #[inline]
    pub(crate) fn leave_line(&mut self, key: Key) {
        if let Some(Links { previous, next }) = self.entries[key.0 as usize].links.take() {
            self.links(previous).next = next;
            self.links(next).previous = previous;
        }
    }

    /// For the caller to wake, once it has released the lock.
    #[inline]
    #[must_use]
    pub(crate) fn take_waker(&mut self, key: Key) -> Option<Waker> {
        self.entries[key.0 as usize].waker.take()
    }

    /// Puts back a waker that has been taken.
    #[inline]
    pub(crate) fn rearm(&mut self, key: Key, waker: impl FnOnce() -> Waker) {
        self.entries[key.0 as usize].waker.get_or_insert_with(waker);
    }

    /// Takes the first out of the line, and returns its waker.
    #[inline]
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

    #[inline]
    pub(crate) fn remove(&mut self, key: Key) -> P {
        self.leave_line(key);
        let entry = self.entries.remove(key.0 as usize);
        if self.entries.is_empty() && self.entries.capacity() > IDLE_CAPACITY {
            self.entries = Slab::new();
        }
        entry.payload
    }

    #[inline]
    fn links(&mut self, key: Option<Key>) -> &mut Links {
        match key {
            Some(key) => self.entries[key.0 as usize].links.as_mut().expect("a neighbour is in the line"),
            None => &mut self.ends,
        }
    }
}

impl<P> Index<Key> for WaitQueue<P> {
    type Output = P;

    fn index(&self, key: Key) -> &P {
        &self.entries[key.0 as usize].payload
    }
}

impl<P> IndexMut<Key> for WaitQueue<P> {
    fn index_mut(&mut self, key: Key) -> &mut P {
        &mut self.entries[key.0 as usize].payload
    }
}

/// Releases the lock, then wakes.
#[inline]
pub(crate) fn unlock_and_wake<G>(guard: G, wakers: impl IntoIterator<Item = Waker>) {
    drop(guard);
    wakers.into_iter().for_each(Waker::wake);
}
