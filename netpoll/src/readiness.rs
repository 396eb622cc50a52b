//! What is known of one descriptor, and who waits on it.
//!
//! An event wakes only the first waiter in its direction. That waiter wakes the next when it
//! leaves, unless it found the descriptor dry, so a thousand acceptors do not stampede.

use crate::facade::{AtomicU64, Event, Mutex};
use crate::lock;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::*;
use std::task::Waker;

/// Which readiness a call needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Data, a connection, end-of-file or an error can be read.
    Read,
    /// Data can be written, a connection attempt has ended, or there is an error.
    Write,
}

/// A count of a descriptor's events in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tick(u64);

/// A bit of the tick that never clears: a short read no longer shows that nothing is left.
const IRREGULAR: u64 = 1;
const ONE_EVENT: u64 = 2;

#[derive(Default)]
pub(crate) struct Readiness {
    /// Written only under `waiters`.
    ticks: [AtomicU64; 2],
    /// The read tick at which a read came up short, or zero.
    drained_at: AtomicU64,
    waiters: Mutex<Waiters>,
}

#[derive(Default)]
struct Waiters {
    watched: bool,
    last_ticket: u64,
    /// In ticket order.
    queues: [VecDeque<(u64, Waker)>; 2],
}

impl Readiness {
    pub(crate) fn tick(&self, direction: Direction) -> Tick {
        Tick(self.ticks[direction as usize].load(Acquire))
    }

    pub(crate) fn note_drained(&self, Tick(seen): Tick) {
        self.drained_at.store(seen, Relaxed);
    }

    pub(crate) fn is_drained(&self, Tick(seen): Tick) -> bool {
        seen != 0 && seen & IRREGULAR == 0 && self.drained_at.load(Relaxed) == seen
    }

    pub(crate) fn distrust_short_reads(&self) {
        let tick = &self.ticks[Direction::Read as usize];
        if tick.load(Relaxed) & IRREGULAR == 0 {
            let _waiters = lock(&self.waiters);
            tick.fetch_or(IRREGULAR, Release);
        }
    }

    pub(crate) fn deliver(&self, event: &Event, woken: &mut Vec<Waker>) {
        // A read stops short of a close or of urgent data, and no second event follows.
        let irregular = event.is_error() || event.is_read_closed() || event.is_priority();
        let mut waiters = lock(&self.waiters);
        let mut advance = |direction: Direction, flags| {
            self.advance(direction, flags);
            woken.extend(waiters.queues[direction as usize].pop_front().map(|(_, waker)| waker));
        };
        if irregular || event.is_readable() {
            advance(Direction::Read, if irregular { IRREGULAR } else { 0 });
        }
        if event.is_writable() || event.is_write_closed() || event.is_error() {
            advance(Direction::Write, 0);
        }
    }

    fn advance(&self, direction: Direction, flags: u64) {
        let tick = &self.ticks[direction as usize];
        tick.store((tick.load(Relaxed) + ONE_EVENT) | flags, Release);
    }

    pub(crate) fn is_watched(&self) -> bool {
        lock(&self.waiters).watched
    }

    pub(crate) fn watch(&self) {
        lock(&self.waiters).watched = true;
    }

    /// No more events will come, so every waiter must try again.
    pub(crate) fn unwatch(&self, woken: &mut Vec<Waker>) {
        let mut waiters = lock(&self.waiters);
        waiters.watched = false;
        for direction in [Direction::Read, Direction::Write] {
            self.advance(direction, 0);
            woken.extend(waiters.queues[direction as usize].drain(..).map(|(_, waker)| waker));
        }
    }
}

/// A caller's place among a descriptor's waiters, kept across its retries.
///
/// Dropping it gives up the place, and passes on a wake-up that it received.
pub struct Waiting<'a> {
    readiness: &'a Readiness,
    direction: Direction,
    ticket: Option<u64>,
}

pub(crate) enum Enlisted {
    Yes,
    TickMoved,
    Unwatched,
}

impl<'a> Waiting<'a> {
    pub(crate) fn new(readiness: &'a Readiness, direction: Direction) -> Self {
        Self { readiness, direction, ticket: None }
    }

    pub(crate) fn enlist(&mut self, seen: Tick, waker: impl FnOnce() -> Waker) -> Enlisted {
        let mut waiters = lock(&self.readiness.waiters);
        if self.readiness.tick(self.direction) != seen {
            return Enlisted::TickMoved;
        }
        if !waiters.watched {
            return Enlisted::Unwatched;
        }
        if self.position(&waiters).is_none() {
            waiters.last_ticket += 1;
            let ticket = *self.ticket.insert(waiters.last_ticket);
            let queue = &mut waiters.queues[self.direction as usize];
            if queue.capacity() == 0 {
                queue.reserve_exact(1);
            }
            queue.push_back((ticket, waker()));
        }
        Enlisted::Yes
    }

    /// Uses up a wake-up, so that leaving does not pass it on. For a caller that found nothing at `seen`.
    pub fn forgo_turn(&mut self, seen: Tick) {
        self.enlist(seen, || Waker::noop().clone());
    }

    fn position(&self, waiters: &Waiters) -> Option<usize> {
        let queue = &waiters.queues[self.direction as usize];
        queue.binary_search_by_key(&self.ticket?, |(ticket, _)| *ticket).ok()
    }

    /// Does now what dropping it would.
    #[inline]
    pub fn leave(&mut self) {
        if self.ticket.is_none() {
            return;
        }
        let mut waiters = lock(&self.readiness.waiters);
        let position = self.position(&waiters);
        self.ticket = None;
        let removed = waiters.queues[self.direction as usize].remove(position.unwrap_or(0));
        drop(waiters);
        if let (None, Some((_, next))) = (position, removed) {
            next.wake();
        }
    }
}

impl Drop for Waiting<'_> {
    #[inline]
    fn drop(&mut self) {
        self.leave();
    }
}
