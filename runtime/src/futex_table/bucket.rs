//! The waiters on the addresses that share a hash, and the protocol between a wait and a wake.
//!
//! | A waiter | A waker |
//! |---|---|
//! | 1. joins the bucket, or marks it as one that threads use | 1. changes the word |
//! | 2. fences | 2. fences |
//! | 3. reads the word, and waits if it is unchanged | 3. looks at the bucket, and wakes whom it finds |
//!
//! One of them sees the other's first step. A waiter's entry is on its own stack, because the caller
//! may be an allocator. Entries form a ring for each address, and the rings' first entries a chain:
//!
//! ```text
//! first -> [a1] -> [b1] -> null
//!           |  \
//!         [a2]-[a3]
//! ```

use crate::sys::facade::{AtomicBool, fence};
use crate::sys::{Defer, Lock};
use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::*;
use std::task::Waker;

/// All zeroes is an empty one.
#[derive(Default)]
pub(crate) struct Bucket {
    /// Whether the chain has any entry. Written only under its lock.
    occupied: AtomicBool,
    /// Whether a thread has ever waited in the kernel for one of its addresses. That is never taken back,
    /// so a thread has nothing to do after its wait, and it costs a wake no more than a system call.
    has_threads: AtomicBool,
    chain: Lock<Link>,
}

/// Null, or an entry that is in the bucket.
struct Link(Cell<*const Entry>);

// SAFETY: links are followed only under the bucket's lock, and what an entry holds is `Send`.
unsafe impl Send for Link {}

/// One wait. Until `woken` is set, its cells are the bucket's.
pub(crate) struct Entry {
    address: usize,
    waker: Cell<Option<Waker>>,
    /// Set under the lock as it is taken out, which is the waker's last use of it.
    woken: AtomicBool,
    next: Link,
    previous: Link,
    /// In the first entry of a ring.
    next_ring: Link,
}

impl Bucket {
    /// Runs `wait` with the caller last in line for `address`. It must read the word before it parks.
    /// Returns whether a wake has been spent on the caller.
    #[inline(always)]
    pub(crate) fn in_line(&self, address: usize, waker: Waker, wait: impl FnOnce(&Entry)) -> bool {
        let [next, previous, next_ring] = Default::default();
        let entry =
            Entry { address, waker: Cell::new(Some(waker)), woken: false.into(), next, previous, next_ring };
        self.add(&entry);
        let mut woken = false;
        let leave = Defer(|| woken = entry.is_woken() || !self.withdraw(&entry));
        wait(&entry);
        drop(leave);
        woken
    }

    /// For a thread that is about to wait in the kernel, which fences before it reads the word.
    #[inline(always)]
    pub(crate) fn note_thread(&self) {
        if !self.has_threads.load(Relaxed) {
            self.has_threads.store(true, Relaxed);
        }
    }

    /// A waker's look. If it finds no task, the wake is the kernel's alone. Otherwise `wake` follows.
    #[inline(always)]
    pub(crate) fn has_tasks(&self) -> bool {
        // Pairs with the fence in `add`, and with the kernel's after `note_thread`.
        fence(SeqCst);
        self.occupied.load(Relaxed)
    }

    /// Wakes `count` waiters, as `threads` and `tasks` do for each kind, and returns how many it did.
    ///
    /// Each kind gets the whole count, since a futex may wake too many. A thread must not wait for a
    /// task's turn, as it may be what runs the task; and threads must not starve tasks.
    #[inline]
    pub(crate) fn wake(
        &self,
        count: usize,
        threads: impl Fn() -> usize,
        tasks: impl FnOnce() -> usize,
    ) -> usize {
        let marked = self.has_threads.load(Relaxed).then(&threads);
        let woken = tasks();
        // A thread that came before the table, or through another library, has left no mark.
        let in_kernel = marked.unwrap_or_else(|| if woken < count { threads() } else { 0 });
        count.min(woken + in_kernel)
    }

    /// Wakes the first `count` tasks that wait for `address`, and returns how many there were.
    #[inline]
    pub(crate) fn wake_tasks(&self, address: usize, count: usize) -> usize {
        // Bounded, so that waiters that come back at once are not woken for ever.
        let count = if count > 1 { self.chain.lock().find(address).ring_length(count) } else { count };
        (0..count).map_while(|_| self.take_first(address)).map(Waker::wake).count()
    }

    /// Wakes every task, whatever it waits for.
    pub(super) fn wake_all_tasks(&self) {
        let mut addresses = Vec::new();
        while self.occupied.load(Relaxed) && !self.list_addresses(&mut addresses) {
            addresses.reserve(2 * addresses.capacity() + 1);
        }
        addresses.into_iter().for_each(|address| _ = self.wake_tasks(address, usize::MAX));
    }

    /// Returns false if they may not all have fitted. Nothing allocates under the lock.
    fn list_addresses(&self, addresses: &mut Vec<usize>) -> bool {
        addresses.clear();
        let (chain, room) = (self.chain.lock(), addresses.capacity());
        let rings = std::iter::successors(chain.get(), |first| first.next_ring.get());
        addresses.extend(rings.map(|first| first.address).take(room));
        addresses.len() < room
    }

    fn add(&self, entry: &Entry) {
        let chain = self.chain.lock();
        let ring = chain.find(entry.address);
        let (next, previous) = ring.get().map_or((entry, entry), |first| (first, first.previous.entry()));
        [(previous, entry), (entry, next)].into_iter().for_each(|(before, after)| before.link_to(after));
        ring.0.set(next);
        self.occupied.store(true, Relaxed);
        drop(chain);
        // Pairs with the fence in `has_tasks`.
        fence(SeqCst);
    }

    fn take_first(&self, address: usize) -> Option<Waker> {
        let chain = self.chain.lock();
        let first = chain.find(address).get()?;
        self.remove(&chain, first);
        let (waker, woken) = (first.waker.take(), &raw const first.woken);
        // SAFETY: the entry stays until its waiter has seen this store.
        unsafe { (*woken).store(true, Release) };
        waker
    }

    /// Returns false if a wake came first.
    fn withdraw(&self, entry: &Entry) -> bool {
        let chain = self.chain.lock();
        (!entry.is_woken()).then(|| self.remove(&chain, entry)).is_some()
    }

    fn remove(&self, chain: &Link, entry: &Entry) {
        let (ring, next) = (chain.find(entry.address), entry.next.entry());
        entry.previous.entry().link_to(next);
        if ptr::eq(next, entry) {
            ring.0.set(entry.next_ring.0.get());
            self.occupied.store(chain.get().is_some(), Relaxed);
        } else if ptr::eq(ring.entry(), entry) {
            next.next_ring.0.set(entry.next_ring.0.get());
            ring.0.set(next);
        }
    }
}

impl Entry {
    #[inline]
    pub(crate) fn is_woken(&self) -> bool {
        self.woken.load(Acquire)
    }

    fn link_to(&self, next: &Self) {
        self.next.0.set(next);
        next.previous.0.set(self);
    }
}

impl Default for Link {
    fn default() -> Self {
        Self(Cell::new(ptr::null()))
    }
}

impl Link {
    fn get(&self) -> Option<&Entry> {
        // SAFETY: links are reached only under the lock, and `in_line` keeps an entry until it is out.
        unsafe { self.0.get().as_ref() }
    }

    fn entry(&self) -> &Entry {
        self.get().expect("a ring has no end")
    }

    /// From the chain's start: the link to the ring for `address`, or else the chain's end.
    fn find(&self, address: usize) -> &Self {
        let mut link = self;
        while let Some(other) = link.get().filter(|first| first.address != address) {
            link = &other.next_ring;
        }
        link
    }

    /// At most `limit`.
    fn ring_length(&self, limit: usize) -> usize {
        let ring = std::iter::successors(self.get(), |entry| {
            entry.next.get().filter(|&next| !ptr::eq(next, self.0.get()))
        });
        ring.take(limit).count()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use std::collections::VecDeque;

    /// Each level of the recursion is one more waiter. `lines` has them by address, as they should be.
    fn wait_and_wake(
        bucket: &Bucket,
        random: &mut fastrand::Rng,
        lines: &mut [VecDeque<usize>; 3],
        steps: &mut usize,
    ) {
        while *steps > 0 && random.u8(..8) > 0 {
            *steps -= 1;
            let (address, name) = (random.usize(..3), *steps);
            if random.u8(..4) == 0 {
                let count = random.usize(1..4);
                let expected = count.min(lines[address].len());
                lines[address].drain(..expected);
                assert_eq!(bucket.wake_tasks(address, count), expected);
                continue;
            }
            lines[address].push_back(name);
            let woken = bucket
                .in_line(address, Waker::noop().clone(), |_| wait_and_wake(bucket, random, lines, steps));
            assert_eq!(woken, !lines[address].contains(&name));
            lines[address].retain(|&other| other != name);
        }
    }

    #[test]
    fn each_address_keeps_its_order_as_waiters_come_and_go() {
        for seed in 0..200 {
            let bucket = Bucket::default();
            wait_and_wake(&bucket, &mut fastrand::Rng::with_seed(seed), &mut Default::default(), &mut 60);
            assert!(!bucket.occupied.load(Relaxed), "seed {seed}");
        }
    }
}
